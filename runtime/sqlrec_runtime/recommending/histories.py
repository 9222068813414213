"""The items of each of some users, as one flat array."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True)
class Histories:
    """A row of events for each user, oldest first. An item may repeat within a row.

    A weight is confidence. An event of weight 0 was seen but not liked: its item is the user's
    own, and says nothing of their taste.
    """

    starts: np.ndarray  # Row r is [starts[r], starts[r + 1])
    items: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, items: np.ndarray, count: int, weights: np.ndarray | None = None
    ) -> "Histories":
        """`count` rows from events that are oldest first. Those with a number below 0 are left out."""
        kept = np.flatnonzero((rows >= 0) & (items >= 0))
        order = kept[np.argsort(rows[kept], kind="stable")]
        weights = np.ones(len(order)) if weights is None else weights[order]
        return cls(
            _starts(np.bincount(rows[kept], minlength=count)),
            items[order].astype(np.int32),
            weights.astype(np.float32),
        )

    @classmethod
    def empty(cls, count: int) -> "Histories":
        return cls(np.zeros(count + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def rows(self) -> np.ndarray:
        """Each event's row."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    @property
    def steps_back(self) -> np.ndarray:
        """For each event, how many follow it in its row."""
        return np.repeat(self.starts[1:] - 1, self.lengths) - np.arange(len(self.items))

    def take(self, rows: np.ndarray) -> "Histories":
        """The histories with these numbers. A number below 0 gives an empty one."""
        firsts = self.starts[rows]
        lengths = np.where(rows < 0, 0, self.starts[rows + 1] - firsts)
        starts = _starts(lengths)
        events = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
        return Histories(starts, self.items[events], self.weights[events])

    def filter(self, kept: np.ndarray) -> "Histories":
        """The same rows, with the events that the mask keeps."""
        return Histories(_starts(kept)[self.starts], self.items[kept], self.weights[kept])

    def liked(self) -> "Histories":
        return self if self.weights.all() else self.filter(self.weights > 0)

    def without_runs(self) -> "Histories":
        """The same item several times in a row is one event, with the sum of their weights."""
        rows, is_first = self.rows, np.ones(len(self.items), bool)
        is_first[1:] = (self.items[1:] != self.items[:-1]) | (rows[1:] != rows[:-1])
        if is_first.all():
            return self
        weights = np.add.reduceat(self.weights, np.flatnonzero(is_first))
        return replace(self.filter(is_first), weights=weights)

    def latest(self, count: int) -> "Histories":
        return (
            self if self.lengths.max(initial=0) <= count else self.filter(self.steps_back < count)
        )

    def matrix(self, item_count: int) -> "sparse.csr_array":
        """(rows, items), with the sum of each pair's weights."""
        from scipy import sparse  # Lists from vectors start faster without it.

        starts = self.starts.astype(np.int32 if len(self.items) < 2**31 else np.int64)
        matrix = sparse.csr_array(
            (self.weights.astype(np.float32), self.items.copy(), starts), (len(self), item_count)
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def strengths(self, item_count: int) -> "sparse.csr_array":
        """`matrix` as log2(1 + sum): one event is 1, and a hundred repeats do not drown the rest."""
        matrix = self.matrix(item_count)
        matrix.data = np.log1p(matrix.data) / np.log1p(np.float32(1))
        return matrix


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
