"""Computes the metrics of scored rows, such as AUC and RMSE, for validation and TO EVALUATE.

A metric that the rows leave undefined is NaN within this module, and `measure` reports it as None.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.metrics import groups as ranking
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.metrics import GROUPED, canonical_metric, cutoff, of_part


@dataclass(frozen=True)
class _Scored:
    """The labels and predictions of some rows, with the ways to apply a metric to them."""

    label: Label
    labels: np.ndarray  # Values, or the indexes of classes
    predictions: np.ndarray
    weights: np.ndarray | None
    raw_scores: np.ndarray

    @property
    def is_multiclass(self) -> bool:
        return self.label.task == "multiclass"

    @property
    def classes(self) -> np.ndarray:
        """Each row's predicted class."""
        return self.predictions.argmax(axis=1) if self.is_multiclass else self.predictions >= 0.5

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, axis=0, weights=self.weights).mean())

    def of_values(self, metric: Callable[..., float]) -> float:
        """Applies a regression metric.

        Classes count as their values if numeric, else as indexes.
        """
        if not self.is_multiclass:
            return metric(self.labels, self.predictions, sample_weight=self.weights)
        values = np.array(self.label.classes)
        values = values if values.dtype.kind in "if" else np.arange(len(values))
        return metric(
            values[self.labels.astype(int)], values[self.classes], sample_weight=self.weights
        )

    def of_classes(self, metric: Callable[..., float]) -> float:
        return metric(self.labels.astype(int), self.classes.astype(int), sample_weight=self.weights)

    def averaged(self, metric: Callable[..., float]) -> float:
        """Applies a metric of the positive class, or averages it over several classes."""
        average = "macro" if self.is_multiclass else "binary"
        return self.of_classes(partial(metric, average=average, zero_division=0))

    def count(self, predicted: bool, actual: bool) -> float:
        hits = (self.classes == predicted) & (self.labels == actual)
        return float(hits.sum() if self.weights is None else hits @ self.weights)


def _sklearn_metric(name: str) -> Callable[..., float]:
    """Imports a metric of scikit-learn. That takes a second, so the default metrics avoid it."""
    return getattr(import_module("sklearn.metrics"), name)


def _auc(labels: np.ndarray, scores: np.ndarray, sample_weight: np.ndarray | None) -> float:
    ties = np.unique(scores, return_inverse=True)[1]
    return _auc_of_ranks(labels, ties, 1.0 if sample_weight is None else sample_weight)


def _auc_of_ranks(labels: np.ndarray, ties: np.ndarray, weights: np.ndarray | float) -> float:
    """Returns the weighted AUC. `ties` holds the rank of each row's score among distinct scores."""
    positives = np.bincount(ties, weights * labels)
    negatives = np.bincount(ties, weights * (1 - labels))
    return positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum())


def _rmse(labels: np.ndarray, predicted: np.ndarray, sample_weight: np.ndarray | None) -> float:
    return np.sqrt(np.average(np.square(labels - predicted), axis=0, weights=sample_weight)).mean()


def _mse(labels: np.ndarray, predicted: np.ndarray, sample_weight: np.ndarray | None) -> float:
    return np.average(np.square(labels - predicted), axis=0, weights=sample_weight).mean()


def _mae(labels: np.ndarray, predicted: np.ndarray, sample_weight: np.ndarray | None) -> float:
    return np.average(np.abs(labels - predicted), axis=0, weights=sample_weight).mean()


def _r2(labels: np.ndarray, predicted: np.ndarray, sample_weight: np.ndarray | None) -> float:
    means = np.average(labels, axis=0, weights=sample_weight)
    residual = np.average(np.square(labels - predicted), axis=0, weights=sample_weight)
    variance = np.average(np.square(labels - means), axis=0, weights=sample_weight)
    return np.where(variance > 0, 1 - residual / variance, residual == 0).mean()


def _order_metric(scored: _Scored, metric: Callable[..., float]) -> float:
    """Applies a metric of the scores' order, such as AUC.

    For several classes, it is the mean over those present of each against the rest.
    """
    weights = scored.weights
    present = np.unique(scored.labels if weights is None else scored.labels[weights > 0])
    if len(present) < 2:
        return math.nan
    if not scored.is_multiclass:
        return scored.of_values(metric)
    against_rest = (
        metric(scored.labels == index, scored.predictions[:, int(index)], sample_weight=weights)
        for index in present
    )
    return float(np.mean(list(against_rest)))


def _true_class_probabilities(scored: _Scored) -> np.ndarray:
    """Returns the probability that each row gives to its true class."""
    if scored.is_multiclass:
        return scored.predictions[np.arange(len(scored.labels)), scored.labels.astype(int)]
    return np.where(scored.labels == 1, scored.predictions, 1 - scored.predictions)


def _msle(scored: _Scored) -> float:
    if scored.labels.min() < 0:
        return math.nan
    at_least_0 = replace(scored, predictions=np.maximum(scored.predictions, 0))
    return at_least_0.of_values(_sklearn_metric("mean_squared_log_error"))


