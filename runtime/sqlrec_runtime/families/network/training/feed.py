"""Makes the batches of a training, shuffled over all rows, on a thread ahead of the steps.

A batch depends only on the seed, the number of the run (a training or an online slice) and its step
number, so a resumed training, and every worker of a cluster, gets the same batches. Each batch
comes with a `Lookup` for each embedding table, which lists the table rows that it uses. `Feed.rows`
and `Examples.rows` are about rows of the data instead: their count, and their numbers.
"""

import math
from collections.abc import Generator
from itertools import count
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.families.network.embedding.lookup import Lookup, LookupPlanner
from sqlrec_runtime.families.network.table_kinds import TrainedLayout
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.features.encoded import Examples, Indexes
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.vocabulary import RARE, Vocabulary
from sqlrec_runtime.parallel import in_order

# This share of ids is shown as unseen, so that their shared row learns even if no id is rare.
UNSEEN_RATE = 0.01
_SHUFFLE, _UNSEEN = range(2)  # These keep the two streams of random numbers apart.


class Step(NamedTuple):
    """The inputs of one training step."""

    lookups: list[Lookup]  # One for each table
    numbers: np.ndarray
    targets: np.ndarray
    weights: np.ndarray  # Each example's weight in the loss, which is 0 for padding


class Feed:
    def __init__(
        self,
        model: NeuralModel,
        examples: Examples,
        batch_size: int,
        seed: int,
        whole_tables: bool = True,
    ) -> None:
        """With `whole_tables`, L2 may also shrink the rows of a small table that a batch does not use."""
        self.rows = len(examples.rows)
        self.batch_size = batch_size
        self.steps_per_epoch = math.ceil(self.rows / self.batch_size)
        self._examples = examples
        self._objective = model.objective
        self._layout = model.layout
        self._seed = [seed, model.encoder.run - 1]
        self._planners = [
            LookupPlanner.for_training(each, whole_tables) for each in model.layout.tables
        ]
        self._hiders = [_IdHider(layout) for layout in model.layout.tables]
        weights = examples.targets.weights
        self._mean_weight = 1.0 if weights is None else weights[examples.rows].mean()
        self._epoch = -1
        self._order = examples.rows

    def rows_before(self, step: int) -> int:
        """Returns how many rows all steps before this one have trained on."""
        epochs, rest = divmod(step, self.steps_per_epoch)
        return epochs * self.rows + rest * self.batch_size

    def steps(self, first: int) -> Generator[Step, None, None]:
        """Yields the batches from step `first` on, without end."""
        return in_order(self._step, count(first), threads=1)

    def _step(self, step: int) -> Step:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            shuffle = np.random.default_rng([*self._seed, _SHUFFLE, epoch])
            self._epoch = epoch
            self._order = shuffle.permutation(self._examples.rows)
        # An epoch's last batch is filled with rows of no weight: shapes never change, and batch
        # norm always sees a full batch of real rows.
        places = np.arange(position * self.batch_size, (position + 1) * self.batch_size)
        rows = self._order.take(places, mode="wrap")
        batch = self._examples.data.take(rows)
        targets = self._examples.targets.take(rows)
        weights = (places < self.rows).astype(np.float32)
        if targets.weights is not None:
            weights *= targets.weights / self._mean_weight

        random = np.random.default_rng([*self._seed, _UNSEEN, step])
        lookups = []
        for table, hider, planner in zip(
            self._layout.tables, self._hiders, self._planners, strict=True
        ):
            ids = table.ids(batch)
            hider.hide_some(ids, random)
            lookups.append(planner.plan(ids))
        return Step(
            lookups, self._layout.dense(batch), self._objective.targets(targets.labels), weights
        )


def blank_step(model: NeuralModel, batch_size: int) -> Step:
    """Returns a step for compiling: it has real shapes, but every id is row 0 and every weight is 0."""
    lookups = []
    for layout in model.layout.tables:
        single = np.zeros((batch_size, len(layout.single)), np.int32)
        no_items = np.zeros(0, np.int32)
        first_row = np.zeros(1, np.int32)
        lookups.append(Lookup(first_row, single, no_items, no_items, np.zeros(0, np.float32)))
    *_, numbers, labels = model.network.input_specs(with_labels=True, rows=batch_size)
    shapes = numbers.shape, labels.shape, batch_size
    return Step(lookups, *(np.zeros(shape, np.float32) for shape in shapes))


class _IdHider:
    """Replaces a random few of a batch's ids, in place, by the rows that rare and unseen ids share."""

    def __init__(self, layout: TrainedLayout) -> None:
        self._single = _rare_rows(layout, layout.single)
        self._pooled = _rare_rows(layout, layout.pooled)

    def hide_some(self, ids: Indexes, random: np.random.Generator) -> None:
        if ids.single.size:
            places = _some_places(ids.single.size, random)
            _hide(ids.single.reshape(-1), places, self._single[places % len(self._single)], random)
        if ids.items.size:
            places = _some_places(ids.items.size, random)
            cells = np.searchsorted(np.cumsum(ids.lengths), places, side="right")
            _hide(ids.items, places, self._pooled[cells % len(self._pooled)], random)


def _rare_rows(layout: TrainedLayout, fields: list[Field]) -> np.ndarray:
    """Returns (cells, 2): the first of each cell's shared rows, which are consecutive, and their count.

    A field has one cell, or one for each step of a sequence. Only a vocabulary has shared rows.
    """
    spans = []
    for field in fields:
        source = field.source
        span = (0, 0)
        if isinstance(source.indexer, Vocabulary):
            shared = layout.rows[source][RARE : source.indexer.fixed]
            if len(shared):
                span = (shared[0], len(shared))
        spans += [span] * field.cells
    return np.array(spans)


def _some_places(size: int, random: np.random.Generator) -> np.ndarray:
    return random.integers(size, size=random.binomial(size, UNSEEN_RATE))


def _hide(
    ids: np.ndarray, places: np.ndarray, rare_rows: np.ndarray, random: np.random.Generator
) -> None:
    """Sets `ids` at each place to one of its shared rows, if `rare_rows` gives it any."""
    has_shared_rows = rare_rows[:, 1] > 0
    firsts, counts = rare_rows[has_shared_rows].T
    ids[places[has_shared_rows]] = firsts + random.integers(counts)
