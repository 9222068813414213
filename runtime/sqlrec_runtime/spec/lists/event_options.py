"""The options of models that learn from events (users' interactions with items), and of TwoTower."""

from typing import Annotated, Literal

from pydantic import Field

from sqlrec_runtime.spec.columns import LabelValue
from sqlrec_runtime.spec.options.declaration import (
    Folded,
    Listed,
    Numeric,
    OptionGroup,
    TimeLength,
    option,
)
from sqlrec_runtime.spec.options.shared import KeptEvents

# What a kind of event means. Lists aim at goals, and any kind without another role is evidence.
Role = Literal["goal", "evidence", "dislike", "undo"]
_Kinds = Annotated[list[LabelValue], Field(min_length=1), Listed]


class KindOptions(OptionGroup):
    goal: _Kinds | None = option(
        None,
        "With FOR kind, the kinds of event that lists should lead to, such as a purchase. Kinds "
        "that no option names count as evidence of interest.",
    )
    undo: _Kinds | None = option(
        None,
        "The kinds of event, such as a refund, that cancel the user's latest goal event on the "
        "item.",
    )
    dislike: _Kinds | None = option(
        None, "The kinds of event after which the user is never shown the item again."
    )

    @property
    def by_role(self) -> dict[Role, list[LabelValue]]:
        """The kinds that the options name for each role. Roles without any are left out."""
        named: dict[Role, list[LabelValue] | None] = {
            "goal": self.goal,
            "undo": self.undo,
            "dislike": self.dislike,
        }
        return {role: kinds for role, kinds in named.items() if kinds}


IndexChoice = Literal["auto", "exact", "approximate"]


class IndexOptions(OptionGroup):
    index: Annotated[IndexChoice, Folded] = option(
        "auto",
        "How the items' vectors are searched. approximate saves a faster index if it finds enough "
        "of the exact results. auto does the same for 50,000 items or more.",
    )


class RatingOptions(OptionGroup):
    min_label: Annotated[float, Numeric] | None = option(
        None, "With a numeric LABEL such as a rating, the lowest value that counts as liked."
    )


class PeriodOptions(OptionGroup):
    last: TimeLength | None = option(
        None,
        "The length of the last period, which is held out for validation. The default is a week. "
        "It is a day if the events span under four weeks, and a month if a week has under 200 "
        "users.",
    )


# The option groups that concern events, each with its prefix
EVENT_GROUPS: list[tuple[str, type[OptionGroup]]] = [
    ("model.", KeptEvents),
    ("model.", KindOptions),
    ("train.", RatingOptions),
    ("validation.", PeriodOptions),
]
