"""Recommender's proposer: trees on the counted signals first, and then with the members that pay.

What it tries follows from estimates of the work, so that it is the same on any machine. The clock
only ends work that would overrun train.seconds.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sqlrec_runtime.families.recommender.blend import Blend
from sqlrec_runtime.families.recommender.lessons import Lessons, fitted
from sqlrec_runtime.families.recommender.members import (
    FAMILIES,
    READING,
    Member,
    Settings,
    options_of,
)
from sqlrec_runtime.families.recommender.periods import Cut
from sqlrec_runtime.families.recommender.source import LearnedOrder
from sqlrec_runtime.families.recommender.suitable import (
    Contender,
    Counting,
    contenders,
    fit_seconds,
    list_seconds,
)
from sqlrec_runtime.families.recommender.trees import Examples, Trees
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.search.loop import Measured, Proposal, Search, run_until
from sqlrec_runtime.search.trials import Trial

TREES = "Trees"
NO_TIME = "too little time"

_TUNED_BY = {"ndcg@10": "ndcg@50"}  # A longer list has more hits, and so less chance in it.
_LEAST_GAIN = 0.003
# These are shares of the best figure so far.
_WORTH_A_SIGNAL = 0.65
_WORTH_TUNING = 0.9
_WORTH_A_NETWORK = 0.75  # For NextItem, which shows whether the order of events matters
_TUNING_SHARE = 0.1  # Of the time
_JUDGED_PER_SECOND = 30
_LEAST_JUDGED = 2000
_NETWORK_SHARE = 0.85  # Of the time that is left, for both fits of a model that can stop early
# What two cores take
_LINK_SECONDS_PER_EVENT = 4e-6
_SECONDS_PER_LIST = 3e-4
_SECONDS_PER_ROW = 1.5e-5
_COVERED_BY_LINKS = ("Popular", "ItemKNN", "Attributes")


@dataclass(frozen=True)
class Tried:
    members: tuple[Member, ...]  # One alone, or those that give the trees signals
    value: float
    scoring_seconds: float
    trees: Trees | None = None
    examples: Examples | None = None  # That the trees learned from
    teaching_seconds: float = 0.0
    later_trees: Trees | None = None


class RecommenderSearch:
    def __init__(self, held_out: HeldOut, counting: Counting, context: FitContext) -> None:
        self._held_out = held_out
        self._log = held_out.log
        self._context = context
        self._named = counting.options.members
        started = time.monotonic()
        self.signals = counting.signals(held_out.log)
        self._counting_seconds = time.monotonic() - started
        self.lessons = Lessons(held_out, counting, context)
        judged = min(max(_JUDGED_PER_SECOND * context.seconds, _LEAST_JUDGED), len(held_out))
        self.lists = HeldOutLists.of(held_out.sample(int(judged)))
        self.loop = Search[Tried](context.trials, _LEAST_GAIN)
        self.best = self.loop.outcomes  # By model
        self.skipped: dict[str, str] = {}  # With the reason
        self._unplanned_seconds = context.seconds
        self._tuning_seconds = _TUNING_SHARE * context.seconds

    def run(self) -> Tried:
        """The best of all, which may be a rule of plain SQL."""
        suitable = contenders(self._log, self._named, self._context)
        unsuited = set(self._named or ()) - {each.name for each in suitable}
        self.skipped |= dict.fromkeys(sorted(unsuited), "it does not suit these events")
        self.loop.run(self._proposals({each.name: each for each in suitable}))
        for name in (*(each.name for each in suitable), TREES):
            if name not in self.best:
                self.skipped.setdefault(name, "tune.trials or tune.seconds was reached")
        name = self._winner()
        chosen = self.best[name]
        rule = self._best_rule()
        if rule.value > chosen.value:
            trial = Trial({"model": rule.members[0].name}, value=rule.value, best=True)
            if len(self.loop.trials.done) < self.loop.trials.limit:
                self.loop.trials.done.append(trial)
            return rule
        self.loop.best[name].best = True
        return self._with_later_trees(chosen) if self._context.refits else chosen

    def kept_members(self, chosen: Tried) -> tuple[Member, ...]:
        """Those of the choice, and with no weight one for TO EMBED and one for SIMILAR."""
        others = [self.best[name].members[0] for name in self.loop.ranked_kinds if name != TREES]
        others.sort(key=lambda each: each.name == "SASRec")  # It takes long to fit again.
        members = list(chosen.members)
        if not any(each.model.embedder for each in members):
            members += [replace(m, weight=0) for m in others if m.model.embedder][:1]
        if not self.signals.links.tables and len(members) == len(chosen.members):
            taken = [each.name for each in members]
            personal = [m for m in others if m.model.is_personal and m.name not in taken]
            members += [replace(each, weight=0) for each in personal[:1]]
        return tuple(members)

    def _proposals(self, suitable: dict[str, Contender]) -> Iterator[Proposal[Tried]]:
        first = [name for name in suitable if name in ("Popular", "ItemKNN") or self._named]
        network = suitable.pop("SASRec", None)
        self._plan_the_counting()
        for name in (each for each in first if each in suitable):
            yield from self._begin(suitable[name])
        sources: list[Member] = []
        if not self._named:
            yield from self._teach(sources)
        for name in (each for each in suitable if each not in first):
            yield from self._begin(suitable[name])
        # All that needs no new fit comes first, and then the best have the first call on time.
        for needs_fit in (False, True):
            for name in (each for each in self.loop.ranked_kinds if each != TREES):
                for setting in suitable[name].ladders:
                    if (setting not in READING) == needs_fit:
                        yield from self._climb(suitable[name], setting)
        if network is not None:
            yield from self._begin_network(network)
        if (sources := self._affordable_sources()) or self._named:
            yield from self._teach(sources)

    def _plan_the_counting(self) -> None:
        copies = 1 + self._context.refits + len(self.lessons.cuts)
        self._unplanned_seconds -= copies * _LINK_SECONDS_PER_EVENT * len(self._log.histories.items)
        # The trees are grown with the counted signals, with members, and on all events.
        lists = 2 * self.lessons.list_count + 2 * len(self.lists) + 2 * len(self._held_out)
        self._unplanned_seconds -= lists * _SECONDS_PER_LIST
        self._unplanned_seconds -= 3 * self.lessons.row_count * _SECONDS_PER_ROW

    def _begin(self, contender: Contender) -> Iterator[Proposal[Tried]]:
        name = contender.name
        settings = contender.start
        is_asked_for = name in ("Popular", *(self._named or ()))
        cost = self._trial_seconds(name, settings)
        # A model that cannot be afforded as a source is of little use alone, but ALS has vectors.
        needed = (
            2 * cost if name in ("ItemKNN", "ALS") else cost + self._source_seconds(name, settings)
        )
        if self.best and not FAMILIES[name].has_room(self._log, options_of(name, settings)):
            self.skipped[name] = "too little memory"
        elif needed > self._unplanned_seconds and not is_asked_for:
            self.skipped[name] = NO_TIME
        else:
            self._unplanned_seconds -= cost
            yield self._trial(
                name, settings, lambda: fitted(name, settings, self._log, self._context)
            )
            self._note_any_failure(name)

    def _begin_network(self, network: Contender) -> Iterator[Proposal[Tried]]:
        """It is fitted once, on the earliest cut, and then reads the later events as histories."""
        name = network.name
        cost = fit_seconds(self._log, name, {}) * (1 + self._context.refits)
        if not self._named and not self._is_within("NextItem", _WORTH_A_NETWORK):
            self.skipped[name] = "the order of the events says too little"
        elif cost > self._unplanned_seconds and not self._named:
            self.skipped[name] = NO_TIME
        elif not FAMILIES[name].has_room(self._log, options_of(name, {})):
            self.skipped[name] = "too little memory"
        else:
            self._unplanned_seconds -= cost
            cut = self.lessons.cuts[-1] if self.lessons.cuts else self._held_out
            owed = 1.5 * self.best[TREES].teaching_seconds if TREES in self.best else 0
            seconds = _NETWORK_SHARE * (self._latest_end() - owed - time.monotonic())
            context = replace(self._context, held_out=cut, deadline=time.monotonic() + seconds)
            yield self._trial(name, {}, lambda: fitted(name, {}, cut.log, context))
            self._note_any_failure(name)

    def _climb(self, contender: Contender, setting: str) -> Iterator[Proposal[Tried]]:
        """Goes up the setting's ladder while each step is a gain, or else down."""
        name = contender.name
        values, start = contender.ladders[setting]
        for step in (1, -1):
            place = start + step
            while 0 <= place < len(values) and self._is_within(name, _WORTH_TUNING):
                (best,) = self.best[name].members
                settings = best.settings | {setting: values[place]}
                cost = self._trial_seconds(name, settings, needs_fit=setting not in READING)
                if cost > min(self._tuning_seconds, self._unplanned_seconds):
                    break
                if not FAMILIES[name].has_room(self._log, options_of(name, settings)):
                    break
                self._tuning_seconds -= cost
                self._unplanned_seconds -= cost
                yield self._trial(name, settings, self._changed(best, settings, setting))
                if not self.loop.has_improved:
                    break
                place += step
            if place != start + step:
                return

    def _changed(self, member: Member, settings: Settings, setting: str) -> Callable[[], Member]:
        if setting in READING:
            return lambda: replace(member, settings=settings)
        return lambda: fitted(member.name, settings, self._log, self._context)

    def _affordable_sources(self) -> list[Member]:
        sources = []
        for name in self.loop.ranked_kinds:
            if name in (TREES, *_COVERED_BY_LINKS):
                continue
            (member,) = self.best[name].members
            is_paid_for = name == "SASRec" or bool(self._named)
            cost = 0 if is_paid_for else self._source_seconds(name, member.settings)
            if is_paid_for or (
                self._is_within(name, _WORTH_A_SIGNAL) and cost < self._unplanned_seconds
            ):
                self._unplanned_seconds -= cost
                sources.append(member)
        return sources

    def _teach(self, members: list[Member]) -> Iterator[Proposal[Tried]]:
        if not self.lessons.cuts:
            self.skipped[TREES] = "no earlier events can be held out"
            return
        latest_end = self._latest_end()

        def work() -> Measured[Tried]:
            started = time.monotonic()
            # Some time is kept to measure the trees that there are by then.
            trees, examples = self.lessons.taught(members, started + 0.7 * (latest_end - started))
            seconds = time.monotonic() - started
            measured = self._measured(LearnedOrder(self.signals, tuple(members), trees), members)
            tried = replace(
                measured.outcome, trees=trees, examples=examples, teaching_seconds=seconds
            )
            return replace(measured, outcome=tried)

        settings = {"model": TREES, "members": ", ".join(each.name for each in members) or None}
        yield Proposal("Learning to order", dict(settings), work, TREES, latest_end)
        self._note_any_failure(TREES)

    def _trial(self, name: str, settings: Settings, fit: Callable[[], Member]) -> Proposal[Tried]:
        def work() -> Measured[Tried]:
            members = [fit()]
            return self._measured(Blend(members, self.signals.items), members)

        shown: dict[str, object] = {"model": name, **settings}
        return Proposal(f"Trying {name}", shown, work, name, self._latest_end())

    def _measured(self, order: Blend | LearnedOrder, members: list[Member]) -> Measured[Tried]:
        metric = self.loop.trials.metric
        tuned_by = _TUNED_BY.get(metric, metric)
        started = time.monotonic()
        values = self.lists.measure(order, sorted({metric, tuned_by}))
        tried = Tried(tuple(members), values[metric], time.monotonic() - started)
        return Measured(values[metric], tried, compared_by=values[tuned_by])

    def _note_any_failure(self, name: str) -> None:
        if name not in self.best:
            fault = self.loop.trials.done[-1].error.partition(". ")[0]
            self.skipped[name] = fault.rstrip(".").lower() or NO_TIME

    def _winner(self) -> str:
        """Where no list holds any held-out item, a personal model is the better guess."""
        names = self.loop.ranked_kinds
        if not self.loop.merits[names[0]]:
            names.sort(key=lambda name: name in ("Popular", TREES))
        return names[0]

    def _best_rule(self) -> Tried:
        names = ["BestSellers", "BoughtBefore"] if self._log.columns.repeat else ["BestSellers"]
        rules = [[fitted(name, {}, self._log, self._context)] for name in names]
        tried = [self._measured(Blend(each, self.signals.items), each).outcome for each in rules]
        return max(tried, key=lambda each: each.value)

    def _with_later_trees(self, chosen: Tried) -> Tried:
        trees = chosen.trees
        examples = chosen.examples
        if trees is None or examples is None:
            return chosen
        last = Cut(self._held_out, self.signals, {each.name: each for each in chosen.members})
        end = self._latest_end()
        later = run_until(
            end,
            "Learning from the held-out events too",
            lambda: self.lessons.with_held_out(trees, examples, last, end),
        )
        return replace(chosen, later_trees=later)

    def _is_within(self, name: str, share: float) -> bool:
        merits = self.loop.merits
        return name in merits and merits[name] >= share * max(merits.values())

    def _trial_seconds(self, name: str, settings: Settings, needs_fit: bool = True) -> float:
        fit = fit_seconds(self._log, name, settings) if needs_fit else 0
        return fit + len(self.lists) * list_seconds(self._log, name, settings)

    def _source_seconds(self, name: str, settings: Settings) -> float:
        fits = len(self.lessons.cuts) + self._context.refits
        lists = self.lessons.list_count + len(self.lists) + 2 * len(self._held_out)
        fitting = fits * fit_seconds(self._log, name, settings)
        return fitting + lists * list_seconds(self._log, name, settings)

    def _latest_end(self) -> float:
        """By the clock, when a trial must end so that the best so far can be validated and refitted."""
        owed = 1.3 * self._counting_seconds * self._context.refits
        if names := self.loop.ranked_kinds:
            best = self.best[names[0]]
            owed += 1.5 * best.scoring_seconds * len(self._held_out) / len(self.lists)
            refits = sum(each.seconds for each in self.kept_members(best))
            owed += 1.3 * refits * self._context.refits
        return self._context.deadline - owed
