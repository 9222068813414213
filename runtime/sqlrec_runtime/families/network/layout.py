"""Says where each feature lies in a network's inputs: in an embedding table, or among the numbers.

A field is a categorical feature, and an index is the number that the encoder gives to one of its
values. Fields of the same kind (width and optimizer settings) share one fused table, and the layout
maps each field's indexes to rows of that table. It holds no weights, so training and scoring both
use it.

A single field has one id in each example, and a pooled field has a list. A cell is one vector of a
table's output for one example. Each field has one cell, except that a sequence has one for each
step.

A "row" is a row of an embedding table here, except in `floats_per_row`. A row of the data is an
example. A first-order weight is an id's term in the linear part of a model.
"""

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
    """The shape of a table's row: `dim` floats of embedding, then `linear` first-order weights."""

    @property
    def dim(self) -> int:
        """The number of floats in the row's embedding."""

    @property
    def linear(self) -> int:
        """The number of first-order weights, which follow the embedding."""

    @property
    def width(self) -> int:
        """The number of floats in the whole row."""


Kind = TypeVar("Kind", bound=RowShape, covariant=True)


@dataclass(eq=False)
class TableLayout(Generic[Kind]):
    """The fields of one table, and which of its rows each of their ids has."""

    kind: Kind
    single: list[Field] = field(default_factory=list)
    pooled: list[Field] = field(default_factory=list)  # Sequences come last.
    # For each field with rows of its own, the row of each index. An evicted id's is -1.
    rows: dict[Field, np.ndarray] = field(default_factory=dict)
    # For each of those fields, how many of its indexes have had their rows initialized
    initialized: dict[Field, int] = field(default_factory=dict)
    capacity: int = 0  # The number of rows that are in use or free
    free: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # Evicted ids' rows

    @property
    def fields(self) -> list[Field]:
        return self.single + self.pooled

    @property
    def owners(self) -> list[Field]:
        """The fields that have rows of their own, and do not borrow another field's."""
        return [each for each in self.fields if each.owner is None]

    @property
    def sequences(self) -> list[Field]:
        return [each for each in self.pooled if each.length]

    @property
    def cells(self) -> int:
        """The number of cells of the pooled fields alone."""
        return sum(each.cells for each in self.pooled)

    def allocate(self) -> None:
        """Gives a row to every id that has none. Free rows are used before the table grows."""
        for owner in self.owners:
            indexer = owner.indexer
            old_rows = self.rows.get(owner, np.zeros(0, np.int32))
            # For each new index: 0 if it needs a row, or -1 if its id is already removed
            new_rows = np.zeros(indexer.size - len(old_rows), np.int32)
            if isinstance(indexer, Vocabulary):
                counts = indexer.admitted.counts[max(len(old_rows) - indexer.fixed, 0) :]
                new_rows[len(new_rows) - len(counts) :][counts == 0] = -1
            needs_row = new_rows == 0
            count = int(np.count_nonzero(needs_row))
            reused = self.free[:count]
            self.free = self.free[count:]
            start = self.capacity
            self.capacity += count - len(reused)
            new_rows[needs_row] = np.append(reused, np.arange(start, self.capacity, dtype=np.int32))
            self.rows[owner] = np.concatenate([old_rows, new_rows])

    def release(self, owner: Field, indexes: np.ndarray) -> None:
        """Frees the rows of evicted ids. If the vocabulary then renumbers its ids, `rows` follows."""
        assert isinstance(owner.indexer, Vocabulary)
        rows = self.rows[owner]
        fixed = owner.indexer.fixed
        self.free = np.concatenate([self.free, rows[indexes]])
        rows[indexes] = -1
        old_numbers = owner.indexer.admitted.compact()
        if old_numbers is not None:
            self.rows[owner] = np.concatenate([rows[:fixed], rows[fixed + old_numbers]])
            self.initialized[owner] = len(self.rows[owner])

    def rebuild_lookup(self, encoder: Encoder) -> None:
        """Joins `rows` into one array, so that `ids` is one gather. Call it after changing `rows`."""
        self._all_rows = np.concatenate([self.rows[owner] for owner in self.owners])
        starts = {}
        end = 0
        for owner in self.owners:
            starts[owner] = end
            end += len(self.rows[owner])
            self.rows[owner] = self._all_rows[starts[owner] : end]
        self._in_order = np.array_equal(self._all_rows, np.arange(end, dtype=np.int32))
        self._single_starts = np.array([starts[each.source] for each in self.single], np.int32)
        self._pooled_starts = np.array([starts[each.source] for each in self.pooled], np.int32)

        # Where this table's fields stand among all the fields of a batch
        single_places = {each: place for place, each in enumerate(encoder.single)}
        pooled_places = {each: place for place, each in enumerate(encoder.pooled)}
        self._single_places: slice | np.ndarray = slice(None)
        if len(self.single) != len(single_places):
            self._single_places = np.array([single_places[each] for each in self.single], int)
        self._pooled_places = [pooled_places[each] for each in self.pooled]

    def ids(self, batch: Batch) -> Indexes:
        """Translates a batch's indexes into rows of this table.

        The result has only this table's fields, and its `lengths` has a column for each pooled
        cell.
        """
        single = self._rows_of(batch.ids.single[:, self._single_places] + self._single_starts)
        if not self.pooled:
            no_cells = np.zeros((len(single), 0), np.int32)
            return Indexes(single, no_cells, np.zeros(0, np.int32), np.zeros(0, np.float32))
        pooled_ids = batch.ids.of_pooled(self._pooled_places)
        items = self._rows_of(pooled_ids.items + self._pooled_starts[pooled_ids.item_fields()])
        lengths = pooled_ids.lengths
        if self.sequences:
            # Each step of a sequence becomes a cell with one id or none.
            cells = [
                np.arange(each.length) < sizes[:, None] if each.length else sizes[:, None]
                for each, sizes in zip(self.pooled, lengths.T, strict=True)
            ]
            lengths = np.concatenate(cells, axis=1, dtype=np.int32)
        return Indexes(single, lengths, items, pooled_ids.weights)

    def embedded(self, batch: Batch, weights_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Returns the table's output for a batch, as (examples, cells, width), single fields first.

        `weights_of` takes row numbers, and returns those rows' weights.
        """
        ids = self.ids(batch)
        width = self.kind.width
        single = weights_of(ids.single.ravel()).reshape(*ids.single.shape, width)
        if not self.pooled:
            return single
        sizes = ids.lengths.ravel()
        pooled = np.zeros((len(sizes), width), np.float32)
        filled = np.flatnonzero(sizes)
        if len(filled):
            items = weights_of(ids.items) * ids.weights[:, None]
            pooled[filled] = np.add.reduceat(items, (sizes.cumsum() - sizes)[filled])
        return np.concatenate([single, pooled.reshape(*ids.lengths.shape, width)], axis=1)

    def _rows_of(self, places: np.ndarray) -> np.ndarray:
        """Returns `_all_rows` at these positions, with no gather if each entry equals its position."""
        return np.ascontiguousarray(places) if self._in_order else self._all_rows.take(places)


class Layout(Generic[Kind]):
    """The layouts of all tables of a network. `kind_of` decides which table each field joins."""

    def __init__(self, encoder: Encoder, kind_of: Callable[[Field], Kind]) -> None:
        self.encoder = encoder
        tables: dict[Kind, TableLayout[Kind]] = {}
        self.table_of: dict[Field, int] = {}  # Each embedded field's position in `tables`
        # Only a sequence has a length, so this puts the sequences last in each table.
        for categorical in sorted(encoder.fields, key=lambda each: bool(each.length)):
            if not isinstance(categorical.feature, Embedding):
                continue
            kind = kind_of(categorical.source)
            table = tables.setdefault(kind, TableLayout(kind))
            if categorical.is_pooled:
                table.pooled.append(categorical)
            else:
                table.single.append(categorical)
            self.table_of[categorical] = list(tables).index(kind)
        self.tables = list(tables.values())
        self.sequences = [each for table in self.tables for each in table.sequences]
        self._sequence_places = [encoder.pooled.index(each) for each in self.sequences]

    @property
    def dims(self) -> dict[Field, int]:
        return {each: self.tables[table].kind.dim for each, table in self.table_of.items()}

    def rows_of(self, categorical: Field) -> np.ndarray:
        """Returns the table row of each of the field's indexes."""
        return self.tables[self.table_of[categorical]].rows[categorical.source]

    def allocate(self) -> None:
        for table in self.tables:
            table.allocate()
            table.rebuild_lookup(self.encoder)

    def number_groups(self) -> list[str]:
        """Returns the column group (linear, deep, user, …) of each number and indicator input."""
        encoder = self.encoder
        groups = []
        for number, width in zip(encoder.numbers, encoder.number_widths, strict=True):
            groups += [number.group] * width
        for indicator in encoder.indicators:
            groups += [indicator.feature.group] * indicator.indexer.size
        return groups

    @property
    def dense_width(self) -> int:
        """The number of columns that `dense` returns."""
        return sum(self.encoder.number_widths) + self.encoder.indicator_width + len(self.sequences)

    @property
    def floats_per_row(self) -> int:
        """The size of all of a network's inputs for one example."""
        embedded = sum((len(each.single) + each.cells) * each.kind.width for each in self.tables)
        return embedded + self.dense_width

    def dense(self, batch: Batch) -> np.ndarray:
        """Returns the inputs beside the embeddings: numbers, indicators and sequences' lengths."""
        if not self.encoder.indicators and not self.sequences:
            return batch.numbers
        indicators = np.zeros((len(batch.numbers), self.encoder.indicator_width), np.float32)
        examples, columns, weights = self.encoder.indicator_cells(batch)
        np.add.at(indicators, (examples, columns), weights)
        lengths = batch.ids.lengths[:, self._sequence_places]
        return np.concatenate([batch.numbers, indicators, lengths], axis=1, dtype=np.float32)
