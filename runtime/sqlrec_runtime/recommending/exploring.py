"""recommend.explore: gives some positions of a list to random items, and records each item's chance.

That chance, the propensity, lets logged lists be analysed without bias later. The pipeline calls
this instead of its usual selection. Items are rows of the ItemIndex, the table of the items
that a list may hold, in which one item may have several rows.

A *quota* is the limit of recommend.max_per on the listed items that share a value. A *pool* is one
query's scored candidates.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.data.id_table import fingerprints
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.chances import Chances, Exposures, RemainingChances
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.selection import Diversity, Selection
from sqlrec_runtime.recommending.sources import Queries


@dataclass(frozen=True)
class ExploredLists(Candidates):
    """Finished lists, with two more values for each listed item."""

    propensities: np.ndarray  # The chance that the item got its position, given the items above it
    is_explored: np.ndarray  # Whether it was drawn at random


@dataclass(frozen=True)
class Exploration:
    """The settings of recommend.explore."""

    share: float  # The chance that a position goes to a random item
    exposures: Exposures  # How often each item has been shown. Rarely shown ones are drawn more.
    seed: int | None
    id_columns: list[str]  # The columns that identify a query, and so seed its draws

    def generators(self, queries: Queries) -> list[np.random.Generator]:
        """Returns a random generator for each query.

        With a seed, a user's draws do not depend on who else asks. Guests have no id, so their
        given events are part of the seed too.
        """
        if self.seed is None:
            return [np.random.default_rng()] * len(queries)
        ids = fingerprints(queries.rows, self.id_columns).tolist()
        given = queries.histories.filter(queries.is_given[queries.histories.rows])
        events = np.split(given.items, given.starts[1:-1])
        return [
            np.random.default_rng([self.seed, id_hash, zlib.crc32(items.tobytes())])
            for id_hash, items in zip(ids, events, strict=True)
        ]


class Pool(NamedTuple):
    """One query's candidates, with the scores that order them."""

    rows: np.ndarray
    scores: np.ndarray
    shown_scores: np.ndarray  # The scores as users get them
    is_whole: bool  # Whether a larger pool would have no more


class Pick(NamedTuple):
    """One listed item."""

    row: int
    propensity: float
    is_explored: bool


class ExploringList:
    """Fills one list, a position at a time.

    With the chance `share`, a position goes to a random open item, drawn by its weight. Otherwise
    it goes to the best open candidate. An item is open until it is listed or a quota bars it.
    """

    def __init__(
        self,
        exploration: Exploration,
        items: ItemIndex,
        selection: Selection | None,
        chances: Chances,
        left_out: np.ndarray,
    ) -> None:
        """`left_out` are rows that `chances` may allow, and this list must not hold."""
        self._share = exploration.share
        self._items = items
        self._selection = selection
        self._quotas = [] if selection is None else selection.quotas
        # For each quota, the listed items of each value
        self._counts: list[dict[int, int]] = [{} for _ in self._quotas]
        self._is_closed = np.zeros(len(items.rows), bool)
        self._picks: list[Pick] = []
        self._chances = RemainingChances(chances)
        self._chances.close(left_out)

    def filled(self, k: int, pools: Iterator[Pool], random: np.random.Generator) -> list[Pick]:
        """Picks up to k items.

        If a pool has no open candidate left, the next and larger one is taken.
        """
        best = _BestCandidate(next(pools), self._selection, self._picks)
        while len(self._picks) < k:
            give_way()
            best_row = best.row(self._is_closed)
            while best_row is None and not best.pool.is_whole:
                best = _BestCandidate(next(pools), self._selection, self._picks)
                best_row = best.row(self._is_closed)
            if best_row is None:
                break
            pick = self._picked(best_row, random)
            self._picks.append(pick)
            self._close_after(pick.row)
            best.take(pick.row)
        return self._picks

    def _picked(self, best_row: int, random: np.random.Generator) -> Pick:
        """Picks the best or a random row. Its propensity adds up both ways of getting that item."""
        total = self._chances.total
        if not total:
            return Pick(best_row, propensity=1.0, is_explored=False)
        row = best_row
        is_explored = random.random() < self._share
        if is_explored:
            row = self._chances.draw(random)
        item_rows = self._rows_of_item(row)
        by_chance = self._share * self._chances.weight_of(item_rows) / total
        as_the_best = 1 - self._share if best_row in item_rows else 0
        return Pick(row, by_chance + as_the_best, is_explored)

    def _close_after(self, row: int) -> None:
        """Closes a listed item, and every item that has a value whose quota is now full."""
        self._close(self._rows_of_item(row))
        for quota, counts in zip(self._quotas, self._counts, strict=True):
            for value in quota.values.take(np.array([row])).items.tolist():
                counts[value] = counts.get(value, 0) + 1
                if counts[value] >= quota.limit:
                    self._close(quota.rows_of_values.take(np.array([value])).items)

    def _close(self, rows: np.ndarray) -> None:
        self._is_closed[rows] = True
        self._chances.close(rows)

    def _rows_of_item(self, row: int) -> np.ndarray:
        rows = np.array([row])
        if not self._items.has_further_rows:
            return rows
        return self._items.rows_of_items.take(self._items.places_of_rows(rows)).items


class _BestCandidate:
    """Tracks which candidate gets the next position unless a random item does."""

    def __init__(self, pool: Pool, selection: Selection | None, listed: list[Pick]) -> None:
        self.pool = pool
        self._worth = pool.scores
        self._diversity = None
        if selection is not None and selection.diversity and len(pool.rows):
            self._diversity = Diversity(
                selection.diversity,
                selection.likeness,
                pool.rows[None],
                pool.shown_scores[None],
                # The list's length would only make it fetch likenesses ahead, for `take`.
                k=0,
            )
        for pick in listed:
            self.take(pick.row)

    def row(self, is_closed: np.ndarray) -> int | None:
        open_columns = np.flatnonzero(~is_closed[self.pool.rows])
        if not len(open_columns):
            return None
        return int(self.pool.rows[open_columns[self._worth[open_columns].argmax()]])

    def take(self, row: int) -> None:
        """Notes that a row is listed. With diversity, that lowers the worth of similar candidates."""
        if self._diversity is not None:
            self._worth = self._diversity.take_any(row)[0]
