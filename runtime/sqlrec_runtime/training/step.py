"""One update: gather → dense model → segment sum → sparse optimizer."""

from functools import partial

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.embedding.lookup import Lookup, LookupPadder, row_gradients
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
        # The arithmetic is compiled. Reading and writing the tables is faster without.
        compiled = partial(tf.function, jit_compile=xla, autograph=False)
        self._dense = compiled(self._dense_step)
        self._sparse = [compiled(partial(self._sparse_step, i)) for i in range(len(model.tables))]
        self._padders = [LookupPadder(layout) for layout in model.encoder.layouts] if xla else []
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
        for table, lookup in zip(self.model.tables, step.lookups, strict=True):
            table.note_changes(lookup.rows)
        padded = [
            padder.pad(lookup) for padder, lookup in zip(self._padders, step.lookups, strict=False)
        ]
        return float(np.asarray(self._update(padded or step.lookups, *step[1:])))

    def _step(
        self, lookups: list[Lookup], numbers: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        model = self.model
        number = tf.cast(self.optimizer.iterations, tf.float32) + 1
        fetched, embedded = model.fetch(lookups)
        loss, gradients = self._dense(embedded, numbers, targets, weights)
        for index, (table, lookup) in enumerate(zip(model.tables, lookups, strict=True)):
            updated = self._sparse[index](fetched[index], gradients[index], lookup, number)
            table.store(lookup.rows, updated)
        return loss

    def _sparse_step(
        self, index: int, fetched: tf.Tensor, gradient: tf.Tensor, lookup: Lookup, number: tf.Tensor
    ) -> tf.Tensor:
        summed = row_gradients(gradient, lookup, self.model.encoder.layouts[index])
        return self.model.tables[index].updated(fetched, summed, self._rate_factor, number)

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
