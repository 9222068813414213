"""Tokenizes SQL by the rules of the user's database, with sqlglot.

A `dialect` is sqlglot's name for a database, such as "duckdb". Importing sqlglot is slow, so it is
imported only when a function is called, and plain SQL runs without it.
"""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from sqlrec.language.source import Span

if TYPE_CHECKING:
    from sqlglot.dialects.dialect import Dialect
    from sqlglot.tokens import Tokenizer

# Hive reserves these, but sqlglot takes them for names, or only for parts of longer keywords.
_RESERVED = {"BY", "CASE", "DATE", "END", "GROUP", "ORDER", "TIME", "TIMESTAMP", "TO", "USER"}


class SqlToken(NamedTuple):
    kind: str  # The name of sqlglot's TokenType
    text: str  # As written, quotes included
    span: Span

    @property
    def is_quoted(self) -> bool:
        return self.kind == "IDENTIFIER" or self.kind.endswith("STRING")


def _dialect(name: str) -> "Dialect":
    from sqlglot.dialects.dialect import Dialect

    return Dialect.get_or_raise(name)


@cache
def _tokenizer_class(dialect: str) -> type["Tokenizer"]:
    # With commands on, SHOW and EXPLAIN swallow the rest of their statement.
    base = _dialect(dialect).tokenizer_class
    return type("StatementTokenizer", (base,), {"COMMANDS": set()})


def sql_tokens(text: str, start: int, end: int, dialect: str) -> tuple[list[SqlToken], bool]:
    """Returns the tokens of text[start:end] up to any error, and whether there was no error."""
    from sqlglot.errors import TokenError

    tokenizer = _tokenizer_class(dialect)(dialect=dialect)
    is_valid = True
    try:
        tokenizer.tokenize(text[start:end])
    except TokenError:
        is_valid = False
    spans = (Span(start + token.start, start + token.end + 1) for token in tokenizer.tokens)
    return [
        SqlToken(token.token_type.name, text[span.start : span.end], span)
        for token, span in zip(tokenizer.tokens, spans, strict=True)
    ], is_valid


def tokens_of(sql: str, dialect: str) -> list[SqlToken]:
    """Returns the tokens of a whole text, up to any error."""
    return sql_tokens(sql, start=0, end=len(sql), dialect=dialect)[0]


def is_keyword(word: str, dialect: str) -> bool:
    """Whether a word starts a clause or joins expressions, and so cannot be an unquoted name."""
    kind = _tokenizer_class(dialect).KEYWORDS.get(word.upper())
    is_name = kind is None or kind in _dialect(dialect).parser_class.ID_VAR_TOKENS
    return not is_name or word.upper() in _RESERVED


def is_reserved(word: str, dialect: str) -> bool:
    """Whether the database reserves a word, as far as sqlglot knows."""
    return word.lower() in _dialect(dialect).generator_class.RESERVED_KEYWORDS


def string_escapes(dialect: str) -> list[str]:
    """Returns the characters that escape another in a string: a backslash, or a quote as in ''."""
    return _tokenizer_class(dialect).STRING_ESCAPES


def identifier_escapes(dialect: str) -> list[str]:
    """Returns the characters that escape another in a quoted name, besides its own quote."""
    return _tokenizer_class(dialect).IDENTIFIER_ESCAPES
