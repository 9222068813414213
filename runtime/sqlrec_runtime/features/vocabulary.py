"""Collision-free ids: counted, admitted, then looked up."""

from itertools import count, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.features.values import distinct_ids

NULL = 0
RARE = 1
_MERGE_ABOVE = 500_000
_ARROW_UP_TO = 4


class IdCounter:
    """Counts occurrences in memory that follows the number of distinct ids."""

    def __init__(self) -> None:
        self._parts: list[pa.Table] = []
        self._merged = self._unmerged = 0

    def add(self, values: pa.Array) -> None:
        codes, ids = distinct_ids(values)
        counts = np.bincount(codes, minlength=len(ids))
        part = pa.table({"id": ids.cast(pa.large_string()), "count": counts})
        self._parts.append(part if counts.all() else part.filter(counts > 0))
        self._unmerged += len(ids)
        if self._unmerged > max(self._merged, _MERGE_ABOVE):
            self.totals()

    def totals(self) -> pa.Table:
        """Each id with its count."""
        parts = pa.concat_tables(self._parts)
        encoded = pc.dictionary_encode(parts["id"].combine_chunks(), null_encoding="encode")
        counts = np.bincount(encoded.indices.to_numpy(), parts["count"].to_numpy())
        table = pa.table({"id": encoded.dictionary, "count": counts.astype(np.int64)}).drop_null()
        self._parts, self._merged, self._unmerged = [table], len(table), 0
        return table


class Vocabulary:
    """Index 0 is NULL, 1 is shared by rare and unseen ids, and admitted ids follow."""

    fixed = 2

    def __init__(self) -> None:
        self.ids = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)
        self._indexes: dict[str | None, int] | None = None

    @property
    def size(self) -> int:
        return self.fixed + len(self.ids)

    def admit(self, totals: pa.Table, min_count: int) -> None:
        """Add these counts, and give an index to each new id that is common enough."""
        known, counts = self._find(totals["id"].combine_chunks()), totals["count"].to_numpy()
        is_new = known == RARE
        self.counts[known[~is_new] - self.fixed] += counts[~is_new]
        # Sorted, so that row order cannot change the model, and common ids lie together in memory.
        new = totals.filter(is_new & (counts >= min_count))
        new = new.sort_by([("count", "descending"), ("id", "ascending")])
        self.extend(new["id"].combine_chunks(), new["count"].to_numpy())

    def extend(self, ids: pa.Array, counts: np.ndarray) -> None:
        if self._indexes is not None:
            self._indexes.update(_numbered(ids, self.size))
        self.ids = pa.concat_arrays([self.ids, ids.cast(pa.large_string())])
        self.counts = np.concatenate([self.counts, counts])

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values)
        return self._find(ids)[codes]

    def _find(self, ids: pa.Array) -> np.ndarray:
        # Arrow is faster, but hashes the whole vocabulary anew each time. A dict is kept.
        if len(self.ids) <= _ARROW_UP_TO * len(ids):
            places = pc.index_in(ids.cast(pa.large_string()), self.ids).fill_null(RARE - self.fixed)
            is_null = ids.is_null().to_numpy(zero_copy_only=False)
            return np.where(is_null, NULL, places.to_numpy() + self.fixed)
        if self._indexes is None:
            self._indexes = {None: NULL} | _numbered(self.ids, self.fixed)
        found = map(self._indexes.get, ids.to_numpy(zero_copy_only=False), repeat(RARE))
        return np.fromiter(found, np.int32, len(ids))


def _numbered(ids: pa.Array, first: int) -> dict[str | None, int]:
    return dict(zip(ids.to_numpy(zero_copy_only=False), count(first), strict=False))
