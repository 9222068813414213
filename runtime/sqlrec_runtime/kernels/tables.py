"""Numba loops for the two ends of a training step: gathering embeddings, and updating their rows.

A table's row holds its weights, and then the same number of floats for each of the optimizer's slots.
`rows` are the batch's distinct rows of the table, and `single` indexes into those. Each call does one
part of the work, so that threads can share it, and the result is the same with any number of threads.
families/network/embedding/updates.py calls these loops.
"""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import float32, float64, int32, int64, uint64
from numba.extending import register_jitable

from sqlrec_runtime.kernels.compiling import compiled, prefetch, read

Formula = Callable[..., Any]

_FLOATS_IN_A_LINE = 16  # The float32s in one line of the processor's cache
_ROWS_AHEAD = 8  # How far ahead rows are prefetched


@compiled(read(float32, 2), read(int32), read(int32, 2), float32[:, :, ::1])
def gather(table: np.ndarray, rows: np.ndarray, single: np.ndarray, embedded: np.ndarray) -> None:
    """Copies the weights of the fields that have one id in each example into `embedded`.

    `single` is (examples, fields), and `embedded` is (examples, cells, width). Its cells after
    those fields are left for the pooled lists.
    """
    for example in range(single.shape[0]):
        following = min(example + 1, single.shape[0] - 1)
        for field in range(single.shape[1]):
            for column in range(0, embedded.shape[2], _FLOATS_IN_A_LINE):
                prefetch(table, rows[uint64(single[following, field])], column)
            row = uint64(rows[uint64(single[example, field])])
            for column in range(embedded.shape[2]):
                embedded[example, field, column] = table[row, column]


@compiled(read(float32, 2), read(int32), read(int32), read(float32), int64, float32[:, ::1])
def add_rows(
    source: np.ndarray,
    origins: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    first_target: int,
    sums: np.ndarray,
) -> None:
    """Adds each origin's row of `source`, times its weight, to its target's row of `sums`.

    `sums` starts at `first_target`, and any target outside it is left to another thread.
    """
    for entry in range(len(targets)):
        target = uint64(targets[entry] - first_target)
        if target < uint64(len(sums)):
            origin = uint64(origins[entry])
            weight = weights[entry]
            for column in range(sums.shape[1]):
                sums[target, column] += weight * source[origin, column]


@cache
def row_updater(
    decay_and_clip: Formula, rule: Formula, helpers: Sequence[Formula], constants: tuple[float, ...]
) -> Formula:
    """Returns a compiled loop that applies an optimizer's formulas to one weight after another.

    `decay_and_clip` applies weight decay and clips the gradient, and `rule` is the update itself.
    `helpers` are the functions that those two call. `constants` is a sample of the optimizer's
    arguments, and only gives their type.
    """
    for formula in (decay_and_clip, rule, *helpers):
        _make_compilable(formula)
    # Numba's cache notices only changes of this file and of the values that the loop closes over.
    # The formulas lie in another file, so the loop closes over that file's hash.
    formulas_version = hashlib.sha256(Path(inspect.getfile(rule)).read_bytes()).hexdigest()

    arrays = (float32[:, ::1], read(int32), read(float32, 2), read(float32))

    @compiled(*arrays, numba.typeof(constants), float64, float64)
    def update_rows(
        table: np.ndarray,
        rows: np.ndarray,
        gradients: np.ndarray,
        penalties: np.ndarray,
        spec: tuple[float, ...],
        rate: float,
        step: float,
    ) -> None:
        _ = formulas_version
        width = uint64(gradients.shape[1])
        last_slot = uint64(table.shape[1]) - width
        for place in range(len(rows)):
            for ahead in range(0, table.shape[1], _FLOATS_IN_A_LINE):
                prefetch(table, rows[min(place + _ROWS_AHEAD, len(rows) - 1)], ahead)
            row = uint64(rows[place])
            for column in range(width):
                weight = float64(table[row, column])
                gradient = gradients[place, column] + penalties[column] * weight
                weight, gradient = decay_and_clip(np, spec, weight, gradient, rate)
                # A rule has one slot or two. With one, this gives it twice, and the rule ignores the
                # second.
                slots = table[row, width + column], table[row, last_slot + column]
                updated = rule(np, spec, weight, slots, gradient, rate, step)
                for part in range(len(updated)):
                    table[row, uint64(part) * width + column] = updated[part]

    return update_rows


@cache
def _make_compilable(formula: Formula) -> None:
    register_jitable(error_model="numpy", forceinline=True)(formula)
