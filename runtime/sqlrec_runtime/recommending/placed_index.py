"""Searches a model's vector index on behalf of an ItemIndex, the table of the items that may be listed.

The vector index knows the training's items, by their *numbers*. The ItemIndex names its items by
*places*, and may lack some of the training's items and have others. This module translates between
the two, and scores the other items one by one.
"""

from weakref import WeakKeyDictionary

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates, is_among
from sqlrec_runtime.recommending.event_model import cosines
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.sources import FEW_ITEMS, Allowed
from sqlrec_runtime.recommending.top_k import top_k_of_row
from sqlrec_runtime.recommending.vector_index import LONGEST_LIST, VectorIndex


class PlacedIndex:
    """A vector index whose searches take and return places instead of numbers."""

    def __init__(
        self,
        index: VectorIndex,
        numbers: np.ndarray | None,
        other_places: np.ndarray,
        other_vectors: np.ndarray,
    ) -> None:
        """`numbers` has the index's item for each place, or a number below 0 for none.

        If it is None, places are numbers.

        `other_places` are those that the index lacks, and `other_vectors` are their vectors.
        """
        self._index = index
        self._longest = index.lengths[index.starts[:-1]].max()  # The length of the longest vector
        self._numbers = numbers
        self._other_places = other_places
        self._other_vectors = other_vectors
        self._places = None  # For each number, its place or NO_ITEM
        self._is_placed = None
        if numbers is not None:
            self._places = np.full(len(index.members), NO_ITEM, np.int32)
            self._places[numbers[numbers >= 0]] = np.flatnonzero(numbers >= 0)
            self._is_placed = self._places != NO_ITEM
        self._open_numbers: WeakKeyDictionary[Allowed, np.ndarray] = WeakKeyDictionary()

    @staticmethod
    def suits(index: VectorIndex, numbers: np.ndarray | None) -> bool:
        """Whether a search pays: the index holds most of the items, and scoring them all is slower."""
        if numbers is None:
            return True
        is_few = len(numbers) <= min(FEW_ITEMS, len(index.members) / 2)
        return not is_few and int(np.count_nonzero(numbers >= 0)) > len(numbers) / 2

    def can_find(self, count: int, by_cosine: bool = False) -> bool:
        """Whether the index can serve a search for `count` items."""
        return count <= LONGEST_LIST and (not by_cosine or self._index.cosine_patience > 0)

    def largest_scores(self, vectors: np.ndarray) -> np.ndarray:
        """Returns, for each vector, an upper bound on its product with any of the index's vectors."""
        return np.sqrt(np.vecdot(vectors, vectors)) * self._longest

    def retrieve(
        self,
        vectors: np.ndarray,
        left_out: Histories,
        count: int,
        allowed: Allowed | None,
        by_cosine: bool = False,
    ) -> Candidates:
        """Returns the best `count` places for each of `vectors`, best first."""
        is_open = self._is_placed if allowed is None else self._open(allowed)
        lists = []
        for query, vector in enumerate(vectors):
            give_way()
            barred = left_out.items[left_out.starts[query] : left_out.starts[query + 1]]
            skipped = barred if self._numbers is None else self._numbers[barred]
            items, scores, _ = self._index.nearest(vector, count, skipped, is_open, by_cosine)
            best = Candidates.of_one(items if self._places is None else self._places[items], scores)
            if len(self._other_places):
                best = self._with_others(best, vector, barred, count, allowed, by_cosine)
            lists.append(best)
        return Candidates.stacked(lists)

    def _with_others(
        self,
        best: Candidates,
        vector: np.ndarray,
        barred: np.ndarray,
        count: int,
        allowed: Allowed | None,
        by_cosine: bool,
    ) -> Candidates:
        """Merges the items that the index lacks into one query's `best`."""
        vectors = self._other_vectors
        scores = cosines(vector[None], vectors)[0] if by_cosine else vectors @ vector
        is_closed = is_among(self._other_places, barred)
        if allowed is not None:
            is_closed |= ~allowed.mask[self._other_places]
        scores[is_closed] = -np.inf
        scores = np.append(best.scores, scores)
        chosen = top_k_of_row(scores, count)
        return Candidates.of_one(np.append(best.items, self._other_places)[chosen], scores[chosen])

    def _open(self, allowed: Allowed) -> np.ndarray:
        """Returns a mask of the index's items that may be listed, which is cached for each rule."""
        if self._places is None:
            return allowed.mask
        if allowed not in self._open_numbers:
            self._open_numbers[allowed] = (self._places != NO_ITEM) & allowed.mask[self._places]
        return self._open_numbers[allowed]
