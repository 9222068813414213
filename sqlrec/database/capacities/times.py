"""The capacities of date, timestamp and time columns: which values they hold unchanged.

Each `fit` returns DuckDB's SQL for a test and for the converted value: see `base.py`.
Text fits only in ISO's form, which every database reads alike.
"""

from dataclasses import dataclass

from duckdb.sqltypes import TIMESTAMP, DuckDBPyType

from sqlrec.database.capacities.base import (
    ALWAYS,
    NEVER,
    TEXTS,
    Capacity,
    Fit,
    all_of,
    fraction_pattern,
    matches,
)
from sqlrec_runtime.spec.values.sql import quote_text

# The first and the last day that a column holds. None means any day, and infinity too.
DayRange = tuple[str, str] | None
FOUR_DIGIT_YEARS = ("0001-01-01", "9999-12-31")
NANOSECOND_YEARS = ("1677-09-22", "2262-04-10")  # The range of 64-bit nanoseconds around 1970

_DAY = r"\d{4}-\d\d-\d\d"  # A date such as 2026-01-31
_OFFSET = r"(Z|[-+]\d\d(:\d\d)?)?"  # An optional offset from UTC: Z, +02 or +02:00
_ZONED = "timestamp with time zone"  # DuckDB's id of TIMESTAMPTZ


@dataclass(frozen=True)
class Dates(Capacity):
    """A date column. A timestamp fits only if it is at midnight."""

    days: DayRange = FOUR_DIGIT_YEARS
    zone: str = "UTC"  # The session's time zone

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "date":
            return Fit(_is_within(value, self.days), value)
        if kind.id in TEXTS:
            is_midnight = matches(value, rf"{_DAY}([ T]00:00(:00(\.0+)?)?)?")
            day = f"TRY_CAST({value}::VARCHAR AS DATE)"
        elif kind.id == _ZONED:  # It is a date if it is midnight in the session's zone, or in UTC.
            local = f"timezone({quote_text(self.zone)}, {value})"
            timestamp = f"if({local} = {local}::DATE, {local}, timezone('UTC', {value}))"
            return self.fit(timestamp, TIMESTAMP)
        elif kind.id.startswith("timestamp"):
            day = f"{value}::DATE"
            is_midnight = f"TRY_CAST({day} AS {kind}) = {value}"
        else:
            return NEVER
        return Fit(all_of(is_midnight, f"{day} NOTNULL", _is_within(day, self.days)), day)


@dataclass(frozen=True)
class Timestamps(Capacity):
    """A timestamp column."""

    digits: int = 6  # The digits of a second's fraction
    days: DayRange = FOUR_DIGIT_YEARS
    reads_offsets: bool = False  # Whether the database heeds the +02:00 in a text
    has_own_zone: bool = False  # Whether a text or a date means a time in the column's zone

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id in TEXTS:
            return self._fit_text(value)
        if kind.id == "date":
            timestamp = f"TRY_CAST({value} AS TIMESTAMP)"
            return Fit(
                all_of(f"{timestamp} NOTNULL", _is_within(value, self.days)), self._sent(timestamp)
            )
        if not kind.id.startswith("timestamp"):
            return NEVER
        value_digits, ticks = (9, "epoch_ns") if kind.id == "timestamp_ns" else (6, "epoch_us")
        has_digits = ALWAYS
        if self.digits < value_digits:
            step = 10 ** (value_digits - self.digits)
            has_digits = f"isinf({value}) OR {ticks}({value}) % {step} = 0"
        return Fit(all_of(has_digits, _is_within(f"{value}::DATE", self.days)), value)

    def _fit_text(self, value: str) -> Fit:
        clock = rf"([01]\d|2[0-3]):\d\d(:\d\d{fraction_pattern(min(self.digits, 6))})?"
        offset = _OFFSET if self.reads_offsets else ""
        timestamp = f"TRY_CAST({value}::VARCHAR AS TIMESTAMP)"
        condition = all_of(
            matches(value, f"{_DAY}([ T]{clock}{offset})?"),
            f"{timestamp} NOTNULL",
            _is_within(f"{timestamp}::DATE", self.days),
        )
        # Only the database knows in which zone a text without an offset is.
        return Fit(condition, value if self.reads_offsets else self._sent(timestamp))

    def _sent(self, timestamp: str) -> str:
        """Returns the timestamp as text if the database must read it in the column's own zone."""
        return f"{timestamp}::VARCHAR" if self.has_own_zone else timestamp


@dataclass(frozen=True)
class Times(Capacity):
    """A column of times of day. In some databases it holds durations, of over 24 hours too."""

    digits: int = 6  # The digits of a second's fraction
    has_offset: bool = False  # Whether a value may end in an offset from UTC

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id not in (*TEXTS, "time", "time_ns", "time with time zone"):
            return NEVER
        if kind.id in TEXTS:  # Without its seconds, ClickHouse would take 10:30 for ten minutes.
            value = rf"regexp_replace({value}::VARCHAR, '^(\d+:\d\d)$', '\1:00')"
        clock = rf"-?\d{{1,3}}:[0-5]\d:[0-5]\d{fraction_pattern(self.digits)}"
        return Fit(matches(value, clock + _OFFSET if self.has_offset else clock), value)


def _is_within(day: str, days: DayRange) -> str:
    return ALWAYS if days is None else f"{day} BETWEEN DATE '{days[0]}' AND DATE '{days[1]}'"
