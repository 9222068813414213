"""Turns columns into table row numbers and scaled floats, the same way in training and scoring."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.encoded import Batch, TableIds, runs
from sqlrec_runtime.features.fields import Field, TableLayout, lay_out
from sqlrec_runtime.features.numbers import Scaler, read_matrix
from sqlrec_runtime.features.parallel import in_order
from sqlrec_runtime.features.values import flatten, reading
from sqlrec_runtime.features.vocabulary import NULL, RARE, Vocabulary
from sqlrec_runtime.spec.columns import (
    Bins,
    Calendar,
    Category,
    Embedding,
    Feature,
    Hashed,
    Number,
    columns_of,
)
from sqlrec_runtime.spec.settings import TrainSettings

Columns = Mapping[str, pa.Array]


@dataclass
class Tally:
    """What encoding met, by feature: fields by name and numbers by their index."""

    nulls: Counter[str | int] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)


class Encoder:
    def __init__(self, features: list[Feature], settings: TrainSettings, outputs: int) -> None:
        self.features = features
        self.columns = columns_of(features)
        self.numbers = [feature for feature in features if isinstance(feature, Number)]
        embeddings = [feature for feature in features if isinstance(feature, Embedding)]
        self.fields, self.layouts = lay_out(embeddings, settings, outputs)
        self.scalers: list[Scaler] = []

    def encode(self, columns: Columns, tally: Tally) -> Batch:
        count = len(columns[self.columns[0]])
        tables = [self._table_ids(layout, columns, count, tally) for layout in self.layouts]
        blocks = [np.zeros((count, 0), np.float32)]
        for index, (feature, scaler) in enumerate(zip(self.numbers, self.scalers, strict=True)):
            matrix = number_values(feature, columns)
            tally.nulls[index] += int(np.isnan(matrix).all(axis=1).sum())
            blocks.append(scaler.scale(matrix))
        return Batch(tables, np.concatenate(blocks, axis=1, dtype=np.float32))

    def _table_ids(
        self, layout: TableLayout, columns: Columns, count: int, tally: Tally
    ) -> TableIds:
        single = np.empty((len(layout.single), count), np.int32)
        for position, each in enumerate(layout.single):
            single[position] = _rows(each, columns, tally)[0]
        pooled = [_rows(each, columns, tally) for each in layout.pooled]
        lengths = np.empty((count, len(pooled)), np.int32)
        for position, (_, field_lengths) in enumerate(pooled):
            lengths[:, position] = field_lengths
        starts = (np.cumsum(lengths) - lengths.ravel()).reshape(lengths.shape)
        items = np.empty(lengths.sum(), np.int32)
        weights = np.empty(len(items), np.float32)
        for position, (each, (rows, sizes)) in enumerate(zip(layout.pooled, pooled, strict=True)):
            places = runs(starts[:, position], lengths[:, position])
            items[places] = rows
            weights[places] = _pooling_weights(each.feature.combiner, sizes)
        return TableIds(np.ascontiguousarray(single.T), lengths, items, weights)


def number_values(feature: Number, columns: Columns) -> np.ndarray:
    with reading(feature.column, columns[feature.column], "numbers"):
        return read_matrix(feature, columns[feature.column])


def field_values(feature: Embedding, columns: Columns) -> tuple[pa.Array, np.ndarray]:
    """A field's values, and for a pooled one how many of them each row has."""
    category, array = feature.category, columns[feature.column]
    if isinstance(category, Category | Hashed) and category.pooled:
        return flatten(array, category.delimiter)
    return array, np.zeros(0, np.int64)


def expected_values(feature: Embedding) -> str:
    if isinstance(feature.category, Bins):
        return "numbers"
    if isinstance(feature.category, Calendar):
        return "dates or times"
    return "lists of ids" if feature.pooled else "one id in each row"


def _rows(each: Field, columns: Columns, tally: Tally) -> tuple[np.ndarray, np.ndarray]:
    column = each.feature.column
    with reading(column, columns[column], expected_values(each.feature)):
        values, lengths = field_values(each.feature, columns)
        indexes = each.indexer.index(values)
    tally.nulls[each.name] += int(np.count_nonzero(indexes == NULL))
    if isinstance(each.indexer, Vocabulary):
        tally.unseen[each.name] += int(np.count_nonzero(indexes == RARE))
    return each.rows[indexes], lengths


def _pooling_weights(combiner: str, lengths: np.ndarray) -> np.ndarray:
    power = {"sum": 0.0, "sqrtn": -0.5, "mean": -1.0}[combiner]
    return np.repeat(np.maximum(lengths, 1) ** power, lengths)


def encode_all(encoder: Encoder, dataset: Dataset, tally: Tally) -> Iterator[Batch]:
    """The whole data set in order, encoded on several threads."""

    def encode(columns: Columns) -> tuple[Batch, Tally]:
        own = Tally()
        return encoder.encode(columns, own), own

    for batch, own in in_order(encode, dataset.batches(encoder.columns)):
        tally.nulls.update(own.nulls)
        tally.unseen.update(own.unseen)
        yield batch
