"""Cuts a log of events at earlier points, to make training examples for a Recommender's trees.

At a cut, candidates and signals (the trees' input features) come from the events before it. The
items that a user took after it are "wanted". A wanted candidate is a hit, and any other is a miss.
One user's candidates at one cut are a list.

If validation holds out a period, such as a week, the cuts lie that far apart. Otherwise each user's
last basket (their events at one time), or a random share of their events, is cut off.
"""

from dataclasses import dataclass, field

import numpy as np

from sqlrec_runtime.families.recommender.members import Member
from sqlrec_runtime.families.recommender.shortlists import Shortlists, batch_size_of
from sqlrec_runtime.families.recommender.trees import Examples, signal_matrix
from sqlrec_runtime.parallel import on_all_cores
from sqlrec_runtime.recommending.candidates import Candidates, is_among
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.signals.meanings import needs_a_clock
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.recommending.splits import HeldOut, Split, SplitRule, last_period, split_events
from sqlrec_runtime.reporting import Meter

_MOST_PERIODS = 6  # The most cuts, where the log is cut by periods
_MOST_OTHER_CUTS = 4  # The most cuts, where each user's events are cut separately
# If users have more wanted items than this on average, proportionally fewer lists are made.
_HITS_PER_LIST = 1.5
# If last baskets would give fewer wanted items than this in all, a share of each user's latest
# events is cut off instead.
_FEW_WANTED = 8000
_MOST_SHARE = 0.1  # The largest such share
_LEAST_CHANCE = 0.02  # Every miss has at least this chance to be kept as an example.


@dataclass
class Cut:
    """All that is known at one point of the log, and what the users went on to take."""

    held_out: HeldOut
    signals: Signals
    members: dict[str, Member] = field(default_factory=dict)  # Fitted on the events before it

    def signal_names(self, members: list[str], has_periods: bool) -> tuple[str, ...]:
        """Returns the names of the signals that the trees may read, given these members.

        Without periods, users are cut at different times, so the signals that need a common "now"
        are left out.
        """
        nobody = self.held_out.histories.take(np.array([-1]))  # One empty history
        shortlists = Shortlists(self.signals, [self.members[name] for name in members], nobody)
        names = shortlists.signals_at(shortlists.candidates())
        return tuple(name for name in names if has_periods or not needs_a_clock(name))

    def examples(
        self, members: list[str], names: tuple[str, ...], misses: float, seed: int
    ) -> Examples:
        """Makes the examples of this cut, with the signals of `names` and about `misses` misses a list.

        Lists without a hit are left out.
        """
        fitted_members = [self.members[name] for name in members]
        # Users without earlier events are skipped: they get what sells now, whatever the trees say.
        users = np.flatnonzero(self.held_out.histories.liked().lengths)
        batch_size = batch_size_of(self.signals, fitted_members)

        def of_batch(rows: np.ndarray) -> Examples:
            histories = self.held_out.histories.take(rows)
            shortlists = Shortlists(self.signals, fitted_members, histories)
            pairs = shortlists.candidates()
            barred = histories.barred(with_own=not self.held_out.log.columns.repeat)
            pairs = pairs.filter(~is_among(pairs.pairs, barred.pairs))
            wanted = self.held_out.wanted.take(rows)
            is_hit = is_among(pairs.pairs, wanted.pairs)
            chances = _chances_to_keep(pairs, misses)
            random = np.random.default_rng([seed, *rows[:1]])
            is_kept = is_hit | (random.random(len(is_hit)) < chances)
            has_hit = np.bincount(pairs.queries, is_hit, len(rows)) > 0
            is_kept &= has_hit[pairs.queries]
            pairs = pairs.filter(is_kept)
            signals = signal_matrix(names, shortlists.signals_at(pairs), len(pairs.items))
            return Examples(signals, is_hit[is_kept], chances[is_kept], rows[pairs.queries])

        batches = [
            users[start : start + batch_size] for start in range(0, max(len(users), 1), batch_size)
        ]
        meter = Meter("Finding candidates", len(users))
        parts = []
        for batch, part in zip(batches, on_all_cores(of_batch, batches), strict=True):
            parts.append(part)
            meter.advance(len(batch))
        return Examples.joined(parts)


def earlier_cuts(log: EventLog, period: float | None, lists: int, seed: int) -> list[HeldOut]:
    """Returns cuts of the log, the latest first, with about `lists` lists in all.

    `period` is the time between cuts, in the units of the log's times.
    """
    cuts = [] if period is None else _cuts_by_period(log, period, lists, seed)
    return cuts or _cuts_by_user(log, lists, seed)


def any_split(log: EventLog, rule: SplitRule) -> Split | None:
    """Splits the log as usual or, if no user has a second basket, at random within the baskets.

    All that can then be learned is which items complete a basket.
    """
    events = log.arrays
    return split_events(events, rule) or split_events(events._replace(times=None), rule)


def _cuts_by_period(log: EventLog, period: float, lists: int, seed: int) -> list[HeldOut]:
    cuts: list[HeldOut] = []
    # At least two periods share the lists, so that what is peculiar to one is not learned.
    rule = SplitRule(log.columns.day, log.columns.repeat, seed=seed, max_users=lists // 2)
    while len(cuts) < _MOST_PERIODS and sum(map(len, cuts)) < 0.9 * lists:
        if (split := last_period(log.arrays, rule, period)) is None:
            break
        cuts.append(HeldOut.within(log, split))
        log = cuts[-1].log
    return cuts


def _cuts_by_user(log: EventLog, lists: int, seed: int) -> list[HeldOut]:
    """Cuts each user's events separately.

    With times, each cut lies before the previous one. Without times, each cut is another random
    draw from the whole log.
    """
    cuts: list[HeldOut] = []
    goals = log.liked.own()
    user_count = max(int(np.count_nonzero(goals.lengths)), 1)
    share = None
    wanted_per_user = 0.2 * len(goals.items) / user_count  # A random split holds out a fifth.
    if log.times is not None:
        wanted_per_user = len(goals.items) / max(int(goals.opens_basket.sum()), 1)
        if _MOST_OTHER_CUTS * user_count * wanted_per_user < _FEW_WANTED:
            share = min(_MOST_SHARE, _FEW_WANTED / _MOST_OTHER_CUTS / max(len(goals.items), 1))
    lists = int(lists / max(wanted_per_user / _HITS_PER_LIST, 1))
    # Each further cut in time leaves shorter histories, so it is made only if lists are scarce.
    enough = lists * (0.7 if log.times is None else 0.3)
    while len(cuts) < _MOST_OTHER_CUTS and sum(map(len, cuts)) < enough:
        cut_seed = seed + len(cuts) + 1
        rule = SplitRule(repeat=log.columns.repeat, share=share, seed=cut_seed, max_users=lists)
        split = split_events(log.arrays, rule) if cuts else any_split(log, rule)
        if split is None:
            break
        cuts.append(HeldOut.within(log, split))
        if log.times is not None:
            log = cuts[-1].log
    return cuts


def _chances_to_keep(pairs: Candidates, misses: float) -> np.ndarray:
    """Returns the chance with which each candidate is kept as an example, if it is a miss.

    The candidates' scores are the votes of the sources that proposed them. A miss with many votes
    is a close rival of the hits and teaches the most, so its chance is higher.
    """
    appeal = np.sqrt(pairs.scores)
    totals = np.bincount(pairs.queries, appeal, len(pairs))
    return np.clip(misses * appeal / totals[pairs.queries], _LEAST_CHANCE, 1).astype(np.float32)
