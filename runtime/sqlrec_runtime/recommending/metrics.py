"""The one way to measure lists: the pipeline makes them, and they are compared with what was wanted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.kinds import pair_keys
from sqlrec_runtime.recommending.pipeline import Pipeline
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.options.metrics import canonical_metric, cutoff


class ListMeasures:
    """Takes lists a block at a time, and gives means over the users who wanted something.

    `wanted` has a row for each user. It may hold numbers past the last item, for items that cannot
    be listed: those are misses. `item_shares` is the share of users who have each item, for novelty.
    """

    def __init__(self, names: Sequence[str], wanted: Histories, item_shares: np.ndarray) -> None:
        self._names = list(names)
        self._wanted = wanted.liked()
        self._shares = item_shares
        self._values = {n: np.zeros(len(wanted)) for n in names if _kind(n) != "coverage"}
        self._listed = {n: np.zeros(len(item_shares), int) for n in names if _kind(n) == "coverage"}

    @property
    def depth(self) -> int:
        """How long the lists must be."""
        return max(map(cutoff, self._names))

    @property
    def users(self) -> int:
        return int(np.count_nonzero(self._wanted.lengths))

    def add(self, rows: np.ndarray, items: np.ndarray) -> None:
        """The lists of these users, best first, where a number below 0 is no item."""
        wanted = self._wanted.take(rows)
        pairs = np.unique(wanted.pairs)
        hits = np.isin(pair_keys(np.arange(len(rows))[:, None], items), pairs)
        counts = np.bincount(pairs >> 32, minlength=len(rows))
        for name, values in self._values.items():
            k = cutoff(name)
            block = _Block(items[:, :k], hits[:, :k], np.maximum(counts, 1), k, self._shares)
            values[rows] = _OF_A_USER[_kind(name)](block)
        for name, listed in self._listed.items():
            shown = items[counts > 0, : cutoff(name)]
            np.add.at(listed, shown[shown >= 0], 1)

    def by_user(self) -> dict[str, np.ndarray]:
        """What the means are of, for intervals. Coverage belongs to no user."""
        counted = self._wanted.lengths > 0
        return {name: values[counted] for name, values in self._values.items()}

    def means(self) -> dict[str, float]:
        found = {n: float(v.mean()) if len(v) else math.nan for n, v in self.by_user().items()}
        found |= {n: np.count_nonzero(v) / max(len(v), 1) for n, v in self._listed.items()}
        return {name: float(found[name]) for name in self._names}

    def coverage_error(self, name: str) -> float:
        """Coverage's standard error. In a resample, an item listed c times is absent with chance e^-c."""
        absent = np.exp(-self._listed[name])
        return math.sqrt((absent * (1 - absent)).sum()) / max(len(absent), 1)


def measure_pipeline(
    pipeline: Pipeline,
    queries: Queries,
    wanted: Histories,
    names: Sequence[str],
    item_shares: np.ndarray,
    advance: Callable[[int], object] = int,
) -> ListMeasures:
    """Makes the queries' lists and measures them. `advance` is told the size of each batch."""
    measures = ListMeasures(names, wanted, item_shares)
    for numbers, listed in pipeline.lists(queries, measures.depth):
        places = replace(listed, items=pipeline.items.places_of_rows(listed.items))
        measures.add(numbers, places.padded()[0])
        advance(len(numbers))
    return measures


def wanted_places(items: ItemIndex, rows: pa.Table, columns: EventColumns) -> np.ndarray:
    """The place of each row's item. Items that no list can hold are numbered on from the last."""
    places = items.places(rows)
    absent = np.flatnonzero(places < 0)
    others = fingerprints(rows.take(absent), columns.item, items.id_rule)
    places[absent] = len(items) + np.unique(others, return_inverse=True)[1]
    return places


class _Block:
    def __init__(
        self, items: np.ndarray, hits: np.ndarray, wanted: np.ndarray, k: int, shares: np.ndarray
    ) -> None:
        self.items = items
        self.hits = hits
        self.wanted = wanted
        self.k = k
        self.shares = shares

    @cached_property
    def ranks(self) -> np.ndarray:
        return np.arange(1, self.hits.shape[1] + 1)

    @property
    def possible(self) -> np.ndarray:
        return np.minimum(self.wanted, self.k)


def _ndcg(block: _Block) -> np.ndarray:
    ideal = np.cumsum(1 / np.log2(np.arange(block.possible.max(initial=1)) + 2))
    return block.hits @ (1 / np.log2(block.ranks + 1)) / ideal[block.possible - 1]


def _average_precision(block: _Block) -> np.ndarray:
    return (block.hits * block.hits.cumsum(axis=1) / block.ranks).sum(axis=1) / block.possible


def _novelty(block: _Block) -> np.ndarray:
    """The mean of -log2(share) over the list. An item that nobody has counts as the rarest."""
    rarest = block.shares[block.shares > 0].min(initial=1)
    is_item = block.items >= 0
    bits = -np.log2(np.maximum(block.shares[block.items], rarest))
    return (bits * is_item).sum(axis=1) / np.maximum(is_item.sum(axis=1), 1)


_OF_A_USER: dict[str, Callable[[_Block], np.ndarray]] = {
    "hr": lambda block: block.hits.sum(axis=1) > 0,
    "recall": lambda block: block.hits.sum(axis=1) / block.wanted,
    "precision": lambda block: block.hits.sum(axis=1) / block.k,
    "ndcg": _ndcg,
    "mrr": lambda block: (block.hits / block.ranks).max(axis=1, initial=0),
    "map": _average_precision,
    "novelty": _novelty,
}


def _kind(name: str) -> str:
    return canonical_metric(name).removesuffix("@k")
