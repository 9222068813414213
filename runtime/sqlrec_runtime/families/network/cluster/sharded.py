"""A table's rows, dealt out to the parameter servers in turn."""

import numpy as np
import tensorflow as tf

_MOVED_AT_A_TIME = 65_536


class ShardedStorage:
    """Row r is row r // n of server r % n.

    Workers add their changes to the first `weights` numbers of a row, so that none is lost. The
    optimizer's slots they overwrite: added twice, a decay could turn a square negative.
    """

    def __init__(self, servers: int, rows: int, size: int, dtype: tf.DType, weights: int) -> None:
        self._devices = [f"/job:ps/task:{index}/device:CPU:0" for index in range(servers)]
        self._sizes = [part for part in (weights, size - weights) if part]
        self._adds = weights > 0
        self._shards: list[list[tf.Variable]] = []
        self._length = -(-rows // servers)
        for device in self._devices:
            with tf.device(device):
                zeros = (tf.zeros((self._length, part), dtype) for part in self._sizes)
                self._shards.append([tf.Variable(each, trainable=False) for each in zeros])

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        rows, found = tf.cast(rows, tf.int32), []
        for device, shard, own in zip(
            self._devices, self._shards, self._dealt(rows // len(self._shards), rows), strict=True
        ):
            with tf.device(device):
                found.append(tf.concat([variable.sparse_read(own) for variable in shard], axis=1))
        values = tf.dynamic_stitch(self._dealt(tf.range(tf.size(rows)), rows), found)
        return tf.ensure_shape(values, (None, sum(self._sizes)))

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        rows, parts = tf.cast(rows, tf.int32), tf.split(values, self._sizes, axis=1)
        if adds := fetched is not None and self._adds:
            parts[0] -= tf.split(fetched, self._sizes, axis=1)[0]
        places = self._dealt(rows // len(self._shards), rows)
        for number, part in enumerate(parts):
            for device, shard, own, dealt in zip(
                self._devices, self._shards, places, self._dealt(part, rows), strict=True
            ):
                with tf.device(device):
                    write = (
                        shard[number].scatter_add
                        if adds and not number
                        else shard[number].scatter_update
                    )
                    write(tf.IndexedSlices(dealt, own))

    def grow(self, rows: int) -> None:
        """Only before any graph is traced: a worker crashes on a remote variable of open length."""
        more = max(-(-rows // len(self._shards)) - self._length, 0)
        self._length += more
        for device, shard in zip(self._devices, self._shards, strict=True):
            with tf.device(device):
                shard[:] = [
                    tf.Variable(tf.pad(each, [(0, more), (0, 0)]), trainable=False)
                    for each in shard
                ]

    def keep(self, rows: np.ndarray) -> None:
        """The rows rise, so each can move down in place. A cluster ends with its one run."""
        for start in range(0, len(rows), _MOVED_AT_A_TIME):
            part = rows[start : start + _MOVED_AT_A_TIME]
            self.store(tf.range(start, start + len(part)), self.fetch(part))

    def _dealt(self, values: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
        return tf.dynamic_partition(values, rows % len(self._shards), len(self._shards))
