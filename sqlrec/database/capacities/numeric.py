"""The capacities of number and boolean columns: which values they hold unchanged.

Each `fit` returns DuckDB's SQL for a test and for the converted value: see `base.py`.
Text fits only if it is a plain number. Stored as a number, the id '007' would come back as 7.
"""

from dataclasses import dataclass
from typing import cast

from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.capacities.base import (
    ALWAYS,
    FLOATS,
    INTEGER_RANGES,
    NEVER,
    TEXTS,
    Capacity,
    Fit,
    all_of,
    fraction_pattern,
    matches,
)

_INTEGER = DuckDBPyType("INTEGER")
_WRITTEN_OUT = (*TEXTS, "decimal", "bignum")  # The types that are judged by their digits
_DUCKDB_DIGITS = 38  # The digits of DuckDB's widest decimal
_MIN_WHOLE_DIGITS = 18  # Digits before the point: see `Decimals._transfer_type`
_WHOLE_TEXT = r"-?(0|[1-9]\d*)(\.0*)?"  # A whole number without leading zeros: 7 or 7.0
# Any number without leading zeros, such as 7, -0.5 or 1e-3
_NUMBER_TEXT = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?"
_NUMBER_TO_SQLITE = r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"  # Text that SQLite converts
# The texts that stand for a boolean, as SQL lists
_TRUE_TEXTS = "'true', 't', 'yes', 'y', 'on', '1'"
_FALSE_TEXTS = "'false', 'f', 'no', 'n', 'off', '0'"


@dataclass(frozen=True)
class Integers(Capacity):
    """An integer column that holds the values from `low` to `high`, both included."""

    low: int
    high: int

    @classmethod
    def of_bits(cls, bits: int, signed: bool = True) -> "Integers":
        low = -(2 ** (bits - 1)) if signed else 0
        return cls(low, low + 2**bits - 1)

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "boolean":
            return self.fit(f"{value}::INTEGER", _INTEGER)
        if kind.id in INTEGER_RANGES:
            return Fit(self._in_range(value, kind.id), value)
        # The value is sent in the narrowest of these types that covers the column's range.
        transfer_type = next(
            name
            for name in ("bigint", "hugeint", "uhugeint")
            if INTEGER_RANGES[name][0] <= self.low and self.high <= INTEGER_RANGES[name][1]
        )
        if kind.id in FLOATS:
            is_whole = f"{value} = trunc({value})"
        elif kind.id in _WRITTEN_OUT:
            text = _number_text(value, kind)
            is_whole = matches(text, _WHOLE_TEXT)
            value = f"split_part({text}, '.', 1)"
        else:
            return NEVER
        whole = f"TRY_CAST({value} AS {transfer_type})"
        return Fit(
            all_of(is_whole, f"{whole} NOTNULL", self._in_range(whole, transfer_type)), whole
        )

    def _in_range(self, value: str, type_name: str) -> str:
        """Returns the range test, without any bound that the value's own type already ensures."""
        least, greatest = INTEGER_RANGES[type_name]
        return all_of(
            f"{value} >= '{self.low}'::{type_name}" if least < self.low else ALWAYS,
            f"{value} <= '{self.high}'::{type_name}" if greatest > self.high else ALWAYS,
        )


@dataclass(frozen=True)
class Decimals(Capacity):
    digits: int  # Before and after the point together
    scale: int  # The digits after the point
    signed: bool = True

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "boolean":
            return self.fit(f"{value}::INTEGER", _INTEGER)
        if kind.id in FLOATS:
            return self._fit_float(value, kind)
        if kind.id not in (*INTEGER_RANGES, *_WRITTEN_OUT):
            return NEVER
        if self.signed and self._holds_every(kind):
            return Fit(ALWAYS, value)
        text = _number_text(value, kind)
        has_room = matches(
            text, _decimal_pattern(self.digits - self.scale, self.scale, self.signed)
        )
        # Trailing zeros are removed, since with them the text may have more digits than the column.
        trimmed = rf"regexp_replace({text}, '(\.\d*[1-9])0*$|\.0*$', '\1')"
        if self.digits > _DUCKDB_DIGITS:
            return Fit(has_room, trimmed)
        return Fit(has_room, f"TRY_CAST({trimmed} AS {self._transfer_type})")

    def _fit_float(self, value: str, kind: DuckDBPyType) -> Fit:
        """Judges a float by its shortest text: 0.29 fits two decimals, though it is stored inexactly."""
        decimal = f"TRY_CAST({value}::VARCHAR AS {self._transfer_type})"
        comes_back = f"TRY_CAST({decimal}::VARCHAR AS {kind}) = {value}"
        return Fit(all_of(comes_back, ALWAYS if self.signed else f"{value} >= 0"), decimal)

    def _holds_every(self, kind: DuckDBPyType) -> bool:
        """Whether the column has room for every value of a type."""
        if kind.id in INTEGER_RANGES:
            return len(str(INTEGER_RANGES[kind.id][1])) <= self.digits - self.scale
        if kind.id != "decimal":
            return False
        digits, scale = _digits_and_scale(kind)
        return scale <= self.scale and digits - scale <= self.digits - self.scale

    @property
    def _transfer_type(self) -> str:
        """The DuckDB decimal in which values are sent.

        For a column that is wider than any such decimal, the fraction gets as many digits as it can
        while 18 stay before the point.
        """
        if self.digits <= _DUCKDB_DIGITS:
            return f"DECIMAL({self.digits}, {self.scale})"
        room_before_point = max(_MIN_WHOLE_DIGITS, _DUCKDB_DIGITS - self.scale)
        whole_digits = min(self.digits - self.scale, room_before_point)
        return f"DECIMAL({_DUCKDB_DIGITS}, {_DUCKDB_DIGITS - whole_digits})"


