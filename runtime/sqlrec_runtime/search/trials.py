"""Runs one trial, whoever proposed it, and keeps the record of all."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, TypeVar

from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.reporting import emit, filtering
from sqlrec_runtime.spec.events import Event, Notice, Progress, Started, Validated
from sqlrec_runtime.spec.options.search import MAX_TRIALS, TRIALS_FILE, TuneOptions
from sqlrec_runtime.store.upload import Upload

Outcome = TypeVar("Outcome")
State = Literal["complete", "pruned", "failed", "stopped"]


@dataclass
class Trial:
    settings: dict[str, Any]
    state: State = "complete"
    seconds: float = 0.0
    value: float | None = None
    best: bool = False  # Whether it is part of what was saved
    error: str = ""
    losses: list[float] = field(default_factory=list)  # The least so far, at each validation


class _Cut(BaseException):
    """No handler of a model's own errors may catch it."""

    def __init__(self, state: State) -> None:
        self.state = state


@dataclass
class Trials:
    metric: str = "loss"
    limit: int = MAX_TRIALS
    deadline: float = math.inf  # By time.monotonic
    done: list[Trial] = field(default_factory=list)

    @classmethod
    def of(cls, tune: TuneOptions, metric: str, started: float) -> "Trials":
        deadline = started + (tune.seconds or math.inf)
        return cls(metric, tune.trials or MAX_TRIALS, deadline)

    @property
    def has_a_result(self) -> bool:
        return any(each.state == "complete" for each in self.done)

    @property
    def are_over(self) -> bool:
        is_late = self.has_a_result and time.monotonic() > self.deadline
        return is_late or len(self.done) >= self.limit

    def run(
        self,
        title: str,
        settings: dict[str, Any],
        work: Callable[[], tuple[float | None, Outcome]],
        deadline: float = math.inf,
        is_poor: Callable[[list[float]], bool] = lambda _: False,
    ) -> Outcome | None:
        """`work` gives the metric and a model. None if it fails, is poor, or runs out of time.

        It is cut at its next report. Until one trial is complete, no deadline cuts any.
        """
        trial, started, may_stop = Trial(settings), time.monotonic(), self.has_a_result

        def watch(event: Event) -> Event | None:
            if may_stop and time.monotonic() > min(deadline, self.deadline):
                raise _Cut("stopped")
            if isinstance(event, Validated):
                trial.losses.append(min([event.loss, *trial.losses[-1:]]))
                if is_poor(trial.losses):
                    raise _Cut("pruned")
            return _shown(event, title, is_first=not self.done)

        emit(Started(title))
        outcome = None
        try:
            with filtering(watch):
                trial.value, outcome = work()
            if trial.value is None:
                raise Error(f"{self.metric} cannot be computed on the validation rows.")
        except _Cut as cut:
            trial.state = cut.state
        except (Error, MemoryError) as error:
            cause = str(error).replace(NOT_SAVED, "")  # Another trial may be.
            trial.state, trial.error = "failed", cause or "There is not enough memory."
        trial.seconds = round(time.monotonic() - started, 2)
        self.done.append(trial)
        return outcome if trial.state == "complete" else None

    def save(self, upload: Upload) -> None:
        rows = [asdict(replace(each, losses=[])) for each in self.done]
        upload.add(TRIALS_FILE, json.dumps({"metric": self.metric, "trials": rows}).encode())


def run_until(deadline: float, title: str, work: Callable[[], Outcome]) -> Outcome | None:
    """Work that is no trial, and is given up as one would be."""

    def watch(event: Event) -> Event | None:
        if time.monotonic() > deadline:
            raise _Cut("stopped")
        return _shown(event, title, is_first=False)

    emit(Started(title))
    try:
        with filtering(watch):
            return work()
    except _Cut:
        return None


def _shown(event: Event, title: str, is_first: bool) -> Event | None:
    if isinstance(event, Progress):
        return replace(event, phase=title)
    # Every trial would repeat the notices of the first.
    return (
        None
        if isinstance(event, Started) or (isinstance(event, Notice) and not is_first)
        else event
    )
