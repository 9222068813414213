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
from sqlrec_runtime.spec.settings import TrainSettings

DEFAULT_SPLIT = 0.1
_FEW_ROWS = 50


class Rows(NamedTuple):
    """Some rows of a staged data set, in a random order."""

    dataset: Dataset
    targets: Targets
    rows: np.ndarray


def split_rows(
    everything: list[Rows], label: Label, settings: TrainSettings
) -> tuple[Rows, Rows | None]:
    (dataset, targets, rows), options = everything[0], settings.validation
    if len(rows) < _FEW_ROWS:
        text = f"Only {count_of(len(rows), 'row')} to train on: too few for a model to rely on."
        emit(Notice(text, warning=True))
    if len(everything) == 2:
        return everything[0], everything[1]
    if not settings.validates:
        return everything[0], None

    share = options.split or DEFAULT_SPLIT
    if options.by is not None:
        held = hold_out_latest(dataset, options.by, rows, share)
        emit(
            Notice(f"Validating on the latest {count_of(int(held.sum()), 'row')} by {options.by}.")
        )
    elif targets.groups is not None and settings.ranks:
        groups = targets.groups[rows]  # A ranker is judged on whole groups.
        firsts = groups[np.sort(np.unique(groups, return_index=True)[1])]
        held = np.isin(groups, firsts[: round(share * len(firsts))])
    else:
        classes = targets.labels[rows] if label.task in ("binary", "multiclass") else None
        held = hold_out_at_random(rows, classes, share)
    if not held.any():
        emit(Notice("There are too few rows to hold any out, so none are validated.", warning=True))
        return everything[0], None
    parts = Rows(dataset, targets, rows[~held]), Rows(dataset, targets, rows[held])
    if targets.weights is not None and not all(targets.weights[part.rows].any() for part in parts):
        raise Error("All training rows or all validation rows have weight 0. Change the split.")
    return parts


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


def hold_out_latest(dataset: Dataset, column: str, rows: np.ndarray, share: float) -> np.ndarray:
    """A mask over `rows`, as near to `share` as whole values of `column` allow. NULLs train."""
    values = pa.concat_arrays([plain(batch[column]) for batch in dataset.batches([column])])
    ranks = time_ranks(column, values)[rows]
    distinct = np.unique(ranks[ranks >= 0])
    ranks = np.where(ranks >= 0, np.searchsorted(distinct, ranks), -1)
    if len(distinct) < 2:
        raise Error(
            f"validation.by needs at least two different values in {column}, to hold out the "
            "later. Use validation.split alone, or select more rows."
        )
    held_counts = np.cumsum(np.bincount(ranks[ranks >= 0])[::-1])[:-1]
    return ranks >= len(distinct) - 1 - int(np.abs(held_counts - share * len(rows)).argmin())
