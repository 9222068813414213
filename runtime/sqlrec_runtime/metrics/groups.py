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
    """A row of weight 0 is left out. The labels of `group_auc` are 0 and 1."""

    def __init__(
        self,
        labels: np.ndarray,
        scores: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        weights = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
        order = np.lexsort((-scores, groups))
        order = order[weights[order] > 0]
        self._labels = labels[order]
        self._weights = weights[order]
        self._groups = np.unique(groups[order], return_inverse=True)[1]
        sizes = np.bincount(self._groups)
        self._places = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[self._groups]
        scores = scores[order]
        starts_a_tie = (self._places == 0) | (scores != np.roll(scores, 1))
        self._ties = np.cumsum(starts_a_tie) - 1

    def group_auc(self) -> Shares:
        """Each group's weighted AUC. It counts by its rows' weight, and not at all with one class."""
        positives = self._weights * self._labels
        negatives = self._weights * (1 - self._labels)
        group_negatives = self._totals(negatives)
        tied_negatives = np.bincount(self._ties, negatives)
        # Both sums run on through the groups, so their difference lies within the row's own group.
        below = np.cumsum(group_negatives)[self._groups] - np.cumsum(tied_negatives)[self._ties]
        won = self._totals(positives * (below + tied_negatives[self._ties] / 2))
        pairs = self._totals(positives) * group_negatives
        return Shares(won, pairs, self._totals(self._weights))

    def ndcg(self, k: int) -> Shares:
        """A row's gain is its label times its weight. A group with no gain is skipped."""
        discounts = (self._places < k) / np.log2(self._places + 2)
        relevance = np.maximum(self._labels, 0)
        gains = relevance * self._weights
        ideal = gains[np.lexsort((-gains, self._groups))]
        reached = self._totals(gains * self._shared(discounts))
        return Shares(reached, self._totals(ideal * discounts), self._mean_weights(relevance))

    def recall(self, k: int) -> Shares:
        """The share, by weight, of a group's rows with a label above 0 that are among its first k."""
        is_wanted = self._labels > 0
        wanted = is_wanted * self._weights
        reached = self._totals(wanted * self._shared(self._places < k))
        return Shares(reached, self._totals(wanted), self._mean_weights(is_wanted))

    def _mean_weights(self, relevance: np.ndarray) -> np.ndarray:
        """How much each group counts: the mean weight of its relevant rows."""
        return self._totals(self._weights * relevance) / np.maximum(self._totals(relevance), 1e-300)

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._groups, values)

    def _shared(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self._ties, values) / np.bincount(self._ties))[self._ties]
