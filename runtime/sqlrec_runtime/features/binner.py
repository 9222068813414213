"""Finds the bins of many columns' numbers at once, faster than np.searchsorted for each column.

The range of each column's boundaries is divided into equal cells. Arithmetic gives a number's cell,
the cell gives the first bin that the number can lie in, and a short binary search does the rest.
The boundaries of all columns lie in one array, `_cuts`, and a place is a position in that array.
"""

import numpy as np

_CACHED_NUMBERS = 16_384  # A block of this many numbers stays in the processor's cache.
_CELLS_PER_BOUNDARY = 2  # How fine a column's grid is
_LARGEST = 1e300  # The grid's ends are clipped to this, so that their difference stays finite.
# With fewer columns or fewer numbers, the compiled loop saves less time than importing Numba takes.
_COMPILED_FROM_COLUMNS = 100
_COMPILED_FROM_NUMBERS = 2**16


class Binner:
    """Bins numbers by `boundaries`, which has one sorted array for each column.

    The result is exact despite rounding: a larger number never gets a lower cell, and the
    boundaries get their cells by the same arithmetic.
    """

    def __init__(self, boundaries: list[np.ndarray]) -> None:
        counts = np.array([len(column_cuts) for column_cuts in boundaries])
        ends = [(each[0], each[-1]) if len(each) else (0, 0) for each in boundaries]
        limits = np.clip(np.array(ends, float), -_LARGEST, _LARGEST)
        # These arrays describe the grids. Each is (columns, 1), to broadcast over the rows.
        self._low, self._high = np.ascontiguousarray(limits.T)[:, :, None]
        last_cells = _CELLS_PER_BOUNDARY * counts[:, None]
        self._scale = last_cells / np.maximum(self._high - self._low, 1 / _LARGEST)
        self._first_cell = np.cumsum(last_cells + 1)[:, None] - last_cells - 1

        starts = []  # For each cell, the place at which the search starts
        reaches = []  # For each column, a power of two above the most boundaries in one cell
        size = 0
        for column, column_cuts in enumerate(boundaries):
            this_column = slice(column, column + 1)
            cells = (self._cells(column_cuts[None], this_column) - self._first_cell[this_column])[0]
            cuts_per_cell = np.bincount(cells, minlength=last_cells[column, 0] + 1)
            starts.append(size + 1 + np.cumsum(cuts_per_cell) - cuts_per_cell)
            reaches.append(1 << int(cuts_per_cell.max()).bit_length())
            size += len(column_cuts) + 2
        # A column's first place is for NaN. Then each bin has a place, which holds the boundary
        # that ends the bin. The last bin has no end, so its place holds NaN.
        cuts = [np.concatenate([[np.nan], each, [np.nan]]) for each in boundaries]
        self._cuts = np.concatenate(cuts)
        self._starts = np.concatenate(starts)
        self._reaches = np.array(reaches)
        self._last_place = np.cumsum(counts + 2)[:, None] - 1
        self._nan_place = self._last_place - counts[:, None] - 1

    def indexes(self, numbers: np.ndarray) -> np.ndarray:
        """Bins (columns, rows) numbers into (rows, columns) indexes. NaN gets 0, and bin b gets b + 1."""
        if len(numbers) >= _COMPILED_FROM_COLUMNS and numbers.size >= _COMPILED_FROM_NUMBERS:
            return self._by_the_compiled_loop(numbers)
        indexes = np.empty(numbers.shape, np.int32)
        rows = numbers.shape[1]
        width = max(1, _CACHED_NUMBERS // max(rows, 1))
        for first in range(0, len(numbers), width):
            columns = slice(first, first + width)
            for start in range(0, rows, _CACHED_NUMBERS):
                block = columns, slice(start, start + _CACHED_NUMBERS)
                indexes[block] = self._places(numbers[block], columns) - self._nan_place[columns]
        return indexes.T

    def _by_the_compiled_loop(self, numbers: np.ndarray) -> np.ndarray:
        from sqlrec_runtime.kernels.columns import bin_columns  # It imports Numba.

        indexes = np.empty(numbers.shape[::-1], np.int32)
        bin_columns(
            np.ascontiguousarray(numbers, np.float64),
            self._low[:, 0],
            self._high[:, 0],
            self._scale[:, 0],
            self._first_cell[:, 0],
            self._nan_place[:, 0],
            self._last_place[:, 0],
            self._starts,
            self._cuts,
            indexes,
        )
        return indexes

    def _cells(self, numbers: np.ndarray, columns: slice) -> np.ndarray:
        """Returns each number's grid cell. Cells are numbered through all columns."""
        cells = np.fmax(numbers, self._low[columns])  # NaN goes to the lowest cell.
        np.minimum(cells, self._high[columns], out=cells)
        cells -= self._low[columns]
        cells *= self._scale[columns]
        return cells.astype(np.intp) + self._first_cell[columns]

    def _places(self, numbers: np.ndarray, columns: slice) -> np.ndarray:
        """Returns the place of each number's bin, by a binary search from its cell's start."""
        places = self._starts.take(self._cells(numbers, columns))
        step = self._reaches[columns].max() // 2
        while step > 1:
            # No number is at least the NaN in a column's last place, so the search stays inside.
            ahead = np.minimum(places + (step - 1), self._last_place[columns])
            places += (self._cuts.take(ahead) <= numbers) * step
            step //= 2
        places += self._cuts.take(places) <= numbers
        missing = np.isnan(numbers)
        return np.where(missing, self._nan_place[columns], places) if missing.any() else places
