"""Descriptions of features and labels, as generated programs write them and stored models keep them.

A *category* (Category, Hashed, Bins, Crossed, …) says how a column becomes ids. A *feature*
(Embedding, Indicator, Code or Number) says in which form the model receives a category or a numeric
column. A feature's *group* is the name after FOR in its COLUMN clause. A category is *pooled* if
one row may have several ids. The code that applies these descriptions is in `features/`.

A *row* alone is a row of data. A *table row* is the place of one id in an embedding table.
"""

from collections.abc import Iterable
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

MAX_DIM = 4096  # The most numbers in one embedding
MAX_BUCKETS = 2**31 - 2**20  # The most table rows, whose numbers must fit in 32 bits
MAX_SEQUENCE = 4096  # The most ids of a list that a model reads in order

Combiner = Literal["sum", "mean", "sqrtn"]
CalendarPart = Literal["weekday", "hour", "day", "month"]
Initializer = Literal[
    "zeros", "ones", "random_normal", "random_uniform", "truncated_normal",
    "glorot_normal", "glorot_uniform", "he_normal", "he_uniform",
]  # fmt: skip
Task = Literal["binary", "multiclass", "regression", "retrieval", "several", "clusters", "outliers"]
LabelValue = bool | int | float | str
# How a binary label's positive class was decided: by its values, by an option, or by a guess
PositiveBy = Literal["values", "option", "guess"]

DEFAULT_GROUP = "feature_columns"  # The group of a COLUMN clause without FOR
LINEAR_GROUP = "linear_feature_columns"  # The linear part of a wide-and-deep model
DEEP_GROUP = "dnn_feature_columns"  # The deep part of such a model
ISO_DAY = r"^\s*\d{4}-\d\d-\d\d"  # Matches text that starts with a date such as 2026-01-31
MAP_PAIRS = ":"  # Between an id and its weight, where a map is written as a list or as text
# Matches a list in brackets that has no nested brackets. See values/list_patterns.py for lists of
# arbitrary ids.
BRACKETED = r"^\s*(?:\[[^\[\]{}]*\]|\{[^\[\]{}:]*\})\s*$"

_CONFIG = ConfigDict(extra="forbid", defer_build=True)
_Size = Annotated[int, Field(ge=1)]


def _tag(name: str) -> Any:
    """The `type` field, which tells pydantic which class a stored description belongs to."""
    return field(default=name, kw_only=True, repr=False)


@dataclass(frozen=True, config=_CONFIG)
class Ids:
    """The base of the categories that read a column's values as ids.

    - `pooled`: the column holds lists, maps from id to weight, or text to split at `delimiter`.
    - `pairs`: each item is an id, then this separator, then the id's weight.
    - `quotes`: a quoted item of a list in brackets stays whole. Models that were stored in formats
      1 and 2 were trained on text that was split inside quotes too.
    - `words`: the column is free text, and its ids are its words.
    """

    column: str
    pooled: bool = field(default=False, kw_only=True)
    delimiter: str | None = field(default=None, kw_only=True)
    pairs: str | None = field(default=None, kw_only=True)
    quotes: bool = field(default=False, kw_only=True, repr=False)
    words: bool = field(default=False, kw_only=True)

    @property
    def trained_on_lists(self) -> bool:
        """Whether training had real lists or maps, and not their text."""
        return self.pooled and self.delimiter is None and not self.words


@dataclass(frozen=True, config=_CONFIG)
class Category(Ids):
    """Ids with a vocabulary: each id that occurs often enough has its own table row."""

    type: Literal["category"] = _tag("category")


@dataclass(frozen=True, config=_CONFIG)
class Hashed(Ids):
    """Ids that are hashed into `buckets` table rows, as by TensorFlow's to_hash_bucket_fast."""

    buckets: _Size
    type: Literal["hashed"] = _tag("hashed")


@dataclass(frozen=True, config=_CONFIG)
class Indexed(Ids):
    """Whole numbers from 0 to `buckets` - 1 have a table row each, and other values share one."""

    buckets: _Size
    type: Literal["indexed"] = _tag("indexed")


@dataclass(frozen=True, config=_CONFIG)
class Bins:
    """Turns a number into the id of its bin.

    The bins lie between `boundaries`, or else are at most `count` quantiles. Each of a vector's
    `size` numbers has its own bins.
    """

    column: str
    count: Annotated[int, Field(ge=2)] | None = None
    boundaries: tuple[float, ...] = ()
    size: _Size = 1
    delimiter: str | None = None
    type: Literal["bins"] = _tag("bins")

    @property
    def pooled(self) -> bool:
        return self.size > 1


@dataclass(frozen=True, config=_CONFIG)
class Calendar:
    """One part of a date or time, in UTC."""

    column: str
    part: CalendarPart
    type: Literal["calendar"] = _tag("calendar")

    @property
    def pooled(self) -> bool:
        return False


@dataclass(frozen=True, config=_CONFIG)
class Moment:
    """Turns a date into an id: its day, or its second within that day, in UTC.

    Text is parsed with the strptime `format`.
    """

    column: str
    part: Literal["day", "second"]
    format: str | None = None
    type: Literal["moment"] = _tag("moment")

    @property
    def pooled(self) -> bool:
        return False


