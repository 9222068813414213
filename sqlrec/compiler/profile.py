"""Measures the columns of a stage with DuckDB, so that features can be derived from them.

A stage is the result of a statement's query, stored as Parquet. A `Profile` holds what is known
about one column. Its numbers are measured over all rows, and its hints about the structure of text
come from the first rows alone. An *item* here is one element of a list.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import Stage
from sqlrec_runtime.spec.columns import BRACKETED, ISO_DAY, Ids
from sqlrec_runtime.spec.values.list_patterns import (
    CODE,
    COMMA_OR_QUOTE,
    QUOTED_LIST,
    likely_delimiter,
)
from sqlrec_runtime.spec.values.sql import fingerprint_sql, quiet_duckdb, quote_text

_COLUMNS_AT_A_TIME = 64  # How many columns one query measures
_PEEKED_ROWS = 1000  # How many of the first rows the hints about text come from
# A column is judged to hold unique values only if it has this many. Fewer may all differ by chance.
MIN_ROWS_TO_JUDGE = 100
_NESTED = re.compile(r"\s*(\[.*\]|\{.*\})\s*", re.DOTALL)  # Any text in [ ] or { }
_LIST_IN_BRACKETS = re.compile(f"{BRACKETED}|{QUOTED_LIST}")
DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = rf"\s*{DECIMAL}\s*"
_NUMBERS = rf"{_NUMBER}(,{_NUMBER})*"  # Numbers with commas between them
# Words that each have a digit, such as "3 27" or "t3 t4"
_SPACED_IDS = re.compile(r"(\s*+[A-Za-z_]*+\d\w*+)++\s*+")
_VALUE = re.compile(rf"(?:\S+[:=])?{DECIMAL}|[A-Za-z_]*\d\w*")  # A number, a pair or an id
_INTEGERS = r"\s*-?\d+\s*(,\s*-?\d+\s*)*"  # Integers with commas between them


class Kind(Enum):
    """The broad type of a column.

    A MOMENT is a date or a timestamp, and a TIME is a time of day.
    """

    TEXT = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    MOMENT = auto()
    TIME = auto()
    OTHER = auto()


# For each kind, a pattern of DuckDB's type ids
_KINDS = {
    Kind.TEXT: r"varchar|enum|uuid|blob|null",
    Kind.BOOLEAN: r"boolean",
    Kind.INTEGER: r"u?(tiny|small|big|huge)int|u?integer",
    Kind.FLOAT: r"float|double|decimal",
    Kind.MOMENT: r"date|timestamp.*",
    Kind.TIME: r"time|time_ns",
}


@dataclass
class Profile:
    """What is known about one column. A field that does not apply to its type keeps its default."""

    name: str
    type: str  # DuckDB's name for it
    kind: Kind  # For a list, the kind of its items
    is_list: bool
    is_map: bool = False  # A list of ids, each with a weight

    # Numbers
    count: int = 0  # Values that are not NULL
    distinct: int = 0  # Distinct whole numbers
    whole: bool = False  # No number has a fraction.
    largest: float = 0.0  # The largest magnitude among floats

    # Lists, and text of comma-separated numbers
    shortest: int = 0  # The fewest items in a row that has any
    longest: int = 0
    is_numbers: bool = False  # Text of comma-separated numbers
    is_integers: bool = False  # Text of comma-separated integers

    # Dates and timestamps
    days: float = 0.0  # From the earliest to the latest
    has_times: bool = False  # Some value is not at midnight.

    # Text
    delimiter_hint: str | None = None  # A mark that seems to stand between items
    is_bracketed: bool = False  # Text such as [1, 2]
    is_nested: bool = False  # Text such as {"a": 1} or [[1], [2]]
    is_spaced: bool = False  # Ids with spaces between them
    has_spaced_values: bool = False  # Ids, numbers or id:weight pairs with spaces between them
    has_text_dates: bool = False
    repeats: bool = False  # Some text occurs twice in the first rows.
    nearly_all_differ: bool = False  # So an id for each text would learn next to nothing.

    @property
    def is_json(self) -> bool:
        """Whether the text is JSON that is more than a list of ids."""
        return self.is_nested and not self.is_bracketed


class ItemFacts(NamedTuple):
    """Whether a column's ids are all integers, their range, and the length of its longest list."""

    are_integers: bool
    lowest: int
    highest: int
    longest: int


