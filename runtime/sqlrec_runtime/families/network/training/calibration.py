"""Calibrates a binary network after training, so that its probabilities are right on average.

The last steps leave the intercept off by their noise, and so does training on fewer negatives. The
correction is one number, the shift, which is added to every logit.
"""

import numpy as np

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.scoring.scorer import Scorer

_ROWS_OF_A_CLASS = 8192  # At most this many rows of each class are scored.
# A prior holds the shift near the expected one where the rows say little, as when they are separable.
_PRIOR_PRECISION = 1.0
# A warm start or a later online slice needs this many rows of each class. Fewer must not outvote what
# the model has seen before.
_LEAST_NEW_ROWS = 25
_MAX_CORRECTION = 10  # The search covers this much on each side of the expected shift.
_BISECTIONS = 32  # How often that range is halved


def fitted_shift(model: Scorer, examples: Examples, expected: float) -> float:
    """Returns the shift that fits the labels best, or `expected` if a class has too few rows."""
    data, targets, rows = examples[:3]
    classes = [rows[targets.labels[rows] == value] for value in (0, 1)]
    least_rows = 1 if model.encoder.run == 1 else _LEAST_NEW_ROWS
    if min(map(len, classes)) < least_rows:
        return expected
    samples = [each[:_ROWS_OF_A_CLASS] for each in classes]
    rows_per_sampled_row = [
        len(each) / len(sample) for each, sample in zip(classes, samples, strict=True)
    ]
    weights = np.repeat(rows_per_sampled_row, list(map(len, samples)))
    sample = np.concatenate(samples)
    if targets.weights is not None:
        weights *= targets.weights[sample] / targets.weights[rows].mean()
    logits = model.outputs(data, sample)[:, 0].astype(np.float64)
    labels = targets.labels[sample]
    # Bisect for the shift at which the slope of the penalized log loss is 0.
    low = expected - _MAX_CORRECTION
    high = expected + _MAX_CORRECTION
    for _ in range(_BISECTIONS):
        shift = (low + high) / 2
        probabilities = np.exp(-np.logaddexp(0, -logits - shift))
        slope = weights @ (probabilities - labels) + _PRIOR_PRECISION * (shift - expected)
        if slope > 0:
            high = shift
        else:
            low = shift
    return (low + high) / 2
