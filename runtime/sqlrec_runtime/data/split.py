"""Shuffles a training's labelled rows, and splits them into training and validation rows.

Rows are *held out* for validation by time if the data has a time column, and otherwise at random.
"""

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

DEFAULT_SPLIT = 0.1  # The share of the rows that is held out, unless validation.split is set
_FEW_ROWS = 50  # Fewer rows are too few to train on, or to judge a split by time.
# A split by time that nobody asked for is dropped if it holds out more than this share, and more
# than validation.split.
_MAX_HELD_SHARE = 2 / 3


class Rows(NamedTuple):
    """A selection of a dataset's rows."""

    dataset: Dataset
    targets: Targets  # The labels and weights of all the dataset's rows
    rows: np.ndarray  # The numbers of the selected rows, shuffled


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
    """Splits the labelled rows into training and validation rows, as the settings ask.

    `everything` has the query's rows, and then those of validation.select if there is one.
    `date_order` is the order of day and month in the time column, if that is text.
    """
    labelled = everything[0]
    warn_of_few_rows(labelled)
    if len(everything) == 2:
        return Split(labelled, everything[1])
    share = settings.validation.split or DEFAULT_SPLIT
    column = settings.validation.by
    if column is not None:
        return _split_by_time(labelled, column, _hold_out_latest(labelled, column, share))
    column = validation_policy(settings).latest_by
    if column is not None:
        try:
            is_held = _hold_out_latest(labelled, column, share, date_order)
            _require_a_fair_split(labelled, label, is_held, share)
            return _split_by_time(labelled, column, is_held)
        except Error as error:  # Nobody asked for this split, so it must not stop the training.
            emit(Notice(f"Validation cannot go by {column}. {error}"))
    if not validation_policy(settings).validates:
        return Split(labelled, validation=None)
    return _split_at_random(labelled, label, share, settings.ranks)


def warn_of_few_rows(labelled: Rows) -> None:
    if len(labelled.rows) < _FEW_ROWS:
        count = count_of(len(labelled.rows), "row")
        emit(Notice(f"Only {count} to train on: too few for a model to rely on.", warning=True))


def _split_by_time(labelled: Rows, column: str, is_held: np.ndarray) -> Split:
    training, validation = _training_and_validation(labelled, is_held)
    emit(Notice(f"Validating on the latest {count_of(len(validation.rows), 'row')} by {column}."))
    return Split(training, validation, is_by_time=True)


def _split_at_random(labelled: Rows, label: Label, share: float, ranks: bool) -> Split:
    """Holds out a random share. For a model that `ranks`, it holds out whole groups."""
    _, targets, rows = labelled
    if targets.groups is not None and ranks:
        groups = targets.groups[rows]  # A ranker is judged on whole groups.
        shuffled_groups = groups[np.sort(np.unique(groups, return_index=True)[1])]
        is_held = np.isin(groups, shuffled_groups[: round(share * len(shuffled_groups))])
    else:
        classes = targets.labels[rows] if label.task in ("binary", "multiclass") else None
        is_held = hold_out_at_random(rows, classes, share)
    if not is_held.any():
        emit(Notice("There are too few rows to hold any out, so none are validated.", warning=True))
        return Split(labelled, validation=None)
    training, validation = _training_and_validation(labelled, is_held)
    emit(Notice(f"Validating on {count_of(len(validation.rows), 'row')}, chosen at random."))
    return Split(training, validation)


def _training_and_validation(labelled: Rows, is_held: np.ndarray) -> tuple[Rows, Rows]:
    training = labelled._replace(rows=labelled.rows[~is_held])
    validation = labelled._replace(rows=labelled.rows[is_held])
    weights = labelled.targets.weights
    if weights is not None and not (
        weights[training.rows].any() and weights[validation.rows].any()
    ):
        raise Error("All training rows or all validation rows have weight 0. Change the split.")
    return training, validation


def shuffled_rows(dataset: Dataset, columns: list[str], targets: Targets, seed: int) -> np.ndarray:
    """The numbers of the labelled rows, shuffled by their values and not by their positions.

    Joins and GROUP BY return rows in a different order each time, and a seed must still fix the
    run.
    """
    keys = row_keys(dataset, columns)
    rows = targets.labelled()
    rows = rows[np.argsort(keys[rows])]
    np.random.default_rng(seed).shuffle(rows)
    return rows


def hold_out_at_random(rows: np.ndarray, classes: np.ndarray | None, share: float) -> np.ndarray:
    """A mask over the already shuffled `rows`, which marks those to hold out.

    Each class gives its share, and keeps at least one row for training.
    """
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
    """A mask of the latest rows by `column`, as near to `share` as its distinct values allow.

    Rows with equal values stay together, and rows with NULL are never held out.
    """
    batches = labelled.dataset.batches([column])
    times = pa.chunked_array([plain(batch[column]) for batch in batches])
    ranks = time_ranks(column, times.take(labelled.rows), date_order)
    counts = np.bincount(ranks[ranks >= 0])
    if len(counts) < 2:
        raise Error(
            f"It takes at least two different values in {column} to hold out the later rows. Select "
            "more rows, or set validation.by = none."
        )
    held_counts = np.cumsum(counts[::-1])[:-1]
    held_values = 1 + int(np.abs(held_counts - share * len(ranks)).argmin())
    return ranks >= len(counts) - held_values


def _require_a_fair_split(labelled: Rows, label: Label, is_held: np.ndarray, share: float) -> None:
    """Raises an Error if the held-out rows cannot judge a model, or leave too little to learn."""
    held_count = int(is_held.sum())
    is_too_few = held_count < min(_FEW_ROWS, share * len(is_held) / 2)
    if is_too_few or held_count > max(_MAX_HELD_SHARE, share) * len(is_held):
        raise Error(
            f"Its latest values have {held_count:,} of the {len(is_held):,} rows, "
            "which is too few or too many to hold out."
        )
    for index, part in enumerate(label.parts):
        if part.task not in ("binary", "multiclass"):
            continue
        # The latest or the earlier rows may have a single class if the time is that of the click,
        # or if the latest outcomes have not arrived yet.
        labels = labelled.targets.of_part(label, index).labels[labelled.rows]
        for which, is_chosen in (("latest", is_held), ("earlier", ~is_held)):
            if _class_count(labels[is_chosen]) < min(2, _class_count(labels)):
                raise Error(f"The {which} rows have only one value of {part.column}.")


def _class_count(labels: np.ndarray) -> int:
    counts = np.bincount(labels[~np.isnan(labels)].astype(np.int64))
    return int(np.count_nonzero(counts))
