"""The base of every cluster's team: it obeys `sqlrec scale`, and reports the evaluator's metrics.

A member is one process of the cluster, and the chief is the member that leads. The cluster's shape
is its number of workers, servers and evaluators. Requests for another shape, and the metrics that
the evaluator measures on checkpoints, arrive as files in the job's folder, `place`.

A team is the object through which the training loop works with the other members.
"""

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

EVALUATIONS = "checkpoints/evaluations/"  # Holds <step>.json with the metrics of each checkpoint
STOP = f"{EVALUATIONS}stop"  # The file that tells the evaluator to exit
_POLL_SECONDS = 1.0  # The least time between two looks at the job's folder
_LAST_EVALUATION_SECONDS = 30.0  # How long the chief waits for the last metrics


class ClusterTeam(NetworkTeam):
    """One process's view of its cluster. A cluster with a single worker uses this class itself."""

    checkpoint_seconds = 60.0  # More often than alone, since any of many processes may fail

    def __init__(self, member: Member, settings: TrainSettings, place: str) -> None:
        self.member = member
        self.settings = settings
        self.is_chief = member.is_chief
        self.place = open_blobs(place, "the job's folder")
        if not member.shape.servers:
            # This is the statement's number of workers and not the present one, so that scaling
            # changes neither the batches nor their order.
            self.batches = settings.cluster.num_workers or member.shape.workers

    def is_asked_to_reshape(self) -> bool:
        return self.member.shape.as_asked(self.place.get) != self.member.shape

    def run_loop(self, loop: Loop) -> None:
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
    """Polls the job's folder between the chief's steps, for a new shape and for new metrics."""

    def __init__(self, team: ClusterTeam, loop: Loop) -> None:
        self._team = team
        self._loop = loop
        self._polled_at = time.monotonic()
        self._reported = -1  # The step of the latest metrics that were passed on

    def after_step(self, number: int, loss: float) -> None:
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        # An online training has its checkpoints between slices, and asks there.
        if self._loop.checkpoints and self._team.is_asked_to_reshape():
            self._loop.stop_with(ReshapeRequest())
        self._report()
        self._polled_at = time.monotonic()

    def await_last_evaluation(self) -> None:
        """Waits a limited time for the metrics of the last checkpoint that the evaluator was given."""
        deadline = time.monotonic() + _LAST_EVALUATION_SECONDS
        last = self._loop.handed_over_step
        while last and self._report() < last and time.monotonic() < deadline:
            time.sleep(0.1)

    def _report(self) -> int:
        """Passes on the evaluator's new metrics, and returns the step of the latest."""
        place = self._team.place
        # A refit has no validation rows, and the metrics that lie there are the first fit's.
        is_evaluated = self._team.member.shape.evaluators and self._loop.validation is not None
        if not is_evaluated:
            return self._reported
        for blob in place.blobs(EVALUATIONS):
            stem, _, ending = blob.key.removeprefix(EVALUATIONS).partition(".")
            if ending != "json" or int(stem) <= self._reported:
                continue
            step = int(stem)
            metrics = json.loads(place.get(blob.key) or b"{}")
            values = ", ".join(
                f"{name} {value:.5g}" for name, value in metrics.items() if value is not None
            )
            emit(Notice(f"The evaluator at step {step:,}: {values}"))
            for observer in self._loop.observers:
                observer.evaluated(step, metrics)
            self._reported = step
        return self._reported
