"""Turns the rows that a pipeline has listed into entries of Python's values, and searches the items.

A pipeline names items by their rows in an `ItemIndex`, and an item's place is its first row's number.
An entry is a dict with the item's id under "item", and maybe its other columns under "columns". An
id of several columns is a tuple.
"""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import holds_text
from sqlrec_runtime.live.ids import id_text
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.serving.list_args import Listed, table_of_ids
from sqlrec_runtime.serving.replies import LargeIntegers, holds_large_integers
from sqlrec_runtime.serving.searching import best_matches, title_column
from sqlrec_runtime.spec.values.printed import python_values

# An integer as it is usually spelled, and short enough that JavaScript does not round it
_SAFE_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


class ListedItems:
    """The items of one served model. `log` has the items and the events of its training."""

    def __init__(self, index: ItemIndex, log: EventLog | None) -> None:
        self.index = index
        self.log = log

    @property
    def columns(self) -> list[str]:
        return self.index.described.column_names

    @cached_property
    def large_integers(self) -> LargeIntegers:
        """Which ids and columns hold integers so large that JSON replies must give them as text."""
        items = self.index.described
        large = frozenset(name for name in items.column_names if holds_large_integers(items[name]))
        in_ids = not large.isdisjoint(self.index.id_columns)
        if self.log is not None:
            for ids in (self.log.items, self.log.users):
                in_ids = in_ids or any(holds_large_integers(ids.table[name]) for name in ids.names)
        return LargeIntegers(in_ids, large)

    @cached_property
    def _integer_ids(self) -> np.ndarray | None:
        """Each row's id, if the id is one integer column.

        NumPy takes a list's few ids in a tenth of Arrow's time.
        """
        first, *further_columns = (self.index.rows[name] for name in self.index.id_columns)
        return None if further_columns or not pa.types.is_integer(first.type) else first.to_numpy()

    @cached_property
    def title_column(self) -> str | None:
        return title_column(self.index.described, self.index.id_columns)

    @cached_property
    def _popularity(self) -> np.ndarray | None:
        """Each place's popularity in training. It is 0 for an item that the model does not know."""
        if self.log is None:
            return None
        if self.index.numbers is None:  # The places are the model's own numbers.
            return self.log.shares
        # An unknown item has the number -1, and so gets the appended 0.
        return np.append(self.log.shares, 0)[self.index.numbers]

    def search(self, text: str, count: int) -> Listed:
        """Returns the entries of up to `count` items that match the text, best first."""
        index = self.index
        items = index.described[: len(index)]
        rows = best_matches(
            items, index.id_columns, self.title_column, text, count, self._popularity
        )
        return self.entries(index, rows, with_columns=True)

    def conform_entries(self, entries: Listed) -> None:
        """Changes another model's entries in place, to have this model's id types and item columns.

        An experiment's treatment makes such entries, and a client must be able to read them as
        usual.
        """
        for entry in entries:
            for name in entry.keys() & {"item", "because"}:
                entry[name] = self._with_id_types(entry[name])
        if not entries or "columns" not in entries[0]:
            return
        index = self.index
        known = {name.lower() for name in (*entries[0]["columns"], *index.id_columns)}
        lacking = [name for name in self.columns if name.lower() not in known]
        if lacking:
            ids = table_of_ids(index.id_columns, [entry["item"] for entry in entries], "item")
            places = index.places(ids)
            rows = index.described.select(lacking).take(pa.array(places, mask=places < 0))
            for entry, row in zip(entries, rows.to_pylist(), strict=True):
                entry["columns"] |= row

    def _with_id_types(self, item: object) -> object:
        parts = item if isinstance(item, tuple) else (item,)
        typed = tuple(map(_as_type, parts, self._id_types))
        return typed if isinstance(item, tuple) else typed[0]

    @cached_property
    def _id_types(self) -> list[type | None]:
        """The type in which a reply gives each part of an id: str, int, or None for any other."""
        id_types: list[type | None] = []
        for name in self.index.id_columns:
            column = self.index.rows[name]
            if self.large_integers.in_ids or holds_text(column):
                id_types.append(str)
            elif pa.types.is_integer(column.type):
                id_types.append(int)
            else:
                id_types.append(None)
        return id_types

    def entries(self, index: ItemIndex, rows: np.ndarray, with_columns: bool) -> Listed:
        """Returns an entry for each of these rows of `index`.

        `index` is the served one, or one of just the items that a request names.
        """
        if index is self.index and self._integer_ids is not None:
            id_columns = [self._integer_ids[rows].tolist()]
        else:
            id_columns = [python_ids(index.rows[name].take(rows)) for name in index.id_columns]
        ids = id_columns[0] if len(id_columns) == 1 else zip(*id_columns, strict=True)
        entries = [{"item": item} for item in ids]
        if not with_columns:
            return entries
        columns = {
            name: python_values(column)
            for name, column in self.columns_of(index, rows).items()
            if name not in index.id_columns
        }
        for position, entry in enumerate(entries):
            entry["columns"] = {name: values[position] for name, values in columns.items()}
        return entries

    def columns_of(self, index: ItemIndex, rows: np.ndarray) -> dict[str, pa.ChunkedArray]:
        """Returns all item columns for these rows of `index`, by name."""
        tables = [index.described.take(rows)]
        if index is not self.index and self.index.numbers is not None:
            # A request's own index has only the columns that its list reads. The served one has the
            # rest.
            places = self.index.places(index.rows.take(rows))
            tables.insert(0, self.index.described.take(places))
        return {name: table[name] for table in tables for name in table.column_names}


def python_ids(column: pa.ChunkedArray) -> list[object]:
    """Returns a column of ids as Python's values.

    A FLOAT goes through its text. Otherwise 0.2 would become 0.20000000298, which names another id.
    """
    if pa.types.is_float32(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    return python_values(column)


def _as_type(part: object, id_type: type | None) -> object:
    """Converts one part of an id to str or int. It stays as it is if `id_type` is None."""
    if part is None or id_type is None or type(part) is id_type:
        return part
    text = id_text(part)
    # Any other text would be another id as a number, or one that JavaScript rounds.
    return int(text) if id_type is int and _SAFE_INTEGER.fullmatch(text) else text
