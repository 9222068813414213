"""Each loss in NumPy, for measuring. A network trains on the same losses in TensorFlow.

Every function returns its losses unreduced, so that the caller can weigh the rows.
"""

from collections.abc import Callable

import numpy as np

_EPSILON = 1e-7  # The same as in Keras


def _huber(truth: np.ndarray, values: np.ndarray, delta: float = 1.0) -> np.ndarray:
    errors = np.abs(values - truth)
    return np.where(errors <= delta, errors**2 / 2, delta * (errors - delta / 2))


def _log1p(values: np.ndarray) -> np.ndarray:
    return np.log1p(np.maximum(values, _EPSILON))


# The regression losses, as functions of the truth y and the predicted values p
VALUE_LOSSES: dict[str, Callable[..., np.ndarray]] = {
    "MeanSquaredError": lambda y, p: np.square(p - y),
    "MeanAbsoluteError": lambda y, p: np.abs(p - y),
    "Huber": _huber,
    "LogCosh": lambda y, p: np.logaddexp(p - y, y - p) - np.log(2),
    "MeanAbsolutePercentageError": lambda y, p: (
        100 * np.abs(p - y) / np.maximum(np.abs(y), _EPSILON)
    ),
    "MeanSquaredLogarithmicError": lambda y, p: np.square(_log1p(p) - _log1p(y)),
    "Poisson": lambda y, p: p - y * np.log(p + _EPSILON),
}


def class_losses(
    name: str, logits: np.ndarray, truth: np.ndarray, label_smoothing: float = 0, gamma: float = 0
) -> np.ndarray:
    """Returns each row's hinge loss or cross-entropy. A `gamma` above 0 gives the focal loss.

    `logits` has the shape (rows, classes), and `truth` holds the index of each row's class.
    """
    if logits.shape[1] == 1:  # One logit stands for two classes, of which the first has logit 0.
        logits = np.column_stack([np.zeros(len(logits)), logits])
    true_cells = np.arange(len(logits)), truth.astype(np.intp)
    true_logits = logits[true_cells]
    if name.endswith("Hinge"):
        rival_logits = logits.copy()
        rival_logits[true_cells] = -np.inf
        return np.maximum(1 - true_logits + rival_logits.max(axis=1), 0) ** (
            2 if name == "SquaredHinge" else 1
        )
    top = logits.max(axis=1)
    entropies = top + np.log(np.exp(logits - top[:, None]).sum(axis=1))
    entropies -= (1 - label_smoothing) * true_logits + label_smoothing * logits.mean(axis=1)
    return np.maximum(-np.expm1(-entropies), 1e-12) ** gamma * entropies
