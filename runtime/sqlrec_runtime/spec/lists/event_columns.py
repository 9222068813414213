"""Says which columns of an event log hold the user, the item, the time and the kind of event.

An *event* is one interaction of a user with an item. A *side* is "user" or "item", and its features
are those that a statement declares FOR it. A *tower* is the half of a TwoTower model that reads one
side.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Feature, Ids, Number, columns_of
from sqlrec_runtime.spec.lists.event_options import Role
from sqlrec_runtime.spec.values.date_shapes import DateOrder
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.label_values import class_key

MAX_KINDS = 1000  # The most distinct values in the column FOR kind


class EventKind(BaseModel):
    """A value of the column FOR kind, such as 'purchase'. `weight` is how much such an event counts."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    role: Role
    weight: float


def kind_name(value: object) -> str:
    """The name of the kind that a value stands for. 1 and '1' are one kind, and NULL is a kind too."""
    return "NULL" if value is None else class_key(value)


class EventColumns(BaseModel):
    """The columns of a model's event log, and how to read them. It is stored in the model's metadata."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    user: list[str]  # The columns that together identify a user
    item: list[str]  # The columns that together identify an item
    listed: list[str]  # The item's columns that a recommendation list shows
    time: str | None = None  # The column FOR time
    date_order: DateOrder | None = None  # The order of day, month and year, if the times were text
    # The length of a day in the times' unit. None if the times only give an order.
    day: float | None = None
    now: float | None = None  # The time of the training's latest event, if `day` is known
    # Whether a user's events with equal times count as one basket. Models of earlier releases put
    # such events in a fixed order.
    has_baskets: bool = False
    kind: str | None = None  # The column FOR kind
    kinds: list[EventKind] = []  # The values of that column
    weight: str | None = None  # The column that holds each event's weight
    # The DuckDB types of the listed columns whose type Parquet does not keep
    types: dict[str, str] = {}
    id_rule: int = ID_RULE  # Which rule decides that two values are one id: see values/id_rule.py
    repeat: bool = False  # Whether lists may hold items that the user already has, by default

    @property
    def describing(self) -> list[str]:
        """The columns of an event's time, kind and weight."""
        return [name for name in (self.time, self.kind, self.weight) if name]

    @property
    def goal_number(self) -> int:
        """The index in `kinds` of the first goal, which is assumed for an event without a kind."""
        return next((index for index, kind in enumerate(self.kinds) if kind.role == "goal"), 0)

    def of(self, side: str) -> list[str]:
        """The id columns of a side, which is "user" or "item"."""
        return self.user if side == "user" else self.item


def side_columns(features: Sequence[Feature], side: str) -> list[str]:
    """All the columns that the features of one side read."""
    return columns_of(each for each in features if each.group == side)


def id_columns(features: Sequence[Feature], side: str) -> list[str]:
    """The columns that identify a side: those with one id in each row, or else with one number.

    The result is empty if the side has neither.
    """
    ids: list[Feature] = []
    numbers: list[Feature] = []
    for feature in features:
        if feature.group != side:
            continue
        if isinstance(feature, Number):
            if feature.size == 1:
                numbers.append(feature)
        elif not feature.pooled and isinstance(feature.category, Ids):
            ids.append(feature)
    return columns_of(ids or numbers)


def tower_columns(
    features: Sequence[Feature], time: str | None = None, weight: str | None = None
) -> EventColumns | None:
    """The event columns of a model with two towers, or None if a side has no id."""
    user = id_columns(features, "user")
    item = id_columns(features, "item")
    if not (user and item):
        return None
    return EventColumns(user=user, item=item, listed=item, time=time, weight=weight)


def ranker_ids(features: Sequence[Feature], sides: Mapping[str, Sequence[str]]) -> EventColumns:
    """The id columns of a model that trains with train.negatives.

    Such a model's features are not grouped by side, so `sides` names the columns of each. Raises an
    Error if a side has no id.
    """
    sided_features: list[Feature] = []
    for side, names in sides.items():
        sided_features += [replace(each, group=side) for each in features if each.column in names]
    columns = tower_columns(sided_features)
    if columns is None:
        raise Error("train.negatives needs an id FOR user and an id FOR item, such as user_id.")
    return columns
