"""Adapts models that were trained on a table's rows to the pipeline, as sources of candidates.

A ranker must score every pair of a user and an item. Two towers give a vector for each user and
item, and a score is their dot product. Items are named by their places in the ItemIndex, the table
of the items that may be listed. An item may have several rows there, such as one for each shop.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.event_model import cosines
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.pairs import PAIRS_AT_A_TIME, PairScorer
from sqlrec_runtime.recommending.placed_index import PlacedIndex
from sqlrec_runtime.recommending.sources import FEW_ITEMS, Allowed, Causes, DenseSource, Queries

_BLOCK_SCORES = 2**24  # The most scores (users times items) in one batch
_BLOCK_USERS = 16_384  # The most users in one batch
_PRIOR_EVENTS = 3  # In FoldIn, an unknown user's vector counts as much as about this many events.


class _RowSource(DenseSource):
    _block_scores = _BLOCK_SCORES

    def __init__(self, pairs: PairScorer) -> None:
        self._pairs = pairs

    @property
    def batch_size(self) -> int:
        return min(max(1, self._block_scores // max(self._pairs.item_count, 1)), _BLOCK_USERS)

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return self._pairs.shown(scores)

    def take_tally(self) -> Tally:
        return self._pairs.take_tally()

    def report(self, tally: Tally) -> None:
        self._pairs.report(tally)


class RankerSource(_RowSource):
    """Scores every item for each user with the ranker."""

    _block_scores = 4 * PAIRS_AT_A_TIME

    def every_score(self, queries: Queries) -> np.ndarray:
        count = self._pairs.item_count
        owners, items = np.divmod(np.arange(len(queries) * count), count)
        every_pair = Candidates.unscored(owners, items, len(queries))
        return self.score(queries, every_pair).reshape(len(queries), count)

    def score(self, queries: Queries, items: Candidates) -> np.ndarray:
        return self._pairs.scores(queries.rows, items, {})


class FoldIn:
    """Computes a user's vector from their given events, by one Newton step on those events' likelihood.

    The user tower reads columns and not events, so this is how two towers serve a history. The step
    starts from `nobody`, which is the vector of an unknown user.
    """

    def __init__(self, item_vectors: np.ndarray, nobody: np.ndarray) -> None:
        self.item_vectors = item_vectors
        self._nobody = nobody
        scores = item_vectors @ nobody
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()
        # The mean and the covariance of the items that an unknown user would pick
        self._mean = chances @ item_vectors
        centred = item_vectors - self._mean
        self._spread, self._axes = np.linalg.eigh(centred.T * chances @ centred)

    @classmethod
    def of(cls, pairs: PairScorer, background: pa.Table) -> "FoldIn":
        """`pairs` has the items of the model's log."""
        nobody = background.select(pairs.user_columns).take(pa.nulls(1, pa.int32()))
        return cls(pairs.item_vectors, pairs.vectors(nobody, "user")[0])

    def vectors(self, histories: Histories) -> np.ndarray:
        events = histories.liked().strengths(len(self.item_vectors))
        counts = events.sum(axis=1)[:, None]
        slope = (events @ self.item_vectors - counts * self._mean) @ self._axes
        curvature = counts * self._spread + (_PRIOR_EVENTS + counts) * self._spread.mean()
        return self._nobody + slope / np.maximum(curvature, 1e-12) @ self._axes.T


class TowerSource(_RowSource):
    """Scores items by the dot products of two towers' vectors.

    `fold_in` is costly, and is called only once a user has given events or asks for reasons.
    """

    def __init__(
        self, pairs: PairScorer, fold_in: Callable[[], FoldIn], index: PlacedIndex | None = None
    ) -> None:
        super().__init__(pairs)
        self._fold_in = fold_in
        self._index = index

    def every_score(self, queries: Queries) -> np.ndarray:
        return self._user_vectors(queries) @ self._pairs.item_vectors.T

    def scores_of(self, queries: Queries, places: np.ndarray) -> np.ndarray:
        if len(places) > FEW_ITEMS:
            return super().scores_of(queries, places)
        return self._user_vectors(queries) @ self._pairs.item_vectors[places].T

    def shortcut(self, queries: Queries, n: int, allowed: Allowed | None) -> Candidates | None:
        if self._index is None or not self._index.can_find(n):
            return None
        return self._index.retrieve(self._user_vectors(queries), queries.left_out, n, allowed)

    def _user_vectors(self, queries: Queries) -> np.ndarray:
        vectors = self._pairs.vectors(queries.rows, "user")
        with_events = np.flatnonzero(queries.is_given)
        if len(with_events):
            vectors[with_events] = self._fold_in().vectors(queries.histories.take(with_events))
        return vectors

    def causes(self, queries: Queries, listed: Candidates) -> Causes:
        """Names, for each listed item, the item of the history whose vector is closest to its own."""
        causes = Causes.none(len(listed.items))
        liked = queries.histories.liked()
        for user in np.flatnonzero((listed.lengths > 0) & (liked.lengths > 0)):
            history_items = np.unique(liked.take(np.array([user])).items)
            entries = slice(listed.starts[user], listed.starts[user + 1])
            vectors = self._pairs.item_vectors[listed.items[entries]]
            likeness = cosines(vectors, self._fold_in().item_vectors[history_items])
            closest = history_items[likeness.argmax(axis=1)]
            causes.because[entries] = np.where(likeness.max(axis=1) > 0, closest, NO_ITEM)
        return causes


class BestRowSource(_RowSource):
    """A source for items whose rows differ in a column that the model reads, such as each shop's price.

    `of_rows` scores every row of the index, and an item scores as its best row.
    """

    tells_rows_apart = True

    def __init__(self, pairs: PairScorer, of_rows: DenseSource, rows_of_items: Histories) -> None:
        super().__init__(pairs)
        self._of_rows = of_rows
        self._rows_of_items = rows_of_items

    @property
    def batch_size(self) -> int:
        return self._of_rows.batch_size

    def every_score(self, queries: Queries) -> np.ndarray:
        by_item = self._of_rows.every_score(queries)[:, self._rows_of_items.items]
        return np.maximum.reduceat(by_item, self._rows_of_items.starts[:-1], axis=1)

    def row_scores(self, queries: Queries, rows: Candidates) -> np.ndarray:
        return self._of_rows.score(queries, rows)

    def causes(self, queries: Queries, listed: Candidates) -> Causes:
        return self._of_rows.causes(queries, listed)  # An item's place is also its first row.


class SimilarTowerSource(_RowSource):
    """Finds similar items by the cosine of the item tower's vectors. Its queries are items."""

    def __init__(self, pairs: PairScorer, index: PlacedIndex | None) -> None:
        super().__init__(pairs)
        self._index = index

    def scores_of(self, queries: Queries, places: np.ndarray) -> np.ndarray:
        return cosines(self._pairs.vectors(queries.rows, "item"), self._pairs.item_vectors[places])

    def shortcut(self, queries: Queries, n: int, allowed: Allowed | None) -> Candidates | None:
        if self._index is None or not self._index.can_find(n, by_cosine=True):
            return None
        vectors = self._pairs.vectors(queries.rows, "item")
        return self._index.retrieve(vectors, queries.left_out, n, allowed, by_cosine=True)

    def every_score(self, queries: Queries) -> np.ndarray:
        return cosines(self._pairs.vectors(queries.rows, "item"), self._pairs.item_vectors)
