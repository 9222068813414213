"""AutoInt (Song et al., 2019, arXiv:1810.11921).

It learns which fields (embedded columns) interact, by self-attention among their embeddings.

The model takes the dict that inputs.py describes. Its `inputs["linear"]` is the bias plus any
first-order terms, Σ w_i x_i.
"""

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


class Interacting(keras.layers.Layer):
    """One layer of multi-head self-attention, from (batch, fields, any width) to (batch, fields,
    heads * dim).

    e_m ← ReLU(‖_h Σ_k softmax_k(<Q_h e_m, K_h e_k>) V_h e_k + R e_m)
    """

    def __init__(self, heads: int, dim: int) -> None:
        super().__init__()
        self.heads = heads
        self.dim = dim
        # One product gives the queries, the keys, the values and the residual.
        self.project = keras.layers.Dense(4 * heads * dim, use_bias=False)

    def call(self, fields: tf.Tensor) -> tf.Tensor:
        count = fields.shape[1]
        projected = tf.reshape(self.project(fields), (-1, count, 4, self.heads, self.dim))
        queries, keys, values, residual = tf.unstack(tf.transpose(projected, (2, 0, 3, 1, 4)))
        attention = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True))
        mixed = tf.transpose(tf.matmul(attention, values) + residual, (0, 2, 1, 3))
        return tf.nn.relu(tf.reshape(mixed, (-1, count, self.heads * self.dim)))


class AutoInt(keras.Model):
    """Self-attention among the fields. With hidden units beside it, it is the paper's AutoInt+."""

    def __init__(
        self,
        outputs: int,
        attention_layers: int,
        num_heads: int,
        attention_dim: int,
        **mlp: Unpack[MLPOptions],
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.interacting = [Interacting(num_heads, attention_dim) for _ in range(attention_layers)]
        self.deep = MLP.of(**mlp)
        self.head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        fields = fields_of(inputs)
        for layer in self.interacting:
            fields = layer(fields)
        deep = self.deep(flatten_inputs(inputs["embeddings"], inputs["numbers"]), training=training)
        return inputs["linear"] + self.head(flatten_inputs(fields, deep))
