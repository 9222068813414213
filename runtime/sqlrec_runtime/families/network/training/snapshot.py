"""Keeps a copy of the best training state so far, to which early stopping can return.

The state is the dense variables and the tables' rows, both with their optimizer state. Taking or
restoring a snapshot copies only the rows that have changed since the last time.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sqlrec_runtime.families.network.training.step import Trainer


class Snapshot:
    """The tables' copy lies in mapped files, so that it takes no memory from them."""

    def __init__(self, trainer: Trainer, folder: Path) -> None:
        self.dense: list[np.ndarray] = []
        self._trainer = trainer
        self._tables = trainer.model.tables
        self._changed = [table.watch() for table in self._tables]
        self._copies = []
        for table in self._tables:
            with tempfile.TemporaryFile(dir=folder) as file:
                shape = (table.capacity, table.row_size)
                self._copies.append(np.memmap(file, np.float32, "w+", shape=shape))

    def take(self) -> None:
        """Makes the copy equal to the present state."""
        self.dense = [variable.numpy() for variable in self._trainer.dense_variables]
        for table, copy, changed in zip(self._tables, self._copies, self._changed, strict=True):
            for rows in table.chunks(np.flatnonzero(changed)):
                copy[rows] = table.read(rows)
            changed[:] = False

    def restore(self) -> None:
        """Puts the model and its optimizers back into the copied state."""
        for variable, value in zip(self._trainer.dense_variables, self.dense, strict=True):
            variable.assign(value)
        for index, rows, values in self.differences():
            self._tables[index].write(rows, values)
        for changed in self._changed:
            changed[:] = False

    def differences(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields, in chunks, a table's number, rows that have changed since, and their copied values."""
        for index, (table, changed) in enumerate(zip(self._tables, self._changed, strict=True)):
            for rows in table.chunks(np.flatnonzero(changed)):
                yield index, rows, self._copies[index][rows]

    def set_rows(self, table: int, rows: np.ndarray, values: np.ndarray) -> None:
        """Overwrites rows of the copy, as a checkpoint has them."""
        self._copies[table][rows] = values
        self._changed[table][rows] = True
