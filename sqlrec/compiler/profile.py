"""Measures staged columns with DuckDB. Only the hints about text come from the first rows alone."""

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
from sqlrec_runtime.spec.values.sql import quiet_duckdb, quote_text

_COLUMNS_AT_A_TIME = 64
_PEEKED_ROWS = 1000
ROWS_TO_TELL = 100  # Among fewer, any values may happen to differ.
_NESTED = re.compile(r"\s*(\[.*\]|\{.*\})\s*", re.DOTALL)
_LIST_IN_BRACKETS = re.compile(f"{BRACKETED}|{QUOTED_LIST}")
DECIMAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = rf"\s*{DECIMAL}\s*"
_NUMBERS = rf"{_NUMBER}(,{_NUMBER})*"
_SPACED_IDS = re.compile(r"(\s*+[A-Za-z_]*+\d\w*+)++\s*+")
_VALUE = re.compile(rf"(?:\S+[:=])?{DECIMAL}|[A-Za-z_]*\d\w*")  # A number, a pair or an id
_INTEGERS = r"\s*-?\d+\s*(,\s*-?\d+\s*)*"


class Kind(Enum):
    TEXT = auto()
    BOOLEAN = auto()
    INTEGER = auto()
    FLOAT = auto()
    MOMENT = auto()
    TIME = auto()
    OTHER = auto()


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
    name: str
    type: str
    kind: Kind  # Of a list, its items'
    is_list: bool
    is_map: bool = False  # A list of ids, each with a weight
    count: int = 0  # Values that are not NULL
    distinct: int = 0  # Among whole numbers
    whole: bool = False  # No number has a fraction.
    largest: float = 0.0  # Of floats, the largest magnitude
    shortest: int = 0  # Items in a list or in comma-separated numbers, empty ones aside
    longest: int = 0
    is_numbers: bool = False  # Text of comma-separated numbers
    is_integers: bool = False
    days: float = 0.0  # From the first moment to the last
    has_times: bool = False
    delimiter_hint: str | None = None  # A mark that seems to stand between items
    is_bracketed: bool = False  # Text such as [1, 2]
    is_nested: bool = False  # Text such as {"a": 1} or [[1], [2]]
    is_spaced: bool = False  # Text of ids with spaces between them
    has_spaced_values: bool = False  # The same, or with numbers or id:weight pairs for ids
    has_text_dates: bool = False
    repeats: bool = False  # Among the first rows of text
    nearly_all_differ: bool = False  # Of text, so that an id for each would learn next to nothing

    @property
    def is_json(self) -> bool:
        """Whether it is JSON that is more than a list of ids."""
        return self.is_nested and not self.is_bracketed


class ItemFacts(NamedTuple):
    are_integers: bool
    lowest: int
    highest: int
    longest: int


class Variety(NamedTuple):
    values: int
    distinct: int

    @property
    def mostly_differ(self) -> bool:
        return self.values >= ROWS_TO_TELL and self.distinct > self.values / 2

    @property
    def nearly_all_differ(self) -> bool:
        return self.values >= ROWS_TO_TELL and self.distinct > 0.9 * self.values


