"""Writes the results of SHOW LIVE EVENTS and SHOW LIVE LISTS to a Parquet file.

The rows come from the live store, a page at a time, so memory does not grow with the store. The
store keeps a whole list in one row, while the result has a row for each listed item.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sqlrec_runtime.live.database import Row
from sqlrec_runtime.live.schema import EVENTS, INTERLEAVED, LISTS
from sqlrec_runtime.live.store import LiveStore

_TIME = pa.timestamp("us")
_ROWS_IN_A_GROUP = 100_000  # The least rows in a Parquet row group, but for the last
_ROWS_LOOKED_AT_A_TIME = 200_000  # In one query that checks whether the ids are integers
_PAGE_CONDITION = "number BETWEEN ? AND ? AND time >= ?"
# The last stored columns of a list: its arm, and four JSON arrays with an entry for each item
_UNNESTED_COLUMNS = 5


class LiveTable(NamedTuple):
    """How one of the store's tables is read and turned into the statement's result."""

    name: str
    stored_columns: str  # What follows SELECT
    page_rows: int  # How many stored rows one read covers
    types: dict[str, pa.DataType]  # Of the result, with its ids as text
    columns_of: Callable[[list[Row]], list[Any]]  # From a page's rows to the result's columns


def _event_columns(rows: list[Row]) -> list[Any]:
    return list(zip(*rows, strict=True))


def _list_columns(rows: list[Row]) -> list[Any]:
    """Unnests stored lists into the result's columns, which have an entry for each listed item."""
    arms: list[str | None] = []
    items: list[str] = []
    scores: list[float | None] = []
    propensities: list[float | None] = []
    lengths = []
    for row in rows:
        list_arm, *arrays = row[-_UNNESTED_COLUMNS:]
        item_arms, list_items, list_scores, list_propensities = (
            msgspec.json.decode(array or "null") for array in arrays
        )
        default_arm = None if list_arm == INTERLEAVED else list_arm
        arms += item_arms or [default_arm] * len(list_items)
        items += list_items
        scores += list_scores
        propensities += list_propensities or [1.0] * len(list_items)
        lengths.append(len(list_items))

    list_of_item = np.arange(len(rows)).repeat(lengths)
    list_starts = np.cumsum(lengths) - lengths
    ranks = np.arange(len(items)) - list_starts[list_of_item] + 1

    list_columns = list(zip(*(row[:-_UNNESTED_COLUMNS] for row in rows), strict=True))
    types = list(LIST_TABLE.types.values())[: len(list_columns)]
    repeated = [
        pa.array(column, arrow_type).take(list_of_item)
        for column, arrow_type in zip(list_columns, types, strict=True)
    ]
    return [*repeated, arms, ranks, items, scores, propensities]


EVENT_TABLE = LiveTable(
    name=EVENTS,
    stored_columns="user_id, item_id, kind, time, value, id, request_id",
    page_rows=10_000,
    types={
        "user": pa.string(),
        "item": pa.string(),
        "kind": pa.string(),
        "time": _TIME,
        "value": pa.float64(),
        "id": pa.string(),
        "request_id": pa.string(),
    },
    columns_of=_event_columns,
)
LIST_TABLE = LiveTable(
    name=LISTS,
    stored_columns=(
        "request_id, time, user_id, model, version, experiment, "
        "arm, item_arms, items, scores, propensities"
    ),
    page_rows=500,
    types={
        "request_id": pa.string(),
        "time": _TIME,
        "user": pa.string(),
        "model": pa.string(),
        "version": pa.int64(),
        "experiment": pa.string(),
        "arm": pa.string(),
        "rank": pa.int64(),
        "item": pa.string(),
        "score": pa.float64(),
        "propensity": pa.float64(),
    },
    columns_of=_list_columns,
)


def write_parquet(store: LiveStore, table: LiveTable, since: int, path: Path) -> None:
    """Writes the rows from the time `since` (microseconds) on, in order of arrival.

    Rows that arrive after the call has begun are left out.
    """
    text_schema = pa.schema(table.types)
    numbers = store.numbers_in(table.name)
    final_schema = pa.schema(table.types | _integer_ids(store, table, numbers, since))
    query = (
        f"SELECT {table.stored_columns} FROM {table.name} WHERE {_PAGE_CONDITION} ORDER BY number"
    )
    pages = store.pages(query, numbers, table.page_rows, [since])
    parts = (
        pa.table(table.columns_of(rows), schema=text_schema).cast(final_schema) for rows in pages
    )
    with pq.ParquetWriter(path, final_schema) as writer:
        for group in _grouped(parts):
            writer.write_table(group)


def write_no_rows(table: LiveTable, path: Path) -> None:
    """Writes an empty result, with its ids as text."""
    pq.write_table(pa.schema(table.types).empty_table(), path)


def _integer_ids(
    store: LiveStore, table: LiveTable, numbers: range, since: int
) -> dict[str, pa.DataType]:
    """Returns the type int64 for each of the columns user and item whose ids were all integers."""
    query = f"SELECT min(user_is_integer), min(item_is_integer) FROM {table.name} WHERE {_PAGE_CONDITION}"
    flags: dict[str, set[int | None]] = {"user": set(), "item": set()}
    for ((users_are_integers, items_are_integers),) in store.pages(
        query, numbers, _ROWS_LOOKED_AT_A_TIME, [since]
    ):
        flags["user"].add(users_are_integers)
        flags["item"].add(items_are_integers)
    return {name: pa.int64() for name, seen in flags.items() if seen - {None} == {1}}


def _grouped(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables into tables that are large enough for a Parquet row group."""
    waiting: list[pa.Table] = []
    for part in parts:
        waiting.append(part)
        if sum(map(len, waiting)) >= _ROWS_IN_A_GROUP:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
