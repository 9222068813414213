"""Computes the metrics. One that the rows leave undefined is None."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import metrics

from sqlrec_runtime.features.labels import Targets
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metrics import canonical_metric
from sqlrec_runtime.training.objective import Objective


@dataclass(frozen=True)
class _Scored:
    labels: np.ndarray
    predictions: np.ndarray
    weights: np.ndarray | None

    @property
    def is_multiclass(self) -> bool:
        return self.predictions.ndim == 2

    @property
    def classes(self) -> np.ndarray:
        return self.predictions.argmax(axis=1) if self.is_multiclass else self.predictions >= 0.5

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def of_values(self, metric: Callable[..., float]) -> float:
        return metric(self.labels, self.predictions, sample_weight=self.weights)

    def of_classes(self, metric: Callable[..., float]) -> float:
        labels, classes = self.labels.astype(int), self.classes.astype(int)
        average = "macro" if self.is_multiclass else "binary"
        return metric(labels, classes, average=average, sample_weight=self.weights, zero_division=0)


def _ranking(scored: _Scored, metric: Callable[..., float]) -> float:
    """For several classes, the mean over those present of each against the rest."""
    present = np.unique(
        scored.labels if scored.weights is None else scored.labels[scored.weights > 0]
    )
    if len(present) < 2:
        return math.nan
    if not scored.is_multiclass:
        return scored.of_values(metric)
    against_rest = (
        _Scored(scored.labels == index, scored.predictions[:, int(index)], scored.weights)
        for index in present
    )
    return float(np.mean([each.of_values(metric) for each in against_rest]))


def _logloss(scored: _Scored) -> float:
    probabilities = scored.predictions
    if scored.is_multiclass:
        of_label = probabilities[np.arange(len(probabilities)), scored.labels.astype(int)]
    else:
        of_label = np.where(scored.labels == 1, probabilities, 1 - probabilities)
    return scored.mean(-np.log(np.maximum(of_label, np.finfo(float).eps)))


_METRICS: dict[str, Callable[[_Scored], float]] = {
    "auc": lambda scored: _ranking(scored, metrics.roc_auc_score),
    "pr_auc": lambda scored: _ranking(scored, metrics.average_precision_score),
    "logloss": _logloss,
    "calibration": lambda s: s.mean(s.predictions) / (s.mean(s.labels) or math.nan),
    "accuracy": lambda scored: scored.mean(scored.classes == scored.labels),
    "precision": lambda scored: scored.of_classes(metrics.precision_score),
    "recall": lambda scored: scored.of_classes(metrics.recall_score),
    "f1": lambda scored: scored.of_classes(metrics.f1_score),
    "rmse": lambda scored: scored.of_values(metrics.root_mean_squared_error),
    "mae": lambda scored: scored.of_values(metrics.mean_absolute_error),
    "r2": lambda s: s.of_values(metrics.r2_score) if np.ptp(s.labels) else math.nan,
}


def measure(
    objective: Objective, outputs: np.ndarray, targets: Targets, names: list[str]
) -> dict[str, Any]:
    """The loss, then each metric under the name that it was asked for by."""
    labels = targets.labels.astype(np.float64)
    scored = _Scored(labels, objective.predictions(outputs), targets.weights)
    values = {"loss": objective.in_label_units(objective.mean_loss(outputs, targets))}
    with warnings.catch_warnings(action="ignore"):
        values |= {name: float(_METRICS[canonical_metric(name)](scored)) for name in names}
    if undefined := [name for name, value in values.items() if not math.isfinite(value)]:
        cause = ": the label has only one value there" if not np.ptp(labels) else ""
        text = f"{' and '.join(undefined)} cannot be computed on the rows measured{cause}."
        emit(Notice(text, warning=True))
    return {name: None if name in undefined else value for name, value in values.items()}
