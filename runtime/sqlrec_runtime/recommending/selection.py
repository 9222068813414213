"""recommend.max_per and recommend.diversity, where what is listed changes what may follow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import pair_keys
from sqlrec_runtime.recommending.likeness import Likeness

_PLACES_PER_GUESS = 25
_MAX_HELD_VALUES = 2**20


@dataclass(frozen=True)
class Quota:
    """At most `limit` of a list's items have any one value."""

    values: Histories  # For each row of the items
    limit: int

    @cached_property
    def rows_of_values(self) -> Histories:
        values = self.values
        return Histories.of(values.items, values.rows, int(values.items.max(initial=0)) + 1)


@dataclass(frozen=True)
class Selection:
    """Fills lists one place at a time."""

    quotas: list[Quota]
    diversity: float
    likeness: Likeness

    def chosen(self, candidates: Candidates, shown: np.ndarray, k: int) -> Candidates:
        """Each query's list. `shown` are the candidates' scores as users get them."""
        pool, scores = candidates.padded()
        counters = [_Counter(quota, pool) for quota in self.quotas]
        diversity = None
        if self.diversity and pool.size:
            relevance = candidates.with_scores(shown).padded()[1]
            diversity = Diversity(self.diversity, self.likeness, pool, relevance, k)
        columns = _select(scores, min(k, pool.shape[1]), counters, diversity)
        scores = np.where(columns >= 0, np.take_along_axis(scores, columns, 1), -np.inf)
        return Candidates.of_padded(np.take_along_axis(pool, columns, 1), scores)


class _Counter:
    """The room that a quota leaves in each list."""

    def __init__(self, quota: Quota, pool: np.ndarray) -> None:
        entries = quota.values.take(pool.ravel())
        self._width = pool.shape[1]
        self._pairs = entries.rows
        keys = pair_keys(self._pairs // self._width, entries.items)
        distinct, counters = np.unique(keys, return_inverse=True)
        self._entries = replace(entries, items=counters)
        self._room = np.full(len(distinct), quota.limit)

    def take(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Counts these candidates as listed. Returns the flat places of all that are now barred."""
        self._room[self._entries.take(users * self._width + columns).items] -= 1
        return self._pairs[self._room[self._entries.items] <= 0]


class Diversity:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998).

    The next item has the highest (1 - weight) · relevance - weight · likeness, where relevance is
    its score scaled from 0 to 1 among the candidates, and likeness is to the most alike listed item.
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
        self._ahead = min(k // _PLACES_PER_GUESS, most_at_once - 1)
        self._asked_ahead: dict[int, np.ndarray] = {}
        self._is_asked = pool[0] < 0
        is_known = np.isfinite(scores) & (pool >= 0)
        low = np.where(is_known, scores, np.inf).min(axis=1, keepdims=True)
        high = np.where(is_known, scores, -np.inf).max(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            relevance = np.nan_to_num((scores - low) / (high - low))
        # So that scores still break the ties when the weight is 1
        self._relevance = np.where(is_known, max(1 - weight, 1e-9) * relevance, -2)
        self._nearest = np.zeros(pool.shape)

    def take(self, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Counts these candidates as listed. Returns the worth of all candidates after that."""
        if self._ahead > 0:
            alike = self._likeness_with_guesses(int(columns[0]))
        else:
            alike = self._likeness.between(self._pool[users, columns], self._pool[users])
        self._nearest[users] = np.maximum(self._nearest[users], alike)
        return self._worth()

    def take_any(self, row: int) -> np.ndarray:
        """As `take`, for the only user and an item that need not be a candidate."""
        self._nearest = np.maximum(
            self._nearest, self._likeness.between(np.array([row]), self._pool)
        )
        return self._worth()

    def _worth(self) -> np.ndarray:
        return self._relevance - self._weight * self._nearest

    def _likeness_with_guesses(self, column: int) -> np.ndarray:
        """How alike one candidate is to each of the only user's candidates."""
        if column not in self._asked_ahead:
            pool = self._pool[0]
            self._is_asked[column] = True
            room = max(0, _MAX_HELD_VALUES // len(pool) - len(self._asked_ahead))
            others = np.flatnonzero(~self._is_asked)
            guesses = others[np.argsort(-self._worth()[0, others])[: min(self._ahead, room)]]
            self._is_asked[guesses] = True
            columns = [column, *guesses.tolist()]
            rows = self._likeness.between(pool[columns], self._pool)
            self._asked_ahead.update(zip(columns, map(np.copy, rows), strict=True))
        return self._asked_ahead.pop(column)


def _select(
    keys: np.ndarray, k: int, counters: list[_Counter], diversity: Diversity | None
) -> np.ndarray:
    """The columns of each row's list, and then -1. A key of -inf is no candidate."""
    chosen = np.full((len(keys), k), -1)
    is_open = keys > -np.inf
    for place in range(k):
        give_way()
        if not len(users := np.flatnonzero(is_open.any(axis=1))):
            break
        columns = chosen[users, place] = np.where(is_open, keys, -np.inf)[users].argmax(axis=1)
        is_open[users, columns] = False
        for counter in counters:
            is_open.flat[counter.take(users, columns)] = False
        if diversity is not None and place + 1 < k:
            keys = diversity.take(users, columns)
    return chosen
