"""Links: sparse tables that lead from each item to the few items that go with it.

Items go together if the same users had them, if one tends to follow the other, or if their
attributes are alike. A Recommender follows the links from a user's history, to find candidates and
signals (input features for its trees). `meanings.py` describes each table by name. A basket is a
user's events at one time.
"""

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

# The three groups of links, each under the name of the model that it resembles. model.members
# leaves a group out by leaving out that model.
SAME_USERS = "ItemKNN"
ORDER = "NextItem"
ATTRIBUTES = "Attributes"

_KEPT = 100  # The most links that an item keeps in one table
# About the most links in one table, so in a large catalogue each item keeps fewer
_KEPT_IN_ALL = 3_000_000
_KEPT_FOR_A_STEP = 30  # The links of each item that are used where two tables are chained
_WINDOW = 10  # An item counts as following another for about this many events.
_WINDOW_ENTRIES = 4e7  # A long log gets a shorter window, to stay within this many entries.
_LIKENESS_TERMS = 1e9  # The most multiplications for comparing the items' attributes
_ROWS_AT_A_TIME = 2048  # The items whose links one thread computes in one step
_SHRINK = 3  # Added to an item's weighted count of events, so that rare items are trusted less
_MOST_DESCRIBED = 8  # If there are more attributes than this, all are merged into one.


@dataclass(frozen=True)
class Descriptions:
    """What the items' attributes say.

    It does not depend on the events, so it is computed once and serves any part of a log.
    """

    by_column: dict[str, SparseRows]  # For each attribute, a matrix of (items, its values or words)
    alike: sparse.csr_array | None  # The link to the items with the most similar attributes

    @classmethod
    def of(cls, log: EventLog, attributes: Sequence[Feature]) -> "Descriptions":
        blocks = {feature.column: shared_attributes([feature], log.items) for feature in attributes}
        blocks = {column: block for column, block in blocks.items() if block.nnz}
        if not blocks:
            return cls(by_column={}, alike=None)
        all_attributes = unit_rows(shared_attributes(attributes, log.items))
        alike = _largest_of_product(
            all_attributes, _with_common_values_cut(all_attributes, log.shares)
        )
        if len(blocks) > _MOST_DESCRIBED:
            blocks = {"attributes": all_attributes}
        return cls({name: SparseRows.of_matrix(block) for name, block in blocks.items()}, alike)


@dataclass(frozen=True)
class Links:
    """All tables of links, with the attributes by which items are compared directly."""

    # By name. Each has a row for an item, with the items that it leads to.
    tables: dict[str, SparseRows]
    described: dict[str, SparseRows]  # For each attribute, the items' values or words

    @classmethod
    def of(cls, log: EventLog, descriptions: Descriptions, made_of: Collection[str]) -> "Links":
        """Counts the links of the groups that `made_of` names."""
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
            onward = tables.get("after_share", tables.get("together"))
            if onward is not None:
                tables["alike_then"] = _two_steps(alike, onward)
                tables["then_alike"] = _two_steps(onward, alike)
        rows = {name: SparseRows.of_matrix(table) for name, table in tables.items()}
        return cls(rows, descriptions.by_column)

    def with_more_items(self, is_known: np.ndarray) -> "Links":
        """Returns the same links for more items, among which `is_known` marks the present ones."""

        def widened(table: SparseRows) -> SparseRows:
            matrix = with_empty_columns(table.matrix(table.row_count), is_known)
            return SparseRows.of_matrix(with_empty_rows(matrix, is_known))

        old_rows = np.append(0, np.cumsum(is_known))
        return Links(
            {name: widened(table) for name, table in self.tables.items()},
            {
                column: rows._replace(starts=rows.starts[old_rows])
                for column, rows in self.described.items()
            },
        )


def counted(events: Histories) -> Histories:
    """Returns the events with the weights by which links count them.

    Evidence, such as a view, gets the square root of its weight. It seldom leads to the goal, but
    shows a taste all the same.
    """
    if events.roles is None:
        return events
    weights = np.where(events.roles == GOAL, events.weights, np.sqrt(events.weights))
    return replace(events, weights=weights)


