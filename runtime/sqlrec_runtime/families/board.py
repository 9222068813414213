"""Writes TensorBoard's event files. TensorBoard itself need not be installed."""

import os
import resource
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from sqlrec_runtime.errors import Error

_BUCKETS = 30


class Board:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = tf.summary.create_file_writer(str(folder), flush_millis=5000)
        except (OSError, tf.errors.OpError):
            raise Error(
                f"Cannot write to {folder}. Set train.tensorboard to another folder."
            ) from None
        self.folder = folder
        self._clocks = time.monotonic(), time.process_time()

    def training(self, loss: float, step: int) -> None:
        (wall, cpu), self._clocks = self._clocks, (time.monotonic(), time.process_time())
        percent = 100 * (self._clocks[1] - cpu) / max(self._clocks[0] - wall, 1e-9)
        self._write(step, tag="train/loss", simple_value=loss)
        self._write(step, tag="system/cpu_percent", simple_value=percent)
        self._write(step, tag="system/memory_mib", simple_value=_resident_bytes() / 2**20)

    def validation(self, metrics: Mapping[str, float | None], step: int) -> None:
        for name, value in metrics.items():
            if value is not None:
                self._write(step, tag=f"validation/{name}", simple_value=value)

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        values = values[np.isfinite(values)].astype(np.float64)
        if not values.size:
            return
        counts, edges = np.histogram(values, _BUCKETS)
        histogram = tf.compat.v1.HistogramProto(
            min=values.min(),
            max=values.max(),
            num=values.size,
            sum=values.sum(),
            sum_squares=np.square(values).sum(),
            bucket_limit=edges[1:],
            bucket=counts,
        )
        self._write(step, tag=tag, histo=histogram)

    def close(self) -> None:
        self._writer.close()

    def _write(self, step: int, **value: Any) -> None:
        summary = tf.compat.v1.Summary(value=[value])
        with self._writer.as_default():
            tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)


def _resident_bytes() -> int:
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS: the peak, in bytes
