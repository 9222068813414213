"""The capacities of text, binary, enum and UUID columns: which values they hold unchanged.

Each `fit` returns DuckDB's SQL for a test and for the converted value: see `base.py`.
"""

from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.capacities.base import (
    ALWAYS,
    NESTED,
    NEVER,
    TEXTS,
    Capacity,
    Fit,
    all_of,
    matches,
)
from sqlrec_runtime.spec.values.sql import quote_text

_UUID = r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


@dataclass(frozen=True)
class Texts(Capacity):
    """A text column. Any value but bytes becomes its text, which for a list or a struct is JSON."""

    max_characters: int | None = None
    max_bytes: int | None = None  # In UTF-8
    is_padded: bool = False  # True for CHAR, which loses the spaces at the end of a value
    has_empty: bool = True  # If False, an empty text would become NULL.

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "blob":
            return NEVER
        text = _as_text(value, kind)
        condition = all_of(
            _at_most(f"length({text})", self.max_characters),
            _at_most(f"strlen({text})", self.max_bytes),
            f"NOT ends_with({text}, ' ')" if self.is_padded else ALWAYS,
            ALWAYS if self.has_empty else f"{text} != ''",
        )
        return Fit(condition, _for_text_column(value, kind))


@dataclass(frozen=True)
class Bytes(Capacity):
    """A binary column. Text becomes its bytes in UTF-8."""

    max_bytes: int | None = None
    is_padded: bool = False  # A shorter value would be filled up with zeros.
    reads_escapes: bool = False  # Whether the database reads text such as \xAA, as it exports it

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id not in (*TEXTS, "blob"):
            return NEVER
        if self.reads_escapes:
            return Fit(ALWAYS, value)
        data = value if kind.id == "blob" else f"encode({value}::VARCHAR)"
        if self.is_padded:
            return Fit(f"octet_length({data}) = {self.max_bytes}", data)
        return Fit(_at_most(f"octet_length({data})", self.max_bytes), data)


@dataclass(frozen=True)
class TextsOrBytes(Capacity):
    """A column that does not tell text from bytes, as in SQLite and ClickHouse."""

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        return Fit(ALWAYS, value if kind.id == "blob" else _for_text_column(value, kind))


@dataclass(frozen=True)
class Choices(Capacity):
    """An enum column. Only the exact text of a choice fits.

    The database itself might take a number for a position, or ignore the case of letters.
    """

    choices: tuple[str, ...]

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        text = _as_text(value, kind)
        return Fit(f"{text} IN ({', '.join(map(quote_text, self.choices))})", text)


@dataclass(frozen=True)
class Uuids(Capacity):
    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "uuid":
            return Fit(ALWAYS, value)
        return Fit(matches(value, _UUID), value) if kind.id in TEXTS else NEVER


def _as_text(value: str, kind: DuckDBPyType) -> str:
    if kind.id == "varchar":
        return value
    return f"to_json({value})::VARCHAR" if kind.id in NESTED else f"{value}::VARCHAR"


def _for_text_column(value: str, kind: DuckDBPyType) -> str:
    """Returns the value as text. Booleans and zoned timestamps are left for each database to spell."""
    return value if kind.id in ("boolean", "timestamp with time zone") else _as_text(value, kind)


def _at_most(size: str, limit: int | None) -> str:
    return ALWAYS if limit is None else f"{size} <= {limit}"
