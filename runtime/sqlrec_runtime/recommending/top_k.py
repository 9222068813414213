"""Finds the k highest of many scores, faster than a partition of each row would.

A cheap pass finds a floor that the k best cannot be below, and only the scores above it are sorted.
"""

from functools import cache

import numpy as np

# To find its floor, a row is divided into at least this many blocks, if it is that wide.
_LEAST_BLOCKS = 256
_SORTED_SCORES = 128  # Up to this many scores are quicker to sort than to filter by a floor.


def top_k(scores: np.ndarray, k: int, only_positive: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's k highest values and their columns, best first.

    In a tie, the first column wins. Short rows are padded with -inf. `only_positive` skips values
    up to 0, which saves sorting the zeros of sparse rows.
    """
    rows, width = scores.shape
    k = min(k, width)
    values = np.full((rows, k), -np.inf, scores.dtype)
    columns = np.zeros((rows, k), np.intp)
    if not values.size:
        return values, columns
    if rows == 1 and not only_positive:
        best = top_k_of_row(scores[0], k)
        values[0, : len(best)] = scores[0, best]
        columns[0, : len(best)] = best
        return values, columns
    floors = _floors(scores, k)
    if only_positive:
        floors = np.maximum(floors, np.finfo(scores.dtype).tiny)
    row, column = np.divmod(np.flatnonzero(scores >= floors[:, None]), width)
    order = np.lexsort((-scores[row, column], row))
    row = row[order]
    ranks = np.arange(len(row)) - np.searchsorted(row, np.arange(rows))[row]
    is_best = ranks < k
    row = row[is_best]
    column = column[order[is_best]]
    values[row, ranks[is_best]] = scores[row, column]
    columns[row, ranks[is_best]] = column
    return values, columns


def top_k_of_row(scores: np.ndarray, k: int) -> np.ndarray:
    """Returns the positions of the k highest scores above -inf, in the order of `top_k`."""
    floor = _lowest(scores.dtype)
    if len(scores) > max(_SORTED_SCORES, 2 * k):
        floor = _floors(scores[None], k)[0]
    (positions,) = (scores >= floor).nonzero()
    return positions[(-scores[positions]).argsort(kind="stable")[:k]]


def _floors(scores: np.ndarray, k: int) -> np.ndarray:
    """Returns, for each row, a finite value that none of its k highest scores is below."""
    # The row is divided into blocks. The k highest of the blocks' maxima are k scores of the row,
    # so the lowest of them is a floor. A block is every n-th score rather than a stretch, which
    # lets the maxima be taken with vector instructions.
    rows, width = scores.shape
    blocks = min(max(4 * k, _LEAST_BLOCKS), width)
    stacked = scores[:, : width - width % blocks].reshape(rows, -1, blocks)
    maxima = np.fmax.reduce(stacked, axis=1, initial=_lowest(scores.dtype))
    maxima.partition(-k, axis=1)
    return maxima[:, -k]


@cache
def _lowest(dtype: np.dtype) -> np.floating:
    return np.finfo(dtype).min
