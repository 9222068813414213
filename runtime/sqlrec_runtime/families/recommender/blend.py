"""How a Recommender scores items when it has no trees.

A member is one of the models inside a Recommender, such as its EASE. Training picks a single
member here. Versions stored in format 2 may hold several, whose standardized scores are added up by
weight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sqlrec_runtime.families.recommender.members import PLAIN_RULES, Member
from sqlrec_runtime.recommending.candidates import NO_ITEM, Candidates
from sqlrec_runtime.recommending.event_model import ScoresHistories
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.signals.items import ItemSignals
from sqlrec_runtime.recommending.vector_index import Searchable


@dataclass(frozen=True)
class Blend(ScoresHistories):
    """Scores items by one member, or by the weighted sum of several.

    With `sales`, users without events get what sells now, and items that have stopped selling come
    last.
    """

    members: Sequence[Member]
    sales: ItemSignals | None  # Statistics of how each item sells

    @property
    def is_personal(self) -> bool:
        return any(member.model.is_personal for member in self.members)

    @property
    def is_by_attributes(self) -> bool:
        return self._leader.model.is_by_attributes

    @property
    def scores_guests(self) -> bool:
        return self._leader.model.scores_guests

    @property
    def guest_scores(self) -> np.ndarray | None:
        return None if self.sales is None else self.sales.guest_scores

    @cached_property
    def is_last(self) -> np.ndarray | None:
        if self.sales is None or not self.sales.has_stopped.any():
            return None
        return self.sales.has_stopped

    @property
    def searchable(self) -> Searchable | None:
        return self.members[0].searchable if len(self.members) == 1 else None

    def reached_by(self, history: Histories) -> tuple[np.ndarray, np.ndarray] | None:
        return self.members[0].reached_by(history) if len(self.members) == 1 else None

    def scores(self, histories: Histories) -> np.ndarray:
        scores = summed(self.members, lambda member: member.scores(histories))
        if self.sales is not None:
            self.sales.put_stopped_last(scores)
        return scores

    def causes(self, histories: Histories, pairs: Candidates) -> np.ndarray:
        if self._leader.name in PLAIN_RULES:
            return np.full(len(pairs.items), NO_ITEM)
        return self._leader.causes(histories, pairs)

    @cached_property
    def _leader(self) -> Member:
        """The member that speaks for the blend: a personal one if there is any, of the highest weight."""
        return max(self.members, key=lambda member: (member.model.is_personal, member.weight))


def summed(members: Sequence[Member], scores: Callable[[Member], np.ndarray]) -> np.ndarray:
    """Adds up the members' scores, each standardized and weighted.

    `scores` gives one member's array of (rows, items). A single member's array is returned as it
    is.
    """
    if len(members) == 1:
        return scores(members[0])
    total = _standardized(scores(members[0]), members[0].weight)
    for member in members[1:]:
        total += _standardized(scores(member), member.weight)
    return total


def _standardized(scores: np.ndarray, weight: float) -> np.ndarray:
    """Gives each row a mean of 0 and a standard deviation of `weight`, in place."""
    scores -= scores.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", scores, scores) / scores.shape[1])
    scores *= np.where(spread > 0, weight / np.maximum(spread, 1e-20), 0)[:, None]
    return scores
