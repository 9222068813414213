"""Writes TensorBoard's event files, with neither TensorBoard nor TensorFlow."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.memory import resident_memory

_BUCKETS = 30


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
        self._clocks = time.monotonic(), time.process_time()

    def training(self, loss: float, step: int) -> None:
        (wall, cpu), self._clocks = self._clocks, (time.monotonic(), time.process_time())
        percent = 100 * (self._clocks[1] - cpu) / max(self._clocks[0] - wall, 1e-9)
        self._writer.add_scalar("train/loss", loss, step)
        self._writer.add_scalar("system/cpu_percent", percent, step)
        self._writer.add_scalar("system/memory_mib", resident_memory() / 2**20, step)

    def validation(self, metrics: Mapping[str, float | None], step: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        # Not by add_scalar, which would rewrite a tag such as ndcg@10.
        known = {name: value for name, value in metrics.items() if value is not None}
        values = [Summary.Value(tag=f"validation/{k}", simple_value=v) for k, v in known.items()]
        self._writer.file_writer.add_summary(Summary(value=values), step)

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        if (values := values[np.isfinite(values)]).size:
            self._writer.add_histogram(tag, values.astype(np.float64), step, bins=_BUCKETS)

    def close(self) -> None:
        self._writer.close()
