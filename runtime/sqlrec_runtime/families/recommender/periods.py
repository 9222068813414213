"""Cuts a log at earlier points, so that trees can learn from what followed each of them."""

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

_MOST_PERIODS = 6
_MOST_OTHER_CUTS = 4
_HITS_PER_LIST = 1.5  # Lists with more wanted items count as several.
_FEW_WANTED = 8000
_MOST_SHARE = 0.1
_LEAST_CHANCE = 0.02


@dataclass
class Cut:
    """All that is known at one point of the log, and what the users went on to take."""

    held_out: HeldOut
    signals: Signals
    members: dict[str, Member] = field(default_factory=dict)  # Fitted on the events before it

    def signal_names(self, members: list[str], has_periods: bool) -> tuple[str, ...]:
        """Without periods, users are cut at different times, so signals of a clock are left out."""
        nobody = self.held_out.histories.take(np.array([-1]))
        shortlists = Shortlists(self.signals, [self.members[name] for name in members], nobody)
        names = shortlists.signals_at(shortlists.candidates())
        return tuple(name for name in names if has_periods or not needs_a_clock(name))

    def examples(
        self, members: list[str], names: tuple[str, ...], misses: float, seed: int
    ) -> Examples:
        """The candidates of the lists that hold a hit, with about so many `misses` for each list."""
        fitted = [self.members[name] for name in members]
        # A guest gets what sells now, whatever the trees say.
        users = np.flatnonzero(self.held_out.histories.liked().lengths)
        size = batch_size_of(self.signals, fitted)

        def of_batch(rows: np.ndarray) -> Examples:
            histories = self.held_out.histories.take(rows)
            shortlists = Shortlists(self.signals, fitted, histories)
            pairs = shortlists.candidates()
            barred = histories.barred(with_own=not self.held_out.log.columns.repeat)
            pairs = pairs.filter(~is_among(pairs.pairs, barred.pairs))
            wanted = self.held_out.wanted.take(rows)
            is_hit = is_among(pairs.pairs, wanted.pairs)
            chances = _chances_to_keep(pairs, misses)
            is_kept = is_hit | (
                np.random.default_rng([seed, *rows[:1]]).random(len(is_hit)) < chances
            )
            is_kept &= np.bincount(pairs.queries, is_hit, len(rows))[pairs.queries] > 0
            pairs = pairs.filter(is_kept)
            signals = signal_matrix(names, shortlists.signals_at(pairs), len(pairs.items))
            return Examples(signals, is_hit[is_kept], chances[is_kept], rows[pairs.queries])

        batches = [users[start : start + size] for start in range(0, max(len(users), 1), size)]
        meter = Meter("Finding candidates", len(users))
        parts = []
        for batch, part in zip(batches, on_all_cores(of_batch, batches), strict=True):
            parts.append(part)
            meter.advance(len(batch))
        return Examples.joined(parts)


def earlier_cuts(log: EventLog, period: float | None, lists: int, seed: int) -> list[HeldOut]:
    """The latest first, with about so many `lists` in all. `period` is a length on the log's clock."""
    cuts = [] if period is None else _periods(log, period, lists, seed)
    return cuts or _of_each_user(log, lists, seed)


def any_split(log: EventLog, rule: SplitRule) -> Split | None:
    """If no user has a second basket, all that can be learned is what completes one."""
    events = log.arrays
    return split_events(events, rule) or split_events(events._replace(times=None), rule)


def _periods(log: EventLog, period: float, lists: int, seed: int) -> list[HeldOut]:
    cuts: list[HeldOut] = []
    # At least two periods share the lists, so that what is peculiar to one is not learned.
    rule = SplitRule(log.columns.day, log.columns.repeat, seed=seed, max_users=lists // 2)
    while len(cuts) < _MOST_PERIODS and sum(map(len, cuts)) < 0.9 * lists:
        if (split := last_period(log.arrays, rule, period)) is None:
            break
        cuts.append(HeldOut.within(log, split))
        log = cuts[-1].log
    return cuts


def _of_each_user(log: EventLog, lists: int, seed: int) -> list[HeldOut]:
    """With an order, each cut lies before the one before. Without one, each is another draw."""
    cuts: list[HeldOut] = []
    goals = log.liked.own()
    users = max(int(np.count_nonzero(goals.lengths)), 1)
    share = None
    wanted_of_a_user = 0.2 * len(goals.items) / users
    if log.times is not None:
        wanted_of_a_user = len(goals.items) / max(int(goals.opens_basket.sum()), 1)
        if _MOST_OTHER_CUTS * users * wanted_of_a_user < _FEW_WANTED:
            share = min(_MOST_SHARE, _FEW_WANTED / _MOST_OTHER_CUTS / max(len(goals.items), 1))
    lists = int(lists / max(wanted_of_a_user / _HITS_PER_LIST, 1))
    # Each further cut in time leaves shorter histories, so it is made only if lists are scarce.
    enough = lists * (0.7 if log.times is None else 0.3)
    while len(cuts) < _MOST_OTHER_CUTS and sum(map(len, cuts)) < enough:
        draw = seed + len(cuts) + 1
        rule = SplitRule(repeat=log.columns.repeat, share=share, seed=draw, max_users=lists)
        split = split_events(log.arrays, rule) if cuts else any_split(log, rule)
        if split is None:
            break
        cuts.append(HeldOut.within(log, split))
        if log.times is not None:
            log = cuts[-1].log
    return cuts


def _chances_to_keep(pairs: Candidates, misses: float) -> np.ndarray:
    """A miss that many sources voted for is a close rival, and teaches the most."""
    appeal = np.sqrt(pairs.scores)
    totals = np.bincount(pairs.queries, appeal, len(pairs))
    return np.clip(misses * appeal / totals[pairs.queries], _LEAST_CHANCE, 1).astype(np.float32)
