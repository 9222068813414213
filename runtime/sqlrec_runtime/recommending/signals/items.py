"""Signals about each item: how it sells, whether that rises or falls, and how often it is taken again.

Signals are the input features by which trees or a ranker order candidates, and `meanings.py`
describes each by name. A sale is a liked event of the goal's kind, such as a purchase. A basket is
a user's events at one time. A log has a clock if its times are real dates.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sqlrec_runtime.recommending.candidates import first_of
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import with_zero_rows

NEVER = 1e6  # The days or baskets since something that has not happened
# The factor on the score of an item that has stopped selling, and so also the least score of any other
STOPPED = 1e-9
HALF_LIVES = {"6h": 0.25, "1d": 1, "3d": 3, "7d": 7, "21d": 21, "60d": 60}  # In days
SELLING = "selling"  # The key of `ItemSignals.selling` among the fadings
ALL_EVENTS = "item_events_3d"  # The one faded share that counts events of every kind
_TRENDS = (("1d", "7d"), ("3d", "21d"), ("7d", "60d"))  # A short and a long half-life
# An item's age is capped. It would otherwise tell how long the log is, which differs in every
# period that the trees learn from.
OLDEST_DAYS = 90
_MOST_KINDS = 8  # Only this many of the commonest kinds of event get signals of their own.
_PRIOR_EVENTS = 3  # A rate is pulled towards the usual one, as if by this many more events.
# "Recent" reaches back over at least this many sales, or an eighth of all if that is fewer.
_LATEST_EVENTS = 1000
# An item has stopped selling if it had at least _SALES_TO_TELL_A_STOP sales, none of them recent, and
# its present pause is more than _PAUSES_TO_TELL_A_STOP times its longest before.
_SALES_TO_TELL_A_STOP = 10
_PAUSES_TO_TELL_A_STOP = 3
_SHORT_LOG_DAYS = 28  # In a log that spans fewer days, "recent" is a day rather than a week.


class Fading(NamedTuple):
    """How the events behind a share were faded with age, so that later ones can be added to them."""

    half_life: float  # In days
    total: float  # The sum of the faded events


@dataclass(frozen=True)
class ItemSignals:
    """The signals of all items.

    Counts are given as shares, so that they mean the same in a longer log.
    """

    columns: dict[str, np.ndarray]  # By signal, a value for each item
    kinds: dict[str, int]  # The kinds of event that have signals of their own, with their numbers
    selling: np.ndarray  # Each item's share of the sales, and with a clock of the recent sales
    has_stopped: np.ndarray  # Whether the item has stopped selling. Only a clock can tell.
    is_met: np.ndarray  # Whether the item has any event
    now: float | None = None  # In days, if the log has a clock
    day: float | None = None  # The length of a day in the units of the events' times
    fadings: dict[str, Fading] = field(default_factory=dict)  # By column, and for SELLING

    @classmethod
    def of(cls, log: EventLog) -> "ItemSignals":
        events = log.histories
        goals = events.own().liked()
        count = len(log.items)
        kinds = _frequent_kinds(log)
        selling = _shares(goals.items, weights=None, count=count)
        columns = {"item_share": selling, "item_users": log.shares}
        columns |= _repeats(goals, count)
        columns |= _by_kind(events, goals, kinds, count)
        if not events.weights.all():
            unliked = np.bincount(events.items[events.weights == 0], minlength=count)
            columns["item_unliked_rate"] = _rate(
                unliked, np.bincount(events.items, minlength=count)
            )
        if events.times is not None:
            columns |= _by_order(goals, count, selling)
        signals = cls({}, kinds, selling, np.zeros(count, bool), log.is_met)
        if events.times is not None and log.columns.day is not None:
            signals = replace(signals, now=log.first_and_now[1] / log.columns.day)
            signals = replace(signals, day=log.columns.day)
            signals = _with_clock(signals, columns, events, goals)
        return replace(
            signals, columns={name: values.astype(np.float32) for name, values in columns.items()}
        )

    @property
    def now_on_clock(self) -> float | None:
        """`now`, in the units of the events' times."""
        return None if self.now is None or self.day is None else self.now * self.day

    def days_of(self, events: Histories) -> np.ndarray:
        """Returns when each event happened, in days. Events that have no times have just happened."""
        assert self.now is not None and self.day is not None
        if events.times is None:
            return np.full(len(events.items), self.now)
        return np.maximum(events.times / self.day, self.now - NEVER)

    def best_selling(self, count: int, is_open: np.ndarray | None = None) -> np.ndarray:
        """Returns the items that sell most now, among those that the mask allows."""
        return first_of(self.by_sales, count, left_out=None, is_open=is_open)

    def put_stopped_last(self, scores: np.ndarray) -> None:
        """Lowers the scores of the items that have stopped selling below all others of their row,
        in place.
        """
        if len(self._stopped):
            scores[:, self._stopped] -= np.ptp(scores, axis=1, keepdims=True) + 1

    @cached_property
    def _stopped(self) -> np.ndarray:
        return np.flatnonzero(self.has_stopped)

    @cached_property
    def guest_scores(self) -> np.ndarray:
        """The scores for a user without events: what sells now, with the stopped items last."""
        return np.where(self.has_stopped, STOPPED * self.selling, np.maximum(self.selling, STOPPED))

    @cached_property
    def by_sales(self) -> np.ndarray:
        """All items, sorted by `guest_scores`, the best first."""
        return np.argsort(-self.guest_scores, kind="stable")

    def with_more_items(self, is_known: np.ndarray) -> "ItemSignals":
        """Returns the signals for more items, among which `is_known` marks these. The others get 0."""
        return replace(
            self,
            columns={
                name: with_zero_rows(values, is_known) for name, values in self.columns.items()
            },
            selling=with_zero_rows(self.selling, is_known),
            has_stopped=with_zero_rows(self.has_stopped, is_known),
            is_met=with_zero_rows(self.is_met, is_known),
        )


