"""What the task adds to a model's outputs: a loss, and their meaning as predictions."""

from dataclasses import dataclass, field
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.losses import LOSSES, LossOptions, default_loss
from sqlrec_runtime.spec.settings import TrainSettings

Link = Literal["identity", "log", "logit"]

_KERAS_FUNCTIONS = {
    "MeanSquaredError": keras.losses.mean_squared_error,
    "MeanAbsoluteError": keras.losses.mean_absolute_error,
    "Huber": keras.losses.huber,
    "LogCosh": keras.losses.log_cosh,
    "MeanAbsolutePercentageError": keras.losses.mean_absolute_percentage_error,
    "MeanSquaredLogarithmicError": keras.losses.mean_squared_logarithmic_error,
    "Poisson": keras.losses.poisson,
}


@dataclass
class Objective:
    """A regression trains on (label - center) / spread, so that its units do not matter."""

    label: Label
    center: float = 0.0
    spread: float = 1.0
    link: Link = "identity"  # A regression's output is this function of its prediction.
    loss: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    shift: float = 0.0  # Added to a binary label's logit, except in training

    @property
    def parts(self) -> list[tuple["Objective", slice]]:
        """Each label's own objective, and its outputs."""
        return [(self, slice(None))]

    @classmethod
    def fit(
        cls, label: Label, training: Targets, settings: TrainSettings, scaled: bool
    ) -> "Objective":
        chosen = {"loss": settings.loss, "arguments": settings.group(LossOptions).model_dump()}
        if label.task != "regression" or not scaled:
            return cls(label, **chosen)  # type: ignore[arg-type]
        center = float(np.average(training.labels, 0, training.weights).mean())
        if settings.loss and LOSSES[settings.loss].is_relative:
            if training.labels.min() < 0:
                raise Error(
                    f"{settings.loss} needs labels of 0 or more. Choose another model.loss."
                )
            return cls(label, 0.0, center or 1.0, "log", **chosen)  # type: ignore[arg-type]
        squares = np.average(np.square(training.labels - center), 0, training.weights).mean()
        return cls(label, center, float(np.sqrt(squares)) or 1.0, **chosen)  # type: ignore[arg-type]

    def prior(self, training: Targets) -> np.ndarray:
        """The best outputs that ignore the features, for the bias to start from."""
        if self.label.task == "retrieval":
            return np.zeros(1)
        if self.label.task == "regression":
            means = np.average(self.targets(training.labels), 0, training.weights)
            return np.reshape(means * (self.link == "identity"), self.label.size)
        classes = len(self.label.classes)
        shares = np.bincount(training.labels.astype(np.int32), training.weights, classes)
        logs = np.log(shares / shares.sum() + 0.5 / len(training.labels))
        return logs if self.label.task == "multiclass" else logs[1:] - logs[0]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.center) / self.spread).astype(np.float32)

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """One loss for each row."""
        name = self._loss_name
        if name not in _KERAS_FUNCTIONS:
            return _class_losses(name, outputs, targets, **self.arguments)
        link = "logit" if self.label.task == "binary" else self.link
        values = {"identity": tf.identity, "log": tf.exp, "logit": tf.sigmoid}[link](outputs)
        targets = tf.reshape(targets, (-1, self.label.size))
        if name == "MeanSquaredError":  # The same without units, in which it could overflow
            return tf.reduce_mean(tf.square(values - targets), axis=1)
        losses = _KERAS_FUNCTIONS[name](
            targets * self.spread, values * self.spread, **self.arguments
        )
        return losses / self.in_label_units(1.0)

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.losses(
            tf.constant(outputs + np.float32(self.shift)), tf.constant(self.targets(labels))
        ).numpy()

    def in_label_units(self, loss: float) -> float:
        percent = 100 if self.loss == "MeanAbsolutePercentageError" else 1
        return loss * percent * self.spread ** LOSSES[self._loss_name].power

    def raw_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Logits, or a regression's values, or under a link what it makes of them."""
        values = outputs.astype(np.float64) + self.shift
        return (
            values + np.log(self.spread)
            if self.link == "log"
            else values * self.spread + self.center
        )

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Values or the positive class's probability; for classes or a vector, a column each."""
        values = self.raw_scores(outputs)
        if self.label.task == "multiclass":
            return np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
        if self.label.task == "binary" or self.link == "logit":
            values = np.exp(-np.logaddexp(0, -values))
        elif self.link == "log":
            values = np.exp(values)
        return values[:, 0] if self.label.size == 1 else values

    @property
    def _loss_name(self) -> str:
        return self.loss or default_loss(self.label.task)


def _class_losses(
    name: str, logits: tf.Tensor, targets: tf.Tensor, label_smoothing: float = 0, gamma: float = 0
) -> tf.Tensor:
    classes = logits.shape[1]
    if classes == 1:
        truth, logits = tf.cast(targets, tf.float32), logits[:, 0]
        margins = (2 * truth - 1) * logits
        smoothed = truth * (1 - label_smoothing) + label_smoothing / 2
        entropies = tf.nn.sigmoid_cross_entropy_with_logits(smoothed, logits)
    else:
        truth = tf.one_hot(tf.cast(targets, tf.int32), classes)
        margins = tf.reduce_sum(truth * logits, 1) - tf.reduce_max(logits - 1e9 * truth, 1)
        smoothed = truth * (1 - label_smoothing) + label_smoothing / classes
        entropies = -tf.reduce_sum(smoothed * tf.nn.log_softmax(logits), 1)
    if name.endswith("Hinge"):
        return tf.nn.relu(1 - margins) ** (2 if name == "SquaredHinge" else 1)
    return tf.maximum(1 - tf.exp(-entropies), 1e-12) ** gamma * entropies if gamma else entropies
