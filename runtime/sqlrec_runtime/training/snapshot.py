"""A copy of the training state to return to, at a cost that follows what changed."""

import tempfile
from pathlib import Path

import numpy as np

from sqlrec_runtime.training.feed import Step
from sqlrec_runtime.training.step import Trainer


class Snapshot:
    """The tables' copy lies in mapped files, so that it takes no memory from them."""

    def __init__(self, trainer: Trainer, folder: Path) -> None:
        self._trainer = trainer
        self._tables = trainer.model.tables
        self._dense: list[np.ndarray] = []
        self._changed = [np.ones(table.capacity, bool) for table in self._tables]
        self._copies = []
        for table in self._tables:
            with tempfile.TemporaryFile(dir=folder) as file:
                shape = (table.capacity, table.row_size)
                self._copies.append(np.memmap(file, np.float32, "w+", shape=shape))

    def note(self, step: Step) -> None:
        for changed, lookup in zip(self._changed, step.lookups, strict=True):
            changed[lookup.rows] = True

    def take(self) -> None:
        self._dense = [variable.numpy() for variable in self._trainer.dense_variables]
        for table, copy, changed in zip(self._tables, self._copies, self._changed, strict=True):
            for rows in table.chunks(np.flatnonzero(changed)):
                copy[rows] = table.read(rows)
            changed[:] = False

    def restore(self) -> None:
        for variable, value in zip(self._trainer.dense_variables, self._dense, strict=True):
            variable.assign(value)
        for table, copy, changed in zip(self._tables, self._copies, self._changed, strict=True):
            for rows in table.chunks(np.flatnonzero(changed)):
                table.write(rows, copy[rows])
            changed[:] = False
