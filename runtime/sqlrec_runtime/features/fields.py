"""Defines the field: a categorical feature, with the indexer that gives each value an integer index.

A column can have several fields, such as the weekday and the hour of a timestamp. With `share =`, a
field borrows the indexer and the embeddings of another field, which is called its owner.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from sqlrec_runtime.errors import Error
from sqlrec_runtime.features.kinds import new_indexer
from sqlrec_runtime.features.kinds.base import Indexer
from sqlrec_runtime.spec.columns import Categorical, Embedding, Indicator
from sqlrec_runtime.spec.options.shared import EmbeddingOptions


@dataclass(eq=False)
class Field:
    name: str
    feature: Categorical
    indexer: Indexer
    owner: "Field | None" = None  # The field whose indexer this one borrows
    holds_hex: bool = False  # Whether binary ids are kept as hexadecimal, as model format 1 did

    @property
    def source(self) -> "Field":
        """The field whose indexer and embeddings are used: the owner, or else this field."""
        return self.owner or self

    @property
    def is_pooled(self) -> bool:
        """Whether a row has any number of indexes, rather than one."""
        return self.feature.pooled or isinstance(self.feature, Indicator)

    @property
    def length(self) -> int | None:
        """The most ids that a sequence keeps, or None if the field is no sequence."""
        return getattr(self.feature, "length", None)

    @property
    def cells(self) -> int:
        """How many vectors a row has for this field: one for each step of a sequence, else one."""
        return self.length or 1

    @property
    def combiner(self) -> str:
        return getattr(self.feature, "combiner", "sum")


def new_fields(
    features: list[Categorical], options_of: Callable[[Categorical], EmbeddingOptions]
) -> list[Field]:
    """Creates a field with an empty indexer for each feature, and links those that share."""
    fields = []
    for name, feature in zip(_field_names(features), features, strict=True):
        options = options_of(feature)
        shared = options.fallback_buckets if isinstance(feature, Embedding) else 1
        fields.append(Field(name, feature, new_indexer(feature.category, options, shared)))
    for field in fields:
        if isinstance(field.feature, Embedding):
            field.owner = _owner(field.feature, fields)
    return fields


def _owner(feature: Embedding, fields: list[Field]) -> Field | None:
    """Returns the field that the feature names in `share =`, or None if it shares none."""
    if feature.share is None:
        return None
    for field in fields:
        candidate = field.feature
        if (
            isinstance(candidate, Embedding)
            and candidate.column == feature.share
            and candidate.share is None
            and candidate.category.type == feature.category.type
            and candidate.dim == feature.dim
        ):
            return field
    raise Error(
        f"{feature.column} shares {feature.share}, which has no embedding of its kind and dim. "
        "Give both columns the same kind of category and the same dim."
    )


def _field_names(features: list[Categorical]) -> list[str]:
    """Names each field after its column. A column's further fields are name:2, name:3 and so on."""
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for feature in features:
        name = feature.column
        while name in names:
            uses[feature.column] += 1
            name = f"{feature.column}:{uses[feature.column] + 1}"
        names[name] = None
    return list(names)
