"""Histories: the events of a batch of users, in flat arrays with an offset for each user.

An event is a user's interaction with an item. A basket is a user's events at one time. An event's
role says what it means: it is the goal (such as a purchase), evidence for the goal (a view), a
dislike, or an undo (a refund). The items of a user's goal events are their "own" items.

Other modules also use the class for any rows of numbers that differ in length.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sqlrec_runtime.recommending.kinds import (
    DISLIKE,
    GOAL,
    IGNORED,
    UNDO,
    pair_keys,
    standing_goals,
)

if TYPE_CHECKING:
    from scipy import sparse


# ln 2, as the float32 that makes the strength of a single event exactly 1
_LOG_2 = np.log1p(np.float32(1))


@dataclass(frozen=True)
class Histories:
    """A row of events for each user, oldest first.

    An item may repeat within a row. A weight says how much an event counts. For evidence, it
    includes how often that kind of event leads to the goal. A goal event of weight 0 was seen but
    not liked: its item is the user's own, and says nothing of their taste.
    """

    starts: np.ndarray  # Row r is [starts[r], starts[r + 1])
    items: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None = None  # Without them, each event is a basket of its own.
    roles: np.ndarray | None = None  # Without them, each is a goal event.
    kinds: np.ndarray | None = None  # Positions in EventColumns.kinds, or -1
    # An event on an item that the model does not know is replaced by events on similar known items,
    # its stand-ins. For those, this has the new item's row in Queries.new_items, and otherwise -1.
    stands_for: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        items: np.ndarray,
        count: int,
        weights: np.ndarray | None = None,
        times: np.ndarray | None = None,
        roles: np.ndarray | None = None,
        kinds: np.ndarray | None = None,
        stands_for: np.ndarray | None = None,
    ) -> "Histories":
        """Groups events, which are oldest first, into `count` rows.

        An event whose row or item is below 0 is left out.
        """
        valid = np.flatnonzero((rows >= 0) & (items >= 0))
        order = valid[np.argsort(rows[valid], kind="stable")]
        weights = np.ones(len(order)) if weights is None else weights[order]
        return cls(
            _starts(np.bincount(rows[valid], minlength=count)),
            items[order].astype(np.int32),
            weights.astype(np.float32),
            *(
                None if values is None else values[order]
                for values in (times, roles, kinds, stands_for)
            ),
        )

    @classmethod
    def empty(cls, count: int) -> "Histories":
        return cls(np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def has_empty_rows(self) -> bool:
        return bool(np.count_nonzero(self.starts[1:] == self.starts[:-1]))

    @property
    def rows(self) -> np.ndarray:
        """Each event's row."""
        if len(self.starts) == 2:  # A single row
            return np.zeros(len(self.items), np.int32)
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    @property
    def pairs(self) -> np.ndarray:
        """For each event, a 64-bit key of its row and its item."""
        return pair_keys(self.rows, self.items)

    @property
    def events_back(self) -> np.ndarray:
        """For each event, how many follow it in its row."""
        return np.repeat(self.starts[1:] - 1, self.lengths) - np.arange(len(self.items))

    @property
    def steps_back(self) -> np.ndarray:
        """For each event, how many baskets follow its own in its row."""
        if self.times is None:
            return self.events_back
        baskets = self.opens_basket.cumsum()
        if len(self.starts) == 2:
            return baskets[-1:] - baskets
        return baskets[np.repeat(self.starts[1:] - 1, self.lengths)] - baskets

    @property
    def opens_basket(self) -> np.ndarray:
        """A mask of the first event of each basket."""
        if self.times is None:
            return np.ones(len(self.items), bool)
        return self._opens_run(self.times)

    def last_items(self) -> np.ndarray:
        """Returns each row's last item, or -1 for an empty row."""
        return np.append(self.items, -1)[np.where(self.lengths > 0, self.starts[1:] - 1, -1)]

    def baskets(self) -> "Histories":
        """Returns the same events, with a row for each basket."""
        return replace(self, starts=np.append(np.flatnonzero(self.opens_basket), len(self.items)))

    def take(self, rows: np.ndarray) -> "Histories":
        """Returns these rows. A number below 0 gives an empty row."""
        if len(rows) == 1 and rows[0] >= 0:  # A single row is a slice, and needs no copy.
            row = int(rows[0])
            first, end = self.starts[row : row + 2].tolist()
            return self._with_events(np.array([0, end - first]), slice(first, end))
        firsts = self.starts[rows]
        lengths = np.where(rows < 0, 0, self.starts[rows + 1] - firsts)
        starts = _starts(lengths)
        events = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
        return self._with_events(starts, events)

    def filter(self, is_kept: np.ndarray) -> "Histories":
        """Returns the same rows, with only the events that the mask keeps."""
        return self._with_events(_starts(is_kept)[self.starts], is_kept)

    def with_items(self, items: np.ndarray) -> "Histories":
        return Histories(
            self.starts, items, self.weights, self.times, self.roles, self.kinds, self.stands_for
        )

    def reordered(self, order: np.ndarray) -> "Histories":
        """Returns the events in this order, which must move them only within their rows."""
        return self._with_events(self.starts, order)

    def liked(self) -> "Histories":
        """Returns the events whose weight is above 0."""
        are_all_liked = np.count_nonzero(self.weights) == len(self.weights)
        return self if are_all_liked else self.filter(self.weights > 0)

    def without_stand_ins(self) -> "Histories":
        return self if self.stands_for is None else self.filter(self.stands_for < 0)

    def own(self) -> "Histories":
        """Returns the goal events, whose items are the user's own."""
        return self if self.roles is None else self.filter(self.roles == GOAL)

    def barred(self, with_own: bool) -> "Histories":
        """Returns the events that keep their item off the list: dislikes, and goal events if `with_own`."""
        if self.roles is None:
            return self if with_own else Histories.empty(len(self))
        return self.filter((self.roles == DISLIKE) | ((self.roles == GOAL) & with_own))

    def after_undoing(self) -> "Histories":
        """Applies each undo: both it and the goal event that it cancels get the role IGNORED."""
        if self.roles is None or not (self.roles == UNDO).any():
            return self
        pairs = self.pairs
        if self.stands_for is not None:
            # The undo of a new item must cancel that item's stand-ins alone.
            new_items = self.items.max() + 1 + self.stands_for
            pairs = pair_keys(self.rows, np.where(self.stands_for < 0, self.items, new_items))
        is_standing = standing_goals(pairs, self.times, self.roles)
        is_void = np.isin(self.roles, (GOAL, UNDO)) & ~is_standing
        roles = np.where(is_void, np.int8(IGNORED), self.roles)
        return replace(self, weights=self.weights * ~is_void, roles=roles)

    def without_runs(self) -> "Histories":
        """Merges immediate repeats of an item into one event, with the sum of their weights.

        A repeat is immediate within a basket, or if the item is alone in two baskets in a row.
        """
        merged = self._merged(self._opens_run(self.items) | self.opens_basket)
        opens_basket = merged.opens_basket
        is_alone = opens_basket & np.append(opens_basket[1:], True)
        follows_alone = is_alone & np.append(False, is_alone[:-1])
        return merged._merged(merged._opens_run(merged.items) | ~follows_alone)

    def latest(self, count: int) -> "Histories":
        """Returns the last `count` baskets of each row."""
        if self.lengths.max(initial=0) <= count:
            return self
        return self.filter(self.steps_back < count)

    def matrix(self, item_count: int) -> "sparse.csr_array":
        """Returns a sparse matrix of (rows, items), with the summed weight of each row's events on
        an item.
        """
        from scipy import sparse  # Lists from vectors start faster without it.

        starts = self.starts.astype(np.int32 if len(self.items) < 2**31 else np.int64)
        matrix = sparse.csr_array(
            (self.weights.astype(np.float32), self.items.copy(), starts), (len(self), item_count)
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def strengths(self, item_count: int) -> "sparse.csr_array":
        """Returns `matrix`, with each sum dampened by `strength_of`."""
        matrix = self.matrix(item_count)
        matrix.data = strength_of(matrix.data)
        return matrix

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns a single row's distinct items, sorted, and their summed weights.

        That is what `matrix` holds, but a sparse matrix takes longer to build than one list to
        score.
        """
        order = self.items.argsort(kind="stable")
        items = self.items[order]
        is_repeat = items[1:] == items[:-1]
        if not np.count_nonzero(is_repeat):
            return items, self.weights[order].astype(np.float32, copy=False)
        is_first = np.append(True, ~is_repeat)
        totals = np.zeros(np.count_nonzero(is_first), np.float32)
        np.add.at(totals, is_first.cumsum() - 1, self.weights[order].astype(np.float32))
        return items[is_first], totals

    def _with_events(self, starts: np.ndarray, events: np.ndarray | slice) -> "Histories":
        return Histories(
            starts,
            self.items[events],
            self.weights[events],
            None if self.times is None else self.times[events],
            None if self.roles is None else self.roles[events],
            None if self.kinds is None else self.kinds[events],
            None if self.stands_for is None else self.stands_for[events],
        )

    def _opens_run(self, values: np.ndarray) -> np.ndarray:
        """Returns a mask of the events that are first in their row, or differ from the one before."""
        opens = np.ones(len(values) + 1, bool)
        opens[1:-1] = values[1:] != values[:-1]
        opens[self.starts] = True
        return opens[:-1]

    def _merged(self, is_first: np.ndarray) -> "Histories":
        """Merges each event that is not marked into the last marked one, adding up their weights."""
        if is_first.all():
            return self
        weights = np.add.reduceat(self.weights, np.flatnonzero(is_first))
        return replace(self.filter(is_first), weights=weights)


def strength_of(totals: np.ndarray) -> np.ndarray:
    """Returns log2(1 + total), so that one event counts 1, and a hundred repeats do not drown the rest."""
    return np.log1p(totals) / _LOG_2


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
