"""A member of a Recommender: one fitted model, such as EASE, with the settings chosen for it.

A member either makes the Recommender's lists alone, or gives candidates and scores to the trees
that order them. It wraps its model with two settings that apply only when scoring: recency and
rarity.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.families.interactions import family as interactions
from sqlrec_runtime.families.network.declaration import SASREC
from sqlrec_runtime.families.network.sequences import SASRec
from sqlrec_runtime.families.recommender.attributes import Attributes
from sqlrec_runtime.recommending.baselines import BestSellers, BoughtBefore
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.event_model import EventModel
from sqlrec_runtime.recommending.exact_products import ExactVectors
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.indexing import Indexing
from sqlrec_runtime.recommending.items import with_zero_rows
from sqlrec_runtime.recommending.vector_index import Searchable
from sqlrec_runtime.spec.models.event_models import EventModelType
from sqlrec_runtime.spec.options.declaration import OptionGroup

# The baselines that a Recommender becomes if nothing beats them, with their names in messages
PLAIN_RULES = {"BestSellers": "the best sellers", "BoughtBefore": '"bought before"'}
# Every model that can be a member, by name
FAMILIES = interactions.FAMILIES | {
    "SASRec": EventFamily(SASREC, SASRec),
    **{
        model.__name__: EventFamily(EventModelType(model.__name__, OptionGroup, ""), model)
        for model in (Attributes, BestSellers, BoughtBefore)
    },
}
# Settings that need no new fit. With `recency` = n, an event n baskets back has half its strength. A
# basket is a user's events at one time. With `rarity` = r, an item's score is divided by about its
# popularity to the power r.
SCORING_SETTINGS = ("recency", "rarity")

Settings = dict[str, float | None]


def options_of(name: str, settings: Settings) -> OptionGroup:
    """Returns the options of the model's fit, which are the settings without those for scoring."""
    fit_settings = {key: value for key, value in settings.items() if key not in SCORING_SETTINGS}
    return FAMILIES[name].model_type.options(**fit_settings)


@dataclass(frozen=True)
class Member:
    name: str
    settings: Settings
    model: EventModel
    shares: np.ndarray  # For each item, the share of the users who like it
    weight: float = 1.0  # A member of weight 0 is kept only for TO EMBED or SIMILAR.
    seconds: float = 0.0  # How long its fit took

    def scores(self, histories: Histories) -> np.ndarray:
        """Returns an array of (histories, items)."""
        scores = self.model.scores(self._faded(histories))
        if self._rarities is not None:
            scores *= self._rarities
        return scores

    def reached_by(self, history: Histories) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the items that one history gives a score, and the scores.

        Returns None if the model cannot find them, or if scoring all items is quicker.
        """
        reached = self.model.reached_by(self._faded(history))
        if reached is None or self._rarities is None:
            return reached
        items, scores = reached
        return items, scores * self._rarities[items]

    def exact_products(self, histories: Histories) -> np.ndarray:
        """Scores all items with a model that has vectors, rounded so that no batch changes a score."""
        assert self.model.embedder is not None
        return self._item_vectors.products(self.model.embedder.user_vectors(self._faded(histories)))

    @cached_property
    def searchable(self) -> Searchable | None:
        """The model's vector index, if it has one, with user vectors that respect `recency`."""
        if (plain := self.model.searchable) is None:
            return None
        return plain._replace(
            user_vectors=lambda histories: plain.user_vectors(self._faded(histories))
        )

    def indexed(self, indexing: Indexing) -> "Member":
        """Returns the member with an index of its vectors.

        A member of weight 0 makes no lists, so it gets no approximate index.
        """
        if (embedder := self.model.embedder) is None:
            return self
        indexing = indexing if self.weight else replace(indexing, choice="exact")
        return replace(self, model=embedder.indexed(indexing, self._faded))

    def causes(self, histories: Histories, pairs: Candidates) -> np.ndarray:
        return self.model.causes(self._faded(histories), pairs)

    def with_more_items(self, is_known: np.ndarray) -> "Member":
        model = self.model.with_more_items(is_known)
        return replace(self, model=model, shares=with_zero_rows(self.shares, is_known))

    def __str__(self) -> str:
        shown = [f"{name} = {value:.3g}" for name, value in self.settings.items() if value]
        return f"{self.name} ({', '.join(shown)})" if shown else self.name

    def _faded(self, histories: Histories) -> Histories:
        """Lowers the weights of older events, as the setting `recency` says."""
        if not (recency := self.settings.get("recency")):
            return histories
        fading = 1 / (1 + histories.steps_back / recency)
        # A model takes log2(1 + weight) as an event's strength, so this multiplies that by
        # `fading`.
        return replace(histories, weights=(1 + histories.weights) ** fading - 1)

    @cached_property
    def _rarities(self) -> np.ndarray | None:
        """What each item's score is multiplied by."""
        if not (rarity := self.settings.get("rarity")):
            return None
        popularity = self.shares / self.shares[self.shares > 0].min(initial=1)
        return (1 + popularity) ** -rarity

    @cached_property
    def _item_vectors(self) -> ExactVectors:
        assert self.model.embedder is not None
        return ExactVectors.of(self.model.embedder.item_vectors)
