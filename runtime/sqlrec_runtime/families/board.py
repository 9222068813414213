"""Writes a training's curves for train.tensorboard. It needs neither TensorBoard nor TensorFlow."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.memory import resident_memory

_BUCKETS = 30  # The number of bars in a histogram


class Board:
    def __init__(self, folder: Path) -> None:
        from tensorboardX import SummaryWriter

        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = SummaryWriter(str(folder), flush_secs=5)
        except OSError:
            raise Error(
                f"Cannot write to {folder}. Set train.tensorboard to another folder."
            ) from None
        self.folder = folder
        self._wall_seconds = time.monotonic()
        self._cpu_seconds = time.process_time()

    def training(self, loss: float, step: int) -> None:
        """Records the loss, the memory in use, and the CPU's load since the last call."""
        wall_seconds = time.monotonic()
        cpu_seconds = time.process_time()
        elapsed = max(wall_seconds - self._wall_seconds, 1e-9)
        percent = 100 * (cpu_seconds - self._cpu_seconds) / elapsed
        self._wall_seconds = wall_seconds
        self._cpu_seconds = cpu_seconds
        self._writer.add_scalar("train/loss", loss, step)
        self._writer.add_scalar("system/cpu_percent", percent, step)
        self._writer.add_scalar("system/memory_mib", resident_memory() / 2**20, step)

    def validation(self, metrics: Mapping[str, float | None], step: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        # The summary is built by hand, since add_scalar would rewrite a tag such as ndcg@10.
        values = [
            Summary.Value(tag=f"validation/{name}", simple_value=value)
            for name, value in metrics.items()
            if value is not None
        ]
        self._writer.file_writer.add_summary(Summary(value=values), step)

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        finite = values[np.isfinite(values)]
        if finite.size:
            self._writer.add_histogram(tag, finite.astype(np.float64), step, bins=_BUCKETS)

    def close(self) -> None:
        self._writer.close()
