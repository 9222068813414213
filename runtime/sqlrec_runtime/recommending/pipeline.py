"""The one way in which lists are made: history, source, candidates, ordering and rules.

A pipeline is built once for a version, its items and its rules. It then runs for one query or a
million, and threads may share it. Serving and measuring both run it, so a list is measured as it
is served.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.ordering import Ordering
from sqlrec_runtime.recommending.retrieval import Retrieval
from sqlrec_runtime.recommending.selection import Selection
from sqlrec_runtime.recommending.sources import Queries, Source

_GROWTH = 4


class Lists(NamedTuple):
    """The lists of a batch of queries. Their items are rows of the ItemIndex."""

    queries: np.ndarray
    listed: Candidates


@dataclass(frozen=True)
class Pipeline:
    items: ItemIndex
    source: Source
    retrieval: Retrieval
    ordering: Ordering
    selection: Selection | None = None
    pool_size: int | None = None  # The candidates that are ordered again, if more than a list holds
    orders_all: bool = False  # Whether every item is a candidate

    @classmethod
    def plain(cls, items: ItemIndex, source: Source) -> "Pipeline":
        """Lists in the source's own order."""
        return cls(items, source, Retrieval(source, items), Ordering(source))

    def lists(self, queries: Queries, k: int) -> Iterator[Lists]:
        """The lists of all queries, in batches."""

        def of_batch(numbers: np.ndarray) -> Lists:
            return Lists(numbers, self.run(queries.take(numbers), k))

        batches = self.batches(len(queries))
        if self.source.is_thread_safe and self.ordering.ranker is None:
            return on_all_cores(of_batch, batches)
        return map(of_batch, batches)

    def batches(self, query_count: int) -> list[np.ndarray]:
        size = self.source.batch_size
        return [np.arange(at, min(at + size, query_count)) for at in range(0, query_count, size)]

    def run(self, queries: Queries, k: int) -> Candidates:
        """The lists of one batch, best first, with the scores that users get."""
        k = min(k, len(self.items))
        if not k:
            return Candidates.unscored(np.zeros(0, np.intp), np.zeros(0, np.intp), len(queries))
        if self.pool_size is not None:
            size = max(k, self.pool_size)
        else:
            size = k if self.selection is None else k * _GROWTH
        listed = self._filled(queries, k, size)
        return listed.with_scores(self.ordering.shown(listed.scores))

    def _filled(self, queries: Queries, k: int, size: int) -> Candidates:
        """Lists from `size` candidates. One that the rules leave short is made again from more."""
        give_way()
        if self.orders_all:
            pool = self._ordered(queries, self.retrieval.every(queries)).best(size)
            pool_sizes = pool.lengths
        else:
            pool = self.retrieval.best(queries, size)
            pool_sizes = self.retrieval.item_counts(pool)
            pool = self._ordered(queries, pool)
        if self.selection is not None:
            listed = self.selection.chosen(pool, self.ordering.shown(pool.scores), k)
        elif self.ordering.changes_scores or size > k:
            listed = pool.best(k)
        else:
            return pool
        short = np.flatnonzero((listed.lengths < k) & (pool_sizes == size))
        if not len(short) or size >= len(self.items.rows):
            return listed
        return listed.replacing(short, self._filled(queries.take(short), k, size * _GROWTH))

    def _ordered(self, queries: Queries, pool: Candidates) -> Candidates:
        """The candidates with their last scores, and of an item's several rows only the best.

        A selection gets all rows, since a quota may rule out one and allow another.
        """
        if self.ordering.changes_scores:
            pool = self.ordering.rescored(queries, pool, self.retrieval.item_ranks(pool))
        if not self.items.has_further_rows or self.selection is not None:
            return pool
        pairs = pool.queries * len(self.items) + self.items.places_of_rows(pool.items)
        by_score = np.argsort(-pool.scores, kind="stable")
        is_best = np.zeros(len(pairs), bool)
        is_best[by_score[np.unique(pairs[by_score], return_index=True)[1]]] = True
        return pool.filter(is_best)
