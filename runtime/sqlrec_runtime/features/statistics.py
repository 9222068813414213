"""The pass over the training rows that counts ids and finds quantiles."""

from functools import partial

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.table_kinds import require_memory
from sqlrec_runtime.features.buckets import quantile_boundaries
from sqlrec_runtime.features.categories import Columns, learned_bins, numbers_of, read_ids
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.numbers import Scaler, number_values
from sqlrec_runtime.features.vocabulary import IdCounter, Vocabulary
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.spec.columns import Category, Embedding, Indicator, Number

MAX_INDICATORS = 50_000
_SAMPLE_CELLS = 20_000_000
_SAMPLE_ROWS = (2_000, 100_000)
_BACKGROUND_ROWS = 32


def fit(
    encoder: Encoder,
    parts: list[tuple[Dataset, np.ndarray]],
    outputs: int,
    scaled: bool = True,
) -> pa.Table:
    """Learn vocabularies, bins and scales from these rows, which come in a random order.

    After a first run, only the vocabularies change. Returns typical values of each column, for
    explanations to compare with. Each column is shuffled alone, so no row is a real one.
    """
    encoder.run += 1
    inherited = encoder.run > 1
    counts, sampler = _Counts(encoder, inherited), _Sampler(encoder, scaled, inherited)
    sampled_share = sampler.rows / sum(len(rows) for _, rows in parts)
    meter = Meter("Counting", sum(dataset.rows for dataset, _ in parts))
    typical_rows, typical = parts[0][1][:_BACKGROUND_ROWS], []
    for dataset, rows in parts:
        is_training, is_sampled = np.zeros((2, dataset.rows), bool)
        is_training[rows] = True
        is_sampled[rows[: int(len(rows) * sampled_share) + 1]] = True
        start = 0
        for columns in dataset.batches(encoder.columns):
            end = start + len(columns[encoder.columns[0]])
            here = np.sort(typical_rows[(typical_rows >= start) & (typical_rows < end)])
            if dataset is parts[0][0] and len(here):
                typical.append(
                    pa.table({k: plain(v.take(here - start)) for k, v in columns.items()})
                )
            kept = is_training[start:end]
            if not kept.all():
                columns = {name: array.filter(kept) for name, array in columns.items()}
            counts.add(columns)
            sampler.add(columns, is_sampled[start:end][kept])
            meter.advance(end - start)
            start = end
    counts.admit()
    sampler.apply()
    _require_room(encoder, outputs)
    encoder.allocate()
    table, ranks = pa.concat_tables(typical), np.argsort(np.argsort(typical_rows))
    random = np.random.default_rng(0)
    return pa.table({k: table[k].take(random.permutation(ranks)) for k in table.column_names})


def _require_room(encoder: Encoder, outputs: int) -> None:
    owners = [each for layout in encoder.layouts for each in layout.owners]
    sizes = [(f.feature, f.indexer.size) for f in owners if isinstance(f.feature, Embedding)]
    require_memory(sizes, encoder.settings, outputs)
    width = sum(each.indexer.size for each in encoder.plain.fields)
    if width > MAX_INDICATORS and not encoder.settings.model_type.trees:
        widest = max(encoder.plain.fields, key=lambda each: each.indexer.size)
        raise Error(
            f"The INDICATOR columns come to {width:,} numbers in a row, and the limit is "
            f"{MAX_INDICATORS:,}. The widest is {widest.name}: use EMBEDDING for it."
        )


class _Counts:
    def __init__(self, encoder: Encoder, inherited: bool) -> None:
        self._run = encoder.run
        # An indicator's ids are inputs of the first layer, whose size a warm start cannot change.
        self._readers = [
            (each.source, each.feature.category)
            for each in encoder.fields
            if isinstance(each.feature.category, Category)
            and not (inherited and isinstance(each.feature, Indicator))
        ]
        self._counters = {owner: IdCounter() for owner, _ in self._readers}
        for _, vocabulary in encoder.vocabularies():
            vocabulary.forget_pending(encoder.run)

    def add(self, columns: Columns) -> None:
        list(in_order(partial(self._count, columns), self._counters))

    def admit(self) -> None:
        list(in_order(self._admit, self._counters))

    def _admit(self, each: Field) -> None:
        assert isinstance(each.indexer, Vocabulary)
        counter, self._counters[each] = self._counters[each], IdCounter()
        each.indexer.admit(counter.totals(), self._run)

    def _count(self, columns: Columns, each: Field) -> None:
        for category in (category for owner, category in self._readers if owner is each):
            with reading(category.column, columns[category.column], "one id in each row"):
                self._counters[each].add(read_ids(category, columns))
        if isinstance(each.indexer, Vocabulary) and each.indexer.bloom is not None:
            self._admit(each)  # Batch by batch, so that rare ids never gather in memory.


class _Sampler:
    """Keeps a bounded sample of each numeric column, and looks at every row for NULLs."""

    def __init__(self, encoder: Encoder, scaled: bool, inherited: bool) -> None:
        self._encoder = encoder
        fields = [] if inherited else encoder.fields
        self._bins = [pair for f in fields for pair in learned_bins(f.feature.category, f.indexer)]
        # Without their groups, so that features over the same values share one sample
        numbers = encoder.numbers if scaled and not inherited else []
        self._numbers = [Number(each.column, each.size, each.delimiter) for each in numbers]
        sources = [*self._numbers, *(numbers_of(bins) for bins, _ in self._bins)]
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
        for bins, buckets in self._bins:
            sample = np.concatenate(self._parts[numbers_of(bins)]).ravel()
            buckets.cut_at(quantile_boundaries(sample, bins.count or 0))
        self._encoder.scalers += [
            Scaler.fit(np.concatenate(self._parts[source]), source in self._with_nulls)
            for source in self._numbers
        ]
