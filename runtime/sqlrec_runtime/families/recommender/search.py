"""Recommender's proposer: trees on the counted signals first, and then with the members that pay.

What it tries follows from its plan. The clock only ends work that would overrun train.seconds.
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
from sqlrec_runtime.families.recommender.plan import Plan
from sqlrec_runtime.families.recommender.source import LearnedOrder
from sqlrec_runtime.families.recommender.suitable import (
    Contender,
    Counting,
    contenders,
)
from sqlrec_runtime.families.recommender.trees import Examples, Trees
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.signals.meanings import Group, group_of
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.search.loop import Measured, Proposal, Search, run_until
from sqlrec_runtime.search.trials import Trial

TREES = "Trees"
_NO_TIME = "too little time"
_NO_GAIN = "users mostly come back to their own items, so it would not pay"

_TUNED_BY = {"ndcg@10": "ndcg@50"}  # A longer list has more hits, and so less chance in it.
_LEAST_GAIN = 0.003
# These are shares of the best figure so far.
_WORTH_A_SIGNAL = 0.45
_WORTH_TUNING = 0.85
_MAY_WIN = 0.97
_WORTH_A_NETWORK = 0.75  # For NextItem, which shows whether the order of events matters
# Where a user's own events on an item decide so much of the order, members add next to nothing.
_DECIDED_BY_REPEATS = 0.35
_JUDGED_PER_SECOND = 30
_LEAST_JUDGED = 2000
_NETWORK_SHARE = 0.85  # Of the time that is left, for both fits of a model that can stop early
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
        self.lessons = Lessons(held_out.log, held_out.period, counting, context)
        judged = min(max(_JUDGED_PER_SECOND * context.seconds, _LEAST_JUDGED), len(held_out))
        self.lists = HeldOutLists.of(held_out.sample(int(judged)))
        self.loop = Search[Tried](context.trials, _LEAST_GAIN)
        self.best = self.loop.outcomes  # By model
        self.skipped: dict[str, str] = {}  # With the reason
        self._plan = Plan(held_out, len(self.lists), self.lessons, context)
        self._sources: list[str] = []  # The members that will give the trees signals
        self._trials_to_come = 0  # After the tuning, which must leave them within tune.trials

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
        # A tie goes to the simpler model, unless that is the same list for everyone.
        is_level = rule.value == chosen.value > 0 and rule.members[0].model.is_personal
        if rule.value > chosen.value or is_level:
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
        for contender in suitable.values():
            if self._takes(contender) and contender.name != "SASRec":
                yield from self._begin(contender)
            if contender.name == "ItemKNN" and not self._named:
                yield from self._teach()
        has_network = "SASRec" in suitable and "SASRec" not in self.skipped
        self._trials_to_come = has_network + bool(self._sources or self._named)
        # All that needs no new fit comes first, and then the best have the first call on time.
        for needs_fit in (False, True):
            for name in (each for each in self.loop.ranked_kinds if each != TREES):
                for setting in suitable[name].ladders:
                    if (setting not in READING) == needs_fit:
                        yield from self._climb(suitable[name], setting)
        if has_network:
            yield from self._begin_network()
        if self._sources or self._named:
            yield from self._teach()

    def _takes(self, contender: Contender) -> bool:
        """Whether a model gets a trial. If so its time is set aside, and else the reason is noted."""
        name = contender.name
        settings = contender.start
        cost = self._plan.trial(name, settings)
        if name == "SASRec":
            cost += self._plan.source(name, settings)
        # A model that cannot be afforded as a source is of little use alone, but ALS has vectors.
        later_cost = cost if name in ("ItemKNN", "ALS") else self._plan.source(name, settings)
        is_asked_for = name in ("Popular", *(self._named or ()))
        if self.best and not FAMILIES[name].has_room(self._log, options_of(name, settings)):
            self.skipped[name] = "too little memory"
        elif is_asked_for:
            pass
        elif self._repeats_decide and name != "ALS":
            self.skipped[name] = _NO_GAIN
        elif not self._plan.allows(cost if name == "SASRec" else cost + later_cost):
            self.skipped[name] = _NO_TIME
        elif name == "SASRec" and not self._is_within("NextItem", _WORTH_A_NETWORK):
            self.skipped[name] = "the order of the events says too little"
        if name not in self.skipped:
            self._plan.spend(cost)
        return name not in self.skipped

    def _begin(self, contender: Contender) -> Iterator[Proposal[Tried]]:
        name = contender.name
        settings = contender.start
        yield self._trial(name, settings, lambda: fitted(name, settings, self._log, self._context))
        self._note_any_failure(name)
        if name in _COVERED_BY_LINKS or name not in self.best:
            return
        cost = self._plan.source(name, settings)
        is_promising = self._is_within(name, _WORTH_A_SIGNAL) and not self._repeats_decide
        if self._named or (is_promising and self._plan.allows(cost)):
            self._plan.spend(cost)
            self._sources.append(name)

    def _begin_network(self) -> Iterator[Proposal[Tried]]:
        """It is fitted once, on the earliest cut, and then reads the later events as histories."""
        name = "SASRec"
        cut = self.lessons.cuts[-1] if self.lessons.cuts else self._held_out
        owed = sum(self._plan.source(n, self.best[n].members[0].settings) for n in self._sources)
        if TREES in self.best:
            owed += 3 * self.best[TREES].teaching_seconds
        seconds = _NETWORK_SHARE * (self._latest_end() - time.monotonic())
        deadline = time.monotonic() + max(seconds - owed, seconds / 2)
        context = replace(self._context, held_out=cut, deadline=deadline)
        yield self._trial(name, {}, lambda: fitted(name, {}, cut.log, context))
        self._note_any_failure(name)
        if name in self.best:
            self._sources.append(name)

    def _climb(self, contender: Contender, setting: str) -> Iterator[Proposal[Tried]]:
        """Goes up the setting's ladder while each step is a gain, or else down."""
        name = contender.name
        values, start = contender.ladders[setting]
        # One that gives the trees no signal is tuned only if it might win alone.
        share = _WORTH_TUNING if name in self._sources or TREES not in self.best else _MAY_WIN
        for step in (1, -1):
            place = start + step
            while 0 <= place < len(values) and self._is_within(name, share):
                (best,) = self.best[name].members
                settings = best.settings | {setting: values[place]}
                if not FAMILIES[name].has_room(self._log, options_of(name, settings)):
                    break
                if self.loop.trials.limit - len(self.loop.trials.done) <= self._trials_to_come:
                    break
                cost = self._plan.trial(name, settings, needs_fit=setting not in READING)
                if not self._plan.spends_on_tuning(cost):
                    break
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

    def _teach(self) -> Iterator[Proposal[Tried]]:
        if not self.lessons.cuts:
            self.skipped[TREES] = "no earlier events can be held out"
            return
        members = [self.best[name].members[0] for name in self._sources]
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
            self.skipped[name] = fault.rstrip(".").lower() or _NO_TIME

    def _winner(self) -> str:
        """Where no list holds any held-out item, a personal model is the better guess."""
        names = sorted(self.loop.ranked_kinds, key=lambda name: -self.best[name].value)
        if not max(self.loop.merits.values()):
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

    @property
    def _repeats_decide(self) -> bool:
        if TREES not in self.best or (trees := self.best[TREES].trees) is None:
            return False
        shares = [share for name, share in trees.importance.items() if group_of(name) is Group.PAIR]
        return sum(shares) > _DECIDED_BY_REPEATS

    def _is_within(self, name: str, share: float) -> bool:
        merits = self.loop.merits
        return name in merits and merits[name] >= share * max(merits.values())

    def _latest_end(self) -> float:
        """By the clock, when a trial must end so that the best so far can be validated and refitted."""
        owed = 1.3 * self._counting_seconds * self._context.refits
        if names := self.loop.ranked_kinds:
            best = self.best[names[0]]
            owed += 1.5 * best.scoring_seconds * len(self._held_out) / len(self.lists)
            refits = sum(each.seconds for each in self.kept_members(best))
            owed += 1.3 * refits * self._context.refits
        return self._context.deadline - owed
