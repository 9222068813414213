"""Computes the scores that each route gives a batch of users.

A route is a sparse product of two factors: a taste, which weighs the items of each user's history,
and a link's table, which leads from items to related items. There is a dense way to compute it for
small batches and catalogues, and a sparse way for the rest. Both add the same terms in the same
order, and so agree to the last bit.
"""

from abc import ABC, abstractmethod

import numpy as np

from sqlrec_runtime.kernels.products import SparseRows, add_product, product_at, top_of_product
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.top_k import top_k

Factors = list[tuple[SparseRows, SparseRows]]  # For each route: (users, items) and (items, items)

_HELD_SCORES = 2**17  # Up to this many scores stay in the processor's cache, and are held densely.


class RouteScores(ABC):
    """The scores of several routes for one batch of users, whose events are `history`."""

    def __init__(self, factors: Factors, history: Histories, item_count: int) -> None:
        self._factors = factors
        self._history = history
        self._item_count = item_count

    def top(self, depth: int, is_open: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best items above 0 that the history lacks, and their scores, as (routes,
        users, depth).

        Short rows are padded with item -1 and score 0. `is_open` is a mask of the items that may be
        returned.
        """
        items = np.full((len(self._factors), len(self._history), depth), NO_ITEM, np.int32)
        scores = np.zeros(items.shape, np.float32)
        self._fill_top(items, scores, is_open)
        return items, scores

    @abstractmethod
    def at(self, pairs: Candidates) -> np.ndarray:
        """Returns the score of each pair of a user and an item, as (routes, pairs)."""

    @abstractmethod
    def _fill_top(self, items: np.ndarray, scores: np.ndarray, is_open: np.ndarray | None) -> None:
        """Writes the result of `top` into `items` and `scores`."""


def route_scores(factors: Factors, history: Histories, item_count: int) -> RouteScores:
    is_small = 0 < len(factors) * len(history) * item_count <= _HELD_SCORES
    if is_small:
        return _HeldScores(factors, history, item_count)
    return _SparseScores(factors, history, item_count)


class _SparseScores(RouteScores):
    """Computes only the scores that are asked for, so its cost does not grow with the catalogue."""

    def at(self, pairs: Candidates) -> np.ndarray:
        entries = SparseRows.of(pairs.starts, pairs.items, pairs.scores)
        scores = np.empty((len(self._factors), len(pairs.items)), np.float32)
        for number, (taste, table) in enumerate(self._factors):
            scores[number] = product_at(taste, table, entries)
        return scores

    def _fill_top(self, items: np.ndarray, scores: np.ndarray, is_open: np.ndarray | None) -> None:
        history = self._history
        skipped = SparseRows.of(history.starts, history.items, history.weights)
        for number, (taste, table) in enumerate(self._factors):
            items[number], scores[number] = top_of_product(
                taste, table, self._item_count, items.shape[2], skipped, is_open
            )


class _HeldScores(RouteScores):
    """Computes every score once and holds them all, which suits a request in a small catalogue."""

    def __init__(self, factors: Factors, history: Histories, item_count: int) -> None:
        super().__init__(factors, history, item_count)
        self._scores = np.zeros((len(factors), len(history), item_count), np.float32)
        for (taste, table), scores in zip(factors, self._scores, strict=True):
            add_product(taste, table, scores)

    def at(self, pairs: Candidates) -> np.ndarray:
        return self._scores[:, pairs.queries, pairs.items]

    def _fill_top(self, items: np.ndarray, scores: np.ndarray, is_open: np.ndarray | None) -> None:
        proposed = self._scores.copy() if is_open is None else self._scores * is_open
        proposed[:, self._history.rows, self._history.items] = 0
        rows = proposed.reshape(-1, self._item_count)
        values, columns = top_k(rows, items.shape[2], only_positive=True)
        shape = (*items.shape[:2], values.shape[1])
        items[:, :, : shape[2]] = np.where(values > 0, columns, NO_ITEM).reshape(shape)
        scores[:, :, : shape[2]] = np.maximum(values, 0).reshape(shape)
