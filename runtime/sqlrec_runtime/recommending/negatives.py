"""Helps to make negative examples for train.negatives, where the rows have only what users took.

A ranker learns from each positive row and from some other items for the same user. This module
holds the rows, and draws such items by popularity. `tasks/training/negatives.py` builds the
training rows from them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints
from sqlrec_runtime.recommending.kinds import pair_keys

# An item's chance to be drawn is in proportion to its count of positive rows to this power. The power
# is below 1, so that a model still learns that popular items are liked.
_POPULARITY_POWER = 0.75
_DRAWS = 8  # An item that its user has is drawn again, and dropped after this many draws.
_ROWS_AT_A_TIME = 500_000  # The most examples, real and drawn, in one batch


class Pairs(NamedTuple):
    """Training examples. Each joins the user's columns of one row with the columns of some item."""

    rows: np.ndarray  # Row numbers in Interactions.rows
    items: np.ndarray  # Numbers in Interactions.item_ids
    is_drawn: np.ndarray  # Whether the example is made up, rather than a real row
    added: dict[str, np.ndarray]  # Further columns, such as the score that proposed the item


@dataclass(frozen=True)
class Interactions:
    """Rows that name a user and an item, sorted so that the query's order of rows does not matter."""

    rows: pa.Table
    is_positive: np.ndarray
    times: np.ndarray | None
    day: float | None  # The length of a day in the times' units, if they are real times
    users: np.ndarray  # The number of each row's user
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
        """Sorts the rows, and drops those with a NULL id.

        `rows` must be oldest first if they have `times`. `user` and `item` are the id columns, and
        `about` the items' other columns.
        """
        user_keys = fingerprints(rows, user)
        item_keys = fingerprints(rows, item)
        order = np.lexsort((item_keys, user_keys) if times is None else (user_keys, times))
        order = order[(user_keys[order] != 0) & (item_keys[order] != 0)]
        rows = rows.take(order)
        item_ids, items = IdTable.of(rows, item, about)
        users = np.unique(user_keys[order], return_inverse=True)[1]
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
        """Yields every real row and, for each positive one, up to `count` items that its user has
        no row of.
        """
        popularity = np.bincount(self.items[self.is_positive], minlength=len(self.item_ids))
        chances = popularity**_POPULARITY_POWER
        real_pairs = np.unique(pair_keys(self.users, self.items))
        batch_size = _ROWS_AT_A_TIME // (count + 1)
        for start in range(0, len(self.rows), batch_size):
            real = np.arange(start, min(start + batch_size, len(self.rows)))
            rows = real[self.is_positive[real]].repeat(count)
            items = np.zeros(len(rows), np.int64)
            to_draw = np.arange(len(rows))
            for _ in range(_DRAWS):
                items[to_draw] = random.choice(
                    len(chances), len(to_draw), p=chances / chances.sum()
                )
                keys = pair_keys(self.users[rows[to_draw]], items[to_draw])
                positions = np.minimum(np.searchsorted(real_pairs, keys), len(real_pairs) - 1)
                to_draw = to_draw[real_pairs[positions] == keys]
            rows = np.delete(rows, to_draw)
            items = np.delete(items, to_draw)
            is_drawn = np.arange(len(real) + len(rows)) >= len(real)
            yield Pairs(np.append(real, rows), np.append(self.items[real], items), is_drawn, {})

    def first_of_each_pair(self, among: np.ndarray) -> np.ndarray:
        """Returns a mask of the first positive row of each user and item, of the rows that `among` marks."""
        positive = np.flatnonzero(self.is_positive & among)
        firsts = np.unique(pair_keys(self.users, self.items)[positive], return_index=True)[1]
        is_first = np.zeros(len(self.rows), bool)
        is_first[positive[firsts]] = True
        return is_first
