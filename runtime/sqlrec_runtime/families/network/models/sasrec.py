"""A causal transformer over items (Kang and McAuley, 2018).

Attention knows how far apart two events are, rather than where each stands. So many short
histories can share one row of a batch, and no step is spent on padding.
"""

import keras
import numpy as np
import tensorflow as tf


class Block(keras.layers.Layer):
    def __init__(self, dim: int, heads: int, length: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.width = heads, max(dim // heads, 1)
        self.norms = [keras.layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
        self.project = keras.layers.Dense(3 * heads * self.width)
        self.merge = keras.layers.Dense(dim)
        self.expand, self.reduce = keras.layers.Dense(2 * dim, "silu"), keras.layers.Dense(dim)
        self.dropout = keras.layers.Dropout(dropout)
        # The first head starts with an eye on the recent, and each further one looks further back.
        slopes = -np.log1p(np.arange(length))[:, None] / np.arange(1, heads + 1)
        self.by_distance = self.add_weight((length, heads), keras.initializers.Constant(slopes))

    def call(
        self, x: tf.Tensor, barred: tf.Tensor, distances: tf.Tensor, training: bool
    ) -> tf.Tensor:
        rows = tf.shape(x)[0]
        events = tf.shape(x)[1]
        parts = tf.reshape(
            self.project(self.norms[0](x)), (rows, events, 3, self.heads, self.width)
        )
        query, key, value = tf.unstack(tf.transpose(parts, (2, 0, 3, 1, 4)))
        logits = tf.matmul(query, key, transpose_b=True) * self.width**-0.5
        logits += tf.transpose(tf.gather(self.by_distance, distances), (2, 0, 1)) + barred
        read = tf.transpose(tf.nn.softmax(logits) @ value, (0, 2, 1, 3))
        read = tf.reshape(read, (rows, events, self.heads * self.width))
        x += self.dropout(self.merge(read), training=training)
        return x + self.dropout(self.reduce(self.expand(self.norms[1](x))), training=training)


class Transformer(keras.layers.Layer):
    """From the vectors of (rows, events) to the user's vector after each. An event reads those
    before it with the same owner."""

    def __init__(self, dim: int, blocks: int, heads: int, length: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = (keras.layers.LayerNormalization(epsilon=1e-6) for _ in range(2))
        self.dropout = keras.layers.Dropout(dropout)
        self.blocks = [Block(dim, heads, length, dropout) for _ in range(blocks)]

    def call(self, vectors: tf.Tensor, owners: tf.Tensor, training: bool = False) -> tf.Tensor:
        places = tf.range(tf.shape(vectors)[1])
        distances = places[:, None] - places
        is_open = (owners[:, :, None] == owners[:, None, :]) & (distances >= 0)
        barred = (tf.cast(is_open, tf.float32)[:, None] - 1) * 1e9
        x = self.dropout(self.first(vectors), training=training)
        for block in self.blocks:
            x = block(x, barred, tf.maximum(distances, 0), training=training)
        return self.last(x)
