"""Dynamic dimensions: a row is several blocks, and a rare id has only the first few."""

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.storage import NewStorage
from sqlrec_runtime.families.network.table_kinds import TableKind

_MISSING, _DISCARDED = range(2)  # The block that a missing one reads, and the one it writes


class BlockStorage:
    """Looks like storage of whole rows, in which the blocks that a row lacks stay zero.

    The first block and the first-order weights lie in `head`. `places` points into `tail`.
    """

    def __init__(
        self, kind: TableKind, slots: list[float], rows: int, new_storage: NewStorage
    ) -> None:
        self._kind, self._parts = kind, 1 + len(slots)
        self._width = kind.dim // kind.blocks
        self._head = new_storage(
            rows, self._parts * (self._width + kind.linear), tf.float32, self._width + kind.linear
        )
        self._places = new_storage(rows, kind.blocks - 1, tf.int32, 0)
        self._tail = new_storage(2, self._parts * self._width, tf.float32, self._width)
        self._blank = np.repeat(np.array([0, *slots], np.float32), self._width)
        self._tail.store(tf.constant([_MISSING]), tf.constant(self._blank[None]))
        self._free = np.zeros(0, np.int32)
        self._tail_rows = 2

    @property
    def generation(self) -> int:
        return sum(each.generation for each in (self._head, self._places, self._tail))

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        parts = self._parts
        width = self._width
        later = self._kind.blocks - 1
        head = tf.reshape(self._head.fetch(rows), (-1, parts, width + self._kind.linear))
        tail = self._tail.fetch(tf.reshape(self._places.fetch(rows), [-1]))
        tail = tf.transpose(tf.reshape(tail, (-1, later, parts, width)), (0, 2, 1, 3))
        pieces = [
            head[:, :, :width],
            tf.reshape(tail, (-1, parts, later * width)),
            head[:, :, width:],
        ]
        return tf.reshape(tf.concat(pieces, axis=2), (-1, parts * self._kind.width))

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        new = self._split(values)
        old = (None, None) if fetched is None else self._split(fetched)
        places = tf.maximum(tf.reshape(self._places.fetch(rows), [-1]), _DISCARDED)
        self._head.store(rows, new[0], old[0])
        self._tail.store(places, new[1], old[1])

    def grow(self, rows: int) -> None:
        self._head.grow(rows)
        self._places.grow(rows)

    def keep(self, rows: np.ndarray) -> None:
        self._head.keep(rows)
        self._places.keep(rows)
        places = self._places_of(rows := np.arange(len(rows), dtype=np.int32))
        used = np.union1d(places, [_MISSING, _DISCARDED]).astype(np.int32)
        self._tail.keep(used)
        self._places.store(rows, tf.constant(np.searchsorted(used, places), tf.int32))
        self._free, self._tail_rows = np.zeros(0, np.int32), len(used)

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        return 1 + np.count_nonzero(self._places_of(rows), axis=1)

    def set_blocks(self, rows: np.ndarray, blocks: np.ndarray | int) -> None:
        """A block that a row gains starts at zero."""
        places = self._places_of(rows)
        wanted = np.arange(1, self._kind.blocks) < np.broadcast_to(blocks, len(rows))[:, None]
        self._free = np.concatenate([self._free, places[~wanted & (places != _MISSING)]])
        gained = wanted & (places == _MISSING)
        count = int(np.count_nonzero(gained))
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
        places[~wanted] = _MISSING
        places[gained] = taken
        self._places.store(tf.constant(rows), tf.constant(places))

    def _places_of(self, rows: np.ndarray) -> np.ndarray:
        return np.array(self._places.fetch(rows))

    def _split(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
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
