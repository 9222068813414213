"""Team-draft interleaving (Radlinski, Kurup and Joachims, 2008).

In each round a coin says which side picks first, and each side adds its best item that the list can
still take. So neither side has more places or better ones, whatever the two lists hold.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain, count
from typing import NamedTuple

from sqlrec_runtime.experiments.assignment import CONTROL, TREATMENT
from sqlrec_runtime.pacing import give_way

_ORDERS = ((CONTROL, TREATMENT), (TREATMENT, CONTROL))


class Candidate(NamedTuple):
    item: str
    values: frozenset[Hashable] = frozenset()  # Those that max_per counts


class Pick(NamedTuple):
    side: str
    place: int  # In that side's own list
    is_credited: bool  # False where one side had run out, since such places would favour the other
    chance: float  # That this item got this place, given the picks above it


def team_draft(
    lists: Mapping[str, Sequence[Candidate]], k: int, salt: str, max_per: int | None = None
) -> list[Pick]:
    """Merges the lists of both arms. At most `max_per` of the items share a value.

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
    items = (each.item for each in chain(lists[CONTROL], lists[TREATMENT]))
    seed = sha256("\0".join([salt, *items]).encode()).digest()
    for block in count():
        for byte in sha256(seed + block.to_bytes(4)).digest():
            yield _ORDERS[byte % 2]


class _Draft:
    def __init__(self, lists: Mapping[str, Sequence[Candidate]], max_per: int | None) -> None:
        self._lists = lists
        self._max_per = max_per
        self._listed: set[str] = set()
        self._value_counts: Counter[Hashable] = Counter()
        self._next_places = dict.fromkeys(lists, 0)

    def play_round(self, order: tuple[str, str]) -> list[Pick]:
        """Up to two picks. There are none once both sides have run out."""
        first, second = order
        wanted = {side: self._best(side) for side in order}
        is_even = self._can_follow(second, wanted[first]) and self._can_follow(
            first, wanted[second]
        )
        wanted_items = {each.item for each in wanted.values() if each is not None}
        picks: list[Pick] = []
        for side in order:
            if (candidate := self._best(side)) is None:
                continue
            chance = 1.0 if picks else 1 / len(wanted_items)
            picks.append(Pick(side, self._next_places[side], is_even, chance))
            self._listed.add(candidate.item)
            self._value_counts.update(candidate.values)
        return picks

    def _best(self, side: str) -> Candidate | None:
        """An item that the list cannot take now is passed over for good."""
        candidates = self._lists[side]
        while self._next_places[side] < len(candidates):
            if self._fits(candidate := candidates[self._next_places[side]]):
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
        if candidate.item in self._listed or (after is not None and after.item == candidate.item):
            return False
        if self._max_per is None:
            return True
        pending = after.values if after is not None else frozenset()
        counts = (self._value_counts[value] + (value in pending) for value in candidate.values)
        return max(counts, default=0) < self._max_per
