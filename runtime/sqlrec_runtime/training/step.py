"""One update: gather → dense model → segment sum → sparse optimizer."""

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.embedding.lookup import Lookup, row_gradients
from sqlrec_runtime.spec.optimizers import Optimizer
from sqlrec_runtime.training.feed import Step
from sqlrec_runtime.training.model import NeuralModel, traced


class Trainer:
    def __init__(self, model: NeuralModel, spec: Optimizer, batch_size: int, xla: bool) -> None:
        self.model = model
        self._rate = spec.learning_rate
        self._rate_factor = tf.Variable(1.0, trainable=False)
        self.optimizer = getattr(keras.optimizers, spec.name)(**spec.model_dump())
        self.optimizer.build(model.network.trainable_variables)
        # Only the dense half is compiled: the tables' shapes change from batch to batch.
        self._dense = tf.function(self._dense_step, jit_compile=xla, autograph=False)
        vector = tf.TensorSpec([batch_size], tf.float32)
        self._update = traced(self._step, (*model.signature(batch_size), vector, vector))

    @property
    def dense_variables(self) -> list[keras.Variable]:
        """All state outside the tables: weights, dropout's random state and the optimizer's."""
        return [*self.model.network.variables, *self.optimizer.variables]

    def set_rate_factor(self, factor: float) -> None:
        self._rate_factor.assign(factor)
        self.optimizer.learning_rate = self._rate * factor

    def train(self, step: Step) -> float:
        """Returns the batch's loss before the update."""
        return float(np.asarray(self._update(*step)))

    def _step(
        self, lookups: list[Lookup], numbers: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        model = self.model
        number = tf.cast(self.optimizer.iterations, tf.float32) + 1
        fetched, embedded = model.fetch(lookups)
        loss, gradients = self._dense(embedded, numbers, targets, weights)
        for table, layout, lookup, rows, gradient in zip(
            model.tables, model.encoder.layouts, lookups, fetched, gradients, strict=True
        ):
            summed = row_gradients(gradient, lookup, layout)
            table.apply_gradients(lookup.rows, rows, summed, self._rate_factor, number)
        return loss

    def _dense_step(
        self, embedded: list[tf.Tensor], numbers: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        network = self.model.network
        variables = network.trainable_variables
        with tf.GradientTape() as tape:
            tape.watch(embedded)
            outputs = network(embedded, numbers, training=True)
            loss = tf.reduce_mean(self.model.objective.losses(outputs, targets) * weights)
            total = tf.add_n([loss, *network.losses])
        for_tables, for_variables = tape.gradient(
            total, [embedded, [v.value for v in variables]], unconnected_gradients="zero"
        )
        self.optimizer.apply([tf.convert_to_tensor(each) for each in for_variables], variables)
        return loss, [tf.convert_to_tensor(each) for each in for_tables]
