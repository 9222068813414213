"""Recommender's proposer: tries each candidate and then climbs its settings while there is time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sqlrec_runtime.families.blend.candidates import Candidate
from sqlrec_runtime.families.blend.members import FAMILIES, READING, Member, Settings, options_of
from sqlrec_runtime.recommending.event_model import FitContext, ScoresHistories
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.loop import Measured, Proposal, Search
from sqlrec_runtime.spec.events import Started

_TUNED_BY = {"ndcg@10": "ndcg@50"}  # A longer list has more hits, and so less chance in it.
_WORTH_TUNING = 0.7  # Of the best member's value
_LEAST_GAIN = 0.003
_NETWORK_SHARE = 0.8  # Of the time that is left, for both fits of a model that can stop early


@dataclass(frozen=True)
class Tried:
    member: Member
    value: float
    scoring_seconds: float


class MemberSearch:
    def __init__(self, held_out: HeldOutLists, context: FitContext) -> None:
        self._held_out = held_out
        self._context = context
        self.loop = Search[Tried](context.trials, _LEAST_GAIN)
        self.best = self.loop.outcomes  # By member
        self.skipped: dict[str, str] = {}  # With the reason

    def run(self, candidates: list[Candidate]) -> None:
        self.loop.run(self._proposals(candidates))
        for name in (each.name for each in candidates if each.name not in self.best):
            self.skipped.setdefault(name, "tune.trials or tune.seconds was reached")

    def _proposals(self, candidates: list[Candidate]) -> Iterator[Proposal[Tried]]:
        for candidate in candidates:
            yield from self._begin(candidate)
        # All that needs no new fit comes first, and then the best members have the first call on time.
        by_name = {each.name: each for each in candidates}
        for needs_fit in (False, True):
            for name in self.loop.ranked_kinds:
                for setting in by_name[name].ladders:
                    if (setting not in READING) == needs_fit:
                        yield from self._climb(by_name[name], setting)

    def _begin(self, candidate: Candidate) -> Iterator[Proposal[Tried]]:
        name = candidate.name
        log = self._held_out.log
        family = FAMILIES[name]
        options = options_of(name, candidate.start)
        if self.best and not family.has_room(log, options):
            self.skipped[name] = "too little memory"
        elif self.best and family.model.needs(log, options).seconds > self._spare_seconds():
            self.skipped[name] = "too little time"
        else:
            yield self._proposal(name, candidate.start)
            if name not in self.best:
                fault = self.loop.trials.done[-1].error.partition(". ")[0]
                self.skipped[name] = fault.rstrip(".").lower() or "too little time"

    def _climb(self, candidate: Candidate, setting: str) -> Iterator[Proposal[Tried]]:
        """Goes up the setting's ladder while each step is a gain, or else down."""
        name = candidate.name
        values, start = candidate.ladders[setting]
        for step in (1, -1):
            place = start + step
            while 0 <= place < len(values) and self._is_worth_a_trial(name, setting):
                best = self.best[name].member
                settings = best.settings | {setting: values[place]}
                if not FAMILIES[name].has_room(self._held_out.log, options_of(name, settings)):
                    break
                yield self._proposal(name, settings, best if setting in READING else None)
                if not self.loop.has_improved:
                    break
                place += step
            if place != start + step:
                return

    def _is_worth_a_trial(self, name: str, setting: str) -> bool:
        tried = self.best[name]
        merits = self.loop.merits
        seconds = tried.scoring_seconds + (0 if setting in READING else tried.member.seconds)
        is_cheap = seconds < 0.01 * self._context.seconds_left
        is_promising = merits[name] >= _WORTH_TUNING * max(merits.values())
        return seconds < self._spare_seconds() and (is_cheap or is_promising)

    def _spare_seconds(self) -> float:
        """The time left, after what blending and fitting again will take."""
        owed = sum(
            1.1 * tried.member.seconds * self._context.refits + 3.5 * tried.scoring_seconds
            for tried in self.best.values()
        )
        return self._context.seconds_left - owed

    def _proposal(
        self, name: str, settings: Settings, fitted: Member | None = None
    ) -> Proposal[Tried]:
        """`fitted` is a member whose fit suits these settings too."""
        started = time.monotonic()
        spare = self._spare_seconds()
        metric = self.loop.trials.metric
        tuned_by = _TUNED_BY.get(metric, metric)

        def fit() -> Member:
            log = self._held_out.log
            context = replace(self._context, deadline=started + spare * _NETWORK_SHARE)
            ranking = FAMILIES[name].model.fit(log, options_of(name, settings), context)
            return Member(name, settings, ranking, log.shares, 1.0, time.monotonic() - started)

        def work() -> Measured[Tried]:
            member = fit() if fitted is None else replace(fitted, settings=settings)
            scoring_started = time.monotonic()
            values = self._held_out.measure(_Watched(member), sorted({metric, tuned_by}))
            tried = Tried(member, values[metric], time.monotonic() - scoring_started)
            return Measured(values[metric], tried, compared_by=values[tuned_by])

        return Proposal(f"Trying {name}", {"model": name, **settings}, work, name, started + spare)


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
