"""Two towers, trained on in-batch negatives that are corrected for popularity (Yi et al., 2019).

One tower turns a row's user columns into a vector, and the other its item columns. Their dot
product is the score, so the items' vectors can be computed ahead and searched.
"""

from typing import Unpack

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.estimator import Estimator, EstimatorSpec, Mode
from sqlrec_runtime.families.network.models.inputs import ModelInputs, Shapes
from sqlrec_runtime.families.network.models.layers import (
    MLP,
    MLPOptions,
    flatten_inputs,
)


class Tower(keras.layers.Layer):
    """Turns one side's columns into a vector: the sum of their embeddings, plus a correction.

    The correction is a linear layer over the numbers or, with hidden units, a network over all
    inputs.
    """

    def __init__(self, **mlp: Unpack[MLPOptions]) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.deep = MLP.of(**mlp)

    def build(self, side_shape: Shapes) -> None:
        if self.deep.stack or side_shape["numbers"][1]:
            self.last = keras.layers.Dense(
                side_shape["embeddings"][2], use_bias=False, dtype="float32"
            )

    def call(self, side: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        vector = tf.reduce_sum(side["embeddings"], axis=1)
        numbers = side["numbers"]
        if self.deep.stack:
            hidden = self.deep(flatten_inputs(side["embeddings"], numbers), training=training)
            return vector + self.last(hidden)
        return vector + self.last(numbers) if numbers.shape[1] else vector


class TwoTower(Estimator):
    """s(u, i) = <user(u), item(i)>, and loss = -log softmax_j(s(u, j) - log q_j)_i

    j runs over the batch's items. An item is in a batch in proportion to its popularity q, which the
    correction undoes.
    """

    def __init__(self, outputs: int, **mlp: Unpack[MLPOptions]) -> None:
        super().__init__()
        self.user = Tower(**mlp)
        self.item = Tower(**mlp)

    def vectors(self, features: ModelInputs, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        sides = features["groups"]
        users = self.user(sides["user"], training=training)
        items = self.item(sides["item"], training=training)
        return users, items

    def model_fn(
        self, features: ModelInputs, labels: tf.Tensor | None, mode: Mode
    ) -> EstimatorSpec:
        """`labels` is (batch, 2): a code that identifies each row's item, and that item's log q."""
        users, items = self.vectors(features, mode is Mode.TRAIN)
        scores = tf.reduce_sum(users * items, axis=1)
        if labels is None:
            return EstimatorSpec(mode, logits=scores)
        codes = labels[:, 0]
        log_shares = labels[:, 1]
        logits = tf.matmul(users, items, transpose_b=True) - log_shares
        # A row's own item is no negative, wherever else it occurs in the batch.
        is_repeat = tf.cast(codes[:, None] == codes, tf.float32) - tf.eye(tf.shape(codes)[0])
        # Taking 1e9 off a logit removes it from the softmax.
        loss = tf.reduce_logsumexp(logits - 1e9 * is_repeat, axis=1) - (scores - log_shares)
        return EstimatorSpec(mode, logits=scores, loss=loss)
