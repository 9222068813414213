"""Adapts a model of events to the pipeline, as the source of each user's candidates.

The model knows items by its own *numbers*. The pipeline knows them by their *places* in an
ItemIndex, which may lack some of the model's items and hold new ones. A new item is scored through
its lookalikes: the known items with the most similar attributes.

Scoring every item always works. Most of this file is shortcuts that give one list without that: a
vector index, the few items that a sparse model reaches, and a ready list for guests (users without
events). Each score also gets a tiny bonus in step with the item's popularity, which breaks ties.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates, first_of, is_among
from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.events import TIE_BONUS, EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.lookalikes import NewItems
from sqlrec_runtime.recommending.placed_index import PlacedIndex
from sqlrec_runtime.recommending.sources import (
    LARGE_CATALOGUE,
    Allowed,
    Causes,
    DenseSource,
    Queries,
    Source,
    batch_size_for,
)
from sqlrec_runtime.recommending.top_k import top_k_of_row

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals


class EventModelSource(DenseSource):
    """What the sources for users and for similar items share: translating numbers into places.

    The known items come first in the index, and the new ones last.
    """

    is_thread_safe = True

    def __init__(self, log: EventLog, items: ItemIndex, new_items: NewItems | None) -> None:
        self._log = log
        self._items = items
        self._new_items = new_items
        # The numbers of the known items, by place. None if the places are the numbers.
        self._known = None if items.numbers is None else items.numbers[items.numbers >= 0]

    @property
    def batch_size(self) -> int:
        return batch_size_for(max(len(self._log.items), len(self._items)))

    def shown(self, scores: np.ndarray) -> np.ndarray:
        """Returns the scores as users get them. One that is only the bonus for ties shows as 0."""
        shown = scores.astype(np.float64)
        shown[np.abs(shown) <= 2 * TIE_BONUS] = 0
        return shown

    def _numbers_of(self, places: np.ndarray) -> np.ndarray:
        """Returns the model's number for each place, which is below 0 for a new item."""
        return places if self._items.numbers is None else self._items.numbers[places]

    @cached_property
    def _has_shared_numbers(self) -> bool:
        """Whether two places have one number, as two old spellings of an id may."""
        return self._known is not None and bool((np.diff(self._known) <= 0).any())

    def _open_among(
        self, numbers: np.ndarray, query: Queries, allowed: Allowed | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the places of those items that one query may get, and a mask of them over `numbers`."""
        places = self._items.places_of_numbers(numbers)
        is_open = (places >= 0) & ~is_among(places, query.left_out.items)
        if allowed is not None:
            is_open &= allowed.mask[places]
        return places[is_open], is_open

    def _by_place(self, scores: np.ndarray) -> np.ndarray:
        """Turns scores of (queries, the model's items) into scores of (queries, places)."""
        if self._known is None:
            return scores
        known_scores = scores.take(self._known, axis=1)
        if self._new_items is None:
            return known_scores
        nearest = self._new_items.nearest
        new_scores = scores @ nearest.matrix(len(self._log.items)).T
        # A new item without lookalikes comes after all others.
        lowest = scores.min(axis=1, keepdims=True)
        new_scores[:, nearest.lengths == 0] = lowest - np.maximum(np.abs(lowest), 1)
        return np.hstack([known_scores, new_scores])


class HistorySource(EventModelSource):
    """Gives users their candidates. A user with no known events gets popular items."""

    def __init__(
        self,
        model: ScoresHistories,
        log: EventLog,
        items: ItemIndex,
        new_items: NewItems | None = None,
    ) -> None:
        super().__init__(log, items, new_items)
        self._model = model

    def with_trends(self, trends: "ItemSignals") -> Source:
        model = self._model.with_trends(trends)
        if model is self._model:
            return self
        return HistorySource(model, self._log, self._items, self._new_items)

    def every_score(self, queries: Queries) -> np.ndarray:
        liked = queries.histories.liked()
        if self._known is not None and self._new_items is None:
            scores = self._model.scores_of(liked, self._known)
            return self._with_guests_and_ties(scores, liked, self._known)
        scores = self._with_guests_and_ties(self._model.scores(liked), liked, slice(None))
        return self._by_place(scores)

    def scores_of(self, queries: Queries, places: np.ndarray) -> np.ndarray:
        numbers = self._numbers_of(places)
        if self._new_items is not None and (numbers < 0).any():
            return super().scores_of(queries, places)
        liked = queries.histories.liked()
        return self._with_guests_and_ties(self._model.scores_of(liked, numbers), liked, numbers)

    def causes(self, queries: Queries, listed: Candidates) -> Causes:
        numbers = self._numbers_of(listed.items)
        is_new = numbers < 0
        if self._new_items is not None:
            numbers[is_new] = self._new_items.closest(listed.items[is_new])
        causes = Causes.none(len(numbers))
        if not self._model.is_personal:
            return causes
        pairs = Candidates(listed.starts, numbers, listed.scores).filter(numbers >= 0)
        causes.because[numbers >= 0] = self._model.causes(queries.histories.liked(), pairs)
        causes.is_similar[:] = self._model.is_by_attributes
        return causes.with_new_items(is_new, numbers, listed.queries, queries.histories)

    def shortcut(self, queries: Queries, n: int, allowed: Allowed | None) -> Candidates | None:
        if self._index is not None and self._index.can_find(n):
            return self._by_index(self._index, queries, n, allowed)
        suits_a_batch = len(queries) > 1 and len(self._log.items) < LARGE_CATALOGUE
        if suits_a_batch or self._has_shared_numbers:
            return None
        lists = []
        for number in range(len(queries)):
            give_way()
            query = queries if len(queries) == 1 else queries.take(np.array([number]))
            best = self._best_without_scoring_all(query, n, allowed)
            if best is None:
                return None
            lists.append(best)
        return Candidates.stacked(lists)

    def _by_index(
        self, index: PlacedIndex, queries: Queries, n: int, allowed: Allowed | None
    ) -> Candidates:
        """Searches the vector index for each user who has a vector. The others get popular items."""
        assert self._model.searchable is not None
        liked = queries.histories.liked()
        vectors = self._model.searchable.user_vectors(liked)
        # Items that nobody liked have vectors of zeros, and so does a history of them alone.
        has_taste = (liked.lengths > 0) & (index.largest_scores(vectors) > TIE_BONUS)
        if np.count_nonzero(has_taste) == len(queries):
            return index.retrieve(vectors, queries.left_out, n, allowed)
        without_taste = np.flatnonzero(~has_taste)
        lists = []
        for user in without_taste:
            make_list = self._by_popularity if liked.lengths[user] else self._for_a_guest
            lists.append(make_list(queries.left_out.take(np.array([user])), n, allowed))
        with_taste = np.flatnonzero(has_taste)
        if len(with_taste):
            left_out = queries.left_out.take(with_taste)
            lists.append(index.retrieve(vectors[with_taste], left_out, n, allowed))
        return Candidates.stacked(lists).take(np.append(without_taste, with_taste).argsort())

    def _by_popularity(self, left_out: Histories, n: int, allowed: Allowed | None) -> Candidates:
        """Returns the list of a user for whom every item scores 0."""
        mask = None if allowed is None else allowed.mask
        places = first_of(self._popular_first, n, left_out.items, mask)
        return Candidates.of_one(places, TIE_BONUS * self._shares[places])

    def _with_guests_and_ties(
        self, scores: np.ndarray, liked: Histories, numbers: np.ndarray | slice
    ) -> np.ndarray:
        """Fills in the guests' rows and adds the bonus for ties, overwriting `scores`.

        `numbers` are the columns' items.
        """
        if not self._model.scores_guests and liked.has_empty_rows:
            scores[liked.lengths == 0] = self._guest_scores[numbers]
        scores += self._log.tie_bonus[numbers]
        return scores

    def _for_a_guest(self, left_out: Histories, n: int, allowed: Allowed | None) -> Candidates:
        scores, order = self._guest_ranking
        places = first_of(order, n, left_out.items, None if allowed is None else allowed.mask)
        return Candidates.of_one(places, scores[places])

    def _best_without_scoring_all(
        self, query: Queries, n: int, allowed: Allowed | None
    ) -> Candidates | None:
        """Returns one user's list from only the items that their history reaches, or None if it cannot."""
        liked = query.histories.liked()
        if not (self._model.is_personal and len(liked.items)):
            return self._for_a_guest(query.left_out, n, allowed)
        reached = self._model.reached_by(liked)
        if reached is None:
            return None
        numbers, scores = reached
        is_last = self._model.is_last
        if is_last is not None:
            if self._new_items is not None:
                return None
            scores = np.where(is_last[numbers], -np.inf, scores)
        places, is_open = self._open_among(numbers, query, allowed)
        places, scores = self._with_new_items(places, scores[is_open], reached, query, allowed)
        if np.count_nonzero(scores > 2 * TIE_BONUS) < n:
            if self._new_items is not None:
                return None
            # All other items score 0, so the popular ones come next.
            taken = np.append(query.left_out.items, places)
            mask = None if allowed is None else allowed.mask
            fillers = first_of(self._popular_first, n, taken, mask)
            places = np.append(places, fillers)
            scores = np.append(scores, np.zeros(len(fillers), scores.dtype))
            order = places.argsort()  # Ties then fall as they do when every item is scored.
            places = places[order]
            scores = scores[order]
        if self._new_items is None:
            scores += TIE_BONUS * self._shares[places]
        best = top_k_of_row(scores, n)
        return Candidates.of_one(places[best], scores[best])

    def _with_new_items(
        self,
        places: np.ndarray,
        scores: np.ndarray,
        reached: tuple[np.ndarray, np.ndarray],
        query: Queries,
        allowed: Allowed | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Adds the new items that the query may get, and that have a lookalike among the `reached` items."""
        if self._new_items is None:
            return places, scores
        reached_numbers, reached_scores = reached
        alike = self._new_by_lookalike.take(reached_numbers)
        new_places, place_of_term = np.unique(alike.items, return_inverse=True)
        terms = alike.weights * reached_scores[alike.rows]
        new_scores = np.bincount(place_of_term, terms, len(new_places))
        is_open = ~is_among(new_places, query.left_out.items)
        if allowed is not None:
            is_open &= allowed.mask[new_places]
        new_scores = new_scores[is_open].astype(scores.dtype)
        return np.append(places, new_places[is_open]), np.append(scores, new_scores)

    @cached_property
    def _new_by_lookalike(self) -> Histories:
        """For each of the model's items, the places of the new items of which it is a lookalike."""
        assert self._new_items is not None and self._known is not None
        nearest = self._new_items.nearest
        places = len(self._known) + nearest.rows
        return Histories.of(nearest.items, places, len(self._log.items), nearest.weights)

    @cached_property
    def _index(self) -> PlacedIndex | None:
        """The model's vector index for these places, or None if it has none that suits them."""
        searchable = self._model.searchable
        if searchable is None:
            return None
        index = searchable.vector_index
        numbers = self._items.numbers
        if not PlacedIndex.suits(index, numbers) or self._has_shared_numbers:
            return None
        is_last = self._model.is_last
        if is_last is not None:  # The index must not find those items.
            numbers = np.arange(len(is_last)) if numbers is None else numbers
            numbers = np.where(is_last[numbers], -1, numbers)
        if self._new_items is None or self._known is None:
            return PlacedIndex(index, numbers, np.zeros(0, np.intp), index.vectors[:0])
        # A new item's vector is the weighted mean of its lookalikes'.
        nearest = self._new_items.nearest
        with_lookalikes = np.flatnonzero(nearest.lengths)
        vectors = nearest.take(with_lookalikes).matrix(len(self._log.items)) @ index.vectors
        return PlacedIndex(index, numbers, len(self._known) + with_lookalikes, vectors)

    @cached_property
    def _popular_first(self) -> np.ndarray:
        """The places from the most popular to the least, without those that come last anyway."""
        order = np.argsort(-self._shares, kind="stable")
        is_last = self._model.is_last
        return order if is_last is None else order[~is_last[self._numbers_of(order)]]

    @cached_property
    def _shares(self) -> np.ndarray:
        """The share of the users who like each known item, by place."""
        return self._log.shares if self._known is None else self._log.shares[self._known]

    @cached_property
    def _guest_ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """The items' scores for a user with no events, and their places from best to worst."""
        scores = self._by_place((self._guest_scores + self._log.tie_bonus)[None])[0]
        return scores, np.argsort(-scores, kind="stable")

    @cached_property
    def _guest_scores(self) -> np.ndarray:
        if self._model.scores_guests:
            return self._model.scores(Histories.empty(1))[0]
        scores = self._model.guest_scores
        return self._log.shares if scores is None else scores


def source_of(
    model: ScoresHistories, log: EventLog, items: ItemIndex, new_items: NewItems | None = None
) -> Source:
    """Returns the model's custom source if it has one, and else a HistorySource."""
    return model.custom_source(items, new_items) or HistorySource(model, log, items, new_items)
