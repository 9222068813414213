"""FinalMLP (Mao et al., 2023, arXiv:2304.00902).

Two MLPs, called streams, each read the inputs through a gate of their own. A bilinear form fuses
their outputs.

The model takes the dict that inputs.py describes. Its `inputs["linear"]` is the bias plus any
first-order terms, Σ w_i x_i.
"""

from collections.abc import Sequence
from typing import Unpack

import keras
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.models.inputs import ModelInputs
from sqlrec_runtime.families.network.models.layers import (
    MLP,
    LayerOptions,
    MLPOptions,
    flatten_inputs,
    output_layer,
)


class Stream(keras.layers.Layer):
    """MLP(2 sigmoid(g) * x). The gate g is learned, and is the same for every row."""

    def __init__(self, **mlp: Unpack[MLPOptions]) -> None:
        super().__init__()
        self.mlp = MLP.of(**mlp)

    def build(self, shape: tuple[int, ...]) -> None:
        self.gate = self.add_weight((shape[-1],), "zeros")

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.mlp(2 * tf.sigmoid(self.gate) * values, training=training)


class FinalMLP(keras.Model):
    """logit = w_1·o_1 + w_2·o_2 + Σ_h o_1h W_h o_2h, over the heads h of two streams' outputs."""

    def __init__(
        self,
        outputs: int,
        hidden_units: Sequence[int],
        second_hidden_units: Sequence[int],
        num_heads: int,
        **mlp: Unpack[LayerOptions],
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        sizes = [units[-1] if units else 0 for units in (hidden_units, second_hidden_units)]
        if not all(sizes) or any(size % num_heads for size in sizes):
            raise Error(
                "The last size in model.hidden_units and in model.second_hidden_units must be a "
                f"multiple of model.num_heads, {num_heads}."
            )
        self.streams = [
            Stream(hidden_units=units, **mlp) for units in (hidden_units, second_hidden_units)
        ]
        shape = (num_heads, *(size // num_heads for size in sizes), outputs)
        # Without autocast, these weights stay float32 under mixed precision, as the logits do.
        self.bilinear = self.add_weight(
            shape, keras.initializers.RandomNormal(stddev=0.01), autocast=False
        )
        self.head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        flat = flatten_inputs(inputs["embeddings"], inputs["numbers"])
        first, second = (
            tf.cast(stream(flat, training=training), tf.float32) for stream in self.streams
        )
        heads, rows, columns, _ = self.bilinear.shape
        left = tf.einsum("bhi,hijo->bhjo", tf.reshape(first, (-1, heads, rows)), self.bilinear)
        fused = tf.reduce_sum(left * tf.reshape(second, (-1, heads, columns, 1)), axis=(1, 2))
        return inputs["linear"] + self.head(tf.concat([first, second], axis=1)) + fused
