"""Makes the probabilities right on average, also after training on fewer negatives."""

import numpy as np

from sqlrec_runtime.features.encoded import Examples
from sqlrec_runtime.scoring.scorer import Scorer

_ROWS_OF_A_CLASS = 8192
_PRIOR_PRECISION = 1.0  # Holds the shift where the rows say little, as when they are separable
_LEAST_NEW_ROWS = 25  # Of each class. Fewer must not outvote all that a model has seen before.


def fitted_shift(model: Scorer, examples: Examples, expected: float) -> float:
    """The intercept that suits the rows best. The last steps leave it off by their noise."""
    data, targets, rows = examples[:3]
    classes = [rows[targets.labels[rows] == value] for value in (0, 1)]
    if min(map(len, classes)) < (1 if model.encoder.run == 1 else _LEAST_NEW_ROWS):
        return expected
    samples = [each[:_ROWS_OF_A_CLASS] for each in classes]
    shares = [len(each) / len(sample) for each, sample in zip(classes, samples, strict=True)]
    weights = np.repeat(shares, list(map(len, samples)))
    sample = np.concatenate(samples)
    if targets.weights is not None:
        weights *= targets.weights[sample] / targets.weights[rows].mean()
    logits = model.outputs(data, sample)[:, 0].astype(np.float64)
    labels = targets.labels[sample]
    low = expected - 10
    high = expected + 10
    for _ in range(32):
        shift = (low + high) / 2
        chances = np.exp(-np.logaddexp(0, -logits - shift))
        slope = weights @ (chances - labels) + _PRIOR_PRECISION * (shift - expected)
        low, high = (low, shift) if slope > 0 else (shift, high)
    return (low + high) / 2
