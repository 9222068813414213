"""Finds the bins of many columns' numbers at once."""

import numpy as np

_CACHED_NUMBERS = 16_384
_CELLS_PER_BOUNDARY = 2
_LARGEST = 1e300
# Below either, the compiled loop does not repay Numba's import.
_COMPILED_FROM_COLUMNS = 100
_COMPILED_FROM_NUMBERS = 2**16


class Binner:
    """A grid over each column's boundaries says where a short binary search starts.

    It is exact: a cell never falls as its number rises, and the boundaries get theirs the same way.
    """

    def __init__(self, boundaries: list[np.ndarray]) -> None:
        counts = np.array([len(each) for each in boundaries])
        ends = [(each[0], each[-1]) if len(each) else (0, 0) for each in boundaries]
        limits = np.clip(np.array(ends, float), -_LARGEST, _LARGEST)
        self._low, self._high = np.ascontiguousarray(limits.T)[:, :, None]
        last_cells = _CELLS_PER_BOUNDARY * counts[:, None]
        self._scale = last_cells / np.maximum(self._high - self._low, 1 / _LARGEST)
        self._first_cell = np.cumsum(last_cells + 1)[:, None] - last_cells - 1

        starts = []
        reaches = []
        size = 0
        for column, each in enumerate(boundaries):
            own = slice(column, column + 1)
            cells = (self._cells(each[None], own) - self._first_cell[own])[0]
            crowds = np.bincount(cells, minlength=last_cells[column, 0] + 1)
            starts.append(size + 1 + np.cumsum(crowds) - crowds)
            reaches.append(1 << int(crowds.max()).bit_length())
            size += len(each) + 2
        # A column's places: NaN's, then one for each bin, which holds the boundary that ends it.
        cuts = [np.concatenate([[np.nan], each, [np.nan]]) for each in boundaries]
        self._cuts = np.concatenate(cuts)
        self._starts, self._reaches = np.concatenate(starts), np.array(reaches)
        self._last_place = np.cumsum(counts + 2)[:, None] - 1
        self._nan_place = self._last_place - counts[:, None] - 1

    def indexes(self, numbers: np.ndarray) -> np.ndarray:
        """From (columns, rows) to (rows, columns). NaN gets 0, and bin b gets b + 1."""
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
        cells = np.fmax(numbers, self._low[columns])  # NaN goes to the lowest.
        np.minimum(cells, self._high[columns], out=cells)
        cells -= self._low[columns]
        cells *= self._scale[columns]
        return cells.astype(np.intp) + self._first_cell[columns]

    def _places(self, numbers: np.ndarray, columns: slice) -> np.ndarray:
        places = self._starts.take(self._cells(numbers, columns))
        step = self._reaches[columns].max()
        while (step := step // 2) > 1:
            # No number is at least the NaN in a column's last place, so the search stays inside.
            ahead = np.minimum(places + (step - 1), self._last_place[columns])
            places += (self._cuts.take(ahead) <= numbers) * step
        places += self._cuts.take(places) <= numbers
        missing = np.isnan(numbers)
        return np.where(missing, self._nan_place[columns], places) if missing.any() else places
