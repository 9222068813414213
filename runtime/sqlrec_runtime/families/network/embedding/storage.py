"""The `Storage` interface, which holds the numbers of an embedding table, and two implementations.

Others are elsewhere, such as in blocks.py, which gives rare ids shorter rows (dynamic_dim), and in
cluster/sharded.py for parameter servers.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import tensorflow as tf


class Storage(Protocol):
    """A matrix whose rows are read and written by number. New rows are zeros."""

    @property
    def generation(self) -> int:
        """A counter that rises when the graphs that use this storage must be traced again."""

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns the rows that have these numbers."""

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        """Writes these rows.

        `fetched` are the values from which `values` were computed. A storage that several workers
        share uses them to keep the changes that others have made since.
        """

    def grow(self, rows: int) -> None:
        """Extends the storage to this number of rows."""

    def keep(self, rows: np.ndarray) -> None:
        """Keeps only these rows, and renumbers them in this order."""


# Creates a storage from the number of rows, their size and type, and how many numbers at the start
# of a row are weights. The rest of a row is the optimizer's state.
NewStorage = Callable[[int, int, tf.DType, int], Storage]


class ArrayStorage:
    """A NumPy array, for a process that trains alone and uses its rows outside any graph."""

    generation = 0

    def __init__(self, rows: int, size: int, dtype: tf.DType, weights: int) -> None:
        self.array = np.zeros((rows, size), dtype.as_numpy_dtype)

    def fetch(self, rows: tf.Tensor) -> np.ndarray:
        return self.array.take(rows, axis=0)

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        self.array[np.asarray(rows)] = values

    def grow(self, rows: int) -> None:
        self.array = np.pad(self.array, [(0, rows - len(self.array)), (0, 0)])

    def keep(self, rows: np.ndarray) -> None:
        self.array = self.fetch(rows)


class VariableStorage:
    """A TensorFlow variable, for a worker of a synchronous cluster, whose whole step is one graph."""

    generation = 0

    def __init__(self, rows: int, size: int, dtype: tf.DType, weights: int) -> None:
        # The shape leaves the number of rows open, so graphs stay valid when that changes.
        with tf.device("CPU:0"):
            self._variable = tf.Variable(
                lambda: tf.zeros((rows, size), dtype), trainable=False, shape=(None, size)
            )
        self._rows = rows

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        return self._variable.sparse_read(rows)

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        self._variable.scatter_update(tf.IndexedSlices(values, rows))

    def grow(self, rows: int) -> None:
        self._variable.assign(tf.pad(self._variable, [(0, rows - self._rows), (0, 0)]))
        self._rows = rows

    def keep(self, rows: np.ndarray) -> None:
        self._variable.assign(self.fetch(rows))
        self._rows = len(rows)
