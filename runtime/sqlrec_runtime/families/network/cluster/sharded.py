"""A table's rows, dealt out to the parameter servers in turn."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

_MOVED_AT_A_TIME = 65_536
_COPIED_BYTES = 4 * 2**20


class ShardedStorage:
    """Row r is row r // n of server r % n.

    Workers add their changes to the first `weights` numbers of a row, so that none is lost. The
    optimizer's slots they overwrite: added twice, a decay could turn a square negative.
    """

    def __init__(
        self, devices: list[str], rows: int, size: int, dtype: tf.DType, weights: int
    ) -> None:
        self._sizes = [part for part in (weights, size - weights) if part]
        self._dtype = dtype
        self._adds = weights > 0
        self._shards = [_Shard(device, self._sizes, dtype) for device in devices]
        self._rows = self.generation = 0
        self.grow(rows)

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        rows = tf.cast(rows, tf.int32)
        places = self._dealt(rows // len(self._shards), rows)
        found = [shard.fetch(own) for shard, own in zip(self._shards, places, strict=True)]
        values = tf.dynamic_stitch(self._dealt(tf.range(tf.size(rows)), rows), found)
        return tf.ensure_shape(values, (None, sum(self._sizes)))

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        rows = tf.cast(rows, tf.int32)
        parts = tf.split(values, self._sizes, axis=1)
        if adds := fetched is not None and self._adds:
            parts[0] -= tf.split(fetched, self._sizes, axis=1)[0]
        places = self._dealt(rows // len(self._shards), rows)
        for number, part in enumerate(parts):
            for shard, own, dealt in zip(
                self._shards, places, self._dealt(part, rows), strict=True
            ):
                shard.store(number, own, dealt, adds and not number)

    def grow(self, rows: int) -> None:
        held = self._shards[0].length * len(self._shards)
        for part in _pieces(self._rows, min(rows, held)):  # `keep` leaves old values there.
            self.store(part, tf.zeros((len(part), sum(self._sizes)), self._dtype))
        if rows > held:
            for shard in self._shards:
                shard.grow(-(-rows // len(self._shards)))
            self.generation += 1
        self._rows = rows

    def keep(self, rows: np.ndarray) -> None:
        """The rows rise, so each can move down in place. The room stays, for later ones."""
        for part in _pieces(0, len(rows)):
            self.store(part, self.fetch(rows[part]))
        self._rows = len(rows)

    def _dealt(self, values: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
        return tf.dynamic_partition(values, rows % len(self._shards), len(self._shards))


class _Shard:
    """One server's rows. It grows by a further segment, since a copy would double its memory.

    Either way it gets new variables: a worker crashes on a remote variable of open length.
    """

    def __init__(self, device: str, sizes: list[int], dtype: tf.DType) -> None:
        self._device = device
        self._sizes = sizes
        self._dtype = dtype
        self._segments: list[list[tf.Variable]] = []  # Each has a variable for each of `sizes`.
        self._starts: list[int] = []
        self.length = 0

    def grow(self, length: int) -> None:
        more = length - self.length
        row_bytes = sum(self._sizes) * self._dtype.size
        with tf.device(self._device):
            if self._starts and (self.length - self._starts[-1]) * row_bytes < _COPIED_BYTES:
                values = (tf.pad(each, [(0, more), (0, 0)]) for each in self._segments.pop())
            else:
                values = (tf.zeros((more, size), self._dtype) for size in self._sizes)
                self._starts.append(self.length)
            self._segments.append([tf.Variable(each, trainable=False) for each in values])
        self.length = length

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        with tf.device(self._device):
            found = [
                tf.concat([variable.sparse_read(own) for variable in segment], axis=1)
                for segment, own in zip(self._segments, self._places(rows), strict=True)
            ]
            if len(found) == 1:
                return found[0]
            return tf.dynamic_stitch(self._split(tf.range(tf.size(rows)), rows), found)

    def store(self, part: int, rows: tf.Tensor, values: tf.Tensor, adds: bool) -> None:
        with tf.device(self._device):
            for segment, own, some in zip(
                self._segments, self._places(rows), self._split(values, rows), strict=True
            ):
                write = segment[part].scatter_add if adds else segment[part].scatter_update
                write(tf.IndexedSlices(some, own))

    def _places(self, rows: tf.Tensor) -> list[tf.Tensor]:
        owns = zip(self._split(rows, rows), self._starts, strict=True)
        return [own - start if start else own for own, start in owns]

    def _split(self, values: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
        if len(self._starts) == 1:
            return [values]
        segments = tf.searchsorted(self._starts[1:], rows, side="right")
        return tf.dynamic_partition(values, segments, len(self._starts))


def _pieces(start: int, end: int) -> Iterator[np.ndarray]:
    for first in range(start, end, _MOVED_AT_A_TIME):
        yield np.arange(first, min(first + _MOVED_AT_A_TIME, end), dtype=np.int32)
