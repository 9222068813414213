"""Decides which events are held out of a recommender's training, to validate its lists on.

It holds out the last period, each user's last basket (their events at one time), a random share, or
the rows of validation.select. No split by time divides a basket. Lists are judged by the "wanted"
events: held-out, liked events of the goal's kind, such as purchases. Evidence is a lesser event,
such as a view. A repeat is a goal event on an item that the user already has. A user is "judged" if
they have a wanted event.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints
from sqlrec_runtime.recommending.events import EventLog, Events, LoggedEvents
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import EVIDENCE, GOAL, UNDO, EventArrays
from sqlrec_runtime.recommending.times import first_and_last, length_on_clock, on_one_clock
from sqlrec_runtime.spec.options.declaration import OptionError

# Unless validation.last names it, a period is held out only if at least _ENOUGH_USERS users have a
# goal event in it, and at least _ENOUGH_JUDGED have a wanted one.
_ENOUGH_USERS = 200
_ENOUGH_JUDGED = 50
_SHORT_LOG_DAYS = 28  # A log that spans fewer days holds out its last day, not a week or month.
_PERIOD_DAYS = {"day": 1, "week": 7, "month": 30}
_RANDOM_SHARE = 0.2  # The default share of each user's goal events to hold out, without times
_SHARE_OF_USERS = 0.1  # The default share to hold out when whole users are held out
# In a log with evidence, about the largest share of the goal events that is held out
_MOST_GOALS = 0.5
# A period is shortened by this share, so that an event at its very start is before it.
_ROUNDING = 1e-9
# Without times, the rows of validation.select count as copies of training events only if this share
# of them is in the log.
_NEARLY_ALL = 0.95


class SplitRule(NamedTuple):
    """What a statement says about its split."""

    day: float | None = None  # The length of a day in the times' units, if they are real times
    repeat: bool = False  # Whether repeats are wanted too
    last: float | str | None = None  # validation.last
    share: float | None = None  # validation.split
    seed: int = 0
    max_users: int | None = None  # The most users to judge. Beyond that, they are sampled.
    may_hold_users: bool = False  # Whether to hold out whole users if none has an event to spare


class Split(NamedTuple):
    """A split, whose first three fields are masks over the events."""

    training: np.ndarray  # All that the validated fit may see
    given: np.ndarray  # The earlier events of users who first appear in the held-out period
    wanted: np.ndarray  # What lists are judged by
    share_of_repeats: float  # Among the held-out goal events, whether or not repeats are wanted
    title: str  # What is held out, for messages, such as "the last week"
    period_start: float = np.inf  # All events after it are held out.
    period: float | None = None  # The length of that period


@dataclass(frozen=True)
class HeldOut:
    """A split, ready for measuring. Wanted items that `log` lacks are numbered after its last."""

    log: EventLog  # What the validated fit may see
    histories: Histories  # Of the users who are measured
    wanted: Histories  # For each of them
    period: float | None = None  # The held-out period's length, if the split is by time

    @classmethod
    def of_split(cls, logged: LoggedEvents, split: Split) -> "HeldOut":
        """Applies a split. The training's log has only the users and items of its own events."""
        log = logged.log
        is_met = np.bincount(log.histories.items[split.training], minlength=len(log.items)) > 0
        items = np.where(is_met, np.cumsum(is_met), is_met.sum() + np.cumsum(~is_met)) - 1
        return cls._beside(logged.part(split.training), log, split, items, is_met)

    @classmethod
    def within(cls, log: EventLog, split: Split) -> "HeldOut":
        """Applies a split.

        The training's log keeps all ids and their numbers, even those without events.
        """
        training = log.filter(split.training)
        return cls._beside(training, log, split, np.arange(len(log.items)), training.is_met)

    @classmethod
    def _beside(
        cls, training: EventLog, log: EventLog, split: Split, items: np.ndarray, is_met: np.ndarray
    ) -> "HeldOut":
        """Gathers the judged users' earlier and wanted events, beside the log `training`.

        For each item of `log`, `items` has its new number, and `is_met` whether `training` has an
        event on it.
        """
        events = log.histories
        is_judged = np.bincount(events.rows[split.wanted], minlength=len(events)) > 0
        users = np.where(is_judged, np.cumsum(is_judged) - 1, -1)
        count = int(is_judged.sum())
        is_earlier = (split.training | split.given) & is_judged[events.rows] & is_met[events.items]
        histories = log.histories_for(training, is_earlier, users, items, count)
        wanted = events.filter(split.wanted)
        wanted = Histories.of(users[wanted.rows], items[wanted.items], count)
        return cls(training, histories, wanted, split.period)

    @classmethod
    def of_selected(cls, log: EventLog, selected: Events) -> "HeldOut | None":
        """Takes the wanted events from the rows of validation.select. None if there are none."""
        events = _numbered_by(log, selected)
        wanted = events.take(events.goals_among(events.is_named) & events.is_liked)
        users, rows = np.unique(wanted.users, return_inverse=True)
        if not len(users):
            return None
        histories = log.histories.take(np.where(users < len(log.users), users, -1))
        return cls(log, histories, Histories.of(rows, wanted.items, len(users)))

    def __len__(self) -> int:
        return len(self.wanted)

    @property
    def share_of_repeats(self) -> float:
        return float(np.isin(self.wanted.pairs, self.histories.own().pairs).mean())

    def sample(self, count: int) -> "HeldOut":
        if count >= len(self):
            return self
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:count])
        return replace(self, histories=self.histories.take(rows), wanted=self.wanted.take(rows))


