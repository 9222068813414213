"""Warns of two faults in the training rows: a label with one class, and a feature that leaks it.

A feature leaks the label if it alone predicts the label almost perfectly. Such a column is usually
filled in only after the outcome is known.
"""

from collections.abc import Iterator

import numpy as np

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label, spelled
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.rules import is_first_stage_column

_SEARCHED_ROWS = 1_000_000  # The sample is taken from this many of the shuffled rows.
_SAMPLE = 2000  # The most rows that are examined for a leak
_LEAST_ROWS = 100  # With fewer, no leak is looked for.
_EXPLAINED = 0.97  # A column that explains this share of the label's variance is a leak.


def warn_of_one_class(label: Label, examples: Examples) -> None:
    """Warns of each label that has the same class in all training rows.

    That can happen although the label has several classes: held-out rows may have the others, and a
    warm start inherits them.
    """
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
    """Warns of each column that alone predicts a label, judging by a sample of the rows."""
    for index, part in enumerate(label.parts):
        targets = examples.targets.of_part(label, index)
        if targets.labels.ndim > 1:
            continue
        rows = examples.rows[:_SEARCHED_ROWS]
        rows = rows[~np.isnan(targets.labels[rows])]
        if part.task == "binary":  # Sample both classes, or a rare one might hardly occur.
            rows = np.concatenate(
                [rows[targets.labels[rows] == value][: _SAMPLE // 2] for value in (0, 1)]
            )
        rows = np.random.default_rng(0).permutation(rows[:_SAMPLE])
        if len(rows) < _LEAST_ROWS:
            continue
        leaks = (
            name
            for name, values, ordered in _columns(encoder, examples, rows)
            # The score of the model that supplies a ranker's candidates is meant to predict the
            # label, and is known whenever the ranker runs.
            if not is_first_stage_column(name)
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
    """Yields each single number and single id as its column, its values, and whether they are ordered."""
    batch = examples.data.take(rows)
    starts = np.cumsum([0, *encoder.number_widths])
    for number, start in zip(encoder.numbers, starts, strict=False):
        if number.size == 1:
            yield number.column, batch.numbers[:, start], True
    for field, values in zip(encoder.single, batch.ids.single.T, strict=True):
        yield field.feature.column, values, False


def _explains(values: np.ndarray, is_ordered: bool, labels: np.ndarray, label: Label) -> bool:
    """Whether rows that are neighbours by `values` differ far less in label than random rows do.

    The rows must come in a random order. Unordered values, which are ids, are neighbours only if
    equal.
    """
    order = np.argsort(values, kind="stable")
    alike = is_ordered | (np.diff(values[order]) == 0)
    neighbour_gaps = np.diff(labels[order])[alike]
    random_gaps = np.diff(labels)
    if label.task != "regression":
        neighbour_gaps = neighbour_gaps != 0
        random_gaps = random_gaps != 0
    # Ids that seldom repeat give too few neighbours to judge by.
    return (
        alike.mean() > 0.5
        and np.square(neighbour_gaps).mean() < (1 - _EXPLAINED) * np.square(random_gaps).mean()
    )
