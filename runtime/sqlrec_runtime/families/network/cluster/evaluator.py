"""A process that measures the chief's checkpoints as they appear."""

import json
import tempfile
import time

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.cluster.members import EVALUATIONS, STOP, Members
from sqlrec_runtime.families.network.embedding.storage import NewStorage
from sqlrec_runtime.families.network.training.loop import Loop
from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.families.network.training.step import Trainer

_PATIENCE = 6  # Times train.peer_timeout_secs without a new checkpoint


class Evaluator(Members):
    @property
    def new_storage(self) -> NewStorage:
        return _MappedStorage

    def trainer(self, model: NeuralModel, batch_size: int, xla: bool) -> Trainer:
        return Trainer(model, batch_size, xla=False)

    def agreed(self, decide: object) -> None:
        return None

    def drive(self, loop: Loop) -> None:
        step, seen_at = 0, time.monotonic()
        while time.monotonic() - seen_at < _PATIENCE * self.settings.cluster.peer_timeout_secs:
            assert loop.checkpoints is not None
            if self.place.get(STOP) is not None or (step and not loop.checkpoints.steps()):
                break
            state = (
                loop.checkpoints.restore(None)
                if max(loop.checkpoints.steps(), default=0) > step
                else None
            )
            if state is None or loop.validation is None:
                time.sleep(0.2)
                continue
            metrics = loop.trainer.model.measure(loop.validation)
            self.place.put(f"{EVALUATIONS}{state.step:012}.json", json.dumps(metrics).encode())
            step, seen_at = state.step, time.monotonic()
        raise SystemExit(0)


class _MappedStorage:
    """In a file, since the tables may be larger than one machine's memory."""

    generation = 0

    def __init__(self, rows: int, size: int, dtype: tf.DType, weights: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._size, self._dtype = size, dtype
        self.grow(rows)

    def fetch(self, rows: tf.Tensor) -> tf.Tensor:
        values = tf.numpy_function(
            lambda found: np.asarray(self._array[found]), [rows], self._dtype
        )
        return tf.ensure_shape(values, (None, self._size))

    def store(self, rows: tf.Tensor, values: tf.Tensor, fetched: tf.Tensor | None = None) -> None:
        if tf.executing_eagerly():  # Its training step is traced, and never run.
            self._array[np.asarray(rows)] = values

    def grow(self, rows: int) -> None:
        self._array = np.memmap(
            self._file, self._dtype.as_numpy_dtype, "r+", shape=(rows, self._size)
        )

    def keep(self, rows: np.ndarray) -> None:
        self._array[: len(rows)] = self._array[rows]
