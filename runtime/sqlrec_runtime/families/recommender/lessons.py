"""Teaches trees from the earlier periods of a log, with any members as further sources."""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.recommender.members import FAMILIES, Member, Settings, options_of
from sqlrec_runtime.families.recommender.periods import Cut, earlier_cuts
from sqlrec_runtime.families.recommender.suitable import Counting
from sqlrec_runtime.families.recommender.trees import Examples, Trees
from sqlrec_runtime.recommending.event_model import FitContext
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.splits import HeldOut

_LISTS_PER_SECOND = 300
_LISTS = (2000, 40_000)
_ROWS_PER_SECOND = 4000
_ROWS = (50_000, 1_000_000)
_MISSES = (12, 150)  # For each list
_MISSES_PER_WANTED = 10
_LEAST_HITS = 30


class Lessons:
    """How much it learns from follows from train.seconds, and never from the clock."""

    def __init__(
        self, log: EventLog, period: float | None, counting: Counting, context: FitContext
    ) -> None:
        """Without a `period`, each user's events are cut by themselves."""
        self._log = log
        self._period = period
        self._counting = counting
        self._context = context
        self._most_lists = int(np.clip(_LISTS_PER_SECOND * context.seconds, *_LISTS))
        self._most_rows = int(np.clip(_ROWS_PER_SECOND * context.seconds, *_ROWS))
        self._counted: list[Cut] = []

    @cached_property
    def cuts(self) -> list[HeldOut]:
        """The latest first."""
        return earlier_cuts(self._log, self._period, self._most_lists, self._context.seed)

    @property
    def list_count(self) -> int:
        return sum(map(len, self.cuts))

    @property
    def row_count(self) -> float:
        """About how many rows the trees learn from."""
        return self.list_count * self._misses

    def taught(self, members: list[Member], deadline: float) -> tuple[Trees, Examples]:
        """The members are fitted again for each cut, but for a network, which has seen none."""
        self._counted += [
            Cut(each, self._counting.signals(each.log)) for each in self.cuts[len(self._counted) :]
        ]
        for cut in self._counted:
            for member in members:
                if member.name == "SASRec":
                    cut.members[member.name] = member
                elif member.name not in cut.members:
                    log = cut.held_out.log
                    cut.members[member.name] = fitted(
                        member.name, member.settings, log, self._context
                    )
        used = [member.name for member in members]
        names = self._counted[0].signal_names(used, self.cuts[0].period is not None)
        parts = [
            cut.examples(used, names, self._misses, self._context.seed) for cut in self._counted
        ]
        examples = Examples.joined(parts)
        if examples.is_hit.sum() < _LEAST_HITS or examples.is_hit.all():
            raise Error("Too few events to learn an order from.")
        return Trees.grown(names, examples, self._context.seed, deadline), examples

    def with_held_out(self, trees: Trees, examples: Examples, last: Cut, deadline: float) -> Trees:
        """As many trees, which learn from the `last` cut too. If time runs out, those that came."""
        latest = last.examples(list(last.members), trees.names, self._misses, self._context.seed)
        everything = Examples.joined([latest, examples])
        later = Trees.grown(trees.names, everything, self._context.seed, deadline, len(trees))
        return later if len(later) == len(trees) else trees

    @property
    def _misses(self) -> float:
        lists = max(self.list_count, 1)
        wanted = sum(len(cut.wanted.items) for cut in self.cuts) / lists
        affordable = self._most_rows / lists
        return float(np.clip(min(affordable, _MISSES_PER_WANTED * (wanted + 2)), *_MISSES))


def fitted(name: str, settings: Settings, log: EventLog, context: FitContext) -> Member:
    started = time.monotonic()
    if name != "SASRec":  # Only a network looks at held-out events as it is fitted.
        context = replace(context, held_out=None)
    model = FAMILIES[name].model.fit(log, options_of(name, settings), context)
    return Member(name, settings, model, log.shares, 1.0, time.monotonic() - started)
