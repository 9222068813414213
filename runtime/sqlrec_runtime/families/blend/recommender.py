"""Recommender: tunes the models that suit a log, and adds up the scores of the best."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from sqlrec_runtime.errors import count_of
from sqlrec_runtime.families.blend.candidates import candidates_for
from sqlrec_runtime.families.blend.declaration import RECOMMENDER, RecommenderOptions
from sqlrec_runtime.families.blend.members import FAMILIES, Member, options_of, standardized
from sqlrec_runtime.families.blend.search import MemberSearch
from sqlrec_runtime.families.blend.weighing import blend_weights
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs, VectorModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.held_out import HeldOutLists
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.loop import run_until
from sqlrec_runtime.spec.events import Notice, Started
from sqlrec_runtime.spec.models.event_models import MADE_OF_EVENTS
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.store import StoredModel, Upload


@dataclass(frozen=True)
class Recommender(EventModel):
    """A member of weight 0 is kept for its vectors, or to tell similar items."""

    members: tuple[Member, ...]

    @classmethod
    def needs(cls, log: EventLog, options: RecommenderOptions) -> Needs:
        # It leaves out the members that do not fit.
        return Needs(100 * len(log.histories.items), 0)

    @classmethod
    def fit(cls, log: EventLog, options: RecommenderOptions, context: FitContext) -> Self:
        if isinstance(context.earlier, Recommender):
            return cls(
                tuple(
                    _refitted(each, log, context)
                    for each in context.earlier.members
                    if each.weight or not context.is_a_copy
                )
            )
        if context.held_out is not None:
            return cls(_chosen(HeldOutLists.of(context.held_out), options, context))
        name = (options.members or ["ItemKNN"])[0]
        emit(Notice(f"With no held-out events to choose by, this is {name} as it comes."))
        ranking = FAMILIES[name].fit(log, options_of(name, {}), context)
        return cls((Member(name, {}, ranking, log.shares),))

    @property
    def is_personal(self) -> bool:
        return any(each.ranking.is_personal and each.weight for each in self.members)

    @property
    def embedder(self) -> VectorModel | None:
        return next(filter(None, (each.ranking.embedder for each in self.members)), None)

    def with_more_items(self, is_known: np.ndarray) -> Self:
        return replace(self, members=tuple(m.with_more_items(is_known) for m in self.members))

    def scores(self, histories: Histories) -> np.ndarray:
        return _summed([m for m in self.members if m.weight], lambda each: each.scores(histories))

    def similar(self, items: np.ndarray) -> np.ndarray:
        personal = [each for each in self.members if each.ranking.is_personal]
        chosen = [each for each in personal if each.weight] or personal[:1] or self.members[:1]
        return _summed(list(chosen), lambda each: each.ranking.similar(items))

    def save(self, upload: Upload, folder: str) -> None:
        listed = [
            {"name": m.name, "settings": m.settings, "weight": m.weight} for m in self.members
        ]
        upload.add(f"{folder}/members.json", json.dumps(listed).encode())
        add_array(upload, f"{folder}/shares.npy", self.members[0].shares)
        for member in self.members:
            member.ranking.save(upload, f"{folder}/{member.name}")

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> Self:
        shares = map_array(stored, f"{folder}/shares.npy")
        members = []
        for each in stored.json(f"{folder}/members.json"):
            ranking = FAMILIES[each["name"]].model.load(stored, f"{folder}/{each['name']}")
            members.append(Member(ranking=ranking, shares=shares, **each))
        return cls(tuple(members))


FAMILY = EventFamily(RECOMMENDER, Recommender)


def _summed(members: list[Member], scores: Callable[[Member], np.ndarray]) -> np.ndarray:
    if len(members) == 1:
        return scores(members[0])
    total = standardized(scores(members[0]), members[0].weight)
    for member in members[1:]:
        total += standardized(scores(member), member.weight)
    return total


def _chosen(
    held_out: HeldOutLists, options: RecommenderOptions, context: FitContext
) -> tuple[Member, ...]:
    candidates = candidates_for(held_out.log, bool(context.attributes))
    search = MemberSearch(held_out, context)
    metric = context.trials.metric
    if not context.keeps_events:
        candidates = [each for each in candidates if each.name not in MADE_OF_EVENTS]
    if options.members is not None:
        candidates = [each for each in candidates if each.name in ("Popular", *options.members)]
        unsuited = set(options.members) - {each.name for each in candidates}
        search.skipped |= dict.fromkeys(sorted(unsuited), "it does not suit these events")
    search.run(candidates)
    trials = sorted(search.best.values(), key=lambda each: -each.value)
    if not trials[0].value and trials[1:]:
        emit(
            Notice(
                "No model lists any held-out item, so there is nothing to choose by.", warning=True
            )
        )
        trials.sort(key=lambda each: not each.member.ranking.is_personal)
    members = [replace(trial.member, weight=float(trial is trials[0])) for trial in trials]
    value = trials[0].value
    if members[1:] and context.seconds_left > 2 * sum(each.scoring_seconds for each in trials):
        emit(Started("Blending"))
        weights = blend_weights(members, held_out)
        blend = [replace(each, weight=float(w)) for each, w in zip(members, weights, strict=True)]
        if (blended := held_out.measure(Recommender(tuple(blend)), [metric])[metric]) > value:
            members = blend
            value = blended
    for member in members:
        search.loop.best[member.name].best = bool(member.weight)
    _report(search, members, metric, value, len(held_out))
    spares = (
        next((each for each in members if each.ranking.embedder is not None), None),
        next((each for each in members if each.ranking.is_personal), None),
    )
    return tuple(m for m in members if m.weight or any(m is spare for spare in spares))


def _report(
    search: MemberSearch, members: list[Member], metric: str, value: float, users: int
) -> None:
    lines = [
        f"Tried on the held-out events of {count_of(users, 'user')}:",
        f"{metric}  weight  trials  model",
    ]
    for member in members:
        best = search.best[member.name].value
        count = sum(
            each.state == "complete" and each.settings["model"] == member.name
            for each in search.loop.trials.done
        )
        lines.append(f"{best:7.4f}  {member.weight:6.2f}  {count:6}  {member}")
    lines += [f"Left out {name}: {reason}." for name, reason in search.skipped.items()]
    chosen = " + ".join(each.name for each in members if each.weight)
    popular = search.best["Popular"].value
    lines.append(f"Chose {chosen}: {metric} {value:.4f}, where popularity has {popular:.4f}.")
    emit(Notice("\n".join(lines)))


def _refitted(member: Member, log: EventLog, context: FitContext) -> Member:
    """Out of time, a member stays as it was validated. It still reads every user's whole history."""
    family = FAMILIES[member.name]
    options = options_of(member.name, member.settings)
    if context.is_a_copy:
        ranking = family.fit(log, options, replace(context, earlier=member.ranking))
        return replace(member, ranking=ranking, shares=log.shares)
    if member.seconds * 0.7 < context.seconds_left and family.has_room(log, options):
        own = replace(context, earlier=member.ranking, deadline=math.inf)
        fit = partial(family.model.fit, log, options, own)
        if refitted := run_until(context.deadline, f"Fitting {member.name} on all events", fit):
            return replace(member, ranking=refitted, shares=log.shares)
    text = (
        f"Time is up, so {member.name} stays as fitted without the held-out events. To learn from "
        "those too, raise train.seconds."
    )
    emit(Notice(text, warning=True))
    return replace(member, shares=log.shares)
