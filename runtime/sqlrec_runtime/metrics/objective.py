"""A label's objective: the loss that a model minimizes, and what its raw outputs mean.

A model gives *outputs* of the shape (rows, outputs), in the units that training sees. *Raw scores*
are those in the label's own units: logits, or a regression's values before the link is undone.
*Predictions* are what users get: probabilities or values.

A *link* is the function of a prediction that the model outputs, such as its logarithm.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.errors import Error
from sqlrec_runtime.metrics.losses import VALUE_LOSSES, class_losses
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.losses import LOSSES, LossOptions, default_loss

Link = Literal["identity", "log", "logit"]


@dataclass
class Objective:
    """The loss and the scale of one label.

    A regression trains on (label - center) / spread, so that its units do not matter.
    """

    label: Label
    center: float = 0.0
    spread: float = 1.0
    link: Link = "identity"  # A regression's output is this function of its prediction.
    loss: str | None = None  # None means the task's default.
    arguments: dict[str, float] = field(default_factory=dict)  # The loss.* options
    shift: float = 0.0  # Added to a binary label's logit, except in training

    @property
    def parts(self) -> list[tuple["Objective", slice]]:
        """Each label's own objective, with the slice of the outputs that belongs to it."""
        return [(self, slice(None))]

    @classmethod
    def fit(
        cls, label: Label, training: Targets, settings: TrainSettings, scaled: bool
    ) -> "Objective":
        """Returns the objective that the options ask for.

        If `scaled`, a regression's label is standardized. Under a loss of relative errors it is
        instead divided by its mean, and the model outputs a logarithm.

        Raises an Error if a label is negative and the loss cannot take that.
        """
        arguments = settings.group(LossOptions).model_dump()
        unscaled = cls(label, loss=settings.loss, arguments=arguments)
        if label.task != "regression" or not scaled:
            return unscaled
        plain = cls.plain(label, training)
        if settings.loss and LOSSES[settings.loss].is_relative:
            if training.labels.min() < 0:
                raise Error(
                    f"{settings.loss} needs labels of 0 or more. Choose another model.loss."
                )
            return replace(unscaled, center=0.0, spread=plain.center or 1.0, link="log")
        return replace(unscaled, center=plain.center, spread=plain.spread)

    @classmethod
    def plain(cls, label: Label, training: Targets) -> "Objective":
        """Returns the objective under the default loss, with a regression's label standardized."""
        if label.task != "regression":
            return cls(label)
        center = float(np.average(training.labels, axis=0, weights=training.weights).mean())
        squares = np.average(
            np.square(training.labels - center), axis=0, weights=training.weights
        ).mean()
        return cls(label, center, float(np.sqrt(squares)) or 1.0)

    def prior(self, training: Targets) -> np.ndarray:
        """Returns the best outputs that ignore the features, for the bias to start from."""
        if self.label.task == "retrieval":
            return np.zeros(1)
        if self.label.task == "regression":
            means = np.average(self.targets(training.labels), axis=0, weights=training.weights)
            # Under a link the output starts at 0, which after `fit` stands for the labels' mean.
            return np.reshape(means * (self.link == "identity"), self.label.size)
        classes = len(self.label.classes)
        shares = np.bincount(training.labels.astype(np.int32), training.weights, classes)
        # Half a row is added to each class, so that an absent one has a finite logit.
        logs = np.log(shares / shares.sum() + 0.5 / len(training.labels))
        return logs if self.label.task == "multiclass" else logs[1:] - logs[0]

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Returns the labels in the units that training sees."""
        return ((labels - self.center) / self.spread).astype(np.float32)

    def row_losses(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns one loss for each row, in the units that training sees."""
        name = self.loss_name
        values = outputs.astype(np.float64) + self.shift
        targets = (labels - self.center) / self.spread
        with np.errstate(all="ignore"):
            if name not in VALUE_LOSSES:
                return class_losses(name, values, targets, **self.arguments)
            values = self._unlinked(values)
            targets = targets.reshape(-1, self.label.size)
            if name == "MeanSquaredError":  # In the label's units, the square could overflow.
                return VALUE_LOSSES[name](targets, values, **self.arguments).mean(axis=1)
            spread = self.spread
            losses = VALUE_LOSSES[name](targets * spread, values * spread, **self.arguments)
        return losses.mean(axis=1) / self.in_label_units(1.0)

    def in_label_units(self, loss: float) -> float:
        """Converts a loss from the units that training sees into the label's."""
        percent = 100 if self.loss == "MeanAbsolutePercentageError" else 1
        return loss * percent * self.spread ** LOSSES[self.loss_name].power

    def raw_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Returns logits, or a regression's values.

        The link is not undone, so under the log link they are the values' logarithms.
        """
        values = outputs.astype(np.float64) + self.shift
        if self.link == "log":
            return values + np.log(self.spread)
        return values * self.spread + self.center

    def in_units_of(self, other: "Objective", outputs: np.ndarray) -> np.ndarray:
        """Returns the outputs that mean the same under `other`, which has no shift and no link."""
        return (self.raw_scores(outputs) - other.center) / other.spread

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Returns a value, or the positive class's probability, for each row.

        For several classes or a vector label, it returns a column for each.
        """
        values = self.raw_scores(outputs)
        if self.label.task == "multiclass":
            return np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
        values = self._unlinked(values)
        return values[:, 0] if self.label.outputs == 1 else values

    @property
    def loss_name(self) -> str:
        return self.loss or default_loss(self.label.task)

    def _unlinked(self, values: np.ndarray) -> np.ndarray:
        """Applies the inverse of the link: a sigmoid, an exponential, or nothing."""
        if self.label.task == "binary" or self.link == "logit":
            return np.exp(-np.logaddexp(0, -values))
        return np.exp(values) if self.link == "log" else values
