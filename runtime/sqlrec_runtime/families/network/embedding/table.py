"""An embedding table in training, shared by all columns with the same width and optimizer settings.

The table knows only row numbers. layout.py says which id has which row. A row's weights are its
embedding and then its first-order weights. Its slots are the optimizer's state for those weights.

A first-order weight is an id's term in the linear part of a model.
"""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.blocks import BlockStorage
from sqlrec_runtime.families.network.embedding.optimizers import Ops, T, update
from sqlrec_runtime.families.network.embedding.storage import ArrayStorage, NewStorage, Storage
from sqlrec_runtime.families.network.table_kinds import TableKind

CHUNK_BYTES = 32 * 2**20  # Rows are read, written and saved in pieces of about this size.
INITIAL_DEVIATION = 0.01  # The standard deviation of a new embedding's random weights
# A first-order weight must move the logit by itself, so it gets only this share of the L2 penalty.
_FIRST_ORDER_L2 = 0.1


class Table:
    """A row holds its weights and the optimizer's slots beside them.

    So a step reads and writes each row once, and its cost grows with the batch, not the table.
    """

    def __init__(
        self, kind: TableKind, capacity: int, new_storage: NewStorage = ArrayStorage
    ) -> None:
        self.kind = kind
        self.capacity = capacity
        self._slots = kind.optimizer.slots
        self.row_size = kind.width * (1 + len(self._slots))
        self._watchers: list[np.ndarray] = []  # The masks that `watch` has given out
        self.last_steps = np.zeros(capacity, np.int64)  # The step that last used each row
        shares = [1.0] * kind.dim + [_FIRST_ORDER_L2] * kind.linear
        self.penalties = np.float32(kind.l2) * np.array(shares, np.float32)  # L2, by column
        rows = capacity + 1  # The spare one keeps the storage from ever being empty.
        self.blocks: BlockStorage | None = None  # Set with dynamic_dim, where rare ids are shorter
        if kind.blocks > 1:
            self.blocks = BlockStorage(kind, self._slots, rows, new_storage)
        self._storage: Storage = self.blocks or new_storage(
            rows, self.row_size, tf.float32, kind.width
        )

    @property
    def generation(self) -> int:
        return self._storage.generation

    def make_room(self, capacity: int) -> None:
        """Grows the table to at least `capacity` rows. That copies it, so it leaves room to spare."""
        if capacity > self.capacity:
            self.capacity = max(capacity, self.capacity + self.capacity // 4)
            self._watchers = []
            self._storage.grow(self.capacity + 1)
            self.last_steps = np.pad(self.last_steps, (0, self.capacity - len(self.last_steps)))

    def keep(self, rows: np.ndarray) -> None:
        """Frees all other rows, and numbers these from 0."""
        self._storage.keep(np.append(rows, self.capacity).astype(np.int32))  # With the spare row
        self.capacity = len(rows)
        self.last_steps = self.last_steps[rows]
        self._watchers = []

    @property
    def array(self) -> np.ndarray:
        """The NumPy array of all whole rows. Only a local table without blocks has one."""
        assert isinstance(self._storage, ArrayStorage)
        return self._storage.array

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        """Returns whole rows. Unlike `read`, it also works inside a graph."""
        return self._storage.fetch(rows)

    def updated(self, ops: Ops, fetched: T, gradient: T, rate_factor: T, step: T) -> Sequence[T]:
        """Returns the weights and each slot of the `fetched` whole rows after one update.

        It adds the L2 penalty to `gradient`, and stores nothing. `ops` is NumPy, or TENSOR_OPS in a
        graph.
        """
        width = self.kind.width
        parts = [fetched[:, start : start + width] for start in range(0, self.row_size, width)]
        if self.kind.l2:
            gradient = gradient + parts[0] * self.penalties
        optimizer = self.kind.optimizer
        return update(ops, optimizer, parts, gradient, optimizer.learning_rate * rate_factor, step)

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns whole rows, in an array that the caller may change."""
        return np.require(self.fetch(rows), requirements="W")

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Returns the rows without their slots. `rows` may have repeats."""
        if isinstance(self._storage, ArrayStorage):
            return self._storage.array[rows, : self.kind.width]
        # Rows may have to travel from a server, so each is fetched only once.
        distinct, places = np.unique(rows, return_inverse=True)
        return self.read(distinct)[places, : self.kind.width]

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Stores whole rows, and marks them as changed."""
        self.store(rows, values)
        self.note_changes(rows)

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        """Stores whole rows, also inside a graph. The caller must call `note_changes` itself."""
        self._storage.store(rows, values, fetched)

    def watch(self) -> np.ndarray:
        """Returns a mask of changed rows, all set at first. The caller clears it as it catches up.

        The table stops updating the mask when it is resized.
        """
        self._watchers.append(np.ones(self.capacity, bool))
        return self._watchers[-1]

    def note_changes(self, rows: np.ndarray) -> None:
        for mask in self._watchers:
            mask[rows] = True

    def with_fresh_slots(self, weights: np.ndarray) -> np.ndarray:
        """Returns whole rows made of these weights and the slots' initial values."""
        values = np.empty((len(weights), self.row_size), np.float32)
        values[:, : self.kind.width] = weights
        values[:, self.kind.width :] = np.repeat(self._slots, self.kind.width)
        return values

    def reset(
        self, rows: np.ndarray, random: np.random.Generator, initializer: str | None = None
    ) -> None:
        """Initializes rows: random embeddings, by default small, zero first-order weights, fresh slots."""
        for chunk in self.chunks(rows):
            weights = np.zeros((len(chunk), self.kind.width), np.float32)
            shape = (len(chunk), self.kind.dim)
            if initializer is None or not self.kind.dim:
                weights[:, : shape[1]] = (
                    random.standard_normal(shape, np.float32) * INITIAL_DEVIATION
                )
            else:
                weights[:, : shape[1]] = _drawn(initializer, shape, len(rows))
            self.write(chunk, self.with_fresh_slots(weights))

    def copy_weights(self, sources: np.ndarray, rows: np.ndarray) -> None:
        """Gives each of `rows` the weights of its row in `sources`, and fresh slots."""
        for origins, chunk in zip(self.chunks(sources), self.chunks(rows), strict=True):
            self.write(chunk, self.with_fresh_slots(self.weights(origins)))

    def chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yields `rows` in pieces small enough to hold in memory at once."""
        size = max(1, CHUNK_BYTES // (4 * self.row_size))  # A float32 has 4 bytes.
        return (rows[start : start + size] for start in range(0, len(rows), size))


def _drawn(name: str, shape: tuple[int, int], all_rows: int) -> np.ndarray:
    """Draws some rows with a Keras initializer, scaled as part of a matrix of `all_rows` rows.

    The scale of Glorot's and He's initializers depends on the size of the whole matrix.
    """
    initializer = keras.initializers.get(name)
    values = np.asarray(initializer(shape))
    if not isinstance(initializer, keras.initializers.VarianceScaling):
        return values
    fan_out = shape[1] if initializer.mode == "fan_avg" else 0
    return values * np.sqrt((shape[0] + fan_out) / (all_rows + fan_out))