def _frequent_kinds(log: EventLog) -> dict[str, int]:
    if log.kinds is None:
        return {}
    counts = np.bincount(log.kinds[log.kinds >= 0], minlength=len(log.columns.kinds))
    numbers = sorted(np.argsort(-counts, kind="stable")[:_MOST_KINDS].tolist())
    return {log.columns.kinds[number].name: number for number in numbers}


def _shares(items: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
    """Returns each item's share of the events, which may be weighted."""
    totals = np.bincount(items, weights, count)
    return (totals / max(totals.sum(), 1e-30)).astype(np.float32)


def _fading(ages: np.ndarray, half_life: float) -> np.ndarray:
    """Returns each event's weight by its age. The latest event counts 1, however old it is."""
    return np.exp2((ages.min(initial=NEVER) - ages) / half_life)


def _rate(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """Returns parts / wholes for each item, smoothed towards the rate of all items."""
    usual = parts.sum() / max(wholes.sum(), 1)
    return (parts + _PRIOR_EVENTS * usual) / (wholes + _PRIOR_EVENTS)


def _repeats(goals: Histories, count: int) -> dict[str, np.ndarray]:
    """Returns the signals of how many of an item's sales are repeats, and after how many baskets."""
    items, gaps = _gaps(goals, goals.steps_back)
    sales = np.bincount(goals.items, minlength=count)
    repeats = np.bincount(items, minlength=count)
    return {
        "item_repeat_rate": _rate(repeats, sales),
        "item_gap_baskets": _rate(np.bincount(items, gaps, count), repeats),
    }


def _gaps(goals: Histories, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each repeat, its item and its distance in `moments` from the same user's
    previous sale of it.
    """
    pairs = goals.pairs
    order = np.argsort(pairs, kind="stable")
    gaps = np.abs(np.diff(moments[order]))
    is_repeat = (np.diff(pairs[order]) == 0) & (gaps > 0)
    return goals.items[order[1:][is_repeat]], gaps[is_repeat]


def _by_kind(
    events: Histories, goals: Histories, kinds: dict[str, int], count: int
) -> dict[str, np.ndarray]:
    """Returns the signals of each kind of event: the item's share of it, and how often it ends in a sale."""
    if events.kinds is None:
        return {}
    sales = np.bincount(goals.items, minlength=count)
    columns = {"item_goal_rate": _rate(sales, np.bincount(events.items, minlength=count))}
    is_bought = np.isin(events.pairs, goals.pairs)
    for name, number in kinds.items():
        is_of_kind = events.kinds == number
        items = events.items[is_of_kind]
        columns[f"item_share:{name}"] = _shares(items, weights=None, count=count)
        bought = np.bincount(items, is_bought[is_of_kind], count)
        columns[f"item_goal_rate:{name}"] = _rate(bought, np.bincount(items, minlength=count))
    return columns


def _by_order(goals: Histories, count: int, shares: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the signals of the users' last baskets, which show what sells now even without a clock."""
    steps_back = goals.steps_back
    last = _shares(goals.items, steps_back == 0, count)
    # A sale counts 0.6 times as much for each basket back.
    late = _shares(goals.items, 0.6**steps_back, count)
    floor = _PRIOR_EVENTS / max(len(goals), 1)
    return {
        "item_share_last_baskets": last,
        "item_share_late_baskets": late,
        "item_trend_last_baskets": (last + floor) / (shares + floor),
        "item_trend_late_baskets": (late + floor) / (shares + floor),
    }


def _with_clock(
    signals: ItemSignals, columns: dict[str, np.ndarray], events: Histories, goals: Histories
) -> ItemSignals:
    """Adds the signals that need a clock to `columns`, and returns `signals` with what sells now."""
    assert signals.now is not None
    count = len(signals.selling)
    ages = np.maximum(signals.now - signals.days_of(goals), 0)
    fadings = {}
    for name, half_life in HALF_LIVES.items():
        fadings[f"item_share_{name}"] = _fading_of(ages, half_life)
        columns[f"item_share_{name}"] = _shares(goals.items, _fading(ages, half_life), count)
    columns |= trend_columns(columns)
    all_ages = np.maximum(signals.now - signals.days_of(events), 0)
    if events.kinds is not None:
        columns[ALL_EVENTS] = _shares(events.items, _fading(all_ages, half_life=3), count)
        fadings[ALL_EVENTS] = _fading_of(all_ages, half_life=3)
    oldest = np.zeros(count)
    np.maximum.at(oldest, events.items, all_ages)
    silence, _ = _silences(goals.items, ages, count)
    items, gaps = _gaps(goals, ages)
    repeats = np.bincount(items, minlength=count)
    columns["item_age_days"] = np.minimum(oldest, OLDEST_DAYS)
    columns["item_idle_days"] = np.minimum(silence, NEVER)
    columns["item_gap_days"] = np.exp(_rate(np.bincount(items, np.log(gaps), count), repeats))
    recent_days = _recent_days(ages)
    has_stopped = np.bincount(goals.items, minlength=count) >= _SALES_TO_TELL_A_STOP
    has_stopped &= silence > recent_days
    # Pauses are measured in the shop's sales and not in days, so that a holiday is no pause.
    sales_since = np.searchsorted(np.sort(ages), ages)
    is_dated = ages < NEVER
    pause, longest_pause = _silences(goals.items[is_dated], sales_since[is_dated], count)
    has_stopped &= pause > _PAUSES_TO_TELL_A_STOP * longest_pause
    selling = _shares(goals.items, _fading(ages, recent_days / 2), count)
    fadings[SELLING] = _fading_of(ages, recent_days / 2)
    return replace(signals, selling=selling, has_stopped=has_stopped, fadings=fadings)


def trend_columns(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the trend signals: each item's share over a short time, divided by that over a long one."""
    # A tenth of an even share is added to both, so that rare items show no wild trends.
    floor = 0.1 / len(columns["item_share"])
    shares = {name: columns[f"item_share_{name}"] + floor for name in HALF_LIVES}
    return {f"item_trend_{short}": shares[short] / shares[long] for short, long in _TRENDS}


def _fading_of(ages: np.ndarray, half_life: float) -> Fading:
    return Fading(half_life, float(np.exp2(-ages / half_life).sum()))


def _silences(items: np.ndarray, ages: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each item, the age of its last sale, and the longest pause between two of its sales."""
    ages = ages.astype(np.float64)
    silence = np.full(count, np.inf)
    np.minimum.at(silence, items, ages)
    order = np.lexsort((ages, items))
    is_gap = np.diff(items[order]) == 0
    longest_gap = np.zeros(count)
    np.maximum.at(longest_gap, items[order][1:][is_gap], np.diff(ages[order])[is_gap])
    return silence, longest_gap


def _recent_days(ages: np.ndarray) -> float:
    """Returns how many days count as recent: a week, or a day in a short log, or more in a quiet shop."""
    known = np.sort(ages[ages < NEVER])
    if not len(known):
        return 7.0
    usual = 1.0 if known[-1] < _SHORT_LOG_DAYS else 7.0
    return max(usual, float(known[min(_LATEST_EVENTS, len(known) // 8)]))
