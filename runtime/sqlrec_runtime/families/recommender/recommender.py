"""The Recommender model: how it is fitted, saved and loaded, and which of its parts scores what.

It has three parts:

- Signals: statistics counted from the log, such as what sells, and links between related items.
- Members: fitted models, such as EASE or ALS.
- Trees: boosted trees that order candidates by the signals and the members' scores.

`search.py` chooses the members. It keeps the trees only if they do better than each single model.

A *copy* is the same model fitted on fewer events, whose lists become a ranker's training examples.
A *refresh* fits a stored version's members on new events, and keeps its trees.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.events import EventFamily
from sqlrec_runtime.families.recommender.blend import Blend, summed
from sqlrec_runtime.families.recommender.declaration import RECOMMENDER, RecommenderOptions
from sqlrec_runtime.families.recommender.members import FAMILIES, PLAIN_RULES, Member, options_of
from sqlrec_runtime.families.recommender.periods import any_split
from sqlrec_runtime.families.recommender.report import report_search
from sqlrec_runtime.families.recommender.search import RecommenderSearch
from sqlrec_runtime.families.recommender.similar import SIMILAR_BY, SimilarByLinks
from sqlrec_runtime.families.recommender.source import LearnedOrder
from sqlrec_runtime.families.recommender.suitable import SignalCounter, contenders
from sqlrec_runtime.families.recommender.tree_training import TreeTrainer, fit_member
from sqlrec_runtime.families.recommender.trees import Trees
from sqlrec_runtime.kernels.compiling import compile_all
from sqlrec_runtime.recommending.candidates import Candidates
from sqlrec_runtime.recommending.event_model import EventModel, FitContext, Needs, VectorModel
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.indexing import Indexing
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.lookalikes import NewItems
from sqlrec_runtime.recommending.signals.items import ItemSignals
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.recommending.sources import Source
from sqlrec_runtime.recommending.splits import HeldOut, SplitRule, split_events
from sqlrec_runtime.recommending.vector_index import Searchable
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.search.loop import run_until
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

_CHOOSING_USERS = 10_000  # The most users whose events are held out, if validation holds out none
_LEAST_REFIT_SHARE = 0.7  # A member is refitted only if this share of its first fit's time is left.


@dataclass(frozen=True)
class Recommender(EventModel):
    """A fitted Recommender.

    Members with a weight above 0 give signals to the trees or, if there are no trees, the scores
    themselves. Members of weight 0 serve only TO EMBED and SIMILAR.
    """

    members: tuple[Member, ...]
    counted: Signals | None = None  # The signals. Versions stored in format 2 have none.
    trees: Trees | None = None
    # Trees that also learned from the held-out events. The fit on all events takes these.
    later_trees: Trees | None = None

    @classmethod
    def needs(cls, log: EventLog, options: RecommenderOptions) -> Needs:
        # Members are not counted here, since the search skips any that memory cannot hold.
        return Needs(bytes=200 * len(log.histories.items), seconds=0)

    @classmethod
    def fit(cls, log: EventLog, options: RecommenderOptions, context: FitContext) -> Self:
        counter = SignalCounter(log, options, context)
        if isinstance(context.earlier, cls):
            return context.earlier._fitted_again(log, counter, context)
        if context.held_out is not None:
            return cls._chosen(context.held_out, counter, context)
        # Even where nothing is validated, it needs held-out events to choose by.
        columns = log.columns
        rule = SplitRule(columns.day, columns.repeat, seed=context.seed, max_users=_CHOOSING_USERS)
        if (split := any_split(log, rule)) is not None:
            held_out = HeldOut.within(log, split)
            context = replace(context, held_out=held_out, refits=True)
            chosen = cls._chosen(held_out, counter, context)
            return chosen._fitted_again(log, counter, replace(context, held_out=None, refits=False))
        return cls(_untried_members(log, options, context), counter.signals(log))

    @classmethod
    def _chosen(cls, held_out: HeldOut, counter: SignalCounter, context: FitContext) -> Self:
        """Searches for the best members and trees, and reports the choice."""
        search = RecommenderSearch(held_out, counter, context)
        chosen = search.run()
        report_search(search, chosen)
        return cls(search.kept_members(chosen), search.signals, chosen.trees, chosen.later_trees)

    def _fitted_again(self, log: EventLog, counter: SignalCounter, context: FitContext) -> Self:
        """Counts the signals and fits the members on other events, keeping the settings and the trees."""
        counted = None if self.counted is None else counter.signals(log)
        members = [member for member in self.members if member.weight or not context.is_a_copy]
        refitted = tuple(_refitted(member, log, context) for member in members)
        trees = self.later_trees or self.trees
        if context.is_a_copy and trees is not None:
            # The trees have learned from the very events that a copy must not know, so they are
            # grown anew. If the events are too few for that, they stay.
            with suppress(Error):
                refitted, trees = _with_new_trees(log, refitted, counter, context)
        return type(self)(refitted, counted, trees)

    @property
    def signals(self) -> Signals | None:
        return self.counted

    @property
    def importance(self) -> dict[str, float]:
        """Each signal's share in deciding the order, or without trees each member's weight."""
        if self.trees is not None:
            return self.trees.importance
        return {member.name: member.weight for member in self._weighted}

    @property
    def is_personal(self) -> bool:
        return self._order.is_personal

    @property
    def is_by_attributes(self) -> bool:
        return self._order.is_by_attributes

    @property
    def scores_guests(self) -> bool:
        return self._order.scores_guests

    @property
    def guest_scores(self) -> np.ndarray | None:
        return self._order.guest_scores

    @property
    def embedder(self) -> VectorModel | None:
        return next(filter(None, (member.model.embedder for member in self.members)), None)

    @property
    def is_last(self) -> np.ndarray | None:
        return self._order.is_last

    @property
    def searchable(self) -> Searchable | None:
        return self._order.searchable

    def reached_by(self, history: Histories) -> tuple[np.ndarray, np.ndarray] | None:
        return self._order.reached_by(history)

    def with_trends(self, trends: ItemSignals) -> "Recommender":
        counted = None if self.counted is None else self.counted.with_trends(trends)
        return replace(self, counted=counted)

    def custom_source(self, items: ItemIndex, new_items: NewItems | None) -> Source | None:
        return self._order.custom_source(items, new_items)

    def scores(self, histories: Histories) -> np.ndarray:
        return self._order.scores(histories)

    def causes(self, histories: Histories, pairs: Candidates) -> np.ndarray:
        return self._order.causes(histories, pairs)

    def similar(self, items: np.ndarray) -> np.ndarray:
        """Returns how alike each of `items` is to every item. Items that stopped selling come last."""
        likeness = self._likeness(items)
        if self.counted is not None:
            self.counted.items.put_stopped_last(likeness)
        return likeness

    def similar_near(self, item: int, count: int) -> np.ndarray | None:
        if self._similarity_model is None:
            return None
        near = self._similarity_model.similar_near(item, count)
        if near is None or self.counted is None:
            return near
        return near[~self.counted.items.has_stopped[near]]

    def similar_at(self, item: int, others: np.ndarray) -> np.ndarray:
        has_stopped = self.counted is not None and self.counted.items.has_stopped[others].any()
        if self._similarity_model is None or has_stopped:
            return super().similar_at(item, others)
        return self._similarity_model.similar_at(item, others)

    def _likeness(self, items: np.ndarray) -> np.ndarray:
        if self._similarity_model is not None:
            return self._similarity_model.similar(items)
        if not self._similarity_members:
            return super().similar(items)
        return summed(self._similarity_members, lambda each: each.model.similar(items))

    @property
    def _personal(self) -> list[Member]:
        """The members that have learned how items relate, unlike Popular and the plain SQL rules."""
        return [m for m in self.members if m.model.is_personal and m.name not in PLAIN_RULES]

    @property
    def _similarity_members(self) -> list[Member]:
        """The members that find similar items if the links are not used for that."""
        weighted = [each for each in self._personal if each.weight]
        return weighted or self._personal[:1] or list(self.members[:1])

    @cached_property
    def _similarity_model(self) -> SimilarByLinks | EventModel | None:
        """The one model that finds similar items.

        None if several members are added up, or there are none.
        """
        weighted = [each for each in self._personal if each.weight]
        has_links = self.counted is not None and SIMILAR_BY.keys() & self.counted.links.tables
        if self.counted is not None and has_links and (self.trees is not None or not weighted):
            return SimilarByLinks(self.counted, weighted)
        return self._similarity_members[0].model if len(self._similarity_members) == 1 else None

    def indexed(self, indexing: Indexing) -> Self:
        has_vectors = any(member.model.embedder for member in self._weighted)
        if indexing.choice == "approximate" and not has_vectors:
            emit(
                Notice("None of the chosen models has vectors, so the Recommender needs no index.")
            )
        return replace(self, members=tuple(member.indexed(indexing) for member in self.members))

    @property
    def index_recall(self) -> float | None:
        recalls = [member.model.index_recall for member in self.members]
        return min((recall for recall in recalls if recall is not None), default=None)

    def with_more_items(self, is_known: np.ndarray) -> Self:
        members = tuple(member.with_more_items(is_known) for member in self.members)
        counted = None if self.counted is None else self.counted.with_more_items(is_known)
        return replace(self, members=members, counted=counted)

    def save(self, upload: Upload, folder: str) -> None:
        entries = [
            {"name": member.name, "settings": member.settings, "weight": member.weight}
            for member in self.members
        ]
        upload.add(f"{folder}/members.json", json.dumps(entries).encode())
        if self.members:
            add_array(upload, f"{folder}/shares.npy", self.members[0].shares)
        for member in self.members:
            member.model.save(upload, f"{folder}/{member.name}")
        if self.counted is not None:
            self.counted.save(upload, f"{folder}/signals")
        if self.trees is not None:
            self.trees.save(upload, f"{folder}/trees")

    @classmethod
    def load(cls, stored: StoredModel, folder: str) -> Self:
        members = []
        for entry in stored.json(f"{folder}/members.json"):
            model = FAMILIES[entry["name"]].model.load(stored, f"{folder}/{entry['name']}")
            shares = map_array(stored, f"{folder}/shares.npy")
            members.append(Member(model=model, shares=shares, **entry))
        counted = None
        if stored.files(f"{folder}/signals/"):
            counted = Signals.load(stored, f"{folder}/signals")
        trees = None
        if stored.files(f"{folder}/trees/"):
            trees = Trees.load(stored, f"{folder}/trees")
        return cls(tuple(members), counted, trees)

    @property
    def _weighted(self) -> tuple[Member, ...]:
        return tuple(each for each in self.members if each.weight)

    @cached_property
    def _order(self) -> Blend | LearnedOrder:
        """The part that scores items for users: the trees if there are any, and else the members."""
        if self.trees is None or self.counted is None:
            return Blend(self._weighted, None if self.counted is None else self.counted.items)
        return LearnedOrder(self.counted, self._weighted, self.trees)


class _Family(EventFamily):
    def warm_up(self) -> None:
        compile_all()

    def set_up(self, settings: TrainSettings, label: Label) -> None:
        # Without this, the first training after an install would spend train.seconds on compiling.
        compile_all()


FAMILY = _Family(RECOMMENDER, Recommender)


def _untried_members(
    log: EventLog, options: RecommenderOptions, context: FitContext
) -> tuple[Member, ...]:
    """Fits members without a search, for a log of which no event can be held out.

    The first model of model.members that suits the events gives the lists, and by default that is
    ItemKNN. If ALS is named too, it is kept for its vectors.
    """
    suitable = [each.name for each in contenders(log, options.members, context)]
    named = [name for name in options.members or ["ItemKNN"] if name in suitable]
    # Popular is the last resort. Without a second basket, the other two have no order to learn.
    named = [name for name in named if name not in ("Popular", "NextItem", "SASRec")]
    first = named[0] if named else "Popular"
    text = (
        "No events can be held out to compare models on, so the Recommender is "
        f"{first} with its default settings."
    )
    emit(Notice(text))
    members = [fit_member(first, {}, log, context)]
    if "ALS" in named[1:]:
        members.append(replace(fit_member("ALS", {}, log, context), weight=0))
    return tuple(members)


def _with_new_trees(
    log: EventLog, members: tuple[Member, ...], counter: SignalCounter, context: FitContext
) -> tuple[tuple[Member, ...], Trees]:
    """Grows new trees on `log`, and returns them after the members that they read."""
    split = split_events(log.arrays, SplitRule(log.columns.day, log.columns.repeat))
    trainer = TreeTrainer(log, None if split is None else split.period, counter, context)
    if not trainer.cuts:
        raise Error("No earlier events can be held out.")
    # A network is fitted only once, so it must not see the events after any cut.
    earliest = trainer.cuts[-1].log
    members = tuple(
        _refitted(member, earliest, context) if member.name == "SASRec" else member
        for member in members
    )
    trees, _ = trainer.train(list(members), math.inf)
    return members, trees


def _refitted(member: Member, log: EventLog, context: FitContext) -> Member:
    """Fits a member again on `log`, with the same settings.

    If time or memory is short, the member stays as it was validated. It then still reads each
    user's whole history when it scores.
    """
    family = FAMILIES[member.name]
    options = options_of(member.name, member.settings)
    if context.is_a_copy or context.is_a_refresh or member.name in PLAIN_RULES:
        model = family.fit(log, options, replace(context, earlier=member.model, held_out=None))
        return replace(member, model=model, shares=log.shares)
    has_time = member.seconds * _LEAST_REFIT_SHARE < context.seconds_left
    if has_time and family.has_room(log, options):
        # The fit must not stop early by itself. `run_until` gives it up whole at the deadline.
        unhurried = replace(context, earlier=member.model, deadline=math.inf)
        fit = partial(family.model.fit, log, options, unhurried)
        if refitted := run_until(context.deadline, f"Fitting {member.name} on all events", fit):
            return replace(member, model=refitted, shares=log.shares)
    text = (
        f"There is too little time or memory to fit {member.name} again on all events, so it has "
        "not learned from the held-out ones. To give it more time, raise train.seconds."
    )
    emit(Notice(text, warning=True))
    return replace(member, shares=log.shares)
