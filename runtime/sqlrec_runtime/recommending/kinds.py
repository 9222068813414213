"""The kinds of events (the column FOR kind), and what each kind means to a recommender.

Each kind has a role. It is the goal that lists aim for (a purchase), evidence that a goal may
follow (a view), a dislike, or an undo that cancels a goal event (a refund). This module numbers the
kinds, applies undos and weighs evidence. It also has the keys that stand for pairs of a user and an
item.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.spec.lists.event_columns import EventKind, kind_name

# An event's role. IGNORED is for an unknown kind, an applied undo, and the event that it undid.
GOAL, EVIDENCE, DISLIKE, UNDO, IGNORED = range(5)
_ROLES = {"goal": GOAL, "evidence": EVIDENCE, "dislike": DISLIKE, "undo": UNDO}


class EventArrays(NamedTuple):
    """Events as flat arrays, with a value for each event. Users and items are numbered from 0."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None
    roles: np.ndarray  # The roles of their kinds, with no undo applied yet
    is_liked: np.ndarray

    @property
    def pairs(self) -> np.ndarray:
        return pair_keys(self.users, self.items)

    @property
    def is_named(self) -> np.ndarray:
        """A mask of the events that have both a user and an item."""
        return (self.users >= 0) & (self.items >= 0)

    def take(self, positions: np.ndarray) -> "EventArrays":
        times = None if self.times is None else self.times[positions]
        return EventArrays(
            self.users[positions],
            self.items[positions],
            times,
            self.roles[positions],
            self.is_liked[positions],
        )

    def goals_among(self, is_chosen: np.ndarray) -> np.ndarray:
        """Returns a mask of the chosen goal events that no chosen event undoes."""
        chosen = self.take(is_chosen)
        is_goal = np.zeros(len(is_chosen), bool)
        is_goal[is_chosen] = standing_goals(chosen.pairs, chosen.times, chosen.roles)
        return is_goal

    def of_users_with(self, is_chosen: np.ndarray) -> np.ndarray:
        """Returns a mask of all events of the users who have a chosen one."""
        return np.bincount(self.users, is_chosen)[self.users] > 0


def kind_names(column: str, values: pa.Array) -> tuple[list[str], np.ndarray]:
    """Returns the names of a column's distinct values, and each row's position among them."""
    with reading(column, values, "one kind in each row"):
        encoded = pc.dictionary_encode(plain(values), null_encoding="encode")
    return [kind_name(each) for each in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def kind_numbers(column: str, values: pa.Array, kinds: Sequence[EventKind]) -> np.ndarray:
    """Returns each row's position in `kinds`, or -1 for an unknown kind."""
    names, positions = kind_names(column, values)
    numbers = {kind.name: number for number, kind in enumerate(kinds)}
    return np.array([numbers.get(name, -1) for name in names], np.int16)[positions]


def roles_of(numbers: np.ndarray, kinds: Sequence[EventKind]) -> np.ndarray:
    """Returns the role of each kind's number. The number -1 gets IGNORED."""
    return np.array([*(_ROLES[kind.role] for kind in kinds), IGNORED], np.int8)[numbers]


def weights_of(numbers: np.ndarray, kinds: Sequence[EventKind]) -> np.ndarray:
    """Returns the weight of each kind's number. The number -1 gets 0."""
    return np.array([*(kind.weight for kind in kinds), 0], np.float32)[numbers]


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Packs each pair into one int64, with the user in the high 32 bits and the item in the low."""
    return users.astype(np.int64) << 32 | items


def standing_goals(pairs: np.ndarray, times: np.ndarray | None, roles: np.ndarray) -> np.ndarray:
    """Returns a mask of the goal events that are not undone.

    An undo cancels the latest goal event before it that has the same key in `pairs`.
    """
    is_standing = roles == GOAL
    is_undo = roles == UNDO
    if not is_undo.any():
        return is_standing
    events = np.flatnonzero((is_standing | is_undo) & np.isin(pairs, pairs[is_undo]))
    moments = np.zeros(len(events)) if times is None else times[events]
    events = events[np.lexsort((is_undo[events], moments, pairs[events]))]
    # Goals and undos match as brackets do: a goal is undone if the count ever falls below its own.
    counts = np.cumsum(np.where(is_undo[events], -1, 1))
    # Each pair's counts lie above those of the pair before, so that it undoes nothing there.
    counts += 2 * len(events) * np.unique(pairs[events], return_inverse=True)[1]
    lowest_later = np.minimum.accumulate(counts[::-1])[::-1]
    is_standing[events[lowest_later < counts]] = False
    return is_standing


def weighed_kinds(
    kinds: Sequence[EventKind],
    numbers: np.ndarray,
    pairs: np.ndarray,
    times: np.ndarray | None,
    is_liked: np.ndarray,
) -> list[EventKind]:
    """Returns the kinds, with a new weight for each kind of evidence.

    The weight is the share of that kind's events that a goal event of the same user and item
    followed. `numbers` has each event's kind.
    """
    roles = roles_of(numbers, kinds)
    moments = np.zeros(len(pairs)) if times is None else times
    is_goal = standing_goals(pairs, times, roles) & is_liked
    distinct, pair_of_event = np.unique(pairs, return_inverse=True)
    last_goals = np.full(len(distinct), np.nan)
    np.fmax.at(last_goals, pair_of_event[is_goal], moments[is_goal])
    is_evidence = (roles == EVIDENCE) & is_liked
    led_to_goal = (last_goals[pair_of_event] >= moments)[is_evidence]
    counts = np.bincount(numbers[is_evidence], minlength=len(kinds))
    shares = np.bincount(numbers[is_evidence], led_to_goal, len(kinds)) / np.maximum(counts, 1)
    return [
        kind.model_copy(update={"weight": float(share)}) if kind.role == "evidence" else kind
        for kind, share in zip(kinds, shares, strict=True)
    ]


def distinct_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Does what np.unique does with `return_inverse`, which takes twice as long on one list's few keys."""
    order = keys.argsort()
    in_order = keys[order]
    is_first = np.empty(len(keys), bool)
    is_first[:1] = True
    np.not_equal(in_order[1:], in_order[:-1], out=is_first[1:])
    positions = np.empty(len(keys), np.intp)
    positions[order] = is_first.cumsum() - 1
    return in_order[is_first], positions
