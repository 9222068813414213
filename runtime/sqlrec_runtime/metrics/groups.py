"""Metrics over the order of the rows within each group. Tied rows share their places equally."""

import math
from typing import NamedTuple

import numpy as np


class Shares(NamedTuple):
    """What each group reached of what it could. One in which nothing is possible is skipped."""

    reached: np.ndarray
    possible: np.ndarray
    weights: np.ndarray | float = 1.0

    def mean(self, counts: np.ndarray | float = 1.0) -> float:
        weights = self.weights * counts * (self.possible > 0)
        total = float(weights.sum())
        return (
            float(weights @ (self.reached / np.maximum(self.possible, 1e-300))) / total
            if total
            else math.nan
        )


class Ranked:
    def __init__(self, labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> None:
        order = np.lexsort((-scores, groups))
        self._labels, scores = labels[order], scores[order]
        self._groups = np.unique(groups[order], return_inverse=True)[1]
        self._sizes = np.bincount(self._groups)
        self._places = np.arange(len(order)) - (np.cumsum(self._sizes) - self._sizes)[self._groups]
        is_new = (self._places == 0) | (scores != np.roll(scores, 1))
        self._ties = np.cumsum(is_new) - 1

    def group_auc(self) -> Shares:
        """Each group's AUC, weighted by its rows. A group with one class is skipped."""
        positives = self._totals(self._labels)
        pairs = positives * (self._sizes - positives)
        below = self._sizes[self._groups] - 1 - self._shared(self._places)
        won = self._totals(self._labels * below) - positives * (positives - 1) / 2
        return Shares(won, pairs, self._sizes)

    def ndcg(self, k: int) -> Shares:
        """The label is the gain. A group with no gain is skipped."""
        discounts = (self._places < k) / np.log2(self._places + 2)
        gains = np.maximum(self._labels, 0)
        ideal = gains[np.lexsort((-gains, self._groups))]
        return Shares(
            self._totals(gains * self._shared(discounts)), self._totals(ideal * discounts)
        )

    def recall(self, k: int) -> Shares:
        """The share of a group's rows with a label above 0 that are among its first k."""
        wanted = self._labels > 0
        return Shares(self._totals(wanted * self._shared(self._places < k)), self._totals(wanted))

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._groups, values)

    def _shared(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self._ties, values) / np.bincount(self._ties))[self._ties]
