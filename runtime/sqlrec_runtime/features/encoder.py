"""Turns columns into table row numbers and scaled floats, the same way in training and scoring."""

from collections.abc import Collection, Iterator
from itertools import accumulate

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.features.buckets import IndexBuckets
from sqlrec_runtime.features.categories import Columns, Items, read_indexes
from sqlrec_runtime.features.encoded import Batch, TableIds, Tally, runs
from sqlrec_runtime.features.fields import Field, Layout, lay_out
from sqlrec_runtime.features.numbers import Scaler, number_values
from sqlrec_runtime.features.scalars import Scalars
from sqlrec_runtime.features.vocabulary import NULL, RARE, Vocabulary
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.spec.columns import Categorical, Feature, Number, columns_of
from sqlrec_runtime.spec.settings import TrainSettings

# Each feature's encoding: a field's table rows, or the values of the number with that index
Parts = dict[Field | int, Items]


class Encoder:
    """A batch holds the ids of each table, and last those of the fields without one."""

    def __init__(self, features: list[Feature], settings: TrainSettings, outputs: int) -> None:
        self.features = features
        self.settings = settings
        self.columns = columns_of(features)
        self.numbers = [feature for feature in features if isinstance(feature, Number)]
        categorical: list[Categorical] = [
            each for each in features if isinstance(each, Categorical)
        ]
        self.fields, self.layouts, self.plain = lay_out(categorical, settings, outputs)
        self.sequences = [each for layout in self.layouts for each in layout.sequences]
        self.run = 0  # The trainings and slices so far, warm starts included
        self.clock = 0  # Their steps
        self.scalers: list[Scaler] = []  # Trees have none: they take numbers as they are.
        self.reads: dict[Field | int, list[str]] = {f: columns_of([f.feature]) for f in self.fields}
        self.reads |= {index: [number.column] for index, number in enumerate(self.numbers)}

    def vocabularies(self) -> list[tuple[Field, Vocabulary]]:
        owners = (each for each in self.fields if each.owner is None)
        return [(each, each.indexer) for each in owners if isinstance(each.indexer, Vocabulary)]

    @property
    def number_widths(self) -> list[int]:
        """How many of a batch's numbers each feature gives."""
        return [each.width for each in self.scalers] or [each.size for each in self.numbers]

    def allocate(self) -> None:
        """Gives every id a row. It must follow any change of the ids, rows, bins or scales."""
        layouts: list[Layout] = [*self.layouts, self.plain]
        for layout in self.layouts:
            layout.allocate()
        self.plain.allocate()
        self._scalars = Scalars(self.numbers, self.scalers, layouts)
        self._others = [key for key in self.reads if key not in self._scalars.keys]

    def encode(self, columns: Columns, tally: Tally) -> Batch:
        parts = self.parts(columns, tally, self._others)
        batch = self.assemble(parts, len(columns[self.columns[0]]))
        self._scalars.fill(batch, columns, tally)
        return batch

    def readers_of(self, column: str) -> list[Field | int]:
        return [key for key, names in self.reads.items() if column in names]

    def parts(
        self, columns: Columns, tally: Tally, wanted: Collection[Field | int] | None = None
    ) -> Parts:
        parts: Parts = {}
        for key in self.reads if wanted is None else wanted:
            if isinstance(key, int):
                matrix = number_values(self.numbers[key], columns)
                tally.nulls[key] += int(np.isnan(matrix).all(axis=1).sum())
                parts[key] = Items(
                    self.scalers[key].scale(matrix) if self.scalers else _single(matrix)
                )
            else:
                parts[key] = _rows(key, columns, tally)
        return parts

    def assemble(self, parts: Parts, count: int) -> Batch:
        """The places of single values that `parts` lacks are left to be filled."""
        starts = list(accumulate(self.number_widths, initial=0))
        numbers = np.empty((count, starts[-1]), np.float32)
        for key in (key for key in parts if isinstance(key, int)):
            numbers[:, starts[key] : starts[key + 1]] = parts[key].values
        layouts: list[Layout] = [*self.layouts, self.plain]
        return Batch([_table_ids(layout, parts, count) for layout in layouts], numbers)

    def number_groups(self) -> list[str]:
        """The group of each number that a network sees."""
        groups = [
            [number.group] * scaler.width
            for number, scaler in zip(self.numbers, self.scalers, strict=True)
        ]
        groups += [[each.feature.group] * each.indexer.size for each in self.plain.fields]
        return [group for each in groups for group in each]

    @property
    def dense_width(self) -> int:
        return (
            sum(scaler.width for scaler in self.scalers) + self.plain.capacity + len(self.sequences)
        )

    def dense(self, batch: Batch) -> np.ndarray:
        """What a network takes beside the embeddings: numbers, indicators, sequences' lengths."""
        if not self.plain.fields and not self.sequences:
            return batch.numbers
        count, plain = len(batch.numbers), batch.tables[-1]
        indicators = np.zeros((count, self.plain.capacity), np.float32)
        examples = np.repeat(np.arange(count), plain.lengths.sum(axis=1))
        np.add.at(indicators, (examples, plain.items), plain.weights)
        blocks = [batch.numbers, indicators]
        for layout, ids in zip(self.layouts, batch.tables, strict=False):
            start = len(layout.pooled) - len(layout.sequences)
            for each in layout.sequences:
                blocks.append(ids.lengths[:, start : start + each.cells].sum(axis=1, keepdims=True))
                start += each.cells
        return np.concatenate(blocks, axis=1, dtype=np.float32)