class Variety(NamedTuple):
    """How many values there are, and how many of them are distinct."""

    values: int
    distinct: int

    @property
    def mostly_differ(self) -> bool:
        return self.values >= MIN_ROWS_TO_JUDGE and self.distinct > self.values / 2

    @property
    def nearly_all_differ(self) -> bool:
        return self.values >= MIN_ROWS_TO_JUDGE and self.distinct > 0.9 * self.values


class Profiler:
    """Answers questions about the columns of one stage, over its own DuckDB connection."""

    def __init__(self, stage: Stage) -> None:
        self.rows = stage.rows
        self._stage = stage
        # The cache would keep in memory all that is read from a bucket.
        self._connection = quiet_duckdb(
            temp_directory=str(stage.path.parent / "spill"), enable_external_file_cache=False
        )
        stage.open_in(self._connection)
        self._source = stage.source()
        relation = self._connection.sql(stage.select())
        self._types = dict(zip(stage.columns, relation.types, strict=True))

    def close(self) -> None:
        self._connection.close()

    def describe(self, name: str) -> Profile:
        """Returns a profile with only what the column's type says. It reads no rows."""
        kind = self._types[name]
        # `children` are (name, type) pairs: a list's items, or a map's keys and then its values.
        if kind.id == "map" and _kind_of(kind.children[1][1]) in (Kind.INTEGER, Kind.FLOAT):
            return Profile(
                name, str(kind), _kind_of(kind.children[0][1]), is_list=True, is_map=True
            )
        is_list = kind.id in ("list", "array")
        return Profile(name, str(kind), _kind_of(kind.children[0][1] if is_list else kind), is_list)

    def profile(self, names: list[str]) -> dict[str, Profile]:
        """Returns the full profile of each of these columns, by its name."""
        profiles = [self.describe(name) for name in names]
        for start in range(0, len(profiles), _COLUMNS_AT_A_TIME):
            self._measure(profiles[start : start + _COLUMNS_AT_A_TIME])
        return {profile.name: profile for profile in profiles}

    def is_unique(self, profile: Profile) -> bool:
        """Whether no integer or text occurs twice."""
        if profile.is_list or profile.kind is not Kind.TEXT or profile.repeats:
            return profile.kind is Kind.INTEGER and profile.distinct == self.rows
        distinct = f"count(DISTINCT {fingerprint_sql(self._stage.expression(profile.name))})"
        return self._query(self._select(distinct))[0][0] == self.rows

    def variety(self, profile: Profile) -> Variety:
        """Counts a text column's values that are not blank, and the distinct ones among them."""
        text = f"nullif(trim({self._stage.expression(profile.name)}::VARCHAR), '')"
        distinct = f"count(DISTINCT {fingerprint_sql(text)})"
        return Variety(*self.query_row(self._select(f"count({text}), {distinct}")))

    def distinct_counts(self, first: str, second: str) -> tuple[int, ...]:
        """Counts the distinct values of each column and the distinct pairs, where neither is NULL."""
        one = fingerprint_sql(self._stage.expression(first))
        other = fingerprint_sql(self._stage.expression(second))
        keys = self._select(f"{one} AS one, {other} AS other")
        return self.query_row(
            "SELECT count(DISTINCT one), count(DISTINCT other), count(DISTINCT hash(one, other)) "
            f"FROM ({keys}) WHERE one NOTNULL AND other NOTNULL"
        )

    def first_texts(self, names: list[str]) -> dict[str, list[str]]:
        """Returns, for each of these text columns, the values in its first rows that are not blank."""
        if not names:
            return {}
        columns = ", ".join(f"trim({self._stage.expression(name)})" for name in names)
        rows = self._query(self._select(columns, f"LIMIT {_PEEKED_ROWS}"))
        return {name: [row[n] for row in rows if row[n]] for n, name in enumerate(names)}

    def typical_count(self, name: str) -> float:
        """Returns how often a row's value occurs in the column, as a geometric mean over the rows."""
        column = self._stage.expression(name)
        counts = self._select("count(*) AS n", f"WHERE {column} IS NOT NULL GROUP BY {column}")
        return self._query(f"SELECT exp(sum(n * ln(n)) / sum(n)) FROM ({counts})")[0][0] or 0.0

    def items(self, profile: Profile, ids: Ids) -> ItemFacts:
        """Measures the ids in a column, whose lists are split as `ids` says."""
        # An integer of at most 18 digits, which fits a BIGINT. A float may end in .0.
        pattern = r"0|-?[1-9]\d{0,17}" if profile.kind is not Kind.FLOAT else r"-?\d{1,18}(\.0*)?"
        are_integers, *numbers = self.query_row(
            f"SELECT bool_and(regexp_full_match(id, '{pattern}')), min(TRY_CAST(id AS BIGINT)), "
            f"max(TRY_CAST(id AS BIGINT)), max(n) FROM ({self.items_sql(profile, ids)}) "
            "WHERE id != 'nan'"
        )
        return ItemFacts(are_integers is not False, *(number or 0 for number in numbers))

    def items_sql(self, profile: Profile, ids: Ids) -> str:
        """Returns a query with a row for each list item.

        Its columns are the `item`, the item's `id` as text, and the length `n` of its list.
        """
        if profile.is_list:
            lists = "map_keys(cell)" if profile.is_map else "cell"
        elif ids.delimiter is None:
            lists = "[cell]"
        else:
            split = f"string_split(cell::VARCHAR, {quote_text(ids.delimiter)})"
            if profile.is_bracketed:
                split = "regexp_extract_all(cell, '[^][{},\\s\"'']+')"
            lists = f"[trim(x) FOR x IN {split} IF trim(x) != '']"
        text = "item::INTEGER::VARCHAR" if profile.kind is Kind.BOOLEAN else "item::VARCHAR"
        if ids.pairs is not None and not profile.is_map:  # The weight follows the last mark.
            weighted = quote_text(rf"(?s)^(.*)\Q{ids.pairs}\E.*$")
            text = rf"trim(regexp_replace({text}, {weighted}, '\1'))"
        listed = f"SELECT {lists} AS items FROM ({self.cells_sql(profile)})"
        items = f"SELECT unnest(items) AS item, len(items) AS n FROM ({listed})"
        return f"SELECT item, {text} AS id, n FROM ({items})"

    def cells_sql(self, profile: Profile) -> str:
        """Returns a query of the column's values, under the name `cell`."""
        return self._select(f"{self._stage.expression(profile.name)} AS cell")

    def query_row(self, aggregates: str) -> tuple[Any, ...]:
        """Runs a query of aggregates, and returns its one row."""
        return self._query(aggregates)[0]

    def value_counts(self, name: str, limit: int) -> list[tuple[Any, int]]:
        """Returns up to `limit` distinct values in ascending order, each with its number of rows.

        NULL, NaN and infinity are left out.
        """
        column = self._stage.expression(name)
        profile = self.describe(name)
        known = f"isfinite({column}::DOUBLE)" if profile.kind is Kind.FLOAT else f"{column} NOTNULL"
        value = f"{column}::VARCHAR" if profile.kind is Kind.TEXT else column
        clauses = f"WHERE {known} GROUP BY 1 ORDER BY 1 LIMIT {limit}"
        return self._query(self._select(f"{value}, count(*)", clauses))

    def _measure(self, profiles: list[Profile]) -> None:
        """Fills in the profiles. One query computes the aggregates of all of them."""
        texts = [profile for profile in profiles if profile.type in ("VARCHAR", "JSON")]
        maybe_numbers = self._add_text_hints(texts) if texts else set()
        targets = []  # The profile and the field that each aggregate fills
        aggregates = []
        for profile in profiles:
            column = self._stage.expression(profile.name)
            for field, sql in _aggregates_for(
                profile, column, profile.name in maybe_numbers
            ).items():
                targets.append((profile, field))
                aggregates.append(sql)
        if not aggregates:
            return
        values = self.query_row(self._select(", ".join(aggregates)))
        for (profile, field), value in zip(targets, values, strict=True):
            if value is not None:
                setattr(profile, field, value)

    def _add_text_hints(self, texts: list[Profile]) -> set[str]:
        """Fills in the hints about text. Returns the columns that may hold lists of numbers."""
        columns = ", ".join(self._stage.expression(profile.name) for profile in texts)
        rows = self._query(self._select(columns, f"LIMIT {_PEEKED_ROWS}"))
        maybe_numbers = set()
        for profile, values in zip(texts, zip(*rows, strict=True), strict=False):
            # A very long text is cut, to keep the checks below quick.
            beginnings = [value[:1000] for value in values if value and value.strip()]
            if all(re.fullmatch(r"[-+.,\d\seE]*", value) for value in beginnings):
                maybe_numbers.add(profile.name)
            profile.repeats = len(set(values)) < len(values)
            profile.delimiter_hint = likely_delimiter(beginnings)
            full_texts = [value for value in values if value and value.strip()]
            # Counting all values is slow, and most columns show in their first rows that they recur.
            if len(set(full_texts)) > 0.8 * len(full_texts):
                profile.nearly_all_differ = self.variety(profile).nearly_all_differ
            profile.is_bracketed = bool(full_texts) and all(
                map(_LIST_IN_BRACKETS.match, full_texts)
            )
            profile.is_nested = bool(full_texts) and all(map(_NESTED.fullmatch, full_texts))
            if any(len(text.split()) > 1 for text in beginnings):
                profile.is_spaced = all(map(_SPACED_IDS.fullmatch, full_texts))
                words = (word for text in full_texts for word in text.split(maxsplit=20)[:20])
                profile.has_spaced_values = all(map(_VALUE.fullmatch, words))
            if profile.is_bracketed:
                profile.is_spaced = _are_spaced_words(beginnings)
            profile.has_text_dates = any(re.match(ISO_DAY, text) for text in beginnings)
        return maybe_numbers

    def _select(self, columns: str, clauses: str = "") -> str:
        return f"SELECT {columns} FROM {self._source} {clauses}"

    def _query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()


