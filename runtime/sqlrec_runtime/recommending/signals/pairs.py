"""Signals about a user, and about a user and an item together, from that user's history alone.

Signals are the input features by which trees or a ranker order candidates, and `meanings.py`
describes each by name. A goal event is one of the kind that lists aim for, such as a purchase. A
basket is a user's events at one time.
"""

import numpy as np

from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import GOAL, distinct_keys, pair_keys
from sqlrec_runtime.recommending.signals.items import NEVER, ItemSignals

_HALF_LIVES = {"7d": 7, "30d": 30, "120d": 120}  # In days
_FADES = {"late": 0.6, "long": 0.9}  # An event's weight is multiplied by this for each basket back.
_LEAST_GAP_DAYS = 0.01  # A floor on the gap between repeats, since signals divide by that gap

Columns = dict[str, np.ndarray]  # By signal, a value for each pair


class PairSignals:
    """The signals of a batch of users.

    They are computed up front for each pair of a user and an item that has an event. All other
    pairs share one set of defaults. `has_order` says whether the log has times.
    """

    def __init__(self, histories: Histories, items: ItemSignals, has_order: bool) -> None:
        self._items = items
        events = histories.without_stand_ins()
        self._events = events
        # A key has the user in its high 32 bits, and the item in its low.
        self._keys, self._pair_of_event = distinct_keys(events.pairs)
        self._user_of_pair = self._keys >> 32
        self._item_of_pair = self._keys & 0xFFFFFFFF
        self._rows = events.rows
        self._is_goal = events.weights > 0
        if events.roles is not None:
            self._is_goal &= events.roles == GOAL
        self._of_users: Columns = {}
        self._of_pairs: Columns = {}
        self._without_events: dict[str, float] = {}  # The defaults that are not 0
        self._goal_counts = self._pair_sums(self._is_goal)
        self._add_counts()
        self._add_kinds(has_order)
        if has_order:
            self._add_order()
        if items.now is not None:
            self._add_clock(items.now)

    def strongest(self) -> Candidates:
        """Returns each user's items of any kind of event. The frequent and the recent score highest."""
        strength = self._of_pairs.get("pair_events_long", self._of_pairs["pair_events"])
        pairs = Candidates.unscored(self._user_of_pair, self._item_of_pair, len(self._events))
        return pairs.with_scores(strength.astype(np.float32))

    def at(self, pairs: Candidates) -> Columns:
        """Returns these signals, and those of the items, for each of the pairs."""
        users = pairs.queries
        columns = {name: values[pairs.items] for name, values in self._items.columns.items()}
        columns |= {name: values[users] for name, values in self._of_users.items()}
        columns["pair_niche"] = columns["item_users"] / columns["user_mainstream"]
        keys = pair_keys(users, pairs.items)
        positions = self._keys.searchsorted(keys)
        # The last column is for the pairs without an event.
        positions[np.append(self._keys, -1)[positions] != keys] = len(self._keys)
        by_signal = np.empty((len(self._of_pairs), len(self._keys) + 1), np.float32)
        by_signal[:, :-1] = list(self._of_pairs.values())
        by_signal[:, -1] = [self._without_events.get(name, 0) for name in self._of_pairs]
        return columns | dict(zip(self._of_pairs, by_signal.take(positions, axis=1), strict=True))

    def _pair_sums(self, values: np.ndarray | None) -> np.ndarray:
        """Sums a value of each event by pair. Without `values`, it counts the events."""
        return np.bincount(self._pair_of_event, values, len(self._keys))

    def _user_sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows, values, len(self._events))

    def _pair_extreme(self, pick: np.ufunc, values: np.ndarray, start: float) -> np.ndarray:
        """Returns each pair's minimum or maximum of the events' values, as `pick` says."""
        extremes = np.full(len(self._keys), start, np.float64)
        pick.at(extremes, self._pair_of_event, values.astype(np.float64))
        return extremes

    def _add_counts(self) -> None:
        events = self._events
        lengths = np.maximum(events.lengths, 1)
        distinct = np.bincount(self._user_of_pair, minlength=len(events))
        ln_popularity = np.log(self._items.columns["item_users"][events.items] + 1e-9)
        self._of_users["user_events"] = events.lengths
        self._of_users["user_variety"] = distinct / lengths
        self._of_users["user_mainstream"] = np.exp(self._user_sums(ln_popularity) / lengths)
        self._of_pairs["pair_events"] = self._pair_sums(values=None)
        self._of_pairs["pair_weight"] = self._pair_sums(events.weights)
        self._of_pairs["pair_share"] = self._of_pairs["pair_events"] / lengths[self._user_of_pair]

    def _add_kinds(self, has_order: bool) -> None:
        if not self._items.kinds:
            return
        events = self._events
        self._of_users["user_goals"] = self._user_sums(self._is_goal)
        self._of_pairs["pair_goals"] = self._goal_counts
        kinds = events.kinds
        if kinds is None:
            kinds = np.full(len(events.items), -1)
        fading = _FADES["long"] ** events.steps_back
        for name, number in self._items.kinds.items():
            is_of_kind = kinds == number
            self._of_users[f"user_events:{name}"] = self._user_sums(is_of_kind)
            self._of_pairs[f"pair_events:{name}"] = self._pair_sums(is_of_kind)
            if has_order:
                self._of_pairs[f"pair_events_long:{name}"] = self._pair_sums(is_of_kind * fading)
        # An item is open if it has events but no goal event yet. The fewer a user has, the likelier
        # each is to be taken.
        is_open = self._goal_counts == 0
        self._of_users["user_open_items"] = np.bincount(self._user_of_pair, is_open, len(events))

    def _add_order(self) -> None:
        events = self._events
        steps_back = events.steps_back
        baskets = self._user_sums(events.opens_basket)
        self._of_users["user_baskets"] = baskets
        self._of_users["user_basket_size"] = events.lengths / np.maximum(baskets, 1)
        self._of_users["user_last_basket_size"] = self._user_sums(steps_back == 0)
        for name, fade in _FADES.items():
            self._of_pairs[f"pair_events_{name}"] = self._pair_sums(fade**steps_back)
        self._of_pairs["pair_basket_share"] = self._goal_counts / baskets[self._user_of_pair]
        self._add_cycle("baskets", steps_back + 1, least_gap=1)

    def _add_clock(self, now: float) -> None:
        days = self._items.days_of(self._events)
        last_days = np.full(len(self._events), now - NEVER, np.float64)
        np.maximum.at(last_days, self._rows, days)
        # Events that are later than the training's move that user's "now" on.
        nows = np.maximum(last_days, now)
        ages = nows[self._rows] - days
        self._of_users["user_idle_days"] = nows - last_days
        self._of_users["user_events_30d"] = self._user_sums(np.exp2(-ages / 30))
        for name, half_life in _HALF_LIVES.items():
            fading = np.exp2(-ages / half_life)
            self._of_pairs[f"pair_goals_{name}"] = self._pair_sums(self._is_goal * fading)
        self._add_cycle("days", ages, _LEAST_GAP_DAYS)

    def _add_cycle(self, unit: str, ages: np.ndarray, least_gap: float) -> None:
        """Adds how long ago the user last took the item, and how that compares with the gaps
        between repeats.

        `ages` has each event's age in `unit`, which is baskets or days.
        """
        idle = self._pair_extreme(np.minimum, np.where(self._is_goal, ages, NEVER), NEVER)
        first = self._pair_extreme(np.maximum, ages * self._is_goal, start=0)
        is_repeated = (self._goal_counts > 1) & (first > idle)
        gaps = np.maximum((first - idle) / np.maximum(self._goal_counts - 1, 1), least_gap)
        usual_gaps = np.maximum(self._items.columns[f"item_gap_{unit}"], least_gap)
        due = np.where(self._goal_counts > 0, idle / usual_gaps[self._item_of_pair], 0)
        self._of_pairs[f"pair_idle_{unit}"] = idle
        self._without_events[f"pair_idle_{unit}"] = NEVER
        self._of_pairs[f"pair_age_{unit}"] = first
        self._of_pairs[f"pair_gap_{unit}"] = np.where(is_repeated, gaps, 0)
        self._of_pairs[f"pair_due_{unit}"] = np.where(is_repeated, idle / gaps, 0)
        self._of_pairs[f"pair_usually_due_{unit}"] = due
        if self._items.kinds:
            self._of_pairs[f"pair_seen_{unit}"] = self._pair_extreme(np.minimum, ages, NEVER)
            self._without_events[f"pair_seen_{unit}"] = NEVER
