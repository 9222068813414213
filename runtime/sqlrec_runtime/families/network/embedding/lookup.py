"""Finds the distinct table rows that a batch uses, so that a step reads and writes each of them once.

A single field has one id in each example. A pooled field has a list, whose ids are called items. An
item is added into a cell, which is one vector of the table's output for its example.
"""

from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.table_kinds import TrainedLayout
from sqlrec_runtime.features.encoded import Indexes

# With L2, a small table is updated whole in each step, as a dense trainer would. Small means that its
# rows are at most _WHOLE_TABLE_BATCHES times the batch size, or at most _WHOLE_TABLE_ROWS.
_WHOLE_TABLE_BATCHES = 32
_WHOLE_TABLE_ROWS = 4096

WholeTable = Literal["never", "if small", "always"]  # When a lookup lists all of a table's rows


class Lookup(NamedTuple):
    """How one batch reads one table. The members are NumPy arrays until a graph takes them."""

    rows: tf.Tensor  # The table rows to fetch
    single: tf.Tensor  # (examples, single fields): positions in `rows`
    items: tf.Tensor  # For each item, its position in `rows`
    cells: tf.Tensor  # For each item: example * the pooled cells of an example + its own cell
    weights: tf.Tensor  # For each item, its weight in its cell's sum

    @classmethod
    def of(cls, ids: Indexes) -> "Lookup":
        """Returns a lookup with empty `rows`, whose `single` and `items` are still table rows."""
        cells = np.repeat(np.arange(ids.lengths.size, dtype=np.int32), ids.lengths.ravel())
        return cls(np.zeros(0, np.int32), ids.single, ids.items, cells, ids.weights)

    @classmethod
    def signature(cls, layout: TrainedLayout, batch_size: int | None) -> "Lookup":
        """Returns a lookup of TensorSpecs, for tracing a graph."""
        vector = tf.TensorSpec([None], tf.int32)
        single = tf.TensorSpec([batch_size, len(layout.single)], tf.int32)
        return cls(vector, single, vector, vector, tf.TensorSpec([None], tf.float32))


class LookupPlanner:
    """Turns a batch's table rows into a `Lookup`, ahead of the step, without sorting or hashing.

    `whole` says when a lookup lists all of the table's rows, so that L2 shrinks the unused ones
    too.
    """

    def __init__(self, layout: TrainedLayout, whole: WholeTable = "never") -> None:
        self._marks = np.empty(layout.capacity, np.int32)
        self._whole = whole

    @classmethod
    def for_training(cls, layout: TrainedLayout, may_be_whole: bool) -> "LookupPlanner":
        kind = layout.kind
        if kind.l2 and kind.l2_rows == "all":
            return cls(layout, "always")
        is_optional = kind.l2 and kind.l2_rows == "auto" and may_be_whole
        return cls(layout, "if small" if is_optional else "never")

    def plan(self, ids: Indexes) -> Lookup:
        used = np.concatenate([ids.single.ravel(), ids.items])
        is_small = len(self._marks) <= max(
            _WHOLE_TABLE_BATCHES * len(ids.single), _WHOLE_TABLE_ROWS
        )
        if self._whole == "always" or (self._whole == "if small" and is_small):
            return Lookup.of(ids)._replace(rows=np.arange(len(self._marks), dtype=np.int32))
        rows, indexes = self._distinct(used)
        single = indexes[: ids.single.size].reshape(ids.single.shape)
        return Lookup.of(ids)._replace(rows=rows, single=single, items=indexes[ids.single.size :])

    def _distinct(self, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the distinct rows among `used`, and each use's position among those."""
        # Each use writes its position on its row's mark. One of them stays, and stands for the row.
        positions = np.arange(len(used), dtype=np.int32)
        self._marks[used] = positions
        rows = used[self._marks.take(used) == positions]
        self._marks[rows] = positions[: len(rows)]
        return rows, self._marks.take(used)
