"""Logistic regression, and the factorization machine (Rendle, 2010).

`inputs["linear"]` already is the bias plus the first-order terms: see inputs.py.
"""

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.models.inputs import ModelInputs
from sqlrec_runtime.families.network.models.layers import output_layer, pairwise_interactions


class LR(keras.Model):
    """logit = b + Σ w_i x_i"""

    def __init__(self, outputs: int) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        return inputs["linear"]


class FM(keras.Model):
    """logit = b + Σ w_i x_i + Σ_{i<j} <v_i, v_j>"""

    def __init__(self, outputs: int) -> None:
        super().__init__(autocast=False)  # The inputs stay float32, even under mixed precision.
        # One sum would add the same to every class, which a softmax ignores.
        self.head = output_layer(outputs) if outputs > 1 else None

    def call(self, inputs: ModelInputs, training: bool = False) -> tf.Tensor:
        pairs = pairwise_interactions(inputs["embeddings"])
        if self.head:
            return inputs["linear"] + self.head(pairs)
        return inputs["linear"] + tf.reduce_sum(pairs, axis=1, keepdims=True)
