"""Histograms of a model's columns as training met them, into which later rows are sorted."""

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

_NUMBER_BINS = 10
COMMON_SHARE = 0.01  # A category with so many of the rows has a bin to itself.
_PASSING_SHARE = 0.02  # Ids with fewer of the rows may come and go, as customers do.
_MOST_LATE_IDS = 5000
OTHER, UNSEEN, NULL = -3, -2, -1  # The last bins of every histogram

# For ids of a column: how many of each one's occurrences in training could go before the model no
# longer knew it. 0 is an unseen id. None if the model cannot tell.
Spare = Callable[[str, pa.Array], np.ndarray | None]


class Values(NamedTuple):
    """A column's numbers or ids, each with its row. A list gives several, and NULL gives one."""

    values: np.ndarray | pa.Array
    rows: np.ndarray


class Distribution(BaseModel):
    """`counts` has a bin for each stretch between `edges` or each of `ids`, and then three more."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Literal["numbers", "ids", "presence"]
    edges: list[float] = []
    ids: list[str] = []
    counts: list[float] = []
    # Models of format 2 stored none of the following.
    as_written: bool = False  # Otherwise, `ids` are canonical forms.
    small_ids: SmallIds | None = None  # Those in the bin of the others
    new_share: float | None = None  # Of the latest rows' ids, those that no earlier row had

    @classmethod
    def of(
        cls,
        values: np.ndarray | pa.Array,
        spare: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> "Distribution":
        if isinstance(values, np.ndarray):
            empty = cls(kind="numbers", edges=_edges(values))
            return empty.counted(empty.bins(values, None), weights)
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
        """Up to what share of new ids is ordinary.

        Rows with no time do not show it. Then it is estimated from how often each id was met.
        """
        if self.new_share is not None:
            return self.new_share
        shares = np.array(self.counts[:NULL]) / max(sum(self.counts[:NULL]), 1)
        own_shares = shares[: len(self.ids)]
        met_once = shares[-1]
        passing = 1 - met_once - own_shares[own_shares >= _PASSING_SHARE].sum()
        rate = self.small_ids.new_share if self.small_ids else LEAST_NEW_SHARE
        return float(met_once + passing * rate)

    @property
    def size(self) -> int:
        return 3 + (len(self.edges) + 1 if self.kind == "numbers" else len(self.ids))

    def counted(self, bins: np.ndarray, weights: np.ndarray | None = None) -> "Distribution":
        return self.model_copy(update={"counts": np.bincount(bins, weights, self.size).tolist()})

    def bins(self, values: np.ndarray | pa.Array, spare: np.ndarray | None) -> np.ndarray:
        if isinstance(values, np.ndarray):
            bins = np.searchsorted(self.edges, values, "right")
            return (
                np.where(np.isnan(values), NULL, bins if self.kind == "numbers" else OTHER)
                % self.size
            )
        codes, ids = distinct_ids(values, written_ids if self.as_written else canonical_ids)
        common = pa.array(self.ids, ids.type)
        places = pc.index_in(ids, common)
        if self.as_written:
            places = pc.coalesce(places, pc.index_in(SecondTry(common).respelled(ids), common))
        bins = places.fill_null(OTHER).to_numpy()
        bins = np.where(ids.is_null().to_numpy(False), NULL, bins)[codes]
        if spare is not None:
            bins[(bins == OTHER) & (spare <= 0)] = UNSEEN
        return bins % self.size


def sources_of(features: Sequence[Feature]) -> dict[str, Number | Ids | None]:
    """How each column is read. Dates move on by nature, so only their NULLs are watched."""
    found: dict[str, Number | Ids | None] = {}
    for feature in features:
        source = feature if isinstance(feature, Number) else feature.category
        for part in getattr(source, "parts", [source]):
            own = Number(part.column, part.size, part.delimiter) if isinstance(part, Bins) else part
            if not isinstance(found.get(part.column), Number):
                found[part.column] = (
                    own if isinstance(own, Number | Ids) else found.get(part.column)
                )
    return found


def values_of(column: str, source: Number | Ids | None, array: pa.Array) -> Values:
    """A vector counts by its length."""
    array, rows = plain(array), np.arange(len(array))
    if source is None:
        return Values(np.where(array.is_null(nan_is_null=True).to_numpy(False), np.nan, 0), rows)
    if isinstance(source, Number):
        with reading(column, array, "numbers"):
            if source.size == 1 and not pa.types.is_nested(array.type):
                return Values(floats(array), rows)
            matrix = read_matrix(source, array)
        return Values(matrix[:, 0] if source.size == 1 else np.hypot.reduce(matrix, axis=1), rows)
    if not source.pooled:
        with reading(column, array, "one id in each row"):
            distinct_ids(array[:1])
        return Values(array, rows)
    with reading(column, array, "lists of ids"):
        items, lengths, _ = weighted_items(array, source)
    return Values(items, np.repeat(rows, lengths))


def describe(
    features: Sequence[Feature], rows: pa.Table, spare: Spare, timeline: Timeline | None = None
) -> dict[str, Distribution]:
    sources = sources_of(features)
    id_sources = {column: each for column, each in sources.items() if isinstance(each, Ids)}
    new_shares = _new_shares(id_sources, rows, timeline) if timeline else {}
    distributions = {}
    for column, source in sources.items():
        values, places = values_of(column, source, rows[column])
        if source is None:
            distributions[column] = presence(values)
        elif isinstance(source, Number):
            distributions[column] = Distribution.of(values)
        else:
            times = timeline.times[places] if timeline else None
            of_ids = Distribution.of(values, spare(column, values), times=times)
            distributions[column] = of_ids.model_copy(update={"new_share": new_shares.get(column)})
    return distributions


def _new_shares(sources: dict[str, Ids], rows: pa.Table, timeline: Timeline) -> dict[str, float]:
    """For each column, the share of the late rows' ids that no early row has."""

    def ids_in(column: str, array: pa.Array) -> pa.Array:
        return values_of(column, sources[column], array).values

    def without(ids: pa.Array, known: pa.Array) -> pa.Array:
        met = known.filter(pc.is_in(known, ids))  # This way, only the few are put in a hash table.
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
    if undecided := [column for column, ids in new_ids.items() if len(ids)]:
        for batch in timeline.early_rows(undecided):
            for column in undecided:
                new_ids[column] = without(new_ids[column], ids_in(column, batch[column]))
    return {column: len(new_ids[column]) / count for column, count in late_counts.items()}


