"""Which values the columns of Snowflake, BigQuery, Redshift, SQL Server and Oracle hold unchanged.

A *capacity* describes those values for one column (see `capacities/base.py`). Most types get theirs
from their SQLAlchemy class, in `writers/generic_fit.py`. The ON_… tables here have the exceptions.
Each key is the name of a class that the dialect reflects. Each value is a rule, which takes the
reflected type and the column's size from `Traits.sizes_query`, and returns the capacity.
"""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.capacities.base import NEVER, Capacity, Fit, Parsed, all_of
from sqlrec.database.capacities.numeric import AnyNumbers, Booleans, Decimals, Floats, Integers
from sqlrec.database.capacities.texts import Bytes, Texts
from sqlrec.database.capacities.times import Times, Timestamps
from sqlrec.database.dialects.traits import CapacityRule

MICROSECONDS = 6  # The digits of a second's fraction. Python's times have no more.
# This and the next are sets of characters, as the inside of a regex character class.
_ASCII = r"\x00-\x7f"
_WINDOWS_1252 = rf"{_ASCII}\xa0-\xff" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")
_TWO_UTF16_UNITS = r"[\x{10000}-\x{10FFFF}]"  # A character that takes two units of UTF-16


@dataclass(frozen=True)
class ZonedTimestamps(Timestamps):
    """Timestamps with a time zone. The class differs so that such a column is not reused for plain ones."""


@dataclass(frozen=True)
class Narrowed(Capacity):
    """Holds those values of a `wider` capacity that meet `condition`, in which @ is the value."""

    wider: Capacity
    condition: str

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        fit = self.wider.fit(value, kind)
        if fit == NEVER:
            return NEVER
        return Fit(all_of(fit.condition, self.condition.replace("@", f"({fit.value})")), fit.value)


def second_digits(declared: int | None) -> int:
    """Returns how many digits of a second's fraction can be written into a column."""
    return MICROSECONDS if declared is None else min(declared, MICROSECONDS)


def _fixed_rule(capacity: Capacity) -> CapacityRule:
    return lambda _kind, _size: capacity


def _timestamps(_kind: object, digits: int | None) -> Capacity:
    return Timestamps(second_digits(digits))


def _zoned_timestamps(_kind: object, digits: int | None) -> Capacity:
    return ZonedTimestamps(second_digits(digits))


def _times(_kind: object, digits: int | None) -> Capacity:
    return Times(second_digits(digits))


def _unpadded_bytes(kind: sa.BINARY, _size: object) -> Capacity:
    return Bytes(kind.length)


def _only_characters(characters: str, texts: Texts) -> Capacity:
    """Narrows a text column to the `characters`, given as the inside of a regex character class."""
    return Narrowed(texts, f"regexp_full_match(@::VARCHAR, '[{characters}]*')")


def _in_utf16(length: int | None, texts: Texts) -> Capacity:
    """Narrows a text column to `length` units of UTF-16, of which some characters take two."""
    if length is None:
        return texts
    units = f"length(regexp_replace(@::VARCHAR, '{_TWO_UTF16_UNITS}', '..', 'g'))"
    return Narrowed(texts, f"{units} <= {length}")


def _is_padded(kind: sa.String) -> bool:
    return isinstance(kind, sa.CHAR | sa.NCHAR)


def _sql_server_unicode(kind: sa.String, _size: object) -> Capacity:
    return _in_utf16(kind.length, Texts(is_padded=_is_padded(kind)))


def _sql_server_code_page(kind: sa.String, _size: object) -> Capacity:
    """Returns the capacity of a column that stores text in the code page of its collation.

    A character that the code page lacks would silently become a question mark.
    """
    collation = kind.collation or ""
    if collation.endswith("_UTF8"):
        return Texts(max_bytes=kind.length, is_padded=_is_padded(kind))
    is_western = collation.startswith(("Latin1_General", "SQL_Latin1_General_CP1_"))
    texts = Texts(kind.length, is_padded=_is_padded(kind))
    return _only_characters(_WINDOWS_1252 if is_western else _ASCII, texts)


def _oracle_number(kind: sa.Numeric[Any], _size: object) -> Capacity:
    if kind.scale is None:
        return _oracle_range(AnyNumbers())
    digits = kind.precision or 38  # Oracle's most digits, for NUMBER(*, scale)
    return Decimals(digits, kind.scale) if 0 <= kind.scale <= digits else Parsed()


