"""The storage for embedding.dynamic_dim, in which rare ids have shorter embeddings and take less
memory.

An embedding is cut into equal blocks. Every id has the first, and gains the later ones as its count
grows. A whole row has several parts of equal width: the weights, and then each of the optimizer's
slots (its state for those weights). Each part is the embedding followed by the first-order weights.
"""

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.storage import NewStorage
from sqlrec_runtime.families.network.table_kinds import TableKind

# The tail's first two rows are special. A block that an id lacks is read from the first, which stays
# blank, and is written to the second, which nothing reads.
_MISSING = 0
_DISCARDED = 1


class BlockStorage:
    """Acts as a `Storage` of whole rows, in which the blocks that a row lacks stay zero.

    `_head` has each row's first block and first-order weights. `_tail` has one later block in each
    of its rows. `_places` says for each row where in the tail its later blocks lie. `slots` are the
    initial values of the optimizer's slots.
    """

    def __init__(
        self, kind: TableKind, slots: list[float], rows: int, new_storage: NewStorage
    ) -> None:
        self._kind = kind
        self._parts = 1 + len(slots)
        self._width = kind.dim // kind.blocks  # The width of one block
        self._head = new_storage(
            rows, self._parts * (self._width + kind.linear), tf.float32, self._width + kind.linear
        )
        # The last argument is the number of weights in a row. It is 0, as these hold only positions.
        self._places = new_storage(rows, kind.blocks - 1, tf.int32, 0)
        # The tail starts with only its two special rows.
        self._tail = new_storage(2, self._parts * self._width, tf.float32, self._width)
        self._blank = np.repeat(np.array([0, *slots], np.float32), self._width)
        self._tail.store(tf.constant([_MISSING]), tf.constant(self._blank[None]))
        self._free = np.zeros(0, np.int32)  # The tail's unused rows
        self._tail_rows = 2

    @property
    def generation(self) -> int:
        return sum(each.generation for each in (self._head, self._places, self._tail))

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        parts = self._parts
        width = self._width
        later_blocks = self._kind.blocks - 1
        head = tf.reshape(self._head.fetch(rows), (-1, parts, width + self._kind.linear))
        tail = self._tail.fetch(tf.reshape(self._places.fetch(rows), [-1]))
        tail = tf.transpose(tf.reshape(tail, (-1, later_blocks, parts, width)), (0, 2, 1, 3))
        pieces = [
            head[:, :, :width],
            tf.reshape(tail, (-1, parts, later_blocks * width)),
            head[:, :, width:],
        ]
        return tf.reshape(tf.concat(pieces, axis=2), (-1, parts * self._kind.width))

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        head, tail = self._split(values)
        old_head, old_tail = (None, None) if fetched is None else self._split(fetched)
        # The maximum turns _MISSING into _DISCARDED.
        places = tf.maximum(tf.reshape(self._places.fetch(rows), [-1]), _DISCARDED)
        self._head.store(rows, head, old_head)
        self._tail.store(places, tail, old_tail)

    def grow(self, rows: int) -> None:
        self._head.grow(rows)
        self._places.grow(rows)

    def keep(self, rows: np.ndarray) -> None:
        self._head.keep(rows)
        self._places.keep(rows)
        new_rows = np.arange(len(rows), dtype=np.int32)
        places = self._places_of(new_rows)
        used = np.union1d(places, [_MISSING, _DISCARDED]).astype(np.int32)
        self._tail.keep(used)
        self._places.store(new_rows, tf.constant(np.searchsorted(used, places), tf.int32))
        self._free = np.zeros(0, np.int32)
        self._tail_rows = len(used)

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        """Returns how many blocks each of these rows has."""
        return 1 + np.count_nonzero(self._places_of(rows), axis=1)

    def set_blocks(self, rows: np.ndarray, blocks: np.ndarray | int) -> None:
        """Gives each row this number of blocks. A block that a row gains starts at zero."""
        places = self._places_of(rows)
        should_have = np.arange(1, self._kind.blocks) < np.broadcast_to(blocks, len(rows))[:, None]
        self._free = np.concatenate([self._free, places[~should_have & (places != _MISSING)]])
        is_gained = should_have & (places == _MISSING)
        count = int(np.count_nonzero(is_gained))
        if count > len(self._free):
            end = self._tail_rows + max(count - len(self._free), self._tail_rows // 4)
            self._tail.grow(end)
            self._free = np.concatenate(
                [self._free, np.arange(self._tail_rows, end, dtype=np.int32)]
            )
            self._tail_rows = end
        taken = self._free[:count]
        self._free = self._free[count:]
        self._tail.store(tf.constant(taken), tf.constant(np.tile(self._blank, (count, 1))))
        places[~should_have] = _MISSING
        places[is_gained] = taken
        self._places.store(tf.constant(rows), tf.constant(places))

    def _places_of(self, rows: np.ndarray) -> np.ndarray:
        return np.array(self._places.fetch(rows))

    def _split(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Splits whole rows into their rows of the head and their rows of the tail."""
        parts = self._parts
        width = self._width
        kind = self._kind
        values = tf.reshape(values, (-1, parts, kind.width))
        head = tf.concat([values[:, :, :width], values[:, :, kind.dim :]], axis=2)
        tail = tf.reshape(values[:, :, width : kind.dim], (-1, parts, kind.blocks - 1, width))
        return (
            tf.reshape(head, (-1, parts * (width + kind.linear))),
            tf.reshape(tf.transpose(tail, (0, 2, 1, 3)), (-1, parts * width)),
        )
