"""The items that a list may hold, with a model's scores of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.pacing import is_paced
from sqlrec_runtime.recommending.event_model import EventModel, ScoresHistories
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.top_k import top_k
from sqlrec_runtime.spec.columns import Feature
from sqlrec_runtime.spec.values.names import ColumnNames

_BLOCK_SCORES = 2**22
_PACED_BLOCK_SCORES = 2**19
_NUDGE = 1e-15  # Times its share of the users, so that of items with no score the popular lead
_NEIGHBOURS = 30


class Users(NamedTuple):
    rows: pa.Table
    histories: Histories  # In the numbers of the model's own log
    is_given: np.ndarray  # Whether those events came with the request

    def part(self, rows: np.ndarray) -> "Users":
        return Users(
            self.rows.slice(rows[0], len(rows)), self.histories.take(rows), self.is_given[rows]
        )


class Catalog(ABC):
    items: pa.Table  # As a list shows them
    is_thread_safe = False
    tells_similar: bool

    @property
    @abstractmethod
    def block_users(self) -> int: ...

    @abstractmethod
    def scores(self, users: Users) -> np.ndarray:
        """The scores as (users, items), which the caller may overwrite."""

    @abstractmethod
    def similar(self, items: pa.Table) -> np.ndarray:
        """A row of likeness for each of `items`. One that the model cannot place has -inf throughout."""

    @abstractmethod
    def shown(self, scores: np.ndarray) -> np.ndarray: ...

    def take_tally(self) -> Tally:
        """What encoding has met among the users since this was last called."""
        return Tally()

    def report(self, users: Tally) -> None:  # noqa: B027
        """Warns of anything amiss in the items and in this tally's users, or refuses the items."""


class HistoryCatalog(Catalog):
    """A ranking's own items, or any others. A new item scores as the known ones that are most like it."""

    is_thread_safe = True

    def __init__(
        self,
        ranking: EventModel,
        log: EventLog,
        attributes: Sequence[Feature],
        items: pa.Table | None,
    ) -> None:
        self._ranking, self._log, self._attributes = ranking, log, attributes
        self._numbers, self.tells_similar = None, ranking.is_personal
        if items is None:
            self.items = log.items.table.select(log.columns.listed)
            return
        keys = fingerprints(items, log.columns.item, log.items.id_rule)
        rows = first_rows_of(keys)[0]
        rows = rows[keys[rows] != 0]
        numbers = log.items.numbers_of_distinct(items.take(rows))
        # In the model's order, so that ties do not hang on the query's.
        order = np.lexsort((keys[rows], numbers, numbers < 0))
        self.items, self._numbers = items.take(rows[order]), numbers[order][numbers[order] >= 0]

    @property
    def block_users(self) -> int:
        return block_users(max(len(self._log.items), len(self.items)))

    def scores(self, users: Users) -> np.ndarray:
        return self._placed(history_scores(self._ranking, self._log, users.histories))

    def similar(self, items: pa.Table) -> np.ndarray:
        numbers = self._log.items.numbers(items)
        scores = self._ranking.similar(np.maximum(numbers, 0))
        if len(new := np.flatnonzero(numbers < 0)):
            scores[new] = self._likeness(items.take(new))
        is_lost = (numbers < 0) & (scores.max(axis=1) <= 0)
        scores += _NUDGE * self._log.shares
        scores = self._placed(scores)
        scores[is_lost] = -np.inf
        return scores

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return np.where(np.abs(scores) <= 2 * _NUDGE, 0, scores).astype(np.float64)

    def report(self, users: Tally) -> None:
        if self._numbers is None or len(self._numbers) or not len(self.items):
            return
        names = ColumnNames(self.items.column_names)
        if not any(names.find(each.column) for each in self._attributes):
            raise Error(
                f"The model knows none of the {count_of(len(self.items), 'item')} to list, and has "
                "no attributes to place them by, so it cannot order them. Check their ids."
            )

    def _placed(self, scores: np.ndarray) -> np.ndarray:
        if self._numbers is None:
            return scores
        known = scores.take(self._numbers, axis=1)
        if len(self._numbers) == len(self.items):
            return known
        new = scores @ self._neighbours
        lowest = scores.min(axis=1, keepdims=True)
        new[:, self._neighbours.sum(axis=0) == 0] = lowest - np.maximum(np.abs(lowest), 1)
        return np.hstack([known, new])

    @cached_property
    def _neighbours(self) -> Any:
        """(known items, new ones), where a column sums to 1, or to 0 if nothing is like it."""
        from scipy import sparse

        assert self._numbers is not None
        known, new = self._described(self.items.slice(len(self._numbers)))
        # An item with no attributes, as an unknown id in a request, is like nothing.
        with_attributes = np.flatnonzero(abs(new).sum(axis=1))
        if not len(with_attributes):
            return sparse.csc_array((known.shape[0], new.shape[0]), dtype=new.dtype)
        weights, new_items, known_items = [], [], []
        for start in range(0, len(with_attributes), self.block_users):
            block = with_attributes[start : start + self.block_users]
            likeness = (new[block] @ known.T).toarray()
            # Of equally alike items, the well-known have the surer scores.
            _, nearest = top_k(likeness + 1e-4 * self._log.shares, _NEIGHBOURS)
            values = np.maximum(np.take_along_axis(likeness, nearest, 1), 0) ** 2
            values /= np.maximum(values.sum(axis=1, keepdims=True), 1e-30)
            weights.append(values.ravel())
            new_items.append(block.repeat(nearest.shape[1]))
            known_items.append(nearest.ravel())
        places = np.concatenate(known_items), np.concatenate(new_items)
        return sparse.csc_array((np.concatenate(weights), places), (known.shape[0], new.shape[0]))

    def _likeness(self, items: pa.Table) -> np.ndarray:
        known, others = self._described(items)
        return (others @ known.T).toarray()

    def _described(self, items: pa.Table) -> tuple[Any, Any]:
        from sqlrec_runtime.features.attributes import attribute_matrix

        matrix = attribute_matrix(
            self._attributes, self._log.items.table, items, self._log.items.id_rule
        )
        return matrix[: len(self._log.items)], matrix[len(self._log.items) :]


def block_users(item_count: int) -> int:
    if is_paced():
        return max(1, _PACED_BLOCK_SCORES // max(item_count, 1))
    return int(np.clip(_BLOCK_SCORES // max(item_count, 1), 32, 4096))


def history_scores(ranking: ScoresHistories, log: EventLog, histories: Histories) -> np.ndarray:
    """A user with no known events gets popular items."""
    liked = histories.liked()
    scores = ranking.scores(liked)
    if ranking.is_personal:
        scores[liked.lengths == 0] = log.shares
    scores += _NUDGE * log.shares
    return scores