def split_events(events: EventArrays, rule: SplitRule) -> Split | None:
    """Returns the split that suits the events' times, or None if it would leave nothing to judge by.

    Raises an OptionError if the events do not allow the split that the options ask for.
    """
    if rule.last is not None:
        return _stated_period(events, rule, rule.last)
    split = None if events.times is None else _usual_period(events, events.times, rule)
    split = split or _of_each_user(events, rule)
    if rule.may_hold_users and not split.wanted.any():
        split = _random_users(events, rule)
    return split if split.wanted.any() else None


def last_period(events: EventArrays, rule: SplitRule, length: float) -> Split | None:
    """Holds out the last `length` of time. None if it has half of the events or more, or none wanted."""
    assert events.times is not None
    is_late = events.times > _start_of_last(events.times, length)
    if 2 * is_late.sum() >= len(is_late):
        return None
    split = _period(events, length, rule, "period")
    return split if split.wanted.any() else None


def without_selected(log: EventLog, selected: Events) -> np.ndarray:
    """Returns a mask of the log's events that are not also rows of validation.select."""
    logged = log.arrays
    held = _numbered_by(log, selected)
    held = held.take(held.is_named)
    shared = np.flatnonzero(np.isin(logged.pairs, held.pairs))
    is_kept = np.ones(len(logged.users), bool)
    logged = logged.take(shared)
    fields = [np.append(logged.pairs, held.pairs), np.append(logged.roles, held.roles)]
    times = None
    if logged.times is not None and held.times is not None:
        times = on_one_clock(logged.times, log.columns.day, held.times, selected.day)
    if times is not None:
        fields.append(np.unique(np.append(*times), return_inverse=True)[1])
    keys = np.unique(np.stack(fields), axis=1, return_inverse=True)[1]
    logged_keys, held_keys = np.split(keys, [len(shared)])
    # Without times, a pair that is in both may be a repeat, unless nearly every pair is in both.
    if times is None and np.isin(held_keys, logged_keys).sum() < _NEARLY_ALL * len(held_keys):
        return is_kept
    copies = np.bincount(held_keys, minlength=len(keys))[logged_keys]
    if times is None and log.columns.repeat:  # The pair's earlier events are what foretells it.
        is_kept[shared] = _later_copies(logged_keys) >= copies
    else:
        is_kept[shared] = copies == 0
    return is_kept


def _later_copies(keys: np.ndarray) -> np.ndarray:
    """Returns, for each key, how many equal ones follow it."""
    order = np.argsort(keys, kind="stable")
    later = np.empty(len(keys), np.int64)
    later[order] = np.searchsorted(keys[order], keys[order], "right") - 1 - np.arange(len(keys))
    return later


def before_held_events(events: EventArrays, is_held: np.ndarray) -> np.ndarray:
    """Returns a mask of the events that give nothing away about the held ones.

    With times, those are each user's earlier events. Without, all but a held pair's goals and
    undos.
    """
    if events.times is None:
        pairs = events.pairs
        return ~(np.isin(pairs, pairs[is_held]) & np.isin(events.roles, (GOAL, UNDO)))
    cuts = np.full(events.users.max(initial=0) + 1, np.inf)
    np.minimum.at(cuts, events.users[is_held], events.times[is_held])
    return events.times < cuts[events.users]


