"""Fits an encoder, in one pass over the training rows that counts ids and samples numbers.

The counts decide which ids a vocabulary admits, that is, gives an index of their own. The sample
gives the bins' boundaries and the numbers' scales. A run is one training or one online slice. A run
after the first inherits its encoder from the one before.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import holds_text
from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.kinds.base import Columns, Indexer
from sqlrec_runtime.features.kinds.crossed import learned_bins
from sqlrec_runtime.features.kinds.numbers import Scaler, number_values
from sqlrec_runtime.features.kinds.vocabulary import IdCounter, Vocabulary, joined_totals
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.spec.columns import Category, Ids, Indicator, Number

_SAMPLE_CELLS = 20_000_000  # The sampled numbers of all columns together
_SAMPLE_ROWS = (2_000, 100_000)  # The least and the most sampled rows
_BACKGROUND_ROWS = 32  # How many typical values of each column `fit` returns


def fit(
    encoder: Encoder,
    parts: list[tuple[Dataset, np.ndarray]],
    scaled: bool = True,
) -> pa.Table:
    """Learns vocabularies, bins and scales. Each part is a data set with its shuffled training rows.

    After a first run, only the vocabularies change. Returns typical values of each column, for
    explanations to compare with. Each column is shuffled alone, to break up the real rows.
    """
    encoder.run += 1
    inherited = encoder.run > 1
    counts = _Counts(encoder, inherited)
    sampler = _Sampler(encoder, scaled, inherited)
    sampled_share = sampler.rows / sum(len(rows) for _, rows in parts)
    meter = Meter("Counting", sum(dataset.rows for dataset, _ in parts))
    typical_rows = parts[0][1][:_BACKGROUND_ROWS]
    typical = []
    for dataset, rows in parts:
        is_training, is_sampled = np.zeros((2, dataset.rows), bool)
        is_training[rows] = True
        is_sampled[rows[: int(len(rows) * sampled_share) + 1]] = True
        start = 0
        for columns in dataset.batches(encoder.columns):
            end = start + len(columns[encoder.columns[0]])
            typical_here = np.sort(typical_rows[(typical_rows >= start) & (typical_rows < end)])
            if dataset is parts[0][0] and len(typical_here):
                places = typical_here - start
                typical.append(
                    pa.table({name: plain(array.take(places)) for name, array in columns.items()})
                )
            is_kept = is_training[start:end]
            if not is_kept.all():
                columns = {name: array.filter(is_kept) for name, array in columns.items()}
            counts.add(columns)
            sampler.add(columns, is_sampled[start:end][is_kept])
            meter.advance(end - start)
            start = end
    counts.admit()
    datasets = [dataset for dataset, _ in parts]
    for _, category, indexer, spelling in encoder.hashed_columns():
        spelling.learn(partial(_text_ids, datasets, category, indexer))
    sampler.apply()
    encoder.rebuild_scalars()
    table = pa.concat_tables(typical)
    # `table` is in the data set's order. The ranks restore the shuffled order of `typical_rows`.
    ranks = np.argsort(np.argsort(typical_rows))
    random = np.random.default_rng(0)
    return pa.table(
        {name: table[name].take(random.permutation(ranks)) for name in table.column_names}
    )


def _text_ids(datasets: list[Dataset], category: Ids, indexer: Indexer) -> Iterator[pa.Array]:
    """Yields a column's ids batch by batch, if they are text.

    Only text can spell one value in several ways.
    """
    for dataset in datasets:
        for columns in dataset.batches([category.column]):
            array = columns[category.column]
            with reading(category.column, array, indexer.expected(category)):
                ids: pa.Array = indexer.values(category, array).values
            if pa.types.is_primitive(ids.type) or pa.types.is_nested(ids.type):
                break
            yield ids


class _Counts:
    """Counts the ids of each vocabulary, and then has it admit those that are common enough."""

    def __init__(self, encoder: Encoder, inherited: bool) -> None:
        self._run = encoder.run
        # Each counted column, with the field that owns its vocabulary.
        # An indicator's ids are inputs of the first layer, whose size a warm start cannot change.
        self._readers = [
            (field.source, field.feature.category)
            for field in encoder.fields
            if isinstance(field.feature.category, Category)
            and not (inherited and isinstance(field.feature, Indicator))
        ]
        # Each vocabulary's counts, by whether the ids came as text
        self._counters: dict[Field, dict[bool, IdCounter]] = {
            owner: {} for owner, _ in self._readers
        }
        for _, vocabulary in encoder.vocabularies():
            vocabulary.forget_pending(encoder.run)

    def add(self, columns: Columns) -> None:
        list(in_order(partial(self._count, columns), self._counters))

    def admit(self) -> None:
        list(in_order(self._admit, self._counters))

    def _admit(self, field: Field) -> None:
        assert isinstance(field.indexer, Vocabulary)
        totals = {is_text: counter.totals() for is_text, counter in self._counters[field].items()}
        self._counters[field] = {}
        if len(totals) == 2:  # A text column and a typed one share this vocabulary.
            totals = {True: joined_totals(totals[True], totals[False])}
        for is_text, counts in totals.items():
            field.indexer.admit(counts, self._run, is_typed=not is_text)

    def _count(self, columns: Columns, field: Field) -> None:
        for owner, category in self._readers:
            if owner is not field:
                continue
            array = columns[category.column]
            with reading(category.column, array, field.indexer.expected(category)):
                ids = field.indexer.values(category, array).values
                empty_counter = IdCounter(field.indexer.spell)
                self._counters[field].setdefault(holds_text(ids), empty_counter).add(ids)
        if isinstance(field.indexer, Vocabulary) and field.indexer.bloom is not None:
            self._admit(field)  # Batch by batch, so that rare ids never gather in memory.


class _Sampler:
    """Keeps a bounded sample of each numeric column, and looks at every row for NULLs."""

    def __init__(self, encoder: Encoder, scaled: bool, inherited: bool) -> None:
        self._encoder = encoder
        fields = [] if inherited else encoder.fields
        self._bins = [bins for each in fields for bins in learned_bins(each.indexer)]
        # The numbers are copied without their groups, so features of one column share a sample.
        numbers = encoder.numbers if scaled and not inherited else []
        self._numbers = [Number(each.column, each.size, each.delimiter) for each in numbers]
        sources = [*self._numbers, *(bins.source for bins in self._bins)]
        self._parts: dict[Number, list[np.ndarray]] = {source: [] for source in sources}
        self._with_nulls: set[Number] = set()
        width = sum(source.size for source in self._parts)
        self.rows = int(np.clip(_SAMPLE_CELLS // max(width, 1), *_SAMPLE_ROWS))

    def add(self, columns: Columns, sampled: np.ndarray) -> None:
        for source, parts in self._parts.items():
            matrix = number_values(source, columns)
            parts.append(matrix[sampled])
            if np.isnan(matrix).any():
                self._with_nulls.add(source)

    def apply(self) -> None:
        """Sets the encoder's bin boundaries and scalers from the sample."""
        for bins in self._bins:
            bins.learn(np.concatenate(self._parts[bins.source]).ravel())
        self._encoder.scalers += [
            Scaler.fit(np.concatenate(self._parts[source]), source in self._with_nulls)
            for source in self._numbers
        ]
