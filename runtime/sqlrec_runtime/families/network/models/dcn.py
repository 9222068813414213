"""DCN V2 (Wang et al., 2021, arXiv:2008.13535).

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
    flatten_inputs,
    output_layer,
)


class Cross(keras.layers.Layer):
    """x_{l+1} = x_0 * (W x_l + b) + x_l, where W may be the product of two thin matrices."""

    def __init__(self, rank: int | None) -> None:
        super().__init__()
        self.down = keras.layers.Dense(rank, use_bias=False) if rank else keras.layers.Identity()

    def build(self, first_shape: tuple[int, ...]) -> None:
        self.up = keras.layers.Dense(first_shape[-1])

    def call(self, first: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return first * self.up(self.down(values)) + values


class DCNv2(keras.Model):
    """The deep network stands beside the cross network, or on top of it."""

    def __init__(
        self,
        outputs: int,
        cross_layers: int,
        structure: str,
        low_rank: int | None = None,
        **mlp: Unpack[MLPOptions],
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.crosses = [Cross(low_rank) for _ in range(cross_layers)]
        self.deep = MLP.of(**mlp)
        self.is_stacked = structure == "stacked"
        self.head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        crossed = first = flatten_inputs(inputs["embeddings"], inputs["numbers"])
        for cross in self.crosses:
            crossed = cross(first, crossed)
        deep = self.deep(crossed if self.is_stacked else first, training=training)
        features = deep if self.is_stacked else tf.concat([crossed, deep], axis=1)
        return inputs["linear"] + self.head(features)
