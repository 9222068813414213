"""Fills in the {{variables}} of a script.

A value is quoted or escaped to suit the place where its variable stands: in a query or in sqlrec's
clauses, inside or outside quotes. So a value cannot change the structure of the statement. A value
that cannot be made safe in its place is refused.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence

from sqlrec.language.dialect import SqlToken, identifier_escapes, sql_tokens, string_escapes
from sqlrec.language.lexer import NUMBER, Kind, Token, escape, scan, unquote
from sqlrec.language.list_values import (
    ListPlace,
    Number,
    items_of_collection,
    items_of_text,
    list_place,
    may_mean_several,
)
from sqlrec.language.source import Source, Span, StatementError
from sqlrec.language.splitter import Region
from sqlrec_runtime.errors import closest

_VARIABLE = re.compile(r"\{\{([^\W\d]\w*)\}\}")  # Matches {{name}}, and captures the name
# A value that needs no quotes: a number, or a name such as schema.table
_BARE_VALUE = re.compile(rf"{NUMBER}|[^\W\d]\w*+(?:\.[^\W\d]\w*+)*+")
# The options whose value is SQL, and its dialect. None stands for that of the database.
_SQL_OPTIONS = {"validation.select": None, "recommend.where": "duckdb", "recommend.score": "duckdb"}
_MISSING = ("None", "nan", "NaN", "<NA>", "NaT")  # How Python, NumPy and pandas print a NULL


def fill_sql(sql: str, variables: Mapping[str, object], dialect: str) -> str:
    """Fills in a query or a rule that is given by itself, as on the command line."""
    return Substituter(sql, variables, dialect).fill_whole_sql()


def variables_named_in(script: str) -> set[str]:
    return set(_VARIABLE.findall(script))


class Substituter:
    """Fills in the variables of one script. Each `match` below is that of one {{variable}}."""

    def __init__(self, script: str, variables: Mapping[str, object], dialect: str) -> None:
        self._script = script
        self._variables = variables
        self._dialect = dialect

    def fill(self, region: Region) -> str:
        """Returns the text of a region of the script, with its variables filled in."""
        start, end = region.span
        if not _VARIABLE.search(self._script, start, end):
            return self._script[start:end]
        return self._fill_query(region.span) if region.is_query else self._fill_clauses(region.span)

    def fill_whole_sql(self) -> str:
        """Fills in a script that is all SQL. If it is just one variable, that value is the SQL."""
        if match := _VARIABLE.fullmatch(self._script.strip()):
            return self._value(match)
        return self.fill(Region(Span(0, len(self._script)), is_query=True))

    def _fill_query(self, span: Span) -> str:
        tokens, _ = sql_tokens(self._script, *span, self._dialect)
        spans = [token.span for token in tokens]
        replacements = {}
        for match in _VARIABLE.finditer(self._script, *span):
            index = _index_of_span_at(spans, match.start())
            if index is None:  # In a comment
                continue
            if tokens[index].is_quoted:
                text = self._inside_sql_quotes(tokens[index], match)
            else:
                text = self._outside_sql_quotes(match, list_place(tokens, Span(*match.span())))
            replacements[Span(*match.span())] = text
        return self._replaced(span, replacements)

    def _fill_clauses(self, span: Span) -> str:
        tokens = list(scan(self._script, *span))
        spans = [token.span for token in tokens]
        replacements = {}
        for match in _VARIABLE.finditer(self._script, *span):
            index = _index_of_span_at(spans, match.start())
            if index is None:  # In a comment
                continue
            token = tokens[index]
            if token.kind is not Kind.QUOTED:
                replacements[Span(*match.span())] = self._outside_quotes(match, ["'", "\\"])
                continue
            self._value(match)  # An unset variable gets its caret here, where its place is known.
            if token.span not in replacements:
                replacements[token.span] = self._filled_string(token, _option_at(tokens, index))
        return self._replaced(span, replacements)

    def _filled_string(self, token: Token, option: str | None) -> str:
        """Fills in a quoted string of sqlrec's clauses, and returns it with its quotes.

        `option` names the option whose value the string is, if any. Some options hold SQL.
        """
        text = unquote(token.text)
        if option in _SQL_OPTIONS:
            try:
                text = fill_sql(text, self._variables, _SQL_OPTIONS[option] or self._dialect)
            except _RefusedValueError as error:
                raise Source(self._script).error(error.reason, token.span) from None
        else:
            text = _VARIABLE.sub(self._value, text)
        quote = token.text[0]
        return quote + escape(text, quote) + quote

    def _inside_sql_quotes(self, token: SqlToken, match: re.Match[str]) -> str:
        """Returns a variable's value, escaped for the SQL string or quoted name `token`."""
        value = self._value(match)
        if items_of_collection(self._variables[match[1]]) is not None:
            raise self._refusal(match, "is a list, which cannot stand in quotes. Remove them.")
        closer = token.text[-1]
        if token.kind == "HEREDOC_STRING":
            tag = token.text[: token.text.index("$", 1) + 1]
            if tag in f"{value}$" or value.startswith(tag[1:]):
                raise self._refusal(match, f"would end this {tag} string. Use '…' quotes.")
            return value
        if token.kind == "RAW_STRING":
            if closer in value or value.endswith("\\"):
                raise self._refusal(match, "would end this raw string. Use '…' quotes.")
            return value
        if token.kind == "IDENTIFIER":
            escapes = [closer, *identifier_escapes(self._dialect)]
        elif token.kind in ("BYTE_STRING", "UNICODE_STRING"):  # E'…' and U&'…'
            escapes = [*string_escapes(self._dialect), "\\"]
        else:
            escapes = string_escapes(self._dialect)
        before = self._script[token.span.start : match.start()]
        backslashes_before = len(before) - len(before.rstrip("\\"))
        if "\\" in escapes and backslashes_before % 2:
            raise self._refusal(match, "would be changed by the \\ before it. Write \\\\.")
        return _escaped(value, closer, escapes)

    def _outside_sql_quotes(self, match: re.Match[str], place: ListPlace | None) -> str:
        """Returns the SQL for a variable outside quotes.

        `place` is set where a list is expected.
        """
        text = self._value(match)
        items = items_of_collection(self._variables[match[1]])
        if place is None and items is not None:
            if self._dialect != "duckdb":
                raise self._refusal(match, f"is a list. Write IN {match[0]}, or pass text.")
            return f"[{self._literals(items, '[]')}]"
        if place is None or (items is None and _is_name(text)):
            return self._outside_quotes(match, string_escapes(self._dialect))
        if items is None:
            items = self._items_of_text(match)
        if any(map(_is_missing, items)):
            raise self._refusal(match, "has a NULL, with which NOT IN finds no row. Leave it out.")
        if not items and self._dialect not in ("duckdb", "sqlite"):
            raise self._refusal(match, "is an empty list, which this database cannot take.")
        literals = self._literals(items, "()")
        return f"({literals})" if place is ListPlace.AFTER_IN else literals

    def _items_of_text(self, match: re.Match[str]) -> list[object]:
        text = self._value(match)
        if (items := items_of_text(text)) is not None:
            return items
        if may_mean_several(text):
            raise self._refusal(
                match,
                "may be one value or several. Give a list as 'a', 'b' or as 1, 2. "
                f"For one value, put the variable in quotes: ('{match[0]}').",
            )
        return [text]

    def _literals(self, items: list[object], brackets: str) -> str:
        """Returns the items as SQL literals with commas. `brackets` go around each nested list."""
        literals = []
        for item in items:
            text = str(item)
            if (inner := items_of_collection(item)) is not None:
                literals.append(brackets[0] + self._literals(inner, brackets) + brackets[1])
            elif _is_missing(item):
                literals.append("NULL")
            elif _is_number_or_boolean(item):
                literals.append(text)
            else:
                literals.append("'" + _escaped(text, "'", string_escapes(self._dialect)) + "'")
        return ", ".join(literals)

    def _outside_quotes(self, match: re.Match[str], escapes: Sequence[str]) -> str:
        """Returns a number or a name as it is, and any other value as a quoted string.

        `escapes` are as in `_escaped`.
        """
        value = self._value(match)
        if not _BARE_VALUE.fullmatch(value):
            return "'" + _escaped(value, "'", escapes) + "'"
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

    def _refusal(self, match: re.Match[str], fault: str) -> "_RefusedValueError":
        reason = f"The value of {match[1]} {fault}"
        return _RefusedValueError(reason, Source(self._script).error(reason, Span(*match.span())))

    def _replaced(self, span: Span, replacements: Mapping[Span, str]) -> str:
        """Returns the text of `span` after the replacements, which lie within it and are in order."""
        parts = []
        position = span.start
        for place, text in replacements.items():
            parts += [self._script[position : place.start], text]
            position = place.end
        return "".join([*parts, self._script[position : span.end]])


