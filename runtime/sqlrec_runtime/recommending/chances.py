"""Draws random items for recommend.explore.

The less often an item has been shown, the likelier it is. Items are drawn as rows of the ItemIndex,
the table of the items that a list may hold. An item has one place there (its index, not its rank in a
list), and may have several rows, such as one for each shop that sells it.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from sqlrec_runtime.recommending.items import ItemIndex


class Chances:
    """The weights of a draw: 1 / (1 + times shown) for each item's first allowed row, else 0.

    It never changes, so lists may share it.
    """

    def __init__(self, items: ItemIndex, exposures: np.ndarray, allowed_rows: np.ndarray) -> None:
        if items.has_further_rows:  # An item's chance must not grow with its rows.
            firsts = np.unique(items.places_of_rows(allowed_rows), return_index=True)[1]
            allowed_rows = allowed_rows[firsts]
        self.count = len(allowed_rows)  # How many rows have a weight
        self.weights = np.zeros(len(items.rows))
        self.weights[allowed_rows] = 1 / (1 + exposures[items.places_of_rows(allowed_rows)])
        self.sums = self.weights.cumsum()  # Running sums, in the order of the rows


class Exposures:
    """How often each item has been shown, by its place, with a cache of the Chances that follow."""

    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts
        self._chances: WeakKeyDictionary[object, Chances] = WeakKeyDictionary()

    def kept_chances(self, owner: object, make: Callable[[], Chances]) -> Chances:
        """Returns the chances that are cached for `owner`, which are made once and freed with it."""
        if owner not in self._chances:
            self._chances[owner] = make()
        return self._chances[owner]


class RemainingChances:
    """Draws without replacement for one list, from shared Chances less the rows that it has closed.

    Nothing is copied, so the cost grows only with the number of closed rows.
    """

    def __init__(self, chances: Chances) -> None:
        self._chances = chances
        self._closed = np.zeros(0, np.intp)  # Sorted

    def close(self, rows: np.ndarray) -> None:
        """Takes these rows out of later draws."""
        self._closed = np.union1d(self._closed, rows[self._chances.weights[rows] > 0])

    @property
    def total(self) -> float:
        """The summed weight of the open rows."""
        if len(self._closed) == self._chances.count:
            return 0.0
        return float(self._chances.sums[-1] - self._chances.weights[self._closed].sum())

    def weight_of(self, rows: np.ndarray) -> float:
        """Returns the summed weight of the open ones among these rows."""
        return float(self._chances.weights[np.setdiff1d(rows, self._closed)].sum())

    def draw(self, random: np.random.Generator) -> int:
        """Draws an open row by its weight. `total` must be above 0."""
        sums = self._chances.sums
        closed_sums = np.append(0, self._chances.weights[self._closed].cumsum())
        open_before_closed = sums[self._closed] - closed_sums[1:]
        while True:
            # A point among the open weights is moved past the closed weights that lie before it.
            point = random.random() * self.total
            point += closed_sums[open_before_closed.searchsorted(point, side="right")]
            row = int(sums.searchsorted(point, side="right"))
            if row < len(sums) and row not in self._closed:  # Only rounding can land elsewhere.
                return row
