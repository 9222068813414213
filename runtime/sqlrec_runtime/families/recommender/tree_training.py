"""Trains the boosted trees with which a Recommender orders its candidates.

The log of events is cut at several earlier points. At each cut, candidates and signals (the trees'
input features) are built from the events before it. A candidate that the user went on to take is a
hit, and any other is a miss. The candidates of one user at one cut are a list. Members are models,
such as EASE, that add candidates and signals of their own.
"""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.recommender.members import FAMILIES, Member, Settings, options_of
from sqlrec_runtime.families.recommender.periods import Cut, earlier_cuts
from sqlrec_runtime.families.recommender.suitable import SignalCounter
from sqlrec_runtime.families.recommender.trees import Examples, Trees
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.splits import HeldOut

# How many lists and rows (candidates) the trees learn from for each second of train.seconds, and
# the fewest and the most that this may come to
_LISTS_PER_SECOND = 300
_LIST_BOUNDS = (2000, 40_000)
_ROWS_PER_SECOND = 4000
_ROW_BOUNDS = (50_000, 1_000_000)
_MISS_BOUNDS = (12, 150)  # The lower and the upper limit on the average misses that a list keeps
# About how many misses a list needs for each item that its user went on to take. More add little.
_MISSES_PER_WANTED = 10
_LEAST_HITS = 30  # With fewer hits among all examples, no trees are grown.


class TreeTrainer:
    """Builds the trees' examples from a log, and grows trees on them.

    The number of examples follows from train.seconds and never from the time that has passed, so it
    is the same on any machine.
    """

    def __init__(
        self, log: EventLog, period: float | None, counter: SignalCounter, context: FitContext
    ) -> None:
        """`period` is the time between cuts. Without it, each user's events are cut separately."""
        self._log = log
        self._period = period
        self._counter = counter
        self._context = context
        self._most_lists = int(np.clip(_LISTS_PER_SECOND * context.seconds, *_LIST_BOUNDS))
        self._most_rows = int(np.clip(_ROWS_PER_SECOND * context.seconds, *_ROW_BOUNDS))
        self._counted_cuts: list[Cut] = []  # Their signals and members serve every call of `train`.

    @cached_property
    def cuts(self) -> list[HeldOut]:
        """The events before and after each cut, the latest cut first."""
        return earlier_cuts(self._log, self._period, self._most_lists, self._context.seed)

    @property
    def list_count(self) -> int:
        return sum(map(len, self.cuts))

    @property
    def row_count(self) -> float:
        """About how many rows the trees learn from."""
        return self.list_count * self._misses_per_list

    def train(self, members: list[Member], deadline: float) -> tuple[Trees, Examples]:
        """Grows trees that read these members' scores, and returns them with their examples.

        Each member is fitted anew on the events before each cut. SASRec takes too long for
        that, so the caller must have fitted it on the events before the earliest cut.
        Raises an Error if the examples have too few hits, or no miss.
        """
        for held_out in self.cuts[len(self._counted_cuts) :]:
            self._counted_cuts.append(Cut(held_out, self._counter.signals(held_out.log)))
        for cut in self._counted_cuts:
            for member in members:
                if member.name == "SASRec":
                    cut.members[member.name] = member
                elif member.name not in cut.members:
                    log = cut.held_out.log
                    cut.members[member.name] = fit_member(
                        member.name, member.settings, log, self._context
                    )
        member_names = [member.name for member in members]
        has_periods = self.cuts[0].period is not None
        signal_names = self._counted_cuts[0].signal_names(member_names, has_periods)
        seed = self._context.seed
        parts = [
            cut.examples(member_names, signal_names, self._misses_per_list, seed)
            for cut in self._counted_cuts
        ]
        examples = Examples.joined(parts)
        if examples.is_hit.sum() < _LEAST_HITS or examples.is_hit.all():
            raise Error("There are too few events to learn an order from.")
        return Trees.grown(signal_names, examples, seed, deadline), examples

    def retrain_with(self, trees: Trees, examples: Examples, last: Cut, deadline: float) -> Trees:
        """Grows a replacement for `trees` from scratch, with the same number of trees.

        It learns from `examples` and from those of the validation's cut, `last`. If time runs out
        first, `trees` is returned unchanged.
        """
        seed = self._context.seed
        latest = last.examples(list(last.members), trees.names, self._misses_per_list, seed)
        all_examples = Examples.joined([latest, examples])
        retrained = Trees.grown(trees.names, all_examples, seed, deadline, len(trees))
        return retrained if len(retrained) == len(trees) else trees

    @property
    def _misses_per_list(self) -> float:
        lists = max(self.list_count, 1)
        wanted_per_list = sum(len(cut.wanted.items) for cut in self.cuts) / lists
        useful = _MISSES_PER_WANTED * (wanted_per_list + 2)
        affordable = self._most_rows / lists
        return float(np.clip(min(affordable, useful), *_MISS_BOUNDS))


def fit_member(name: str, settings: Settings, log: EventLog, context: FitContext) -> Member:
    """Fits the model of this name, and records how long that took."""
    started = time.monotonic()
    if name != "SASRec":  # Only a network looks at held-out events as it is fitted.
        context = replace(context, held_out=None)
    model = FAMILIES[name].model.fit(log, options_of(name, settings), context)
    return Member(name, settings, model, log.shares, seconds=time.monotonic() - started)
