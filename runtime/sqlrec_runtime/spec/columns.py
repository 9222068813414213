"""Features and labels, as generated programs spell them and stored models keep them.

A category turns a column into ids. A feature hands a category or a column to the model.
"""

from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

MAX_DIM = 4096
MAX_BUCKETS = 2**31 - 2**20  # Row numbers are 32-bit

Combiner = Literal["sum", "mean", "sqrtn"]
CalendarPart = Literal["weekday", "hour", "day", "month"]
Task = Literal["binary", "multiclass", "regression"]
LabelValue = bool | int | float | str

DEFAULT_GROUP = "feature_columns"
LINEAR_GROUP = "linear_feature_columns"
DEEP_GROUP = "dnn_feature_columns"

_CONFIG = ConfigDict(extra="forbid", defer_build=True)


def _tag(name: str) -> Any:
    return field(default=name, kw_only=True, repr=False)


@dataclass(frozen=True, config=_CONFIG)
class Category:
    """Each id has its own row. A pooled column holds lists, or text split at `delimiter`."""

    column: str
    pooled: bool = False
    delimiter: str | None = None
    type: Literal["category"] = _tag("category")


@dataclass(frozen=True, config=_CONFIG)
class Hashed:
    """Ids share `buckets` rows, by TensorFlow's to_hash_bucket_fast."""

    column: str
    buckets: Annotated[int, Field(ge=1)]
    pooled: bool = False
    delimiter: str | None = None
    type: Literal["hashed"] = _tag("hashed")


@dataclass(frozen=True, config=_CONFIG)
class Bins:
    """A number's bin, of at most `count` that hold about equally many training rows."""

    column: str
    count: Annotated[int, Field(ge=2)]
    type: Literal["bins"] = _tag("bins")


@dataclass(frozen=True, config=_CONFIG)
class Calendar:
    """One part of a date or time, in UTC."""

    column: str
    part: CalendarPart
    type: Literal["calendar"] = _tag("calendar")


AnyCategory = Annotated[Category | Hashed | Bins | Calendar, Field(discriminator="type")]


@dataclass(frozen=True, config=_CONFIG)
class Embedding:
    """A learned vector for each id. `options` are embedding.* options for this column alone."""

    category: AnyCategory
    dim: Annotated[int, Field(ge=1, le=MAX_DIM)]
    combiner: Combiner = "sum"
    options: dict[str, Any] = field(default_factory=dict)
    group: str = DEFAULT_GROUP
    type: Literal["embedding"] = _tag("embedding")

    @property
    def column(self) -> str:
        return self.category.column

    @property
    def pooled(self) -> bool:
        return isinstance(self.category, Category | Hashed) and self.category.pooled


@dataclass(frozen=True, config=_CONFIG)
class Number:
    """A scaled number, or `size` of them: a list, or text split at `delimiter`."""

    column: str
    size: Annotated[int, Field(ge=1)] = 1
    delimiter: str | None = None
    group: str = DEFAULT_GROUP
    type: Literal["number"] = _tag("number")


Feature = Annotated[Embedding | Number, Field(discriminator="type")]


@dataclass(frozen=True, config=_CONFIG)
class Label:
    """What to predict. A binary label's classes are [negative, positive]."""

    column: str
    task: Task
    classes: list[LabelValue] = field(default_factory=list)

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1


def columns_of(features: list[Feature]) -> list[str]:
    return list(dict.fromkeys(feature.column for feature in features))
