"""A categorical feature, with the indexer that numbers its values."""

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
    holds_hex: bool = False  # Format 1 kept any bytes so.

    @property
    def source(self) -> "Field":
        return self.owner or self

    @property
    def is_pooled(self) -> bool:
        """Whether a row has any number of indexes, rather than one."""
        return self.feature.pooled or isinstance(self.feature, Indicator)

    @property
    def length(self) -> int | None:
        return getattr(self.feature, "length", None)

    @property
    def cells(self) -> int:
        """A pooled field sums its ids into one cell. A sequence has a cell for each place."""
        return self.length or 1

    @property
    def combiner(self) -> str:
        return getattr(self.feature, "combiner", "sum")


def new_fields(
    features: list[Categorical], options_of: Callable[[Categorical], EmbeddingOptions]
) -> list[Field]:
    fields = []
    for name, feature in zip(_field_names(features), features, strict=True):
        options = options_of(feature)
        shared = options.fallback_buckets if isinstance(feature, Embedding) else 1
        fields.append(Field(name, feature, new_indexer(feature.category, options, shared)))
    for each in fields:
        if isinstance(each.feature, Embedding):
            each.owner = _owner(each.feature, fields)
    return fields


def _owner(feature: Embedding, fields: list[Field]) -> Field | None:
    if feature.share is None:
        return None
    wanted = (feature.share, None, feature.category.type, feature.dim)
    for each in fields:
        other = each.feature
        if (
            isinstance(other, Embedding)
            and (other.column, other.share, other.category.type, other.dim) == wanted
        ):
            return each
    raise Error(
        f"{feature.column} shares {feature.share}, which has no embedding of its kind and dim."
    )


def _field_names(features: list[Categorical]) -> list[str]:
    """The column's name, and for its further fields name:2, name:3 and so on."""
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for feature in features:
        name = feature.column
        while name in names:
            uses[feature.column] += 1
            name = f"{feature.column}:{uses[feature.column] + 1}"
        names[name] = None
    return list(names)
