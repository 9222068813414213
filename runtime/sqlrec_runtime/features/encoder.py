"""Turns columns into indexes and scaled floats, the same way in training and in scoring.

It knows nothing of models, so one fitted encoder and its encoded rows can serve several fits.
"""

from collections.abc import Callable, Collection, Iterator
from itertools import accumulate

import numpy as np

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.features.encoded import Batch, Indexes, Tally, runs
from sqlrec_runtime.features.fields import Field, new_fields
from sqlrec_runtime.features.hashed_spelling import HashedSpelling
from sqlrec_runtime.features.kinds.base import NULL, Columns, Indexer, Items
from sqlrec_runtime.features.kinds.numbers import Scaler, number_values
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.features.scalars import Scalars
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.spec.columns import Categorical, Feature, Ids, Indicator, Number, columns_of
from sqlrec_runtime.spec.options.shared import EmbeddingOptions
from sqlrec_runtime.spec.values.id_rule import ID_RULE

# Each feature's encoding: a field's indexes, or the values of the number with that index
Parts = dict[Field | int, Items]


class Encoder:
    """`options_of` says how a column's ids are counted, and how many indexes rare ones share."""

    def __init__(
        self, features: list[Feature], options_of: Callable[[Categorical], EmbeddingOptions]
    ) -> None:
        self.features = features
        self.columns = columns_of(features)
        self.numbers = [each for each in features if isinstance(each, Number)]
        self.fields = new_fields([f for f in features if isinstance(f, Categorical)], options_of)
        # The order of a batch's ids. Sequences come last.
        self.single = [each for each in self.fields if not each.is_pooled]
        self._single_places: dict[Field | int, int] = {f: n for n, f in enumerate(self.single)}
        self.pooled = sorted((f for f in self.fields if f.is_pooled), key=lambda f: bool(f.length))
        self.indicators = [each for each in self.pooled if isinstance(each.feature, Indicator)]
        self.id_rule = ID_RULE  # Or the format of the older model that this one is, or went on from
        self.run = 0  # The trainings and slices so far, warm starts included
        self.scalers: list[Scaler] = []  # Without them, numbers stay as they are.
        self.reads: dict[Field | int, list[str]] = {f: columns_of([f.feature]) for f in self.fields}
        self.reads |= {index: [number.column] for index, number in enumerate(self.numbers)}

    def with_features(
        self, features: list[Feature], options_of: Callable[[Categorical], EmbeddingOptions]
    ) -> "Encoder":
        """The same ids, bins and scales, for features that differ only in their dims."""
        other = Encoder(features, options_of)
        for new, old in zip(other.fields, self.fields, strict=True):
            new.indexer = old.indexer
        other.run = self.run
        other.scalers = self.scalers
        other.id_rule = self.id_rule
        other.settle()
        return other

    def vocabularies(self) -> list[tuple[Field, Vocabulary]]:
        owners = (each for each in self.fields if each.owner is None)
        return [(each, each.indexer) for each in owners if isinstance(each.indexer, Vocabulary)]

    def hashed_columns(self) -> Iterator[tuple[str, Ids, Indexer, HashedSpelling]]:
        """Each hashed or crossed column of ids, under a name that no other has."""
        for each in self.fields:
            hashed = each.source.indexer.hashed_columns(each.feature.category)
            for number, (category, indexer, spelling) in enumerate(hashed):
                yield f"{each.name}#{number + 1}", category, indexer, spelling

    @property
    def number_widths(self) -> list[int]:
        """How many of a batch's numbers each feature gives."""
        return [each.width for each in self.scalers] or [each.size for each in self.numbers]

    @property
    def null_flags(self) -> list[int]:
        """The places among a batch's numbers that only say whether a value was NULL."""
        ends = accumulate(each.width for each in self.scalers)
        return [end - 1 for end, each in zip(ends, self.scalers, strict=True) if each.flags_nulls]

    @property
    def indicator_width(self) -> int:
        return sum(each.indexer.size for each in self.indicators)

    def settle(self) -> None:
        """Rebuilds the path for single numbers. Call it after any change of the bins or the scales."""
        self.scalars = Scalars(self.numbers, self.scalers, self.single)
        self._others = [key for key in self.reads if key not in self.scalars.keys]

    def encode(self, columns: Columns, tally: Tally) -> Batch:
        parts = self.parts(columns, tally, self._others)
        batch = self.assemble(parts, len(columns[self.columns[0]]))
        self.scalars.fill(batch, columns, tally)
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
                values = self.scalers[key].scale(matrix) if self.scalers else _in_float32(matrix)
                parts[key] = Items(values)
            else:
                parts[key] = _indexes(key, columns, tally)
        return parts

    def assemble(self, parts: Parts, count: int) -> Batch:
        """The places of single values that `parts` lacks are left to be filled."""
        starts = list(accumulate(self.number_widths, initial=0))
        numbers = np.empty((count, starts[-1]), np.float32)
        for key in (key for key in parts if isinstance(key, int)):
            numbers[:, starts[key] : starts[key + 1]] = parts[key].values
        single = np.empty((count, len(self.single)), np.int32)
        if given := [self._single_places[key] for key in parts if key in self._single_places]:
            single[:, given] = np.array([parts[self.single[place]].values for place in given]).T
        return Batch(Indexes(single, *_pooled_ids(self.pooled, parts, count)), numbers)

    def indicator_cells(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indicators as a sparse matrix: each cell's example, column and value."""
        starts = np.cumsum([0, *(each.indexer.size for each in self.indicators)])
        ids = batch.ids.of_pooled([self.pooled.index(each) for each in self.indicators])
        examples = np.repeat(np.arange(len(batch.numbers)), ids.lengths.sum(axis=1))
        return examples, ids.items + starts[ids.item_fields()], ids.weights


def encode_all(encoder: Encoder, dataset: Dataset, tally: Tally) -> Iterator[Batch]:
    """The whole data set in order, encoded on several threads."""

    def encode(columns: Columns) -> tuple[Batch, Tally]:
        own = Tally()
        return encoder.encode(columns, own), own

    for batch, own in in_order(encode, dataset.batches(encoder.columns)):
        tally.add(own)
        yield batch


def _in_float32(matrix: np.ndarray) -> np.ndarray:
    largest = float(np.finfo(np.float32).max)
    return np.clip(matrix, -largest, largest)


def _indexes(each: Field, columns: Columns, tally: Tally) -> Items:
    indexer = each.source.indexer
    items = indexer.read(each.feature.category, columns)
    indexes = items.values
    tally.values[each.name] += len(indexes)
    tally.nulls[each.name] += int(np.count_nonzero(indexes == NULL))
    if indexer.first_shared < indexer.fixed:
        is_shared = (indexes >= indexer.first_shared) & (indexes < indexer.fixed)
        tally.unseen[each.name] += (count := int(np.count_nonzero(is_shared)))
        if count > np.count_nonzero(indexes) / 2 and each.name not in tally.strangers:
            category = each.feature.category
            values = indexer.values(category, columns[category.column]).values
            tally.strangers[each.name] = spelled_ids(
                plain(values.take(np.flatnonzero(is_shared)[:99]))
            )
    return _last_ids(items, indexes != NULL, each.length) if each.length else items


def _pooled_ids(
    fields: list[Field], parts: Parts, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lengths = np.empty((count, len(fields)), np.int32)
    if not fields:
        return lengths, np.zeros(0, np.int32), np.zeros(0, np.float32)
    for position, each in enumerate(fields):
        own = parts[each].lengths
        lengths[:, position] = 1 if own is None else own
    starts = (np.cumsum(lengths) - lengths.ravel()).reshape(lengths.shape)
    items = np.empty(lengths.sum(), np.int32)
    weights = np.empty(len(items), np.float32)
    for position, each in enumerate(fields):
        sizes = lengths[:, position]
        places = runs(starts[:, position], sizes)
        items[places] = parts[each].values
        weights[places] = _shares(
            "sum" if each.length else each.combiner, sizes, parts[each].weights
        )
    return lengths, items, weights


def _last_ids(items: Items, is_id: np.ndarray, length: int) -> Items:
    lengths = np.ones(len(is_id), np.int64) if items.lengths is None else items.lengths
    counts = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[is_id], minlength=len(lengths))
    kept = np.minimum(counts, length)
    places = np.flatnonzero(is_id)[runs(np.cumsum(counts) - kept, kept)]
    weights = None if items.weights is None else items.weights[places]
    return Items(items.values[places], kept, weights)


def _shares(combiner: str, lengths: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """As in TensorFlow: `mean` divides by the weights' sum, and `sqrtn` by their norm."""
    weights = np.ones(lengths.sum()) if weights is None else weights
    if combiner == "sum":
        return weights
    rows = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.bincount(rows, weights if combiner == "mean" else np.square(weights))
    divisors = (totals if combiner == "mean" else np.sqrt(totals))[rows]
    return np.divide(weights, divisors, out=np.zeros(len(rows)), where=divisors != 0)
