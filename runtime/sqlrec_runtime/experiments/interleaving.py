"""Merges the control's and the treatment's list by team-draft interleaving.

The method is that of Radlinski, Kurup and Joachims (2008). In each round a coin says which side
(arm) picks first, and each side adds its best item that the merged list can still take. So while
both have items, neither gets better positions on average. A user's event on an item is later
credited to the side that picked it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain, count
from typing import NamedTuple

from sqlrec_runtime.experiments.assignment import CONTROL, TREATMENT
from sqlrec_runtime.pacing import give_way

_ORDERS = ((CONTROL, TREATMENT), (TREATMENT, CONTROL))  # Who picks first and second, by the coin


class Candidate(NamedTuple):
    """An item of one side's list."""

    item: str
    values: frozenset[Hashable] = frozenset()  # Its values in the column that max_per limits


class Pick(NamedTuple):
    """An item of the merged list."""

    side: str
    place: int  # The item's index in that side's own list
    # Whether events on the item count for `side`. False in a round where a side could run out, since
    # such picks would favour the other side.
    is_credited: bool
    chance: float  # The chance that this item got this position, given the picks above it


def team_draft(
    lists: Mapping[str, Sequence[Candidate]], k: int, salt: str, max_per: int | None = None
) -> list[Pick]:
    """Returns up to `k` picks from both arms' lists. At most `max_per` of the items share a value.

    The coins come from `salt` and the lists, so that a page which is loaded again looks the same.
    """
    draft = _Draft(lists, max_per)
    picks: list[Pick] = []
    for order in _orders(salt, lists):
        give_way()
        round_picks = draft.play_round(order)
        picks += round_picks
        if not round_picks or len(picks) >= k:
            break
    return picks[:k]


def _orders(salt: str, lists: Mapping[str, Sequence[Candidate]]) -> Iterator[tuple[str, str]]:
    """Yields, without end, the order in which the sides pick in each round."""
    items = (candidate.item for candidate in chain(lists[CONTROL], lists[TREATMENT]))
    seed = sha256("\0".join([salt, *items]).encode()).digest()
    for block in count():
        for byte in sha256(seed + block.to_bytes(length=4)).digest():
            yield _ORDERS[byte % 2]


class _Draft:
    """The state of one merge: what is listed so far, and how far each side's list is used up."""

    def __init__(self, lists: Mapping[str, Sequence[Candidate]], max_per: int | None) -> None:
        self._lists = lists
        self._max_per = max_per
        self._listed: set[str] = set()
        self._value_counts: Counter[Hashable] = Counter()
        self._next_places = dict.fromkeys(lists, 0)

    def play_round(self, order: tuple[str, str]) -> list[Pick]:
        """Lets each side pick once. Returns up to two picks, and none once both have run out."""
        first, second = order
        favourites = {side: self._best(side) for side in order}
        second_can_follow = self._can_follow(second, favourites[first])
        is_even = second_can_follow and self._can_follow(first, favourites[second])
        favourite_items = {best.item for best in favourites.values() if best is not None}
        picks: list[Pick] = []
        for side in order:
            candidate = self._best(side)
            if candidate is None:
                continue
            # Only the round's first pick depends on the coin, and only if the favourites differ.
            chance = 1.0 if picks else 1 / len(favourite_items)
            picks.append(Pick(side, self._next_places[side], is_even, chance))
            self._listed.add(candidate.item)
            self._value_counts.update(candidate.values)
        return picks

    def _best(self, side: str) -> Candidate | None:
        """Returns the side's best item that still fits. One that does not is passed over for good."""
        candidates = self._lists[side]
        while self._next_places[side] < len(candidates):
            candidate = candidates[self._next_places[side]]
            if self._fits(candidate):
                return candidate
            self._next_places[side] += 1
        return None

    def _can_follow(self, side: str, pick: Candidate | None) -> bool:
        """Whether this side would still have an item after the other side's pick."""
        if pick is None:
            return False
        candidates = self._lists[side]
        places = range(self._next_places[side], len(candidates))
        return any(self._fits(candidates[place], after=pick) for place in places)

    def _fits(self, candidate: Candidate, after: Candidate | None = None) -> bool:
        """Whether the merged list can take the candidate, supposing that `after` is added first."""
        if candidate.item in self._listed or (after is not None and after.item == candidate.item):
            return False
        if self._max_per is None:
            return True
        pending = after.values if after is not None else frozenset()
        counts = (self._value_counts[value] + (value in pending) for value in candidate.values)
        return max(counts, default=0) < self._max_per
