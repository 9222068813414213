"""Collision-free ids: counted, admitted, looked up and evicted."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import distinct_ids, hash_buckets
from sqlrec_runtime.features.bloom import CountingBloom
from sqlrec_runtime.features.id_set import ABSENT, IdSet
from sqlrec_runtime.features.kinds.base import NULL, Indexer
from sqlrec_runtime.spec.options import AdmissionOptions

RARE = 1
_MERGE_ABOVE = 500_000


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
        if not self._parts:
            self.add(pa.array([], pa.string()))
        parts = pa.concat_tables(self._parts)
        encoded = pc.dictionary_encode(parts["id"].combine_chunks(), null_encoding="encode")
        counts = np.bincount(encoded.indices.to_numpy(), parts["count"].to_numpy())
        table = pa.table({"id": encoded.dictionary, "count": counts.astype(np.int64)}).drop_null()
        self._parts, self._merged, self._unmerged = [table], len(table), 0
        return table


class Removal(NamedTuple):
    run: int
    ids: pa.Array
    was_pending: bool


class Vocabulary(Indexer):
    """Index 0 is NULL. Then come the `shared` rows of rare and unseen ids, and the admitted ids."""

    title = "category"
    first_shared = RARE
    fixed = RARE + 1

    def __init__(self, options: AdmissionOptions, shared: int = 1) -> None:
        self.options = options
        self.fixed = RARE + shared
        self.admitted = IdSet()
        self.pending = IdSet()
        is_bloom = options.admission == "bloom"
        self.bloom = (
            CountingBloom(options.bloom_capacity, options.bloom_error) if is_bloom else None
        )
        self.removals: list[Removal] = []  # For a delta: all that came after `logged_since`
        self.logged_since = 0

    @property
    def size(self) -> int:
        return self.fixed + self.admitted.size

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values)
        indexes = self.admitted.find(ids)
        is_absent = indexes == ABSENT
        indexes += self.fixed
        if is_absent.any():
            indexes[is_absent] = self.shared_index(ids.filter(is_absent))
        return indexes[codes]

    def shared_index(self, ids: pa.Array) -> np.ndarray:
        """Where these ids go without a row of their own."""
        buckets = hash_buckets(ids, self.fixed - RARE) if self.fixed > RARE + 1 else 0
        return np.where(ids.is_null().to_numpy(zero_copy_only=False), NULL, RARE + buckets)

    def admit(self, totals: pa.Table, run: int) -> None:
        """Add these counts, and give an index to each new id that is now common enough."""
        ids, counts = totals["id"].combine_chunks(), totals["count"].to_numpy()
        known = self.admitted.find(ids)
        if not (is_new := known == ABSENT).all():
            self.admitted.counts[known[~is_new]] += counts[~is_new]
            self.admitted.runs[known[~is_new]] = run
            ids, counts = ids.filter(is_new), counts[is_new]
        counts = self._with_pending(ids, counts, run)
        # Sorted, so that row order cannot change the model, and common ids lie together in memory.
        new = pa.table({"id": ids, "count": counts}).filter(counts >= self.options.min_count)
        new = new.sort_by([("count", "descending"), ("id", "ascending")])
        self.admitted.append(new["id"].combine_chunks(), new["count"].to_numpy(), run)

    def evict(self, indexes: np.ndarray, run: int) -> None:
        self._remove(self.admitted, indexes - self.fixed, run)

    def forget_pending(self, run: int) -> None:
        """At the start of a run, so that what it is about to count stays."""
        span = self.options.pending_runs
        self.pending.remove(np.flatnonzero(self.pending.runs < run - span))
        self.pending.compact()
        if self.bloom is not None and run > 1 and (run - 1) % span == 0:
            self.bloom.halve()

    def _with_pending(self, ids: pa.Array, counts: np.ndarray, run: int) -> np.ndarray:
        """The counts so far. An id that they admit leaves none behind, to return on once evicted."""
        if self.bloom is not None:
            places = self.bloom.places(ids)
            before = self.bloom.estimates(places)
            self.bloom.add(
                places, np.where(before + counts < self.options.min_count, counts, -before)
            )
            return before + counts
        numbers = self.pending.find(ids)
        is_known, counts = numbers != ABSENT, counts.copy()
        counts[is_known] += self.pending.counts[numbers[is_known]]
        waits = counts < self.options.min_count
        self._remove(self.pending, numbers[is_known & ~waits], run)
        again = is_known & waits
        self.pending.counts[numbers[again]], self.pending.runs[numbers[again]] = counts[again], run
        self.pending.append(ids.filter(waits & ~is_known), counts[waits & ~is_known], run)
        return counts

    def _remove(self, ids: IdSet, numbers: np.ndarray, run: int) -> None:
        if not len(numbers):
            return
        self.removals.append(Removal(run, ids.texts.take(numbers), ids is self.pending))
        ids.remove(numbers)
        # A delta that reaches so far back would be no smaller than a full save.
        while sum(len(each.ids) for each in self.removals) > len(self.admitted) + len(self.pending):
            self.logged_since = self.removals.pop(0).run
