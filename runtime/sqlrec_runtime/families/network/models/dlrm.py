"""DLRM (Naumov et al., 2019, arXiv:1906.00091).

A bottom network turns the numeric columns into one more embedding. A top network then reads the dot
products of all pairs of embeddings.

The model takes the dict that inputs.py describes. Its `inputs["linear"]` is the bias plus any
first-order terms, Σ w_i x_i.
"""

from collections.abc import Sequence
from typing import Unpack

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs, Shapes
from sqlrec_runtime.families.network.models.layers import (
    MLP,
    LayerOptions,
    output_layer,
)


class DLRM(keras.Model):
    """logit = top(z, all <a, b> among z and v_1 … v_n), where z = bottom(numbers)"""

    def __init__(
        self,
        outputs: int,
        hidden_units: Sequence[int],
        bottom_hidden_units: Sequence[int],
        **mlp: Unpack[LayerOptions],
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.bottom = MLP.of(bottom_hidden_units, **mlp)
        self.top = MLP.of(hidden_units, **mlp)
        self.head = output_layer(outputs)

    def build(self, shapes: Shapes) -> None:
        self.to_field = keras.layers.Dense(shapes["embeddings"][-1], dtype="float32")

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        # The constant gives the bottom network an input where there are no numbers.
        numbers = tf.pad(inputs["numbers"], [(0, 0), (0, 1)], constant_values=1)
        dense = self.to_field(self.bottom(numbers, training=training))
        fields = tf.concat([dense[:, None], inputs["embeddings"]], axis=1)
        count = fields.shape[1]
        products = tf.reshape(tf.matmul(fields, fields, transpose_b=True), (-1, count * count))
        # The triangle below the diagonal has each pair once.
        pairs = tf.gather(products, np.flatnonzero(np.tri(count, k=-1)), axis=1)
        top = self.top(tf.concat([dense, pairs], axis=1), training=training)
        return inputs["linear"] + self.head(top)
