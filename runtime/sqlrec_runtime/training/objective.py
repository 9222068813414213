"""What the task adds to a model's outputs: a loss, and their meaning as predictions."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from sqlrec_runtime.features.labels import Targets
from sqlrec_runtime.spec.columns import Label


@dataclass(frozen=True)
class Objective:
    """A regression trains on (label - center) / spread, so that its units do not matter."""

    label: Label
    center: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, label: Label, training: Targets) -> "Objective":
        if label.task != "regression":
            return cls(label)
        center = np.average(training.labels, weights=training.weights)
        spread = np.sqrt(np.average(np.square(training.labels - center), weights=training.weights))
        return cls(label, float(center), float(spread) or 1.0)

    def prior(self, training: Targets) -> np.ndarray:
        """The best outputs that ignore the features, for the bias to start from."""
        if self.label.task == "regression":
            return np.zeros(1)
        classes = len(self.label.classes)
        shares = np.bincount(training.labels.astype(np.int32), training.weights, classes)
        logs = np.log(shares / shares.sum() + 0.5 / len(training.labels))
        return logs if self.label.task == "multiclass" else logs[1:] - logs[0]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.center) / self.spread).astype(np.float32)

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """One loss for each row."""
        if self.label.task == "multiclass":
            classes = tf.cast(targets, tf.int32)
            return tf.nn.sparse_softmax_cross_entropy_with_logits(classes, outputs)
        if self.label.task == "binary":
            return tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs[:, 0])
        return tf.square(outputs[:, 0] - targets)

    def mean_loss(self, outputs: np.ndarray, targets: Targets) -> float:
        losses = self.losses(tf.constant(outputs), tf.constant(self.targets(targets.labels)))
        return float(np.average(losses.numpy().astype(np.float64), weights=targets.weights))

    def in_label_units(self, loss: float) -> float:
        return loss * self.spread * self.spread

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Values, the positive class's probability, or a column of probabilities for each class."""
        values = outputs.astype(np.float64)
        if self.label.task == "regression":
            return values[:, 0] * self.spread + self.center
        if self.label.task == "binary":
            return np.exp(-np.logaddexp(0, -values[:, 0]))
        return np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
