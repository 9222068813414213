"""Features and labels, as generated programs spell them and stored models keep them.

A category turns a column into ids. A feature hands a category or a column to the model.
"""

from collections.abc import Iterable
from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

MAX_DIM = 4096
MAX_BUCKETS = 2**31 - 2**20  # Row numbers are 32-bit
MAX_SEQUENCE = 4096

Combiner = Literal["sum", "mean", "sqrtn"]
CalendarPart = Literal["weekday", "hour", "day", "month"]
Initializer = Literal[
    "zeros", "ones", "random_normal", "random_uniform", "truncated_normal",
    "glorot_normal", "glorot_uniform", "he_normal", "he_uniform",
]  # fmt: skip
Task = Literal["binary", "multiclass", "regression", "retrieval", "several", "clusters", "outliers"]
LabelValue = bool | int | float | str
PositiveBy = Literal["values", "option", "guess"]

DEFAULT_GROUP = "feature_columns"
LINEAR_GROUP = "linear_feature_columns"
DEEP_GROUP = "dnn_feature_columns"
ISO_DAY = r"^\s*\d{4}-\d\d-\d\d"
MAP_PAIRS = ":"  # Between an id and its weight, where a map is written as a list or as text
# A list in brackets that has no more of them inside. See list_patterns.py for lists of any ids.
BRACKETED = r"^\s*(?:\[[^\[\]{}]*\]|\{[^\[\]{}:]*\})\s*$"

_CONFIG = ConfigDict(extra="forbid", defer_build=True)
_Size = Annotated[int, Field(ge=1)]


def _tag(name: str) -> Any:
    return field(default=name, kw_only=True, repr=False)


@dataclass(frozen=True, config=_CONFIG)
class Ids:
    """A pooled column holds lists, maps from id to weight, or text split at `delimiter`.

    With `pairs`, each item is an id, that mark, and the id's weight. With `quotes`, a quoted item of
    a list in brackets stays whole. Models of formats 1 and 2 learned from text that was split there.
    With `words`, the column is free text, and its ids are its words.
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
    """Each id has its own row."""

    type: Literal["category"] = _tag("category")


@dataclass(frozen=True, config=_CONFIG)
class Hashed(Ids):
    """Ids share `buckets` rows, by TensorFlow's to_hash_bucket_fast."""

    buckets: _Size
    type: Literal["hashed"] = _tag("hashed")


@dataclass(frozen=True, config=_CONFIG)
class Indexed(Ids):
    """Whole numbers from 0 to `buckets` - 1 have a row each, and all other values share one."""

    buckets: _Size
    type: Literal["indexed"] = _tag("indexed")


@dataclass(frozen=True, config=_CONFIG)
class Bins:
    """A number's bin: by `boundaries`, or one of at most `count` that hold equally many rows.

    Each of a vector's `size` numbers has bins of its own.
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
    """A date's day, or its second of that day, in UTC. Text is read by the strptime `format`."""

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
    """Each combination of the parts' ids, hashed into `buckets` rows."""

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
    """`options` are embedding.* options for this column alone."""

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
    """A learned vector for each id.

    With `length`, the model also gets a list's last ids in order. With `share`, the ids and their
    vectors are those of that other column.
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
    """A number for each possible id: how often the row has it, or its weight."""

    type: Literal["indicator"] = _tag("indicator")


@dataclass(frozen=True, config=_CONFIG)
class Code(Categorical):
    """The id's number, for trees that split on categories themselves."""

    type: Literal["code"] = _tag("code")


@dataclass(frozen=True, config=_CONFIG)
class Number:
    """A number, or `size` of them: a list, or text split at `delimiter`."""

    column: str
    size: _Size = 1
    delimiter: str | None = None
    group: str = DEFAULT_GROUP
    type: Literal["number"] = _tag("number")


Feature = Annotated[Embedding | Indicator | Code | Number, Field(discriminator="type")]


@dataclass(frozen=True, config=_CONFIG)
class Label:
    """What to predict. A binary label's classes are [negative, positive].

    A regression's label may be a vector of `size` numbers. Retrieval needs no column: with one,
    only its positive rows count. Clusters and outliers have none, and their classes are the answers.
    """

    column: str
    task: Task
    classes: list[LabelValue] = field(default_factory=list)
    size: _Size = 1
    # How the positive class is known. A guess may name a probability, but never orders a list.
    positive_by: PositiveBy = field(default="values", compare=False)
    at_least: float | None = None  # For retrieval from ratings: the least of a liked row

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task in ("multiclass", "clusters") else self.size

    @property
    def is_unsupervised(self) -> bool:
        return self.task in ("clusters", "outliers")

    @property
    def width(self) -> int:
        """How many numbers a row's target is. Retrieval's are its item and that item's popularity."""
        return 2 if self.task == "retrieval" else self.size

    @property
    def parts(self) -> tuple["Label", ...]:
        return (self,)

    @property
    def columns(self) -> list[str]:
        return [part.column for part in self.parts if part.column]


@dataclass(frozen=True, config=_CONFIG)
class _Labels(Label):
    each: tuple[Label, ...] = ()

    @property
    def outputs(self) -> int:
        return sum(part.outputs for part in self.each)

    @property
    def parts(self) -> tuple[Label, ...]:
        return self.each


def spelled(value: LabelValue) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)


def as_one(labels: Label | list[Label]) -> Label:
    """Several labels as one, whose targets have a column for each."""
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
