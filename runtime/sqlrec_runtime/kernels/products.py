"""Numba loops for parts of a product of sparse matrices, at a cost that does not grow with the width.

Each row is summed by itself and in a fixed order, so it is the same in any batch.

Typically `left` has a row for each user with weights on items, and `right` relates items to items.
In the loops, a middle is a column of `left` and so a row of `right`, and a term is one product of
two entries. Terms are summed by column in a small hash table.
"""

from typing import NamedTuple

import numpy as np
from numba import boolean, float32, int32, int64
from scipy import sparse

from sqlrec_runtime.kernels.compiling import compiled, inlined, read

_EMPTY = -1  # In place of a column: a free slot of a hash table, or padding
_SCATTER = 0x9E3779B1  # Odd, so columns never collide in a table that is as wide as the matrix.
_ROWS = (read(int64), read(int32), read(float32))  # The types of a SparseRows
_PATTERN = (read(int64), read(int32))  # The same without its values
_ALL_OPEN = np.zeros(0, bool)  # An empty mask, which leaves out no column


class SparseRows(NamedTuple):
    """A CSR matrix in the loops' types. Row r has the entries from starts[r] up to starts[r + 1]."""

    starts: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray  # float32

    @classmethod
    def of(cls, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> "SparseRows":
        return cls(
            np.ascontiguousarray(starts, np.int64),
            np.ascontiguousarray(columns, np.int32),
            np.ascontiguousarray(values, np.float32),
        )

    @classmethod
    def of_matrix(cls, matrix: sparse.csr_array) -> "SparseRows":
        return cls.of(matrix.indptr, matrix.indices, matrix.data)

    @classmethod
    def empty(cls, row_count: int) -> "SparseRows":
        return cls.of(np.zeros(row_count + 1), np.zeros(0), np.zeros(0))

    @property
    def row_count(self) -> int:
        return len(self.starts) - 1

    def take(self, rows: np.ndarray) -> "SparseRows":
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.append(0, np.cumsum(lengths))
        entries = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return self.of(starts, self.columns[entries], self.values[entries])

    def matrix(self, width: int) -> sparse.csr_array:
        return sparse.csr_array((self.values, self.columns, self.starts), (self.row_count, width))


def top_of_product(
    left: SparseRows,
    right: SparseRows,
    width: int,
    count: int,
    skipped: SparseRows,
    is_open: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns and values of the `count` largest entries above 0 in each row of left @
    right.

    Both arrays are (rows, count), largest first, and padded with -1 and 0. `width` is the number of
    columns of `right`. A row leaves out its columns in `skipped`, and all rows leave out those where
    `is_open` is false. Of equal values, the first column wins.
    """
    columns = np.full((left.row_count, count), _EMPTY, np.int32)
    values = np.zeros((left.row_count, count), np.float32)
    mask = _ALL_OPEN if is_open is None else is_open
    _top_of_product(*left, *right, *skipped[:2], mask, width, columns, values)
    return columns, values


def product_at(left: SparseRows, right: SparseRows, wanted: SparseRows) -> np.ndarray:
    """Returns the entries of left @ right at the positions where `wanted` has entries."""
    values = np.zeros(len(wanted.columns), np.float32)
    _product_at(*left, *right, *wanted[:2], values)
    return values


def add_product(left: SparseRows, right: SparseRows, product: np.ndarray) -> None:
    """Adds left @ right to a dense array. If that is narrow, this is faster than `product_at`."""
    _add_product(*left, *right, product)


def attribute_similarity_at(
    left: SparseRows, described: SparseRows, wanted: SparseRows
) -> np.ndarray:
    """Returns the entries of left @ described @ described.T where `wanted` has entries.

    `described` has each item's attributes, so these say how similar an item is to a user's items.
    """
    values = np.zeros(len(wanted.columns), np.float32)
    _likeness_at(*left, *described, *wanted[:2], values)
    return values


def times_dense(left: SparseRows, right: np.ndarray) -> np.ndarray:
    """Returns left @ right, for a dense `right`."""
    product = np.zeros((left.row_count, right.shape[1]), np.float32)
    _times_dense(*left, right, product)
    return product


@inlined
def _table_size(entries: int) -> int:
    """Returns the smallest power of two that is at least `entries`, and at least 2."""
    size = 2
    while size < entries:
        size *= 2
    return size


@inlined
def _empty_table(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns a hash table's keys and sums. np.full and np.zeros would take far longer to compile."""
    keys = np.empty(size, np.int32)
    sums = np.empty(size, np.float32)
    for slot in range(size):
        keys[slot] = _EMPTY
        sums[slot] = 0
    return keys, sums


@inlined
def _slot_of(keys: np.ndarray, size: int, column: int) -> int:
    """Returns the hash table's slot with this column, or else the empty slot that it would take."""
    slot = (column * _SCATTER) & (size - 1)
    while keys[np.uint64(slot)] != column and keys[np.uint64(slot)] != _EMPTY:
        slot = (slot + 1) & (size - 1)
    return slot


@inlined
def _term_count(starts: np.ndarray, middles: np.ndarray, right_starts: np.ndarray, row: int) -> int:
    """Returns how many terms one row of the product has."""
    count = 0
    for entry in range(starts[row], starts[row + 1]):
        count += right_starts[middles[entry] + 1] - right_starts[middles[entry]]
    return count


@compiled(*_ROWS, *_ROWS, *_PATTERN, read(boolean), int64, int32[:, ::1], float32[:, ::1])
def _top_of_product(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    right_starts: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    skipped_starts: np.ndarray,
    skipped_columns: np.ndarray,
    is_open: np.ndarray,
    width: int,
    best_columns: np.ndarray,
    best_values: np.ndarray,
) -> None:
    largest = 0
    for row in range(len(starts) - 1):
        largest = max(largest, _term_count(starts, middles, right_starts, row))
    # A table has several slots for each key, here 4, so that searches in it stay short.
    keys, sums = _empty_table(_table_size(min(4 * largest, width)))
    used_slots = np.empty(len(keys), np.int32)
    last = best_columns.shape[1] - 1
    for row in range(len(starts) - 1):
        size = _table_size(min(4 * _term_count(starts, middles, right_starts, row), width))
        used = 0
        for entry in range(starts[row], starts[row + 1]):
            middle = middles[entry]
            for term in range(right_starts[middle], right_starts[middle + 1]):
                slot = _slot_of(keys, size, right_columns[term])
                if keys[slot] == _EMPTY:
                    keys[slot] = right_columns[term]
                    used_slots[used] = slot
                    used += 1
                sums[slot] += weights[entry] * right_values[term]
        # A sum of 0 is never listed.
        for entry in range(skipped_starts[row], skipped_starts[row + 1]):
            sums[_slot_of(keys, size, skipped_columns[entry])] = 0
        columns = best_columns[row]
        values = best_values[row]
        # Insert each sum into the row's sorted list, and clear the table for the next row.
        for entry in range(used):
            slot = used_slots[entry]
            column = keys[slot]
            value = sums[slot]
            keys[slot] = _EMPTY
            sums[slot] = 0
            if value < values[last] or (len(is_open) and not is_open[column]):
                continue
            place = last + 1
            while place and (
                value > values[place - 1]
                or (value == values[place - 1] and column < columns[place - 1])
            ):
                place -= 1
                if place < last:
                    columns[place + 1] = columns[place]
                    values[place + 1] = values[place]
            if place <= last:
                columns[place] = column
                values[place] = value


@compiled(*_ROWS, *_ROWS, *_PATTERN, float32[::1])
def _product_at(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    right_starts: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    wanted_starts: np.ndarray,
    wanted_columns: np.ndarray,
    values: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        wanted = range(wanted_starts[row], wanted_starts[row + 1])
        size = _table_size(8 * len(wanted))
        keys, sums = _empty_table(size)
        for place in wanted:
            keys[_slot_of(keys, size, wanted_columns[place])] = wanted_columns[place]
        for entry in range(starts[row], starts[row + 1]):
            middle = middles[entry]
            # A term that is not wanted is added to an empty slot, which nothing reads.
            for term in range(right_starts[middle], right_starts[middle + 1]):
                slot = _slot_of(keys, size, right_columns[term])
                sums[slot] += weights[entry] * right_values[term]
        for place in wanted:
            values[place] = sums[_slot_of(keys, size, wanted_columns[place])]


@compiled(*_ROWS, *_ROWS, *_PATTERN, float32[::1])
def _likeness_at(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    described_starts: np.ndarray,
    described_columns: np.ndarray,
    described_values: np.ndarray,
    wanted_starts: np.ndarray,
    wanted_columns: np.ndarray,
    values: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        size = _table_size(4 * _term_count(starts, middles, described_starts, row))
        keys, sums = _empty_table(size)
        for entry in range(starts[row], starts[row + 1]):
            middle = middles[entry]
            for term in range(described_starts[middle], described_starts[middle + 1]):
                slot = _slot_of(keys, size, described_columns[term])
                keys[slot] = described_columns[term]
                sums[slot] += weights[entry] * described_values[term]
        for place in range(wanted_starts[row], wanted_starts[row + 1]):
            other = wanted_columns[place]
            for term in range(described_starts[other], described_starts[other + 1]):
                slot = _slot_of(keys, size, described_columns[term])
                values[place] += sums[slot] * described_values[term]


@compiled(*_ROWS, *_ROWS, float32[:, ::1])
def _add_product(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    right_starts: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    product: np.ndarray,
) -> None:
    for row in range(len(product)):
        for entry in range(starts[row], starts[row + 1]):
            middle = middles[entry]
            weight = weights[entry]
            for term in range(np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])):
                product[row, np.uint64(right_columns[term])] += weight * right_values[term]


@compiled(*_ROWS, read(float32, 2), float32[:, ::1])
def _times_dense(
    starts: np.ndarray,
    middles: np.ndarray,
    weights: np.ndarray,
    right: np.ndarray,
    product: np.ndarray,
) -> None:
    for row in range(len(product)):
        entries = range(starts[row], starts[row + 1])
        if right.shape[1] == 1:  # The same sum, without the cost of starting a loop for each entry
            total = np.float32(0)
            for entry in entries:
                total += weights[entry] * right[np.uint64(middles[entry]), 0]
            product[row, 0] = total
            continue
        for entry in entries:
            middle = np.uint64(middles[entry])
            weight = weights[entry]
            for column in range(right.shape[1]):
                product[row, column] += weight * right[middle, column]