@dataclass(frozen=True)
class AnyNumbers(Capacity):
    """A decimal column without a limit on its digits."""

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "boolean":
            return Fit(ALWAYS, f"{value}::INTEGER")
        if kind.id in TEXTS:
            return Fit(matches(value, _NUMBER_TEXT), value)
        return Fit(ALWAYS, value) if kind.id in (*INTEGER_RANGES, *FLOATS, *_WRITTEN_OUT) else NEVER


@dataclass(frozen=True)
class Floats(Capacity):
    bits: int  # 32 or 64
    has_infinity: bool = True  # Whether the column can hold an infinity

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        float_type = "float" if self.bits == 32 else "double"
        if kind.id in FLOATS:
            is_allowed = ALWAYS if self.has_infinity else f"NOT isinf({value})"
            if kind.id == "float" or float_type == "double":
                return Fit(is_allowed, value)
            narrowed = f"TRY_CAST({value} AS FLOAT)"
            # A double fits if its float has the same value, as 0.5 does, or the same text, as 0.1.
            is_same = f"{value} IN ({narrowed}::DOUBLE, {narrowed}::VARCHAR::DOUBLE)"
            return Fit(all_of(is_allowed, is_same), narrowed)
        if kind.id == "boolean":
            return Fit(ALWAYS, f"{value}::{float_type}")
        if kind.id not in (*INTEGER_RANGES, *_WRITTEN_OUT):
            return NEVER
        text = _number_text(value, kind)
        number = f"TRY_CAST({text} AS {float_type})"
        return Fit(_keeps_its_digits(text, number), number)


@dataclass(frozen=True)
class SQLiteNumbers(Capacity):
    """A numeric column of SQLite, which converts whatever looks like a number and keeps all else."""

    has_integers: bool  # If False, the column stores all numbers as floats.

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id not in (*INTEGER_RANGES, *_WRITTEN_OUT):
            return Fit(ALWAYS, value)
        text = _number_text(value, kind)
        alternatives = [
            f"NOT {matches(text, _NUMBER_TO_SQLITE)}",
            _keeps_its_digits(text, f"TRY_CAST({text} AS DOUBLE)"),
        ]
        if self.has_integers:
            if Integers.of_bits(64).fit(value, kind).condition == ALWAYS:
                return Fit(ALWAYS, value)
            alternatives.append(f"TRY_CAST({text} AS BIGINT)::VARCHAR = {text}")
        return Fit(" OR ".join(alternatives), value)


@dataclass(frozen=True)
class Booleans(Capacity):
    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        if kind.id == "boolean":
            return Fit(ALWAYS, value)
        if kind.id in TEXTS:
            text = f"lower({value}::VARCHAR)"
            return Fit(f"{text} IN ({_TRUE_TEXTS}, {_FALSE_TEXTS})", f"({text} IN ({_TRUE_TEXTS}))")
        if kind.id in (*INTEGER_RANGES, *FLOATS, "decimal"):
            return Fit(f"{value} = 0 OR {value} = 1", f"({value} = 1)")
        return NEVER


def _keeps_its_digits(text: str, number: str) -> str:
    """Returns the condition that the float `number` has the value that `text` spells."""
    is_whole = matches(text, _WHOLE_TEXT)
    # Large ids differ in digits that a float prints as zeros, so whole numbers are compared exactly.
    same_whole = f"TRY_CAST({number} AS HUGEINT)::VARCHAR = split_part({text}, '.', 1)"
    same_digits = f"{_significant(text)} = {_significant(f'{number}::VARCHAR')}"
    is_same = f"CASE WHEN {is_whole} THEN {same_whole} ELSE {same_digits} END"
    return all_of(matches(text, _NUMBER_TEXT), is_same)


def _significant(text: str) -> str:
    """Returns SQL for a number's digits, without its sign, its point, its exponent and outer zeros."""
    return f"trim(regexp_replace({text}, '[eE].*|[-.]', '', 'g'), '0')"


def _number_text(value: str, kind: DuckDBPyType) -> str:
    """Returns SQL for a value's text, with a digit before any point."""
    if kind.id == "decimal":
        digits, scale = _digits_and_scale(kind)
        if digits == scale:  # DuckDB writes 0.5 as .5 in such a type.
            return f"replace({value}::VARCHAR, '.', '0.')"
    return f"{value}::VARCHAR"


def _decimal_pattern(whole_digits: int, scale: int, signed: bool = True) -> str:
    """Returns a regex for the text of a number that a decimal of these digits holds."""
    sign = "-?" if signed else ""
    whole = rf"0|[1-9]\d{{0,{whole_digits - 1}}}" if whole_digits else "0"
    return f"{sign}({whole}){fraction_pattern(scale)}"


def _digits_and_scale(kind: DuckDBPyType) -> tuple[int, int]:
    sizes = dict(kind.children)
    return cast(int, sizes["precision"]), cast(int, sizes["scale"])
