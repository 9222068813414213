"""The metrics of lists, such as ndcg@10.

Validation, tuning and TO EVALUATE all measure here. The pipeline makes each user's list, and the
list is compared with the user's "wanted" items, which are those that they really went on to take. A
wanted item in the list is a hit. Items are named by their places in the ItemIndex.
"""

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
    """Collects the metrics of lists a batch at a time, and averages over the users who wanted something.

    `wanted` has a row for each user. It may hold numbers past the last item, for items that cannot
    be listed: those are misses. `item_shares` is the share of users who have each item, for
    novelty.
    """

    def __init__(self, names: Sequence[str], wanted: Histories, item_shares: np.ndarray) -> None:
        self._names = list(names)
        self._wanted = wanted.liked()
        self._shares = item_shares
        self._values: dict[str, np.ndarray] = {}  # By metric, each user's value
        self._listed: dict[str, np.ndarray] = {}  # For coverage, how many lists hold each item
        for name in names:
            if _kind(name) == "coverage":
                self._listed[name] = np.zeros(len(item_shares), int)
            else:
                self._values[name] = np.zeros(len(wanted))

    @property
    def depth(self) -> int:
        """How long the lists must be."""
        return max(map(cutoff, self._names))

    @property
    def users(self) -> int:
        """How many users wanted something."""
        return int(np.count_nonzero(self._wanted.lengths))

    def add(self, rows: np.ndarray, items: np.ndarray) -> None:
        """Measures the lists of the users who have these `rows` in `wanted`.

        `items` has a row for each, best first, padded with -1.
        """
        wanted = self._wanted.take(rows)
        pairs = np.unique(wanted.pairs)
        hits = np.isin(pair_keys(np.arange(len(rows))[:, None], items), pairs)
        # A key's high half is its row.
        wanted_counts = np.bincount(pairs >> 32, minlength=len(rows))
        for name, values in self._values.items():
            k = cutoff(name)
            block = _Block(items[:, :k], hits[:, :k], np.maximum(wanted_counts, 1), k, self._shares)
            values[rows] = _METRIC_OF_EACH_USER[_kind(name)](block)
        for name, listed in self._listed.items():
            shown = items[wanted_counts > 0, : cutoff(name)]
            np.add.at(listed, shown[shown >= 0], 1)

    def by_user(self) -> dict[str, np.ndarray]:
        """Returns each user's value of each metric, for confidence intervals. Coverage has none."""
        counted = self._wanted.lengths > 0
        return {name: values[counted] for name, values in self._values.items()}

    def means(self) -> dict[str, float]:
        means = {}
        for name, values in self.by_user().items():
            means[name] = float(values.mean()) if len(values) else math.nan
        for name, listed in self._listed.items():
            means[name] = float(np.count_nonzero(listed) / max(len(listed), 1))
        return {name: means[name] for name in self._names}

    def coverage_error(self, name: str) -> float:
        """Returns coverage's standard error.

        In a resample of the users, an item that is listed c times is absent with chance e^-c.
        """
        absent = np.exp(-self._listed[name])
        return math.sqrt((absent * (1 - absent)).sum()) / max(len(absent), 1)


def measure_pipeline(
    pipeline: Pipeline,
    queries: Queries,
    wanted: Histories,
    names: Sequence[str],
    item_shares: np.ndarray,
    advance: Callable[[int], object] = lambda _: None,
) -> ListMeasures:
    """Makes the queries' lists and measures them. `advance` is told the size of each batch."""
    measures = ListMeasures(names, wanted, item_shares)
    for numbers, listed in pipeline.lists(queries, measures.depth):
        places = replace(listed, items=pipeline.items.places_of_rows(listed.items))
        measures.add(numbers, places.padded()[0])
        advance(len(numbers))
    return measures


def wanted_places(items: ItemIndex, rows: pa.Table, columns: EventColumns) -> np.ndarray:
    """Returns the place of each row's item. Items that no list can hold are numbered after the last."""
    places = items.places(rows)
    absent = np.flatnonzero(places < 0)
    absent_ids = fingerprints(rows.take(absent), columns.item, items.id_rule)
    places[absent] = len(items) + np.unique(absent_ids, return_inverse=True)[1]
    return places


class _Block:
    """A batch of lists, cut to the length k."""

    def __init__(
        self, items: np.ndarray, hits: np.ndarray, wanted: np.ndarray, k: int, shares: np.ndarray
    ) -> None:
        self.items = items  # (users, at most k)
        self.hits = hits  # In the shape of `items`
        self.wanted = wanted  # How many items each user wanted, and at least 1
        self.k = k
        self.shares = shares

    @cached_property
    def ranks(self) -> np.ndarray:
        return np.arange(1, self.hits.shape[1] + 1)

    @property
    def possible(self) -> np.ndarray:
        """The most hits that each list could have."""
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


_METRIC_OF_EACH_USER: dict[str, Callable[[_Block], np.ndarray]] = {
    "hr": lambda block: block.hits.sum(axis=1) > 0,
    "recall": lambda block: block.hits.sum(axis=1) / block.wanted,
    "precision": lambda block: block.hits.sum(axis=1) / block.k,
    "ndcg": _ndcg,
    "mrr": lambda block: (block.hits / block.ranks).max(axis=1, initial=0),
    "map": _average_precision,
    "novelty": _novelty,
}


def _kind(name: str) -> str:
    """Returns the metric's name without its cutoff, such as ndcg for ndcg@10."""
    return canonical_metric(name).removesuffix("@k")
