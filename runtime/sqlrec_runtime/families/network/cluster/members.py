"""What all who train in a cluster have in common: they heed `sqlrec scale` and the evaluator."""

import json
import time
from contextlib import suppress

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.network.training.loop import Loop
from sqlrec_runtime.families.network.training.observers import Observer
from sqlrec_runtime.families.network.training.team import NetworkTeam
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.cluster import Member, ReshapeRequest
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.store.locations import open_blobs

EVALUATIONS = "checkpoints/evaluations/"
STOP = f"{EVALUATIONS}stop"
_POLL_SECONDS = 1.0
_LAST_EVALUATION_SECONDS = 30.0


class Members(NetworkTeam):
    checkpoint_seconds = 60.0  # Among many processes, one fails sooner.

    def __init__(self, member: Member, settings: TrainSettings, place: str) -> None:
        self.member = member
        self.settings = settings
        self.is_chief = member.is_chief
        self.place = open_blobs(place, "the job's folder")
        if not member.shape.servers:
            # The statement's number, so that scaling changes neither the batches nor their order
            self.batches = settings.cluster.num_workers or member.shape.workers

    def is_asked_to_reshape(self) -> bool:
        return self.member.shape.as_asked(self.place.get) != self.member.shape

    def drive(self, loop: Loop) -> None:
        if not self.is_chief:
            loop.run()
            return
        listener = _Listener(self, loop)
        loop.observers.append(listener)
        if self.member.shape.evaluators:
            loop.hand_over_checks()
        loop.run()
        listener.await_last_evaluation()

    def finish(self) -> None:
        if self.is_chief and self.member.shape.evaluators:
            with suppress(Error):
                self.place.put(STOP, b"")


class _Listener(Observer):
    def __init__(self, team: Members, loop: Loop) -> None:
        self._team = team
        self._loop = loop
        self._polled_at = time.monotonic()
        self._reported = -1

    def after_step(self, number: int, loss: float) -> None:
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        # An online training has its checkpoints between slices, and asks there.
        if self._loop.checkpoints and self._team.is_asked_to_reshape():
            self._loop.stop_with(ReshapeRequest())
        self._report()
        self._polled_at = time.monotonic()

    def await_last_evaluation(self) -> None:
        deadline = time.monotonic() + _LAST_EVALUATION_SECONDS
        last = self._loop.handed_over_step
        while last and self._report() < last and time.monotonic() < deadline:
            time.sleep(0.1)

    def _report(self) -> int:
        """Passes on the evaluator's new findings, and returns the step of the latest."""
        place = self._team.place
        # A refit has no validation rows, and the findings that lie there are the first fit's.
        is_evaluated = self._team.member.shape.evaluators and self._loop.validation is not None
        for blob in place.blobs(EVALUATIONS) if is_evaluated else ():
            name, _, ending = blob.key.removeprefix(EVALUATIONS).partition(".")
            if ending == "json" and (step := int(name)) > self._reported:
                metrics = json.loads(place.get(blob.key) or b"{}")
                values = ", ".join(f"{k} {v:.5g}" for k, v in metrics.items() if v is not None)
                emit(Notice(f"The evaluator at step {step:,}: {values}"))
                for observer in self._loop.observers:
                    observer.evaluated(step, metrics)
                self._reported = step
        return self._reported
