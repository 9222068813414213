"""The multi-gate mixture of experts (Ma et al., KDD 2018).

It predicts several labels at once. All labels share the experts, and each has a gate that mixes
them and a tower of its own. `outputs` has the number of outputs for each label.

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
    LayerOptions,
    flatten_inputs,
    output_layer,
)


class MMoE(keras.Model):
    """y_k = tower_k(Σ_i softmax(W_k x)_i expert_i(x)), for each label k"""

    def __init__(
        self,
        outputs: Sequence[int],
        hidden_units: Sequence[int],
        num_experts: int,
        tower_hidden_units: Sequence[int],
        **mlp: Unpack[LayerOptions],
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.experts = [MLP.of(hidden_units, **mlp) for _ in range(num_experts)]
        self.gates = [keras.layers.Dense(num_experts, "softmax") for _ in outputs]
        self.towers = [MLP.of(tower_hidden_units, **mlp) for _ in outputs]
        self.heads = [output_layer(size) for size in outputs]

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        flat = flatten_inputs(inputs["embeddings"], inputs["numbers"])
        experts = tf.stack([expert(flat, training=training) for expert in self.experts], axis=1)
        logits = []
        for gate, tower, head in zip(self.gates, self.towers, self.heads, strict=True):
            mixture = tf.reduce_sum(gate(flat)[:, :, None] * experts, axis=1)
            logits.append(head(tower(mixture, training=training)))
        return inputs["linear"] + tf.concat(logits, axis=1)
