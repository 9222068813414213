"""Converts Arrow columns to the text that SQL would print, or to Python values."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlrec_runtime.spec.values.sql import quiet_duckdb

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa


def printed_values(columns: list[pa.Array | pa.ChunkedArray]) -> list[list[str | None]]:
    """Each column's values as DuckDB prints them, so a FLOAT of 149.95 is not 149.949997."""
    import pyarrow as pa

    if not columns:
        return []
    table = pa.table({f"c{index}": column for index, column in enumerate(columns)})
    with _database().cursor() as database:
        rows = database.from_arrow(table).project("COLUMNS(*)::VARCHAR").fetchall()
    return [[row[index] for row in rows] for index in range(len(columns))]


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """One shared connection, since opening one takes longer than making a recommendation list."""
    return quiet_duckdb(threads=1)


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A column as Python values. A date that Python cannot hold, such as infinity, becomes text."""
    with suppress(OverflowError, ValueError):
        return column.to_pylist()
    values: list[Any] = printed_values([column])[0]
    for index, scalar in enumerate(column):
        with suppress(OverflowError, ValueError):
            values[index] = scalar.as_py()
    return values