def _stated_period(events: EventArrays, rule: SplitRule, last: float | str) -> Split:
    option = "validation.last"
    if events.times is None or rule.day is None:
        message = (
            f"{option} needs a column FOR time of dates, timestamps or Unix times. Leave it out, "
            "or hold out a share with validation.split."
        )
        raise OptionError(option, message, in_value=False)
    length = length_on_clock(option, last, rule.day)
    is_late = events.times > _start_of_last(events.times, length)
    if 2 * is_late.sum() >= len(is_late):
        message = (
            f"Most events must lie before the held-out period, and {is_late.mean():.0%} lie "
            f"within it. Shorten {option}."
        )
        raise OptionError(option, message)
    title = last if isinstance(last, str) else f"{last / rule.day:.3g} days"
    split = _period(events, length, rule, title)
    if not split.wanted.any():
        message = (
            f"The last {title} hold no goal event that a list could foresee. Lengthen {option}."
        )
        raise OptionError(option, message)
    return split


def _usual_period(events: EventArrays, times: np.ndarray, rule: SplitRule) -> Split | None:
    """Holds out the last day of a short log, or else its last week or month, if that has enough users."""
    if rule.day is None or rule.share is not None:
        return None
    first, now = first_and_last(times, rule.day)
    is_short = now - first < _SHORT_LOG_DAYS * rule.day
    for name in ["day"] if is_short else ["week", "month"]:
        length = _PERIOD_DAYS[name] * rule.day
        is_late = times > _start_of_last(times, length)
        users = np.unique(events.users[is_late & (events.roles == GOAL) & events.is_liked])
        if len(users) >= _ENOUGH_USERS and 2 * is_late.sum() < len(times):
            split = _period(events, length, rule, name)
            # A user with one basket in all, or with nothing but repeats, cannot be judged.
            if len(np.unique(events.users[split.wanted])) >= _ENOUGH_JUDGED:
                return split
    return None


def _start_of_last(times: np.ndarray, length: float) -> float:
    return float(times.max() - length * (1 - _ROUNDING))


def _period(events: EventArrays, length: float, rule: SplitRule, name: str) -> Split:
    """Holds out the last period. Users who first appear in it are given their earlier baskets."""
    assert events.times is not None
    start = _start_of_last(events.times, length)
    is_late = events.times > start
    is_newcomer = ~events.of_users_with(~is_late)
    given = is_newcomer.copy()
    given[is_newcomer] = _before_last_baskets(events.take(is_newcomer), rule.repeat, share=None)
    split = _split(events, ~is_late, given, rule, f"the last {name}")
    return split._replace(period_start=start, period=length)


def _of_each_user(events: EventArrays, rule: SplitRule) -> Split:
    """Holds out each user's last basket or, without times, a random share of their events.

    In a log with evidence, most users may have just one goal event. Then only some users' events are
    held out, so that the fit still has goals to learn from.
    """
    hold_out = _random_share if events.times is None else _last_baskets
    split = hold_out(events, rule)
    is_goal = (events.roles == GOAL) & events.is_liked
    held_share = (is_goal & ~split.training).sum() / max(is_goal.sum(), 1)
    if held_share <= _MOST_GOALS or not (events.roles == EVIDENCE).any():
        return split
    giving_users = len(np.unique(events.users[~split.training]))
    return hold_out(events, rule._replace(max_users=int(giving_users * _MOST_GOALS / held_share)))


def _last_baskets(events: EventArrays, rule: SplitRule) -> Split:
    gives = _of_giving_users(events, rule)
    training = ~gives
    training[gives] = _before_last_baskets(events.take(gives), rule.repeat, rule.share)
    which = "last basket" if rule.share is None else f"latest {100 * rule.share:g}%"
    return _split(events, training, np.zeros_like(training), rule, f"each user's {which}")


def _before_last_baskets(events: EventArrays, repeat: bool, share: float | None) -> np.ndarray:
    """Returns a mask of each user's events before their last basket with a goal that can be wanted.

    With a `share`, the cut lies before that share of such goals. A first basket is never held out.
    """
    assert events.times is not None
    users = events.users
    times = events.times
    goals = np.flatnonzero(events.goals_among(np.ones(len(users), bool)))
    goals = goals[np.lexsort((times[goals], users[goals]))]
    if not repeat:
        goals = goals[np.sort(np.unique(events.pairs[goals], return_index=True)[1])]
    goals = goals[events.is_liked[goals]]
    user_count = users.max(initial=0) + 1
    quotas = np.rint((share or 0) * np.bincount(users[goals], minlength=user_count)).astype(int)
    first_times = np.full(user_count, np.inf)
    np.minimum.at(first_times, users, times)
    goals = goals[times[goals] > first_times[users[goals]]]
    counts = np.bincount(users[goals], minlength=user_count)
    first_held = np.cumsum(counts) - np.clip(quotas, 1, counts)
    is_held = np.zeros(len(users), bool)
    is_held[goals[first_held[counts > 0]]] = True
    return before_held_events(events, is_held)


