"""The pass over the training rows that counts ids and finds quantiles."""

from functools import partial

import numpy as np

from sqlrec_runtime.features.buckets import NumberBuckets, quantile_boundaries
from sqlrec_runtime.features.dataset import Dataset
from sqlrec_runtime.features.encoder import (
    Columns,
    Encoder,
    expected_values,
    field_values,
    number_values,
)
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.numbers import Scaler
from sqlrec_runtime.features.parallel import in_order
from sqlrec_runtime.features.values import reading
from sqlrec_runtime.features.vocabulary import IdCounter, Vocabulary
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.spec.columns import Bins, Number
from sqlrec_runtime.spec.settings import TrainSettings
from sqlrec_runtime.spec.tables import require_memory

_SAMPLE_CELLS = 20_000_000
_SAMPLE_ROWS = (2_000, 100_000)


def fit(
    encoder: Encoder, parts: list[tuple[Dataset, np.ndarray]], settings: TrainSettings, outputs: int
) -> None:
    """Learn vocabularies, bins and scales from these rows, which come in a random order."""
    counts, sampler = _Counts(encoder), _Sampler(encoder)
    sampled_share = sampler.rows / sum(len(rows) for _, rows in parts)
    meter = Meter("Counting", sum(dataset.rows for dataset, _ in parts))
    for dataset, rows in parts:
        is_training, is_sampled = np.zeros((2, dataset.rows), bool)
        is_training[rows] = True
        is_sampled[rows[: int(len(rows) * sampled_share) + 1]] = True
        start = 0
        for columns in dataset.batches(encoder.columns):
            end = start + len(columns[encoder.columns[0]])
            kept = is_training[start:end]
            if not kept.all():
                columns = {name: array.filter(kept) for name, array in columns.items()}
            counts.add(columns)
            sampler.add(columns, is_sampled[start:end][kept])
            meter.advance(end - start)
            start = end
    counts.admit(settings)
    sampler.apply()

    sizes = {index: each.indexer.size for index, each in enumerate(encoder.fields)}
    require_memory([each.feature for each in encoder.fields], sizes, settings, outputs)
    for layout in encoder.layouts:
        layout.allocate()


class _Counts:
    def __init__(self, encoder: Encoder) -> None:
        self._vocabularies = {
            each: each.indexer for each in encoder.fields if isinstance(each.indexer, Vocabulary)
        }
        self._counters = {each: IdCounter() for each in self._vocabularies}

    def add(self, columns: Columns) -> None:
        list(in_order(partial(self._count, columns), self._counters))

    def admit(self, settings: TrainSettings) -> None:
        def admit_to(each: Field) -> None:
            min_count = settings.for_column(each.feature).min_count
            self._vocabularies[each].admit(self._counters.pop(each).totals(), min_count)

        list(in_order(admit_to, self._vocabularies))

    def _count(self, columns: Columns, each: Field) -> None:
        column = each.feature.column
        with reading(column, columns[column], expected_values(each.feature)):
            self._counters[each].add(field_values(each.feature, columns)[0])


class _Sampler:
    """Keeps a bounded sample of each numeric column, and looks at every row for NULLs."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._bins = {
            each: each.feature.category
            for each in encoder.fields
            if isinstance(each.feature.category, Bins)
        }
        # Without their groups, so that features over the same values share one sample
        self._numbers = [Number(n.column, n.size, n.delimiter) for n in encoder.numbers]
        sources = [*self._numbers, *(Number(bins.column) for bins in self._bins.values())]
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
        for each, bins in self._bins.items():
            sample = np.concatenate(self._parts[Number(bins.column)])[:, 0]
            each.indexer = NumberBuckets(quantile_boundaries(sample, bins.count))
        self._encoder.scalers = [
            Scaler.fit(np.concatenate(self._parts[source]), source in self._with_nulls)
            for source in self._numbers
        ]
