"""Trains SASRec, a transformer that predicts a user's next item from their earlier events.

Many users' histories are packed into each row of a batch, so little work is spent on padding. The loss
is a softmax over all items, or over a sample of them that is drawn by popularity. An item's vector
is its own embedding plus those of its attributes. A basket is a user's events with the same time.
The network is in models/sasrec.py, and the stored model in ../sequences.py.

`log` holds the users' events, of which `log.liked` are trained on. An event's `steps_back` is the
number of its user's later baskets.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.graphs import Graph
from sqlrec_runtime.families.network.models.sasrec import Transformer
from sqlrec_runtime.families.network.models.to_onnx import convert_function
from sqlrec_runtime.families.network.options import SASRecOptions
from sqlrec_runtime.families.network.sequences import SASRec
from sqlrec_runtime.features.attributes import shared_attributes
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice, Validated

_EPOCHS_UNVALIDATED = 20  # The default number of epochs without held-out events
_MAX_EPOCHS = 200  # The default limit with them
_PATIENCE = 3  # By default, training stops after this many validations without a gain.
_CHECKED_SCORES = 2**26  # A validation scores about this many pairs of a user and an item,
_LEAST_CHECKED_USERS = 1000  # but at least this many users.
_CHECKED_BY = "ndcg@50"  # The metric that decides early stopping
_EPOCHS_BETWEEN_CHECKS = 2
_STEPS_BEFORE_CHECKS = 100  # Before this many steps, an epoch is validated only if it is the last.
_ATTRIBUTES = 16  # Only this many of an item's attributes count: those of the largest weight.
_XLA_FROM_STEPS = 300  # A training that expects at least this many steps repays compiling with XLA.


@dataclass(frozen=True)
class _InTraining(SASRec):
    """A SASRec that runs the live Keras network, so that validation needs no conversion to ONNX."""

    network: Graph

    @property
    def _transformer(self) -> Graph:
        return self.network


def fit_sasrec(log: EventLog, options: SASRecOptions, context: FitContext) -> SASRec:
    """Trains epoch by epoch. With held-out events it stops early, and keeps the best weights."""
    keras.utils.set_random_seed(context.seed)
    if context.refits:  # Leave half of the time for the refit on all events.
        context = replace(context, deadline=context.deadline - context.seconds_left / 2)
    trainer = _Trainer(log, options, context)
    earlier = context.earlier
    checked_users = max(_LEAST_CHECKED_USERS, _CHECKED_SCORES // len(log.items))
    held_out = None
    if context.held_out is not None:
        held_out = HeldOutLists.of(context.held_out.sample(checked_users))
    epochs = earlier.epochs if isinstance(earlier, SASRec) else context.epochs
    if epochs is not None and context.patience is None:
        held_out = None
    epochs = epochs or (_MAX_EPOCHS if held_out else _EPOCHS_UNVALIDATED)
    meter = Meter("Training", trainer.targets * (1 if held_out else epochs), repeats=bool(held_out))
    best_weights = None
    best_value = -1.0
    best_epoch = 0
    stale_checks = 0
    checked_at = 0
    for epoch in count(1):
        started = time.monotonic()
        loss = trainer.epoch(meter, context.deadline)
        is_last = epoch == epochs or context.seconds_left < time.monotonic() - started
        is_due = (
            epoch - checked_at >= _EPOCHS_BETWEEN_CHECKS and trainer.steps >= _STEPS_BEFORE_CHECKS
        )
        if held_out is None:
            best_epoch = epoch
        elif is_last or is_due:
            value = held_out.measure(trainer.current_model(), [_CHECKED_BY])[_CHECKED_BY]
            checked_at = epoch
            is_best = value > best_value
            emit(Validated(trainer.steps, epoch, loss, 1 - value, is_best))
            if is_best:
                best_weights = trainer.averages()
                best_value = value
                best_epoch = epoch
                stale_checks = 0
            else:
                stale_checks += 1
        if is_last or stale_checks >= (context.patience or _PATIENCE):
            break
    if is_last and epoch != epochs:
        emit(Notice(f"Training ended in epoch {epoch}, to keep within train.seconds."))
    return trainer.finished(best_weights or trainer.averages(), best_epoch)


class _Trainer:
    """Holds the network, the table of the items' and attributes' embeddings, and their optimizer."""

    def __init__(self, log: EventLog, options: SASRecOptions, context: FitContext) -> None:
        self._options = options
        self._random = np.random.default_rng(context.seed)
        items = len(log.items)
        self._events = events = log.liked
        self.targets = int(np.count_nonzero(events.steps_back))  # The events that have a later one
        self.steps = 0
        if not self.targets:
            raise Error(
                "No user has two events at different times, so there is no order to learn. "
                "Use ItemKNN or Popular."
            )
        # A batch has `_rows` rows of `_width` events.
        self._width = min(options.length, int(events.lengths.max()))
        # By default an epoch has about 100 steps, of 256 to 4,096 events each.
        batch_size = context.batch_size or int(np.clip(self.targets / 100, 256, 4096))
        self._rows = max(1, batch_size // self._width)
        self._is_sampled = 0 < options.negatives < items
        # The square root flattens the popularity, and the 1 gives every item a chance.
        popularity = np.bincount(events.items, minlength=items) ** 0.5 + 1
        self._sampling_probabilities = popularity / popularity.sum()
        dropout = options.dropout
        if dropout is None:
            events_per_item = len(events.items) / items
            # It falls from 0.5 at 15 events for each item to 0.2 at 50.
            dropout = float(np.interp(np.log(events_per_item), np.log([15, 50]), [0.5, 0.2]))

        def build() -> Transformer:
            network = Transformer(options.dim, options.blocks, options.heads, self._width, dropout)
            network(tf.zeros((1, 1, options.dim)), tf.zeros((1, 1)))
            return network

        self._network = build()
        self._scoring = build()  # A second copy, which is given the averaged weights
        # A token is one attribute of an item, as a row of the embedding table.
        self._tokens, self._token_weights, tokens = _attributes(log, context)
        initializer = keras.initializers.TruncatedNormal(stddev=0.02, seed=context.seed)
        self._table = keras.Variable(initializer((items + tokens, options.dim)))
        self._variables = [self._table, *self._network.trainable_variables]
        self._optimizer = keras.optimizers.Adam(options.learning_rate, beta_2=0.98)
        self._optimizer.build(self._variables)
        # A running mean of the weights stands in for a falling step size, whose end is not known.
        self._means = [tf.Variable(each.value) for each in self._variables]
        per_epoch = math.ceil(self.targets / (self._rows * self._width))
        self._averaged_steps = 2.0 * per_epoch
        xla = per_epoch * (context.epochs or _EPOCHS_UNVALIDATED) >= _XLA_FROM_STEPS
        self._step = tf.function(self._one_step, jit_compile=xla, autograph=False)
        specs = [tf.TensorSpec((None, None, options.dim)), tf.TensorSpec((None, None))]
        self._specs = specs
        self._read = tf.function(self._last_vector, specs, autograph=False)

    def epoch(self, meter: Meter, deadline: float) -> float:
        """Trains for one epoch, or until the deadline, and returns the mean loss."""
        losses = []
        items = len(self._sampling_probabilities)
        for batch in _packed(self._events, self._width, self._rows, self._random):
            candidates = np.arange(items, dtype=np.int32)
            if self._is_sampled:
                candidates = self._random.choice(
                    candidates, self._options.negatives, p=self._sampling_probabilities
                )
            self.steps += 1
            # The new weights' share in the running mean, which at first spans a quarter of the steps
            share = np.float32(1 / min(1 + self.steps / 4, self._averaged_steps))
            losses.append(float(self._step(*batch, candidates, share)))
            if not math.isfinite(losses[-1]):
                raise Error("The loss turned NaN or infinite. Lower model.learning_rate.")
            *_, weights = batch
            meter.advance(int(np.count_nonzero(weights)), losses[-1], self.steps)
            if time.monotonic() > deadline:
                break
        return float(np.mean(losses))

    def averages(self) -> list[np.ndarray]:
        """Returns a copy of the averaged weights: the table, and then the network's."""
        return [each.numpy() for each in self._means]

    def current_model(self, weights: list[np.ndarray] | None = None) -> SASRec:
        """Returns a model that scores with these weights, by default the averaged ones."""
        table, *network_weights = weights or self.averages()
        for variable, value in zip(self._scoring.trainable_variables, network_weights, strict=True):
            variable.assign(value)
        vectors = self._vectors(
            tf.constant(table), tf.range(len(self._sampling_probabilities))
        ).numpy()

        def read(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [self._read(*inputs).numpy()]

        return _InTraining(
            vectors,
            graph=np.zeros(0, np.uint8),
            length=self._width,
            epochs=0,
            updates=self.steps,
            network=read,
        )

    def finished(self, weights: list[np.ndarray], epochs: int) -> SASRec:
        """Returns the model to store, with these weights and the network converted to ONNX."""
        vectors = self.current_model(weights).item_vectors
        # The conversion is checked on three short histories of different lengths.
        events = min(self._width, 5)
        sample = vectors[self._random.integers(len(vectors), size=(3, events))]
        is_event = np.triu(np.ones((3, events), np.float32), events - 3)
        graph = convert_function(self._last_vector, self._specs, [sample, is_event])
        return SASRec(vectors, np.frombuffer(graph, np.uint8), self._width, epochs, self.steps)

    def _last_vector(self, vectors: tf.Tensor, is_event: tf.Tensor) -> tf.Tensor:
        # The mask serves as `owners`: the padding is one owner, and the real events are another.
        return self._scoring(vectors, is_event)[:, -1]

    def _vectors(self, table: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Returns each item's own embedding plus the weighted embeddings of its attributes."""
        vectors = tf.gather(table, items)
        if not self._tokens.shape[1]:
            return vectors
        attributes = tf.gather(table, tf.gather(self._tokens, items))
        weights = tf.gather(self._token_weights, items)[..., None]
        return vectors + tf.reduce_sum(attributes * weights, axis=-2)

    def _one_step(
        self,
        items: tf.Tensor,
        owners: tf.Tensor,
        targets: tf.Tensor,
        weights: tf.Tensor,
        candidates: tf.Tensor,
        share: tf.Tensor,
    ) -> tf.Tensor:
        """Trains on a batch of `_packed`, in which each target competes with the `candidates`."""
        targets = tf.reshape(targets, [-1])
        weights = tf.reshape(weights, [-1])
        # A sampled candidate stands for more items the rarer it is, so its logit is corrected by how
        # often it is expected in the sample.
        if self._is_sampled:
            expected = self._sampling_probabilities * self._options.negatives
        else:
            expected = np.ones_like(self._sampling_probabilities)
        corrections = tf.constant(np.log(expected), tf.float32)
        with tf.GradientTape() as tape:
            table = self._table.value
            users = self._network(self._vectors(table, items), owners, training=True)
            users = tf.reshape(users, (-1, self._options.dim))
            target_logits = tf.reduce_sum(users * self._vectors(table, targets), axis=1)
            logits = tf.matmul(users, self._vectors(table, candidates), transpose_b=True)
            logits -= tf.gather(corrections, candidates)
            # The target is masked among the candidates, so softplus gives the softmax's cross-entropy.
            rival_logits = tf.reduce_logsumexp(
                tf.where(targets[:, None] == candidates, -1e9, logits), axis=1
            )
            loss = tf.reduce_sum(
                tf.nn.softplus(rival_logits - target_logits) * weights
            ) / tf.reduce_sum(weights)
        gradients = tape.gradient(loss, self._variables)
        self._optimizer.apply([tf.convert_to_tensor(each) for each in gradients], self._variables)
        for mean, variable in zip(self._means, self._variables, strict=True):
            mean.assign_add(share * (variable.value - mean))
        return loss


def _attributes(log: EventLog, context: FitContext) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns each item's attributes as table rows, their weights, and the number of attributes.

    Both arrays are (items, up to _ATTRIBUTES), padded with weight 0. In the table, the attributes'
    rows come after the items'.
    """
    matrix = shared_attributes(context.attributes, log.items)
    item_count = matrix.shape[0]
    lengths = np.diff(matrix.indptr)
    rows = np.repeat(np.arange(item_count), lengths)
    order = np.lexsort((-np.abs(matrix.data), rows))  # Each item's entries, largest first
    ranks = np.arange(len(rows)) - matrix.indptr[rows]
    width = min(_ATTRIBUTES, int(lengths.max(initial=0)))
    tokens = np.zeros((item_count, width), np.int32)
    weights = np.zeros((item_count, width), np.float32)
    is_kept = ranks < width
    cells = (rows[is_kept], ranks[is_kept])
    entries = order[is_kept]
    tokens[cells] = item_count + matrix.indices[entries]
    weights[cells] = matrix.data[entries]
    return tokens, weights, matrix.shape[1]


def _packed(
    events: Histories, width: int, rows: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields batches of four (rows, width) arrays: items, their users, the next items, and weights.

    Histories are laid end to end in a new order each epoch, and cut into rows, which are shuffled.
    A basket's items are shuffled too, and each is to predict a random item of the next basket.
    """
    events = events.take(random.permutation(len(events)))
    followed = np.flatnonzero(events.steps_back)
    inputs = followed
    following = followed + 1
    baskets = events.baskets()
    if len(baskets) < len(events.items):
        basket_numbers = baskets.rows
        inputs = np.lexsort((random.random(len(basket_numbers)), basket_numbers))[followed]
        next_baskets = basket_numbers[followed] + 1
        following = baskets.starts[next_baskets] + random.integers(baskets.lengths[next_baskets])
    columns = (
        events.items[inputs],
        events.rows[inputs],
        events.items[following],
        np.log2(1 + events.weights[following]),
    )
    padding = -len(followed) % (rows * width)
    tables = [np.pad(each, (0, padding)).reshape(-1, width) for each in columns]
    for batch in random.permutation(len(tables[0])).reshape(-1, rows):
        if tables[-1][batch].any():  # A batch of only padding has no weight.
            yield tuple(table[batch] for table in tables)
