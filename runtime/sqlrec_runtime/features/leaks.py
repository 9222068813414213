"""Looks for faults in the training rows: one class alone, or a feature that gives the label away."""

from collections.abc import Iterator

import numpy as np

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label, spelled
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.rules import is_of_the_first_stage

_SAMPLE = 2000
_LEAST_ROWS = 100
_EXPLAINED = 0.97


def warn_of_one_class(label: Label, examples: Examples) -> None:
    """The query as a whole may have several, and a warm start inherits them."""
    for index, part in enumerate(label.parts):
        targets = examples.targets.of_part(label, index)
        if part.task not in ("binary", "multiclass"):
            continue
        labels = targets.labels[examples.rows]
        known = labels[~np.isnan(labels)]
        if len(known) and known.min() == known.max():
            text = (
                f"{part.column} is {spelled(part.classes[int(known[0])])} in every training row, so "
                "the model will lean to that class. Have the other outcomes not arrived yet?"
            )
            emit(Notice(text, warning=True))


def warn_of_leaks(encoder: Encoder, label: Label, examples: Examples) -> None:
    for index, part in enumerate(label.parts):
        targets = examples.targets.of_part(label, index)
        if targets.labels.ndim > 1:
            continue
        rows = examples.rows[:1_000_000]
        rows = rows[~np.isnan(targets.labels[rows])]
        if part.task == "binary":  # Or a rare class might hardly occur.
            rows = np.concatenate(
                [rows[targets.labels[rows] == value][: _SAMPLE // 2] for value in (0, 1)]
            )
        rows = np.random.default_rng(0).permutation(rows[:_SAMPLE])
        columns = _columns(encoder, examples, rows) if len(rows) >= _LEAST_ROWS else ()
        leaks = (
            name
            for name, values, ordered in columns
            # A first stage's score is meant to tell, and is known whenever its ranker runs.
            if not is_of_the_first_stage(name)
            and _explains(values, ordered, targets.labels[rows], part)
        )
        for name in dict.fromkeys(leaks):
            text = (
                f"{name} alone all but gives {part.column} away. If it is not known at the time of "
                "a prediction, add it to train.ignore."
            )
            emit(Notice(text, warning=True))


def _columns(
    encoder: Encoder, examples: Examples, rows: np.ndarray
) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Each input's column and values, and whether those are in an order."""
    batch = examples.data.take(rows)
    starts = np.cumsum([0, *encoder.number_widths])
    for number, start in zip(encoder.numbers, starts, strict=False):
        if number.size == 1:
            yield number.column, batch.numbers[:, start], True
    for each, values in zip(encoder.single, batch.ids.single.T, strict=True):
        yield each.feature.column, values, False


def _explains(values: np.ndarray, is_ordered: bool, labels: np.ndarray, label: Label) -> bool:
    """Whether rows that are alike in this column have the same label, unlike rows taken at random."""
    order = np.argsort(values, kind="stable")
    alike = is_ordered | (np.diff(values[order]) == 0)
    near = np.diff(labels[order])[alike]
    any_two = np.diff(labels)
    if label.task != "regression":
        near = near != 0
        any_two = any_two != 0
    return (
        alike.mean() > 0.5 and np.square(near).mean() < (1 - _EXPLAINED) * np.square(any_two).mean()
    )
