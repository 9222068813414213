"""The premade estimators of TensorFlow 1, whose names SQLFlow scripts use.

Each class serves as both the Classifier and the Regressor of its name, such as DNNClassifier.
The combined one is Wide & Deep (Cheng et al., 2016, arXiv:1606.07792).
"""

from collections.abc import Sequence

import tensorflow as tf

from sqlrec_runtime.families.network.models.estimator import Estimator, EstimatorSpec, Mode
from sqlrec_runtime.families.network.models.inputs import ModelInputs
from sqlrec_runtime.families.network.models.layers import MLP, flatten_inputs, output_layer


class Linear(Estimator):
    """logit = b + Σ w_i x_i"""

    scales_labels = True

    def __init__(self, outputs: int) -> None:
        super().__init__()

    def logits(self, features: ModelInputs, training: bool) -> tf.Tensor:
        return features["linear"]

    def model_fn(
        self, features: ModelInputs, labels: tf.Tensor | None, mode: Mode
    ) -> EstimatorSpec:
        logits = self.logits(features, training=mode is Mode.TRAIN)
        loss = None if labels is None else self.objective.losses(logits, labels)
        return EstimatorSpec(mode, logits=logits, loss=loss)


class DNN(Linear):
    """logit = b + MLP(embeddings, numbers). Its columns have no first-order weights."""

    def __init__(
        self,
        outputs: int,
        hidden_units: Sequence[int],
        activation_fn: str,
        batch_norm: bool,
        dropout: float,
    ) -> None:
        super().__init__(outputs)
        self.deep = MLP(hidden_units, activation_fn, batch_norm, dropout)
        self.head = output_layer(outputs)

    def logits(self, features: ModelInputs, training: bool) -> tf.Tensor:
        flat = flatten_inputs(features["embeddings"], features["numbers"])
        return features["linear"] + self.head(self.deep(flat, training=training))


class DNNLinearCombined(DNN):
    """logit = b + Σ w_i x_i over the linear columns + MLP(the deep columns)"""

    def __init__(
        self,
        outputs: int,
        dnn_hidden_units: Sequence[int],
        dnn_activation_fn: str,
        batch_norm: bool,
        dnn_dropout: float,
    ) -> None:
        super().__init__(outputs, dnn_hidden_units, dnn_activation_fn, batch_norm, dnn_dropout)
