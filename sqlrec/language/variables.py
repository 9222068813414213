"""Fills in {{variables}}, so that a value stays a value wherever it lands."""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence

from sqlrec.language.dialect import SqlToken, sql_tokens, strings_take_backslashes, tokens_of
from sqlrec.language.lexer import NUMBER, Kind, escape, scan, unquote
from sqlrec.language.source import Source, Span
from sqlrec.language.splitter import Region
from sqlrec_runtime.errors import closest

_VARIABLE = re.compile(r"\{\{([^\W\d]\w*)\}\}")
_BARE_VALUE = re.compile(rf"{NUMBER}|[^\W\d]\w*+(?:\.[^\W\d]\w*+)*+")


class Substituter:
    def __init__(self, script: str, variables: Mapping[str, object], dialect: str) -> None:
        self._script = script
        self._variables = variables
        self._dialect = dialect

    def fill(self, region: Region) -> str:
        start, end = region.span
        if not _VARIABLE.search(self._script, start, end):
            return self._script[start:end]
        return self._fill_query(region.span) if region.is_query else self._fill_clauses(region.span)

    def _fill_query(self, span: Span) -> str:
        tokens, _ = sql_tokens(self._script, *span, self._dialect)
        spans = [token.span for token in tokens]
        backslashes = strings_take_backslashes(self._dialect)

        def render(match: re.Match[str]) -> str:
            index = _covering(spans, match.start())
            if index is None:  # In a comment
                return match[0]
            if tokens[index].is_quoted:
                return self._escaped_for(tokens[index], match)
            return self._outside_quotes(match, backslashes)

        return self._replace(span, render)

    def _fill_clauses(self, span: Span) -> str:
        tokens = list(scan(self._script, *span))
        spans = [token.span for token in tokens]

        def render(match: re.Match[str]) -> str:
            index = _covering(spans, match.start())
            if index is None:
                return match[0]
            token = tokens[index]
            if token.kind is not Kind.QUOTED:
                return self._outside_quotes(match, backslashes=True)
            if index >= 2 and tokens[index - 2].text.lower() == "validation.select":
                return escape(self._in_quoted_query(token.span, match), token.text[0])
            return escape(self._value(match), token.text[0])

        return self._replace(span, render)

    def _in_quoted_query(self, string: Span, match: re.Match[str]) -> str:
        """A query inside a string has strings of its own, whose quotes need escaping too."""
        query = unquote(self._script[string.start : string.end])
        offset = len(unquote(self._script[string.start : match.start() + 1]))
        tokens = tokens_of(query, self._dialect)
        index = _covering([token.span for token in tokens], offset)
        if index is not None and tokens[index].is_quoted:
            return self._escaped_for(tokens[index], match)
        return self._value(match)

    def _escaped_for(self, token: SqlToken, match: re.Match[str]) -> str:
        value, closer = self._value(match), token.text[-1]
        if token.kind == "HEREDOC_STRING":
            tag = token.text[: token.text.index("$", 1) + 1]
            if tag in f"{value}$" or value.startswith(tag[1:]):
                message = f"The value of {match[1]} would end this {tag} string. Use '…' quotes."
                raise Source(self._script).error(message, Span(*match.span()))
            return value
        backslashes = token.kind == "BYTE_STRING" or (
            token.kind != "IDENTIFIER" and strings_take_backslashes(self._dialect)
        )
        return escape(value, closer, backslashes)

    def _outside_quotes(self, match: re.Match[str], backslashes: bool) -> str:
        value = self._value(match)
        if not _BARE_VALUE.fullmatch(value):
            return "'" + escape(value, "'", backslashes) + "'"
        # Without the space, 1-{{n}} with a negative n would start a comment.
        after_minus = self._script[match.start() - 1 : match.start()] == "-"
        return f" {value}" if after_minus and value[0] == "-" else value

    def _value(self, match: re.Match[str]) -> str:
        name = match[1]
        if name not in self._variables:
            near = closest(name, self._variables)
            hint = f"Did you mean {near}?" if near else f"Set it, as with --var {name}=VALUE."
            message = f"The variable {name} is not set. {hint}"
            raise Source(self._script).error(message, Span(*match.span()))
        value = self._variables[name]
        return "NULL" if value is None else str(value)

    def _replace(self, span: Span, render: Callable[[re.Match[str]], str]) -> str:
        parts, position = [], span.start
        for match in _VARIABLE.finditer(self._script, *span):
            parts += [self._script[position : match.start()], render(match)]
            position = match.end()
        return "".join([*parts, self._script[position : span.end]])


def _covering(spans: Sequence[Span], offset: int) -> int | None:
    index = bisect_right(spans, offset, key=lambda span: span.start) - 1
    return index if index >= 0 and offset < spans[index].end else None
