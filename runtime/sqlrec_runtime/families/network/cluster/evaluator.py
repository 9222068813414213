"""The evaluator of a cluster: a process that measures the chief's checkpoints as they appear.

The chief is the process that leads the training. The two communicate only through the job's folder:
the evaluator writes each checkpoint's metrics there, and the chief reports them and finally writes
STOP.
"""

import json
import tempfile
import time

import numpy as np
import tensorflow as tf

from sqlrec_runtime.families.network.cluster.members import EVALUATIONS, STOP, ClusterTeam
from sqlrec_runtime.families.network.embedding.storage import ArrayStorage, NewStorage
from sqlrec_runtime.families.network.training.loop import Loop

# The evaluator exits after this many times train.peer_timeout_secs without a new checkpoint.
_PATIENCE = 6
_POLL_SECONDS = 0.2


class Evaluator(ClusterTeam):
    @property
    def new_storage(self) -> NewStorage:
        return _MappedStorage

    def agreed(self, decide: object) -> None:
        """Decides nothing, since the evaluator takes no part in the training."""

    def run_loop(self, loop: Loop) -> None:
        """Takes no step. It loads and measures each new checkpoint, and exits the process at the end."""
        step = 0
        seen_at = time.monotonic()
        while time.monotonic() - seen_at < _PATIENCE * self.settings.cluster.peer_timeout_secs:
            assert loop.checkpoints is not None
            # The checkpoints vanish when the training is over.
            if self.place.get(STOP) is not None or (step and not loop.checkpoints.steps()):
                break
            state = None
            if max(loop.checkpoints.steps(), default=0) > step:
                state = loop.checkpoints.restore(best=None)
            if state is None or loop.validation is None:
                time.sleep(_POLL_SECONDS)
                continue
            metrics = loop.trainer.model.measure(loop.validation)
            self.place.put(f"{EVALUATIONS}{state.step:012}.json", json.dumps(metrics).encode())
            step = state.step
            seen_at = time.monotonic()
        raise SystemExit(0)


class _MappedStorage(ArrayStorage):
    """Keeps a table in a temporary file, since the tables may be larger than one machine's memory."""

    def __init__(self, rows: int, size: int, dtype: tf.DType, weights: int) -> None:
        super().__init__(rows=0, size=size, dtype=dtype, weights=weights)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.grow(rows)

    def grow(self, rows: int) -> None:
        self.array = np.memmap(
            self._file, self.array.dtype, "r+", shape=(rows, self.array.shape[1])
        )

    def keep(self, rows: np.ndarray) -> None:
        self.array[: len(rows)] = self.array[rows]
