"""Finds a column's capacity from its declared type, for each database that has its own class.

A *capacity* describes which values a column holds unchanged (see `base.py`). sqlglot parses the
declared type, and the keys of the tables here are sqlglot's names for types. So DuckDB's TIMESTAMP
is TIMESTAMPNTZ, for example, and MySQL's is TIMESTAMPTZ.

In the arguments, `days=None` means any day, and `digits` of a time are those of a second's
fraction.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from sqlglot import exp
from sqlglot.errors import SqlglotError

from sqlrec.database.capacities.base import Anything, Capacity, Parsed
from sqlrec.database.capacities.documents import Json
from sqlrec.database.capacities.nested import Lists, Maps, Structs
from sqlrec.database.capacities.numeric import (
    AnyNumbers,
    Booleans,
    Decimals,
    Floats,
    Integers,
    SQLiteNumbers,
)
from sqlrec.database.capacities.special import Bits, Intervals, NegativeScaleDecimals, RoundedFloats
from sqlrec.database.capacities.texts import Bytes, Choices, Texts, TextsOrBytes, Uuids
from sqlrec.database.capacities.times import (
    FOUR_DIGIT_YEARS,
    NANOSECOND_YEARS,
    Dates,
    Times,
    Timestamps,
)

# A capacity, or a function that makes one from the numbers in the type's brackets
Rule = Capacity | Callable[..., Capacity]

# The size in bits of each integer type
_INTEGER_BITS = {
    "TINYINT": 8,
    "SMALLINT": 16,
    "MEDIUMINT": 24,
    "INT": 32,
    "BIGINT": 64,
    "INT128": 128,
}
# The rules that hold unless a database has its own
_COMMON: dict[str, Rule] = {
    **{name: Integers.of_bits(bits) for name, bits in _INTEGER_BITS.items()},
    **{f"U{name}": Integers.of_bits(bits, signed=False) for name, bits in _INTEGER_BITS.items()},
    "BOOLEAN": Booleans(),
    "FLOAT": Floats(bits=32),
    "DOUBLE": Floats(bits=64),
    "DECIMAL": lambda digits=10, scale=0: Decimals(digits, scale),
    "TEXT": Texts(),
    "VARCHAR": lambda length=None: Texts(length),
    "CHAR": lambda length=1: Texts(length, is_padded=True),
    "BINARY": Bytes(),
    "VARBINARY": lambda length=None: Bytes(length),
    "UUID": Uuids(),
    "JSON": Json(),
    "DATE": Dates(),
    "TIME": lambda digits=6: Times(digits),
}


@dataclass(frozen=True)
class Capacities:
    """One database's rules. Call it with a declared type, such as DECIMAL(9, 2), for the capacity."""

    dialect: str  # As sqlglot calls it
    rules: Mapping[str, Rule]  # For the types in which this database differs from `_COMMON`
    # For the types that sqlglot does not know. Each key is a regular expression, and its function
    # makes the capacity from the expression's groups.
    patterns: Mapping[str, Callable[..., Capacity]] = field(default_factory=dict)

    def __call__(self, declared: str) -> Capacity:
        for pattern, capacity in self.patterns.items():
            if match := re.fullmatch(pattern, declared):
                return capacity(*match.groups())
        try:
            return self._capacity(exp.DataType.build(declared, dialect=self.dialect))
        except SqlglotError:
            return Parsed()

    def with_rules(self, **rules: Rule) -> "Capacities":
        return replace(self, rules={**self.rules, **rules})

    def _capacity(self, kind: exp.DataType) -> Capacity:
        name = kind.this.name if isinstance(kind.this, exp.DataType.Type) else ""
        parts = kind.expressions
        if name in ("LOWCARDINALITY", "SIMPLEAGGREGATEFUNCTION"):
            return self._capacity(parts[-1])
        if name == "ARRAY" and parts:
            lengths = [int(length.name) for length in kind.args.get("values") or ()]
            return Lists(self._capacity(parts[0]), *lengths)
        if name == "MAP":
            return Maps(*map(self._capacity, parts))
        if name == "STRUCT":
            return Structs(tuple(map(self._field, parts)))
        if name.startswith("ENUM"):  # ClickHouse writes each choice as 'name' = number.
            choices = (part.this if isinstance(part, exp.EQ) else part for part in parts)
            return Choices(tuple(choice.name for choice in choices))
        rule = self.rules.get(name) or _COMMON.get(name) or Parsed()
        if isinstance(rule, Capacity):
            return rule
        return rule(*(int(part.name) for part in parts if part.name.isdigit()))

    def _field(self, part: exp.ColumnDef | exp.DataType) -> tuple[str | None, Capacity]:
        """Returns the name, if it has one, and the capacity of a struct's field."""
        if isinstance(part, exp.DataType):
            return None, self._capacity(part)
        return part.name, self._capacity(part.args["kind"])


