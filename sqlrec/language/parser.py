"""Turns a script into statements. Each verb reads its own clauses."""

from collections.abc import Mapping
from dataclasses import replace

from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Grammars
from sqlrec.language.lexer import Kind, tokenize
from sqlrec.language.limits import MAX_SCRIPT_CHARACTERS
from sqlrec.language.list_values import texts_in
from sqlrec.language.source import Source, Span
from sqlrec.language.splitter import split
from sqlrec.language.variables import Substituter
from sqlrec_runtime.errors import Error, is_secret


def parse(
    script: str, variables: Mapping[str, object] | None, dialect: str, verbs: Grammars
) -> list[syntax.Statement]:
    """The statements of a script, with their variables filled in."""
    script = _readable(script)
    substituter = Substituter(script, variables or {}, dialect)
    secrets = {k: str(v) for k, v in (variables or {}).items() if is_secret(k, str(v))}
    masker = Substituter(script, {**(variables or {}), **dict.fromkeys(secrets, "***")}, dialect)
    secret_texts = tuple(text for name in secrets for text in texts_in((variables or {})[name]))
    statements: list[syntax.Statement] = []
    position = 0
    line = 1
    column = 1
    for piece in split(script, dialect, verbs):
        start = piece.regions[0].span.start
        line, column = Source(script[position:start], line, column).position(start - position)
        position = start
        text = ""
        queries = []
        for region in piece.regions:
            filled = substituter.fill(region)
            if region.is_query:
                queries.append(Span(len(text), len(text) + len(filled)))
            text += filled
        masked = "".join(map(masker.fill, piece.regions)) if secrets else text
        source = Source(text, line, column, masked, secret_texts)
        statement = _statement(Cursor(source, tokenize(source, queries)), verbs)
        statements.append(replace(statement, source=source))
    return statements


def _readable(script: str) -> str:
    if len(script) > MAX_SCRIPT_CHARACTERS:
        raise Error(
            f"The script is longer than the limit of {MAX_SCRIPT_CHARACTERS:,} characters. "
            "Split it, or keep its data in a file: SELECT * FROM 'data.csv'."
        )
    script = script.removeprefix("\ufeff")
    try:
        offset = script.find("\0")
        script.encode()
    except UnicodeEncodeError as error:
        offset = error.start
    if offset >= 0:
        message = "This character is not text. Save the script as UTF-8."
        raise Source(script).error(message, Span(offset, offset + 1))
    return script


def _statement(cursor: Cursor, verbs: Grammars) -> syntax.Statement:
    """query | query TO verb … | command …"""
    if cursor.peek().kind is Kind.QUERY or cursor.peek().text.upper() == "TO":
        query = cursor.query()
        if cursor.peek().kind is Kind.END:
            return syntax.Sql(query)
        cursor.expect("TO")
        opening = "TO"
    else:
        opening = cursor.advance().text.upper()
    for verb in verbs():
        first, second = verb.keywords.split()
        if first == opening and cursor.accept(second):
            statement = verb.parse(cursor)
            cursor.expect_end()
            return statement
    raise cursor.unexpected()
