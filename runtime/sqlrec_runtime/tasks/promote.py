"""TO PROMOTE: is the candidate better than the alias's version, beyond the rows' own chance?"""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.positives import targets_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.metrics.rows import reweighable
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.scoring.datasets import examples_of, score_rows
from sqlrec_runtime.scoring.item_ranks import user_metrics
from sqlrec_runtime.spec.events import Finished
from sqlrec_runtime.spec.groups import statement_settings
from sqlrec_runtime.spec.metrics import METRICS, canonical_metric, promotion_metric
from sqlrec_runtime.spec.options import GroupOptions, PromoteOptions
from sqlrec_runtime.tasks.job import Job, open_model, task

_RESAMPLES = (200, 1000)
_RESAMPLED_ROWS = 50_000_000

# The metric, when each unit counts so many times
Reweighed = Callable[[np.ndarray], float]


@task
def promote(
    program: str,
    *,
    data: str,
    candidate: str,
    current: str | None,
    store: str,
    options: Mapping[str, Any],
) -> None:
    """Measure both models on `data`, and say whether the candidate should take the alias."""
    job, settings = Job(program), statement_settings("PROMOTE", PromoteOptions, options)
    group, dataset = (
        statement_settings("PROMOTE", GroupOptions, options).group,
        Dataset(job.folder / data),
    )
    _, model = open_model(store, candidate)
    label = model.objective.label
    name, metric, index = promotion_metric(label, settings.metric, group)
    targets = targets_of(dataset, label, model.encoder.features, None, group)
    own = targets.of_label(index) if label.task == "several" else targets
    rows = own.labelled()
    units = (
        np.arange(len(rows))
        if own.groups is None
        else np.unique(own.groups[rows], return_inverse=True)[1]
    )

    measures: list[Reweighed] = []
    for reference in filter(None, (candidate, current)):
        model = open_model(store, reference)[1] if measures else model
        if label.task == "retrieval":
            by_user = user_metrics(
                model, examples_of(model, dataset, targets, rows), [metric], 2**62
            )[metric]
            measures.append(partial(_weighted_mean, by_user))
        else:
            objective, outputs = model.objective.parts[index]
            scored = score_rows(model, dataset, targets, rows)[0][:, outputs]
            measures.append(reweighable(metric, objective, scored, own.take(rows), units))

    ones = np.ones(units.max() + 1)
    with warnings.catch_warnings(action="ignore"):
        values = [measure(ones) for measure in measures]
        if not np.isfinite(values).all():
            raise Error(
                f"{name} cannot be computed on these rows, so nothing was promoted. Select "
                "more, of both classes."
            )
        result = {"promoted": True, "metric": name, "candidate": values[0]}
        result |= dict.fromkeys(("current", "difference", "low", "high"))
        if current is not None:
            low, high = _interval(metric, measures, len(ones), len(rows))
            result |= {"promoted": low > settings.min_gain, "current": values[1]}
            result |= {"difference": _gain(metric, *values), "low": low, "high": high}
    emit(Finished(result))


def _weighted_mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float(np.average(values, weights=counts))


def _gain(metric: str, candidate: float, current: float) -> float:
    if canonical_metric(metric) == "calibration":
        return abs(current - 1) - abs(candidate - 1)
    return (
        current - candidate
        if METRICS[canonical_metric(metric)].lower_is_better
        else candidate - current
    )


def _interval(metric: str, measures: list[Reweighed], units: int, rows: int) -> tuple[float, float]:
    """The bootstrap's middle 95%. Both models are measured on each resample, so it is paired."""
    if units < 2:
        raise Error("An interval needs at least two rows, or two values of validation.group.")
    count, random, gains = (
        int(np.clip(_RESAMPLED_ROWS // rows, *_RESAMPLES)),
        np.random.default_rng(0),
        [],
    )
    meter = Meter("Resampling", count * rows)
    for _ in range(count):
        counts = np.bincount(random.integers(units, size=units), minlength=units).astype(np.float64)
        gains.append(_gain(metric, *(measure(counts) for measure in measures)))
        meter.advance(rows)
    low, high = np.nanquantile(gains, [0.025, 0.975])
    return float(low), float(high)
