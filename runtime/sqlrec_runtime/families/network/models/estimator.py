"""The estimator contract: a model that defines its own loss, predictions and optimizers.

A user's own model may subclass `Estimator` in place of keras.Model, in the style of TensorFlow 1's
estimators. network.py calls its `model_fn` for training, evaluation and prediction.
"""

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
    """The base class of a model that is defined by a `model_fn`.

    Create layers and optimizers in the constructor, and none in `model_fn`.
    """

    # If true, a regression's labels come standardized, and predictions are scaled back.
    scales_labels: ClassVar[bool] = False
    # Set before the first call. `objective.losses(logits, labels)` is the statement's own loss.
    objective: TensorObjective

    def model_fn(
        self, features: ModelInputs, labels: tf.Tensor | None, mode: Mode
    ) -> EstimatorSpec:
        """Runs the model on one batch.

        `labels` is (batch,): floats, or the classes' indexes if there are more than two. In PREDICT
        mode it is None.
        """
        raise NotImplementedError(f"{type(self).__name__} must define model_fn")
