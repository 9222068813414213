"""The one search: it runs what a proposer suggests, records each trial, and keeps the best.

A proposer is a generator of proposals. It is resumed after each trial, so it can look at the
search to choose the next one. Optuna, Recommender and the Auto models each have a proposer.
"""

import gc
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.reporting import emit, filtering
from sqlrec_runtime.search.trials import State, Trial, Trials
from sqlrec_runtime.spec.events import Notice, Progress, Started, Update, Validated
from sqlrec_runtime.spec.options.search import lower_is_better

Outcome = TypeVar("Outcome")
_QUICK_SECONDS = 0.5  # A quicker trial leaves too little garbage to repay a collection.


@dataclass(frozen=True)
class Measured(Generic[Outcome]):
    value: float | None  # Of the search's metric
    outcome: Outcome
    compared_by: float | None = None  # In the place of `value`, if another figure is steadier


@dataclass(frozen=True)
class Proposal(Generic[Outcome]):
    title: str
    settings: dict[str, object]  # As SHOW TRIALS gives them
    work: Callable[[], Measured[Outcome]]
    kind: str = ""  # The best trial of each kind is kept.
    deadline: float = math.inf
    is_poor: Callable[[list[float]], bool] = lambda _: False  # Given its losses so far


class _Cut(BaseException):
    """No handler of a model's own errors may catch it."""

    def __init__(self, state: State) -> None:
        self.state = state


@dataclass
class Search(Generic[Outcome]):
    trials: Trials
    least_gain: float = 0.0  # The share by which a trial must beat the best of its kind
    best: dict[str, Trial] = field(default_factory=dict)  # By kind
    outcomes: dict[str, Outcome] = field(
        default_factory=dict
    )  # Of those, unless they were recalled
    merits: dict[str, float] = field(default_factory=dict)  # Of those. Higher is better.

    @property
    def has_improved(self) -> bool:
        """Whether the last trial is the best of its kind."""
        return any(each is self.trials.done[-1] for each in self.best.values())

    @property
    def ranked_kinds(self) -> list[str]:
        """Those with a complete trial, the best first."""
        return sorted(self.merits, key=lambda kind: -self.merits[kind])

    def recall(self, trials: Iterable[Trial]) -> None:
        """Counts the trials of an earlier attempt, whose outcomes are gone."""
        for trial in trials:
            self.trials.done.append(trial)
            self.trials.deadline -= trial.seconds
            if trial.value is not None:
                self._keep_if_best("", trial, trial.value)

    def run(self, proposals: Iterable[Proposal[Outcome]]) -> None:
        for proposal in proposals:
            if self.trials.are_over:
                return
            self._try(proposal)
            if self.trials.done[-1].seconds > _QUICK_SECONDS:
                gc.collect()  # A network's tables lie in cycles.

    def _try(self, proposal: Proposal[Outcome]) -> None:
        trial = Trial(proposal.settings)
        started = time.monotonic()
        emit(Started(proposal.title))
        try:
            with filtering(self._watcher(proposal, trial)):
                measured = proposal.work()
            if measured.value is None:
                raise Error(f"{self.trials.metric} cannot be computed on the validation rows.")
        except _Cut as cut:
            trial.state = cut.state
        except (Error, MemoryError) as error:
            cause = str(error).replace(NOT_SAVED, "")  # Another trial may be.
            trial.state = "failed"
            trial.error = cause or "There is not enough memory."
        else:
            trial.value = measured.value
            figure = measured.value if measured.compared_by is None else measured.compared_by
            if self._keep_if_best(proposal.kind, trial, figure):
                self.outcomes[proposal.kind] = measured.outcome
        trial.seconds = round(time.monotonic() - started, 2)
        self.trials.done.append(trial)

    def _watcher(
        self, proposal: Proposal[Outcome], trial: Trial
    ) -> Callable[[Update], Update | None]:
        """Cuts a late or poor trial at its next report. Until one is complete, no deadline cuts any."""
        may_stop = self.trials.has_a_result

        def watch(event: Update) -> Update | None:
            if may_stop and time.monotonic() > min(proposal.deadline, self.trials.deadline):
                raise _Cut("stopped")
            if isinstance(event, Validated):
                trial.losses.append(min([event.loss, *trial.losses[-1:]]))
                if proposal.is_poor(trial.losses):
                    raise _Cut("pruned")
            return _shown(event, proposal.title, is_first=not self.trials.done)

        return watch

    def _keep_if_best(self, kind: str, trial: Trial, figure: float) -> bool:
        merit = -figure if lower_is_better(self.trials.metric) else figure
        before = self.merits.get(kind)
        is_best = before is None or merit > before + self.least_gain * abs(before)
        if is_best:
            self.best[kind] = trial
            self.merits[kind] = merit
        return is_best


def run_until(deadline: float, title: str, work: Callable[[], Outcome]) -> Outcome | None:
    """Work that is no trial, and is given up as one would be."""

    def watch(event: Update) -> Update | None:
        if time.monotonic() > deadline:
            raise _Cut("stopped")
        return _shown(event, title, is_first=False)

    emit(Started(title))
    try:
        with filtering(watch):
            return work()
    except _Cut:
        return None


def _shown(event: Update, title: str, is_first: bool) -> Update | None:
    if isinstance(event, Progress):
        return replace(event, phase=title)
    # Every trial would repeat the notices of the first.
    return (
        None
        if isinstance(event, Started) or (isinstance(event, Notice) and not is_first)
        else event
    )
