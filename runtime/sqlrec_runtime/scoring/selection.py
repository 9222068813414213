"""Fills lists one place at a time, where what is listed changes what may follow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sqlrec_runtime.data.histories import Histories


class Quota:
    """At most `limit` of a user's items have any one value. `values` has a row for each item."""

    def __init__(self, values: Histories, limit: int, pool: np.ndarray) -> None:
        entries, self._width = values.take(pool.ravel()), pool.shape[1]
        self._pairs = entries.rows
        keys = (self._pairs // self._width).astype(np.int64) << 32 | entries.items
        distinct, counters = np.unique(keys, return_inverse=True)
        self._entries, self._room = replace(entries, items=counters), np.full(len(distinct), limit)

    def take(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Counts these candidates as listed. Returns the flat places of all that are now barred."""
        self._room[self._entries.take(users * self._width + columns).items] -= 1
        return self._pairs[self._room[self._entries.items] <= 0]


class Diversity:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998).

    The next item has the highest (1 - weight) · relevance - weight · likeness, where relevance is
    its score scaled from 0 to 1 among the candidates, and likeness is to the most alike listed item.
    """

    def __init__(
        self,
        weight: float,
        likeness: Callable[[np.ndarray], np.ndarray],
        pool: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        self._weight, self._likeness, self._pool = weight, likeness, pool
        is_known = np.isfinite(scores) & (pool >= 0)
        low = np.where(is_known, scores, np.inf).min(axis=1, keepdims=True)
        high = np.where(is_known, scores, -np.inf).max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            relevance = np.nan_to_num((scores - low) / (high - low))
        # So that scores still break the ties when the weight is 1
        self._relevance = np.where(is_known, max(1 - weight, 1e-9) * relevance, -2)
        self._nearest = np.zeros(pool.shape)

    def take(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Counts these candidates as listed. Returns the worth of all candidates after that."""
        alike = np.take_along_axis(self._likeness(self._pool[users, columns]), self._pool[users], 1)
        self._nearest[users] = np.maximum(self._nearest[users], alike)
        return self._relevance - self._weight * self._nearest


def select(
    keys: np.ndarray, k: int, quota: Quota | None, diversity: Diversity | None
) -> np.ndarray:
    """The columns of each row's list, and then -1. A key of -inf is no candidate."""
    chosen, is_open = np.full((len(keys), k), -1), keys > -np.inf
    for place in range(k):
        if not len(users := np.flatnonzero(is_open.any(axis=1))):
            break
        columns = chosen[users, place] = np.where(is_open, keys, -np.inf)[users].argmax(axis=1)
        is_open[users, columns] = False
        if quota is not None:
            is_open.flat[quota.take(users, columns)] = False
        if diversity is not None and place + 1 < k:
            keys = diversity.take(users, columns)
    return chosen
