"""Fits a linear model beside a trained model of rows, so that the user can judge its metrics."""

from typing import Any

import numpy as np

from sqlrec_runtime.families.base import Fitted, Training
from sqlrec_runtime.families.linear import fit_linear, most_rows, shared_linear, suits
from sqlrec_runtime.features.encoded import Encoded, Examples
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.recommending.encoded_rows import measure_examples
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.metadata import Baselines
from sqlrec_runtime.spec.models.validation_policy import validation_policy

_OUTLYING = 5.0  # Scaled numbers are clipped at this many standard deviations.
_SAMPLED_ROWS = 100_000  # The rows from which each column's mean and deviation are taken


def compare_with_linear(training: Training, fitted: Fitted, metrics: dict[str, Any]) -> Baselines:
    """Measures a linear model on the same validation rows, and emits the comparison.

    Returns its metrics under its title, or nothing if no linear model can be fitted or measured.
    """
    prepared = fitted.prepared
    names = validation_policy(training.settings).metric_names(training.label)
    examples = prepared.training
    held_out = prepared.validation
    encoder = prepared.encoder
    if not names or held_out is None:
        return {}
    if fitted.evicted:  # Eviction has renumbered the ids since the training rows were encoded.
        return {}
    if not suits(encoder, Objective(training.label)):
        return {}
    objective = Objective.plain(training.label, examples.targets.take(examples.rows))
    if encoder.numbers and not encoder.scalers:
        examples = examples._replace(rows=examples.rows[: most_rows(encoder, objective)])
        examples, held_out = _with_scaled_numbers(examples, held_out)
        linear = fit_linear(encoder, objective, examples)
    else:
        linear = shared_linear(prepared, objective, examples)
    linear_metrics = measure_examples(linear, held_out, names, quiet=True)
    name = names[0]
    value = metrics[name]
    linear_value = linear_metrics[name]
    if value is not None and linear_value is not None:
        emit(Notice(f"Validation {name} is {value:.4g}; a linear model gets {linear_value:.4g}."))
    return {"linear model": {name: linear_metrics[name] for name in names}}


def _with_scaled_numbers(*parts: Examples) -> list[Examples]:
    """Copies of the examples with their numbers standardized by those of the first, and NULL as 0.

    Trees take their numbers unscaled and with NULLs, which a linear model cannot.
    """
    batches = [part.data.take(part.rows) for part in parts]
    sample = np.ma.masked_invalid(batches[0].numbers[:_SAMPLED_ROWS].astype(np.float64))
    center = sample.mean(axis=0).filled(0)
    spread = sample.std(axis=0).filled(1) + 1e-30  # A constant column must not divide by 0.
    for batch in batches:
        scaled = np.nan_to_num((batch.numbers - center) / spread)
        batch.numbers[:] = scaled.clip(-_OUTLYING, _OUTLYING)
    return [
        Examples(Encoded.of(batch), part.targets.take(part.rows), np.arange(len(part.rows)))
        for batch, part in zip(batches, parts, strict=True)
    ]
