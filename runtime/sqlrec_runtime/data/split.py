"""Shuffles the labelled rows and holds some out."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.data.row_keys import row_keys
from sqlrec_runtime.data.time_order import time_ranks
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import validation_policy
from sqlrec_runtime.spec.values.date_shapes import DateOrder

DEFAULT_SPLIT = 0.1
_FEW_ROWS = 50
_LARGEST_SHARE = 2 / 3


class Rows(NamedTuple):
    """Some rows of a staged data set, in a random order."""

    dataset: Dataset
    targets: Targets
    rows: np.ndarray


class Split(NamedTuple):
    training: Rows
    validation: Rows | None
    is_by_time: bool = False


def split_rows(
    everything: list[Rows],
    label: Label,
    settings: TrainSettings,
    date_order: DateOrder | None = None,
) -> Split:
    """Holds out the latest rows, or else random ones. `date_order` is that of the rows' time."""
    labelled = everything[0]
    warn_of_few_rows(labelled)
    if len(everything) == 2:
        return Split(labelled, everything[1])
    share = settings.validation.split or DEFAULT_SPLIT
    if (column := settings.validation.by) is not None:
        return _split_by_time(labelled, column, _hold_out_latest(labelled, column, share))
    if (column := validation_policy(settings).latest_by) is not None:
        try:
            is_held = _hold_out_latest(labelled, column, share, date_order)
            _require_a_fair_split(labelled, label, is_held, share)
            return _split_by_time(labelled, column, is_held)
        except Error as error:  # Nobody asked for this split, so it must not stop the training.
            emit(Notice(f"Validation cannot go by {column}. {error}"))
    if not validation_policy(settings).validates:
        return Split(labelled, None)
    return _split_at_random(labelled, label, share, settings.ranks)


def warn_of_few_rows(labelled: Rows) -> None:
    if len(labelled.rows) < _FEW_ROWS:
        count = count_of(len(labelled.rows), "row")
        emit(Notice(f"Only {count} to train on: too few for a model to rely on.", warning=True))


def _split_by_time(labelled: Rows, column: str, is_held: np.ndarray) -> Split:
    training, validation = _parts(labelled, is_held)
    emit(Notice(f"Validating on the latest {count_of(len(validation.rows), 'row')} by {column}."))
    return Split(training, validation, is_by_time=True)


def _split_at_random(labelled: Rows, label: Label, share: float, ranks: bool) -> Split:
    _, targets, rows = labelled
    if targets.groups is not None and ranks:
        groups = targets.groups[rows]  # A ranker is judged on whole groups.
        firsts = groups[np.sort(np.unique(groups, return_index=True)[1])]
        is_held = np.isin(groups, firsts[: round(share * len(firsts))])
    else:
        classes = targets.labels[rows] if label.task in ("binary", "multiclass") else None
        is_held = hold_out_at_random(rows, classes, share)
    if not is_held.any():
        emit(Notice("There are too few rows to hold any out, so none are validated.", warning=True))
        return Split(labelled, None)
    training, validation = _parts(labelled, is_held)
    emit(Notice(f"Validating on {count_of(len(validation.rows), 'row')}, chosen at random."))
    return Split(training, validation)


def _parts(labelled: Rows, is_held: np.ndarray) -> tuple[Rows, Rows]:
    training = labelled._replace(rows=labelled.rows[~is_held])
    validation = labelled._replace(rows=labelled.rows[is_held])
    weights = labelled.targets.weights
    if weights is not None and not (
        weights[training.rows].any() and weights[validation.rows].any()
    ):
        raise Error("All training rows or all validation rows have weight 0. Change the split.")
    return training, validation


def shuffled_rows(dataset: Dataset, columns: list[str], targets: Targets, seed: int) -> np.ndarray:
    """The labelled rows, in an order that depends on their values and not on their places.

    Joins and GROUP BY return rows in a different order each time. A seed must still fix the run.
    """
    keys = row_keys(dataset, columns)
    rows = targets.labelled()
    rows = rows[np.argsort(keys[rows])]
    np.random.default_rng(seed).shuffle(rows)
    return rows


def hold_out_at_random(rows: np.ndarray, classes: np.ndarray | None, share: float) -> np.ndarray:
    """A mask over `rows`. Each class gives its share, and keeps at least one row for training."""
    held = np.zeros(len(rows), bool)
    classes = np.zeros(len(rows), np.int16) if classes is None else classes.astype(np.int16)
    order = np.argsort(classes, kind="stable")
    counts = np.bincount(classes)
    quotas = np.diff(np.round(np.cumsum(counts) * share), prepend=0).astype(int)
    for start, count, quota in zip(np.cumsum(counts) - counts, counts, quotas, strict=True):
        held[order[start : start + max(0, min(quota, count - 1))]] = True
    return held


def _hold_out_latest(
    labelled: Rows, column: str, share: float, date_order: DateOrder | None = None
) -> np.ndarray:
    """A mask over the rows, as near to `share` as whole values of `column` allow. NULLs train."""
    batches = labelled.dataset.batches([column])
    times = pa.chunked_array([plain(batch[column]) for batch in batches])
    ranks = time_ranks(column, times.take(labelled.rows), date_order)
    counts = np.bincount(ranks[ranks >= 0])
    if len(counts) < 2:
        raise Error(
            f"It takes at least two different values in {column} to hold out the later. Select "
            "more rows, or set validation.by = none."
        )
    held_counts = np.cumsum(counts[::-1])[:-1]
    held_values = 1 + int(np.abs(held_counts - share * len(ranks)).argmin())
    return ranks >= len(counts) - held_values


def _require_a_fair_split(labelled: Rows, label: Label, is_held: np.ndarray, share: float) -> None:
    """Refuses latest rows that could not judge a model, or that leave it too little to learn from."""
    held_count = int(is_held.sum())
    is_too_few = held_count < min(_FEW_ROWS, share * len(is_held) / 2)
    if is_too_few or held_count > max(_LARGEST_SHARE, share) * len(is_held):
        raise Error(f"Its latest values have {held_count:,} of the {len(is_held):,} rows.")
    for index, part in enumerate(label.parts):
        if part.task not in ("binary", "multiclass"):
            continue
        # As when the time is that of the click, or the latest outcomes are yet to arrive
        labels = labelled.targets.of_part(label, index).labels[labelled.rows]
        for which, is_chosen in (("latest", is_held), ("earlier", ~is_held)):
            if _class_count(labels[is_chosen]) < min(2, _class_count(labels)):
                raise Error(f"The {which} rows have only one value of {part.column}.")


def _class_count(labels: np.ndarray) -> int:
    counts = np.bincount(labels[~np.isnan(labels)].astype(np.int64))
    return int(np.count_nonzero(counts))
