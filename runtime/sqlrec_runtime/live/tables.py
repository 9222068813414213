"""The rows of SHOW LIVE EVENTS and SHOW LIVE LISTS, a page at a time."""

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
_ROWS_IN_A_GROUP = 100_000
_ROWS_LOOKED_AT_A_TIME = 200_000
_WANTED = "number BETWEEN ? AND ? AND time >= ?"


class LiveTable(NamedTuple):
    name: str
    stored_columns: str
    page_rows: int
    types: dict[str, pa.DataType]  # Of the result, with its ids as text
    columns_of: Callable[[list[Row]], list[Any]]


def _event_columns(rows: list[Row]) -> list[Any]:
    return list(zip(*rows, strict=True))


def _list_columns(rows: list[Row]) -> list[Any]:
    """Each stored row ends in the list's arm and in four JSON arrays."""
    arms: list[str | None] = []
    items: list[str] = []
    scores: list[float | None] = []
    propensities: list[float | None] = []
    lengths = []
    for row in rows:
        arm, *arrays = row[-5:]
        sides, listed, their_scores, chances = (msgspec.json.decode(a or "null") for a in arrays)
        arms += sides or [None if arm == INTERLEAVED else arm] * len(listed)
        items += listed
        scores += their_scores
        propensities += chances or [1.0] * len(listed)
        lengths.append(len(listed))
    owners = np.arange(len(rows)).repeat(lengths)
    ranks = np.arange(len(items)) - (np.cumsum(lengths) - lengths)[owners] + 1
    of_lists = list(zip(*(row[:-5] for row in rows), strict=True))
    types = list(LIST_TABLE.types.values())[: len(of_lists)]
    repeated = [
        pa.array(each, kind).take(owners) for each, kind in zip(of_lists, types, strict=True)
    ]
    return [*repeated, arms, ranks, items, scores, propensities]


EVENT_TABLE = LiveTable(
    EVENTS,
    "user_id, item_id, kind, time, value, id, request_id",
    10_000,
    {
        "user": pa.string(),
        "item": pa.string(),
        "kind": pa.string(),
        "time": _TIME,
        "value": pa.float64(),
        "id": pa.string(),
        "request_id": pa.string(),
    },
    _event_columns,
)
LIST_TABLE = LiveTable(
    LISTS,
    "request_id, time, user_id, model, version, experiment, arm, item_arms, items, scores, propensities",
    500,
    {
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
    _list_columns,
)


def write_parquet(store: LiveStore, table: LiveTable, since: int, path: Path) -> None:
    """The rows that are there when it starts, in order of arrival."""
    schema = pa.schema(table.types)
    numbers = store.numbers_in(table.name)
    typed = pa.schema(table.types | _integer_ids(store, table, numbers, since))
    query = f"SELECT {table.stored_columns} FROM {table.name} WHERE {_WANTED} ORDER BY number"
    pages = store.pages(query, numbers, table.page_rows, [since])
    parts = (pa.table(table.columns_of(rows), schema=schema).cast(typed) for rows in pages)
    with pq.ParquetWriter(path, typed) as writer:
        for group in _grouped(parts):
            writer.write_table(group)


def write_no_rows(table: LiveTable, path: Path) -> None:
    pq.write_table(pa.schema(table.types).empty_table(), path)


def _integer_ids(
    store: LiveStore, table: LiveTable, numbers: range, since: int
) -> dict[str, pa.DataType]:
    """The columns whose ids were all sent as integers."""
    query = f"SELECT min(user_is_integer), min(item_is_integer) FROM {table.name} WHERE {_WANTED}"
    flags: dict[str, set[int | None]] = {"user": set(), "item": set()}
    for ((of_users, of_items),) in store.pages(query, numbers, _ROWS_LOOKED_AT_A_TIME, [since]):
        flags["user"].add(of_users)
        flags["item"].add(of_items)
    return {name: pa.int64() for name, seen in flags.items() if seen - {None} == {1}}


def _grouped(parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for part in parts:
        waiting.append(part)
        if sum(map(len, waiting)) >= _ROWS_IN_A_GROUP:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
