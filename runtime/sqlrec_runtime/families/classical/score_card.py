"""Fits, saves and loads a score card: a logistic regression on each bin's weight of evidence.

Every feature is cut into bins. A bin's weight of evidence is the log of its odds over the overall
odds. The fitted card is a linear model, and its report shows each bin's share of the log odds as
points.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pyarrow as pa

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.base import Fitted, RowFamily, Training
from sqlrec_runtime.families.linear import Linear
from sqlrec_runtime.features.encoded import Batch
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import NULL
from sqlrec_runtime.features.kinds.bins import NumberBuckets
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.features.preparing import Prepared
from sqlrec_runtime.features.saving import Chunks
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Calendar
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

# Points are _OFFSET + _FACTOR * log odds: 600 at odds of 20 to 1, and 20 more for each doubling.
_FACTOR = 20 / math.log(2)
_OFFSET = 600 - _FACTOR * math.log(20)
# The lowest value of each part of a date, for naming its bins
_FIRST_VALUES = {"weekday": 1, "hour": 0, "day": 1, "month": 1}


class Card(Linear):
    """Scores rows. A bin's weight is its evidence, times its column's coefficient."""

    def extra_output(self, outputs: np.ndarray) -> np.ndarray:
        """Converts log odds into points."""
        return _OFFSET + _FACTOR * outputs[:, 0].astype(np.float64)


@dataclass(frozen=True)
class _Column:
    """The bins of one field in the training rows.

    Entry i says that row `rows[i]` is in bin `bins[i]`. A list has several entries for a row, each
    with a share.
    """

    field: Field
    rows: np.ndarray
    bins: np.ndarray
    shares: np.ndarray | float = 1.0

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """Returns, for each bin, the sum of the weights of its rows."""
        return np.bincount(self.bins, weights[self.rows], self.field.indexer.size)

    def evidence(self, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
        """Returns ln(each bin's odds / the overall odds).

        A bin that lacks one class gets half a row of each, and an empty bin gets 0.
        """
        yes = self.totals(positives)
        no = self.totals(negatives)
        half = (yes * no == 0) * (positives + negatives).mean() / 2
        log_ratios = np.log((yes + half) / (no + half) * negatives.sum() / positives.sum())
        return np.where(yes + no > 0, log_ratios, 0.0)


class ScoreCard(RowFamily):
    def fit(self, training: Training, prepared: Prepared, refit_schedule: Any = None) -> Fitted:
        from sklearn.linear_model import LogisticRegression

        examples = prepared.training
        targets = examples.targets.take(examples.rows)
        count = len(examples.rows)
        weights = np.ones(count) if targets.weights is None else targets.weights
        positives = weights * targets.labels
        negatives = weights * (1 - targets.labels)
        if not (positives.any() and negatives.any()):
            raise Error(
                "The training rows have only one outcome. Select both, or change the split."
            )
        emit(Started("Training"))
        columns = list(_columns(prepared.encoder, examples.data.take(examples.rows)))
        evidence = [column.evidence(positives, negatives) for column in columns]
        inputs = [
            np.bincount(column.rows, bin_evidence[column.bins] * column.shares, count)
            for column, bin_evidence in zip(columns, evidence, strict=True)
        ]
        regression = LogisticRegression(max_iter=1000)
        regression.fit(np.column_stack(inputs), targets.labels, weights)

        card = Card.zeros(prepared.encoder, Objective(training.label))
        parts = []
        bias = regression.intercept_[0]
        card.weights[0] = bias
        # In the report, the constant is split equally among the columns that are not lists.
        base = _OFFSET + _FACTOR * bias
        singles = len(prepared.encoder.single)
        for column, bin_evidence, slope in zip(columns, evidence, regression.coef_[0], strict=True):
            card.of_field(column.field)[:, 0] = slope * bin_evidence
            points = _FACTOR * slope * bin_evidence + (
                0 if column.field.is_pooled else base / singles
            )
            parts.append(_card_rows(column, np.ones(count), bin_evidence, points))
        if not singles:
            constant = {"column": None, "bin": "(every row)", "rows": count, "points": base}
            parts.append(pa.Table.from_pylist([constant], parts[0].schema))
        steps = int(regression.n_iter_[0])
        return Fitted(card, prepared, count, steps, report=pa.concat_tables(parts))

    def save_model(self, upload: Upload, fitted: Fitted) -> None:
        add_array(upload, "weights.npy", cast(Card, fitted.scorer).weights)

    def load_model(
        self, stored: StoredModel, encoder: Encoder, objective: Objective, chunks: Chunks
    ) -> Card:
        return Card(encoder, objective, map_array(stored, "weights.npy"))


def _columns(encoder: Encoder, batch: Batch) -> Iterator[_Column]:
    rows = np.arange(len(batch.numbers))
    for field, bins in zip(encoder.single, batch.ids.single.T, strict=True):
        yield _Column(field, rows, bins)
    for position, field in enumerate(encoder.pooled):
        lists = batch.ids.of_pooled([position])
        yield _Column(field, np.repeat(rows, lists.lengths[:, 0]), lists.items, lists.weights)


def _card_rows(
    column: _Column, ones: np.ndarray, evidence: np.ndarray, points: np.ndarray
) -> pa.Table:
    """Returns the report's rows for one column: the bins that training met, with NULL last."""
    rows = column.totals(ones).astype(np.int64)
    seen_bins = np.flatnonzero(rows)
    seen_bins = seen_bins[np.argsort(seen_bins == NULL, kind="stable")]
    return pa.table(
        {
            "column": pa.array([column.field.feature.column] * len(seen_bins), pa.string()),
            "bin": pa.array(_bin_names(column.field, seen_bins.tolist()), pa.string()),
            "rows": rows[seen_bins],
            "woe": evidence[seen_bins],
            "points": points[seen_bins],
        }
    )


def _bin_names(field: Field, indexes: list[int]) -> list[str | None]:
    indexer = field.indexer
    category = field.feature.category
    ranges = []
    if isinstance(indexer, NumberBuckets):
        ends = pairwise([-math.inf, *indexer.boundaries, math.inf])
        ranges = [f"[{low:.10g}, {high:.10g})" for low, high in ends]

    def name(index: int) -> str:
        if indexer.first_shared <= index < indexer.fixed:
            return "(other)"
        if isinstance(indexer, Vocabulary):
            return indexer.admitted.texts[index - indexer.fixed].as_py()
        if ranges:
            position, bin_number = divmod(index - 1, len(ranges))
            prefix = f"number {position + 1}: " if category.pooled else ""
            return prefix + ranges[bin_number]
        if isinstance(category, Calendar):
            return f"{category.part} {index - 1 + _FIRST_VALUES[category.part]}"
        return f"bucket {index - 1}"

    return [None if index == NULL else name(index) for index in indexes]