class _RefusedValueError(StatementError):
    """A value cannot stand where its variable does. `reason` is the message without its place."""

    def __init__(self, reason: str, placed: StatementError) -> None:
        super().__init__(str(placed), placed.line, placed.column)
        self.reason = reason


def _is_name(text: str) -> bool:
    return bool(_BARE_VALUE.fullmatch(text)) and not re.fullmatch(NUMBER, text)


def _is_missing(item: object) -> bool:
    return not isinstance(item, str) and str(item) in _MISSING


def _is_number_or_boolean(item: object) -> bool:
    if isinstance(item, str):
        return isinstance(item, Number)
    return bool(re.fullmatch(f"{NUMBER}|True|False", str(item)))


def _escaped(value: str, quote: str, escapes: Sequence[str]) -> str:
    """Escapes a value for a place between two `quote` characters.

    `escapes` are the characters that can escape another there, by the database's rules.
    """
    if "\\" not in escapes:
        return value.replace(quote, quote * 2)
    # Hive reads 'a''b' as two strings, and joins them without the quote.
    escaped_quote = quote * 2 if quote in escapes else "\\" + quote
    return value.replace("\\", "\\\\").replace(quote, escaped_quote)


def _option_at(tokens: Sequence[Token], index: int) -> str | None:
    """Returns the name of the option whose value is the token at `index`, if it is one."""
    if index < 2 or tokens[index - 1].text != "=":
        return None
    name = tokens[index - 2]
    return (unquote(name.text) if name.kind is Kind.QUOTED else name.text).lower()


def _index_of_span_at(spans: Sequence[Span], offset: int) -> int | None:
    """Returns the index of the span that holds `offset`, if any. The spans are in order."""
    index = bisect_right(spans, offset, key=lambda span: span.start) - 1
    return index if index >= 0 and offset < spans[index].end else None
