"""Turns columns into indexes and scaled floats, the same way in training and in scoring.

It knows nothing of models, so one fitted encoder and its encoded rows can serve several fits.

A field is a categorical feature, whose indexer gives each value an integer index. Index 0 is NULL.
A single field has one index in each row, and a pooled field has a list of them. A sequence is a
pooled field that keeps its last ids in order, and an indicator is one that a model reads as
multi-hot numbers. statistics.py fits the encoder, and saving.py stores it.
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

_SAMPLED_UNSEEN_IDS = 99  # How many of a field's unseen ids are kept, to explain them in a warning

# Each feature's encoding. The key is a field, or the position of a number in `Encoder.numbers`.
Parts = dict[Field | int, Items]


class Encoder:
    """Encodes batches of columns for a list of features.

    `options_of` says how a column's ids are counted, and how many indexes its rare ids share.
    """

    def __init__(
        self, features: list[Feature], options_of: Callable[[Categorical], EmbeddingOptions]
    ) -> None:
        self.features = features
        self.columns = columns_of(features)
        self.numbers = [feature for feature in features if isinstance(feature, Number)]
        categoricals: list[Categorical] = [
            feature for feature in features if isinstance(feature, Categorical)
        ]
        self.fields = new_fields(categoricals, options_of)
        # `single` and `pooled` give the order of the fields in a batch. Sequences come last.
        self.single = [field for field in self.fields if not field.is_pooled]
        self._single_places: dict[Field | int, int] = {
            field: place for place, field in enumerate(self.single)
        }
        pooled = [field for field in self.fields if field.is_pooled]
        self.pooled = sorted(pooled, key=lambda field: bool(field.length))
        self.indicators = [field for field in self.pooled if isinstance(field.feature, Indicator)]
        # The version of the rule for equal ids. A stored model and its warm starts keep their own.
        self.id_rule = ID_RULE
        self.run = 0  # The number of trainings and online slices so far, warm starts included
        # One for each number. Without them, numbers are not scaled.
        self.scalers: list[Scaler] = []
        # The columns that each feature reads, under the keys of `Parts`
        self.reads: dict[Field | int, list[str]] = {
            field: columns_of([field.feature]) for field in self.fields
        }
        self.reads |= {index: [number.column] for index, number in enumerate(self.numbers)}

    def with_features(
        self, features: list[Feature], options_of: Callable[[Categorical], EmbeddingOptions]
    ) -> "Encoder":
        """Returns an encoder with the same ids, bins and scales, for features with other dims."""
        encoder = Encoder(features, options_of)
        for new, old in zip(encoder.fields, self.fields, strict=True):
            new.indexer = old.indexer
        encoder.run = self.run
        encoder.scalers = self.scalers
        encoder.id_rule = self.id_rule
        encoder.rebuild_scalars()
        return encoder

    def vocabularies(self) -> list[tuple[Field, Vocabulary]]:
        """Returns each vocabulary once, with the field that owns it."""
        owners = (field for field in self.fields if field.owner is None)
        return [(field, field.indexer) for field in owners if isinstance(field.indexer, Vocabulary)]

    def hashed_columns(self) -> Iterator[tuple[str, Ids, Indexer, HashedSpelling]]:
        """Yields each hashed or crossed column of ids, under a unique name."""
        for field in self.fields:
            hashed = field.source.indexer.hashed_columns(field.feature.category)
            for number, (category, indexer, spelling) in enumerate(hashed):
                yield f"{field.name}#{number + 1}", category, indexer, spelling

    @property
    def number_widths(self) -> list[int]:
        """How many of a batch's numbers each feature gives."""
        return [each.width for each in self.scalers] or [each.size for each in self.numbers]

    @property
    def null_flags(self) -> list[int]:
        """The positions among a batch's numbers that only say whether a value was NULL."""
        ends = accumulate(scaler.width for scaler in self.scalers)
        return [
            end - 1 for end, scaler in zip(ends, self.scalers, strict=True) if scaler.flags_nulls
        ]

    @property
    def indicator_width(self) -> int:
        """The number of multi-hot columns of all indicators together."""
        return sum(each.indexer.size for each in self.indicators)

    def rebuild_scalars(self) -> None:
        """Rebuilds the fast path for single numbers. Call it after changing bins or scales."""
        self.scalars = Scalars(self.numbers, self.scalers, self.single)
        self._non_scalar_keys = [key for key in self.reads if key not in self.scalars.keys]

    def encode(self, columns: Columns, tally: Tally) -> Batch:
        """Encodes a batch of columns, and adds its NULLs and unseen ids to `tally`."""
        parts = self.parts(columns, tally, self._non_scalar_keys)
        batch = self.assemble(parts, len(columns[self.columns[0]]))
        self.scalars.fill(batch, columns, tally)
        return batch

    def readers_of(self, column: str) -> list[Field | int]:
        """Returns the keys of the features that read this column."""
        return [key for key, names in self.reads.items() if column in names]

    def parts(
        self, columns: Columns, tally: Tally, keys: Collection[Field | int] | None = None
    ) -> Parts:
        """Encodes the features with these `keys`, by default all, each by itself."""
        parts: Parts = {}
        for key in self.reads if keys is None else keys:
            if isinstance(key, int):
                matrix = number_values(self.numbers[key], columns)
                tally.nulls[key] += int(np.isnan(matrix).all(axis=1).sum())
                values = self.scalers[key].scale(matrix) if self.scalers else _in_float32(matrix)
                parts[key] = Items(values)
            else:
                parts[key] = _indexes(key, columns, tally)
        return parts

    def assemble(self, parts: Parts, count: int) -> Batch:
        """Joins encoded features into a batch of `count` rows.

        Numbers and single fields that `parts` lacks stay uninitialized, for the caller to fill.
        """
        starts = list(accumulate(self.number_widths, initial=0))
        numbers = np.empty((count, starts[-1]), np.float32)
        for key in parts:
            if isinstance(key, int):
                numbers[:, starts[key] : starts[key + 1]] = parts[key].values
        single = np.empty((count, len(self.single)), np.int32)
        places = [self._single_places[key] for key in parts if key in self._single_places]
        if places:
            single[:, places] = np.array([parts[self.single[place]].values for place in places]).T
        return Batch(Indexes(single, *_pooled_ids(self.pooled, parts, count)), numbers)

    def indicator_cells(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the indicators as a sparse matrix: each entry's example, column and value."""
        starts = np.cumsum([0, *(each.indexer.size for each in self.indicators)])
        ids = batch.ids.of_pooled([self.pooled.index(each) for each in self.indicators])
        examples = np.repeat(np.arange(len(batch.numbers)), ids.lengths.sum(axis=1))
        return examples, ids.items + starts[ids.item_fields()], ids.weights


def encode_all(encoder: Encoder, dataset: Dataset, tally: Tally) -> Iterator[Batch]:
    """Yields the whole data set in order, encoded on several threads."""

    def encode(columns: Columns) -> tuple[Batch, Tally]:
        batch_tally = Tally()
        return encoder.encode(columns, batch_tally), batch_tally

    for batch, batch_tally in in_order(encode, dataset.batches(encoder.columns)):
        tally.add(batch_tally)
        yield batch


def _in_float32(matrix: np.ndarray) -> np.ndarray:
    largest = float(np.finfo(np.float32).max)
    return np.clip(matrix, -largest, largest)


def _indexes(field: Field, columns: Columns, tally: Tally) -> Items:
    """Returns a field's indexes, and counts its NULLs and unseen ids in `tally`."""
    indexer = field.source.indexer
    items = indexer.read(field.feature.category, columns)
    indexes = items.values
    tally.values[field.name] += len(indexes)
    tally.nulls[field.name] += int(np.count_nonzero(indexes == NULL))
    if indexer.first_shared < indexer.fixed:
        is_shared = (indexes >= indexer.first_shared) & (indexes < indexer.fixed)
        unseen_count = int(np.count_nonzero(is_shared))
        tally.unseen[field.name] += unseen_count
        is_mostly_unseen = unseen_count > np.count_nonzero(indexes) / 2  # NULLs do not count.
        if is_mostly_unseen and field.name not in tally.strangers:
            category = field.feature.category
            values = indexer.values(category, columns[category.column]).values
            sample = values.take(np.flatnonzero(is_shared)[:_SAMPLED_UNSEEN_IDS])
            tally.strangers[field.name] = spelled_ids(plain(sample))
    return _last_ids(items, indexes != NULL, field.length) if field.length else items


def _pooled_ids(
    fields: list[Field], parts: Parts, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Interleaves the pooled fields row by row, into the lengths, items and weights of `Indexes`."""
    lengths = np.empty((count, len(fields)), np.int32)
    if not fields:
        return lengths, np.zeros(0, np.int32), np.zeros(0, np.float32)
    for position, field in enumerate(fields):
        field_lengths = parts[field].lengths
        lengths[:, position] = 1 if field_lengths is None else field_lengths
    starts = (np.cumsum(lengths) - lengths.ravel()).reshape(lengths.shape)
    items = np.empty(lengths.sum(), np.int32)
    weights = np.empty(len(items), np.float32)
    for position, field in enumerate(fields):
        sizes = lengths[:, position]
        places = runs(starts[:, position], sizes)
        items[places] = parts[field].values
        combiner = "sum" if field.length else field.combiner  # The network pools a sequence itself.
        weights[places] = _shares(combiner, sizes, parts[field].weights)
    return lengths, items, weights


def _last_ids(items: Items, is_id: np.ndarray, length: int) -> Items:
    """Keeps the last `length` items of each row, among those for which `is_id` is true."""
    lengths = np.ones(len(is_id), np.int64) if items.lengths is None else items.lengths
    counts = np.bincount(np.repeat(np.arange(len(lengths)), lengths)[is_id], minlength=len(lengths))
    kept_counts = np.minimum(counts, length)
    places = np.flatnonzero(is_id)[runs(np.cumsum(counts) - kept_counts, kept_counts)]
    weights = None if items.weights is None else items.weights[places]
    return Items(items.values[places], kept_counts, weights)


def _shares(combiner: str, lengths: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Returns each item's weight in its row's sum, with the combiner applied.

    As in TensorFlow, `mean` divides by the weights' sum, and `sqrtn` by their norm.
    """
    weights = np.ones(lengths.sum()) if weights is None else weights
    if combiner == "sum":
        return weights
    rows = np.repeat(np.arange(len(lengths)), lengths)
    totals = np.bincount(rows, weights if combiner == "mean" else np.square(weights))
    divisors = (totals if combiner == "mean" else np.sqrt(totals))[rows]
    return np.divide(weights, divisors, out=np.zeros(len(rows)), where=divisors != 0)
