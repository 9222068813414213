"""Helpers on sparse matrices of users and items, which several collaborative filtering models share."""

import numpy as np
from scipy import sparse

from sqlrec_runtime.recommending.histories import Histories

_MAX_PAIRS = 2e9  # The most pairs of one user's items, over all users, that a fit counts


def power_of(degrees: np.ndarray, power: float) -> np.ndarray:
    """Returns each degree to this power. 0 stays 0, even for a negative power."""
    return np.where(degrees > 0, np.maximum(degrees, 1e-12) ** power, 0).astype(np.float32)


def scaled(
    matrix: sparse.csr_array, rows: np.ndarray | None = None, columns: np.ndarray | None = None
) -> sparse.csr_array:
    """Multiplies each row and each column by its factor. The result shares the matrix's indices."""
    data = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sparse.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def normalized(matrix: sparse.csr_array) -> sparse.csr_array:
    """Divides each entry by the square roots of its row's and its column's sums."""
    return scaled(
        matrix, power_of(matrix.sum(axis=1), power=-0.5), power_of(matrix.sum(axis=0), power=-0.5)
    )


def with_empty_rows(matrix: sparse.csr_array, is_known: np.ndarray) -> sparse.csr_array:
    """Widens a matrix to more rows: its own go where the mask is true, and the others are empty."""
    starts = matrix.indptr[np.append(0, np.cumsum(is_known))]
    return sparse.csr_array((matrix.data, matrix.indices, starts), (len(is_known), matrix.shape[1]))


def with_empty_columns(matrix: sparse.csr_array, is_known: np.ndarray) -> sparse.csr_array:
    """Widens a matrix to more columns: its own go where the mask is true, and the others are empty."""
    columns = np.flatnonzero(is_known).astype(matrix.indices.dtype)[matrix.indices]
    return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(is_known)))


def pair_count(histories: Histories) -> float:
    """Estimates how many pairs of items `user_matrix` leads to, which measures the work of a fit."""
    return min(float(np.square(histories.lengths, dtype=np.float64).sum()), _MAX_PAIRS)


def user_matrix(histories: Histories, item_count: int, discount: float) -> sparse.csr_array:
    """Returns the matrix X of (users, items), such that XᵀX counts the items that users had together.

    In that count, a user with n items has a weight in proportion to n^-discount. If there are too
    many pairs, the busiest users give only a sample of their events.
    """
    lengths = histories.lengths.astype(np.float64)
    limit = lengths.max(initial=0)
    # Lowers the limit on a user's events by a fifth at a time, but not far below 20.
    while np.square(np.minimum(lengths, limit)).sum() > _MAX_PAIRS and limit > 20:
        limit *= 0.8
    if limit < lengths.max(initial=0):
        chances = np.random.default_rng(0).random(len(histories.items), np.float32)
        histories = histories.filter(chances * lengths[histories.rows] <= limit)
    matrix = histories.strengths(item_count)
    counts = np.diff(matrix.indptr)
    weights = power_of(counts, -discount)
    # The weights are scaled so that the mean entry keeps a weight of 1.
    return scaled(matrix, np.sqrt(weights * counts.sum() / max(weights @ counts, 1e-12)))


def largest_of_rows(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Keeps the `count` largest entries of each row.

    In a tie, the first columns win. `matrix` is changed too.
    """
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        span = slice(matrix.indptr[row], matrix.indptr[row + 1])
        values = matrix.data[span]
        floor = np.partition(values, -count)[-count]
        values[values < floor] = 0
        tied = np.flatnonzero(values == floor)
        room = count - np.count_nonzero(values > floor)
        values[tied[np.argsort(matrix.indices[span][tied])[room:]]] = 0
    matrix.eliminate_zeros()
    return matrix.copy()  # Frees what was dropped.