DUCKDB = Capacities(
    "duckdb",
    {
        "DATE": Dates(days=None),
        "TIMESTAMP_S": Timestamps(digits=0, days=None),
        "TIMESTAMP_MS": Timestamps(digits=3, days=None),
        "TIMESTAMPNTZ": Timestamps(digits=6, days=None),
        "TIMESTAMP_NS": Timestamps(digits=9, days=NANOSECOND_YEARS),
        "TIMESTAMPTZ": Timestamps(digits=6, days=None, reads_offsets=True),
        "TIME_NS": Times(digits=9),
        "VARBINARY": Bytes(reads_escapes=True),
        # The type has no real limit, so any large number of digits will do.
        "BIGNUM": Decimals(digits=1000, scale=0),
        "UNION": Anything(),
        "VARIANT": Anything(),
    },
)

POSTGRES: Capacities = Capacities(
    "postgres",
    {
        # With more decimals than digits, PostgreSQL itself refuses what is too large.
        "DECIMAL": lambda *sizes: Decimals(max(sizes), sizes[-1]) if sizes else AnyNumbers(),
        "MONEY": Decimals(digits=18, scale=2),
        "VARBINARY": Bytes(reads_escapes=True),
        "TIMETZ": lambda digits=6: Times(digits, has_offset=True),
        "CHAR": lambda length=1: Texts(length),  # PostgreSQL returns a value with its spaces.
        "BPCHAR": Texts(),
        "NAME": Texts(max_bytes=63),
        "JSONB": Json(),
        "DATE": Dates(days=None),
        "TIMESTAMP": lambda digits=6: Timestamps(digits, days=None),
        "TIMESTAMPTZ": lambda digits=6: Timestamps(digits, days=None, reads_offsets=True),
    },
    {
        r"(.*)\[\]": lambda item: Lists(POSTGRES(item)),
        r'"char"': lambda: Texts(max_bytes=1),
        r"numeric\(\d+,-(\d+)\)": lambda zeros: NegativeScaleDecimals(int(zeros)),
        r"interval.*\((\d)\)": lambda digits: Intervals("second", int(digits)),
        r"interval .*?(year|month|day|hour|minute)": lambda unit: Intervals(unit, digits=0),
    },
)


def _mysql_float(bits: int) -> Rule:
    """Returns the rule for FLOAT or DOUBLE, which round if they are declared with digits."""

    def capacity(digits: int | None = None, decimals: int = 0) -> Capacity:
        return Floats(bits, has_infinity=False) if digits is None else RoundedFloats(bits, decimals)

    return capacity