class Profiler:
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
        """What the type alone says."""
        kind = self._types[name]
        if kind.id == "map" and _kind_of(kind.children[1][1]) in (Kind.INTEGER, Kind.FLOAT):
            return Profile(name, str(kind), _kind_of(kind.children[0][1]), True, is_map=True)
        is_list = kind.id in ("list", "array")
        return Profile(name, str(kind), _kind_of(kind.children[0][1] if is_list else kind), is_list)

    def profile(self, names: list[str]) -> dict[str, Profile]:
        profiles = [self.describe(name) for name in names]
        for start in range(0, len(profiles), _COLUMNS_AT_A_TIME):
            self._measure(profiles[start : start + _COLUMNS_AT_A_TIME])
        return {profile.name: profile for profile in profiles}

    def is_unique(self, profile: Profile) -> bool:
        """Whether no integer or text occurs twice."""
        if profile.is_list or profile.kind is not Kind.TEXT or profile.repeats:
            return profile.kind is Kind.INTEGER and profile.distinct == self.rows
        distinct = f"count(DISTINCT hash({self._stage.expression(profile.name)}))"
        return self._query(self._select(distinct))[0][0] == self.rows

    def variety(self, profile: Profile) -> Variety:
        """Of a text column's values that are not blank."""
        text = f"nullif(trim({self._stage.expression(profile.name)}::VARCHAR), '')"
        distinct = f"count(DISTINCT hash({text})) FILTER ({text} IS NOT NULL)"
        return Variety(*self.ask(self._select(f"count({text}), {distinct}")))

    def distinct_counts(self, first: str, second: str) -> tuple[int, ...]:
        """The distinct values of each column, and of both together, where neither is NULL."""
        one, other = (self._stage.expression(name) for name in (first, second))
        counts = (f"count(DISTINCT hash({each}))" for each in (one, other, f"{one}, {other}"))
        return self.ask(self._select(", ".join(counts), f"WHERE {one} NOTNULL AND {other} NOTNULL"))

    def first_texts(self, names: list[str]) -> dict[str, list[str]]:
        """Of each of these text columns, the values in its first rows that are not blank."""
        if not names:
            return {}
        columns = ", ".join(f"trim({self._stage.expression(name)})" for name in names)
        rows = self._query(self._select(columns, f"LIMIT {_PEEKED_ROWS}"))
        return {name: [row[n] for row in rows if row[n]] for n, name in enumerate(names)}

    def typical_count(self, name: str) -> float:
        """How often a row's value occurs, as a geometric mean over the rows."""
        column = self._stage.expression(name)
        counts = self._select("count(*) AS n", f"WHERE {column} IS NOT NULL GROUP BY {column}")
        return self._query(f"SELECT exp(sum(n * ln(n)) / sum(n)) FROM ({counts})")[0][0] or 0.0

    def items(self, profile: Profile, ids: Ids) -> ItemFacts:
        """About the ids that a column holds, read as `ids` says."""
        pattern = r"0|-?[1-9]\d{0,17}" if profile.kind is not Kind.FLOAT else r"-?\d{1,18}(\.0*)?"
        are_integers, *numbers = self.ask(
            f"SELECT bool_and(regexp_full_match(id, '{pattern}')), min(TRY_CAST(id AS BIGINT)), "
            f"max(TRY_CAST(id AS BIGINT)), max(n) FROM ({self.items_sql(profile, ids)}) "
            "WHERE id != 'nan'"
        )
        return ItemFacts(are_integers is not False, *(number or 0 for number in numbers))

    def items_sql(self, profile: Profile, ids: Ids) -> str:
        """A row for each item: the `item`, its `id` as text, and the length `n` of its list."""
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
        """The column's values, under the name `cell`."""
        return self._select(f"{self._stage.expression(profile.name)} AS cell")

    def ask(self, aggregates: str) -> tuple[Any, ...]:
        """The one row of a query."""
        return self._query(aggregates)[0]

    def value_counts(self, name: str, limit: int) -> list[tuple[Any, int]]:
        """Up to `limit` of the distinct values, ascending. NaN and infinity count as NULL."""
        column = self._stage.expression(name)
        profile = self.describe(name)
        known = f"isfinite({column}::DOUBLE)" if profile.kind is Kind.FLOAT else f"{column} NOTNULL"
        value = f"{column}::VARCHAR" if profile.kind is Kind.TEXT else column
        clauses = f"WHERE {known} GROUP BY 1 ORDER BY 1 LIMIT {limit}"
        return self._query(self._select(f"{value}, count(*)", clauses))

    def _measure(self, profiles: list[Profile]) -> None:
        texts = [p for p in profiles if p.type in ("VARCHAR", "JSON")]
        suspects = self._peek(texts) if texts else set()
        wanted = [
            (profile, fact, sql)
            for profile in profiles
            for fact, sql in _facts(
                profile, self._stage.expression(profile.name), profile.name in suspects
            ).items()
        ]
        if wanted:
            values = self._query(self._select(", ".join(sql for _, _, sql in wanted)))[0]
            for (profile, fact, _), value in zip(wanted, values, strict=True):
                if value is not None:
                    setattr(profile, fact, value)

    def _peek(self, texts: list[Profile]) -> set[str]:
        """Fills in the hints about text. Returns the columns that may hold lists of numbers."""
        columns = ", ".join(self._stage.expression(profile.name) for profile in texts)
        rows = self._query(self._select(columns, f"LIMIT {_PEEKED_ROWS}"))
        suspects = set()
        for profile, values in zip(texts, zip(*rows, strict=True), strict=False):
            known = [value[:1000] for value in values if value and value.strip()]
            if all(re.fullmatch(r"[-+.,\d\seE]*", value) for value in known):
                suspects.add(profile.name)
            profile.repeats = len(set(values)) < len(values)
            profile.delimiter_hint = likely_delimiter(known)
            whole = [value for value in values if value and value.strip()]
            # Counting all values is slow, and most columns show in their first rows that they recur.
            if len(set(whole)) > 0.8 * len(whole):
                profile.nearly_all_differ = self.variety(profile).nearly_all_differ
            profile.is_bracketed = bool(whole) and all(map(_LIST_IN_BRACKETS.match, whole))
            profile.is_nested = bool(whole) and all(map(_NESTED.fullmatch, whole))
            if any(len(each.split()) > 1 for each in known):
                profile.is_spaced = all(map(_SPACED_IDS.fullmatch, whole))
                words = (word for each in whole for word in each.split(maxsplit=20)[:20])
                profile.has_spaced_values = all(map(_VALUE.fullmatch, words))
            if profile.is_bracketed:
                profile.is_spaced = _are_spaced_words(known)
            profile.has_text_dates = any(re.match(ISO_DAY, each) for each in known)
        return suspects

    def _select(self, columns: str, clauses: str = "") -> str:
        return f"SELECT {columns} FROM {self._source} {clauses}"

    def _query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()


def _kind_of(kind: Any) -> Kind:
    name = kind.id if isinstance(kind, DuckDBPyType) else ""
    return next((k for k, pattern in _KINDS.items() if re.fullmatch(pattern, name)), Kind.OTHER)


def _facts(profile: Profile, column: str, may_be_numbers: bool) -> dict[str, str]:
    """The aggregate that measures each fact that matters for this type."""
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
    """Whether these are like [red green]. Beside [new york, paris], [new york] is one id."""
    if any(re.search(COMMA_OR_QUOTE, each) for each in lists):
        return False
    rows = [each.strip(" []{}").split() for each in lists]
    return any(not re.fullmatch(CODE, word) for words in rows if len(words) > 1 for word in words)
