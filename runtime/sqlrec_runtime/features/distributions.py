"""Histograms of a model's columns at training time, against which later rows are checked for drift.

`describe` builds a `Distribution` for each column. Monitoring then sorts new rows into the same
bins. An id is common if it has a bin to itself, small if the model knows it but it shares the bin
OTHER, and unseen if the model does not know it.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from sqlrec_runtime.data.ids import canonical_ids, distinct_ids, written_ids
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.second_try import SecondTry
from sqlrec_runtime.data.values import floats, plain, read_matrix, reading
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.kinds.bins import quantile_boundaries
from sqlrec_runtime.features.kinds.vocabulary import Vocabulary
from sqlrec_runtime.features.small_ids import LEAST_NEW_SHARE, SmallIds
from sqlrec_runtime.features.turnover import Timeline
from sqlrec_runtime.spec.columns import Bins, Feature, Ids, Number

_NUMBER_BINS = 10  # The most quantile bins of a numeric column
COMMON_SHARE = 0.01  # An id with at least this share of the rows has a bin to itself.
_PASSING_SHARE = 0.02  # Ids with a smaller share of the rows may come and go, as customers do.
_MOST_LATE_IDS = 5000  # At most this many ids are sampled to estimate the share of new ones.
_VALUES_PER_BIN = 8  # A column with few values gets fewer bins, so that each holds about this many.
OTHER, UNSEEN, NULL = -3, -2, -1  # The last three bins of every histogram, counted from its end

# Takes a column's name and some ids. Returns for each id how many of its occurrences in training
# would have to go for the model not to know it, so 0 means unseen. None if the model cannot tell.
Spare = Callable[[str, pa.Array], np.ndarray | None]


class Values(NamedTuple):
    """A column's numbers or ids, each with its row. A list gives several, and NULL gives one."""

    values: np.ndarray | pa.Array
    rows: np.ndarray


class Distribution(BaseModel):
    """The histogram of one column, which is stored with a model as JSON.

    `counts` has a bin for each interval between `edges` or for each of the common `ids`, and then
    OTHER, UNSEEN and NULL. The kind "presence" only tells NULL from any other value.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Literal["numbers", "ids", "presence"]
    edges: list[float] = []
    ids: list[str] = []
    counts: list[float] = []
    # Models of format 2 stored none of the following.
    as_written: bool = False  # Otherwise, `ids` are canonical forms.
    small_ids: SmallIds | None = None  # A finer histogram of the ids in the bin OTHER
    new_share: float | None = None  # The share of the latest rows' ids that no earlier row had

    @classmethod
    def of(
        cls,
        values: np.ndarray | pa.Array,
        spare: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> "Distribution":
        """Builds the histogram of numbers (a NumPy array) or of ids (an Arrow array).

        The other arrays have an entry for each value: `spare` as `Spare` gives it, how much the
        value counts, and when it occurred.
        """
        if isinstance(values, np.ndarray):
            empty = cls(kind="numbers", edges=_edges(values))
            return empty.counted(empty.bins(values, spare=None), weights)
        codes, ids = distinct_ids(values, written_ids)
        ids = ids.dictionary_encode()
        totals = np.bincount(
            ids.indices.fill_null(-1).to_numpy()[codes] + 1, weights, len(ids.dictionary) + 1
        )
        is_common = totals[1:] >= max(COMMON_SHARE * totals.sum(), 2)
        common = sorted(ids.dictionary.filter(is_common).to_pylist())
        empty = cls(kind="ids", ids=common, as_written=True)
        # As in Good and Turing's estimate, each id counts as it would have without its own row.
        bins = empty.bins(values, None if spare is None else spare - 1)
        is_small = bins == empty.size + OTHER
        small_ids = SmallIds.of(
            values.filter(is_small),
            None if weights is None else weights[is_small],
            None if times is None else times[is_small],
        )
        return empty.counted(bins, weights).model_copy(update={"small_ids": small_ids})

    @property
    def usual_new_share(self) -> float:
        """The largest share of unseen ids that is still ordinary, and not drift.

        It is measured if the training rows had a time. Otherwise it is estimated from how often
        each id occurred.
        """
        if self.new_share is not None:
            return self.new_share
        shares = np.array(self.counts[:NULL]) / max(sum(self.counts[:NULL]), 1)
        common_shares = shares[: len(self.ids)]
        met_once = shares[-1]  # In training, the bin UNSEEN holds the barely known ids.
        passing = 1 - met_once - common_shares[common_shares >= _PASSING_SHARE].sum()
        rate = self.small_ids.new_share if self.small_ids else LEAST_NEW_SHARE
        return float(met_once + passing * rate)

    @property
    def size(self) -> int:
        """The number of bins, including OTHER, UNSEEN and NULL."""
        return 3 + (len(self.edges) + 1 if self.kind == "numbers" else len(self.ids))

    def counted(self, bins: np.ndarray, weights: np.ndarray | None = None) -> "Distribution":
        """Returns a copy whose `counts` are those of these bin numbers."""
        return self.model_copy(update={"counts": np.bincount(bins, weights, self.size).tolist()})

    def bins(self, values: np.ndarray | pa.Array, spare: np.ndarray | None) -> np.ndarray:
        """Returns each value's bin, from 0. Without `spare`, no id counts as unseen."""
        if isinstance(values, np.ndarray):
            bins = np.searchsorted(self.edges, values, "right")
            known_bins = bins if self.kind == "numbers" else OTHER
            return np.where(np.isnan(values), NULL, known_bins) % self.size
        codes, ids = distinct_ids(values, written_ids if self.as_written else canonical_ids)
        common = pa.array(self.ids, ids.type)
        places = pc.index_in(ids, common)
        if self.as_written:
            places = pc.coalesce(places, pc.index_in(SecondTry(common).respelled(ids), common))
        bins = places.fill_null(OTHER).to_numpy()
        bins = np.where(ids.is_null().to_numpy(zero_copy_only=False), NULL, bins)[codes]
        if spare is not None:
            bins[(bins == OTHER) & (spare <= 0)] = UNSEEN
        return bins % self.size