# The most bytes in each size of TEXT and BLOB
_MYSQL_SIZES = {"TINY": 2**8 - 1, "": 2**16 - 1, "MEDIUM": 2**24 - 1, "LONG": None}
MYSQL = Capacities(
    "mysql",
    {
        **{f"{size}TEXT": Texts(max_bytes=max_bytes) for size, max_bytes in _MYSQL_SIZES.items()},
        **{f"{size}BLOB": Bytes(max_bytes) for size, max_bytes in _MYSQL_SIZES.items()},
        "BINARY": lambda length=1: Bytes(length, is_padded=True),
        "FLOAT": _mysql_float(bits=32),
        "DOUBLE": _mysql_float(bits=64),
        "UDOUBLE": _mysql_float(bits=64),
        "UDECIMAL": lambda digits, scale=0: Decimals(digits, scale, signed=False),
        "JSON": Json(has_long_numbers=False),
        "YEAR": Integers(low=1901, high=2155),
        "BIT": lambda bits=1: Bits(bits),
        "TIME": lambda digits=0: Times(digits),
        "DATETIME": lambda digits=0: Timestamps(digits),
        "TIMESTAMPTZ": lambda digits=0: Timestamps(digits),  # MySQL's strict mode guards the range.
    },
)

SPARK = Capacities("spark", {"TIMESTAMPNTZ": Timestamps(), "TIMESTAMPTZ": Timestamps()})

MAXCOMPUTE = SPARK.with_rules(
    # Timestamps travel as nanoseconds, so even a DATETIME is limited to the years that those reach.
    DATETIME=Timestamps(digits=3, days=NANOSECOND_YEARS),
    TIMESTAMPNTZ=Timestamps(digits=6, days=NANOSECOND_YEARS),
    TIMESTAMPTZ=Timestamps(digits=6, days=NANOSECOND_YEARS),
    DECIMAL=lambda digits=38, scale=18: Decimals(digits, scale),
)

_DATE32_YEARS = ("1900-01-01", "2299-12-31")  # The first and last day of ClickHouse's Date32


def _datetime64(years: tuple[str, str]) -> Rule:
    """Returns the rule for DateTime64. With a fraction of 8 or 9 digits, 64 bits reach fewer years."""

    def capacity(digits: int = 3) -> Capacity:
        days = years if digits < 8 else (_DATE32_YEARS[0], NANOSECOND_YEARS[1])
        return Timestamps(digits, days, has_own_zone=True)

    return capacity


CLICKHOUSE = Capacities(
    "clickhouse",
    {
        # These two are tested as decimals, since DuckDB has no integers of 256 bits.
        "INT256": Decimals(digits=76, scale=0),
        "UINT256": Decimals(digits=77, scale=0, signed=False),
        "TEXT": TextsOrBytes(),
        "FIXEDSTRING": lambda length: Bytes(length, is_padded=True),
        "DYNAMIC": Anything(),
        "DATE": Dates(("1970-01-01", "2149-06-06")),
        "DATE32": Dates(_DATE32_YEARS),
        "TIME": Times(digits=0),
        "DATETIME": Timestamps(digits=0, days=("1970-01-01", "2106-02-06"), has_own_zone=True),
        "DATETIME64": _datetime64(_DATE32_YEARS),
    },
    {r"(?:Nullable\()?Time64\((\d)\)\)?": lambda digits: Times(int(digits))},
)
# On recent servers, Date32 and DateTime64 hold all years of four digits.
CLICKHOUSE_WITH_ALL_YEARS = CLICKHOUSE.with_rules(
    DATE32=Dates(), DATETIME64=_datetime64(FOUR_DIGIT_YEARS)
)


def in_time_zone(capacities: Capacities, zone: str) -> Capacities:
    """Returns the rules of DuckDB or PostgreSQL with DATE set to the session's time zone.

    If only the database knows the zone's name, the rules stay as they are.
    """
    try:
        return capacities.with_rules(DATE=Dates(days=None, zone=ZoneInfo(zone).key))
    except (ZoneInfoNotFoundError, ValueError):
        return capacities


def sqlite_capacity(declared: str) -> Capacity:
    """Returns a SQLite column's capacity. SQLite picks it by the words in the type, in this order."""
    declared = declared.upper()
    if "INT" in declared:
        return SQLiteNumbers(has_integers=True)
    if any(word in declared for word in ("CHAR", "CLOB", "TEXT")):
        return TextsOrBytes()
    if "BLOB" in declared or not declared:
        return Anything()
    is_real = any(word in declared for word in ("REAL", "FLOA", "DOUB"))
    return SQLiteNumbers(has_integers=not is_real)
