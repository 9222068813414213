"""Tries each candidate on held-out events, and then climbs its settings while there is time."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sqlrec_runtime.families.blend.candidates import Candidate
from sqlrec_runtime.families.blend.members import FAMILIES, READING, Member, options_of
from sqlrec_runtime.recommending.event_model import FitContext, ScoresHistories
from sqlrec_runtime.recommending.held_out import HeldOut
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Started

_TUNED_BY = {"ndcg@10": "ndcg@50"}  # A longer list has more hits, and so less chance in it.
_WORTH_TUNING = 0.7  # Of the best member's value
_LEAST_GAIN = 1.003
_NETWORK_SHARE = 0.8  # Of the time that is left, for both fits of a model that can stop early


@dataclass(frozen=True)
class Tried:
    member: Member
    shown: float
    value: float  # By which it is tuned
    scoring_seconds: float
    number: int  # Among all trials


class Search:
    def __init__(self, held_out: HeldOut, context: FitContext) -> None:
        self._held_out, self._context, self._trials = held_out, context, context.trials
        self.best: dict[str, Tried] = {}
        self.counts: dict[str, int] = {}
        self.skipped: dict[str, str] = {}  # With the reason

    def run(self, candidates: list[Candidate]) -> None:
        for candidate in candidates:
            self._begin(candidate)
        # All that needs no new fit comes first, and then the best members have the first call on time.
        tried = [each for each in candidates if each.name in self.best]
        for needs_fit in (False, True):
            for candidate in sorted(tried, key=lambda each: -self.best[each.name].value):
                for name in candidate.ladders:
                    if (name not in READING) == needs_fit:
                        self._climb(candidate, name)

    def _begin(self, candidate: Candidate) -> None:
        name, log = candidate.name, self._held_out.log
        family = FAMILIES[name]
        options = options_of(name, candidate.start)
        seconds = family.model.needs(log, options).seconds
        if not family.has_room(log, options) and self.best:
            self.skipped[name] = "too little memory"
        elif self._trials.are_over:
            self.skipped[name] = "tune.trials or tune.seconds was reached"
        elif self.best and seconds > self._spare_seconds():
            self.skipped[name] = "too little time"
        elif tried := self._trial(name, candidate.start):
            self.best[name] = tried
        else:
            fault = self._trials.done[-1].error
            self.skipped[name] = fault.partition(". ")[0].rstrip(".").lower() or "too little time"

    def _climb(self, candidate: Candidate, setting: str) -> None:
        name, (values, start) = candidate.name, candidate.ladders[setting]
        for step in (1, -1):
            place = start + step
            while 0 <= place < len(values) and self._is_worth_a_trial(name, setting):
                best, trial = self.best[name], None
                settings = best.member.settings | {setting: values[place]}
                if FAMILIES[name].has_room(self._held_out.log, options_of(name, settings)):
                    trial = self._trial(name, settings, best.member if setting in READING else None)
                if trial is None or trial.value <= best.value * _LEAST_GAIN:
                    break
                self.best[name], place = trial, place + step
            if place != start + step:
                return

    def _is_worth_a_trial(self, name: str, setting: str) -> bool:
        own, top = self.best[name], max(each.value for each in self.best.values())
        seconds = own.scoring_seconds + own.member.seconds * (setting not in READING)
        is_cheap = seconds < 0.01 * self._context.seconds_left
        has_time = seconds < self._spare_seconds() and not self._trials.are_over
        return has_time and (is_cheap or own.value >= _WORTH_TUNING * top)

    def _spare_seconds(self) -> float:
        """The time left, after what blending and fitting again will take."""
        owed = sum(
            1.1 * t.member.seconds * self._context.refits + 3.5 * t.scoring_seconds
            for t in self.best.values()
        )
        return self._context.seconds_left - owed

    def _trial(
        self, name: str, settings: dict[str, Any], fitted: Member | None = None
    ) -> Tried | None:
        started, log, spare = time.monotonic(), self._held_out.log, self._spare_seconds()
        shown = self._trials.metric
        tuned_by = _TUNED_BY.get(shown, shown)

        def work() -> tuple[float, Tried]:
            if fitted is None:
                context = replace(self._context, deadline=started + spare * _NETWORK_SHARE)
                ranking = FAMILIES[name].model.fit(log, options_of(name, settings), context)
                member = Member(
                    name, settings, ranking, log.shares, 1.0, time.monotonic() - started
                )
            else:
                member = replace(fitted, settings=settings)
            scored = time.monotonic()
            found = self._held_out.measure(_Watched(member), list({shown: 0, tuned_by: 0}))
            self.counts[name] = self.counts.get(name, 0) + 1
            seconds, number = time.monotonic() - scored, len(self._trials.done)
            return found[shown], Tried(member, found[shown], found[tuned_by], seconds, number)

        return self._trials.run(f"Trying {name}", {"model": name} | settings, work, started + spare)


@dataclass(frozen=True)
class _Watched(ScoresHistories):
    """Reports each block that it scores, so that the deadline is seen."""

    member: Member

    @property
    def is_personal(self) -> bool:
        return self.member.ranking.is_personal

    def scores(self, histories: Histories) -> np.ndarray:
        emit(Started("Scoring"))
        return self.member.scores(histories)
