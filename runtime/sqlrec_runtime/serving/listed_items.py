"""The items of a served model, as Python's values."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import holds_text
from sqlrec_runtime.live.ids import id_text
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.serving.asking import Listed, table_of_ids
from sqlrec_runtime.serving.replies import LargeIntegers, holds_large_integers
from sqlrec_runtime.serving.searching import best_matches, title_column
from sqlrec_runtime.spec.values.printed import python_values


class ListedItems:
    def __init__(self, index: ItemIndex, log: EventLog | None) -> None:
        self.index = index
        self.log = log

    @property
    def columns(self) -> list[str]:
        return self.index.described.column_names

    @cached_property
    def large_integers(self) -> LargeIntegers:
        items = self.index.described
        large = frozenset(name for name in items.column_names if holds_large_integers(items[name]))
        in_ids = not large.isdisjoint(self.index.id_columns)
        if (log := self.log) is not None:
            stored_ids = [ids.table[name] for ids in (log.items, log.users) for name in ids.names]
            in_ids = in_ids or any(map(holds_large_integers, stored_ids))
        return LargeIntegers(in_ids, large)

    @cached_property
    def _integer_ids(self) -> np.ndarray | None:
        """NumPy gives a list's few ids in a tenth of Arrow's time."""
        first, *others = (self.index.rows[name] for name in self.index.id_columns)
        return None if others or not pa.types.is_integer(first.type) else first.to_numpy()

    @cached_property
    def title_column(self) -> str | None:
        return title_column(self.index.described, self.index.id_columns)

    @cached_property
    def _popularity(self) -> np.ndarray | None:
        """For each place. A new item has none."""
        if self.log is None or self.index.numbers is None:
            return None if self.log is None else self.log.shares
        return np.append(self.log.shares, 0)[self.index.numbers]

    def search(self, text: str, count: int) -> Listed:
        index = self.index
        items = index.described[: len(index)]
        rows = best_matches(
            items, index.id_columns, self.title_column, text, count, self._popularity
        )
        return self.entries(index, rows, True)

    def adopt(self, entries: Listed) -> None:
        """Changes entries that another model has listed, so that a client can read them as ours."""
        for entry in entries:
            for name in entry.keys() & {"item", "because"}:
                entry[name] = self._in_own_types(entry[name])
        if not entries or "columns" not in entries[0]:
            return
        index = self.index
        known = {name.lower() for name in (*entries[0]["columns"], *index.id_columns)}
        if lacking := [name for name in self.columns if name.lower() not in known]:
            ids = table_of_ids(index.id_columns, [entry["item"] for entry in entries], "item")
            places = index.places(ids)
            rows = index.described.select(lacking).take(pa.array(places, mask=places < 0))
            for entry, row in zip(entries, rows.to_pylist(), strict=True):
                entry["columns"] |= row

    def _in_own_types(self, item: object) -> object:
        parts = item if isinstance(item, tuple) else (item,)
        typed = tuple(map(_as_type, parts, self._id_types))
        return typed if isinstance(item, tuple) else typed[0]

    @cached_property
    def _id_types(self) -> list[type | None]:
        """As a reply gives each part of an id. None stands for any type but these two."""
        columns = [self.index.rows[name] for name in self.index.id_columns]
        if self.large_integers.in_ids:
            return [str] * len(columns)
        return [
            str if holds_text(each) else int if pa.types.is_integer(each.type) else None
            for each in columns
        ]

    def entries(self, index: ItemIndex, rows: np.ndarray, with_columns: bool) -> Listed:
        """Those of these rows of `index`, which may be one of just the items that a request names."""
        if index is self.index and (integers := self._integer_ids) is not None:
            ids = [integers[rows].tolist()]
        else:
            ids = [python_ids(index.rows[name].take(rows)) for name in index.id_columns]
        entries = [{"item": each} for each in (ids[0] if len(ids) == 1 else zip(*ids, strict=True))]
        if not with_columns:
            return entries
        columns = {
            name: python_values(column)
            for name, column in self.columns_of(index, rows).items()
            if name not in index.id_columns
        }
        for place, entry in enumerate(entries):
            entry["columns"] = {name: values[place] for name, values in columns.items()}
        return entries

    def columns_of(self, index: ItemIndex, rows: np.ndarray) -> dict[str, pa.ChunkedArray]:
        tables = [index.described.take(rows)]
        if index is not self.index and self.index.numbers is not None:
            # A request's own index has only the columns that its list reads.
            places = self.index.places(index.rows.take(rows))
            tables.insert(0, self.index.described.take(places))
        return {name: table[name] for table in tables for name in table.column_names}


def python_ids(column: pa.ChunkedArray) -> list[object]:
    """The FLOAT 0.2 would otherwise become 0.20000000298, which names another id."""
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    return python_values(column)


def _as_type(part: object, kind: type | None) -> object:
    if part is None or kind is None or type(part) is kind:
        return part
    text = id_text(part)
    # Any other text would be another id as a number, or one that JavaScript rounds.
    return int(text) if kind is int and re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text) else text
