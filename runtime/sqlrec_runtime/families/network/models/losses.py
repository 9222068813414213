"""Computes the statement's loss on tensors, for training. metrics/losses.py has the same in NumPy.

A regression's targets arrive scaled: `spread` is the unit by which the labels were divided, and
`link` says whether the model's output is the value or its logarithm.
"""

from typing import Any

import keras
import tensorflow as tf

from sqlrec_runtime.metrics.objective import Objective

_KERAS_FUNCTIONS = {
    "MeanSquaredError": keras.losses.mean_squared_error,
    "MeanAbsoluteError": keras.losses.mean_absolute_error,
    "Huber": keras.losses.huber,
    "LogCosh": keras.losses.log_cosh,
    "MeanAbsolutePercentageError": keras.losses.mean_absolute_percentage_error,
    "MeanSquaredLogarithmicError": keras.losses.mean_squared_logarithmic_error,
    "Poisson": keras.losses.poisson,
}


class TensorObjective:
    """Adds `losses` on tensors to an Objective, and passes all its other attributes through.

    It is what an estimator has as `self.objective`.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def __getattr__(self, name: str) -> Any:
        # Going through vars() avoids endless recursion while a copy has no `_objective` yet.
        return getattr(vars(self).get("_objective"), name)

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Returns one loss for each row of the model's raw (batch, outputs)."""
        if self.label.task == "several":
            return self._summed(outputs, targets)
        name = self.loss_name
        if name not in _KERAS_FUNCTIONS:
            return _class_losses(name, outputs, targets, **self.arguments)
        link = "logit" if self.label.task == "binary" else self.link
        values = {"identity": tf.identity, "log": tf.exp, "logit": tf.sigmoid}[link](outputs)
        targets = tf.reshape(targets, (-1, self.label.size))
        if name == "MeanSquaredError":  # In the label's own units, the squares could overflow.
            return tf.reduce_mean(tf.square(values - targets), axis=1)
        losses = _KERAS_FUNCTIONS[name](
            targets * self.spread, values * self.spread, **self.arguments
        )
        return losses / self.in_label_units(1.0)

    def _summed(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Adds up the losses of several labels. A label that is NULL in a row adds nothing."""
        known = ~tf.math.is_nan(targets)
        targets = tf.where(known, targets, 0.0)
        weights = tf.cast(known, tf.float32)
        losses = [
            TensorObjective(part).losses(outputs[:, columns], targets[:, index]) * weights[:, index]
            for index, (part, columns) in enumerate(self.parts)
        ]
        return tf.add_n(losses)


def _class_losses(
    name: str, logits: tf.Tensor, targets: tf.Tensor, label_smoothing: float = 0, gamma: float = 0
) -> tf.Tensor:
    """Returns each row's hinge loss or cross-entropy. With `gamma`, the latter is the focal loss."""
    classes = logits.shape[1]
    if classes == 1:
        truth = tf.cast(targets, tf.float32)
        logits = logits[:, 0]
        margins = (2 * truth - 1) * logits
        smoothed = truth * (1 - label_smoothing) + label_smoothing / 2
        entropies = tf.nn.sigmoid_cross_entropy_with_logits(smoothed, logits)
    else:
        truth = tf.one_hot(tf.cast(targets, tf.int32), classes)
        # The true class's logit, less the largest of the others. Taking 1e9 off hides the true one.
        margins = tf.reduce_sum(truth * logits, axis=1) - tf.reduce_max(
            logits - 1e9 * truth, axis=1
        )
        smoothed = truth * (1 - label_smoothing) + label_smoothing / classes
        entropies = -tf.reduce_sum(smoothed * tf.nn.log_softmax(logits), axis=1)
    if name.endswith("Hinge"):
        return tf.nn.relu(1 - margins) ** (2 if name == "SquaredHinge" else 1)
    if not gamma:
        return entropies
    # The floor keeps the gradient of the power finite.
    return tf.maximum(1 - tf.exp(-entropies), 1e-12) ** gamma * entropies
