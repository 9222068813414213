"""The network of SASRec: a causal transformer over a user's items (Kang and McAuley, 2018).

Attention knows how far apart two events are, rather than where each stands. That lets several
short histories share one row of a batch, so little work is spent on padding.
"""

import keras
import numpy as np
import tensorflow as tf


class Block(keras.layers.Layer):
    """One transformer block: self-attention and a feed-forward layer, each normalized first."""

    def __init__(self, dim: int, heads: int, length: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.width = max(dim // heads, 1)  # The width of one head
        self.norms = [keras.layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
        self.project = keras.layers.Dense(3 * heads * self.width)
        self.merge = keras.layers.Dense(dim)
        self.expand = keras.layers.Dense(2 * dim, "silu")
        self.reduce = keras.layers.Dense(dim)
        self.dropout = keras.layers.Dropout(dropout)
        # Each head learns a bias for each distance between two events. At the start, the first head
        # favours recent events the most, and each further head looks further back.
        slopes = -np.log1p(np.arange(length))[:, None] / np.arange(1, heads + 1)
        self.by_distance = self.add_weight((length, heads), keras.initializers.Constant(slopes))

    def call(
        self, x: tf.Tensor, barred: tf.Tensor, distances: tf.Tensor, training: bool
    ) -> tf.Tensor:
        """Transforms `x`, which is (rows, events, dim).

        `barred` is added to the attention logits, and is hugely negative where an event may not
        read another. `distances` is (events, events).
        """
        rows = tf.shape(x)[0]
        events = tf.shape(x)[1]
        parts = tf.reshape(
            self.project(self.norms[0](x)), (rows, events, 3, self.heads, self.width)
        )
        query, key, value = tf.unstack(tf.transpose(parts, (2, 0, 3, 1, 4)))
        logits = tf.matmul(query, key, transpose_b=True) * self.width**-0.5
        logits += tf.transpose(tf.gather(self.by_distance, distances), (2, 0, 1)) + barred
        attended = tf.transpose(tf.nn.softmax(logits) @ value, (0, 2, 1, 3))
        attended = tf.reshape(attended, (rows, events, self.heads * self.width))
        x += self.dropout(self.merge(attended), training=training)
        return x + self.dropout(self.reduce(self.expand(self.norms[1](x))), training=training)


class Transformer(keras.layers.Layer):
    """Turns (rows, events, dim) item vectors into the user's vector after each event.

    `owners` is (rows, events), and says whose history each event belongs to. An event attends only
    to itself and to earlier events of the same owner.
    """

    def __init__(self, dim: int, blocks: int, heads: int, length: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = (keras.layers.LayerNormalization(epsilon=1e-6) for _ in range(2))
        self.dropout = keras.layers.Dropout(dropout)
        self.blocks = [Block(dim, heads, length, dropout) for _ in range(blocks)]

    def call(self, vectors: tf.Tensor, owners: tf.Tensor, training: bool = False) -> tf.Tensor:
        places = tf.range(tf.shape(vectors)[1])
        distances = places[:, None] - places
        may_attend = (owners[:, :, None] == owners[:, None, :]) & (distances >= 0)
        # 0 where an event may attend, and -1e9, which the softmax turns into 0, elsewhere
        barred = (tf.cast(may_attend, tf.float32)[:, None] - 1) * 1e9
        x = self.dropout(self.first(vectors), training=training)
        for block in self.blocks:
            x = block(x, barred, tf.maximum(distances, 0), training=training)
        return self.last(x)
