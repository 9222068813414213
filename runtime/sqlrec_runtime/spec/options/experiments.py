"""The options of experiments, and of the statements that compare their arms."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from sqlrec_runtime.spec.options.declaration import (
    ColumnName,
    Folded,
    Groups,
    Listed,
    Names,
    Numeric,
    OptionGroup,
    Positive,
    only,
    option,
)
from sqlrec_runtime.spec.options.verbs import ExploreOptions, RecommendOptions
from sqlrec_runtime.spec.values.durations import seconds_of_length

MAX_METRICS = 100
MAX_BEFORE = 10
_FINAL = "Gives the narrower intervals of a single planned look, which fail if you look often."

Method = Literal["split", "interleave"]


def _as_arm(value: object) -> object:
    """An arm may well be called none, which the language reads as no value."""
    if value is None or isinstance(value, bool | int | float):
        return str(value).lower()
    return value


def _checked_length(length: str | float) -> str | float:
    seconds_of_length(length)
    return length


def _one_column(value: object) -> object:
    if not isinstance(value, list):
        return value
    if len(value) != 1:
        raise ValueError("it takes one column. Join several into one in the query")
    return value[0]


def _not_empty(values: list[object]) -> list[object]:
    if not values:
        raise ValueError("give at least one, or leave it out")
    return values


def _at_most(limit: int) -> AfterValidator:
    def check(names: list[str]) -> list[str]:
        if len(names) > limit:
            raise ValueError(f"it takes at most {limit} names")
        return names

    return AfterValidator(check)


Metrics = Annotated[Names, _at_most(MAX_METRICS), AfterValidator(_not_empty)]
OneColumn = Annotated[ColumnName, BeforeValidator(_one_column)]


class CompareOptions(OptionGroup):
    metrics: Metrics | None = option(
        None, "What to compare. By default, the other numeric and boolean columns."
    )
    control: Annotated[str | None, BeforeValidator(_as_arm)] = option(
        None,
        "The arm to compare with. By default the one named control, or else the first by name.",
    )
    unit: OneColumn | None = option(
        None, "What was assigned to the arms, such as a user. Its rows are summed first."
    )
    per: OneColumn | None = option(
        None, "A denominator for every metric: with impressions, clicks become a click rate."
    )
    before: Annotated[Names, _at_most(MAX_BEFORE)] = option(
        [], "Columns from before the experiment, which narrow the intervals (CUPED)."
    )
    shares: Annotated[list[Positive], Listed, AfterValidator(_not_empty)] | None = option(
        None, "The arms' planned shares, in the order of their names. By default they are equal."
    )
    final: bool = option(False, _FINAL)


class ExperimentOptions(OptionGroup):
    share: Annotated[float, Field(gt=0, lt=1), Numeric] = option(
        0.5, "The share of the users who get the treatment."
    )
    method: Annotated[Method, Folded] = option(
        "split", "Whether each user gets one arm's list, or both lists merged."
    )


class FeedOptions(OptionGroup):
    skip_shown: Annotated[str | int | float, AfterValidator(_checked_length)] | None = option(
        None, "For a treatment: leave out what the user was shown within this length of time."
    )


# A treatment's lists are served, so they have no GIVEN, and the request says what a reply holds.
TREATMENT_GROUPS: Groups = [
    (
        "recommend.",
        only(RecommendOptions, *(n for n in RecommendOptions.model_fields if n != "given")),
    ),
    ("recommend.", only(ExploreOptions, "explore")),
    ("recommend.", FeedOptions),
]


class ResultOptions(OptionGroup):
    """An experiment already has its arms, its units and its shares."""

    metrics: Metrics | None = option(
        None,
        "Kinds of event, value or lists. By default, the goal, all kinds that occur, and value.",
    )
    per: OneColumn | None = option(None, "One of those, as a denominator for every metric.")
    final: bool = option(False, _FINAL)
