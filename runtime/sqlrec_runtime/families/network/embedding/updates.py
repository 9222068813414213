"""The table's side of a training step in one process: gathers a batch's embeddings, and updates
their rows.

TensorFlow runs only the dense model, between those two. A `Lookup` lists the batch's distinct rows.
A cell is one vector of the table's output: one for each field with a single id, and then those into
which the lists of pooled fields are summed.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from sqlrec_runtime.families.network.embedding import optimizers
from sqlrec_runtime.families.network.embedding.lookup import Lookup
from sqlrec_runtime.families.network.embedding.table import Table
from sqlrec_runtime.families.network.table_kinds import TrainedLayout
from sqlrec_runtime.parallel import THREADS

ALIGNMENT = 64  # TensorFlow reads an array without a copy if its address is a multiple of this.
# With fewer floats in a batch, NumPy is about as quick, and importing Numba would not pay.
_COMPILED_FROM_FLOATS = 2**16


class TableSteps:
    """Gathers and updates in NumPy, which works for any table and optimizer."""

    def __init__(self, table: Table, layout: TrainedLayout) -> None:
        self._table = table
        self._layout = layout

    def embedded(self, lookup: Lookup) -> np.ndarray:
        """Returns the table's output for a batch, as (examples, cells, width)."""
        weights = self._table.weights(lookup.rows)
        if not self._layout.pooled:
            return weights.take(lookup.single, axis=0)
        pooled = np.zeros((len(lookup.single) * self._layout.cells, weights.shape[1]), np.float32)
        self._add_rows(weights, lookup.items, lookup.cells, lookup.weights, pooled)
        cells = pooled.reshape(len(lookup.single), self._layout.cells, -1)
        return np.concatenate([weights.take(lookup.single, axis=0), cells], axis=1)

    def update(self, lookup: Lookup, gradient: np.ndarray, rate_factor: float, step: float) -> None:
        """Applies one optimizer step to the batch's rows. `gradient` is that of `embedded`'s result."""
        table = self._table
        if not len(lookup.rows):
            return
        sums = np.zeros((len(lookup.rows), table.kind.width), np.float32)
        self._add_rows(gradient.reshape(-1, table.kind.width), *self._uses(lookup), sums)
        with np.errstate(all="ignore"):  # The next loss shows what has overflowed.
            parts = table.updated(np, table.read(lookup.rows), sums, rate_factor, np.float32(step))
            table.store(lookup.rows, np.concatenate(parts, axis=1, dtype=np.float32))

    def _uses(self, lookup: Lookup) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns for each id in the batch its cell, its position in `lookup.rows` and its weight.

        The cells are numbered through the whole batch.
        """
        examples, singles = lookup.single.shape
        cells_per_example = singles + self._layout.cells
        cells = np.arange(examples * cells_per_example, dtype=np.int32)
        ones = np.ones(lookup.single.size, np.float32)
        if not self._layout.pooled:
            return cells, lookup.single.ravel(), ones
        cells = cells.reshape(examples, cells_per_example)
        return (
            np.append(cells[:, :singles], cells[:, singles:].ravel()[lookup.cells]),
            np.append(lookup.single, lookup.items),
            np.append(ones, lookup.weights),
        )

    def _add_rows(
        self,
        source: np.ndarray,
        origins: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        sums: np.ndarray,
    ) -> None:
        """Adds each origin's row of `source`, times its weight, to its target's row of `sums`."""
        width = sums.shape[1]
        # NumPy adds single numbers many times as fast as whole rows.
        places = targets[:, None].astype(np.intp) * width + np.arange(width)
        with np.errstate(all="ignore"):
            terms = source.take(origins, axis=0) * weights[:, None]
            np.add.at(sums.reshape(-1), places.ravel(), terms.ravel())


class CompiledTableSteps(TableSteps):
    """Gathers and updates in Numba loops, which pass over each row once, on all cores."""

    def __init__(self, table: Table, layout: TrainedLayout, rule: optimizers.Rule) -> None:
        from sqlrec_runtime.kernels import tables  # It imports Numba.

        super().__init__(table, layout)
        self._loops = tables
        self._constants = optimizers.Constants.of(table.kind.optimizer)
        self._update_rows = tables.row_updater(
            optimizers.decay_and_clip, rule, optimizers.HELPERS, self._constants
        )
        self._threads = ThreadPoolExecutor(THREADS)

    def embedded(self, lookup: Lookup) -> np.ndarray:
        values = self._table.array
        examples, singles = lookup.single.shape
        cells = self._layout.cells
        embedded = _aligned((examples, singles + cells, self._table.kind.width))

        def gather(part: slice) -> None:
            self._loops.gather(values, lookup.rows, lookup.single[part], embedded[part])

        self._in_parts(gather, examples)
        if cells:
            pooled = np.zeros((examples * cells, embedded.shape[2]), np.float32)
            rows = lookup.rows[lookup.items]
            self._loops.add_rows(values, rows, lookup.cells, lookup.weights, 0, pooled)
            embedded[:, singles:] = pooled.reshape(examples, cells, -1)
        return embedded

    def update(self, lookup: Lookup, gradient: np.ndarray, rate_factor: float, step: float) -> None:
        table = self._table
        by_cell = gradient.reshape(-1, table.kind.width)
        uses = self._uses(lookup)
        rate = table.kind.optimizer.learning_rate * rate_factor

        def update(part: slice) -> None:
            rows = lookup.rows[part]
            sums = np.zeros((len(rows), table.kind.width), np.float32)
            self._loops.add_rows(by_cell, *uses, part.start, sums)
            self._update_rows(table.array, rows, sums, table.penalties, self._constants, rate, step)

        self._in_parts(update, len(lookup.rows))

    def _in_parts(self, work: Callable[[slice], None], count: int) -> None:
        """Splits range(count) into one slice for each thread, and runs `work` on all of them."""
        bounds = [count * part // THREADS for part in range(THREADS + 1)]
        first, *rest = (slice(*each) for each in pairwise(bounds))
        running = [self._threads.submit(work, part) for part in rest]
        work(first)
        for future in running:
            future.result()


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Returns an empty float32 array at an address from which TensorFlow reads it without a copy."""
    size = 4 * math.prod(shape)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(np.float32).reshape(shape)


def table_steps(table: Table, layout: TrainedLayout, batch_size: int, is_long: bool) -> TableSteps:
    """Chooses NumPy or Numba for a table. `is_long` says whether the job is worth compiling for."""
    floats = batch_size * (len(layout.single) + layout.cells) * table.kind.width
    rule = optimizers.compilable_rule(table.kind.optimizer)
    if is_long and floats >= _COMPILED_FROM_FLOATS and rule is not None and table.blocks is None:
        return CompiledTableSteps(table, layout, rule)
    return TableSteps(table, layout)
