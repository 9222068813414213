"""Collision-free ids: counted, admitted, then looked up."""

from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.features.values import distinct_ids, id_text, plain

NULL = 0
RARE = 1
_MERGE_ABOVE = 500_000


class IdCounter:
    """Counts occurrences in memory that follows the number of distinct ids."""

    def __init__(self) -> None:
        self._parts: list[pa.Table] = []
        self._merged = self._unmerged = 0

    def add(self, values: pa.Array) -> None:
        counted = pc.value_counts(plain(values))
        ids = id_text(counted.field("values")).cast(pa.large_string())
        self._parts.append(pa.table({"id": ids, "count": counted.field("counts")}))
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
        self._indexes: dict[str | None, int] = {None: NULL}

    @property
    def size(self) -> int:
        return self.fixed + len(self.ids)

    def admit(self, totals: pa.Table, min_count: int) -> None:
        """Add these counts, and give an index to each new id that is common enough."""
        known = self._find(totals["id"].combine_chunks()) if len(self.ids) else RARE
        is_new = np.broadcast_to(known == RARE, len(totals))
        counts = totals["count"].to_numpy()
        if not is_new.all():
            self.counts[np.asarray(known)[~is_new] - self.fixed] += counts[~is_new]
        # Sorted, so that row order cannot change the model, and common ids lie together in memory.
        new = totals.filter(is_new & (counts >= min_count))
        new = new.sort_by([("count", "descending"), ("id", "ascending")])
        self.extend(new["id"].combine_chunks(), new["count"].to_numpy())

    def extend(self, ids: pa.Array, counts: np.ndarray) -> None:
        indexes = range(self.size, self.size + len(ids))
        self._indexes.update(zip(ids.to_numpy(zero_copy_only=False), indexes, strict=True))
        self.ids = pa.concat_arrays([self.ids, ids.cast(pa.large_string())])
        self.counts = np.concatenate([self.counts, counts])

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values)
        return self._find(ids)[codes]

    def _find(self, ids: pa.Array) -> np.ndarray:
        found = map(self._indexes.get, ids.to_numpy(zero_copy_only=False), repeat(RARE))
        return np.fromiter(found, np.int32, len(ids))
