"""A database's own lexical rules, from sqlglot."""

from functools import cache
from typing import NamedTuple

from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import TokenType
from sqlglot.tokens import Tokenizer

from sqlrec.language.source import Span


class SqlToken(NamedTuple):
    type: TokenType
    text: str  # As written, quotes included
    span: Span

    @property
    def is_quoted(self) -> bool:
        return self.type is TokenType.IDENTIFIER or self.type.name.endswith("STRING")


@cache
def _tokenizer_class(dialect: str) -> type[Tokenizer]:
    # With commands on, SHOW and EXPLAIN swallow the rest of their statement.
    base = Dialect.get_or_raise(dialect).tokenizer_class
    return type("StatementTokenizer", (base,), {"COMMANDS": set()})


def sql_tokens(text: str, start: int, end: int, dialect: str) -> tuple[list[SqlToken], bool]:
    """The tokens of text[start:end] up to the first fault, and whether there was none."""
    tokenizer = _tokenizer_class(dialect)(dialect=dialect)
    clean = True
    try:
        tokenizer.tokenize(text[start:end])
    except TokenError:
        clean = False
    spans = (Span(start + token.start, start + token.end + 1) for token in tokenizer.tokens)
    return [
        SqlToken(token.token_type, text[span.start : span.end], span)
        for token, span in zip(tokenizer.tokens, spans, strict=True)
    ], clean


def strings_take_backslashes(dialect: str) -> bool:
    return "\\" in _tokenizer_class(dialect).STRING_ESCAPES
