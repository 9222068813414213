"""Candidates: the scored items of a batch of queries, which the stages of a pipeline pass on.

A query is one asker of a list, usually a user. Queries have different numbers of candidates, so all
lie in flat arrays with an offset for each query, as in a CSR matrix.
"""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.recommending.kinds import pair_keys
from sqlrec_runtime.recommending.top_k import top_k, top_k_of_row

NO_ITEM = -1  # Pads an array of items, or says that there is none.


@dataclass(frozen=True)
class Candidates:
    """The candidates of query q are the entries from starts[q] up to starts[q + 1]."""

    starts: np.ndarray
    # Positions in the ItemIndex: its items' places, or its rows if a stage tells an item's several
    # rows apart. Inside a model, they are the model's own numbers.
    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def of_lengths(cls, lengths: np.ndarray, items: np.ndarray, scores: np.ndarray) -> "Candidates":
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        return cls(starts, items, scores)

    @classmethod
    def of_one(cls, items: np.ndarray, scores: np.ndarray) -> "Candidates":
        """Makes the candidates of a single query."""
        return cls(np.array([0, len(items)]), items, scores)

    @classmethod
    def unscored(cls, queries: np.ndarray, items: np.ndarray, query_count: int) -> "Candidates":
        """Makes candidates of score 0 from pairs of a query and an item, which must be sorted by query."""
        scores = np.zeros(len(items), np.float32)
        if query_count == 1:
            return cls.of_one(items, scores)
        return cls.of_lengths(np.bincount(queries, minlength=query_count), items, scores)

    @classmethod
    def of_pairs(cls, keys: np.ndarray, query_count: int) -> "Candidates":
        """Does what `unscored` does, for sorted keys as the property `pairs` gives them."""
        return cls.unscored(keys >> 32, keys & 0xFFFFFFFF, query_count)

    @classmethod
    def of_padded(cls, items: np.ndarray, scores: np.ndarray) -> "Candidates":
        """Makes candidates from two arrays with a row for each query. A score of -inf marks padding."""
        is_candidate = scores > -np.inf
        return cls.of_lengths(is_candidate.sum(axis=1), items[is_candidate], scores[is_candidate])

    @classmethod
    def stacked(cls, parts: list["Candidates"]) -> "Candidates":
        """Concatenates the queries of all parts."""
        if len(parts) == 1:
            return parts[0]
        return cls.of_lengths(
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def queries(self) -> np.ndarray:
        """Each candidate's query."""
        if len(self.starts) == 2:
            return np.zeros(len(self.items), np.intp)
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def pairs(self) -> np.ndarray:
        """For each candidate, a 64-bit key with its query in the high half and its item in the low."""
        return pair_keys(self.queries, self.items)

    @property
    def ranks(self) -> np.ndarray:
        """Each candidate's position among those of its query, from 0."""
        return np.arange(len(self.items)) - self.starts[:-1].repeat(self.lengths)

    def with_scores(self, scores: np.ndarray) -> "Candidates":
        return Candidates(self.starts, self.items, scores)

    def filter(self, is_kept: np.ndarray) -> "Candidates":
        (positions,) = is_kept.nonzero()
        return Candidates(
            positions.searchsorted(self.starts), self.items[positions], self.scores[positions]
        )

    def take(self, queries: np.ndarray) -> "Candidates":
        """Returns the candidates of these queries alone."""
        lengths = self.lengths[queries]
        chosen = runs(self.starts[queries], lengths)
        return self.of_lengths(lengths, self.items[chosen], self.scores[chosen])

    def replacing(self, queries: np.ndarray, replacements: "Candidates") -> "Candidates":
        """Returns a copy in which these queries have the candidates of `replacements`."""
        sources = np.arange(len(self))
        sources[queries] = len(self) + np.arange(len(queries))
        return self.stacked([self, replacements]).take(sources)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the items and the scores with a row for each query, padded with NO_ITEM and -inf."""
        is_candidate = np.arange(self.lengths.max(initial=0)) < self.lengths[:, None]
        items = np.full(is_candidate.shape, NO_ITEM)
        scores = np.full(is_candidate.shape, -np.inf, self.scores.dtype)
        items[is_candidate] = self.items
        scores[is_candidate] = self.scores
        return items, scores

    def highest(self, count: int) -> "Candidates":
        """Keeps each query's `count` highest scores, without reordering them.

        Unlike `best` it needs no padding, so it suits queries of very unequal lengths.
        """
        if len(self.items) <= count or self.lengths.max() <= count:
            return self
        is_kept = np.empty(len(self.items), bool)
        is_kept[np.lexsort((-self.scores, self.queries))] = self.ranks < count
        return self.filter(is_kept)

    def best(self, count: int) -> "Candidates":
        """Returns each query's `count` best candidates, best first. In a tie, the earlier one wins."""
        if len(self.starts) == 2:  # A single query
            chosen = top_k_of_row(self.scores, count)
            return self.of_one(self.items[chosen], self.scores[chosen])
        items, scores = self.padded()
        scores, columns = top_k(scores, count)
        return self.of_padded(np.take_along_axis(items, columns, 1), scores)


def is_among(numbers: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Does what np.isin does, which takes several times as long on the small arrays of one list."""
    if not len(others):
        return np.zeros(numbers.shape, bool)
    others = np.sort(others)
    return others.take(others.searchsorted(numbers), mode="clip") == numbers


def first_of(
    order: np.ndarray, count: int, left_out: np.ndarray | None, is_open: np.ndarray | None
) -> np.ndarray:
    """Returns the first `count` items of `order` that are not `left_out`, and that `is_open` allows.

    It looks at a growing head of `order`, so it seldom passes over all items.
    """
    searched = count if left_out is None else count + len(left_out)
    while True:
        items = order[:searched]
        if left_out is not None:
            items = items[~is_among(items, left_out)]
        if is_open is not None:
            items = items[is_open[items]]
        if len(items) >= count or searched >= len(order):
            return items[:count]
        searched *= 8  # Growing this fast, it needs few rounds.


def values_at(items: np.ndarray, values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Looks up the value of each of `keys` among the sorted `items`. A missing one gets 0."""
    if not len(items):
        return np.zeros(keys.shape, values.dtype)
    positions = items.searchsorted(keys)
    return np.where(
        items.take(positions, mode="clip") == keys, values.take(positions, mode="clip"), 0
    )
