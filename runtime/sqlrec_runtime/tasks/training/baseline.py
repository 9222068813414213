"""What a simple model gets on the same validation rows, so that a metric can be judged."""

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

_OUTLYING = 5.0  # Standard deviations


def compare_with_linear(training: Training, fitted: Fitted, metrics: dict[str, Any]) -> Baselines:
    prepared = fitted.prepared
    names = validation_policy(training.settings).metric_names(training.label)
    examples = prepared.training
    held_out = prepared.validation
    encoder = prepared.encoder
    # Eviction has renumbered the ids since the training rows were encoded.
    if (
        not names
        or held_out is None
        or fitted.evicted
        or not suits(encoder, Objective(training.label))
    ):
        return {}
    objective = Objective.plain(training.label, examples.targets.take(examples.rows))
    if encoder.numbers and not encoder.scalers:
        examples = examples._replace(rows=examples.rows[: most_rows(encoder, objective)])
        examples, held_out = _with_scaled_numbers(examples, held_out)
        linear = fit_linear(encoder, objective, examples)
    else:
        linear = shared_linear(prepared, objective, examples)
    of_linear = measure_examples(linear, held_out, names, quiet=True)
    name = names[0]
    if metrics[name] is not None and (theirs := of_linear[name]) is not None:
        emit(Notice(f"Validation {name} is {metrics[name]:.4g}; a linear model gets {theirs:.4g}."))
    return {"linear model": {name: of_linear[name] for name in names}}


def _with_scaled_numbers(*parts: Examples) -> list[Examples]:
    """Trees take their numbers as they come, NULLs included."""
    batches = [each.data.take(each.rows) for each in parts]
    known = np.ma.masked_invalid(batches[0].numbers[:100_000].astype(np.float64))
    center = known.mean(axis=0).filled(0)
    spread = known.std(axis=0).filled(1) + 1e-30
    for batch in batches:
        batch.numbers[:] = np.nan_to_num((batch.numbers - center) / spread).clip(
            -_OUTLYING, _OUTLYING
        )
    return [
        Examples(Encoded.of(batch), each.targets.take(each.rows), np.arange(len(each.rows)))
        for batch, each in zip(batches, parts, strict=True)
    ]
