"""The items of a served model, as Python's values."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.id_table import holds_text
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.serving.asking import Listed
from sqlrec_runtime.serving.replies import LargeIntegers, holds_large_integers

_SEARCHED_AT_A_TIME = 8192


class ListedItems:
    def __init__(self, index: ItemIndex, log: EventLog | None) -> None:
        self._index = index
        self._log = log

    @property
    def columns(self) -> list[str]:
        return self._index.described.column_names

    @cached_property
    def large_integers(self) -> LargeIntegers:
        items = self._index.described
        large = frozenset(name for name in items.column_names if holds_large_integers(items[name]))
        in_ids = not large.isdisjoint(self._index.id_columns)
        if (log := self._log) is not None:
            stored_ids = [ids.table[name] for ids in (log.items, log.users) for name in ids.names]
            in_ids = in_ids or any(map(holds_large_integers, stored_ids))
        return LargeIntegers(in_ids, large)

    @cached_property
    def _integer_ids(self) -> np.ndarray | None:
        """NumPy gives a list's few ids in a tenth of Arrow's time."""
        first, *others = (self._index.rows[name] for name in self._index.id_columns)
        return None if others or not pa.types.is_integer(first.type) else first.to_numpy()

    def search(self, text: str, count: int) -> Listed:
        """The first items with this text in an id or another column."""
        items = self._index.described[: len(self._index)]
        ids = self._index.id_columns
        names = [name for name in items.column_names if name in ids or holds_text(items[name])]
        places: list[int] = []
        for start in range(0, len(items), _SEARCHED_AT_A_TIME):
            give_way()
            part = items.slice(start, _SEARCHED_AT_A_TIME)
            matches = np.zeros(len(part), bool)
            for name in names:
                has_text = pc.match_substring(
                    spelled_ids(plain(part[name])), text, ignore_case=True
                )
                matches |= has_text.fill_null(False).to_numpy(zero_copy_only=False)
            places += (start + np.flatnonzero(matches)).tolist()
            if len(places) >= count:
                break
        return self.entries(self._index, np.array(places[:count], np.intp), True)

    def entries(self, index: ItemIndex, rows: np.ndarray, with_columns: bool) -> Listed:
        """Those of these rows of `index`, which may be one of just the items that a request names."""
        if index is self._index and (integers := self._integer_ids) is not None:
            ids = [integers[rows].tolist()]
        else:
            ids = [index.rows[name].take(rows).to_pylist() for name in index.id_columns]
        entries = [{"item": each} for each in (ids[0] if len(ids) == 1 else zip(*ids, strict=True))]
        if not with_columns:
            return entries
        columns = index.described.take(rows).to_pylist()
        if index is not self._index and self._index.numbers is not None:
            # A request's own index has only the columns that its list reads.
            places = self._index.places(index.rows.take(rows))
            whole = self._index.described.take(places).to_pylist()
            columns = [others | own for others, own in zip(whole, columns, strict=True)]
        for entry, row in zip(entries, columns, strict=True):
            entry["columns"] = {k: v for k, v in row.items() if k not in index.id_columns}
        return entries
