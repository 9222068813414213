"""Declares the Recommender model to the compiler: its name, its options and its policies.

This module imports nothing heavy, since checks and completion read it. A member is one of the
models that a Recommender tries, and whose scores may help to order the lists. Boosted trees do that
ordering, from the members' scores and from signals, which are statistics of the log of events.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.models.event_models import (
    Budget,
    EventModelType,
    EventSearchPolicy,
    EventSettings,
)
from sqlrec_runtime.spec.models.warm_start import WarmStartPolicy
from sqlrec_runtime.spec.options.declaration import Names, OptionGroup, option

MEMBERS = (
    "Popular",
    "ItemKNN",
    "Attributes",
    "NextItem",
    "GraphFilter",
    "ChebyCF",
    "EASE",
    "ALS",
    "SASRec",
)

# By default, train.seconds is the larger of a fixed time and a time for each event.
_LEAST_DEFAULT_SECONDS = 340
_SECONDS_PER_EVENT = 85e-6


def _known_members(names: list[str]) -> list[str]:
    """Returns the names in their usual spelling, and refuses any that is not a member."""
    spellings = {name.lower(): name for name in MEMBERS}
    for name in names:
        if name.lower() not in spellings:
            raise ValueError(f"there is no member {name}.{suggest(name, MEMBERS)}")
    return [spellings[name.lower()] for name in names]


class RecommenderOptions(OptionGroup):
    members: Annotated[Names, Field(min_length=1), AfterValidator(_known_members)] | None = option(
        None,
        f"The models to try beside Popular, and to take signals from: {', '.join(MEMBERS[1:])}. By "
        "default, it tries those that suit the events and fit into train.seconds.",
    )


class RecommenderSettings(EventSettings):
    @property
    def stated_models(self) -> list[str]:
        return self.group(RecommenderOptions).members or []


class RecommenderSearchPolicy(EventSearchPolicy):
    def own_space(self) -> None:
        """A Recommender tunes its members itself, so it has no default ranges to search."""


class RefreshPolicy(WarmStartPolicy):
    """The rules of a refresh: TO TRAIN Recommender USING a version, which keeps that version's trees."""

    also_inherited = ("train.weight",)

    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        """Whether a refresh must keep the option.

        The trees learned what the events mean under the model.* options, so only model.index may
        change.
        """
        return option.startswith("model.") and option != "model.index"


class RecommenderType(EventModelType):
    settings_class = RecommenderSettings
    search_policy = RecommenderSearchPolicy
    warm_start_policy = RefreshPolicy
    starts_warm = True
    has_signals = True

    def default_seconds(self, events: int) -> float:
        return max(_LEAST_DEFAULT_SECONDS, _SECONDS_PER_EVENT * events)


RECOMMENDER = RecommenderType(
    "Recommender",
    RecommenderOptions,
    "Finds candidates in many ways, and learns from the log how to order them.",
    has_vectors=True,
    train_groups=(Budget,),
)