_METRICS: dict[str, Callable[[_Scored], float]] = {
    "auc": lambda s: _order_metric(s, _auc),
    "pr_auc": lambda s: _order_metric(s, _sklearn_metric("average_precision_score")),
    "logloss": lambda s: s.mean(
        -np.log(np.maximum(_true_class_probabilities(s), np.finfo(float).eps))
    ),
    "calibration": lambda s: s.mean(s.predictions) / (s.mean(s.labels) or math.nan),
    "accuracy": lambda s: s.mean(s.classes == s.labels),
    "balanced_accuracy": lambda s: s.of_classes(_sklearn_metric("balanced_accuracy_score")),
    "top_5_accuracy": lambda s: s.mean(
        (s.predictions > _true_class_probabilities(s)[:, None]).sum(axis=1) < 5
    ),
    "error_rate": lambda s: s.mean(s.classes != s.labels),
    "precision": lambda s: s.averaged(_sklearn_metric("precision_score")),
    "recall": lambda s: s.averaged(_sklearn_metric("recall_score")),
    "f1": lambda s: s.averaged(_sklearn_metric("f1_score")),
    "jaccard": lambda s: s.averaged(_sklearn_metric("jaccard_score")),
    "kappa": lambda s: s.of_classes(_sklearn_metric("cohen_kappa_score")),
    "mcc": lambda s: s.of_classes(_sklearn_metric("matthews_corrcoef")),
    "hinge": lambda s: s.mean(np.maximum(0, 1 - (2 * s.labels - 1) * s.raw_scores[:, 0])),
    "true_positives": lambda s: s.count(predicted=True, actual=True),
    "true_negatives": lambda s: s.count(predicted=False, actual=False),
    "false_positives": lambda s: s.count(predicted=True, actual=False),
    "false_negatives": lambda s: s.count(predicted=False, actual=True),
    "rmse": lambda s: s.of_values(_rmse),
    "mse": lambda s: s.of_values(_mse),
    "mae": lambda s: s.of_values(_mae),
    "median_ae": lambda s: s.of_values(_sklearn_metric("median_absolute_error")),
    "mape": lambda s: s.of_values(_sklearn_metric("mean_absolute_percentage_error")),
    "mape_percent": lambda s: 100 * s.of_values(_sklearn_metric("mean_absolute_percentage_error")),
    "msle": _msle,
    "r2": lambda s: s.of_values(_r2) if np.ptp(s.labels) else math.nan,
    "explained_variance": lambda s: s.of_values(_sklearn_metric("explained_variance_score")),
}


def measure(
    objective: Objective,
    outputs: np.ndarray,
    targets: Targets,
    names: list[str],
    losses: np.ndarray | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Returns the loss, and then each metric under the name that it was asked for by.

    `losses` are the rows' losses, if they are known already. An undefined metric is None, with a
    warning unless `quiet`.
    """
    labels = targets.labels.astype(np.float64)
    losses = objective.row_losses(outputs, targets.labels) if losses is None else losses
    mean_loss = float(np.average(losses.astype(np.float64), weights=targets.weights))
    values: dict[str, Any] = {"loss": objective.in_label_units(mean_loss)}
    if objective.label.task == "several":
        values |= _measure_each_label(objective, outputs, targets, names)
    elif names:
        predictions = objective.predictions(outputs)
        raw_scores = objective.raw_scores(outputs)
        scored = _Scored(objective.label, labels, predictions, targets.weights, raw_scores)
        with warnings.catch_warnings(action="ignore"):
            values |= {name: float(_value(name, scored, targets)) for name in names}
    undefined = [name for name, value in values.items() if not math.isfinite(value)]
    if undefined and not quiet:
        cause = ": the label has only one value there" if not np.ptp(labels) else ""
        text = f"{' and '.join(undefined)} cannot be computed on the rows measured{cause}."
        emit(Notice(text, warning=True))
    return {name: None if name in undefined else value for name, value in values.items()}


def _measure_each_label(
    objective: Objective, outputs: np.ndarray, targets: Targets, names: list[str]
) -> dict[str, float]:
    """Returns the metrics of a model with several labels, each on the rows that have its label."""
    values = {}
    for index, (part, output_columns) in enumerate(objective.parts):
        # A name says which label it is for. This maps this label's names to their plain metrics.
        metrics = {name: metric for name in names if (metric := of_part(name, part.label))}
        label_targets = targets.of_label(index)
        rows = label_targets.labelled()
        measured = dict.fromkeys(metrics.values())
        if len(rows):
            measured = measure(
                part,
                outputs[rows, output_columns],
                label_targets.take(rows),
                list(measured),
                quiet=True,
            )
        for name, metric in metrics.items():
            value = measured[metric]
            values[name] = math.nan if value is None else value
    return values


def reweighable(
    name: str, objective: Objective, outputs: np.ndarray, targets: Targets, units: np.ndarray
) -> Callable[[np.ndarray], float]:
    """Returns the metric as a function of how often each unit counts, for the bootstrap.

    A unit is a row or a group of rows. `units` holds the number of each row's unit. The rows' own
    weights are not used.
    """
    labels = targets.labels.astype(np.float64)
    raw_scores = objective.raw_scores(outputs)
    scored = _Scored(
        objective.label, labels, objective.predictions(outputs), weights=None, raw_scores=raw_scores
    )
    canonical = canonical_metric(name)
    if canonical in GROUPED:
        return _by_group(name, scored, units).mean
    if canonical != "auc" or scored.is_multiclass:
        return lambda counts: _METRICS[canonical](replace(scored, weights=counts[units]))
    ties = np.unique(raw_scores[:, 0], return_inverse=True)[1]
    return lambda counts: _auc_of_ranks(labels, ties, counts[units])  # Without sorting again


def _value(name: str, scored: _Scored, targets: Targets) -> float:
    if canonical_metric(name) not in GROUPED:
        return _METRICS[canonical_metric(name)](scored)
    assert targets.groups is not None
    return _by_group(name, scored, targets.groups).mean()


def _by_group(name: str, scored: _Scored, groups: np.ndarray) -> ranking.Shares:
    ranked = ranking.Ranked(scored.labels, scored.raw_scores[:, 0], groups, scored.weights)
    canonical = canonical_metric(name)
    if canonical == "gauc":
        return ranked.group_auc()
    k = cutoff(name)
    return ranked.ndcg(k) if canonical == "ndcg@k" else ranked.recall(k)
