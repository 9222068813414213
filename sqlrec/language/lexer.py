"""Splits sqlrec's own clauses, such as `TO TRAIN DNN WITH …`, into tokens.

A query is for the database to read, so it is never split here: it becomes one token of the kind
QUERY. The splitter has already found where the queries lie.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlrec.language.limits import MAX_CLAUSE_TOKENS, MAX_NUMBER_LENGTH
from sqlrec.language.source import Source, Span


class Kind(Enum):
    NUMBER = auto()
    WORD = auto()
    QUOTED = auto()
    SYMBOL = auto()
    UNCLOSED = auto()  # A quote or comment that is never closed, with all the text after it
    OTHER = auto()  # Any other character. Only formulas may hold one.
    QUERY = auto()
    END = auto()  # An empty token after the statement's last


NUMBER = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"
_TOO_LONG = f"The clauses are longer than the limit of {MAX_CLAUSE_TOKENS:,} words and symbols."
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"
# A word may hold . : @ - / and most characters beyond ASCII, so that ctr@3 or s3://bucket/ctr is
# one token. It ends where a comment starts.
_WORD_CHARACTER = rf"(?:[\w.:@]|-(?!-)|/(?!\*)|[^\x00-\xa0\s{_CURLY_QUOTES}])"
# Matches one token. The name of the group that matched is its Kind, or SPACE.
_TOKEN = re.compile(
    rf"""(?P<SPACE>[\s\ufeff]++|--[^\n]*+|/\*.*?\*/)
       | (?P<NUMBER>{NUMBER}(?!{_WORD_CHARACTER}))
       | (?P<WORD>{_WORD_CHARACTER}++)
       | (?P<QUOTED>'(?:[^'\\]|\\.|'')*+' | "(?:[^"\\]|\\.|"")*+" | `(?:[^`]|``)*+`)
       | (?P<SYMBOL>[,=()\[\]*;])
       | (?P<UNCLOSED>(?:['"`]|/\*).*)
       | (?P<OTHER>.)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: str
    span: Span


def scan(text: str, start: int = 0, end: int | None = None) -> Iterator[Token]:
    """Yields every token except spaces and comments. It never raises: bad text is a token too."""
    for match in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if match.lastgroup != "SPACE":
            yield Token(Kind[str(match.lastgroup)], match[0], Span(*match.span()))


def tokenize(source: Source, queries: Sequence[Span]) -> list[Token]:
    """Returns the tokens of one statement, whose queries lie at the spans `queries`.

    An unclosed or typographic quote, an overlong number or too many tokens raise an error.
    """
    tokens: list[Token] = []
    position = 0
    for query in queries:
        tokens += _valid_tokens(source, position, query.start)
        tokens.append(Token(Kind.QUERY, source.text[query.start : query.end], query))
        position = query.end
    tokens += _valid_tokens(source, position, len(source.text))
    end = tokens[-1].span.end if tokens else 0
    return [*tokens, Token(Kind.END, "", Span(end, end))]


def refuse_long_clauses(script: str, start: int) -> None:
    """Raises an error if the clauses at `start` have too many tokens.

    For speed, it counts them without making Token objects. It stops at the statement's end, or at
    the FROM of a query inside it.
    """
    if len(script) - start <= MAX_CLAUSE_TOKENS:
        return
    count = 0
    for match in _TOKEN.finditer(script, start):
        if match[0] == ";" or match[0].upper() == "FROM":
            return
        if match.lastgroup != "SPACE":
            count += 1
        if count > MAX_CLAUSE_TOKENS:
            raise Source(script).error(_TOO_LONG, Span(*match.span()))


def _valid_tokens(source: Source, start: int, end: int) -> Iterator[Token]:
    for count, token in enumerate(scan(source.text, start, end)):
        if message := _error_message(token):
            raise source.error(message, token.span)
        if count == MAX_CLAUSE_TOKENS:
            raise source.error(_TOO_LONG, token.span)
        yield token


def _error_message(token: Token) -> str | None:
    if token.kind is Kind.UNCLOSED:
        return f"This {'comment' if token.text[0] == '/' else 'quote'} is never closed."
    if token.kind is Kind.NUMBER and len(token.text) > MAX_NUMBER_LENGTH:
        return f"A number can have at most {MAX_NUMBER_LENGTH} characters."
    if token.kind is Kind.OTHER and token.text in _CURLY_QUOTES:
        return "This is a typographic quote. Use ' or \"."
    return None


def unquote(text: str) -> str:
    """Returns the text of a QUOTED token without its quotes and escapes."""
    quote = text[0]
    body = text[1:-1]
    if quote == "`":
        return body.replace("``", "`")
    return re.sub(rf"""\\(['"\\])|{quote}({quote})""", lambda match: match[1] or match[2], body)


def escape(text: str, quote: str) -> str:
    """Escapes `text` so that it can stand between two `quote` characters."""
    if quote != "`":
        text = text.replace("\\", "\\\\")
    return text.replace(quote, quote * 2)