def encode_all(encoder: Encoder, dataset: Dataset, tally: Tally) -> Iterator[Batch]:
    """The whole data set in order, encoded on several threads."""

    def encode(columns: Columns) -> tuple[Batch, Tally]:
        own = Tally()
        return encoder.encode(columns, own), own

    for batch, own in in_order(encode, dataset.batches(encoder.columns)):
        tally.nulls.update(own.nulls)
        tally.unseen.update(own.unseen)
        yield batch


def _single(matrix: np.ndarray) -> np.ndarray:
    largest = float(np.finfo(np.float32).max)
    return np.clip(matrix, -largest, largest)


def _rows(each: Field, columns: Columns, tally: Tally) -> Items:
    indexer = each.source.indexer
    indexes, lengths, weights = read_indexes(each.feature.category, indexer, columns)
    tally.nulls[each.name] += int(np.count_nonzero(indexes == NULL))
    if isinstance(indexer, Vocabulary):
        tally.unseen[each.name] += int(
            np.count_nonzero((indexes >= RARE) & (indexes < indexer.fixed))
        )
    elif isinstance(indexer, IndexBuckets):
        tally.unseen[each.name] += int(np.count_nonzero(indexes == indexer.count))
    items = Items(each.source.rows[indexes], lengths, weights)
    return _last_ids(items, indexes != NULL, each.length) if each.length else items


def _last_ids(items: Items, is_id: np.ndarray, length: int) -> Items:
    lengths = np.ones(len(is_id), np.int64) if items.lengths is None else items.lengths
    counts = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[is_id], minlength=len(lengths))
    kept = np.minimum(counts, length)
    places = np.flatnonzero(is_id)[runs(np.cumsum(counts) - kept, kept)]
    weights = None if items.weights is None else items.weights[places]
    return Items(items.values[places], kept, weights)


def _table_ids(layout: Layout, parts: Parts, count: int) -> TableIds:
    single = np.empty((count, len(layout.single)), np.int32)
    if given := [place for place, each in enumerate(layout.single) if each in parts]:
        single[:, given] = np.array([parts[layout.single[place]].values for place in given]).T
    if not layout.pooled:
        no_cells = np.zeros((count, 0), np.int32)
        return TableIds(single, no_cells, np.zeros(0, np.int32), np.zeros(0, np.float32))

    totals = np.empty((count, len(layout.pooled)), np.int32)
    for position, each in enumerate(layout.pooled):
        lengths = parts[each].lengths
        totals[:, position] = 1 if lengths is None else lengths
    starts = (np.cumsum(totals) - totals.ravel()).reshape(totals.shape)
    items = np.empty(totals.sum(), np.int32)
    weights = np.empty(len(items), np.float32)
    cells = []
    for position, each in enumerate(layout.pooled):
        sizes = totals[:, position]
        places = runs(starts[:, position], sizes)
        items[places] = parts[each].values
        weights[places] = _shares(
            "sum" if each.length else each.combiner, sizes, parts[each].weights
        )
        cells.append(np.arange(each.length) < sizes[:, None] if each.length else sizes[:, None])
    lengths = np.concatenate(cells, axis=1, dtype=np.int32)
    return TableIds(single, lengths, items, weights)


def _shares(combiner: str, lengths: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """As in TensorFlow: `mean` divides by the weights' sum, and `sqrtn` by their norm."""
    weights = np.ones(lengths.sum()) if weights is None else weights
    if combiner == "sum":
        return weights
    rows = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.bincount(rows, weights if combiner == "mean" else np.square(weights))
    divisors = (totals if combiner == "mean" else np.sqrt(totals))[rows]
    return np.divide(weights, divisors, out=np.zeros(len(rows)), where=divisors != 0)
