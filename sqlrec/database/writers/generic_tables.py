"""Builds SQLAlchemy's Table objects for the generic writer: of existing tables, and for new ones.

The generic writer, `generic.py`, serves databases that have no writer of their own.
"""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import Place
from sqlrec.database.capacities.base import Capacity
from sqlrec.database.capacities.texts import Texts
from sqlrec.database.connection import Connection
from sqlrec.database.dialects.traits import SqlType, Traits
from sqlrec.database.writers.generic_fit import capacity_of
from sqlrec.database.writers.outgoing import INTEGER_DIGITS, OutgoingRows, fits_bigint
from sqlrec_runtime.spec.values.names import ColumnNames

# The type of a new column for each of DuckDB's types, unless the database's traits name another
_TYPES: dict[str, SqlType] = {
    "boolean": sa.Boolean(),
    "float": sa.Double(),
    "double": sa.Double(),
    "blob": sa.LargeBinary(),
    "date": sa.Date(),
    "time": sa.Time(),
    "timestamp": sa.DateTime(),
    "timestamp with time zone": sa.DateTime(timezone=True),
    "varchar": sa.UnicodeText(),
}


class _Declared(sa.types.UserDefinedType[Any]):
    """A type in the database's own words."""

    cache_ok = True

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def get_col_spec(self, **_: object) -> str:
        return self.sql


def travels_as(kind: DuckDBPyType) -> str:
    """Returns the DuckDB type in which values are sent. A type that some databases lack becomes text."""
    if kind.id in _TYPES or kind.id in INTEGER_DIGITS or kind.id == "decimal":
        return kind.id
    return "timestamp" if kind.id.startswith("timestamp") else "varchar"


def reflect(connection: Connection, place: Place) -> sa.Table:
    """Returns an existing table with only its columns. Reflecting all of it would take a dozen queries."""
    (reflected,) = connection.traits.columns(connection.opened, place.schema, place.name).values()
    columns = (
        sa.Column(
            column["name"],
            column["type"],
            autoincrement=False,
            info={"is_identity": "identity" in column, "is_computed": "computed" in column},
        )
        for column in reflected
    )
    return sa.Table(place.name, sa.MetaData(), *columns, schema=place.schema)


def comment_of(connection: Connection, place: Place) -> str:
    with suppress(NotImplementedError):
        comment = sa.inspect(connection.opened).get_table_comment(place.name, place.schema)
        return comment["text"] or ""
    return ""


def capacities_of(connection: Connection, table: sa.Table) -> dict[str, Capacity]:
    """Returns each column's capacity: which values it holds unchanged."""
    sizes: dict[str, int | None] = {}
    if query := connection.traits.sizes_query:
        parameters = {
            "schema": connection.stored(table.schema or ""),
            "name": connection.stored(table.name),
        }
        sizes = {row[0]: row[1] for row in connection.opened.execute(sa.text(query), parameters)}
    return {
        column.name: capacity_of(
            column.type, connection.traits, sizes.get(connection.stored(column.name))
        )
        for column in table.c
    }


def types_for(rows: OutgoingRows, traits: Traits) -> dict[str, SqlType]:
    """Returns the types of a new table's columns."""
    types = {column.name: _type_for(column.type, traits) for column in rows.columns}
    if traits.long_text:
        max_bytes, long_type = traits.long_text
        texts = [column.name for column in rows.columns if travels_as(column.type) == "varchar"]
        for name in rows.misfitting_columns(dict.fromkeys(texts, Texts(max_bytes=max_bytes))):
            types[name] = _Declared(long_type)
    return types


def declared(place: Place, types: dict[str, SqlType]) -> sa.Table:
    """Returns a Table object with these columns. It creates nothing in the database."""
    columns = (sa.Column(name, kind, autoincrement=False) for name, kind in types.items())
    return sa.Table(place.name, sa.MetaData(), *columns, schema=place.schema)


def add_keys(new: sa.Table, connection: Connection, old: Place) -> None:
    """Gives a new table each primary or unique key of the old one for which it has the columns."""
    inspector = sa.inspect(connection.opened)
    primary_key = inspector.get_pk_constraint(old.name, old.schema)
    if columns := _same_columns(new, primary_key["constrained_columns"]):
        new.append_constraint(sa.PrimaryKeyConstraint(*columns))
    with suppress(NotImplementedError):
        for key in inspector.get_unique_constraints(old.name, old.schema):
            if columns := _same_columns(new, key["column_names"]):
                new.append_constraint(sa.UniqueConstraint(*columns))


def add_indexes(new: sa.Table, connection: Connection, old: Place) -> None:
    """Gives a new table each of the old one's indexes on plain columns that it has."""
    if not connection.traits.has_indexes:
        return
    for index in sa.inspect(connection.opened).get_indexes(old.name, old.schema):
        columns = _same_columns(new, [name or "" for name in index["column_names"]])
        if columns and "duplicates_constraint" not in index:
            options = index.get("dialect_options", {})
            sa.Index(index["name"], *columns, unique=index["unique"], **options)


def _same_columns(table: sa.Table, names: list[str]) -> list[sa.Column[Any]]:
    """Returns the table's columns of these names, ignoring case. If one is missing, it returns []."""
    spellings = [ColumnNames(table.c.keys()).find(name) for name in names]
    return [] if None in spellings else [table.c[str(name)] for name in spellings]


def _type_for(kind: DuckDBPyType, traits: Traits) -> SqlType:
    name = travels_as(kind)
    if name in traits.column_types:
        return _Declared(traits.column_types[name])
    if name == "decimal":
        digits, scale = (int(str(size)) for _, size in kind.children)
        return traits.decimal_type(digits, scale)
    if name in INTEGER_DIGITS:
        # A larger integer gets the widest usual decimal: 38 digits, none after the point.
        return sa.BigInteger() if fits_bigint(kind) else traits.decimal_type(38, 0)
    return _TYPES[name]
