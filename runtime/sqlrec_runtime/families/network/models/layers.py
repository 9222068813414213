"""Keras layers and tensor functions that several of the networks share."""

from collections.abc import Sequence
from typing import TypedDict

import keras
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.models.inputs import ModelInputs


class LayerOptions(TypedDict):
    """The options that all of a model's MLPs share."""

    activation_fn: str
    batch_norm: bool
    dropout: float


class MLPOptions(LayerOptions):
    hidden_units: Sequence[int]


class Dropout(keras.layers.Dropout):
    """Dropout whose rate is a variable, so that the trials of a search can share one traced graph.

    That variable, `share`, is never saved.
    """

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self.share = tf.Variable(rate, trainable=False, dtype=tf.float32)

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return values
        draws = keras.random.uniform(tf.shape(values), dtype="float32", seed=self.seed_generator)
        factors = tf.where(draws < self.share, 0.0, 1 / (1 - self.share))
        return values * tf.cast(factors, values.dtype)


class MLP(keras.layers.Layer):
    """Dense layers, each followed by its activation, batch norm and dropout."""

    def __init__(
        self, units: Sequence[int], activation: str, batch_norm: bool, dropout: float
    ) -> None:
        super().__init__()
        self.units_with_dropout = sum(units) if dropout else 0
        self.stack = []
        for size in units:
            self.stack.append(keras.layers.Dense(size, activation))
            if batch_norm:
                # Keras's 0.99 leaves the moving statistics far behind in a short training.
                self.stack.append(keras.layers.BatchNormalization(momentum=0.9))
            if dropout:
                self.stack.append(Dropout(dropout))

    @classmethod
    def of(
        cls, hidden_units: Sequence[int], activation_fn: str, batch_norm: bool, dropout: float
    ) -> "MLP":
        """Builds an MLP from keywords that are named as a model's options are."""
        return cls(hidden_units, activation_fn, batch_norm, dropout)

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        for layer in self.stack:
            values = layer(values, training=training)
        return values


def output_layer(outputs: int) -> keras.layers.Dense:
    """Returns a model's last layer. It stays float32, as bfloat16 is too coarse for a logit.

    It has no bias, since the inputs' `linear` term has one.
    """
    return keras.layers.Dense(outputs, use_bias=False, dtype="float32")


def flatten_inputs(embeddings: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """Joins (batch, fields, dim) embeddings and (batch, n) numbers as (batch, fields * dim + n)."""
    _, fields, dim = embeddings.shape
    if not fields + numbers.shape[1]:  # oneDNN aborts at a layer with no inputs.
        return tf.zeros((tf.shape(numbers)[0], 1), numbers.dtype)
    flat = tf.reshape(embeddings, (tf.shape(embeddings)[0], fields * dim))
    return tf.concat([flat, numbers], axis=1)


def fields_of(inputs: ModelInputs) -> tf.Tensor:
    """Returns the (batch, fields, dim) embeddings, for a model that needs at least one field.

    Raises an Error if no column has an embedding.
    """
    if not inputs["embeddings"].shape[1]:
        raise Error(
            "This model learns interactions between embeddings, and no column has one. "
            "Leave DENSE out for some columns."
        )
    return inputs["embeddings"]


def pairwise_interactions(embeddings: tf.Tensor) -> tf.Tensor:
    """Σ_{i<j} v_i * v_j for each dimension, as ((Σ v)² - Σ v²) / 2 (Rendle, 2010)."""
    values = tf.cast(embeddings, tf.float32)
    return (tf.square(tf.reduce_sum(values, axis=1)) - tf.reduce_sum(tf.square(values), axis=1)) / 2
