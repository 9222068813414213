"""Stores an embedding table's rows on several parameter servers, dealt out to them in turn.

`ShardedStorage` implements the `Storage` protocol of embedding/storage.py. A row is some weights,
and then the optimizer's state for them, called slots. The two parts lie in separate variables.
"""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

_MOVED_AT_A_TIME = 65_536  # Table rows
_COPIED_BYTES = 4 * 2**20  # A smaller last segment grows by being copied, to keep the segments few.


class ShardedStorage:
    """With n servers, the table's row r is row r // n of server r % n.

    Workers add their changes to the first `weights` numbers of a row, so that none is lost. They
    overwrite the slots: if two workers both subtracted a decay, a mean square could turn negative.
    """

    def __init__(
        self, devices: list[str], rows: int, size: int, dtype: tf.DType, weights: int
    ) -> None:
        self._sizes = [part for part in (weights, size - weights) if part]
        self._dtype = dtype
        self._adds = weights > 0
        self._shards = [_Shard(device, self._sizes, dtype) for device in devices]
        self._rows = 0
        self.generation = 0
        self.grow(rows)

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        rows = tf.cast(rows, tf.int32)
        places = self._by_server(rows // len(self._shards), rows)
        fetched = [
            shard.fetch(shard_rows) for shard, shard_rows in zip(self._shards, places, strict=True)
        ]
        values = tf.dynamic_stitch(self._by_server(tf.range(tf.size(rows)), rows), fetched)
        return tf.ensure_shape(values, (None, sum(self._sizes)))

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        rows = tf.cast(rows, tf.int32)
        parts = tf.split(values, self._sizes, axis=1)
        adds = fetched is not None and self._adds
        if adds:
            parts[0] -= tf.split(fetched, self._sizes, axis=1)[0]
        places = self._by_server(rows // len(self._shards), rows)
        for number, part in enumerate(parts):
            for shard, shard_rows, shard_values in zip(
                self._shards, places, self._by_server(part, rows), strict=True
            ):
                shard.store(number, shard_rows, shard_values, adds and number == 0)

    def grow(self, rows: int) -> None:
        allocated = self._shards[0].length * len(self._shards)
        for part in _pieces(self._rows, min(rows, allocated)):  # `keep` leaves old values there.
            self.store(part, tf.zeros((len(part), sum(self._sizes)), self._dtype))
        if rows > allocated:
            for shard in self._shards:
                shard.grow(math.ceil(rows / len(self._shards)))
            self.generation += 1
        self._rows = rows

    def keep(self, rows: np.ndarray) -> None:
        """Keeps only these rows, which must ascend, so that each can move down in place.

        The freed memory stays allocated, for later rows.
        """
        for part in _pieces(0, len(rows)):
            self.store(part, self.fetch(rows[part]))
        self._rows = len(rows)

    def _by_server(self, values: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
        """Splits `values`, which has an entry for each of `rows`, by the rows' servers."""
        return tf.dynamic_partition(values, rows % len(self._shards), len(self._shards))


class _Shard:
    """One server's rows. It grows by a further segment, since a copy would double its memory.

    Growing always creates new variables, since a worker crashes on a remote variable of open length.
    """

    def __init__(self, device: str, sizes: list[int], dtype: tf.DType) -> None:
        self._device = device
        self._sizes = sizes
        self._dtype = dtype
        self._segments: list[list[tf.Variable]] = []  # Each has a variable for each of `sizes`.
        self._starts: list[int] = []  # The first row of each segment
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
            fetched = [
                tf.concat([variable.sparse_read(places) for variable in segment], axis=1)
                for segment, places in zip(self._segments, self._places(rows), strict=True)
            ]
            if len(fetched) == 1:
                return fetched[0]
            return tf.dynamic_stitch(self._split(tf.range(tf.size(rows)), rows), fetched)

    def store(self, part: int, rows: tf.Tensor, values: tf.Tensor, adds: bool) -> None:
        """Writes or adds `values` to one part of these rows: 0 for the first variable, 1 for the
        second.
        """
        with tf.device(self._device):
            for segment, places, segment_values in zip(
                self._segments, self._places(rows), self._split(values, rows), strict=True
            ):
                write = segment[part].scatter_add if adds else segment[part].scatter_update
                write(tf.IndexedSlices(segment_values, places))

    def _places(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """Returns for each segment the positions within it of its share of `rows`."""
        by_segment = zip(self._split(rows, rows), self._starts, strict=True)
        return [
            segment_rows - start if start else segment_rows for segment_rows, start in by_segment
        ]

    def _split(self, values: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
        """Splits `values`, which has an entry for each of `rows`, by the rows' segments."""
        if len(self._starts) == 1:
            return [values]
        segments = tf.searchsorted(self._starts[1:], rows, side="right")
        return tf.dynamic_partition(values, segments, len(self._starts))


def _pieces(start: int, end: int) -> Iterator[np.ndarray]:
    for first in range(start, end, _MOVED_AT_A_TIME):
        yield np.arange(first, min(first + _MOVED_AT_A_TIME, end), dtype=np.int32)
