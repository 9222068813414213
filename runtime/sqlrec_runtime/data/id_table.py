"""Numbers the users or the items of a log, and finds outside ids among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import (
    LOOSE_REWRITES,
    Spelling,
    canonical_ids,
    distinct_ids,
    rewritten,
    spelled_ids,
)
from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.spec.names import ColumnNames

UNKNOWN = -1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class IdTable:
    """A row for each id, numbered from 0. An id is one column, or several together."""

    table: pa.Table  # The id's columns, and any that describe it
    names: list[str]  # The id's
    index: np.ndarray  # Two rows: the ids' fingerprints in order, and the number of each

    @classmethod
    def of(
        cls, rows: pa.Table, names: Sequence[str], others: Sequence[str] = ()
    ) -> tuple["IdTable", np.ndarray]:
        """The ids in `rows`, each with its last row's `others`, and each row's number. NULL is UNKNOWN.

        They are numbered in their own order, so the order of the rows changes nothing.
        """
        keys, codes = np.unique(fingerprints(rows, names), return_inverse=True)
        last = np.empty(len(keys), np.int64)
        last[codes] = np.arange(len(codes))
        known = np.flatnonzero(keys)
        bound = ColumnNames(rows.column_names).bind_all([*names, *others])
        distinct = pa.table({k: plain(rows[name].take(last[known])) for k, name in bound.items()})
        order = pc.sort_indices(distinct, [(name, "ascending") for name in names]).to_numpy()
        numbers = np.full(len(keys), UNKNOWN, np.int32)
        numbers[known[order]] = np.arange(len(order))
        index = np.stack([keys[known], numbers[known].astype(np.uint64)])
        return cls(distinct.take(order), list(names), index), numbers[codes]

    def __len__(self) -> int:
        return len(self.table)

    def numbers(self, rows: pa.Table) -> np.ndarray:
        """Each row's number, or UNKNOWN. `rows` has the id's columns, of any types."""
        numbers = self._found(fingerprints(rows, self.names))
        if len(missed := np.flatnonzero(numbers == UNKNOWN)):
            numbers[missed] = self._found(fingerprints(rows.take(missed), self.names, _loose_ids))
        return numbers

    def emptied(self) -> "IdTable":
        return IdTable(self.table.schema.empty_table(), self.names, self.index[:, :0])

    def _found(self, keys: np.ndarray) -> np.ndarray:
        if not len(self):
            return np.full(len(keys), UNKNOWN, np.int32)
        places = np.minimum(np.searchsorted(self.index[0], keys), len(self) - 1)
        numbers = self.index[1][places].astype(np.int32)
        return np.where(self.index[0][places] == keys, numbers, UNKNOWN)


def fingerprints(
    rows: pa.Table, names: Sequence[str], spell: Spelling = canonical_ids
) -> np.ndarray:
    """64 bits for each row, the same for equal ids. 0 if all of these columns are NULL."""
    keys = np.zeros(len(rows), np.uint64)
    for name in ColumnNames(rows.column_names).bind_all(names).values():
        column = rows[name].combine_chunks()
        with reading(name, column, "one id in each row"):
            codes, ids = distinct_ids(column, spell)
        own = [0 if each is None else farmhash.fingerprint64(each) for each in ids.to_pylist()]
        keys = keys * _MIXER + np.array(own, np.uint64)[codes]
    return keys


def first_rows_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct key, in the rows' order, and each row's place among those."""
    _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[codes]


def mixed(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A number for each pair, in no order that either has."""
    keys = (keys ^ others) * _MIXER
    return (keys ^ (keys >> np.uint64(32))) * _MIXER


def _loose_ids(array: pa.Array) -> pa.Array:
    return rewritten(spelled_ids(array), LOOSE_REWRITES)
