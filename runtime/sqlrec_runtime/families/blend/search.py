"""Tries each candidate on held-out events, and then climbs its settings while there is time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sqlrec_runtime.data.histories import Histories
from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.blend.candidates import Candidate
from sqlrec_runtime.families.blend.members import READING, Member, model_of, options_of
from sqlrec_runtime.families.events import has_room, ranking_of
from sqlrec_runtime.reporting import emit, listening
from sqlrec_runtime.scoring.held_out import HeldOut
from sqlrec_runtime.scoring.ranking import Effort
from sqlrec_runtime.spec.events import Started

SHOWN, TUNED_BY = "ndcg@10", "ndcg@50"  # A longer list has more hits, and so less chance in it.
_WORTH_TUNING = 0.7  # Of the best member's value
_LEAST_GAIN = 1.003
_NETWORK_SHARE = 0.8  # Of the time that is left, for both fits of a model that can stop early


class OutOfTime(Exception):
    pass


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Hides a member's progress, and ends its work at the first report after the deadline."""

    def check(_: object) -> None:
        if time.monotonic() > deadline:
            raise OutOfTime

    with listening(check):
        yield


@dataclass(frozen=True)
class Trial:
    member: Member
    metrics: dict[str, float]
    scoring_seconds: float

    @property
    def value(self) -> float:
        return self.metrics[TUNED_BY]


class Search:
    def __init__(self, held_out: HeldOut, effort: Effort) -> None:
        self._held_out, self._effort = held_out, effort
        self.best: dict[str, Trial] = {}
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
        model, options = model_of(name), options_of(name, candidate.start)
        seconds = ranking_of(model).needs(log, options).seconds
        if not has_room(model, log, options) and self.best:
            self.skipped[name] = "too little memory"
        elif self.best and seconds > self._spare_seconds():
            self.skipped[name] = "too little time"
        else:
            try:
                self.best[name] = self._trial(name, candidate.start)
            except OutOfTime:
                self.skipped[name] = "too little time"
            except Error as error:
                self.skipped[name] = str(error).partition(". ")[0].rstrip(".").lower()

    def _climb(self, candidate: Candidate, setting: str) -> None:
        name, (values, start) = candidate.name, candidate.ladders[setting]
        for step in (1, -1):
            place = start + step
            while 0 <= place < len(values) and self._is_worth_a_trial(name, setting):
                best, trial = self.best[name], None
                settings = best.member.settings | {setting: values[place]}
                with suppress(OutOfTime, Error):
                    if has_room(model_of(name), self._held_out.log, options_of(name, settings)):
                        trial = self._trial(
                            name, settings, best.member if setting in READING else None
                        )
                if trial is None or trial.value <= best.value * _LEAST_GAIN:
                    break
                self.best[name], place = trial, place + step
            if place != start + step:
                return

    def _is_worth_a_trial(self, name: str, setting: str) -> bool:
        own, top = self.best[name], max(each.value for each in self.best.values())
        seconds = own.scoring_seconds + own.member.seconds * (setting not in READING)
        is_cheap = seconds < 0.01 * self._effort.seconds_left
        return seconds < self._spare_seconds() and (is_cheap or own.value >= _WORTH_TUNING * top)

    def _spare_seconds(self) -> float:
        """Less what blending and fitting again will take."""
        owed = sum(
            1.1 * t.member.seconds * self._effort.refits + 3.5 * t.scoring_seconds
            for t in self.best.values()
        )
        return self._effort.seconds_left - owed

    def _trial(self, name: str, settings: dict[str, Any], fitted: Member | None = None) -> Trial:
        emit(Started(f"Trying {name}"))
        started, log, spare = time.monotonic(), self._held_out.log, self._spare_seconds()
        deadline = started + spare if self.best else np.inf
        with until(deadline):
            if fitted is None:
                effort = replace(self._effort, deadline=started + spare * _NETWORK_SHARE)
                ranking = ranking_of(model_of(name)).fit(log, options_of(name, settings), effort)
                fitted = Member(
                    name, settings, ranking, log.shares, 1.0, time.monotonic() - started
                )
            member, started = replace(fitted, settings=settings), time.monotonic()
            metrics = self._held_out.measure(_Watched(member), [SHOWN, TUNED_BY])
        self.counts[name] = self.counts.get(name, 0) + 1
        return Trial(member, metrics, time.monotonic() - started)


@dataclass(frozen=True)
class _Watched:
    """Reports each block that it scores, so that the deadline is seen."""

    member: Member

    @property
    def is_personal(self) -> bool:
        return self.member.ranking.is_personal

    def scores(self, histories: Histories) -> np.ndarray:
        emit(Started("Scoring"))
        return self.member.scores(histories)
