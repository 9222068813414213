"""Each field's place in a network's inputs: in a fused table, or among the numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import numpy as np

from sqlrec_runtime.features.encoded import Batch, Indexes
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.spec.columns import Embedding


class RowShape(Protocol):
    """A row is `dim` floats, then `linear` first-order ones. Fields of equal kinds share a table."""

    @property
    def dim(self) -> int: ...

    @property
    def linear(self) -> int: ...

    @property
    def width(self) -> int: ...


Kind = TypeVar("Kind", bound=RowShape, covariant=True)


@dataclass(eq=False)
class TableLayout(Generic[Kind]):
    """The fields of one table, and which of its rows are given out."""

    kind: Kind
    single: list[Field] = field(default_factory=list)
    pooled: list[Field] = field(default_factory=list)  # Sequences come last.
    # For each field with rows of its own, the row of each index. An evicted id's is -1.
    rows: dict[Field, np.ndarray] = field(default_factory=dict)
    opened: dict[Field, int] = field(default_factory=dict)  # How many have had first values
    capacity: int = 0
    free: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))

    @property
    def fields(self) -> list[Field]:
        return self.single + self.pooled

    @property
    def owners(self) -> list[Field]:
        return [each for each in self.fields if each.owner is None]

    @property
    def sequences(self) -> list[Field]:
        return [each for each in self.pooled if each.length]

    @property
    def cells(self) -> int:
        return sum(each.cells for each in self.pooled)

    def allocate(self) -> None:
        """Give a row to every id that has none."""
        for each in self.owners:
            known = self.rows.get(each, np.zeros(0, np.int32))
            rows = np.zeros(each.indexer.size - len(known), np.int32)
            if isinstance(each.indexer, Vocabulary):
                counts = each.indexer.admitted.counts[max(len(known) - each.indexer.fixed, 0) :]
                rows[len(rows) - len(counts) :][counts == 0] = -1
            count = len(rows) + int(rows.sum())
            reused = self.free[:count]
            self.free = self.free[count:]
            start, self.capacity = self.capacity, self.capacity + count - len(reused)
            rows[rows == 0] = np.append(reused, np.arange(start, self.capacity, dtype=np.int32))
            self.rows[each] = np.concatenate([known, rows])

    def release(self, each: Field, indexes: np.ndarray) -> None:
        """Take back the rows of ids that have been evicted."""
        assert isinstance(each.indexer, Vocabulary)
        rows = self.rows[each]
        fixed = each.indexer.fixed
        self.free = np.concatenate([self.free, rows[indexes]])
        rows[indexes] = -1
        if (kept := each.indexer.admitted.compact()) is not None:
            self.rows[each] = np.concatenate([rows[:fixed], rows[fixed + kept]])
            self.opened[each] = len(self.rows[each])

    def settle(self, encoder: Encoder) -> None:
        """Joins `rows` into one array, so that `ids` is one gather. Call it after any change of them."""
        self._all_rows = np.concatenate([self.rows[each] for each in self.owners])
        starts = {}
        start = 0
        for each in self.owners:
            starts[each], start = start, start + len(self.rows[each])
            self.rows[each] = self._all_rows[starts[each] : start]
        self._in_order = np.array_equal(self._all_rows, np.arange(start, dtype=np.int32))
        self._single_starts = np.array([starts[each.source] for each in self.single], np.int32)
        self._pooled_starts = np.array([starts[each.source] for each in self.pooled], np.int32)
        single, pooled = (
            {f: n for n, f in enumerate(fs)} for fs in (encoder.single, encoder.pooled)
        )
        is_all = len(self.single) == len(single)
        self._single_places = (
            slice(None) if is_all else np.array([single[f] for f in self.single], int)
        )
        self._pooled_places = [pooled[each] for each in self.pooled]

    def ids(self, batch: Batch) -> Indexes:
        """A batch's rows in this table. Its `lengths` has a column for each cell."""
        single = self._rows_of(batch.ids.single[:, self._single_places] + self._single_starts)
        if not self.pooled:
            no_cells = np.zeros((len(single), 0), np.int32)
            return Indexes(single, no_cells, np.zeros(0, np.int32), np.zeros(0, np.float32))
        own = batch.ids.of_pooled(self._pooled_places)
        items = self._rows_of(own.items + self._pooled_starts[own.item_fields()])
        lengths = own.lengths
        if self.sequences:
            cells = [
                np.arange(each.length) < sizes[:, None] if each.length else sizes[:, None]
                for each, sizes in zip(self.pooled, lengths.T, strict=True)
            ]
            lengths = np.concatenate(cells, axis=1, dtype=np.int32)
        return Indexes(single, lengths, items, own.weights)

    def embedded(self, batch: Batch, weights_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(examples, cells, width). `weights_of` gives a row of weights for each row of the table."""
        ids = self.ids(batch)
        width = self.kind.width
        single = weights_of(ids.single.ravel()).reshape(*ids.single.shape, width)
        if not self.pooled:
            return single
        sizes = ids.lengths.ravel()
        pooled = np.zeros((len(sizes), width), np.float32)
        if len(filled := np.flatnonzero(sizes)):
            items = weights_of(ids.items) * ids.weights[:, None]
            pooled[filled] = np.add.reduceat(items, (sizes.cumsum() - sizes)[filled])
        return np.concatenate([single, pooled.reshape(*ids.lengths.shape, width)], axis=1)

    def _rows_of(self, places: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(places) if self._in_order else self._all_rows.take(places)


class Layout(Generic[Kind]):
    def __init__(self, encoder: Encoder, kind_of: Callable[[Field], Kind]) -> None:
        self.encoder = encoder
        tables: dict[Kind, TableLayout[Kind]] = {}
        self.table_of: dict[Field, int] = {}
        for each in sorted(encoder.fields, key=lambda each: bool(each.length)):
            if isinstance(each.feature, Embedding):
                kind = kind_of(each.source)
                table = tables.setdefault(kind, TableLayout(kind))
                (table.pooled if each.is_pooled else table.single).append(each)
                self.table_of[each] = list(tables).index(kind)
        self.tables = list(tables.values())
        self.sequences = [each for table in self.tables for each in table.sequences]
        self._sequence_places = [encoder.pooled.index(each) for each in self.sequences]

    @property
    def dims(self) -> dict[Field, int]:
        return {each: self.tables[table].kind.dim for each, table in self.table_of.items()}

    def rows_of(self, each: Field) -> np.ndarray:
        return self.tables[self.table_of[each]].rows[each.source]

    def allocate(self) -> None:
        for table in self.tables:
            table.allocate()
            table.settle(self.encoder)

    def number_groups(self) -> list[str]:
        """The group of each number that a network sees."""
        encoder = self.encoder
        widths = zip(encoder.numbers, encoder.number_widths, strict=True)
        groups = [[number.group] * width for number, width in widths]
        groups += [[each.feature.group] * each.indexer.size for each in encoder.indicators]
        return [group for each in groups for group in each]

    @property
    def dense_width(self) -> int:
        return sum(self.encoder.number_widths) + self.encoder.indicator_width + len(self.sequences)

    @property
    def floats_per_row(self) -> int:
        embedded = sum((len(each.single) + each.cells) * each.kind.width for each in self.tables)
        return embedded + self.dense_width

    def dense(self, batch: Batch) -> np.ndarray:
        """What a network takes beside the embeddings: numbers, indicators, sequences' lengths."""
        if not self.encoder.indicators and not self.sequences:
            return batch.numbers
        indicators = np.zeros((len(batch.numbers), self.encoder.indicator_width), np.float32)
        examples, columns, weights = self.encoder.indicator_cells(batch)
        np.add.at(indicators, (examples, columns), weights)
        lengths = batch.ids.lengths[:, self._sequence_places]
        return np.concatenate([batch.numbers, indicators, lengths], axis=1, dtype=np.float32)
