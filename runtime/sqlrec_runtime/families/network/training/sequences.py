"""Trains SASRec on packed histories, with a full softmax or one sampled by popularity."""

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

_EPOCHS_UNVALIDATED = 20
_MAX_EPOCHS = 200
_PATIENCE = 3
_CHECKED_SCORES = 2**26
_CHECKED_BY = "ndcg@50"
_ATTRIBUTES = 16  # The weightiest of an item's count.
_XLA_FROM_STEPS = 300


@dataclass(frozen=True)
class _InTraining(SASRec):
    network: Graph

    @property
    def _read(self) -> Graph:
        return self.network


def fit_sasrec(log: EventLog, options: SASRecOptions, context: FitContext) -> SASRec:
    keras.utils.set_random_seed(context.seed)
    if context.refits:
        context = replace(context, deadline=context.deadline - context.seconds_left / 2)
    trainer = _Trainer(log, options, context)
    earlier = context.earlier
    checked_users = max(1000, _CHECKED_SCORES // len(log.items))
    held_out = None
    if context.held_out is not None:
        held_out = HeldOutLists.of(context.held_out.sample(checked_users))
    epochs = earlier.epochs if isinstance(earlier, SASRec) else context.epochs
    if epochs is not None and context.patience is None:
        held_out = None
    epochs = epochs or (_MAX_EPOCHS if held_out else _EPOCHS_UNVALIDATED)
    meter = Meter("Training", trainer.targets * (1 if held_out else epochs), repeats=bool(held_out))
    best = None
    gain = -1.0
    kept = 0
    stale = 0
    checked_at = 0
    for epoch in count(1):
        started = time.monotonic()
        loss = trainer.epoch(meter, context.deadline)
        is_last = epoch == epochs or context.seconds_left < time.monotonic() - started
        if held_out is None:
            kept = epoch
        elif is_last or (epoch - checked_at >= 2 and trainer.steps >= 100):
            value = held_out.measure(trainer.ranking(), [_CHECKED_BY])[_CHECKED_BY]
            checked_at = epoch
            emit(Validated(trainer.steps, epoch, loss, 1 - value, value > gain))
            stale = 0 if value > gain else stale + 1
            if value > gain:
                best = trainer.averages()
                gain = value
                kept = epoch
        if is_last or stale >= (context.patience or _PATIENCE):
            break
    if is_last and epoch != epochs:
        emit(Notice(f"Training ended in epoch {epoch}, to keep within train.seconds."))
    return trainer.finished(best or trainer.averages(), kept)


class _Trainer:
    def __init__(self, log: EventLog, options: SASRecOptions, context: FitContext) -> None:
        self._options = options
        self._random = np.random.default_rng(context.seed)
        items = len(log.items)
        self._events = events = log.liked
        self.targets = int(np.count_nonzero(events.steps_back))
        self.steps = 0
        if not self.targets:
            raise Error(
                "No user has two events at different times, so there is no order to learn. "
                "Use ItemKNN or Popular."
            )
        self._width = min(options.length, int(events.lengths.max()))
        size = context.batch_size or int(np.clip(self.targets / 100, 256, 4096))
        self._rows = max(1, size // self._width)
        self._is_sampled = 0 < options.negatives < items
        chances = np.bincount(events.items, minlength=items) ** 0.5 + 1
        self._chances = chances / chances.sum()
        dropout = options.dropout
        if dropout is None:
            dropout = float(
                np.interp(np.log(len(events.items) / items), np.log([15, 50]), [0.5, 0.2])
            )

        def build() -> Transformer:
            network = Transformer(options.dim, options.blocks, options.heads, self._width, dropout)
            network(tf.zeros((1, 1, options.dim)), tf.zeros((1, 1)))
            return network

        self._network, self._scoring = build(), build()
        self._tokens, self._token_weights, tokens = _attributes(log, context)
        start = keras.initializers.TruncatedNormal(stddev=0.02, seed=context.seed)
        self._table = keras.Variable(start((items + tokens, options.dim)))
        self._variables = [self._table, *self._network.trainable_variables]
        self._optimizer = keras.optimizers.Adam(options.learning_rate, beta_2=0.98)
        self._optimizer.build(self._variables)
        # A running mean of the weights stands in for a falling step size, whose end is not known.
        self._means = [tf.Variable(each.value) for each in self._variables]
        per_epoch = math.ceil(self.targets / (self._rows * self._width))
        self._memory = 2.0 * per_epoch
        xla = per_epoch * (context.epochs or _EPOCHS_UNVALIDATED) >= _XLA_FROM_STEPS
        self._step = tf.function(self._one_step, jit_compile=xla, autograph=False)
        specs = [tf.TensorSpec((None, None, options.dim)), tf.TensorSpec((None, None))]
        self._specs, self._read = specs, tf.function(self._last_vector, specs, autograph=False)

    def epoch(self, meter: Meter, deadline: float) -> float:
        losses = []
        items = len(self._chances)
        for batch in _packed(self._events, self._width, self._rows, self._random):
            candidates = np.arange(items, dtype=np.int32)
            if self._is_sampled:
                candidates = self._random.choice(
                    candidates, self._options.negatives, p=self._chances
                )
            self.steps += 1
            share = np.float32(1 / min(1 + self.steps / 4, self._memory))
            losses.append(float(self._step(*batch, candidates, share)))
            if not math.isfinite(losses[-1]):
                raise Error("The loss is no longer a number. Lower model.learning_rate.")
            meter.advance(int(np.count_nonzero(batch[3])), losses[-1], self.steps)
            if time.monotonic() > deadline:
                break
        return float(np.mean(losses))

    def averages(self) -> list[np.ndarray]:
        return [each.numpy() for each in self._means]

    def ranking(self, weights: list[np.ndarray] | None = None) -> SASRec:
        table, *others = weights or self.averages()
        for variable, value in zip(self._scoring.trainable_variables, others, strict=True):
            variable.assign(value)
        vectors = self._vectors(tf.constant(table), tf.range(len(self._chances))).numpy()

        def read(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [self._read(*inputs).numpy()]

        return _InTraining(vectors, np.zeros(0, np.uint8), self._width, 0, self.steps, read)

    def finished(self, weights: list[np.ndarray], epochs: int) -> SASRec:
        vectors = self.ranking(weights).item_vectors
        events = min(self._width, 5)
        sample = vectors[self._random.integers(len(vectors), size=(3, events))]
        is_event = np.triu(np.ones((3, events), np.float32), events - 3)
        graph = convert_function(self._last_vector, self._specs, [sample, is_event])
        return SASRec(vectors, np.frombuffer(graph, np.uint8), self._width, epochs, self.steps)

    def _last_vector(self, vectors: tf.Tensor, is_event: tf.Tensor) -> tf.Tensor:
        return self._scoring(vectors, is_event)[:, -1]

    def _vectors(self, table: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """An item's own vector, plus those of its attributes."""
        vectors = tf.gather(table, items)
        if not self._tokens.shape[1]:
            return vectors
        described = tf.gather(table, tf.gather(self._tokens, items))
        return vectors + tf.reduce_sum(
            described * tf.gather(self._token_weights, items)[..., None], -2
        )

    def _one_step(
        self,
        items: tf.Tensor,
        owners: tf.Tensor,
        targets: tf.Tensor,
        weights: tf.Tensor,
        candidates: tf.Tensor,
        share: tf.Tensor,
    ) -> tf.Tensor:
        targets = tf.reshape(targets, [-1])
        weights = tf.reshape(weights, [-1])
        # A candidate stands for as many items as it is rare in the sample.
        expected = self._chances * self._options.negatives if self._is_sampled else self._chances**0
        corrections = tf.constant(np.log(expected), tf.float32)
        with tf.GradientTape() as tape:
            table = self._table.value
            users = self._network(self._vectors(table, items), owners, training=True)
            users = tf.reshape(users, (-1, self._options.dim))
            own = tf.reduce_sum(users * self._vectors(table, targets), 1)
            logits = tf.matmul(users, self._vectors(table, candidates), transpose_b=True)
            logits -= tf.gather(corrections, candidates)
            others = tf.reduce_logsumexp(tf.where(targets[:, None] == candidates, -1e9, logits), 1)
            loss = tf.reduce_sum(tf.nn.softplus(others - own) * weights) / tf.reduce_sum(weights)
        gradients = tape.gradient(loss, self._variables)
        self._optimizer.apply([tf.convert_to_tensor(each) for each in gradients], self._variables)
        for mean, variable in zip(self._means, self._variables, strict=True):
            mean.assign_add(share * (variable.value - mean))
        return loss


def _attributes(log: EventLog, context: FitContext) -> tuple[np.ndarray, np.ndarray, int]:
    """For each item, the table's rows of its attributes and their weights. Also how many there are."""
    matrix = shared_attributes(context.attributes, log.items)
    rows = np.repeat(np.arange(matrix.shape[0]), lengths := np.diff(matrix.indptr))
    order = np.lexsort((-np.abs(matrix.data), rows))
    places = np.arange(len(rows)) - matrix.indptr[rows]
    width = min(_ATTRIBUTES, int(lengths.max(initial=0)))
    tokens, weights = (np.zeros((matrix.shape[0], width), kind) for kind in (np.int32, np.float32))
    at = (rows[places < width], places[places < width])
    kept = order[places < width]
    tokens[at] = matrix.shape[0] + matrix.indices[kept]
    weights[at] = matrix.data[kept]
    return tokens, weights, matrix.shape[1]


def _packed(
    events: Histories, width: int, rows: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of items, their owners, the items that follow and those events' weights.

    Histories are laid end to end in a new order each epoch, and cut into rows, which are shuffled.
    A basket's items are shuffled too, and each is to predict a random item of the next basket.
    """
    events = events.take(random.permutation(len(events)))
    is_followed = np.flatnonzero(events.steps_back)
    read = is_followed
    following = is_followed + 1
    baskets = events.baskets()
    if len(baskets) < len(events.items):
        numbers = baskets.rows
        read = np.lexsort((random.random(len(numbers)), numbers))[is_followed]
        later = numbers[is_followed] + 1
        following = baskets.starts[later] + random.integers(baskets.lengths[later])
    columns = (
        events.items[read],
        events.rows[read],
        events.items[following],
        np.log2(1 + events.weights[following]),
    )
    padding = -len(is_followed) % (rows * width)
    tables = [np.pad(each, (0, padding)).reshape(-1, width) for each in columns]
    for batch in random.permutation(len(tables[0])).reshape(-1, rows):
        if tables[3][batch].any():
            yield tuple(table[batch] for table in tables)
