"""Computes one member's scores for a batch of users, as input for a Recommender's trees.

A member is a model inside the Recommender, such as its ALS. Its best items become candidates, and
its score for each candidate becomes a signal (an input feature) of the trees. The three classes
here answer the same questions at different costs: the last two avoid holding a score for every item
of a large catalogue. The last one searches an approximate index, so it may miss some best items.
"""

from abc import ABC, abstractmethod

import numpy as np

from sqlrec_runtime.families.network.sequences import SASRec
from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates, is_among, values_at
from sqlrec_runtime.recommending.exact_products import ExactVectors
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.sources import LARGE_CATALOGUE
from sqlrec_runtime.recommending.top_k import top_k
from sqlrec_runtime.recommending.vector_index import Searchable

Top = tuple[np.ndarray, np.ndarray]  # Items and their scores, both (users, depth)

_SOFTMAX_ITEMS = 100  # In a large catalogue, a softmax is normalized over this many best items.


class MemberScores(ABC):
    """One member's scores for a batch of users.

    A user's scores do not depend on who else is in the batch. They are above 0 for the items that
    the member favours.
    """

    @abstractmethod
    def top(self, depth: int, is_open: np.ndarray | None = None) -> Top:
        """Returns each user's best items that score above 0 and are not in their history.

        Rows are padded with item -1 and score 0. `is_open` is a mask of the items that may be
        returned.
        """

    @abstractmethod
    def at(self, pairs: Candidates) -> np.ndarray:
        """Returns the score of each pair of a user and an item."""


def member_scores(member: Member, liked: Histories, history: Histories) -> MemberScores:
    """Picks the cheapest way to score these users.

    The member reads the `liked` events, and proposes no item of `history`.
    """
    is_large = len(member.shares) >= LARGE_CATALOGUE
    is_softmax = isinstance(member.model, SASRec)
    if (searchable := member.searchable) is not None:
        return _IndexedScores(searchable, liked, history, is_softmax, is_large)
    if member.model.embedder is not None:
        scores = member.exact_products(liked)
        return _AllScores(_softmax(scores, is_large) if is_softmax else scores, history)
    if is_large:
        users = np.arange(len(liked))[:, None]
        reached = [member.reached_by(liked.take(user)) for user in users]
        lists = [Candidates.of_one(*scored) for scored in reached if scored is not None]
        if lists and len(lists) == len(liked):
            return _ReachedScores(Candidates.stacked(lists), history)
    return _AllScores(member.scores(liked), history)


class _AllScores(MemberScores):
    """Holds the whole array of (users, items)."""

    def __init__(self, scores: np.ndarray, history: Histories) -> None:
        self._scores = scores
        self._of_history = history.rows, history.items

    def top(self, depth: int, is_open: np.ndarray | None = None) -> Top:
        scores = self._scores if is_open is None else self._scores * is_open
        # The history's scores are hidden for the search and then put back, which saves a copy.
        history_scores = scores[self._of_history]
        scores[self._of_history] = 0
        values, items = top_k(scores, depth, only_positive=True)
        scores[self._of_history] = history_scores
        return np.where(values > 0, items, NO_ITEM), np.maximum(values, 0)

    def at(self, pairs: Candidates) -> np.ndarray:
        return self._scores[pairs.queries, pairs.items]


class _ReachedScores(MemberScores):
    """Holds only the items to which a sparse model gives a score. All others score 0."""

    def __init__(self, reached: Candidates, history: Histories) -> None:
        self._reached = reached
        self._keys = reached.pairs
        self._is_proposed = ~is_among(self._keys, history.pairs)

    def top(self, depth: int, is_open: np.ndarray | None = None) -> Top:
        is_kept = self._is_proposed
        if is_open is not None:
            is_kept = is_kept & is_open[self._reached.items]
        return _top_of(self._reached.filter(is_kept), depth)

    def at(self, pairs: Candidates) -> np.ndarray:
        return values_at(self._keys, self._reached.scores, pairs.pairs)


class _IndexedScores(MemberScores):
    """Finds the best items in the member's vector index, and scores other pairs on demand."""

    def __init__(
        self,
        searchable: Searchable,
        liked: Histories,
        history: Histories,
        is_softmax: bool,
        is_large: bool,
    ) -> None:
        self._index = searchable.vector_index
        self._vectors = searchable.user_vectors(liked)
        self._history = history
        self._log_totals = None  # The log of each user's softmax denominator, if there is one
        if is_softmax and is_large:
            best = self._nearest(_SOFTMAX_ITEMS, Histories.empty(len(liked)), is_open=None)
            best_logits = best.with_scores(self._products(best)).padded()[1]
            self._log_totals = _log_totals(best_logits, is_large=True)
        elif is_softmax:
            logits = ExactVectors.of(self._index.vectors).products(self._vectors)
            self._log_totals = _log_totals(logits, is_large=False)

    def top(self, depth: int, is_open: np.ndarray | None = None) -> Top:
        nearest = self._nearest(depth, self._history, is_open)
        return _top_of(nearest.with_scores(self.at(nearest)), min(depth, len(self._index.members)))

    def at(self, pairs: Candidates) -> np.ndarray:
        scores = self._products(pairs)
        if self._log_totals is None:
            return scores
        return np.exp(scores - self._log_totals[pairs.queries, 0])

    def _products(self, pairs: Candidates) -> np.ndarray:
        items = ExactVectors.of(self._index.vectors[pairs.items])
        return items.paired_products(self._vectors, pairs.queries)

    def _nearest(self, count: int, skipped: Histories, is_open: np.ndarray | None) -> Candidates:
        """Searches the index for each user's best items, and returns them unscored, by item number.

        A user whose vector is all zeros gets none.
        """
        lists = []
        for user, vector in enumerate(self._vectors):
            items = np.zeros(0, np.int32)
            if vector.any():
                skipped_items = skipped.items[skipped.starts[user] : skipped.starts[user + 1]]
                items = np.sort(self._index.nearest(vector, count, skipped_items, is_open).items)
            lists.append(Candidates.of_one(items, np.zeros(len(items))))
        if not lists:
            return Candidates.of_lengths(np.zeros(0, np.intp), np.zeros(0, np.int32), np.zeros(0))
        return Candidates.stacked(lists)


def _top_of(candidates: Candidates, depth: int) -> Top:
    """Returns each user's best candidates above 0, padded with item -1 and score 0."""
    best = candidates.filter(candidates.scores > 0).best(depth)
    items = np.full((len(best), depth), NO_ITEM)
    scores = np.zeros(items.shape, np.float32)
    places = best.queries, best.ranks
    items[places] = best.items
    scores[places] = best.scores
    return items, scores


def _softmax(logits: np.ndarray, is_large: bool) -> np.ndarray:
    logits -= _log_totals(logits, is_large)
    return np.exp(logits, out=logits)


def _log_totals(logits: np.ndarray, is_large: bool) -> np.ndarray:
    """Returns the log of each row's softmax denominator, as (rows, 1).

    In a large catalogue only the best items count, since an index finds just those.
    """
    if is_large:
        logits = top_k(logits, _SOFTMAX_ITEMS)[0]
    highest = logits.max(axis=1, keepdims=True, initial=np.finfo(np.float32).min)
    totals = np.exp(logits - highest).sum(axis=1, keepdims=True)
    return np.where(totals > 0, highest + np.log(np.maximum(totals, 1)), 0)
