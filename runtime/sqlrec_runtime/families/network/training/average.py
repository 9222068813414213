"""A running average of the weights, which has far less of the steps' noise than the last ones have."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sqlrec_runtime.families.network.training.model import NeuralModel
from sqlrec_runtime.features.encoded import Examples

STEPS_PER_SAMPLE = 8
_MAX_ROWS = 65_536  # Of a table. The others are used too seldom to gather noise.
_COUNTED_IDS = 2**21
_WHOLE_TABLE_ROWS = 4096


class Average:
    """The k-th sample weighs about k², so the early ones fade (Shamir and Zhang, 2013)."""

    def __init__(self, model: NeuralModel, examples: Examples) -> None:
        self._variables = [each for each in model.network.weights if each.dtype == "float32"]
        self._tables = model.tables
        counted = _COUNTED_IDS // max(sum(each.cells for each in model.encoder.fields), 1)
        batch, self._rows = examples.data.take(examples.rows[:counted]), []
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
        self.state: list[np.ndarray] = [np.zeros(())]  # The number of samples, then the means

    def sample(self) -> None:
        count, *means = self.state
        if not means:
            self.state = [count + 1, *self._read()]
            return
        for mean, values in zip(means, self._read(), strict=True):
            mean += (values - mean) * np.float32(3 / (count + 3))
        self.state[0] = count + 1

    def adopt(self) -> None:
        """Training goes on from the average."""
        if self.state[1:]:
            self._write(self.state[1:])
        self.restart()

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within the block, the model has the average for its weights."""
        own = self._read() if self.state[1:] else []
        if own:
            self._write(self.state[1:])
        yield
        if own:
            self._write(own)

    def _read(self) -> list[np.ndarray]:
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