SimpleCategory = Category | Hashed | Indexed | Bins | Calendar


@dataclass(frozen=True, config=_CONFIG)
class Crossed:
    """Each combination of the parts' ids, hashed into `buckets` table rows."""

    parts: tuple[Annotated[SimpleCategory, Field(discriminator="type")], ...]
    buckets: _Size
    type: Literal["crossed"] = _tag("crossed")

    @property
    def column(self) -> str:
        return "_X_".join(part.column for part in self.parts)

    @property
    def pooled(self) -> bool:
        return any(part.pooled for part in self.parts)


AnyCategory = Annotated[SimpleCategory | Crossed | Moment, Field(discriminator="type")]


@dataclass(frozen=True, config=_CONFIG)
class Categorical:
    """The base of the features that give the model a category's ids.

    `options` are embedding.* options that apply to this column alone.
    """

    category: AnyCategory
    options: dict[str, Any] = field(default_factory=dict, kw_only=True)
    group: str = field(default=DEFAULT_GROUP, kw_only=True)

    @property
    def column(self) -> str:
        return self.category.column

    @property
    def pooled(self) -> bool:
        return self.category.pooled


@dataclass(frozen=True, config=_CONFIG)
class Embedding(Categorical):
    """A learned vector of `dim` numbers for each id. `combiner` merges the vectors of a list.

    With `length`, the model also gets the last `length` ids of a list, in order. `share` names
    another column, whose vocabulary and vectors this one uses.
    """

    dim: Annotated[int, Field(ge=1, le=MAX_DIM)]
    combiner: Combiner = "sum"
    initializer: Initializer | None = None
    length: Annotated[int, Field(ge=1, le=MAX_SEQUENCE)] | None = None
    share: str | None = None
    type: Literal["embedding"] = _tag("embedding")

    @property
    def pooled(self) -> bool:
        return self.category.pooled or self.length is not None


@dataclass(frozen=True, config=_CONFIG)
class Indicator(Categorical):
    """One-hot or multi-hot encoding: for each possible id, its count or its weight in the row."""

    type: Literal["indicator"] = _tag("indicator")


@dataclass(frozen=True, config=_CONFIG)
class Code(Categorical):
    """The id's index as one integer, for trees that split on categories themselves."""

    type: Literal["code"] = _tag("code")


@dataclass(frozen=True, config=_CONFIG)
class Number:
    """A numeric feature. If `size` is above 1, it is a list, or text to split at `delimiter`."""

    column: str
    size: _Size = 1
    delimiter: str | None = None
    group: str = DEFAULT_GROUP
    type: Literal["number"] = _tag("number")


Feature = Annotated[Embedding | Indicator | Code | Number, Field(discriminator="type")]


@dataclass(frozen=True, config=_CONFIG)
class Label:
    """What a model predicts. A binary label's `classes` are [negative, positive].

    A regression's label may be a vector of `size` numbers. Retrieval needs no label column; if it
    has one, only the positive rows count. Clustering and outlier detection have no column, and
    their `classes` are the answers that the model can give.
    """

    column: str
    task: Task
    classes: list[LabelValue] = field(default_factory=list)
    size: _Size = 1
    # How the positive class was decided. A guess is good enough for saying which class a
    # probability belongs to, but items are never ranked by one.
    positive_by: PositiveBy = field(default="values", compare=False)
    at_least: float | None = None  # For retrieval from ratings: the lowest liked rating

    @property
    def outputs(self) -> int:
        """How many numbers the model outputs for each row."""
        return len(self.classes) if self.task in ("multiclass", "clusters") else self.size

    @property
    def is_unsupervised(self) -> bool:
        return self.task in ("clusters", "outliers")

    @property
    def width(self) -> int:
        """How many numbers a row's target has. Retrieval has two: the item and its popularity."""
        return 2 if self.task == "retrieval" else self.size

    @property
    def parts(self) -> tuple["Label", ...]:
        """The single labels that this label consists of. See `as_one`."""
        return (self,)

    @property
    def columns(self) -> list[str]:
        return [part.column for part in self.parts if part.column]


@dataclass(frozen=True, config=_CONFIG)
class _Labels(Label):
    """Several labels that one model predicts together. Its task is "several"."""

    each: tuple[Label, ...] = ()

    @property
    def outputs(self) -> int:
        return sum(part.outputs for part in self.each)

    @property
    def parts(self) -> tuple[Label, ...]:
        return self.each


def spelled(value: LabelValue) -> str:
    """A label's value as a user would write it in a statement."""
    return str(value).lower() if isinstance(value, bool) else repr(value)


def as_one(labels: Label | list[Label]) -> Label:
    """Combines several labels into one Label, whose targets have a column for each."""
    parts = [labels] if isinstance(labels, Label) else labels
    if len(parts) == 1:
        return parts[0]
    return _Labels(
        ", ".join(part.column for part in parts), "several", size=len(parts), each=tuple(parts)
    )


def columns_of(features: Iterable[Categorical | Number]) -> list[str]:
    """The query's columns that these features read."""
    names: list[str] = []
    for feature in features:
        source = feature if isinstance(feature, Number) else feature.category
        names += [part.column for part in getattr(source, "parts", [source])]
    return list(dict.fromkeys(names))
