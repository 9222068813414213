"""Chooses what a Recommender is made of, by trials on held-out events.

The contenders are members (single models such as EASE) and boosted trees, which order candidates by
signals counted from the log and by some members' scores. The search tries each member, and early on
the trees without members. It then tunes the promising members, tries the network SASRec, and grows
new trees with the members that are worth their cost.

What is tried follows from the estimates of `plan.py`. The real time only ends work that would
overrun train.seconds.

*Links* are tables from each item to related items, which give some of the signals.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from sqlrec_runtime.families.recommender.blend import Blend
from sqlrec_runtime.families.recommender.members import (
    FAMILIES,
    SCORING_SETTINGS,
    Member,
    Settings,
    options_of,
)
from sqlrec_runtime.families.recommender.periods import Cut
from sqlrec_runtime.families.recommender.plan import Plan
from sqlrec_runtime.families.recommender.source import LearnedOrder
from sqlrec_runtime.families.recommender.suitable import (
    Contender,
    SignalCounter,
    contenders,
)
from sqlrec_runtime.families.recommender.tree_training import TreeTrainer, fit_member
from sqlrec_runtime.families.recommender.trees import Examples, Trees
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.signals.meanings import Group, group_of
from sqlrec_runtime.recommending.splits import HeldOut
from sqlrec_runtime.search.loop import Measured, Proposal, Search, run_until
from sqlrec_runtime.search.trials import Trial

TREES = "Trees"  # The trees' name among the models that are tried
NO_TIME = "too little time. A higher train.seconds allows more"
_NO_GAIN = "users mostly come back to items that they already have, so it would add little"

# Trials are compared by a longer list than is reported, since it has more hits and so less noise.
_TUNED_BY = {"ndcg@10": "ndcg@50"}
_LEAST_GAIN = 0.003  # The share by which new settings must beat a model's best
# The share of the best metric so far that a member needs for each further step
_WORTH_A_SIGNAL = 0.45  # To have its scores read by the trees
_WORTH_TUNING = 0.85  # To be tuned
_MAY_WIN = 0.97  # To be tuned although there are trees and they do not read it
_WORTH_A_NETWORK = 0.75  # What NextItem needs for SASRec to be tried, as a sign that order matters
# If the signals of a user's own events on an item have more than this share of the trees' importance,
# members add next to nothing.
_DECIDED_BY_REPEATS = 0.35
# Each trial is measured on this many held-out users for each second of train.seconds, and on at least
# _LEAST_TRIAL_USERS if there are that many.
_TRIAL_USERS_PER_SECOND = 30
_LEAST_TRIAL_USERS = 2000
_NETWORK_SHARE = 0.85  # Of the time that is left, for the fit of SASRec
_GROWING_SHARE = 0.7  # Of the time that is left, for growing trees. The rest is to measure them.
# The trees never read these members' scores, since the counted signals say the same.
_COVERED_BY_LINKS = ("Popular", "ItemKNN", "Attributes")


@dataclass(frozen=True)
class TrialResult:
    """What a trial fitted, and how well that did."""

    members: tuple[Member, ...]  # One alone, or those that give the trees signals
    value: float  # Of the search's metric
    scoring_seconds: float
    trees: Trees | None = None
    examples: Examples | None = None  # What the trees learned from
    growing_seconds: float = 0.0
    later_trees: Trees | None = None  # A replacement for `trees` that also saw held-out events


class RecommenderSearch:
    """One search. `report.py` reads its public attributes after `run`."""

    def __init__(self, held_out: HeldOut, counter: SignalCounter, context: FitContext) -> None:
        self._held_out = held_out
        self._log = held_out.log
        self._context = context
        self._named = counter.options.members
        started = time.monotonic()
        self.signals = counter.signals(held_out.log)
        self._counting_seconds = time.monotonic() - started
        self.trainer = TreeTrainer(held_out.log, held_out.period, counter, context)
        trial_users = max(_TRIAL_USERS_PER_SECOND * context.seconds, _LEAST_TRIAL_USERS)
        self.lists = HeldOutLists.of(held_out.sample(int(min(trial_users, len(held_out)))))
        self.loop = Search[TrialResult](context.trials, _LEAST_GAIN)
        self.best = self.loop.outcomes  # Each model's best result, by its name
        self.skipped: dict[str, str] = {}  # Why a model was left out, by its name
        self._plan = Plan(held_out, len(self.lists), self.trainer, context)
        self._signal_members: list[str] = []  # The members whose scores the trees will read
        self._trials_to_come = 0  # Those after the tuning, which must leave room in tune.trials

    def run(self) -> TrialResult:
        """Runs the trials and returns the best result, which may be a rule that plain SQL could apply."""
        suitable = {each.name: each for each in contenders(self._log, self._named, self._context)}
        unsuited = set(self._named or ()) - suitable.keys()
        self.skipped |= dict.fromkeys(sorted(unsuited), "it does not suit these events")
        self.loop.run(self._proposals(suitable))
        for name in (*suitable, TREES):
            if name not in self.best:
                self.skipped.setdefault(name, "the search had reached tune.trials or tune.seconds")
        name = self._winner()
        chosen = self.best[name]
        rule = self._best_rule()
        # A tie goes to the simpler model, unless that is the same list for everyone.
        is_tie = rule.value == chosen.value > 0 and rule.members[0].model.is_personal
        if rule.value > chosen.value or is_tie:
            trial = Trial({"model": rule.members[0].name}, value=rule.value, best=True)
            if len(self.loop.trials.done) < self.loop.trials.limit:
                self.loop.trials.done.append(trial)
            return rule
        self.loop.best[name].best = True
        return self._with_later_trees(chosen) if self._context.refits else chosen

    def kept_members(self, chosen: TrialResult) -> tuple[Member, ...]:
        """Returns the members to save: the chosen ones, and spare ones of weight 0.

        A spare member gives vectors to TO EMBED, or similar items to SIMILAR, if nothing chosen
        can.
        """
        ranked = [self.best[name].members[0] for name in self.loop.ranked_kinds if name != TREES]
        # SASRec goes last among the spares, since it takes long to fit again.
        ranked.sort(key=lambda member: member.name == "SASRec")
        members = list(chosen.members)
        if not any(member.model.embedder for member in members):
            members += [replace(member, weight=0) for member in ranked if member.model.embedder][:1]
        if not self.signals.links.tables and len(members) == len(chosen.members):
            chosen_names = [member.name for member in members]
            personal = [
                member
                for member in ranked
                if member.model.is_personal and member.name not in chosen_names
            ]
            members += [replace(member, weight=0) for member in personal[:1]]
        return tuple(members)

    def _proposals(self, suitable: dict[str, Contender]) -> Iterator[Proposal[TrialResult]]:
        """Yields the trials in order. Each has been run by the time that the generator resumes."""
        for contender in suitable.values():
            if self._admit(contender) and contender.name != "SASRec":
                yield from self._first_trial(contender)
            if contender.name == "ItemKNN" and not self._named:
                yield from self._trees_trial()
        has_network = "SASRec" in suitable and "SASRec" not in self.skipped
        will_grow_trees = bool(self._signal_members or self._named)
        self._trials_to_come = int(has_network) + int(will_grow_trees)
        # Settings that need no new fit are tuned first. Within each pass, the best members lead.
        for needs_fit in (False, True):
            names = [name for name in self.loop.ranked_kinds if name != TREES]
            for name in names:
                for setting in suitable[name].ladders:
                    if (setting not in SCORING_SETTINGS) == needs_fit:
                        yield from self._tune(suitable[name], setting)
        if has_network:
            yield from self._network_trial()
        if self._signal_members or self._named:
            yield from self._trees_trial()

    def _admit(self, contender: Contender) -> bool:
        """Decides whether a model gets a trial, and either budgets its time or notes why it gets none."""
        name = contender.name
        settings = contender.start
        cost = self._plan.trial_cost(name, settings)
        if name == "SASRec":
            cost += self._plan.signal_cost(name, settings)
        # A model is of little use unless the trees can afford to read it too. But the links
        # already stand for ItemKNN, and ALS is wanted for its vectors.
        later_cost = cost if name in ("ItemKNN", "ALS") else self._plan.signal_cost(name, settings)
        is_asked_for = name in ("Popular", *(self._named or ()))
        if self.best and not FAMILIES[name].has_room(self._log, options_of(name, settings)):
            self.skipped[name] = "too little memory"
        elif is_asked_for:
            pass
        elif self._repeats_dominate and name != "ALS":
            self.skipped[name] = _NO_GAIN
        elif not self._plan.allows(cost if name == "SASRec" else cost + later_cost):
            self.skipped[name] = NO_TIME
        elif name == "SASRec" and "NextItem" not in self.loop.merits:
            self.skipped[name] = "NextItem has not shown that the order of the events matters"
        elif name == "SASRec" and not self._is_within("NextItem", _WORTH_A_NETWORK):
            self.skipped[name] = "the order of the events matters too little here"
        if name not in self.skipped:
            self._plan.spend(cost)
        return name not in self.skipped

    def _first_trial(self, contender: Contender) -> Iterator[Proposal[TrialResult]]:
        """Tries a member at its starting settings, and decides whether the trees will read its scores."""
        name = contender.name
        settings = contender.start
        yield self._trial(name, settings, lambda: self._fit(name, settings))
        self._note_any_failure(name)
        if name in _COVERED_BY_LINKS or name not in self.best:
            return
        cost = self._plan.signal_cost(name, settings)
        is_promising = self._is_within(name, _WORTH_A_SIGNAL) and not self._repeats_dominate
        if self._named or (is_promising and self._plan.allows(cost)):
            self._plan.spend(cost)
            self._signal_members.append(name)

    def _network_trial(self) -> Iterator[Proposal[TrialResult]]:
        """Tries SASRec.

        It is fitted only once, on the events before the trees' earliest cut of the log. Later
        events reach it as the users' histories.
        """
        name = "SASRec"
        cut = self.trainer.cuts[-1] if self.trainer.cuts else self._held_out
        reserved = sum(
            self._plan.signal_cost(other, self.best[other].members[0].settings)
            for other in self._signal_members
        )
        if TREES in self.best:  # Trees are still to be grown twice, now with more signals.
            reserved += 3 * self.best[TREES].growing_seconds
        seconds = _NETWORK_SHARE * (self._trial_deadline() - time.monotonic())
        deadline = time.monotonic() + max(seconds - reserved, seconds / 2)
        context = replace(self._context, held_out=cut, deadline=deadline)
        yield self._trial(name, {}, lambda: fit_member(name, {}, cut.log, context))
        self._note_any_failure(name)
        if name in self.best:
            self._signal_members.append(name)

    def _tune(self, contender: Contender, setting: str) -> Iterator[Proposal[TrialResult]]:
        """Tunes one setting by hill climbing along its ladder, which is its list of values.

        It steps up while each step is a gain. If the first step up is no gain, it steps down
        instead.
        """
        name = contender.name
        values, start = contender.ladders[setting]
        # A member that the trees do not read is tuned only if it might win alone.
        must_win_alone = TREES in self.best and name not in self._signal_members
        share = _MAY_WIN if must_win_alone else _WORTH_TUNING
        needs_fit = setting not in SCORING_SETTINGS
        for step in (1, -1):
            position = start + step
            while 0 <= position < len(values) and self._is_within(name, share):
                (best,) = self.best[name].members
                settings = best.settings | {setting: values[position]}
                if not FAMILIES[name].has_room(self._log, options_of(name, settings)):
                    break
                if self.loop.trials.limit - len(self.loop.trials.done) <= self._trials_to_come:
                    break
                cost = self._plan.trial_cost(name, settings, needs_fit)
                if not self._plan.try_to_spend_on_tuning(cost):
                    break
                yield self._trial(name, settings, self._changed(best, settings, setting))
                if not self.loop.has_improved:
                    break
                position += step
            if position != start + step:
                return

    def _changed(self, member: Member, settings: Settings, setting: str) -> Callable[[], Member]:
        """Returns a function that gives the member these settings, by a new fit if `setting` needs one."""
        if setting in SCORING_SETTINGS:
            return lambda: replace(member, settings=settings)
        return lambda: self._fit(member.name, settings)

    def _fit(self, name: str, settings: Settings) -> Member:
        return fit_member(name, settings, self._log, self._context)

    def _trees_trial(self) -> Iterator[Proposal[TrialResult]]:
        """Tries trees that read the counted signals and the members that are chosen so far."""
        if not self.trainer.cuts:
            self.skipped[TREES] = "there are too few earlier events for them to learn from"
            return
        members = [self.best[name].members[0] for name in self._signal_members]
        deadline = self._trial_deadline()

        def work() -> Measured[TrialResult]:
            started = time.monotonic()
            growing_deadline = started + _GROWING_SHARE * (deadline - started)
            trees, examples = self.trainer.train(members, growing_deadline)
            seconds = time.monotonic() - started
            measured = self._measured(LearnedOrder(self.signals, tuple(members), trees), members)
            result = replace(
                measured.outcome, trees=trees, examples=examples, growing_seconds=seconds
            )
            return replace(measured, outcome=result)

        member_names = ", ".join(member.name for member in members)
        shown: dict[str, object] = {"model": TREES, "members": member_names or None}
        yield Proposal("Learning to order", shown, work, TREES, deadline)
        self._note_any_failure(TREES)

    def _trial(
        self, name: str, settings: Settings, fit: Callable[[], Member]
    ) -> Proposal[TrialResult]:
        def work() -> Measured[TrialResult]:
            members = [fit()]
            return self._measured(Blend(members, self.signals.items), members)

        shown: dict[str, object] = {"model": name, **settings}
        return Proposal(f"Trying {name}", shown, work, name, self._trial_deadline())

    def _measured(
        self, order: Blend | LearnedOrder, members: list[Member]
    ) -> Measured[TrialResult]:
        metric = self.loop.trials.metric
        tuned_by = _TUNED_BY.get(metric, metric)
        started = time.monotonic()
        values = self.lists.measure(order, sorted({metric, tuned_by}))
        result = TrialResult(tuple(members), values[metric], time.monotonic() - started)
        return Measured(values[metric], result, compared_by=values[tuned_by])

    def _note_any_failure(self, name: str) -> None:
        """If the model has no result, notes the first sentence of its last trial's error as the reason."""
        if name not in self.best:
            fault = self.loop.trials.done[-1].error.partition(". ")[0]
            self.skipped[name] = fault.rstrip(".").lower() or NO_TIME

    def _winner(self) -> str:
        """Returns the best model's name.

        If no model hit any held-out item, a single personal model is preferred.
        """
        names = sorted(self.loop.ranked_kinds, key=lambda name: -self.best[name].value)
        if not max(self.loop.merits.values()):
            names.sort(key=lambda name: name in ("Popular", TREES))  # Puts these two last.
        return names[0]

    def _best_rule(self) -> TrialResult:
        """Measures the baselines that plain SQL could give, and returns the better one."""
        names = ["BestSellers", "BoughtBefore"] if self._log.columns.repeat else ["BestSellers"]
        rules = [[self._fit(name, {})] for name in names]
        results = [self._measured(Blend(rule, self.signals.items), rule).outcome for rule in rules]
        return max(results, key=lambda result: result.value)

    def _with_later_trees(self, chosen: TrialResult) -> TrialResult:
        """Returns the result with `later_trees` set, if it has trees and there is time.

        Those are grown from scratch, on the held-out events too. They replace the validated trees
        in the fit on all events.
        """
        trees = chosen.trees
        examples = chosen.examples
        if trees is None or examples is None:
            return chosen
        last = Cut(self._held_out, self.signals, {each.name: each for each in chosen.members})
        end = self._trial_deadline()
        later = run_until(
            end,
            "Learning from the held-out events too",
            lambda: self.trainer.retrain_with(trees, examples, last, end),
        )
        return replace(chosen, later_trees=later)

    @property
    def _repeats_dominate(self) -> bool:
        """Whether the trees so far order mostly by the user's own earlier events on the item."""
        if TREES not in self.best or (trees := self.best[TREES].trees) is None:
            return False
        shares = [share for name, share in trees.importance.items() if group_of(name) is Group.PAIR]
        return sum(shares) > _DECIDED_BY_REPEATS

    def _is_within(self, name: str, share: float) -> bool:
        """Whether the model's metric reaches this share of the best model's."""
        merits = self.loop.merits
        return name in merits and merits[name] >= share * max(merits.values())

    def _trial_deadline(self) -> float:
        """Returns the time.monotonic() by which a trial must end.

        That leaves time to validate the best result so far and to fit it on all events. Each
        measured time gets a margin.
        """
        final_fits = int(self._context.refits)
        reserved = 1.3 * self._counting_seconds * final_fits
        if names := self.loop.ranked_kinds:
            best = self.best[names[0]]
            reserved += 1.5 * best.scoring_seconds * len(self._held_out) / len(self.lists)
            fit_seconds = sum(member.seconds for member in self.kept_members(best))
            reserved += 1.3 * fit_seconds * final_fits
        return self._context.deadline - reserved
