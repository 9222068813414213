"""Which columns say who did what, and when."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Feature, Ids, Number, columns_of
from sqlrec_runtime.spec.lists.event_options import Role
from sqlrec_runtime.spec.values.date_shapes import DateOrder
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.label_values import class_key

MAX_KINDS = 1000


class EventKind(BaseModel):
    """A value of the column FOR kind, and how much one such event says of a user's taste."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    role: Role
    weight: float


def kind_name(value: object) -> str:
    """Spellings of one value, such as 1 and '1', are one kind. So is NULL."""
    return "NULL" if value is None else class_key(value)


class EventColumns(BaseModel):
    """`user` and `item` are the columns that tell one from another."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    user: list[str]
    item: list[str]
    listed: list[str]  # The item's columns in a list
    time: str | None = None
    date_order: DateOrder | None = None  # That the training's times proved, if they were text
    day: float | None = None  # Its length in the numbers of the times, if they are a clock
    now: float | None = None  # The time of the training's latest event, on such a clock
    has_baskets: bool = False  # Earlier versions put the events of one time in a fixed order.
    kind: str | None = None
    kinds: list[EventKind] = []
    weight: str | None = None
    types: dict[str, str] = {}  # DuckDB's, of listed columns whose type Parquet does not keep
    id_rule: int = ID_RULE
    repeat: bool = False  # Whether lists hold a user's own items, unless a request says otherwise

    @property
    def describing(self) -> list[str]:
        """The columns of an event's time, kind and weight."""
        return [name for name in (self.time, self.kind, self.weight) if name]

    @property
    def goal_number(self) -> int:
        """The place among `kinds` of the one that an event without a kind has."""
        return next((place for place, kind in enumerate(self.kinds) if kind.role == "goal"), 0)

    def of(self, side: str) -> list[str]:
        return self.user if side == "user" else self.item


def side_columns(features: Sequence[Feature], side: str) -> list[str]:
    return columns_of(each for each in features if each.group == side)


def id_columns(features: Sequence[Feature], side: str) -> list[str]:
    """A tower's single ids, or else its single numbers. It may have neither."""
    own = [each for each in features if each.group == side]
    categories = [each for each in own if not isinstance(each, Number) and not each.pooled]
    ids = [each for each in categories if isinstance(each.category, Ids)]
    return columns_of(ids or [each for each in own if isinstance(each, Number) and each.size == 1])


def tower_columns(
    features: Sequence[Feature], time: str | None = None, weight: str | None = None
) -> EventColumns | None:
    user = id_columns(features, "user")
    item = id_columns(features, "item")
    if not (user and item):
        return None
    return EventColumns(user=user, item=item, listed=item, time=time, weight=weight)


def ranker_ids(features: Sequence[Feature], sides: Mapping[str, Sequence[str]]) -> EventColumns:
    """`sides` are the columns FOR user and FOR item of a model that has no such groups."""
    own = [replace(f, group=side) for side in sides for f in features if f.column in sides[side]]
    if (columns := tower_columns(own)) is None:
        raise Error("train.negatives needs an id FOR user and an id FOR item, such as user_id.")
    return columns
