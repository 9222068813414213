"""One training step: gathers a batch's embeddings, runs the dense model, and updates both.

`Trainer` has what all ways of training share: the dense optimizers and the gradients.
`LocalTrainer` is for one process, and cluster/ has the others. The dense model is everything but
the embedding tables.

`_own_rows` and `rows` count examples of a batch, except that `lookup.rows` are the rows of an
embedding table that the batch uses. XLA is TensorFlow's compiler.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.updates import table_steps
from sqlrec_runtime.families.network.models.layers import MLP
from sqlrec_runtime.families.network.training.feed import Step
from sqlrec_runtime.families.network.training.graphs import Function
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.optimizers import dense_optimizer

Tensors = list[tf.Tensor]
_MANY_WEIGHTS = 2**18  # In one process, a bfloat16 model with at least this many does without XLA.
_MANY_DRAWS = 2**16  # So does any step that draws at least this many random numbers for dropout.


class Trainer(ABC):
    """Updates a model, one batch of `batch_size` rows at a time.

    A cluster may split a batch into `shares`, of which this process runs one. With
    train.micro_batches, that share is run in several passes whose gradients add up, which saves
    memory.
    """

    def __init__(self, model: NeuralModel, batch_size: int, shares: int = 1) -> None:
        self.model = model
        self._batch_size = batch_size
        self._own_rows = math.ceil(batch_size / shares)
        self._micro_batches = min(model.settings.train.micro_batches, self._own_rows)
        self._passes = self._micro_batches * shares
        self._build_optimizers()
        self._variables = [variable for _, variables in self._optimizers for variable in variables]
        # A schedule of the user's own has no rate to cut.
        self._rates = {
            index: float(optimizer.learning_rate)
            for index, (optimizer, _) in enumerate(self._optimizers)
            if isinstance(optimizer.learning_rate, keras.Variable)
        }

    @property
    def optimizer_variables(self) -> list[keras.Variable]:
        return [variable for optimizer, _ in self._optimizers for variable in optimizer.variables]

    @property
    def dense_variables(self) -> list[keras.Variable]:
        """All state outside the tables: weights, dropout's random state and the optimizers'."""
        return [*self.model.network.variables, *self.optimizer_variables]

    def set_rate_factor(self, factor: float) -> None:
        """Sets every learning rate to its initial value times `factor`."""
        self._rate_factor.assign(factor)
        for index, rate in self._rates.items():
            self._optimizers[index][0].learning_rate = rate * factor

    @abstractmethod
    def train(self, step: Step) -> float:
        """Takes one step, and returns the batch's loss before the update."""

    def wait_for_steps(self) -> None:  # noqa: B027
        """Returns once every step so far has had its effect."""

    def _build_optimizers(self) -> None:
        self._optimizers = _optimizer_groups(self.model)
        self._rate_factor = tf.Variable(1.0, trainable=False)
        for optimizer, variables in self._optimizers:
            if not optimizer.built:
                optimizer.build(variables)

    def _note_changes(self, step: Step) -> None:
        """Tells each embedding table which of its rows this step changes."""
        for table, lookup in zip(self.model.tables, step.lookups, strict=True):
            table.note_changes(lookup.rows)

    def _step_number(self) -> tf.Tensor:
        """Returns the number of the update that is about to be made, from 1."""
        return tf.cast(self._optimizers[0][0].iterations, tf.float32) + 1

    def _loss_and_gradients(
        self, *batch: tf.Tensor | Tensors
    ) -> tuple[tf.Tensor, Tensors, Tensors]:
        return (self._gradients if self._micro_batches == 1 else self._accumulated)(*batch)

    def _apply(self, gradients: Tensors) -> None:
        """Updates the dense variables. `gradients` are in the order of the optimizers' variables."""
        remaining = iter(gradients)
        for optimizer, variables in self._optimizers:
            optimizer.apply([next(remaining) for _ in variables], variables)

    def _gradients(
        self, embedded: Tensors, numbers: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors, Tensors]:
        """Returns these rows' share of the batch's loss, and its gradients for `embedded` and the
        variables.
        """
        network = self.model.network
        with tf.GradientTape() as tape:
            tape.watch(embedded)
            losses = network(embedded, numbers, targets, training=True).losses
            loss = tf.reduce_sum(losses * weights) / self._batch_size
            # A layer's regularization must count once over all the passes of a batch.
            total = tf.add_n([loss, *(each / self._passes for each in network.losses)])
        sources = [embedded, [variable.value for variable in self._variables]]
        gradients = tape.gradient(total, sources, unconnected_gradients="zero")
        return loss, *tf.nest.map_structure(tf.convert_to_tensor, gradients)

    def _accumulated(
        self, embedded: Tensors, numbers: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors, Tensors]:
        """Returns the same as `_gradients`, computed one micro-batch at a time.

        The variables' gradients are summed, and the embeddings' gradients are concatenated.
        """
        count = self._micro_batches
        rows = self._own_rows
        size = math.ceil(rows / count)

        def add(
            index: tf.Tensor, loss: tf.Tensor, parts: Tensors, sums: Tensors
        ) -> tuple[object, ...]:
            places = index * size + tf.range(size)  # Any past the end wrap round, with no weight.
            take = partial(tf.gather, indices=places % rows)
            pass_weights = take(weights) * tf.cast(places < rows, tf.float32)
            pass_loss, for_embedded, for_dense = self._gradients(
                [*map(take, embedded)], take(numbers), take(targets), pass_weights
            )
            parts = [
                part.write(index, each) for part, each in zip(parts, for_embedded, strict=True)
            ]
            return index + 1, loss + pass_loss, parts, [*map(tf.add, sums, for_dense)]

        parts = [
            tf.TensorArray(tf.float32, count, element_shape=(size, *each.shape[1:]))
            for each in embedded
        ]
        start = (0, 0.0, parts, [tf.zeros(variable.shape) for variable in self._variables])
        _, loss, parts, sums = tf.while_loop(
            lambda index, *_: index < count,
            add,
            start,
            parallel_iterations=1,
            maximum_iterations=count,
        )
        embedding_gradients = [
            tf.reshape(part.stack(), (count * size, *each.shape[1:]))[:rows]
            for part, each in zip(parts, embedded, strict=True)
        ]
        return loss, embedding_gradients, sums


