"""The estimator contract: a model that owns its loss, its predictions and its optimizers."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs
from sqlrec_runtime.families.network.models.losses import TensorObjective


class Mode(StrEnum):
    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "predict"


@dataclass(frozen=True)
class EstimatorSpec:
    """What `model_fn` returns.

    predictions  probabilities (binary: the positive class's) or values; or else give `logits`
    loss         one for each row, which the row's weight then scales, or one for the batch
    optimizer    a Keras optimizer for all of the estimator's variables
    optimizers   or (optimizer, variables) pairs. Other variables take the statement's optimizer.
    """

    mode: Mode | None = None
    predictions: tf.Tensor | None = None
    loss: tf.Tensor | None = None
    logits: tf.Tensor | None = None
    optimizer: keras.Optimizer | None = None
    optimizers: Sequence[tuple[keras.Optimizer, Sequence[keras.Variable]]] = ()


class Estimator(keras.layers.Layer):
    """Create layers and optimizers in the constructor, and none in `model_fn`."""

    # If true, a regression's labels come standardized, and predictions are scaled back.
    scales_labels: ClassVar[bool] = False
    # Set before the first call. `objective.losses(logits, labels)` is the statement's own loss.
    objective: TensorObjective

    def model_fn(
        self, features: ModelInputs, labels: tf.Tensor | None, mode: Mode
    ) -> EstimatorSpec:
        """`labels` is (batch,): floats, or of several classes their indexes. PREDICT has none."""
        raise NotImplementedError(f"{type(self).__name__} must define model_fn")