def _random_share(events: EventArrays, rule: SplitRule) -> Split:
    """Holds out random goal events. Each user keeps an event, and evidence on a held-out item stays."""
    share = rule.share or _RANDOM_SHARE
    users = events.users
    pairs = events.pairs
    goals = np.flatnonzero(events.goals_among(_of_giving_users(events, rule)) & events.is_liked)
    goals = goals[np.argsort(pairs[goals], kind="stable")]
    if not rule.repeat:
        goals = goals[np.unique(pairs[goals], return_index=True)[1]]
    counts = np.bincount(users[goals], minlength=users.max() + 1)
    has_evidence = np.bincount(users, events.roles == EVIDENCE) > 0
    # A user gives at least one goal event. One without evidence must also keep one.
    quotas = np.minimum(np.maximum(np.rint(share * counts), 1), counts - ~has_evidence)
    chances = np.random.default_rng(rule.seed).random(len(goals))
    goals = goals[np.lexsort((chances, users[goals]))]
    ranks = np.arange(len(goals)) - (np.cumsum(counts) - counts)[users[goals]]
    is_held = np.zeros(len(users), bool)
    is_held[goals[ranks < quotas[users[goals]]]] = True
    # Without repeats, a pair's goal events go together: one that stayed would bar the item.
    training = ~is_held if rule.repeat else before_held_events(events, is_held)
    title = f"a random {100 * share:g}% of each user's events"
    return _split(events, training, np.zeros_like(training), rule, title)


def _random_users(events: EventArrays, rule: SplitRule) -> Split:
    share = rule.share or _SHARE_OF_USERS
    users = np.random.default_rng(rule.seed).permutation(np.unique(events.users))
    training = ~np.isin(events.users, users[: min(round(share * len(users)), len(users) - 1)])
    title = f"a random {100 * share:g}% of the users"
    return _split(events, training, np.zeros_like(training), rule, title)


def _of_giving_users(events: EventArrays, rule: SplitRule) -> np.ndarray:
    """Returns a mask of all events of the users who can spare one, or of a sample of those users.

    Such a user has a liked goal event, and at least one more event.
    """
    has_goal = np.bincount(events.users, (events.roles == GOAL) & events.is_liked) > 0
    able = np.flatnonzero(has_goal & (np.bincount(events.users) > 1))
    gives = np.zeros(len(has_goal), bool)
    gives[np.random.default_rng(rule.seed).permutation(able)[: rule.max_users]] = True
    return gives[events.users]


def _split(
    events: EventArrays, training: np.ndarray, given: np.ndarray, rule: SplitRule, title: str
) -> Split:
    """Completes a split by finding the wanted events among those that are not `training` or `given`."""
    is_earlier = training | given
    goals = events.goals_among(~is_earlier) & events.is_liked
    earlier_goals = events.take(events.goals_among(is_earlier & events.of_users_with(goals)))
    repeats = goals.copy()
    repeats[goals] = np.isin(events.take(goals).pairs, earlier_goals.pairs)
    wanted = goals if rule.repeat else goals & ~repeats
    judged = np.random.default_rng(rule.seed).permutation(np.unique(events.users[wanted]))
    wanted = wanted & np.isin(events.users, judged[: rule.max_users])
    return Split(training, given, wanted, repeats.sum() / max(goals.sum(), 1), title)


def _numbered_by(log: EventLog, events: Events) -> EventArrays:
    users = _numbers(log.users, events.rows)
    return events.arrays(users, _numbers(log.items, events.rows), log.columns)


def _numbers(ids: IdTable, rows: pa.Table) -> np.ndarray:
    """Returns each row's number.

    Ids that the table lacks are numbered after its last, and NULL is -1.
    """
    numbers = ids.numbers(rows)
    new = np.flatnonzero(numbers < 0)
    keys = fingerprints(rows.take(new), ids.names, ids.id_rule)
    numbers[new] = np.where(keys == 0, -1, len(ids) + np.unique(keys, return_inverse=True)[1])
    return numbers
