"""The record of a hyperparameter search: its trials, and the limits on their number and time.

It is saved with the model, and SHOW TRIALS reads it.
"""

import json
import math
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from sqlrec_runtime.spec.options.search import MAX_TRIALS, TRIALS_FILE, TuneOptions
from sqlrec_runtime.store.upload import Upload

# A pruned trial was given up as hopeless, and a stopped one ran out of time.
State = Literal["complete", "pruned", "failed", "stopped"]


@dataclass
class Trial:
    """One try of some settings."""

    settings: dict[str, object]
    state: State = "complete"
    seconds: float = 0.0
    value: float | None = None  # Of the search's metric
    best: bool = False  # Whether it is part of what was saved
    error: str = ""
    losses: list[float] = field(default_factory=list)  # The lowest loss so far, at each validation


@dataclass
class Trials:
    """The trials so far, with the metric that they are compared by and the most that may be run."""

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
        return any(trial.state == "complete" for trial in self.done)

    @property
    def are_over(self) -> bool:
        """Whether no further trial may start. The deadline counts only once a trial is complete."""
        is_late = self.has_a_result and time.monotonic() > self.deadline
        return is_late or len(self.done) >= self.limit

    def save(self, upload: Upload) -> None:
        rows = [asdict(replace(trial, losses=[])) for trial in self.done]
        upload.add(TRIALS_FILE, json.dumps({"metric": self.metric, "trials": rows}).encode())
