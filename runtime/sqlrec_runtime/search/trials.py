"""The record of a training's trials, and their bounds."""

import json
import math
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from sqlrec_runtime.spec.options.search import MAX_TRIALS, TRIALS_FILE, TuneOptions
from sqlrec_runtime.store.upload import Upload

State = Literal["complete", "pruned", "failed", "stopped"]


@dataclass
class Trial:
    settings: dict[str, object]
    state: State = "complete"
    seconds: float = 0.0
    value: float | None = None
    best: bool = False  # Whether it is part of what was saved
    error: str = ""
    losses: list[float] = field(default_factory=list)  # The least so far, at each validation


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

    def save(self, upload: Upload) -> None:
        rows = [asdict(replace(each, losses=[])) for each in self.done]
        upload.add(TRIALS_FILE, json.dumps({"metric": self.metric, "trials": rows}).encode())
