"""The vocabulary, the usual encoding of ids: each id that is common enough gets an index of its own.

An id is pending while its count is below embedding.min_count, and admitted from then on, until it
is evicted. Counts add up over runs, which are trainings or online slices. An id's number is its
position in an `IdSet`, and an admitted id's index is `fixed` plus its number.

An id that is not known as it is written gets a second try by its loose form: the text that its
spellings have in common, as 3 and '3.0' do. See data/second_try.py.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import (
    Spelling,
    canonical_ids,
    distinct_ids,
    hash_buckets,
    loose_forms,
    spelled_ids,
    written_ids,
)
from sqlrec_runtime.data.old_ids import old_aliases, old_merged
from sqlrec_runtime.data.second_try import (
    ALIAS_SHAPE,
    BARE_VALUE,
    SecondTry,
    aliases_of,
    continuing,
)
from sqlrec_runtime.features.bloom import CountingBloom
from sqlrec_runtime.features.id_set import ABSENT, IdSet
from sqlrec_runtime.features.kinds.base import NULL, Indexer, SpellingOf
from sqlrec_runtime.spec.columns import AnyCategory
from sqlrec_runtime.spec.options.shared import AdmissionOptions

RARE = 1  # The first index of those that rare and unseen ids share
_MERGE_ABOVE = 500_000  # Batches' counts are merged once they have at least this many entries.


class IdCounter:
    """Counts occurrences in memory that follows the number of distinct ids."""

    def __init__(self, spell: Spelling = written_ids) -> None:
        self._spell = spell
        self._parts: list[pa.Table] = []
        self._merged = 0  # The entries in the result of the last merge
        self._unmerged = 0  # The entries that were added since

    def add(self, values: pa.Array) -> None:
        codes, ids = distinct_ids(values, self._spell)
        counts = np.bincount(codes, minlength=len(ids))
        part = pa.table({"id": ids.cast(pa.large_string()), "count": counts})
        self._parts.append(part if counts.all() else part.filter(counts > 0))
        self._unmerged += len(ids)
        if self._unmerged > max(self._merged, _MERGE_ABOVE):
            self.totals()

    def totals(self) -> pa.Table:
        """Merges the batches so far, and returns a table of each `id` with its `count`."""
        if not self._parts:
            self.add(pa.array([], pa.string()))
        parts = pa.concat_tables(self._parts)
        encoded = pc.dictionary_encode(parts["id"].combine_chunks(), null_encoding="encode")
        counts = np.bincount(encoded.indices.to_numpy(), parts["count"].to_numpy())
        table = pa.table({"id": encoded.dictionary, "count": counts.astype(np.int64)}).drop_null()
        self._parts = [table]
        self._merged = len(table)
        self._unmerged = 0
        return table


def joined_totals(of_text: pa.Table, of_typed: pa.Table) -> pa.Table:
    """Merges the counts of a text column and a typed one that share a vocabulary.

    A typed id, such as 3.0, is counted under the text that spells it, such as '3.0'.
    """
    known = of_text["id"].combine_chunks()
    ids = of_typed["id"].combine_chunks()
    exact = pc.index_in(ids, known).fill_null(ABSENT).to_numpy()
    respelled = SecondTry(known).respelled(ids).cast(known.type)
    loose = pc.index_in(respelled, known).fill_null(ABSENT).to_numpy()
    places = np.where(continuing(exact, loose, types_differ=True), loose, exact)
    counts = of_text["count"].to_numpy().copy()
    counts[places[places != ABSENT]] += of_typed["count"].to_numpy()[places != ABSENT]
    both = of_text.set_column(1, "count", pa.array(counts))
    return pa.concat_tables([both, of_typed.filter(places == ABSENT)])


class Removal(NamedTuple):
    """Ids that were removed in one run. A save that holds only changes, a delta, must list them."""

    run: int
    ids: pa.Array
    was_pending: bool


class Vocabulary(Indexer):
    """Maps ids to indexes, without collisions among the admitted ids.

    Index 0 is NULL. Then come the `shared` indexes of rare and unseen ids, and then the admitted
    ids.
    """

    title = "category"
    first_shared = RARE
    fixed = RARE + 1

    def __init__(self, options: AdmissionOptions, shared: int = 1) -> None:
        self.options = options
        self.fixed = RARE + shared
        self.admitted = IdSet()
        self.pending = IdSet()
        self.bloom: CountingBloom | None = None  # If set, it counts in place of `pending`.
        if options.admission == "bloom":
            self.bloom = CountingBloom(options.bloom_capacity, options.bloom_error)
        self.removals: list[Removal] = []  # All removals after the run `logged_since`
        self.logged_since = 0
        # Ids that training met too seldom to admit, and that a second try would take for others
        self.lookalikes: set[str] = set()
        self.has_old_rule = False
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

    def knows(self, texts: pa.Array) -> np.ndarray:
        return self.admitted.find(self.spell(texts)) != ABSENT

    def use_old_rule(self, category: AnyCategory, spelling_of: SpellingOf) -> None:
        spelling = spelling_of(category)
        # Format 2 kept an id in its own spelling, and not in the canonical form that it hashed.
        self.spell = spelled_ids if spelling is canonical_ids else spelling
        self.has_old_rule = True

    @property
    def aliases(self) -> dict[str, int]:
        """The admitted ids' numbers by their loose forms. ABSENT for a form that several ids have."""
        if self._aliases is None:
            self._aliases = self._old_aliases() if self.has_old_rule else self._new_aliases()
        return self._aliases

    def _new_aliases(self) -> dict[str, int]:
        aliases = aliases_of(self.admitted.texts, self.admitted.counts > 0)
        lookalikes = pa.array(self.lookalikes, pa.string())
        rare = lookalikes.filter(self.admitted.find(lookalikes) == ABSENT)
        return aliases | dict.fromkeys(loose_forms(rare).to_pylist(), ABSENT)

    def _old_aliases(self) -> dict[str, int]:
        aliases = old_aliases(self.admitted.texts, self.admitted.counts > 0)
        is_free = self.admitted.find(pa.array(aliases, pa.string())) == ABSENT
        return dict(compress(aliases.items(), is_free))

    def _find(self, ids: pa.Array) -> np.ndarray:
        """Returns each id's number, as it is written or else by the second try, or ABSENT."""
        numbers = self.admitted.find(ids)
        absent = np.flatnonzero(numbers == ABSENT)
        if len(absent):
            numbers[absent] = self._find_loosely(ids.take(absent))
        return numbers

    def _find_loosely(self, unknown: pa.Array) -> np.ndarray:
        """Makes the second try: returns the number of the id with the same loose form, or ABSENT."""
        numbers = np.full(len(unknown), ABSENT)
        if not len(self.admitted):
            return numbers
        forms = loose_forms(unknown)
        if forms is not unknown:
            numbers = self.admitted.find(forms)
        # Building the aliases reads all ids, so it waits until a form looks as if it could have one.
        shape = BARE_VALUE if self.has_old_rule else ALIAS_SHAPE
        if pc.match_substring_regex(forms, shape).true_count and self.aliases:
            pairs = zip(forms.to_pylist(), numbers.tolist(), strict=True)
            numbers = np.array([self.aliases.get(form, number) for form, number in pairs])
        return numbers

    def _as_known(self, totals: pa.Table, is_typed: bool) -> pa.Table:
        """Returns `totals`, with the admitted spelling for each id that is only spelled otherwise."""
        if self.has_old_rule:
            return old_merged(totals, self.admitted.texts.filter(self.admitted.counts > 0))
        if not len(self.admitted):
            return totals
        ids = totals["id"].combine_chunks()
        numbers = self._find(ids)
        is_respelled = continuing(self.admitted.find(ids), numbers, is_typed)
        known = self.admitted.texts.take(pa.array(numbers, mask=~is_respelled))
        return totals.set_column(0, "id", pc.coalesce(known, ids.cast(known.type)))

    def shared_index(self, ids: pa.Array) -> np.ndarray:
        """Returns the index that each id has while it is not admitted."""
        buckets: np.ndarray | int = 0
        if self.fixed > RARE + 1:
            keeps_spellings = self.spell in (written_ids, spelled_ids)
            ids_to_hash = canonical_ids(ids) if keeps_spellings else ids
            buckets = hash_buckets(ids_to_hash, self.fixed - RARE)
        return np.where(ids.is_null().to_numpy(zero_copy_only=False), NULL, RARE + buckets)

    def admit(self, totals: pa.Table, run: int, is_typed: bool = False) -> None:
        """Adds these counts, and gives an index to each new id that is now common enough.

        `is_typed` says that the ids did not come as text, and so have no spelling of their own.
        """
        totals = self._as_known(totals, is_typed)
        ids = totals["id"].combine_chunks()
        counts = totals["count"].to_numpy()
        known = self.admitted.find(ids)
        is_new = known == ABSENT
        if not is_new.all():
            self.admitted.counts[known[~is_new]] += counts[~is_new]
            self.admitted.runs[known[~is_new]] = run
            ids = ids.filter(is_new)
            counts = counts[is_new]
        counts = self._with_pending(ids, counts, run)
        # Sorted, so that row order cannot change the model, and common ids lie together in memory.
        new = pa.table({"id": ids, "count": counts}).filter(counts >= self.options.min_count)
        new = new.sort_by([("count", "descending"), ("id", "ascending")])
        self.admitted.append(new["id"].combine_chunks(), new["count"].to_numpy(), run)
        self._aliases = None
        if not self.has_old_rule:
            self._keep_apart(ids.filter(counts < self.options.min_count))

    def _keep_apart(self, rare: pa.Array) -> None:
        """Notes the rare ids that the second try would mistake for admitted ones."""
        lookalikes = rare.filter(self._find_loosely(rare) != ABSENT).to_pylist()
        if lookalikes:
            self.lookalikes.update(lookalikes)
            self._aliases = None

    def evict(self, indexes: np.ndarray, run: int) -> None:
        """Removes the admitted ids with these indexes."""
        self._remove(self.admitted, indexes - self.fixed, run)
        self._aliases = None

    def forget_pending(self, run: int) -> None:
        """Drops the counts of ids not met for embedding.pending_runs. Call it before a run counts.

        A Bloom filter cannot drop single ids, so its counts are halved that often instead.
        """
        span = self.options.pending_runs
        self.pending.remove(np.flatnonzero(self.pending.runs < run - span))
        self.pending.compact()
        if self.bloom is not None and run > 1 and (run - 1) % span == 0:
            self.bloom.halve()

    def _with_pending(self, ids: pa.Array, counts: np.ndarray, run: int) -> np.ndarray:
        """Adds `counts` to the pending counts of these ids, and returns the sums.

        An id that reaches min_count leaves no pending count behind. Otherwise that count would
        bring it straight back after an eviction.
        """
        if self.bloom is not None:
            places = self.bloom.places(ids)
            before = self.bloom.estimates(places)
            self.bloom.add(
                places, np.where(before + counts < self.options.min_count, counts, -before)
            )
            return before + counts
        numbers = self.pending.find(ids)
        is_known = numbers != ABSENT
        counts = counts.copy()
        counts[is_known] += self.pending.counts[numbers[is_known]]
        is_too_rare = counts < self.options.min_count
        self._remove(self.pending, numbers[is_known & ~is_too_rare], run)
        stays_pending = is_known & is_too_rare
        self.pending.counts[numbers[stays_pending]] = counts[stays_pending]
        self.pending.runs[numbers[stays_pending]] = run
        self.pending.append(
            ids.filter(is_too_rare & ~is_known), counts[is_too_rare & ~is_known], run
        )
        return counts

    def _remove(self, ids: IdSet, numbers: np.ndarray, run: int) -> None:
        """Removes ids from the admitted or the pending set, and logs that for the next delta."""
        if not len(numbers):
            return
        self.removals.append(Removal(run, ids.texts.take(numbers), ids is self.pending))
        ids.remove(numbers)
        # A delta that reaches so far back would be no smaller than a full save.
        while sum(len(each.ids) for each in self.removals) > len(self.admitted) + len(self.pending):
            self.logged_since = self.removals.pop(0).run
