"""Wide & Deep (Cheng et al., 2016, arXiv:1606.07792).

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


class WideDeep(keras.Model):
    """logit = Σ w_i x_i + MLP(v_1 … v_n, numbers). CROSS columns give the wide part its products."""

    def __init__(self, outputs: int, **mlp: Unpack[MLPOptions]) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.deep = MLP.of(**mlp)
        self.head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        flat = flatten_inputs(inputs["embeddings"], inputs["numbers"])
        return inputs["linear"] + self.head(self.deep(flat, training=training))