def presence(values: np.ndarray) -> Distribution:
    empty = Distribution(kind="presence")
    return empty.counted(empty.bins(values, None))


def spare_of(encoder: Encoder) -> Spare:
    indexers = {
        each.feature.column: each.source.indexer
        for each in encoder.fields
        if isinstance(each.feature.category, Ids)
    }

    def spare(column: str, ids: pa.Array) -> np.ndarray | None:
        indexer = indexers.get(column)
        if indexer is None or indexer.first_shared == indexer.fixed:
            return None
        indexes = indexer.index(ids)
        own = np.full(len(ids), 2)
        if isinstance(indexer, Vocabulary):
            is_admitted = indexes >= indexer.fixed
            counts = indexer.admitted.counts[indexes[is_admitted] - indexer.fixed]
            own[is_admitted] = np.maximum(counts - max(indexer.options.min_count, 1) + 1, 1)
        return np.where((indexes >= indexer.first_shared) & (indexes < indexer.fixed), 0, own)

    return spare


def _edges(values: np.ndarray) -> list[float]:
    """Deciles. A column of few values also gets bins for what lies outside them."""
    known = values[np.isfinite(values)]
    edges = quantile_boundaries(known, int(np.clip(len(known) // 8, 2, _NUMBER_BINS)))
    if 0 < len(distinct := np.unique(known)) <= min(_NUMBER_BINS, len(known) // 8):
        # A little apart from them, so that float32's rounding is no drift
        low, high = distinct[[0, -1]] + np.abs(distinct[[0, -1]]) * [-1e-6, 1e-6] + [0, 1e-30]
        edges = np.clip([low, *edges, high], -1e308, 1e308)
    return edges.tolist()
