"""The interface of a capacity, and helpers that build its conditions.

A *capacity* describes which values a table's column holds unchanged. It does not test values
itself. It writes DuckDB's SQL for the test, which a writer runs over the new rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from sqlrec_runtime.spec.values.sql import quote_text

ALWAYS = "true"  # The condition that every value meets. Callers compare with it to skip a test.
# NESTED, FLOATS and TEXTS hold ids of DuckDB's types, as in `DuckDBPyType.id`.
NESTED = ("list", "array", "struct", "map", "union")
# The least and the greatest value of each of DuckDB's integer types
INTEGER_RANGES = {
    "tinyint": (-(2**7), 2**7 - 1),
    "smallint": (-(2**15), 2**15 - 1),
    "integer": (-(2**31), 2**31 - 1),
    "bigint": (-(2**63), 2**63 - 1),
    "hugeint": (-(2**127), 2**127 - 1),
    "utinyint": (0, 2**8 - 1),
    "usmallint": (0, 2**16 - 1),
    "uinteger": (0, 2**32 - 1),
    "ubigint": (0, 2**64 - 1),
    "uhugeint": (0, 2**128 - 1),
}
FLOATS = ("float", "double")
TEXTS = ("varchar", "enum")


class Fit(NamedTuple):
    """How values fit a column, as two expressions in DuckDB's SQL."""

    condition: str  # True for a value that the column holds as it is. NULL is never tested.
    value: str  # Such a value, converted to a type that every database stores there unchanged


NEVER = Fit("false", "NULL::VARCHAR")  # For a type of which the column holds no value


class Capacity(ABC):
    """The values that a column can hold. Databases round, cut or wrap other values, often silently."""

    @abstractmethod
    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        """Returns how a value fits. `value` is DuckDB's SQL for the value, and `kind` is its type."""

    @property
    def needs_parsing(self) -> bool:
        """Whether only the database itself can tell if a value, or one nested in it, fits."""
        return False


@dataclass(frozen=True)
class Anything(Capacity):
    """A column that keeps a value of any type."""

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        return Fit(ALWAYS, value)


@dataclass(frozen=True)
class Parsed(Capacity):
    """A column of a type that only its database knows, such as an IP address. It is sent text."""

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        # Nested values and bytes are not cast here, since each writer has its own form for them.
        needs_no_cast = kind.id in (*TEXTS, *NESTED, "blob")
        return Fit(ALWAYS, value if needs_no_cast else f"{value}::VARCHAR")

    @property
    def needs_parsing(self) -> bool:
        return True


def all_of(*conditions: str) -> str:
    """Joins conditions with AND, and leaves out those that always hold."""
    needed = [f"({condition})" for condition in conditions if condition != ALWAYS]
    return " AND ".join(needed) or ALWAYS


def null_or(value: str, condition: str) -> str:
    """Returns the condition that a value is NULL or meets `condition`. The result is never NULL."""
    if condition == ALWAYS:
        return ALWAYS
    return f"({value} ISNULL OR coalesce({condition}, false))"


def matches(value: str, pattern: str) -> str:
    """Returns the condition that the whole text of a value matches a regular expression."""
    return f"regexp_full_match({value}::VARCHAR, {quote_text(pattern)})"


def fraction_pattern(digits: int) -> str:
    """Returns a regex for an optional fraction: a point, up to `digits` digits, and then only zeros."""
    return rf"(\.\d{{0,{digits}}}0*)?"
