"""For each item, the few that go with it: had by the same users, had next, or described alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from sqlrec_runtime.features.attributes import shared_attributes, unit_rows
from sqlrec_runtime.kernels.products import SparseRows, top_of_product
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import GOAL
from sqlrec_runtime.recommending.matrices import (
    power_of,
    scaled,
    user_matrix,
    with_empty_columns,
    with_empty_rows,
)
from sqlrec_runtime.reporting import Meter
from sqlrec_runtime.spec.columns import Feature

# What links are made of. model.members leaves one out by leaving out the model of that name.
SAME_USERS = "ItemKNN"
ORDER = "NextItem"
ATTRIBUTES = "Attributes"

_KEPT = 100  # For each item
_KEPT_IN_ALL = 3_000_000  # In a large catalogue, each item keeps fewer.
_KEPT_FOR_A_STEP = 30  # Of each of two links that are taken one after the other
_WINDOW = 10  # Events
_WINDOW_ENTRIES = 4e7
_LIKENESS_TERMS = 1e9
_ROWS_AT_A_TIME = 2048
_SHRINK = 3
_MOST_DESCRIBED = 8


@dataclass(frozen=True)
class Descriptions:
    """What the items' attributes say. It does not depend on the events, so all periods share it."""

    by_column: dict[str, SparseRows]
    alike: sparse.csr_array | None

    @classmethod
    def of(cls, log: EventLog, attributes: Sequence[Feature]) -> "Descriptions":
        blocks = {each.column: shared_attributes([each], log.items) for each in attributes}
        blocks = {column: block for column, block in blocks.items() if block.nnz}
        if not blocks:
            return cls({}, None)
        whole = unit_rows(shared_attributes(attributes, log.items))
        alike = _largest_of_product(whole, _with_common_values_cut(whole, log.shares))
        if len(blocks) > _MOST_DESCRIBED:
            blocks = {"attributes": whole}
        return cls({name: SparseRows.of_matrix(each) for name, each in blocks.items()}, alike)


@dataclass(frozen=True)
class Links:
    tables: dict[str, SparseRows]  # Each has a row for an item, with the items that it leads to.
    described: dict[str, SparseRows]  # For each attribute, the items' values or words

    @classmethod
    def of(cls, log: EventLog, descriptions: Descriptions, made_of: Collection[str]) -> "Links":
        events = counted(log.liked)
        tables: dict[str, sparse.csr_array] = {}
        if SAME_USERS in made_of:
            tables |= _of_same_users(events, len(log.items))
        if ORDER in made_of and events.times is not None:
            tables |= _of_order(events, len(log.items))
        if descriptions.alike is not None:
            alike = scaled(descriptions.alike, columns=log.is_met).copy()
            alike.eliminate_zeros()
            tables["alike"] = alike
            if (onward := tables.get("after_share", tables.get("together"))) is not None:
                tables["alike_then"] = _two_steps(alike, onward)
                tables["then_alike"] = _two_steps(onward, alike)
        rows = {name: SparseRows.of_matrix(table) for name, table in tables.items()}
        return cls(rows, descriptions.by_column)

    def with_more_items(self, is_known: np.ndarray) -> "Links":
        def widened(table: SparseRows) -> SparseRows:
            matrix = with_empty_columns(table.matrix(table.row_count), is_known)
            return SparseRows.of_matrix(with_empty_rows(matrix, is_known))

        places = np.append(0, np.cumsum(is_known))
        return Links(
            {name: widened(table) for name, table in self.tables.items()},
            {k: each._replace(starts=each.starts[places]) for k, each in self.described.items()},
        )


def counted(events: Histories) -> Histories:
    """Evidence counts for the root of its weight. It seldom leads to the goal, but shows a taste."""
    if events.roles is None:
        return events
    weights = np.where(events.roles == GOAL, events.weights, np.sqrt(events.weights))
    return replace(events, weights=weights)


def _of_same_users(events: Histories, count: int) -> dict[str, sparse.csr_array]:
    by_user = user_matrix(events, count, 0.5)
    tables = {"together": _cosines(by_user, by_user)}
    tables["together_twice"] = _two_steps(tables["together"], tables["together"])
    if events.roles is not None and (events.roles != GOAL).any():
        tables["to_goal"] = _cosines(by_user, user_matrix(events.own(), count, 0.5))
    baskets = events.baskets()
    if len(events) < len(baskets) < len(events.items) / 1.5:
        by_basket = user_matrix(baskets, count, 0.5)
        tables["same_basket"] = _cosines(by_basket, by_basket)
    return tables


