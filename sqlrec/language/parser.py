"""Turns a script into statements.

The splitter cuts the script into statements, and each statement into queries and sqlrec's own
clauses. This module fills in their {{variables}}, finds each statement's verb, and lets the verb
parse its clauses. A statement without a verb is plain SQL for the database.
"""

from collections.abc import Mapping
from dataclasses import replace

from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Grammars
from sqlrec.language.lexer import Kind, tokenize
from sqlrec.language.limits import MAX_SCRIPT_CHARACTERS
from sqlrec.language.list_values import value_and_item_texts
from sqlrec.language.source import Source, Span
from sqlrec.language.splitter import split
from sqlrec.language.variables import Substituter, variables_named_in
from sqlrec_runtime.errors import Error, is_secret


def parse(
    script: str, variables: Mapping[str, object] | None, dialect: str, verbs: Grammars
) -> list[syntax.Statement]:
    """Returns the statements of a script, with their variables filled in."""
    script = _validated_script(script)
    variables = variables or {}
    substituter = Substituter(script, variables, dialect)
    # A notebook passes all its variables. Those that the script does not name are never turned into
    # text, since they may be huge, or fail to print.
    used = variables_named_in(script)
    secrets = [name for name in variables if name in used and is_secret(name, str(variables[name]))]
    # Each statement is filled in a second time with *** for its secrets, and that text is stored.
    masker = Substituter(script, {**variables, **dict.fromkeys(secrets, "***")}, dialect)
    secret_texts = tuple(text for name in secrets for text in value_and_item_texts(variables[name]))
    statements: list[syntax.Statement] = []
    position = 0
    line = 1
    column = 1
    for piece in split(script, dialect, verbs):
        start = piece.regions[0].span.start
        # Count on from the previous statement's line and column, so that the script is read once.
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
        statement = _parse_statement(Cursor(source, tokenize(source, queries)), verbs)
        statements.append(replace(statement, source=source))
    return statements


def _validated_script(script: str) -> str:
    """Returns the script without a byte order mark. Refuses one that is too long or is not text."""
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


def _parse_statement(cursor: Cursor, verbs: Grammars) -> syntax.Statement:
    """Parses plain SQL, a query followed by TO and a verb, or a command such as SHOW MODELS."""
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
