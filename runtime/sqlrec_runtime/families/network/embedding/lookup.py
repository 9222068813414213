"""From a batch's row numbers to its embeddings, through each distinct row once."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.table_kinds import TrainedLayout
from sqlrec_runtime.features.encoded import Indexes

# With L2, a table within either of these sizes is updated whole, as a dense trainer would.
_WHOLE_TABLE_BATCHES = 32
_WHOLE_TABLE_ROWS = 4096

WholeTable = Literal["never", "if small", "always"]


class Lookup(NamedTuple):
    rows: tf.Tensor  # The table rows to fetch. The rest index into those.
    single: tf.Tensor
    items: tf.Tensor
    cells: tf.Tensor  # For each item: example * the layout's cells + its own cell
    weights: tf.Tensor

    @classmethod
    def of(cls, ids: Indexes) -> "Lookup":
        """A lookup with no rows to fetch first, which indexes into the table itself."""
        cells = np.repeat(np.arange(ids.lengths.size, dtype=np.int32), ids.lengths.ravel())
        return cls(np.zeros(0, np.int32), ids.single, ids.items, cells, ids.weights)

    @classmethod
    def signature(cls, layout: TrainedLayout, batch_size: int | None) -> "Lookup":
        vector = tf.TensorSpec([None], tf.int32)
        single = tf.TensorSpec([batch_size, len(layout.single)], tf.int32)
        return cls(vector, single, vector, vector, tf.TensorSpec([None], tf.float32))


class LookupPlanner:
    """Finds the distinct rows on the host, ahead of the step, without sorting or hashing."""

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
        # Each use writes its position on its row's mark. One of them stays, and stands for the row.
        positions = np.arange(len(used), dtype=np.int32)
        self._marks[used] = positions
        rows = used[self._marks.take(used) == positions]
        self._marks[rows] = positions[: len(rows)]
        return rows, self._marks.take(used)


class LookupPadder:
    """Pads lookups to sizes that seldom change, since XLA compiles anew for each size."""

    def __init__(self) -> None:
        self._rows = self._items = 0

    def pad(self, lookup: Lookup, spare_row: int) -> Lookup:
        if len(lookup.rows) > self._rows:
            self._rows = min(_with_headroom(len(lookup.rows)), spare_row)
        if len(lookup.items) > self._items:
            self._items = _with_headroom(len(lookup.items))
        rows = _padded(lookup.rows, self._rows, spare_row)
        return Lookup(rows, lookup.single, *(_padded(part, self._items, 0) for part in lookup[2:]))


def _with_headroom(size: int) -> int:
    return int(1.02 * size + 4 * size**0.5)


def _padded(array: np.ndarray, size: int, filler: int) -> np.ndarray:
    return np.concatenate([array, np.full(size - len(array), filler, array.dtype)])


def embed(
    take: Callable[[tf.Tensor], tf.Tensor], lookup: Lookup, layout: TrainedLayout
) -> tf.Tensor:
    """(batch, fields, width). `take` gives the weights for a vector of the lookup's indexes."""
    batch, width = lookup.single.shape[0] or tf.shape(lookup.single)[0], layout.kind.width
    single = tf.reshape(take(tf.reshape(lookup.single, [-1])), (batch, len(layout.single), width))
    if not layout.pooled:
        return single
    items = take(lookup.items) * lookup.weights[:, None]
    pooled = tf.math.unsorted_segment_sum(items, lookup.cells, batch * layout.cells)
    return tf.concat([single, tf.reshape(pooled, (batch, layout.cells, width))], axis=1)


def row_gradients(gradient: tf.Tensor, lookup: Lookup, layout: TrainedLayout) -> tf.Tensor:
    """The reverse of `embed`: sums the fields' gradients into one for each of `lookup.rows`."""
    count, singles = tf.size(lookup.rows), len(layout.single)
    if not layout.pooled:
        return tf.math.unsorted_segment_sum(gradient, lookup.single, count)
    pooled = tf.reshape(gradient[:, singles:], (-1, layout.kind.width))
    items = tf.gather(pooled, lookup.cells) * lookup.weights[:, None]
    return tf.math.unsorted_segment_sum(
        gradient[:, :singles], lookup.single, count
    ) + tf.math.unsorted_segment_sum(items, lookup.items, count)
