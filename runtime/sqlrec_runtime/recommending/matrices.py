"""Sparse algebra that several models share."""

import numpy as np
from scipy import sparse

from sqlrec_runtime.recommending.histories import Histories

_MAX_PAIRS = 2e9


def power_of(degrees: np.ndarray, power: float) -> np.ndarray:
    """0 stays 0, whatever the power."""
    return np.where(degrees > 0, np.maximum(degrees, 1e-12) ** power, 0).astype(np.float32)


def scaled(
    matrix: sparse.csr_array, rows: np.ndarray | None = None, columns: np.ndarray | None = None
) -> sparse.csr_array:
    data = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sparse.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def normalized(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each entry over the roots of its row's and its column's sums."""
    return scaled(matrix, power_of(matrix.sum(axis=1), -0.5), power_of(matrix.sum(axis=0), -0.5))


def with_empty_rows(matrix: sparse.csr_array, is_known: np.ndarray) -> sparse.csr_array:
    """The matrix's rows where the mask is true, and empty ones between them."""
    starts = matrix.indptr[np.append(0, np.cumsum(is_known))]
    return sparse.csr_array((matrix.data, matrix.indices, starts), (len(is_known), matrix.shape[1]))


def with_empty_columns(matrix: sparse.csr_array, is_known: np.ndarray) -> sparse.csr_array:
    columns = np.flatnonzero(is_known).astype(matrix.indices.dtype)[matrix.indices]
    return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(is_known)))


def pair_count(histories: Histories) -> float:
    """The work of counting which items go together."""
    return min(float(np.square(histories.lengths, dtype=np.float64).sum()), _MAX_PAIRS)


def user_matrix(histories: Histories, item_count: int, discount: float) -> sparse.csr_array:
    """The matrix whose product with itself counts pairs, where a user of n items weighs n^-discount.

    If there are too many pairs, the busiest users give a sample of their events.
    """
    lengths = histories.lengths.astype(np.float64)
    limit = lengths.max(initial=0)
    while np.square(np.minimum(lengths, limit)).sum() > _MAX_PAIRS and limit > 20:
        limit *= 0.8
    if limit < lengths.max(initial=0):
        chances = np.random.default_rng(0).random(len(histories.items), np.float32)
        histories = histories.filter(chances * lengths[histories.rows] <= limit)
    matrix = histories.strengths(item_count)
    counts = np.diff(matrix.indptr)
    weights = power_of(counts, -discount)
    return scaled(matrix, np.sqrt(weights * counts.sum() / max(weights @ counts, 1e-12)))


def largest_of_rows(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Keeps the `count` largest entries of each row. Of equal ones, the first columns win."""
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
