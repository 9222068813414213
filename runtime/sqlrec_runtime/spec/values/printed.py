"""Arrow's values as SQL prints them, and as Python's own."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlrec_runtime.spec.values.sql import quiet_duckdb

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa


def printed_values(columns: list[pa.Array | pa.ChunkedArray]) -> list[list[str | None]]:
    """For each column, its texts. So a FLOAT of 149.95 is not 149.949997."""
    import pyarrow as pa

    if not columns:
        return []
    table = pa.table({f"c{place}": column for place, column in enumerate(columns)})
    with _database().cursor() as database:
        rows = database.from_arrow(table).project("COLUMNS(*)::VARCHAR").fetchall()
    return [[row[place] for row in rows] for place in range(len(columns))]


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Opening one takes longer than any list."""
    return quiet_duckdb(threads=1)


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A date that Python cannot hold, such as infinity, comes as its text."""
    with suppress(OverflowError, ValueError):
        return column.to_pylist()
    values: list[Any] = printed_values([column])[0]
    for index, scalar in enumerate(column):
        with suppress(OverflowError, ValueError):
            values[index] = scalar.as_py()
    return values
