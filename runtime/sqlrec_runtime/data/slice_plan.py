"""Decides which rows of each slice an online training has still to learn.

A *slice* is the rows with one value of train.online_by, such as one day. *Late* rows belong to a
slice that the model has learned, but arrived afterwards. They are told apart by the hashes that the
model keeps of its learned rows (see learned_rows.py). A *digest* is one checksum of many hashes.

A query may select learned rows again, or only new ones. Rows count as learned only on good
evidence, since learning a row twice does less harm than leaving it out.
"""

import math
import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets, read_labels
from sqlrec_runtime.data.learned_rows import LearnedRows, RowHashes
from sqlrec_runtime.data.row_keys import row_keys, row_keys_of_each
from sqlrec_runtime.data.slices import Slice
from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice

_FEW_LATE_ROWS = 20  # Fewer cannot pull a model far, whatever their labels are.
_STANDARD_ERRORS = 3  # Late rows are skewed if their mean label is this far from their slice's.
_FEW_DISTINCT_ROWS = 10  # Fewer may be equal to learned rows by chance.


class PendingSlice(NamedTuple):
    """A slice that has rows to learn."""

    name: str
    rows: np.ndarray  # The numbers of the rows to train on
    labelled: int  # How many of them have a label
    slice_size: int  # The number of labelled rows in the whole slice
    digest: int  # The digest of the whole slice's labelled rows
    hashes: RowHashes  # What the model remembers once it has learned the rows
    repeats: bool = False  # Whether the model has learned some of the rows before


def pending_slices(
    dataset: Dataset, label: Label, slices: list[Slice], learned: LearnedRows, only_whole: bool
) -> list[PendingSlice]:
    """The slices with rows to learn, in order. With `only_whole`, late rows bring their whole slice."""
    planner = _Planner(dataset, label, slices, learned, only_whole)
    pending = []
    skipped_count = 0
    waiting = []
    for current in slices:
        planned = planner.plan(current)
        if planned is not None:
            pending.append(planned)
        elif current.name in learned.counts:
            skipped_count += 1
        else:
            waiting.append(current.name)
    if skipped_count:
        emit(Notice(f"Skipped {count_of(skipped_count, 'slice')} that the model has seen."))
    if waiting:
        emit(
            Notice(f"These slices have no label yet, and wait for a later run: {listing(waiting)}.")
        )
    late = [each.name for each in pending if each.name in learned.counts and not each.repeats]
    if late:
        emit(Notice(f"These slices have late rows, which are learned now: {listing(late)}."))
    again = [each.name for each in pending if each.repeats]
    if again:
        emit(Notice(f"These slices have late rows, and are learned again whole: {listing(again)}."))
    return pending


