"""Each categorical column's place: in a fused table, or among the plain inputs."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.table_kinds import TableKind
from sqlrec_runtime.features.categories import Indexer, new_indexer
from sqlrec_runtime.features.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import Categorical, Embedding, Indicator
from sqlrec_runtime.spec.settings import TrainSettings


@dataclass(eq=False)
class Field:
    """An indexer numbers a column's ids from 0, and `rows` maps those numbers to table rows.

    An evicted id's row is -1.
    """

    name: str
    feature: Categorical
    indexer: Indexer
    table: int | None = None
    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    owner: "Field | None" = None  # The field whose indexer and rows this one borrows
    opened: int = 0  # How many of the rows have been given their first values

    @property
    def source(self) -> "Field":
        return self.owner or self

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


@dataclass(eq=False, kw_only=True)
class Layout:
    single: list[Field] = field(default_factory=list)
    pooled: list[Field] = field(default_factory=list)  # Sequences come last.
    capacity: int = 0

    @property
    def fields(self) -> list[Field]:
        return self.single + self.pooled

    @property
    def cells(self) -> int:
        return sum(each.cells for each in self.pooled)


@dataclass(eq=False)
class TableLayout(Layout):
    """The fields of one table, and which of its rows are given out."""

    kind: TableKind
    free: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    @property
    def owners(self) -> list[Field]:
        return [each for each in self.fields if each.owner is None]

    @property
    def sequences(self) -> list[Field]:
        return [each for each in self.pooled if each.length]

    def allocate(self) -> None:
        """Give a row to every id that has none."""
        for each in self.owners:
            rows = np.zeros(each.indexer.size - len(each.rows), np.int32)
            if isinstance(each.indexer, Vocabulary):
                counts = each.indexer.admitted.counts[max(len(each.rows) - each.indexer.fixed, 0) :]
                rows[len(rows) - len(counts) :][counts == 0] = -1
            count = len(rows) + int(rows.sum())
            reused, self.free = self.free[:count], self.free[count:]
            start, self.capacity = self.capacity, self.capacity + count - len(reused)
            rows[rows == 0] = np.concatenate(
                [reused, np.arange(start, self.capacity, dtype=np.int32)]
            )
            each.rows = np.concatenate([each.rows, rows])

    def release(self, each: Field, indexes: np.ndarray) -> None:
        """Take back the rows of ids that have been evicted."""
        assert isinstance(each.indexer, Vocabulary)
        self.free = np.concatenate([self.free, each.rows[indexes]])
        each.rows[indexes], fixed = -1, each.indexer.fixed
        if (kept := each.indexer.admitted.compact()) is not None:
            each.rows = np.concatenate([each.rows[:fixed], each.rows[fixed + kept]])
            each.opened = len(each.rows)


class PlainLayout(Layout):
    """Fields without a table. An indicator's rows are places in one vector of `capacity`."""

    def allocate(self) -> None:
        self.capacity = 0
        for each in self.fields:
            each.rows = np.arange(each.indexer.size, dtype=np.int32)
            if isinstance(each.feature, Indicator):
                each.rows += self.capacity
                self.capacity += each.indexer.size


def lay_out(
    features: list[Categorical], settings: TrainSettings, outputs: int
) -> tuple[list[Field], list[TableLayout], PlainLayout]:
    names = _field_names(features)
    fields = [Field(n, f, _indexer(f, settings)) for n, f in zip(names, features, strict=True)]
    layouts: dict[TableKind, TableLayout] = {}
    plain = PlainLayout()
    for each in sorted(fields, key=lambda each: bool(each.length)):
        layout: Layout = plain
        if isinstance(each.feature, Embedding):
            each.owner = _owner(each.feature, fields)
            assert isinstance(each.source.feature, Embedding)
            kind = TableKind.of(each.source.feature, settings, outputs)
            layout = layouts.setdefault(kind, TableLayout(kind))
            each.table = list(layouts).index(kind)
        is_pooled = each.feature.pooled or isinstance(each.feature, Indicator)
        (layout.pooled if is_pooled else layout.single).append(each)
    return fields, list(layouts.values()), plain


def _indexer(feature: Categorical, settings: TrainSettings) -> Indexer:
    options = settings.for_column(feature)
    return new_indexer(
        feature.category, options, options.fallback_buckets if isinstance(feature, Embedding) else 1
    )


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