def sources_of(features: Sequence[Feature]) -> dict[str, Number | Ids | None]:
    """Returns how each column is read: as numbers, as ids, or (None) only for its NULLs.

    Dates move on by nature, so only their NULLs are watched. If features read a column both as
    numbers and as ids, it counts as numbers.
    """
    sources: dict[str, Number | Ids | None] = {}
    for feature in features:
        source = feature if isinstance(feature, Number) else feature.category
        for part in getattr(source, "parts", [source]):  # A cross has a part for each column.
            if isinstance(sources.get(part.column), Number):
                continue
            if isinstance(part, Bins):
                sources[part.column] = Number(part.column, part.size, part.delimiter)
            elif isinstance(part, Number | Ids):
                sources[part.column] = part
            else:
                sources.setdefault(part.column, None)
    return sources


def values_of(column: str, source: Number | Ids | None, array: pa.Array) -> Values:
    """Reads the values to count from a column. A vector is represented by its Euclidean norm."""
    array = plain(array)
    rows = np.arange(len(array))
    if source is None:
        return Values(
            np.where(array.is_null(nan_is_null=True).to_numpy(zero_copy_only=False), np.nan, 0),
            rows,
        )
    if isinstance(source, Number):
        with reading(column, array, "numbers"):
            if source.size == 1 and not pa.types.is_nested(array.type):
                return Values(floats(array), rows)
            matrix = read_matrix(source, array)
        return Values(matrix[:, 0] if source.size == 1 else np.hypot.reduce(matrix, axis=1), rows)
    if not source.pooled:
        with reading(column, array, "one id in each row"):
            distinct_ids(array[:1])  # This raises if the column's type cannot hold single ids.
        return Values(array, rows)
    with reading(column, array, "lists of ids"):
        items, lengths, _ = weighted_items(array, source)
    return Values(items, np.repeat(rows, lengths))


