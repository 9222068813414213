"""A model of events as a source of candidates, for users and for similar items."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates, is_among
from sqlrec_runtime.recommending.event_model import EventModel, ScoresHistories
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.lookalikes import Lookalikes, NewItems
from sqlrec_runtime.recommending.sources import Causes, DenseSource, Queries, Source, batch_size_for
from sqlrec_runtime.recommending.top_k import top_k_of_row

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals

# Breaks ties by popularity: each item gets a tiny bonus in step with its share of the users.
_TIE_BONUS = 1e-15
# Below this many items, a batch of users is quicker to score together than one by one.
_LARGE_CATALOGUE = 50_000


class _EventModelSource(DenseSource):
    """A new item scores as the known ones that are most like it. New items come last in the index."""

    is_thread_safe = True

    def __init__(self, log: EventLog, items: ItemIndex, new_items: NewItems | None) -> None:
        self._log = log
        self._items = items
        self._new_items = new_items
        self._known = None if items.numbers is None else items.numbers[items.numbers >= 0]

    @property
    def batch_size(self) -> int:
        return batch_size_for(max(len(self._log.items), len(self._items)))

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return np.where(np.abs(scores) <= 2 * _TIE_BONUS, 0, scores).astype(np.float64)

    def _by_place(self, scores: np.ndarray) -> np.ndarray:
        """Turns scores of the model's items into scores of the index's."""
        if self._known is None:
            return scores
        known = scores.take(self._known, axis=1)
        if self._new_items is None:
            return known
        nearest = self._new_items.nearest
        new = scores @ nearest.matrix(len(self._log.items)).T
        lowest = scores.min(axis=1, keepdims=True)
        new[:, nearest.lengths == 0] = lowest - np.maximum(np.abs(lowest), 1)
        return np.hstack([known, new])


class HistorySource(_EventModelSource):
    """A user with no known events gets popular items."""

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
        if (model := self._model.with_trends(trends)) is self._model:
            return self
        return HistorySource(model, self._log, self._items, self._new_items)

    def every_score(self, queries: Queries) -> np.ndarray:
        liked = queries.histories.liked()
        if self._known is not None and self._new_items is None:
            return self._completed(self._model.scores_of(liked, self._known), liked, self._known)
        return self._by_place(self._completed(self._model.scores(liked), liked, slice(None)))

    def causes(self, queries: Queries, listed: Candidates) -> Causes:
        numbers = listed.items if self._items.numbers is None else self._items.numbers[listed.items]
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

    def retrieve(self, queries: Queries, n: int, allowed: np.ndarray | None = None) -> Candidates:
        suits_a_batch = len(queries) > 1 and len(self._log.items) < _LARGE_CATALOGUE
        if suits_a_batch or not self._has_only_known_items:
            return super().retrieve(queries, n, allowed)
        lists = []
        for number in range(len(queries)):
            give_way()
            query = queries if len(queries) == 1 else queries.take(np.array([number]))
            if (best := self._best_without_scoring_all(query, n, allowed)) is None:
                return super().retrieve(queries, n, allowed)
            lists.append(best)
        return Candidates.stacked(lists)

    def _completed(
        self, scores: np.ndarray, liked: Histories, numbers: np.ndarray | slice
    ) -> np.ndarray:
        """`numbers` are those of the items that `scores` has."""
        if not self._model.scores_guests and not liked.lengths.all():
            scores[liked.lengths == 0] = self._guest_scores[numbers]
        scores += _TIE_BONUS * self._log.shares[numbers]
        return scores

    def _best_without_scoring_all(
        self, query: Queries, n: int, allowed: np.ndarray | None
    ) -> Candidates | None:
        """One user's list, at a cost that does not grow with the items. None if the model cannot."""
        liked = query.histories.liked()
        left_out = query.left_out.items
        if not (self._model.is_personal and len(liked.items)):
            scores, order = self._for_everyone
            places = _first_of(order, n, left_out, allowed)
            return Candidates.of_one(places, scores[places])
        if (reached := self._model.reached_by(liked)) is None:
            return None
        places = self._items.places_of_numbers(reached[0])
        is_open = (places >= 0) & ~is_among(places, left_out)
        if allowed is not None:
            is_open &= allowed[places]
        places = places[is_open]
        scores = reached[1][is_open]
        if np.count_nonzero(scores > 2 * _TIE_BONUS) < n:
            # All other items score 0, so the popular ones come next.
            others = _first_of(self._for_everyone[1], n, np.append(left_out, places), allowed)
            order = np.append(places, others).argsort()
            places = np.append(places, others)[order]
            scores = np.append(scores, np.zeros(len(others), scores.dtype))[order]
        scores += _TIE_BONUS * self._shares[places]
        best = top_k_of_row(scores, n)
        return Candidates.of_one(places[best], scores[best])

    @cached_property
    def _has_only_known_items(self) -> bool:
        """Whether each place has a number of its own. Two old spellings of an id may share one."""
        if self._known is None:
            return True
        return self._new_items is None and bool((np.diff(self._known) > 0).all())

    @cached_property
    def _shares(self) -> np.ndarray:
        return self._log.shares if self._known is None else self._log.shares[self._known]

    @cached_property
    def _for_everyone(self) -> tuple[np.ndarray, np.ndarray]:
        """The items' scores for a user with no events, and their places from best to worst."""
        scores = self._by_place(self._guest_scores[None])[0] + _TIE_BONUS * self._shares
        return scores, np.argsort(-scores, kind="stable")

    @cached_property
    def _guest_scores(self) -> np.ndarray:
        if self._model.scores_guests:
            return self._model.scores(Histories.empty(1))[0]
        scores = self._model.guest_scores
        return self._log.shares if scores is None else scores


class SimilarSource(_EventModelSource):
    """Its queries are items. One that the model can neither find nor place gets no list."""

    def __init__(
        self,
        model: EventModel,
        log: EventLog,
        items: ItemIndex,
        new_items: NewItems | None,
        lookalikes: Lookalikes,
    ) -> None:
        super().__init__(log, items, new_items)
        self._model = model
        self._lookalikes = lookalikes

    def every_score(self, queries: Queries) -> np.ndarray:
        numbers = self._log.items.numbers(queries.rows)
        scores = self._model.similar(np.maximum(numbers, 0))
        if len(new := np.flatnonzero(numbers < 0)):
            scores[new] = self._lookalikes.likeness(queries.rows.take(new))
        is_lost = (numbers < 0) & (scores.max(axis=1) <= 0)
        scores += _TIE_BONUS * self._log.shares
        scores = self._by_place(scores)
        scores[is_lost] = -np.inf
        return scores


def source_of(
    model: ScoresHistories, log: EventLog, items: ItemIndex, new_items: NewItems | None = None
) -> Source:
    return model.own_source(items, new_items) or HistorySource(model, log, items, new_items)


def _first_of(
    order: np.ndarray, count: int, left_out: np.ndarray, allowed: np.ndarray | None
) -> np.ndarray:
    """The first `count` places in `order` that may be listed."""
    searched = count + len(left_out)
    while True:
        places = order[:searched]
        places = places[~is_among(places, left_out)]
        if allowed is not None:
            places = places[allowed[places]]
        if len(places) >= count or searched >= len(order):
            return places[:count]
        searched *= 8
