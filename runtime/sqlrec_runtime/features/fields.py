"""Each embedded column's place in the fused tables."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from sqlrec_runtime.features.buckets import Buckets, CalendarBuckets, HashBuckets, NumberBuckets
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import AnyCategory, Bins, Calendar, Embedding, Hashed
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.spec.tables import TableKind


@dataclass(eq=False)
class Field:
    """An indexer numbers a column's ids from 0, and `rows` maps those numbers to table rows."""

    name: str
    feature: Embedding
    indexer: Vocabulary | Buckets
    table: int
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))


@dataclass(eq=False)
class TableLayout:
    """The fields of one table, and which of its rows are given out."""

    kind: TableKind
    single: list[Field] = field(default_factory=list)
    pooled: list[Field] = field(default_factory=list)
    capacity: int = 0

    @property
    def fields(self) -> list[Field]:
        return self.single + self.pooled

    def allocate(self) -> None:
        """Give a row to every id that has none."""
        for each in self.fields:
            start, self.capacity = self.capacity, self.capacity + each.indexer.size - len(each.rows)
            each.rows = np.concatenate([each.rows, np.arange(start, self.capacity, dtype=np.int32)])


def lay_out(
    features: list[Embedding], settings: TrainSettings, outputs: int
) -> tuple[list[Field], list[TableLayout]]:
    layouts: dict[TableKind, TableLayout] = {}
    fields = []
    for name, feature in zip(_field_names(features), features, strict=True):
        kind = TableKind.of(feature, settings, outputs)
        layout = layouts.setdefault(kind, TableLayout(kind))
        fields.append(Field(name, feature, _indexer(feature.category), list(layouts).index(kind)))
        (layout.pooled if feature.pooled else layout.single).append(fields[-1])
    return fields, list(layouts.values())


def _field_names(features: list[Embedding]) -> list[str]:
    """The column's name, and for its further embeddings name:2, name:3 and so on."""
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for feature in features:
        name = feature.column
        while name in names:
            uses[feature.column] += 1
            name = f"{feature.column}:{uses[feature.column] + 1}"
        names[name] = None
    return list(names)


def _indexer(category: AnyCategory) -> Vocabulary | Buckets:
    if isinstance(category, Hashed):
        return HashBuckets(category.buckets)
    if isinstance(category, Calendar):
        return CalendarBuckets(category.part)
    if isinstance(category, Bins):
        return NumberBuckets(np.zeros(0))
    return Vocabulary()
