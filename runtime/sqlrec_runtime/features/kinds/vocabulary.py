"""Collision-free ids: counted, admitted, looked up and evicted."""

from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import (
    LOOSE_REWRITES,
    REWRITES,
    Spelling,
    canonical_ids,
    distinct_ids,
    hash_buckets,
    rewritten,
    spelled_ids,
)
from sqlrec_runtime.data.readings import typed_readings
from sqlrec_runtime.features.bloom import CountingBloom
from sqlrec_runtime.features.id_set import ABSENT, IdSet
from sqlrec_runtime.features.kinds.base import NULL, Indexer
from sqlrec_runtime.spec.options import AdmissionOptions

RARE = 1
_MERGE_ABOVE = 500_000
_LARGEST_FLAG = 3
# Finding the aliases reads the whole vocabulary, which other ids need not wait for.
_ALIAS_SHAPE = r"^(?:[-\d.: ]+(?:e[-+]\d+)?|[tfynTFYN])$"


class IdCounter:
    """Counts occurrences in memory that follows the number of distinct ids."""

    def __init__(self, spell: Spelling = spelled_ids) -> None:
        self._spell = spell
        self._parts: list[pa.Table] = []
        self._merged = self._unmerged = 0

    def add(self, values: pa.Array) -> None:
        codes, ids = distinct_ids(values, self._spell)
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
    """Index 0 is NULL. Then come the `shared` rows of rare and unseen ids, and the admitted ids.

    An id is kept as training most often spelled it, and found by any spelling of the same id.
    """

    title = "category"
    first_shared = RARE
    fixed = RARE + 1
    spell = staticmethod(spelled_ids)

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
        self._aliases: dict[str, int] | None = None

    @property
    def size(self) -> int:
        return self.fixed + self.admitted.size

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values, self.spell)
        indexes = self._find(ids)
        is_absent = indexes == ABSENT
        indexes += self.fixed
        if is_absent.any():
            indexes[is_absent] = self.shared_index(ids.filter(is_absent))
        return indexes[codes]

    @property
    def aliases(self) -> dict[str, int]:
        """The numbers of the admitted ids by their loose forms, where those differ from them."""
        if self._aliases is None:
            texts, live = self.admitted.texts, self.admitted.counts > 0
            loose = rewritten(texts, LOOSE_REWRITES)
            # The commonest spelling comes first, and so is written last.
            numbers = np.flatnonzero(pc.not_equal(texts, loose).to_numpy(False) & live)[::-1]
            found = dict(zip(loose.take(numbers).to_pylist(), numbers.tolist(), strict=True))
            readings = {form: n for form, n in typed_readings(texts).items() if live[n]}
            found = self._letters(loose, live) | readings | found
            is_free = self.admitted.find(pa.array(found, pa.string())) == ABSENT
            self._aliases = {key: found[key] for key in compress(found, is_free)}
        return self._aliases

    def _letters(self, loose: pa.Array, live: np.ndarray) -> dict[str, int]:
        """t and f, or y and n, mean true and false only in a column of little else."""
        if len(self.admitted) > _LARGEST_FLAG:
            return {}
        numbers = {loose[n].as_py().lower(): int(n) for n in np.flatnonzero(live)}
        for true, false in ("10", "tf", "yn"):
            if {true, false} <= numbers.keys():
                return dict.fromkeys("1tTyY", numbers[true]) | dict.fromkeys(
                    "0fFnN", numbers[false]
                )
        return {}

    def _find(self, ids: pa.Array) -> np.ndarray:
        """Each id's number: by its own spelling, or else by its loose form."""
        numbers = self.admitted.find(ids)
        absent = np.flatnonzero(numbers == ABSENT)
        if not len(absent) or not len(self.admitted):
            return numbers
        own = ids.take(absent)
        if (forms := rewritten(own, LOOSE_REWRITES)) is not own:
            numbers[absent] = self.admitted.find(forms)
        may_be_alias = pc.match_substring_regex(forms, _ALIAS_SHAPE).true_count
        if may_be_alias and self.aliases:
            places = pc.index_in(forms, pa.array(self.aliases, forms.type)).fill_null(-1).to_numpy()
            found = np.array([*self.aliases.values(), ABSENT])[places]
            numbers[absent] = np.where(numbers[absent] == ABSENT, found, numbers[absent])
        return numbers

    def _merged(self, totals: pa.Table) -> pa.Table:
        """One row for each id, in the spelling that is admitted already, or else the commonest."""
        ids = totals["id"].combine_chunks()
        forms, known = rewritten(ids, REWRITES), self.admitted.texts
        if forms is ids and not (len(self.admitted) and self.aliases):
            return totals
        live = known.filter(self.admitted.counts > 0)
        kept = pc.if_else(
            pc.is_in(ids, live), ids, live.take(pc.index_in(forms, rewritten(live, REWRITES)))
        )
        table = totals.set_column(0, "id", pc.coalesce(kept, ids))
        table = table.append_column("key", pc.coalesce(kept, forms))
        table = table.sort_by([("count", "descending"), ("id", "ascending")])
        merged = table.group_by("key", use_threads=False).aggregate(
            [("id", "first"), ("count", "sum")]
        )
        return pa.table({"id": merged["id_first"], "count": merged["count_sum"]})

    def shared_index(self, ids: pa.Array) -> np.ndarray:
        """Where these ids go without a row of their own."""
        buckets: np.ndarray | int = 0
        if self.fixed > RARE + 1:
            buckets = hash_buckets(
                canonical_ids(ids) if self.spell is spelled_ids else ids, self.fixed - RARE
            )
        return np.where(ids.is_null().to_numpy(zero_copy_only=False), NULL, RARE + buckets)

    def admit(self, totals: pa.Table, run: int) -> None:
        """Add these counts, and give an index to each new id that is now common enough."""
        totals, self._aliases = self._merged(totals), None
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
        self._aliases = None

    def forget_pending(self, run: int) -> None:
        """Drops the counts of ids not met for pending_runs. A run does so before it counts."""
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
