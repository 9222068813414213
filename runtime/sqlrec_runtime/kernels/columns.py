"""Numba loops for scoring wide tables: they bin many columns of numbers, and gather embedding rows.

features/binner.py and families/network/mapped_tables.py call them for large batches, and do the
same in NumPy for small ones. Indexes are cast to uint64 so that Numba skips its check for negative
ones.
"""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np
from numba import float64, int32, int64, uint64

from sqlrec_runtime.kernels.compiling import compiled, read

_ROWS_AT_A_TIME = 256  # This many rows of the result stay in the processor's cache.

# The types of `bin_columns`'s arguments from `lows` to `last_places`
_GRID = (read(float64), read(float64), read(float64), read(int64), read(int64), read(int64))


@compiled(read(float64, 2), *_GRID, read(int64), read(float64), int32[:, ::1])
def bin_columns(
    numbers: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    scales: np.ndarray,
    first_cells: np.ndarray,
    nan_places: np.ndarray,
    last_places: np.ndarray,
    starts: np.ndarray,
    cuts: np.ndarray,
    indexes: np.ndarray,
) -> None:
    """Bins (columns, rows) `numbers` into (rows, columns) `indexes`. NaN gets 0, and bin b gets b + 1.

    `cuts` has the boundaries of all columns, and a place is a position in it. Each column's range
    is divided into equal cells, and `starts` has the place at which each cell's search starts. The
    other arrays have an entry for each column. features/binner.py builds them.
    """
    for first in range(0, numbers.shape[1], _ROWS_AT_A_TIME):
        end = min(first + _ROWS_AT_A_TIME, numbers.shape[1])
        for column in range(len(numbers)):
            low = lows[column]
            high = highs[column]
            scale = scales[column]
            first_cell = first_cells[column]
            nan_place = nan_places[column]
            for row in range(uint64(first), uint64(end)):
                number = numbers[column, row]
                if number != number:  # NaN
                    indexes[row, column] = 0
                    continue
                cell = first_cell + int64((min(max(number, low), high) - low) * scale)
                place = starts[uint64(cell)]
                place += cuts[uint64(place)] <= number
                if cuts[uint64(place)] <= number:  # Rarely, a cell needs a binary search.
                    beyond = last_places[column]
                    while place < beyond:
                        middle = (place + beyond) // 2
                        if cuts[middle] <= number:
                            place = middle + 1
                        else:
                            beyond = middle
                indexes[row, column] = place - nan_place


def gather_rows(chunk: np.ndarray, first_row: int, rows: np.ndarray, gathered: np.ndarray) -> None:
    """Copies table row rows[i] to gathered[i], for the rows that lie in this chunk of the table.

    The chunk starts at the table's row `first_row`.
    """
    # As one value of a known size, a row is copied in half the time of its floats one by one.
    whole_row = np.dtype([("floats", np.float32, (chunk.shape[1],))])
    _gather_for(whole_row)(
        chunk.view(whole_row)[:, 0], first_row, rows, gathered.view(whole_row)[:, 0]
    )


@cache
def _gather_for(whole_row: np.dtype) -> Callable[..., None]:
    """Returns the compiled loop for rows of one width."""
    row_type = numba.from_dtype(whole_row)
    return compiled(read(row_type), int64, read(int32), row_type[::1])(_gather)


def _gather(chunk: np.ndarray, first_row: int, rows: np.ndarray, gathered: np.ndarray) -> None:
    for place in range(len(rows)):
        row = uint64(rows[place] - first_row)
        if row < uint64(len(chunk)):  # A row before the chunk wraps round to a huge number.
            gathered[place] = chunk[row]
