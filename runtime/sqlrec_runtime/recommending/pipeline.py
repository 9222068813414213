"""The pipeline that makes every list, in three stages.

Retrieval asks the model's source for each query's best candidates. Ordering may rescore them,
with a ranker or a rule. Selection applies quotas and diversity. A query is one asker of a list,
usually a user, and its scored candidates are its pool. Items are rows of the ItemIndex, in which
one item may have several rows.

A pipeline is built once for a version, its items and its rules. It then runs for one query or a
million, and threads may share it. Serving and measuring both run it, so a list is measured as it is
served.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.chances import Chances, Exposures
from sqlrec_runtime.recommending.exploring import (
    Exploration,
    ExploredLists,
    ExploringList,
    Pick,
    Pool,
)
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.ordering import Ordering
from sqlrec_runtime.recommending.retrieval import Retrieval
from sqlrec_runtime.recommending.selection import Selection
from sqlrec_runtime.recommending.sources import Queries, Source

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals

_GROWTH = 4  # A pool that gives too short a list is made this many times as large.


class Lists(NamedTuple):
    """The lists of a batch of queries. Their items are rows of the ItemIndex."""

    queries: np.ndarray  # Their numbers among all queries
    listed: Candidates


@dataclass(frozen=True)
class Pipeline:
    items: ItemIndex
    source: Source
    retrieval: Retrieval
    ordering: Ordering
    selection: Selection | None = None
    # How many candidates to retrieve for each query. None means that the list's length decides.
    pool_size: int | None = None
    orders_all: bool = False  # Whether every item is a candidate
    exploration: Exploration | None = None

    @classmethod
    def plain(cls, items: ItemIndex, source: Source) -> "Pipeline":
        """Returns a pipeline that lists items in the source's own order."""
        return cls(items, source, Retrieval(source, items), Ordering(source))

    def with_trends(self, trends: "ItemSignals") -> "Pipeline":
        """Returns the same pipeline, with newer statistics of what sells."""
        source = self.source.with_trends(trends)
        ordering = replace(self.ordering, source=source)
        for_ranker = ordering.signals
        if for_ranker is not None:
            for_ranker = replace(for_ranker, signals=for_ranker.signals.with_trends(trends))
            ordering = replace(ordering, signals=for_ranker)
        retrieval = self.retrieval.with_source(source)
        return replace(self, source=source, retrieval=retrieval, ordering=ordering)

    def lists(self, queries: Queries, k: int) -> Iterator[Lists]:
        """Yields the lists of all queries in batches, on all cores if the models allow it."""

        def of_batch(numbers: np.ndarray) -> Lists:
            return Lists(numbers, self.run(queries.take(numbers), k))

        batches = self.batches(len(queries))
        if self.source.is_thread_safe and self.ordering.ranker is None:
            return on_all_cores(of_batch, batches)
        return map(of_batch, batches)

    def batches(self, query_count: int) -> list[np.ndarray]:
        """Returns the numbers of the queries in each batch."""
        size = self.source.batch_size
        return [
            np.arange(first, min(first + size, query_count))
            for first in range(0, query_count, size)
        ]

    def run(self, queries: Queries, k: int) -> Candidates:
        """Returns the lists of one batch, best first, with the scores that users get."""
        k = min(k, len(self.items))
        if self.pool_size is not None:
            size = max(k, self.pool_size)
        elif self.selection is not None:
            size = k * _GROWTH
        else:
            size = k
        if self.exploration is not None:
            return self._explored(self.exploration, queries, k, size)
        if not k:
            return Candidates.unscored(np.zeros(0, np.intp), np.zeros(0, np.intp), len(queries))
        listed = self._filled(queries, k, size)
        return listed.with_scores(self.ordering.shown(listed.scores))

    def _pool(self, queries: Queries, size: int) -> tuple[Candidates, np.ndarray]:
        """Returns the candidates of up to `size` items for each query, with their final scores.

        They need not be sorted. The second result is each query's count of items. If that is below
        `size`, a larger pool would have no more.
        """
        give_way()
        if self.orders_all:
            pool = self._ordered(queries, self.retrieval.every(queries)).best(size)
            return pool, pool.lengths
        pool = self.retrieval.best(queries, size)
        return self._ordered(queries, pool), self.retrieval.item_counts(pool)

    def _filled(self, queries: Queries, k: int, size: int) -> Candidates:
        """Makes lists from pools of `size`.

        One that the rules leave short is made again from a larger pool.
        """
        pool, pool_sizes = self._pool(queries, size)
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

    def _explored(
        self, exploration: Exploration, queries: Queries, k: int, size: int
    ) -> ExploredLists:
        """Makes lists for recommend.explore, one query at a time."""
        picks: list[Pick] = []
        lists = []
        for number, random in enumerate(exploration.generators(queries)):
            query = queries.take(np.array([number]))
            query_picks, scores = self._explored_list(exploration, query, k, size, random)
            picks += query_picks
            rows = np.array([pick.row for pick in query_picks], np.intp)
            lists.append(Candidates.of_one(rows, scores))
        listed = Candidates.stacked(lists)
        propensities = np.array([pick.propensity for pick in picks], np.float64)
        is_explored = np.array([pick.is_explored for pick in picks], bool)
        return ExploredLists(listed.starts, listed.items, listed.scores, propensities, is_explored)

    def _explored_list(
        self,
        exploration: Exploration,
        query: Queries,
        k: int,
        size: int,
        random: np.random.Generator,
    ) -> tuple[list[Pick], np.ndarray]:
        """Returns one query's picks, and their scores as users get them."""
        if not k:
            return [], np.zeros(0)
        scores: dict[int, float] = {}  # By row, from all pools so far

        def pools() -> Iterator[Pool]:
            for pool_size in (size * _GROWTH**step for step in count()):
                pool, item_counts = self._pool(query, pool_size)
                shown = self.ordering.shown(pool.scores)
                scores.update(zip(pool.items.tolist(), shown.tolist(), strict=True))
                is_whole = item_counts[0] < pool_size or pool_size >= len(self.items.rows)
                yield Pool(pool.items, pool.scores, shown, is_whole)

        growing = pools()
        first_pool = next(growing)
        chances, left_out = self._chances(exploration.exposures, query, first_pool)
        filling = ExploringList(exploration, self.items, self.selection, chances, left_out)
        picks = filling.filled(k, chain([first_pool], growing), random)
        unscored = [pick.row for pick in picks if pick.row not in scores]
        if unscored:
            scores.update(zip(unscored, self._scores_beyond(query, unscored, size), strict=True))
        return picks, np.array([scores[pick.row] for pick in picks], np.float64)

    def _chances(
        self, exposures: Exposures, query: Queries, pool: Pool
    ) -> tuple[Chances, np.ndarray]:
        """Returns the weights of one query's random draws, and the rows among them that it must not get."""
        chances_of = partial(Chances, self.items, exposures.counts)
        nothing = np.zeros(0, np.intp)
        if self.ordering.where:
            # This rule reads the ranker's score, so only the pool is known to pass it.
            return chances_of(pool.rows), nothing
        retrieval = self.retrieval
        if query.only is not None or not retrieval.is_the_same_for_all:
            return chances_of(retrieval.allowed(query).items), nothing
        shared = exposures.kept_chances(retrieval, lambda: chances_of(retrieval.allowed_places()))
        return shared, query.left_out.items

    def _scores_beyond(self, query: Queries, rows: list[int], size: int) -> list[float]:
        """Scores randomly drawn rows that were not in the pool.

        A ranker sees each at the first rank beyond a pool of `size`.
        """
        unscored = Candidates.of_one(np.array(rows), np.zeros(len(rows)))
        scored = self.retrieval.scored(query, unscored)
        if self.ordering.changes_scores:
            scored = self.ordering.rescored(query, scored, np.full(len(rows), size))
        scores: list[float] = self.ordering.shown(scored.scores).tolist()
        return scores

    def _ordered(self, queries: Queries, pool: Candidates) -> Candidates:
        """Gives the candidates their final scores, and keeps only the best of an item's several rows.

        If there is a selection it gets all rows, since a quota may rule out one and allow another.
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
