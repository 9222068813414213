"""Reads a file's columns of dates and timestamps, and finds their order of day, month and year.

The parsing itself is the runtime's `read_dates`, which is registered as a function in DuckDB. So
dates in a file are read by the same rule as text dates anywhere else.

A cell's *kind* is what it looks like (see `kinds.py`). In the SQL here, t is a cell as written, and
v is that cell with ASCII digits. A *misfit* is a cell that is not a date in some order.
"""

from collections.abc import Iterator

import pyarrow as pa
from duckdb.func import ARROW
from duckdb.sqltypes import TIMESTAMP, TIMESTAMP_TZ, VARCHAR

from sqlrec.files.cells import Column
from sqlrec.files.kinds import matches
from sqlrec_runtime.data.dates import TextDates, read_dates
from sqlrec_runtime.spec.values.date_shapes import DATE_ORDERS, ZONE, DateOrder

_AMBIGUOUS = {"year last", "short year"}  # The kinds of cell that do not show their order
_BATCH_CELLS = 100_000  # The distinct cells that are parsed at a time


def possible_orders(column: Column) -> set[DateOrder]:
    """Returns the orders of day, month and year under which every value is a date.

    A column whose cells all show their own order, as 2026-01-31 does, rules out none.

    Raises an Error if there is no such order.
    """
    chosen = column.reading.options.date_order
    orders = [order for order in DATE_ORDERS if chosen in (None, order)]
    misfit_counts = dict.fromkeys(orders, 0)
    first_misfits: dict[DateOrder, str] = {}
    for cells in _distinct_cells(column):
        dates = TextDates(cells["value"])
        for order in orders:
            misfits = dates.misfits(order, is_stated=chosen is not None)
            misfit_counts[order] += len(misfits)
            if len(misfits):
                first_misfits.setdefault(order, min(cells["written"].take(misfits).to_pylist()))
    possible = set(orders) - first_misfits.keys()
    if not possible:
        example = first_misfits[min(orders, key=misfit_counts.__getitem__)]
        rule = f"--date-order {chosen}" if chosen else "the order of the other dates"
        raise column.unclear(
            f"{column.cite(value=example)} is not a date, or does not follow {rule}."
        )
    return possible if column.counts.keys() & _AMBIGUOUS else set(DATE_ORDERS)


def date_sql(column: Column, orders: set[DateOrder], orders_of_file: set[str]) -> str:
    """Returns the SQL that reads a column as dates, or as timestamps if any cell has a time.

    `orders` are possible for this column, and `orders_of_file` for all date columns of the file.

    Raises an Error if the order of day and month is in doubt, or if only some values have a time
    zone.
    """
    doubtful = column.counts.keys() & _AMBIGUOUS
    if len(orders) > 1 and doubtful:
        orders = orders & orders_of_file
        if len(orders) != 1:
            raise column.unclear(
                f"{column.cite(doubtful)} may have the day or the month first.",
                "--date-order dmy, mdy or ymd",
            )
    has_zone = matches("v", f".*:.*{ZONE}")
    has_time, zoned, local = column.aggregate(
        "bool_or(contains(v, ':'))",
        f"min(t) FILTER ({has_zone})",
        f"min(t) FILTER (NOT {has_zone})",
    )
    if zoned and local:
        raise column.unclear(f"{column.cite(value=local)} has no time zone, but {zoned} has.")
    time = f"{_reading_function(column, min(orders), bool(zoned))}({column.value})"
    return time if has_time else f"CAST({time} AS DATE)"


def _distinct_cells(column: Column) -> Iterator[pa.RecordBatch]:
    query = f"SELECT t AS written, v AS value FROM ({column.distinct_values})"
    table = column.reading.new_table(query)
    yield from column.reading.connection.table(table).to_arrow_reader(_BATCH_CELLS)
    column.reading.run(f"DROP TABLE {table}")


def _reading_function(column: Column, order: DateOrder, is_zoned: bool) -> str:
    """Gives DuckDB a function that reads this column's dates, and returns its name."""

    def read(texts: pa.ChunkedArray) -> pa.Array:
        times = read_dates(texts.combine_chunks(), order)
        return times.cast(pa.timestamp("us", "UTC")) if is_zoned else times

    name = f"dates_of_{column.cell}"
    result = TIMESTAMP_TZ if is_zoned else TIMESTAMP
    column.reading.connection.create_function(name, read, [VARCHAR], result, type=ARROW)
    return name