class LocalTrainer(Trainer):
    """For a process that trains alone. TensorFlow has the dense part, and the tables are arrays.

    `is_long` says whether the job has enough steps to repay compiling.
    """

    def __init__(self, model: NeuralModel, batch_size: int, is_long: bool) -> None:
        super().__init__(model, batch_size)
        self._xla = is_long and suits_xla(model, batch_size) and not _is_better_uncompiled(model)
        self._tables = [
            table_steps(table, layout, batch_size, is_long)
            for table, layout in zip(model.tables, model.layout.tables, strict=True)
        ]
        self._table_rate_factor = 1.0

    def set_rate_factor(self, factor: float) -> None:
        super().set_rate_factor(factor)
        self._table_rate_factor = factor

    def train(self, step: Step) -> float:
        lookups = list(zip(self._tables, step.lookups, strict=True))
        embedded = [table.embedded(lookup) for table, lookup in lookups]
        results = self._dense_step(*embedded, step.numbers, step.targets, step.weights)
        loss, number, *gradients = map(np.asarray, results)
        for (table, lookup), gradient in zip(lookups, gradients, strict=True):
            table.update(lookup, gradient, self._table_rate_factor, float(number))
        self._note_changes(step)
        return float(loss)

    @cached_property
    def _dense_step(self) -> Function:
        """The graph that updates the dense part. It gives the loss, the step's number, and each
        table's gradient.
        """

        def dense_step(*batch: tf.Tensor) -> Tensors:
            *embedded, numbers, targets, weights = batch
            number = self._step_number()
            loss, embedding_gradients, dense_gradients = self._loss_and_gradients(
                embedded, numbers, targets, weights
            )
            self._apply(dense_gradients)
            return [loss, number, *embedding_gradients]

        model = self.model
        specs = model.network.input_specs(with_labels=True, rows=self._batch_size)
        return model.graphs.function(
            f"step of {self._batch_size} rows, xla={self._xla}",
            tf.function(dense_step, jit_compile=True, autograph=False) if self._xla else dense_step,
            [*specs, tf.TensorSpec([self._batch_size], tf.float32)],
            [*model.variables, *(each.value for each in self.optimizer_variables)],
        )


def suits_xla(model: NeuralModel, batch_size: int) -> bool:
    """Whether the dense model may be compiled with XLA.

    A user's own model may not compile, and XLA draws dropout's random numbers very slowly.
    """
    is_built_in = model.network.kind.module is None
    return is_built_in and batch_size * _units_with_dropout(model) < _MANY_DRAWS


def _units_with_dropout(model: NeuralModel) -> int:
    layers = model.network._flatten_layers()
    return sum(each.units_with_dropout for each in layers if isinstance(each, MLP))


def _is_better_uncompiled(model: NeuralModel) -> bool:
    """Whether the model has large bfloat16 layers, which are faster without XLA.

    XLA computes weights' gradients in float32, which costs such layers more than compiling saves.
    """
    layers = model.network.model
    weights = sum(math.prod(each.shape) for each in layers.trainable_variables)
    return layers.compute_dtype == "bfloat16" and weights >= _MANY_WEIGHTS


def _optimizer_groups(model: NeuralModel) -> list[tuple[keras.Optimizer, list[keras.Variable]]]:
    """Returns each optimizer with its variables. A variable goes to the first that claims it.

    An estimator's own optimizers come first, then that of the linear part, then the statement's
    main one.
    """
    network = model.network
    settings = model.settings
    claims = list(network.own_optimizers.pairs)
    if settings.has_linear_optimizer:
        linear = [network.arrange.kernel, network.arrange.bias]
        claims.append((dense_optimizer(settings.linear_optimizer), linear))
    claims.append((dense_optimizer(settings.optimizer), network.trainable_variables))
    unclaimed = {id(each) for each in network.trainable_variables if math.prod(each.shape)}
    groups = []
    for optimizer, variables in claims:
        taken = [variable for variable in variables if id(variable) in unclaimed]
        if taken:
            groups.append((optimizer, taken))
            unclaimed -= set(map(id, taken))
    return groups
