"""A fitted model within a blend, and how it reads a history there."""

from dataclasses import dataclass, replace

import numpy as np

from sqlrec_runtime.families.blend.attributes import Attributes
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.families.interactions import family as interactions
from sqlrec_runtime.families.network.declaration import SASREC
from sqlrec_runtime.families.network.sequences import SASRec
from sqlrec_runtime.recommending.event_model import EventModel, with_zero_rows
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.spec.models.event_models import EventModelType
from sqlrec_runtime.spec.options.declaration import OptionGroup

FAMILIES = interactions.FAMILIES | {
    "Attributes": EventFamily(EventModelType("Attributes", OptionGroup, ""), Attributes),
    "SASRec": EventFamily(SASREC, SASRec),
}
# Settings that need no new fit. With `recency`, an event so many steps back counts about half.
# With `rarity`, an item's score is divided by that power of its popularity.
READING = ("recency", "rarity")

Settings = dict[str, float | None]


def options_of(name: str, settings: Settings) -> OptionGroup:
    of_the_fit = {key: value for key, value in settings.items() if key not in READING}
    return FAMILIES[name].model_type.options(**of_the_fit)


@dataclass(frozen=True)
class Member:
    name: str
    settings: Settings
    ranking: EventModel
    shares: np.ndarray  # Of the users who like each item
    weight: float = 1.0
    seconds: float = 0.0  # That its fit took

    def scores(self, histories: Histories) -> np.ndarray:
        if recency := self.settings.get("recency"):
            fading = 1 / (1 + histories.steps_back / recency)
            # So that the logarithm of `strengths` gives the faded strength
            histories = replace(histories, weights=(1 + histories.weights) ** fading - 1)
        scores = self.ranking.scores(histories)
        if rarity := self.settings.get("rarity"):
            scores *= (1 + self.shares / self.shares[self.shares > 0].min(initial=1)) ** -rarity
        return scores

    def with_more_items(self, is_known: np.ndarray) -> "Member":
        ranking = self.ranking.with_more_items(is_known)
        return replace(self, ranking=ranking, shares=with_zero_rows(self.shares, is_known))

    def __str__(self) -> str:
        shown = [f"{k} = {v:.3g}" for k, v in self.settings.items() if v]
        return f"{self.name} ({', '.join(shown)})" if shown else self.name


def standardized(scores: np.ndarray, weight: float = 1.0) -> np.ndarray:
    """In place: each row gets a mean of 0 and a spread of `weight`, so that members can be added."""
    scores -= scores.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", scores, scores) / scores.shape[1])
    scores *= np.where(spread > 0, weight / np.maximum(spread, 1e-20), 0)[:, None]
    return scores
