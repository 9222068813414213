"""The capacities of types that only MySQL or only PostgreSQL has: which values they hold unchanged.

Each `fit` returns DuckDB's SQL for a test and for the converted value: see `base.py`.
"""

from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.capacities.base import ALWAYS, FLOATS, NEVER, TEXTS, Capacity, Fit, all_of
from sqlrec.database.capacities.numeric import Floats, Integers


@dataclass(frozen=True)
class RoundedFloats(Capacity):
    """MySQL's FLOAT(10, 6), which rounds a value to six decimals when it stores or prints it."""

    bits: int
    decimals: int

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        fit = Floats(self.bits, has_infinity=False).fit(value, kind)
        if fit == NEVER:
            return fit
        float_type = "FLOAT" if self.bits == 32 else "DOUBLE"
        printed = f"round(({fit.value})::DOUBLE, {self.decimals})"
        is_stored = all_of(fit.condition, f"TRY_CAST({printed} AS {float_type}) = {fit.value}")
        if kind.id in FLOATS:  # A float also fits if rounding leaves it as it is.
            return Fit(f"{is_stored} OR isfinite({value}) AND {printed} = {value}", fit.value)
        return Fit(is_stored, fit.value)


@dataclass(frozen=True)
class Bits(Capacity):
    """MySQL's BIT, which takes numbers and is read as bytes. MySQL itself refuses too many bytes."""

    bits: int

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "blob":
            return Fit(ALWAYS, value)
        # The value is sent as an integer, since text would be stored as its characters' codes.
        # A BIGINT has 63 bits for a positive value.
        fit = Integers.of_bits(min(self.bits, 63), signed=False).fit(value, kind)
        return Fit(fit.condition, f"TRY_CAST({fit.value} AS BIGINT)")


@dataclass(frozen=True)
class NegativeScaleDecimals(Capacity):
    """PostgreSQL's NUMERIC(5, -2), which rounds to hundreds. PostgreSQL itself refuses too many digits."""

    zeros: int  # How many zeros a value must end in

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        fit = Integers.of_bits(128).fit(value, kind)
        is_round = f"regexp_matches(({fit.value})::VARCHAR, '^0$|0{{{self.zeros}}}$')"
        return Fit(all_of(fit.condition, is_round), fit.value)


@dataclass(frozen=True)
class Intervals(Capacity):
    """PostgreSQL's INTERVAL DAY or INTERVAL(0), which drops whatever is finer than its last unit."""

    last_unit: str  # Such as "day" or "second"
    digits: int  # The digits of a second's fraction

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id not in (*TEXTS, "interval"):
            return NEVER
        interval = f"TRY_CAST({value}::VARCHAR AS INTERVAL)"
        if self.last_unit == "second":
            # A microsecond is the sixth digit of the fraction.
            return Fit(f"microsecond({interval}) % {10 ** (6 - self.digits)} = 0", value)
        return Fit(f"date_trunc('{self.last_unit}', {interval}) = {interval}", value)
