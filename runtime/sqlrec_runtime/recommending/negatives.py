"""Positive events with the items that stand against them, as rows for a ranker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints
from sqlrec_runtime.recommending.kinds import pair_keys

_POPULARITY_POWER = 0.75  # Below 1, so that a model still learns that popular items are liked
_DRAWS = 8
_ROWS_AT_A_TIME = 500_000


class Pairs(NamedTuple):
    """Examples: the user's columns of an event's row, with some item's."""

    rows: np.ndarray
    items: np.ndarray
    is_drawn: np.ndarray
    added: dict[str, np.ndarray]


@dataclass(frozen=True)
class Interactions:
    """Rows that name a user and an item, in an order that the query's own does not change."""

    rows: pa.Table
    is_positive: np.ndarray
    times: np.ndarray | None
    day: float | None  # Its length in the times' numbers, if they are a clock
    users: np.ndarray  # A number for each row
    items: np.ndarray
    item_ids: IdTable  # With each item's latest columns

    @classmethod
    def of(
        cls,
        rows: pa.Table,
        is_positive: np.ndarray,
        times: np.ndarray | None,
        day: float | None,
        user: list[str],
        item: list[str],
        about: list[str],
    ) -> "Interactions":
        """`rows` are oldest first, if they have `times`."""
        who = fingerprints(rows, user)
        what = fingerprints(rows, item)
        order = np.lexsort((what, who) if times is None else (who, times))
        order = order[(who[order] != 0) & (what[order] != 0)]
        item_ids, items = IdTable.of(rows := rows.take(order), item, about)
        users = np.unique(who[order], return_inverse=True)[1]
        return cls(
            rows,
            is_positive[order],
            None if times is None else times[order],
            day,
            users,
            items,
            item_ids,
        )

    def drawn_by_popularity(self, count: int, random: np.random.Generator) -> Iterator[Pairs]:
        """Every row, and `count` items for each positive that its user has no row of."""
        chances = (
            np.bincount(self.items[self.is_positive], minlength=len(self.item_ids))
            ** _POPULARITY_POWER
        )
        own = np.unique(pair_keys(self.users, self.items))
        size = _ROWS_AT_A_TIME // (count + 1)
        for start in range(0, len(self.rows), size):
            real = np.arange(start, min(start + size, len(self.rows)))
            rows = real[self.is_positive[real]].repeat(count)
            items = np.zeros(len(rows), np.int64)
            again = np.arange(len(rows))
            for _ in range(_DRAWS):
                items[again] = random.choice(len(chances), len(again), p=chances / chances.sum())
                keys = pair_keys(self.users[rows[again]], items[again])
                again = again[own[np.minimum(np.searchsorted(own, keys), len(own) - 1)] == keys]
            rows = np.delete(rows, again)
            items = np.delete(items, again)
            is_drawn = np.arange(len(real) + len(rows)) >= len(real)
            yield Pairs(np.append(real, rows), np.append(self.items[real], items), is_drawn, {})

    def first_of_each_pair(self, among: np.ndarray) -> np.ndarray:
        """A mask with one of the chosen positive rows for each user and item."""
        positive = np.flatnonzero(self.is_positive & among)
        firsts = np.unique(pair_keys(self.users, self.items)[positive], return_index=True)[1]
        is_first = np.zeros(len(self.rows), bool)
        is_first[positive[firsts]] = True
        return is_first
