"""The Deep Interest Network (Zhou et al., 2018, arXiv:1706.06978).

It weighs each item of a user's history by its relevance to the candidate, the item being scored.
The history is a SEQUENCE column that shares the candidate column's embeddings.

The model takes the dict that inputs.py describes. Its `inputs["linear"]` is the bias plus any
first-order terms, Σ w_i x_i.
"""

from collections.abc import Sequence
from typing import Unpack

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs, Shapes
from sqlrec_runtime.families.network.models.layers import (
    MLP,
    MLPOptions,
    flatten_inputs,
    output_layer,
)


class Interest(keras.layers.Layer):
    """Pools a history into one vector, by attention to the candidate.

    u = Σ_j a(e_j, v) e_j, for a history e and a candidate v. The weights need not sum to 1.
    """

    def __init__(self, units: Sequence[int]) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        # The paper's activation, Dice, is a normalized SiLU.
        self.unit = MLP(units, "silu", batch_norm=False, dropout=0)
        self.weight = output_layer(outputs=1)

    def call(self, history: tf.Tensor, candidate: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        """Takes (batch, length, dim), (batch, dim) and a mask that is 0 for padding.

        Returns (batch, dim + 1): u, and its product with the candidate.
        """
        # Embeddings start small. Scaled to length 1, a match shows from the first step.
        history, candidate = (
            tf.math.l2_normalize(each, axis=-1, epsilon=1e-6) for each in (history, candidate)
        )
        repeated = tf.broadcast_to(candidate[:, None], tf.shape(history))
        product = history * repeated
        pairs = [
            history,
            repeated,
            history - repeated,
            product,
            tf.reduce_sum(product, axis=-1, keepdims=True),
        ]
        weights = self.weight(self.unit(tf.concat(pairs, axis=-1))) * present[:, :, None]
        interest = tf.reduce_sum(weights * history, axis=1)
        return tf.concat(
            [interest, tf.reduce_sum(interest * candidate, axis=1, keepdims=True)], axis=1
        )


class DIN(keras.Model):
    """logit = MLP(v_1 … v_n, numbers, u): a u for each sequence that shares a candidate's table"""

    def __init__(
        self, outputs: int, attention_hidden_units: Sequence[int], **mlp: Unpack[MLPOptions]
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.units = tuple(attention_hidden_units)
        self.deep = MLP.of(**mlp)
        self.head = output_layer(outputs)

    def build(self, shapes: Shapes) -> None:
        self.interests = [Interest(self.units) for _ in shapes["candidates"]]

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        parts = [flatten_inputs(inputs["embeddings"], inputs["numbers"])]
        for interest, name in zip(self.interests, sorted(inputs["candidates"]), strict=True):
            present = tf.cast(inputs["masks"][name], tf.float32)
            parts.append(interest(inputs["sequences"][name], inputs["candidates"][name], present))
        return inputs["linear"] + self.head(self.deep(tf.concat(parts, axis=1), training=training))
