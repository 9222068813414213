"""Keeps a running average of a network's weights during training, for train.average.

The average has far less of the steps' noise than the last weights have. The loop samples the
weights every few steps, validates with the average, and ends with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.features.encoded import Examples

STEPS_PER_SAMPLE = 8  # The steps between two additions of the weights to the average
# Of a large table, only the most used rows are averaged. The others gather little noise.
_MAX_ROWS = 65_536
_COUNTED_IDS = 2**21  # How many ids of the training data are counted to choose those rows
_WHOLE_TABLE_ROWS = 4096  # A table of up to this many rows is averaged whole.


class Average:
    """The average of the dense weights and of the tables' most used rows.

    The k-th sample weighs about k², so the early ones fade (Shamir and Zhang, 2013).
    """

    def __init__(self, model: NeuralModel, examples: Examples) -> None:
        self._variables = [each for each in model.network.weights if each.dtype == "float32"]
        self._tables = model.tables
        ids_per_example = max(sum(field.cells for field in model.encoder.fields), 1)
        batch = examples.data.take(examples.rows[: _COUNTED_IDS // ids_per_example])
        self._rows: list[np.ndarray] = []  # For each table, the rows that are averaged
        for layout in model.layout.tables:
            rows = np.arange(layout.capacity)
            if len(rows) > _WHOLE_TABLE_ROWS:
                ids = layout.ids(batch)
                uses = np.bincount(np.append(ids.single, ids.items), minlength=len(rows))
                rows = np.sort(np.argsort(-uses, kind="stable")[:_MAX_ROWS])
                rows = rows[uses[rows] > 0]
            self._rows.append(rows.astype(np.int32))
        self.restart()

    def restart(self) -> None:
        """Forgets all samples."""
        self.state: list[np.ndarray] = [np.zeros(())]  # The number of samples, then the means

    def sample(self) -> None:
        """Adds the model's current weights to the average."""
        count, *means = self.state
        if not means:
            self.state = [count + 1, *self._read()]
            return
        for mean, values in zip(means, self._read(), strict=True):
            # This share gives the k-th sample its weight of about k².
            mean += (values - mean) * np.float32(3 / (count + 3))
        self.state[0] = count + 1

    def write_to_model(self) -> None:
        """Replaces the model's weights by the average for good, and starts a new average."""
        if self.state[1:]:
            self._write(self.state[1:])
        self.restart()

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Within the block, the model has the average for its weights."""
        latest_weights = self._read() if self.state[1:] else []
        if latest_weights:
            self._write(self.state[1:])
        yield
        if latest_weights:
            self._write(latest_weights)

    def _read(self) -> list[np.ndarray]:
        """Returns copies of the dense weights, and then of each table's averaged rows."""
        tables = zip(self._tables, self._rows, strict=True)
        return [
            *(np.array(each.numpy()) for each in self._variables),
            *(table.weights(rows) for table, rows in tables),
        ]

    def _write(self, arrays: list[np.ndarray]) -> None:
        remaining = iter(arrays)
        for variable in self._variables:
            variable.assign(next(remaining))
        for table, rows in zip(self._tables, self._rows, strict=True):
            values = table.read(rows)
            values[:, : table.kind.width] = next(remaining)
            table.write(rows, values)