def describe(
    features: Sequence[Feature], rows: pa.Table, spare: Spare, timeline: Timeline | None = None
) -> dict[str, Distribution]:
    """Builds the histogram of each column from `rows`, a sample of the training rows."""
    sources = sources_of(features)
    id_sources = {column: each for column, each in sources.items() if isinstance(each, Ids)}
    new_shares = _new_shares(id_sources, rows, timeline) if timeline else {}
    distributions = {}
    for column, source in sources.items():
        values, value_rows = values_of(column, source, rows[column])
        if source is None:
            distributions[column] = presence(values)
        elif isinstance(source, Number):
            distributions[column] = Distribution.of(values)
        else:
            times = timeline.times[value_rows] if timeline else None
            of_ids = Distribution.of(values, spare(column, values), times=times)
            distributions[column] = of_ids.model_copy(update={"new_share": new_shares.get(column)})
    return distributions


def _new_shares(sources: dict[str, Ids], rows: pa.Table, timeline: Timeline) -> dict[str, float]:
    """Returns for each column the share of the late rows' ids that no early row has."""

    def ids_in(column: str, array: pa.Array) -> pa.Array:
        return values_of(column, sources[column], array).values

    def without(ids: pa.Array, known: pa.Array) -> pa.Array:
        # In two steps, only the few `ids` go into a hash table, and never all of `known`.
        met = known.filter(pc.is_in(known, ids))
        return ids.filter(pc.invert(pc.is_in(ids, met)))

    is_late = timeline.times > timeline.cut
    late_counts = {}
    new_ids = {}
    for column in sources:
        late = ids_in(column, rows[column].filter(is_late)).drop_null()
        if len(late):
            late = late.take(np.random.default_rng(0).permutation(len(late))[:_MOST_LATE_IDS])
            late_counts[column] = len(late)
            new_ids[column] = without(late, ids_in(column, rows[column].filter(~is_late)))
    # An id that the sample's early rows lack may still be in an early row outside the sample.
    undecided = [column for column, ids in new_ids.items() if len(ids)]
    if undecided:
        for batch in timeline.early_rows(undecided):
            for column in undecided:
                new_ids[column] = without(new_ids[column], ids_in(column, batch[column]))
    return {column: len(new_ids[column]) / count for column, count in late_counts.items()}


def presence(values: np.ndarray) -> Distribution:
    """Builds a histogram that only counts how many values are NULL, given here as NaN."""
    empty = Distribution(kind="presence")
    return empty.counted(empty.bins(values, spare=None))


def spare_of(encoder: Encoder) -> Spare:
    """Returns the `Spare` function that answers from this encoder's vocabularies."""
    indexers = {
        field.feature.column: field.source.indexer
        for field in encoder.fields
        if isinstance(field.feature.category, Ids)
    }

    def spare(column: str, ids: pa.Array) -> np.ndarray | None:
        indexer = indexers.get(column)
        # An indexer with no shared index, such as a hashing one, cannot tell that an id is unseen.
        if indexer is None or indexer.first_shared == indexer.fixed:
            return None
        indexes = indexer.index(ids)
        spare_counts = np.full(len(ids), 2)  # Without a count, an id stays known if one row goes.
        if isinstance(indexer, Vocabulary):
            is_admitted = indexes >= indexer.fixed
            counts = indexer.admitted.counts[indexes[is_admitted] - indexer.fixed]
            spare_counts[is_admitted] = np.maximum(
                counts - max(indexer.options.min_count, 1) + 1, 1
            )
        is_unseen = (indexes >= indexer.first_shared) & (indexes < indexer.fixed)
        return np.where(is_unseen, 0, spare_counts)

    return spare


def _edges(values: np.ndarray) -> list[float]:
    """Returns deciles. A column of few distinct values also gets bins for what lies outside them."""
    finite = values[np.isfinite(values)]
    most_bins = min(_NUMBER_BINS, len(finite) // _VALUES_PER_BIN)
    edges = quantile_boundaries(finite, max(most_bins, 2))
    distinct = np.unique(finite)
    if 0 < len(distinct) <= most_bins:
        # The outer edges lie just outside the values, so that rounding to float32 is not drift.
        extremes = distinct[[0, -1]]
        low, high = extremes + np.abs(extremes) * [-1e-6, 1e-6] + [0, 1e-30]
        edges = np.clip([low, *edges, high], -1e308, 1e308)
    return edges.tolist()
