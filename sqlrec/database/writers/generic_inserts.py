"""Builds the INSERT statements that send new rows through a SQLAlchemy dialect, within its limits.

It serves `generic.py`, the writer for databases that have no writer of their own.
"""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

from sqlrec.database.base import Row
from sqlrec.database.dialects.traits import SqlType, Traits
from sqlrec.database.writers.generic_tables import travels_as
from sqlrec.database.writers.outgoing import OutgoingRows, plain_spelling
from sqlrec_runtime.spec.values.sql import quote_name

MAX_ROWS = 1000  # The most rows in one statement, which is SQL Server's limit
# Trino and Snowflake take about a megabyte, and their drivers write the values into the statement.
_MAX_STATEMENT_BYTES = 900_000
# The room allowed for a value's quotes, comma and any cast. It also holds a whole number or time.
_BYTES_AROUND_A_VALUE = 60


class NewValues:
    """The new rows as parameters. `columns` are the table's, in the order of the rows' columns."""

    def __init__(self, rows: OutgoingRows, columns: list[sa.Column[Any]], traits: Traits) -> None:
        self._rows = rows
        self._traits = traits
        self._columns = columns
        pairs = list(zip(rows.columns, columns, strict=True))
        self._types = [_bound_type(new.type, column.type, traits) for new, column in pairs]
        self._column_types = {quote_name(new.name): column.type for new, column in pairs}

    def distinct(self, name: str) -> set[object]:
        """Returns the distinct values of a column, in the form in which they are sent."""
        index = self._rows.names.index(name)
        batches = self._rows.batches(self._spelling)
        return {value for batch in batches for value in batch[index].unique().to_pylist()}

    def parameter(self, name: str, value: object) -> sa.ColumnElement[Any]:
        """Returns a value of the named column as a parameter, for use in a condition."""
        return sa.literal(value, self._types[self._rows.names.index(name)])

    def inserts(
        self, table: sa.Table, dialect: sa.Dialect
    ) -> Iterator[tuple[sa.Insert, list[dict[str, object]] | None]]:
        """Yields the statements that fill a table, each with its rows unless it holds them itself."""
        # SQLAlchemy names parameters after keys. A column's own name may be too long, or invalid.
        keys = [f"c{number}" for number in range(len(self._columns))]
        columns = (
            sa.Column(column.name, kind, key=key, autoincrement=False)
            for column, kind, key in zip(self._columns, self._types, keys, strict=True)
        )
        insert = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema).insert()
        max_parameters = min(self._traits.max_parameters, dialect.insertmanyvalues_max_parameters)
        max_rows = max(1, min(MAX_ROWS, max_parameters // len(keys)))
        for group in self._groups(max_rows):
            rows = [dict(zip(keys, row, strict=True)) for row in group]
            if dialect.supports_multivalues_insert:  # executemany may send each row alone.
                yield insert.values(rows), None
            else:
                yield insert, rows

    def _groups(self, max_rows: int) -> Iterator[list[Row]]:
        """Yields the rows in groups that each fit in one statement."""
        group: list[Row] = []
        group_bytes = 0
        for batch in self._rows.tuples(self._spelling):
            for row in batch:
                row_bytes = sum(map(_most_bytes, row))
                is_full = len(group) == max_rows or group_bytes + row_bytes > _MAX_STATEMENT_BYTES
                if group and is_full:
                    yield group
                    group = []
                    group_bytes = 0
                group.append(row)
                group_bytes += row_bytes
        if group:
            yield group

    def _spelling(self, column: str, kind: DuckDBPyType) -> str:
        """Returns DuckDB's SQL for a column in the form in which it is sent."""
        sent_type = travels_as(kind)
        column_type = self._column_types[column]
        if sent_type == "float" and not isinstance(column_type, sa.Float):
            return f"{column}::VARCHAR::DOUBLE"  # Or else 0.1 would become 0.10000000149.
        if sent_type == kind.id or isinstance(column_type, sa.ARRAY):
            return column
        return f"{column}::TIMESTAMP" if sent_type == "timestamp" else plain_spelling(column, kind)


def _bound_type(kind: DuckDBPyType, column_type: SqlType, traits: Traits) -> SqlType:
    """Returns the SQLAlchemy type through which values of `kind` are bound for a column."""
    if isinstance(column_type, sa.ARRAY):
        return column_type
    if travels_as(kind) in traits.bindings:
        return traits.bindings[travels_as(kind)]
    # The text is JSON already, and SQLAlchemy would encode it once more.
    is_json = isinstance(getattr(column_type, "impl_instance", column_type), sa.JSON)
    return sa.types.NullType() if is_json else column_type


def _most_bytes(value: object) -> int:
    """Returns the most room that a value takes in a statement, where quoting may double its length."""
    if isinstance(value, list):
        return _BYTES_AROUND_A_VALUE + sum(map(_most_bytes, value))
    if isinstance(value, str):
        value = value.encode()
    return _BYTES_AROUND_A_VALUE + (2 * len(value) if isinstance(value, bytes) else 0)