def _oracle_range(numbers: Capacity) -> Capacity:
    """Narrows numbers to the range of NUMBER and FLOAT, which have no NaN and turn tiny values into 0."""
    return Narrowed(
        numbers, "@::DOUBLE = 0 OR (abs(@::DOUBLE) >= 1e-130 AND abs(@::DOUBLE) < 1e126)"
    )


def _oracle_text(kind: sa.String, max_bytes: int | None) -> Capacity:
    return Texts(kind.length, max_bytes, _is_padded(kind), has_empty=False)


def _oracle_unicode(kind: sa.String, _size: object) -> Capacity:
    return _in_utf16(kind.length, Texts(is_padded=_is_padded(kind), has_empty=False))


def _oracle_bytes(kind: sa.LargeBinary, _size: object) -> Capacity:
    """Oracle stores empty bytes as NULL, so they do not fit."""
    return Narrowed(Bytes(kind.length), "octet_length(@) > 0")


def _oracle_timestamp(kind: Any, digits: int | None) -> Capacity:
    has_zone = kind.timezone or kind.local_timezone
    return _zoned_timestamps(kind, digits) if has_zone else _timestamps(kind, digits)


ON_SNOWFLAKE: dict[str, CapacityRule] = {
    "BINARY": _unpadded_bytes,
    "TIME": _times,
    "TIMESTAMP_NTZ": _timestamps,
    "TIMESTAMP_LTZ": _zoned_timestamps,
    "TIMESTAMP_TZ": _zoned_timestamps,
}
ON_BIGQUERY: dict[str, CapacityRule] = {
    "Integer": _fixed_rule(Integers.of_bits(64)),
    "BINARY": _unpadded_bytes,
    "TIMESTAMP": _zoned_timestamps,
}
ON_REDSHIFT: dict[str, CapacityRule] = {
    "VARCHAR": lambda kind, _: Texts(max_bytes=kind.length),
    "CHAR": lambda kind, _: _only_characters(_ASCII, Texts(kind.length, is_padded=True)),
}
ON_SQL_SERVER: dict[str, CapacityRule] = {
    "BIT": _fixed_rule(Booleans()),
    "TINYINT": _fixed_rule(Integers.of_bits(8, signed=False)),
    "MONEY": _fixed_rule(Decimals(digits=19, scale=4)),
    "SMALLMONEY": _fixed_rule(Decimals(digits=10, scale=4)),
    "REAL": _fixed_rule(Floats(bits=32, has_infinity=False)),
    "FLOAT": _fixed_rule(Floats(bits=64, has_infinity=False)),
    **dict.fromkeys(["NCHAR", "NVARCHAR", "NTEXT"], _sql_server_unicode),
    **dict.fromkeys(["CHAR", "VARCHAR", "TEXT"], _sql_server_code_page),
    "TIME": _times,
    "DATETIME2": _timestamps,
    "DATETIMEOFFSET": _zoned_timestamps,
    # A DATETIME counts in 300ths of a second.
    "DATETIME": _fixed_rule(
        Narrowed(
            Timestamps(digits=3, days=("1753-01-01", "9999-12-31")),
            "millisecond(@) % 10 IN (0, 3, 7)",
        )
    ),
    "SMALLDATETIME": _fixed_rule(
        Narrowed(Timestamps(digits=0, days=("1900-01-01", "2079-06-05")), "second(@) = 0")
    ),
}
ON_ORACLE: dict[str, CapacityRule] = {
    "INTEGER": _fixed_rule(Decimals(digits=38, scale=0)),
    "NUMBER": _oracle_number,
    **dict.fromkeys(["DOUBLE_PRECISION", "REAL"], _fixed_rule(_oracle_range(Floats(bits=64)))),
    "FLOAT": _fixed_rule(Parsed()),  # It has fewer bits than the two above, and rounds in decimal.
    "BINARY_FLOAT": _fixed_rule(Floats(bits=32)),
    **dict.fromkeys(["CHAR", "VARCHAR", "VARCHAR2"], _oracle_text),
    **dict.fromkeys(["NCHAR", "NVARCHAR", "NVARCHAR2"], _oracle_unicode),
    **dict.fromkeys(["CLOB", "NCLOB"], _fixed_rule(Texts(has_empty=False))),
    **dict.fromkeys(["RAW", "BLOB"], _oracle_bytes),
    "DATE": _fixed_rule(Timestamps(digits=0)),
    "TIMESTAMP": _oracle_timestamp,
}
