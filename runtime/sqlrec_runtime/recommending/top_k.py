"""The best few of many scores."""

import numpy as np

from sqlrec_runtime.recommending.histories import Histories

_BLOCK = 64


def top_k(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k highest values and their columns, in order. Of equal ones, the first wins."""
    rows, width = scores.shape
    k = min(k, width)
    # Each of k blocks has a score at least as high as its maximum, so the k-th maximum is a floor.
    blocks = max(k, min(width // _BLOCK, 16 * k))
    maxima = np.fmax.reduceat(scores, np.arange(blocks) * (width // blocks), axis=1)
    floors = np.partition(np.nan_to_num(maxima, nan=-np.inf, neginf=-np.inf), -k, axis=1)[:, -k]
    row, column = np.divmod(np.flatnonzero(scores >= floors[:, None]), width)
    order = np.lexsort((-scores[row, column], row))
    row, column = row[order], column[order]
    ranks = np.arange(len(row)) - np.searchsorted(row, np.arange(rows))[row]
    row, column, ranks = row[ranks < k], column[ranks < k], ranks[ranks < k]
    values, columns = np.full((rows, k), -np.inf, scores.dtype), np.zeros((rows, k), np.intp)
    values[row, ranks], columns[row, ranks] = scores[row, column], column
    return values, columns


def best_items(scores: np.ndarray, left_out: Histories, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's list and its scores. A short list ends in -1. It overwrites `scores`."""
    if not scores.size:
        return np.zeros((len(scores), 0), np.intp), scores
    scores[left_out.rows, left_out.items] = -np.inf
    values, items = top_k(scores, k)
    return np.where(values > -np.inf, items, -1), values
