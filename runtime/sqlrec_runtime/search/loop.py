"""The loop of every hyperparameter search: it runs trials, records them, and keeps the best.

What to try comes from a proposer, which is a generator of proposals. It is resumed after each
trial, so it can look at the search to choose the next one. Optuna, Recommender and the Auto models
each have a proposer.

A running trial is stopped from inside: each progress update that it emits is a chance to raise.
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
    """What a trial's work returns."""

    value: float | None  # Of the search's metric
    outcome: Outcome  # Whatever the proposer wants to keep of the trial, such as the fitted model
    # Decides between trials instead of `value`, if it is a steadier figure
    compared_by: float | None = None


@dataclass(frozen=True)
class Proposal(Generic[Outcome]):
    """A trial that is yet to be run."""

    title: str  # Shown as its progress
    settings: dict[str, object]  # As SHOW TRIALS gives them
    work: Callable[[], Measured[Outcome]]
    kind: str = ""  # Such as a model's name. The best trial of each kind is kept.
    deadline: float = math.inf  # By time.monotonic
    # Says whether to give the trial up, given its validation losses so far
    is_poor: Callable[[list[float]], bool] = lambda _: False


class _StopTrial(BaseException):
    """Ends a running trial.

    It is no Exception, so that a model's own error handlers cannot catch it.
    """

    def __init__(self, state: State) -> None:
        self.state = state


@dataclass
class Search(Generic[Outcome]):
    """Runs proposed trials within the limits of `trials`, and keeps the best of each kind."""

    trials: Trials
    least_gain: float = 0.0  # The share by which a trial must beat the best of its kind
    # These three describe the best trial of each kind. One from `recall` has no outcome.
    best: dict[str, Trial] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    merits: dict[str, float] = field(default_factory=dict)  # Signed so that higher is better

    @property
    def has_improved(self) -> bool:
        """Whether the last trial is the best of its kind."""
        return any(trial is self.trials.done[-1] for trial in self.best.values())

    @property
    def ranked_kinds(self) -> list[str]:
        """The kinds that have a complete trial, the best first."""
        return sorted(self.merits, key=lambda kind: -self.merits[kind])

    def recall(self, trials: Iterable[Trial]) -> None:
        """Takes over the trials of an interrupted run, with the time they took.

        Their outcomes are gone.
        """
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
                gc.collect()  # A network's tables are held in reference cycles.

    def _try(self, proposal: Proposal[Outcome]) -> None:
        trial = Trial(proposal.settings)
        started = time.monotonic()
        emit(Started(proposal.title))
        try:
            with filtering(self._watcher(proposal, trial)):
                measured = proposal.work()
            if measured.value is None:
                raise Error(f"{self.trials.metric} cannot be computed on the validation rows.")
        except _StopTrial as stop:
            trial.state = stop.state
        except (Error, MemoryError) as error:
            cause = str(error).replace(NOT_SAVED, "")  # Another trial may still be saved.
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
        """Returns a filter of the trial's updates, which also stops the trial if it is late or poor.

        No deadline applies until some trial is complete, so that the search has a result.
        """
        may_stop = self.trials.has_a_result

        def watch(update: Update) -> Update | None:
            if may_stop and time.monotonic() > min(proposal.deadline, self.trials.deadline):
                raise _StopTrial("stopped")
            if isinstance(update, Validated):
                trial.losses.append(min([update.loss, *trial.losses[-1:]]))
                if proposal.is_poor(trial.losses):
                    raise _StopTrial("pruned")
            return _shown(update, proposal.title, is_first=not self.trials.done)

        return watch

    def _keep_if_best(self, kind: str, trial: Trial, figure: float) -> bool:
        merit = -figure if lower_is_better(self.trials.metric) else figure
        best_merit = self.merits.get(kind)
        is_best = best_merit is None or merit > best_merit + self.least_gain * abs(best_merit)
        if is_best:
            self.best[kind] = trial
            self.merits[kind] = merit
        return is_best


def run_until(deadline: float, title: str, work: Callable[[], Outcome]) -> Outcome | None:
    """Runs work that is not a trial. Returns None if it emits an update after the deadline."""

    def watch(update: Update) -> Update | None:
        if time.monotonic() > deadline:
            raise _StopTrial("stopped")
        return _shown(update, title, is_first=False)

    emit(Started(title))
    try:
        with filtering(watch):
            return work()
    except _StopTrial:
        return None


def _shown(update: Update, title: str, is_first: bool) -> Update | None:
    """Returns a trial's update as the user should see it, or None to hide it."""
    if isinstance(update, Progress):
        return replace(update, phase=title)
    if isinstance(update, Started):
        return None
    if isinstance(update, Notice) and not is_first:
        return None  # Every trial would repeat the notices of the first.
    return update
