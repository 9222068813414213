"""Adapts a model of events to the pipeline, as the source of similar items for SIMILAR.

The model knows items by its own *numbers*, and the pipeline by their *places* in an ItemIndex. An
item that the model does not know is compared by its attributes, through `Lookalikes`.
"""

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.event_model import EventModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.history_source import EventModelSource
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.lookalikes import Lookalikes, NewItems
from sqlrec_runtime.recommending.sources import LARGE_CATALOGUE, Allowed, Queries
from sqlrec_runtime.recommending.top_k import top_k_of_row
from sqlrec_runtime.recommending.vector_index import LONGEST_LIST

# The shortcut asks the model for at least this many similar items, or for four times the list's
# length, since a rule may bar some.
_NEAR_ITEMS = 100


class SimilarSource(EventModelSource):
    """A source whose queries are items. An unknown item that is like no known one gets no list."""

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
        unknown = np.flatnonzero(numbers < 0)
        if len(unknown):
            scores[unknown] = self._lookalikes.likeness(queries.rows.take(unknown))
        gets_no_list = (numbers < 0) & (scores.max(axis=1) <= 0)
        scores += self._log.tie_bonus
        scores = self._by_place(scores)
        scores[gets_no_list] = -np.inf
        return scores

    def scores_of(self, queries: Queries, places: np.ndarray) -> np.ndarray:
        asking = self._log.items.numbers(queries.rows)
        scored = self._numbers_of(places)
        if not self._avoids_scoring_all or (asking < 0).any() or (scored < 0).any():
            return super().scores_of(queries, places)
        scores = np.stack([self._model.similar_at(item, scored) for item in asking.tolist()])
        return scores + self._log.tie_bonus[scored]

    def shortcut(self, queries: Queries, n: int, allowed: Allowed | None) -> Candidates | None:
        """Scores only the items that the model finds near each query's item, if it can."""
        if not self._avoids_scoring_all or self._new_items is not None or self._has_shared_numbers:
            return None
        lists = []
        for number, item in enumerate(self._log.items.numbers(queries.rows).tolist()):
            give_way()
            query = queries.take(np.array([number]))
            count = max(4 * n, _NEAR_ITEMS) + len(query.left_out.items)
            if item < 0 or count > LONGEST_LIST:
                return None
            near = self._model.similar_near(item, count)
            if near is None:
                return None
            places, is_open = self._open_among(near, query, allowed)
            scores = self._model.similar_at(item, near[is_open])
            best = top_k_of_row(np.where(scores > 0, scores, -np.inf), n)
            lists.append(Candidates.of_one(places[best], scores[best]))
        return Candidates.stacked(lists)

    @property
    def _avoids_scoring_all(self) -> bool:
        """Whether the catalogue is large, or the model has a vector index."""
        return len(self._log.items) >= LARGE_CATALOGUE or self._model.index_recall is not None
