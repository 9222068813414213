"""Finds a column's capacity from the type that SQLAlchemy has reflected for it.

A *capacity* describes which values a column holds unchanged (see `capacities/base.py`). This module
serves the generic path: databases that sqlrec knows only through their SQLAlchemy dialects.
"""

from dataclasses import dataclass

import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.capacities.base import Capacity, Fit, Parsed
from sqlrec.database.capacities.nested import Lists
from sqlrec.database.capacities.numeric import AnyNumbers, Booleans, Decimals, Floats, Integers
from sqlrec.database.capacities.texts import Bytes, Choices, Texts, Uuids
from sqlrec.database.capacities.times import Dates, Times, Timestamps
from sqlrec.database.dialects.capacities import Narrowed, ZonedTimestamps, second_digits
from sqlrec.database.dialects.traits import SqlType, Traits

_FLOAT32_BITS = 24  # The binary digits of a 32-bit float, as in SQL's FLOAT(24)
_USUAL_DIGITS = 38  # Most databases have no wider decimal.


@dataclass(frozen=True)
class _SentAsText(Capacity):
    """Wraps a text column's capacity, and casts every value to text, since a driver may refuse others."""

    texts: Capacity

    def fit(self, value: str, kind: DuckDBPyType) -> Fit:
        fit = self.texts.fit(value, kind)
        return fit if kind.id == "varchar" else Fit(fit.condition, f"({fit.value})::VARCHAR")


def capacity_of(kind: SqlType, traits: Traits, size: int | None = None) -> Capacity:
    """Returns a column's capacity. `size` is what the traits' `sizes_query` says of the column."""
    if isinstance(kind, sa.ARRAY):
        return Lists(capacity_of(kind.item_type, traits))
    rule = traits.capacities.get(type(kind).__name__)
    capacity = rule(kind, size) if rule else _usual_capacity(kind)
    return _SentAsText(capacity) if isinstance(kind, sa.String) else capacity


def are_alike(one: Capacity, other: Capacity) -> bool:
    """Whether two columns hold the same kind of value, even if one has more room."""
    return _kind_of(one) == _kind_of(other)


def _kind_of(capacity: Capacity) -> object:
    """Returns a key that is equal for capacities of the same kind of value."""
    match capacity:
        case _SentAsText(inner) | Narrowed(inner):
            return _kind_of(inner)
        case Decimals(digits) if digits > _USUAL_DIGITS:
            return "wide decimals"  # BigQuery does not convert them to narrow ones.
        case Decimals(_, 0):
            return "whole decimals"
        case AnyNumbers():
            return Decimals
    return type(capacity)


def _usual_capacity(kind: SqlType) -> Capacity:
    """Returns the capacity that a SQLAlchemy type has in most databases."""
    if isinstance(kind, sa.Boolean):
        return Booleans()
    if isinstance(kind, sa.SmallInteger):
        return Integers.of_bits(16)
    if isinstance(kind, sa.Integer):
        return Integers.of_bits(64 if isinstance(kind, sa.BigInteger) else 32)
    if isinstance(kind, sa.Float):
        is_short = isinstance(kind, sa.REAL) or 0 < (kind.precision or 0) <= _FLOAT32_BITS
        return Floats(32 if is_short else 64)
    if isinstance(kind, sa.Numeric):
        return Decimals(kind.precision, kind.scale or 0) if kind.precision else AnyNumbers()
    if isinstance(kind, sa.Enum):
        return Choices(tuple(kind.enums))
    if isinstance(kind, sa.String):
        return Texts(kind.length, is_padded=isinstance(kind, sa.CHAR | sa.NCHAR))
    if isinstance(kind, sa.LargeBinary | sa.VARBINARY | sa.BINARY):
        return Bytes(kind.length, is_padded=isinstance(kind, sa.BINARY))
    if isinstance(kind, sa.Uuid):
        return Uuids()
    if isinstance(kind, sa.Date):
        return Dates()
    if isinstance(kind, sa.Time):
        return Times(second_digits(getattr(kind, "precision", None)))
    if isinstance(kind, sa.DateTime):
        digits = second_digits(getattr(kind, "precision", None))
        return ZonedTimestamps(digits) if kind.timezone else Timestamps(digits)
    return Parsed()
