"""The first stage of a pipeline: gets each query's best candidates that recommend.where allows.

The candidates come from a source, which is the model. A rule that reads only the items' columns
becomes a mask for the source's search. Any other rule is applied to what the source returns, and
more is fetched if too little passes.

The source names items by their places in the ItemIndex. An item may have several rows there, such
as one for each shop that sells it.
"""

from copy import copy

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.rules import PairRule
from sqlrec_runtime.recommending.sources import Allowed, Queries, Source

_FIRST_MARGIN = 4  # At first, this many times the needed candidates are fetched for a rule.
_GROWTH = 16  # If too few pass the rule, the next try fetches this many times as many.
# Rather than fetch more than this share of the items, it is quicker to apply the rule to them all.
_SORTED_SHARE = 1 / 8


class Retrieval:
    """Finds candidates with a source, under the rule `where`.

    With `by_row`, candidates are rows of the index, so an item may come once for each of its rows.
    `score_name` is what `where` calls the source's score.
    """

    def __init__(
        self,
        source: Source,
        items: ItemIndex,
        where: PairRule | None = None,
        score_name: str = "score",
        by_row: bool = False,
    ) -> None:
        self._source = source
        self._items = items
        self._score_name = score_name
        self._by_row = by_row
        self._allowed: Allowed | None = None
        # A rule that reads only the items is applied once, and then inside the source's search.
        self._allowed_rows = None if where is None else where.fixed_verdicts()
        self._where = where if self._allowed_rows is None else None
        if self._allowed_rows is not None:
            passing = items.places_of_rows(np.flatnonzero(self._allowed_rows))
            self._allowed = Allowed(np.bincount(passing, minlength=len(items)) > 0)

    def best(self, queries: Queries, count: int) -> Candidates:
        """Returns each query's best `count` items, best first."""
        if queries.only is not None:
            return self._best_of_all(queries, count)
        if self._where is None:
            return self._passing(queries, self._source.retrieve(queries, count, self._allowed))
        return self._best_that_pass(queries, count, _FIRST_MARGIN * count)

    def every(self, queries: Queries) -> Candidates:
        """Returns all items that each query may get, scored, in the order of the index."""
        candidates = self._open(queries)
        scores = self._source.score(queries, candidates)
        return self._passing(queries, candidates.with_scores(scores).filter(scores > -np.inf))

    def allowed(self, queries: Queries) -> Candidates:
        """Returns what `every` does, but scores the items only if the rule reads their scores."""
        if self._where is not None and self._score_name in self._where.names:
            return self.every(queries)
        return self._passing(queries, self._open(queries))

    @property
    def is_the_same_for_all(self) -> bool:
        """Whether all queries may get `allowed_places`, less those that each leaves out."""
        return self._where is None and not self._by_row

    def allowed_places(self) -> np.ndarray:
        """Returns the places that pass a rule which reads only the items, or all without such a rule."""
        return np.arange(len(self._items)) if self._allowed is None else self._allowed.places

    def scored(self, queries: Queries, rows: Candidates) -> Candidates:
        """Returns these rows of the index, with the source's scores."""
        places = Candidates(rows.starts, self._items.places_of_rows(rows.items), rows.scores)
        rows = rows.with_scores(self._source.score(queries, places))
        return rows.with_scores(self._source.row_scores(queries, rows))

    def with_source(self, source: Source) -> "Retrieval":
        """Returns a copy that asks another source for the same items, and keeps the rule's mask."""
        retrieval = copy(self)
        retrieval._source = source
        return retrieval

    def _open(self, queries: Queries) -> Candidates:
        """Returns each query's items that it does not leave out and the mask allows, unscored."""
        if queries.only is None:
            is_open = np.ones((len(queries), len(self._items)), bool)
            is_open[queries.left_out.rows, queries.left_out.items] = False
            owners, places = np.nonzero(is_open)
        else:
            width = np.int64(len(self._items))
            left_out = queries.left_out.rows * width + queries.left_out.items
            pairs = np.setdiff1d(queries.only.rows * width + queries.only.items, left_out)
            owners, places = np.divmod(pairs, width)
        candidates = Candidates.unscored(owners, places, len(queries))
        if self._allowed is None:
            return candidates
        return candidates.filter(self._allowed.mask[places])

    def item_ranks(self, candidates: Candidates) -> np.ndarray:
        """Returns each candidate's rank from 0, where the rows of one item share a rank."""
        ranks = candidates.ranks
        if not self._by_row:
            return ranks
        places = self._items.places_of_rows(candidates.items)
        item_numbers = np.cumsum((ranks == 0) | (places != np.roll(places, 1)))
        return item_numbers - item_numbers[np.arange(len(ranks)) - ranks]

    def item_counts(self, candidates: Candidates) -> np.ndarray:
        """Returns how many distinct items each query has."""
        if not self._by_row:
            return candidates.lengths
        counts = np.zeros(len(candidates), np.int64)
        np.maximum.at(counts, candidates.queries, self.item_ranks(candidates) + 1)
        return counts

    def _best_that_pass(self, queries: Queries, count: int, fetched: int) -> Candidates:
        """Applies the rule to the best `fetched` items, and fetches more for queries that stay short."""
        give_way()
        if fetched > max(_FIRST_MARGIN * count, _SORTED_SHARE * len(self._items)):
            return self._best_of_all(queries, count)
        retrieved = self._source.retrieve(queries, fetched, self._allowed)
        best = self._first(self._passing(queries, retrieved), count)
        lacking = np.flatnonzero((retrieved.lengths == fetched) & (self.item_counts(best) < count))
        if not len(lacking):
            return best
        more = self._best_that_pass(queries.take(lacking), count, fetched * _GROWTH)
        return best.replacing(lacking, more)

    def _best_of_all(self, queries: Queries, count: int) -> Candidates:
        most_rows = self._items.rows_of_items.lengths.max() if self._by_row else 1
        return self._first(self.every(queries).best(count * int(most_rows)), count)

    def _first(self, candidates: Candidates, count: int) -> Candidates:
        """Keeps each query's first `count` items, with all their rows."""
        return candidates.filter(self.item_ranks(candidates) < count)

    def _passing(self, queries: Queries, candidates: Candidates) -> Candidates:
        """Expands items into their rows if `by_row`, and keeps the candidates that pass the rule."""
        if self._by_row:
            rows = self._items.rows_of_items.take(candidates.items)
            scores = candidates.scores.repeat(rows.lengths)
            candidates = Candidates(rows.starts[candidates.starts], rows.items, scores)
            if self._allowed_rows is not None:
                candidates = candidates.filter(self._allowed_rows[candidates.items])
            candidates = candidates.with_scores(self._source.row_scores(queries, candidates))
        if self._where is None:
            return candidates
        added = {}
        if self._score_name in self._where.names:
            added[self._score_name] = self._source.shown(candidates.scores)
        return candidates.filter(self._where.values(queries.context, candidates, added) == 1)