class _Planner:
    """Compares each slice of a dataset with what the model remembers of it."""

    def __init__(
        self,
        dataset: Dataset,
        label: Label,
        slices: list[Slice],
        learned: LearnedRows,
        only_whole: bool,
    ) -> None:
        self._learned = learned
        self._only_whole = only_whole
        self._has_only_positives = label.task == "retrieval"
        self._labels = read_labels(dataset, label)
        self._is_labelled = np.zeros(dataset.rows, bool)
        self._is_labelled[Targets(self._labels, weights=None).labelled()] = True
        self._rows = {each.name: each.rows[self._is_labelled[each.rows]] for each in slices}
        # The slice's own column is left out, since the next query may give it another type.
        slice_column = dataset.columns.bind(learned.column)
        columns = [name for name in dataset.columns.names if name != slice_column]
        self._hashes = row_keys(dataset, columns)
        self._column_digests = self._digest_columns(dataset, columns, label)
        self._keys_of = lru_cache(maxsize=4)(lambda names: row_keys(dataset, list(names)))
        # Whether the query selects learned rows again, and not only new ones
        self._selects_history = self._selects_several_slices_again()

    def plan(self, current: Slice) -> PendingSlice | None:
        """What to learn of one slice, or None if it has nothing new."""
        name = current.name
        rows = self._rows[name]
        hashes = self._hashes[rows]
        digest = _digest(hashes)
        if not len(rows) or digest == self._learned.digests.get(name):
            return None
        count_before = self._learned.counts.get(name)
        before = self._learned.hashes.get(name)

        def pending(to_learn: np.ndarray, remembered: np.ndarray, repeats: bool) -> PendingSlice:
            after = RowHashes(np.sort(remembered), list(self._column_digests[name].values()))
            labelled = int(self._is_labelled[to_learn].sum())
            return PendingSlice(name, to_learn, labelled, len(rows), digest, after, repeats)

        if count_before is None:  # The slice is new.
            return pending(current.rows, hashes, repeats=False)
        if before is None:  # No hashes were kept, so only the count can tell.
            if self._selects_history and len(rows) <= count_before:
                return None
            return pending(current.rows, hashes, repeats=True)
        is_late = before.lacks(hashes)
        late = rows[is_late]
        remembered = np.concatenate([before.hashes, hashes[is_late]])
        if len(late) < len(rows) and not self._equal_rows_are_learned(before, is_late):
            return pending(current.rows, remembered, repeats=True)
        if not len(late) or self._has_only_changed_columns(name):
            return None
        if len(late) < len(rows) and (self._only_whole or self._are_skewed(late, rows)):
            return pending(current.rows, remembered, repeats=True)
        return pending(late, remembered, repeats=False)

    def _digest_columns(
        self, dataset: Dataset, columns: list[str], label: Label
    ) -> dict[str, dict[str, int]]:
        """For each slice, a digest of each column's values paired with their rows' labels."""
        digests: dict[str, dict[str, int]] = {name: {} for name in self._rows}
        labels = dataset.columns.bind_all(label.columns, dataset.title).values()
        other_columns = [column for column in columns if column not in labels]
        all_keys = row_keys_of_each(dataset, [[column, *labels] for column in other_columns])
        for column, keys in zip(other_columns, all_keys, strict=True):
            for name, rows in self._rows.items():
                digests[name][column] = zlib.crc32(f"{column} {_digest(keys[rows])}".encode())
        return digests

    def _selects_several_slices_again(self) -> bool:
        """Whether the query has two or more learned slices, and not just their late rows."""
        counts = self._learned.counts
        seen = [name for name, rows in self._rows.items() if len(rows) and name in counts]
        have_grown = all(len(self._rows[name]) > counts[name] for name in seen)
        return len(seen) > 1 and (have_grown or any(map(self._seems_unchanged, seen)))

    def _seems_unchanged(self, name: str) -> bool:
        if len(self._rows[name]) != self._learned.counts[name]:
            return False
        return name not in self._learned.hashes or bool(self._unchanged_columns(name))

    def _unchanged_columns(self, name: str) -> tuple[str, ...]:
        """The columns whose values in this slice are what they were when it was learned."""
        known = set(self._learned.hashes[name].column_digests)
        digests = self._column_digests[name]
        return tuple(column for column, digest in digests.items() if digest in known)

    def _equal_rows_are_learned(self, before: RowHashes, is_late: np.ndarray) -> bool:
        """Whether the rows that equal learned ones are those very rows, and not new ones like them."""
        if self._selects_history:
            return True
        equal_rows = int(np.count_nonzero(~is_late))
        overlaps_much = 2 * equal_rows >= min(len(is_late), len(before.hashes))
        return overlaps_much and _are_distinct(before.hashes, share=0.9)

    def _has_only_changed_columns(self, name: str) -> bool:
        """Whether the slice has the learned rows, with other values in a joined column."""
        if not (self._selects_history and self._seems_unchanged(name)):
            return False
        keys = self._keys_of(self._unchanged_columns(name))
        return _are_distinct(keys[self._rows[name]], share=0.5)

    def _are_skewed(self, late: np.ndarray, rows: np.ndarray) -> bool:
        """Whether the late rows' labels are unlike their slice's, as when purchases arrive late.

        Learned alone, such rows would teach the model a wrong rate.
        """
        if len(late) < _FEW_LATE_ROWS or self._has_only_positives:
            return False
        late_labels = np.ma.masked_invalid(self._labels[late])
        all_labels = np.ma.masked_invalid(self._labels[rows])
        gap = abs(late_labels.mean(axis=0) - all_labels.mean(axis=0))
        chance = _STANDARD_ERRORS * all_labels.std(axis=0) / math.sqrt(len(late))
        return bool(np.ma.filled(gap > chance, False).any())


def _digest(hashes: np.ndarray) -> int:
    """A checksum of the hashes that does not depend on their order."""
    return zlib.crc32(np.sort(hashes).data)


def _are_distinct(hashes: np.ndarray, share: float) -> bool:
    """Whether enough of the hashes are distinct for a match to identify a row."""
    return len(np.unique(hashes)) >= max(_FEW_DISTINCT_ROWS, share * len(hashes))
