"""The options of online experiments (A/B tests), of TO COMPARE, and of SHOW EXPERIMENT.

An *arm* is one of the variants that are compared: the control, or a treatment.
"""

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

MAX_METRICS = 100  # The most metrics in one comparison
MAX_BEFORE = 10  # The most columns in compare.before
_FINAL_DESCRIPTION = (
    "Give narrower intervals, which are valid only if you look at the result once, at a time that "
    "you planned beforehand."
)

Method = Literal["split", "interleave"]


def _as_arm(value: object) -> object:
    """Turns a value into an arm's name. An arm may be called none, which is parsed as NULL."""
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
        None,
        "The columns to compare between the arms. The default is every numeric or boolean column "
        "that has no other role.",
    )
    control: Annotated[str | None, BeforeValidator(_as_arm)] = option(
        None,
        "The arm that the others are compared with. The default is the one named control, or else "
        "the first by name.",
    )
    unit: OneColumn | None = option(
        None,
        "The column that identifies what was assigned to the arms, such as a user. The rows of "
        "each unit are summed first.",
    )
    per: OneColumn | None = option(
        None,
        "The column to divide every metric by. For example, clicks per impressions is a click "
        "rate.",
    )
    before: Annotated[Names, _at_most(MAX_BEFORE)] = option(
        [],
        "Columns that were measured before the experiment. Adjusting for them narrows the "
        "intervals (CUPED).",
    )
    shares: Annotated[list[Positive], Listed, AfterValidator(_not_empty)] | None = option(
        None, "The arms' planned shares, in the order of their names. By default they are equal."
    )
    final: bool = option(False, _FINAL_DESCRIPTION)


class ExperimentOptions(OptionGroup):
    share: Annotated[float, Field(gt=0, lt=1), Numeric] = option(
        0.5, "The share of the users who get the treatment."
    )
    method: Annotated[Method, Folded] = option(
        "split",
        "split gives each user the list of one arm. interleave gives each user both arms' lists, "
        "merged.",
    )


class FeedOptions(OptionGroup):
    skip_shown: Annotated[str | int | float, AfterValidator(_checked_length)] | None = option(
        None,
        "In a treatment's lists, leave out the items that the user was shown within this length "
        "of time.",
    )


# A treatment's lists come from the server, so they have no GIVEN clause, and each request says
# which details its reply holds.
_SERVED_OPTIONS = [name for name in RecommendOptions.model_fields if name != "given"]
TREATMENT_GROUPS: Groups = [
    ("recommend.", only(RecommendOptions, *_SERVED_OPTIONS)),
    ("recommend.", only(ExploreOptions, "explore")),
    ("recommend.", FeedOptions),
]


class ResultOptions(OptionGroup):
    """The compare.* options of SHOW EXPERIMENT, which already knows the arms, units and shares."""

    metrics: Metrics | None = option(
        None,
        "What to compare: kinds of event, value (the events' value), or lists (how many lists a "
        "user got). The default is the goal, every kind that occurs, and value.",
    )
    per: OneColumn | None = option(
        None, "What to divide every metric by: a kind of event, value, or lists."
    )
    final: bool = option(False, _FINAL_DESCRIPTION)
