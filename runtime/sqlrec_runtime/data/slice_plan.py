"""Decides which rows of each slice an online training has still to learn."""

import math
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets, read_labels
from sqlrec_runtime.data.learned_rows import LearnedRows, RowHashes
from sqlrec_runtime.data.row_keys import row_keys
from sqlrec_runtime.data.slices import Slice
from sqlrec_runtime.errors import count_of, listing
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice

_FEW_LATE_ROWS = 20  # Fewer cannot pull a model far, whatever their labels are.
_STANDARD_ERRORS = 3


class PendingSlice(NamedTuple):
    name: str
    rows: np.ndarray  # The numbers of the rows to train on
    labelled: int  # How many of them have a label
    slice_size: int  # The whole slice's labelled rows
    hashes: RowHashes  # What the model remembers once it has learned the rows
    repeats: bool = False  # Whether the model has learned some of the rows before


def pending_slices(
    dataset: Dataset, label: Label, slices: list[Slice], learned: LearnedRows, only_whole: bool
) -> list[PendingSlice]:
    """The slices with rows to learn, in order. With `only_whole`, late rows bring their whole slice."""
    planner = _Planner(dataset, label, slices, learned, only_whole)
    pending, skipped, waiting = [], 0, []
    for each in slices:
        if (planned := planner.plan(each)) is not None:
            pending.append(planned)
        elif each.name in learned.counts:
            skipped += 1
        else:
            waiting.append(each.name)
    if skipped:
        emit(Notice(f"Skipped {count_of(skipped, 'slice')} that the model has seen."))
    if waiting:
        emit(
            Notice(f"These slices have no label yet, and wait for a later run: {listing(waiting)}.")
        )
    if late := [each.name for each in pending if each.name in learned.counts and not each.repeats]:
        emit(Notice(f"These slices have late rows, which are learned now: {listing(late)}."))
    if again := [each.name for each in pending if each.repeats]:
        emit(Notice(f"These slices have late rows, and are learned again whole: {listing(again)}."))
    return pending


class _Planner:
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
        self._is_labelled[Targets(self._labels, None).labelled()] = True
        # The slice's own column is left out, since the next query may give it another type.
        slice_column = dataset.columns.bind(learned.column)
        self._hashes = row_keys(dataset, [n for n in dataset.columns.names if n != slice_column])
        # A query either selects old rows again, or only those that have arrived since the last run.
        self._selects_old_rows = any(
            2 * self._is_labelled[each.rows].sum() >= learned.counts[each.name]
            for each in slices
            if each.name in learned.counts
        )

    def plan(self, each: Slice) -> PendingSlice | None:
        rows = each.rows[self._is_labelled[each.rows]]
        if not len(rows):
            return None
        hashes = self._hashes[rows]
        label_total = float(np.nansum(self._labels[rows], dtype=np.float64))
        count_before = self._learned.counts.get(each.name)
        before = self._learned.hashes.get(each.name)

        def whole(remembered: np.ndarray) -> PendingSlice:
            after = RowHashes(np.sort(remembered), label_total)
            repeats = count_before is not None
            return PendingSlice(each.name, each.rows, len(rows), len(rows), after, repeats)

        if count_before is None:
            return whole(hashes)
        if before is None:  # Only the count can tell.
            is_only_late_rows = len(rows) < count_before and not self._selects_old_rows
            return whole(hashes) if len(rows) > count_before or is_only_late_rows else None
        # As many rows with the same labels are the same rows, though a joined column has changed.
        if len(rows) == count_before and math.isclose(label_total, before.label_total):
            return None
        is_late = before.lacks(hashes)
        if not is_late.any():
            return None
        late = rows[is_late]
        remembered = np.concatenate([before.hashes, hashes[is_late]])
        if len(late) < len(rows) and (self._only_whole or self._are_skewed(late, rows)):
            return whole(remembered)
        after = RowHashes(np.sort(remembered), label_total)
        return PendingSlice(each.name, late, len(late), len(rows), after)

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