def _of_order(events: Histories, count: int) -> dict[str, sparse.csr_array]:
    """A basket of n items counts n^-0.5, and so does a distance of n baskets."""
    events = events.without_runs()
    baskets = events.baskets()
    sizes = baskets.lengths
    by_basket = baskets.strengths(count)
    by_basket = scaled(by_basket, power_of(sizes, -0.5))
    users = events.rows[baskets.starts[:-1]]
    longest = min(_WINDOW, _WINDOW_ENTRIES / max(len(events.items), 1))
    window = max(2, round(longest * len(baskets) / max(len(events.items), 1)))

    def earlier(distances: range) -> sparse.csr_array:
        """For each basket, the items of its user's baskets that lie so far before it."""
        steps = sparse.csr_array((len(users), len(users)), dtype=np.float32)
        for distance in distances:
            later = distance + np.flatnonzero(users[distance:] == users[:-distance])
            weights = np.full(len(later), distance**-0.5, np.float32)
            steps += sparse.csr_array((weights, (later, later - distance)), steps.shape)
        return steps @ by_basket

    before = earlier(range(1, window + 1))
    after = _largest_of_product(before.T.tocsr(), by_basket)
    backwards = _largest_of_product(by_basket.T.tocsr(), before)
    del before
    next_basket = _largest_of_product(earlier(range(1, 2)).T.tocsr(), by_basket)
    degrees = by_basket.sum(axis=0) + _SHRINK
    roots = power_of(degrees, -0.5)
    near = scaled(sparse.csr_array(after + backwards), roots, roots)
    near = _largest_of_product(sparse.eye_array(count, format="csr"), near)
    return {
        "after": after.log1p(),
        "before": backwards.log1p(),
        "after_share": scaled(after, 1 / degrees),
        "next_share": scaled(next_basket, 1 / degrees),
        "near": near,
        "near_twice": _two_steps(near, near),
    }


def _cosines(sources: sparse.csr_array, targets: sparse.csr_array) -> sparse.csr_array:
    """Between the columns of the two. Rare items are trusted less."""

    def shortened(matrix: sparse.csr_array) -> sparse.csr_array:
        return scaled(matrix, columns=power_of(matrix.power(2).sum(axis=0) + _SHRINK, -0.5))

    return _largest_of_product(shortened(sources).T.tocsr(), shortened(targets))


def _two_steps(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    itself = sparse.eye_array(first.shape[0], format="csr")
    first, second = (
        _largest_of_product(itself, each, _KEPT_FOR_A_STEP) for each in (first, second)
    )
    return _largest_of_product(first, second)


def _with_common_values_cut(described: sparse.csr_array, shares: np.ndarray) -> sparse.csr_array:
    """For each value, the items that have it. Where that is too much work, only the most popular."""
    # Of items that are equally alike, the popular ones are kept.
    by_value = scaled(described, 1 + 1e-3 * shares / max(shares.max(), 1e-30)).T.tocsr()
    lengths = np.diff(by_value.indptr)
    limit = int(lengths.max())
    while limit > _KEPT and lengths @ np.minimum(lengths, limit).astype(float) > _LIKENESS_TERMS:
        limit = int(0.8 * limit)
    values = np.repeat(np.arange(len(lengths)), lengths)
    order = np.lexsort((-shares[by_value.indices], values))
    by_value.data[order[np.arange(len(order)) - by_value.indptr[values] >= limit]] = 0
    by_value.eliminate_zeros()
    return by_value


def _largest_of_product(
    left: sparse.csr_array, right: sparse.csr_array, most: int = _KEPT
) -> sparse.csr_array:
    """From items to items. No item leads to itself."""
    count = left.shape[0]
    kept = min(most, max(_KEPT_IN_ALL // count, _KEPT_FOR_A_STEP))
    left_rows = SparseRows.of_matrix(left)
    right_rows = SparseRows.of_matrix(right)
    itself = SparseRows.of(np.arange(count + 1), np.arange(count), np.ones(count))

    def of_block(first: int) -> sparse.csr_array:
        rows = slice(first, first + _ROWS_AT_A_TIME + 1)
        block = left_rows._replace(starts=left_rows.starts[rows])
        skipped = itself._replace(starts=itself.starts[rows])
        columns, values = top_of_product(block, right_rows, count, kept, skipped)
        is_entry = columns >= 0
        starts = np.append(0, np.cumsum(is_entry.sum(axis=1))).astype(np.int32)
        return sparse.csr_array((values[is_entry], columns[is_entry], starts), (len(values), count))

    meter = Meter("Linking items", count)
    blocks = []
    for block in on_all_cores(of_block, range(0, count, _ROWS_AT_A_TIME)):
        blocks.append(block)
        meter.advance(block.shape[0])
    return sparse.vstack(blocks, "csr")
