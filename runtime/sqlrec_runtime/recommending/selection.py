"""The last stage of a pipeline: picks each list from its candidates under max_per and diversity.

With recommend.max_per and recommend.diversity, what is listed changes what may follow. So lists are
filled one position at a time, for all users of a batch at once. A `pool` is an array of (users,
candidates) with rows of the ItemIndex, and a `column` is a candidate's position in it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import pair_keys
from sqlrec_runtime.recommending.likeness import Likeness

# A list of k items fetches the likenesses of up to k // _POSITIONS_PER_GUESS candidates ahead.
_POSITIONS_PER_GUESS = 25
_MAX_HELD_VALUES = 2**20  # The most likenesses that are held ahead


@dataclass(frozen=True)
class Quota:
    """At most `limit` of a list's items have any one value."""

    values: Histories  # For each row of the items, the numbers of its values
    limit: int

    @cached_property
    def rows_of_values(self) -> Histories:
        """For each value, the rows of the items that have it."""
        values = self.values
        return Histories.of(values.items, values.rows, int(values.items.max(initial=0)) + 1)


@dataclass(frozen=True)
class Selection:
    """Fills lists one position at a time. `diversity` is the weight of likeness, from 0 to 1."""

    quotas: list[Quota]
    diversity: float
    likeness: Likeness

    def chosen(self, candidates: Candidates, shown: np.ndarray, k: int) -> Candidates:
        """Returns each query's list of up to k items.

        `shown` are the candidates' scores as users get them.
        """
        pool, scores = candidates.padded()
        counters = [_QuotaCounter(quota, pool) for quota in self.quotas]
        diversity = None
        if self.diversity and pool.size:
            relevance = candidates.with_scores(shown).padded()[1]
            diversity = Diversity(self.diversity, self.likeness, pool, relevance, k)
        columns = _select(scores, min(k, pool.shape[1]), counters, diversity)
        scores = np.where(columns >= 0, np.take_along_axis(scores, columns, 1), -np.inf)
        return Candidates.of_padded(np.take_along_axis(pool, columns, 1), scores)


class _QuotaCounter:
    """Counts how much room a quota leaves, for each list and each value."""

    def __init__(self, quota: Quota, pool: np.ndarray) -> None:
        entries = quota.values.take(pool.ravel())  # An entry is one value of one candidate.
        self._width = pool.shape[1]
        self._candidate_of_entry = entries.rows
        keys = pair_keys(self._candidate_of_entry // self._width, entries.items)
        distinct, counters = np.unique(keys, return_inverse=True)
        self._entries = replace(entries, items=counters)
        self._room = np.full(len(distinct), quota.limit)  # For each pair of a list and a value

    def take(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Counts these candidates as listed.

        Returns the positions, in the flattened pool, of all candidates that the quota now bars.
        """
        self._room[self._entries.take(users * self._width + columns).items] -= 1
        return self._candidate_of_entry[self._room[self._entries.items] <= 0]


class Diversity:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998).

    The next item is the one of the highest worth, (1 - weight) · relevance - weight · likeness.
    Relevance is its score, scaled from 0 to 1 among the candidates. Likeness is that to the most
    similar listed item.
    """

    def __init__(
        self,
        weight: float,
        likeness: Likeness,
        pool: np.ndarray,
        scores: np.ndarray,
        k: int,
    ) -> None:
        self._weight = weight
        self._likeness = likeness
        self._pool = pool
        # Asking the model costs far more than its arithmetic for one item. So for one user's long
        # list, the candidates that will probably be listed next are asked about along with it.
        most_at_once = likeness.batch_size if len(pool) == 1 else 0
        self._ahead = min(k // _POSITIONS_PER_GUESS, most_at_once - 1)
        # By column, likenesses that were fetched ahead
        self._asked_ahead: dict[int, np.ndarray] = {}
        # By column, whether its likenesses have been fetched. Padding is marked, to be never fetched.
        self._is_asked = pool[0] < 0
        is_known = np.isfinite(scores) & (pool >= 0)
        low = np.where(is_known, scores, np.inf).min(axis=1, keepdims=True)
        high = np.where(is_known, scores, -np.inf).max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            relevance = np.nan_to_num((scores - low) / (high - low))
        # The 1e-9 lets scores break ties even at a weight of 1. The -2 is below any real worth, and
        # puts padding and candidates without a score last.
        self._relevance = np.where(is_known, max(1 - weight, 1e-9) * relevance, -2)
        self._nearest = np.zeros(pool.shape)  # Each candidate's likeness to the closest listed item

    def take(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Counts these candidates as listed. Returns the worth of all candidates after that."""
        if self._ahead > 0:
            alike = self._likeness_with_guesses(int(columns[0]))
        else:
            alike = self._likeness.between(self._pool[users, columns], self._pool[users])
        self._nearest[users] = np.maximum(self._nearest[users], alike)
        return self._worth()

    def take_any(self, row: int) -> np.ndarray:
        """Does what `take` does, for a single user and an item that need not be a candidate."""
        self._nearest = np.maximum(
            self._nearest, self._likeness.between(np.array([row]), self._pool)
        )
        return self._worth()

    def _worth(self) -> np.ndarray:
        return self._relevance - self._weight * self._nearest

    def _likeness_with_guesses(self, column: int) -> np.ndarray:
        """Returns how alike one candidate is to each of a single user's candidates.

        If that must be fetched, it is fetched too for the candidates that will probably be listed
        next.
        """
        if column not in self._asked_ahead:
            pool = self._pool[0]
            self._is_asked[column] = True
            room = max(0, _MAX_HELD_VALUES // len(pool) - len(self._asked_ahead))
            unasked = np.flatnonzero(~self._is_asked)
            guesses = unasked[np.argsort(-self._worth()[0, unasked])[: min(self._ahead, room)]]
            self._is_asked[guesses] = True
            columns = [column, *guesses.tolist()]
            rows = self._likeness.between(pool[columns], self._pool)
            self._asked_ahead.update(zip(columns, map(np.copy, rows), strict=True))
        return self._asked_ahead.pop(column)


def _select(
    scores: np.ndarray, k: int, counters: list[_QuotaCounter], diversity: Diversity | None
) -> np.ndarray:
    """Returns the columns of each user's list, padded with -1. A score of -inf marks padding."""
    chosen = np.full((len(scores), k), -1)
    is_open = scores > -np.inf
    for position in range(k):
        give_way()
        users = np.flatnonzero(is_open.any(axis=1))
        if not len(users):
            break
        columns = np.where(is_open, scores, -np.inf)[users].argmax(axis=1)
        chosen[users, position] = columns
        is_open[users, columns] = False
        for counter in counters:
            is_open.flat[counter.take(users, columns)] = False
        if diversity is not None and position + 1 < k:
            scores = diversity.take(users, columns)
    return chosen
