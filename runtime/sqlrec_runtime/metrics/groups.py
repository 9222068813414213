"""Ranking metrics (group AUC, NDCG and recall) over the order of rows within groups, such as users.

Rows with tied scores share their ranks equally. All groups are computed at once, in flat arrays.
"""

import math
from typing import NamedTuple

import numpy as np


class Shares(NamedTuple):
    """For each group, the value that it reached, the best possible value, and its weight."""

    reached: np.ndarray
    possible: np.ndarray
    weights: np.ndarray | float = 1.0

    def mean(self, counts: np.ndarray | float = 1.0) -> float:
        """Returns the weighted mean of reached / possible, over the groups where any is possible.

        `counts` says how often each group counts, for the bootstrap.
        """
        weights = self.weights * counts * (self.possible > 0)
        total = float(weights.sum())
        if not total:
            return math.nan
        return float(weights @ (self.reached / np.maximum(self.possible, 1e-300))) / total


class Ranked:
    """Rows sorted by group, and within each by falling score. A row of weight 0 is left out."""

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
        # Each row's rank within its group, from 0
        self._ranks = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[self._groups]
        scores = scores[order]
        starts_a_tie = (self._ranks == 0) | (scores != np.roll(scores, 1))
        self._ties = np.cumsum(starts_a_tie) - 1  # Numbers the runs of equal scores

    def group_auc(self) -> Shares:
        """Returns each group's weighted AUC, for labels of 0 and 1.

        A group counts by its rows' weight, and not at all if it has one class.
        """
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
        """Returns each group's NDCG. A row's gain is its label times its weight."""
        discounts = (self._ranks < k) / np.log2(self._ranks + 2)
        relevance = np.maximum(self._labels, 0)
        gains = relevance * self._weights
        ideal = gains[np.lexsort((-gains, self._groups))]
        reached = self._totals(gains * self._averaged_over_ties(discounts))
        return Shares(reached, self._totals(ideal * discounts), self._mean_weights(relevance))

    def recall(self, k: int) -> Shares:
        """Returns the share, by weight, of each group's rows with a label above 0 that are in its
        top k.
        """
        is_relevant = self._labels > 0
        relevant_weights = is_relevant * self._weights
        reached = self._totals(relevant_weights * self._averaged_over_ties(self._ranks < k))
        return Shares(reached, self._totals(relevant_weights), self._mean_weights(is_relevant))

    def _mean_weights(self, relevance: np.ndarray) -> np.ndarray:
        """Returns how much each group counts: the mean weight of its relevant rows."""
        return self._totals(self._weights * relevance) / np.maximum(self._totals(relevance), 1e-300)

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._groups, values)

    def _averaged_over_ties(self, values: np.ndarray) -> np.ndarray:
        return (np.bincount(self._ties, values) / np.bincount(self._ties))[self._ties]
