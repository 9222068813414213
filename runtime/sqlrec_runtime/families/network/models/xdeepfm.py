"""xDeepFM (Lian et al., 2018, arXiv:1803.05170).

Its compressed interaction network (CIN) multiplies the embeddings X^0 with each other, one degree
higher in each layer. It stands beside a deep network.

The model takes the dict that inputs.py describes. Its `inputs["linear"]` is the bias plus any
first-order terms, Σ w_i x_i.
"""

from collections.abc import Sequence
from typing import Unpack

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs
from sqlrec_runtime.families.network.models.layers import (
    MLP,
    MLPOptions,
    fields_of,
    flatten_inputs,
    output_layer,
)


class CIN(keras.layers.Layer):
    """X^k_h = Σ_ij W^k_hij (X^{k-1}_i * X^0_j). Each map, summed over its dimensions, is an output."""

    def __init__(self, units: Sequence[int]) -> None:
        super().__init__()
        self.compressions = [keras.layers.Dense(size, use_bias=False) for size in units]

    def call(self, embeddings: tf.Tensor) -> tf.Tensor:
        maps = first = tf.transpose(embeddings, (0, 2, 1))
        pooled = []
        for compress in self.compressions:
            products = maps[:, :, :, None] * first[:, :, None, :]
            maps = compress(
                tf.reshape(products, (-1, first.shape[1], maps.shape[2] * first.shape[2]))
            )
            pooled.append(tf.reduce_sum(maps, axis=1))
        return tf.concat(pooled, axis=1)


class XDeepFM(keras.Model):
    """logit = Σ w_i x_i + CIN(v_1 … v_n) + MLP(v_1 … v_n, numbers)"""

    def __init__(self, outputs: int, cin_units: Sequence[int], **mlp: Unpack[MLPOptions]) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.cin = CIN(cin_units)
        self.deep = MLP.of(**mlp)
        self.head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        deep = self.deep(flatten_inputs(inputs["embeddings"], inputs["numbers"]), training=training)
        return inputs["linear"] + self.head(tf.concat([self.cin(fields_of(inputs)), deep], axis=1))
