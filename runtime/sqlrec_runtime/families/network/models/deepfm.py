"""DeepFM (Guo et al., 2017, arXiv:1703.04247).

The model takes the dict that inputs.py describes. Its `inputs["linear"]` is the bias plus any
first-order terms, Σ w_i x_i.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs
from sqlrec_runtime.families.network.models.layers import (
    MLP,
    flatten_inputs,
    output_layer,
    pairwise_interactions,
)


class DeepFM(keras.Model):
    """logit = Σ w_i x_i + Σ_{i<j} <v_i, v_j> + MLP(v_1 … v_n, numbers)

    The factorization machine and the deep network read the same embeddings v. With
    `final_hidden_units`, the three terms are joined as vectors and pass through another MLP.
    """

    def __init__(
        self,
        outputs: int,
        hidden_units: Sequence[int],
        final_hidden_units: Sequence[int],
        activation_fn: str,
        batch_norm: bool,
        dropout: float,
    ) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        self.deep = MLP(hidden_units, activation_fn, batch_norm, dropout)
        self.head = output_layer(outputs)
        self.final = None
        self.pair_head = None
        if final_hidden_units:
            self.final = MLP(final_hidden_units, activation_fn, batch_norm, dropout)
        elif outputs > 1:
            # One sum would add the same to every class, which a softmax ignores.
            self.pair_head = output_layer(outputs)

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        pairs = pairwise_interactions(inputs["embeddings"])
        deep = self.deep(flatten_inputs(inputs["embeddings"], inputs["numbers"]), training=training)
        if self.final is not None:
            joined = tf.concat([tf.cast(deep, tf.float32), inputs["linear"], pairs], axis=1)
            return self.head(self.final(joined, training=training))
        if self.pair_head is not None:
            return inputs["linear"] + self.pair_head(pairs) + self.head(deep)
        return inputs["linear"] + tf.reduce_sum(pairs, axis=1, keepdims=True) + self.head(deep)