def _of_same_users(events: Histories, count: int) -> dict[str, sparse.csr_array]:
    """Returns the links between items that the same users had, or had in one basket."""
    by_user = user_matrix(events, count, discount=0.5)
    tables = {"together": _cosines(by_user, by_user)}
    tables["together_twice"] = _two_steps(tables["together"], tables["together"])
    if events.roles is not None and (events.roles != GOAL).any():
        tables["to_goal"] = _cosines(by_user, user_matrix(events.own(), count, discount=0.5))
    baskets = events.baskets()
    # Baskets say something new only if users have several, and they hold several items.
    if len(events) < len(baskets) < len(events.items) / 1.5:
        by_basket = user_matrix(baskets, count, discount=0.5)
        tables["same_basket"] = _cosines(by_basket, by_basket)
    return tables


def _of_order(events: Histories, count: int) -> dict[str, sparse.csr_array]:
    """Returns the links between items that follow one another in users' histories.

    A basket of n items counts n^-0.5, and so does a distance of n baskets.
    """
    events = events.without_runs()
    baskets = events.baskets()
    sizes = baskets.lengths
    by_basket = baskets.strengths(count)
    by_basket = scaled(by_basket, power_of(sizes, power=-0.5))
    users = events.rows[baskets.starts[:-1]]
    longest = min(_WINDOW, _WINDOW_ENTRIES / max(len(events.items), 1))
    window = max(2, round(longest * len(baskets) / max(len(events.items), 1)))  # In baskets

    def earlier(distances: range) -> sparse.csr_array:
        """Returns, for each basket, the items of its user's baskets at these distances before it."""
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
    roots = power_of(degrees, power=-0.5)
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
    """Returns the highest cosines between the columns of the two matrices.

    Rare items are trusted less.
    """

    def shortened(matrix: sparse.csr_array) -> sparse.csr_array:
        return scaled(matrix, columns=power_of(matrix.power(2).sum(axis=0) + _SHRINK, power=-0.5))

    return _largest_of_product(shortened(sources).T.tocsr(), shortened(targets))


def _two_steps(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    """Returns the link that follows `first` and then `second`, by the strongest entries of each."""
    itself = sparse.eye_array(first.shape[0], format="csr")
    first = _largest_of_product(itself, first, _KEPT_FOR_A_STEP)
    second = _largest_of_product(itself, second, _KEPT_FOR_A_STEP)
    return _largest_of_product(first, second)


def _with_common_values_cut(described: sparse.csr_array, shares: np.ndarray) -> sparse.csr_array:
    """Returns a matrix of (attribute values, items).

    If comparing all items would be too much work, a common value keeps only its most popular items.
    """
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
    """Returns left @ right, which is (items, items), with only the `most` largest entries of each row.

    No item leads to itself.
    """
    count = left.shape[0]
    kept_count = min(most, max(_KEPT_IN_ALL // count, _KEPT_FOR_A_STEP))
    left_rows = SparseRows.of_matrix(left)
    right_rows = SparseRows.of_matrix(right)
    itself = SparseRows.of(np.arange(count + 1), np.arange(count), np.ones(count))

    def of_block(first: int) -> sparse.csr_array:
        rows = slice(first, first + _ROWS_AT_A_TIME + 1)
        block = left_rows._replace(starts=left_rows.starts[rows])
        skipped = itself._replace(starts=itself.starts[rows])
        columns, values = top_of_product(block, right_rows, count, kept_count, skipped)
        is_entry = columns >= 0
        starts = np.append(0, np.cumsum(is_entry.sum(axis=1))).astype(np.int32)
        return sparse.csr_array((values[is_entry], columns[is_entry], starts), (len(values), count))

    meter = Meter("Linking items", count)
    blocks = []
    for block in on_all_cores(of_block, range(0, count, _ROWS_AT_A_TIME)):
        blocks.append(block)
        meter.advance(block.shape[0])
    return sparse.vstack(blocks, "csr")