def _kind_of(kind: Any) -> Kind:
    name = kind.id if isinstance(kind, DuckDBPyType) else ""
    return next((k for k, pattern in _KINDS.items() if re.fullmatch(pattern, name)), Kind.OTHER)


def _aggregates_for(profile: Profile, column: str, may_be_numbers: bool) -> dict[str, str]:
    """Returns the SQL aggregate for each field of `Profile` that applies to the column's type."""
    if profile.is_map:
        return {}
    if profile.is_list:
        length = f"nullif(len({column}), 0)"
        facts = {"shortest": f"min({length})", "longest": f"max({length})"}
        if profile.kind is Kind.FLOAT:
            fractions = f"list_filter({column}, lambda x: x != floor(x))"
            facts["whole"] = f"bool_and(len({fractions}) = 0)"
        return facts
    if profile.kind is Kind.INTEGER:
        return {
            "count": f"count({column})",
            "distinct": f"count(DISTINCT {column})",
            "whole": "true",
        }
    if profile.kind is Kind.FLOAT:
        finite = f"CASE WHEN isfinite({column}::DOUBLE) THEN {column} END"
        return {
            "count": f"count({finite})",
            "distinct": f"count(DISTINCT CASE WHEN {column} = floor({column}) THEN {finite} END)",
            "whole": f"bool_and({finite} = floor({column}))",
            "largest": f"max(abs({finite}))::DOUBLE",
        }
    if profile.kind is Kind.MOMENT:
        seconds = f"epoch({column})"
        return {
            "days": f"(max({seconds}) - min({seconds})) / 86400",
            "has_times": f"bool_or({seconds} % 86400 != 0)",
        }
    if may_be_numbers:
        text = f"nullif(rtrim({column}, ', '), '')"  # A list may end with a comma.
        length = f"len({text}) - len(replace({text}, ',', '')) + 1"
        return {
            "is_numbers": f"bool_and(regexp_full_match({text}, '{_NUMBERS}'))",
            "is_integers": f"bool_and(regexp_full_match({text}, '{_INTEGERS}'))",
            "shortest": f"min({length})",
            "longest": f"max({length})",
        }
    return {}


def _are_spaced_words(lists: list[str]) -> bool:
    """Whether spaces separate the words of these lists, as in [red green].

    If any list has commas or quotes, as [new york, paris] does, then [new york] is one id.
    """
    if any(re.search(COMMA_OR_QUOTE, text) for text in lists):
        return False
    rows = [text.strip(" []{}").split() for text in lists]
    return any(not re.fullmatch(CODE, word) for words in rows if len(words) > 1 for word in words)
