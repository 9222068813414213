"""Judges from a job on PAI (Alibaba Cloud) whether its cluster runs, is lost, or cannot begin.

The launcher polls this for one *start* of the cluster, and starts the cluster again after a loss. A
*dispensable* pod, such as a worker beside parameter servers, is replaced by PAI while training goes
on. PAI gives no exit codes, so they are read from the pods' logs.
"""

import time
from dataclasses import dataclass

from sqlrec.launch.pai.api import Api
from sqlrec.launch.pai.request import EXIT_LINE, POD_TYPES, Body
from sqlrec.launch.pods.endings import ending_text
from sqlrec.launch.pods.names import option_prefix
from sqlrec_runtime.cluster.pod import GAVE_UP
from sqlrec_runtime.cluster.roles import is_dispensable, title_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import PEER_LOST, Shape
from sqlrec_runtime.spec.events import Listener, Notice

_FAILED = ("Failed", "FailedReserving")  # These three hold states of PAI's jobs.
_SUCCEEDED = ("Succeeded", "SucceededReserving")
ENDED = (*_FAILED, *_SUCCEEDED, "Stopped")
# sqlrec's role for each type of pod
_ROLES = {pod_type.lower(): role for role, pod_type in POD_TYPES.items()}
_NEVER = "9999"  # Sorts after any time
_KILLED = 137  # A shell's exit code for SIGKILL
_NO_SUCH_COMMAND = 127  # A shell's exit code for a missing command
_SUSPECTS = 5  # How many logs of failed pods are read
# How long to wait for a pod's exit code. PAI may report its end before the last lines of its log.
_LOG_SECONDS = 15.0
_SLOW_ADVICE = "Check --image, ask for less, or wait longer with train.peer_timeout_secs."


@dataclass(frozen=True)
class _Ending:
    pod: Body
    code: int | None  # None if the pod's shell did not live to log it
    last_message: str


class Health:
    def __init__(
        self, api: Api, job_id: str, shape: Shape, patience: float, emit: Listener
    ) -> None:
        """`patience` is the seconds that the pods may take to start."""
        self._api = api
        self._job_id = job_id
        self._shape = shape
        self._patience = patience
        self._emit = emit
        self._began = time.monotonic()
        self._failed_at: float | None = None
        self._uids: dict[str, str | None] = {}  # Of the pods that have run, by their ids
        self._reported: set[str] = set()
        self.has_started = False

    def loss(self, job: Body | None) -> str | None:
        """Returns the reason to start the cluster again, or None.

        Raises if a restart would not help.
        """
        if job is None:
            raise Error(f"Someone has deleted the job {self._job_id} from PAI.")
        status = job["Status"]
        if status == "Stopping":  # It may yet turn out to have failed, which calls for a restart.
            return None
        if status == "Stopped":
            raise Error(f"The job {self._job_id} was stopped on PAI ({_reason(job)}).")
        if status in _SUCCEEDED:
            return "PAI's job ended before the training did"
        # PAI may add pods of its own to a job.
        pods = [pod for pod in job.get("Pods", []) if pod.get("Type", "").lower() in _ROLES]
        failed = [pod for pod in pods if pod.get("Status") == "Failed"]
        if failed and (status in _FAILED or not all(map(self._is_dispensable, failed))):
            return self._blame(job, failed)
        if status in _FAILED:
            if self.has_started:
                return f"PAI's job failed ({_reason(job)})"
            raise Error(
                f"PAI could not start the job {self._job_id} ({_reason(job)}). "
                "Check the flags of --on pai. --dry-run prints the request."
            )
        for pod in pods:
            is_replaced = self._is_replaced(pod)
            if is_replaced and not self._is_dispensable(pod):
                return f"{_title(pod)} was replaced by PAI"
            if is_replaced or pod in failed:
                text = f"{_title(pod)} was lost. It starts again, and training goes on."
                self._report_once(text, warning=True)
        if not self.has_started:
            self._check_start(job, pods)
        return None

    def _is_dispensable(self, pod: Body) -> bool:
        return is_dispensable(_role(pod), self._shape)

    def _is_replaced(self, pod: Body) -> bool:
        """Whether PAI has started the pod anew under its old id, as it may after a preemption."""
        if pod.get("Status") != "Running":
            return False
        return self._uids.setdefault(pod["PodId"], pod.get("PodUid")) != pod.get("PodUid")

    def _blame(self, job: Body, failed: list[Body]) -> str | None:
        """Says which pod failed first, and how. Returns None while its log is worth waiting for."""
        if self._failed_at is None:
            self._failed_at = time.monotonic()
        suspects = sorted(failed, key=self._blame_order)[:_SUSPECTS]
        endings = list(map(self._ending, suspects))
        for ending in endings:
            if ending.code == GAVE_UP:
                raise Error(ending.last_message or f"{_title(ending.pod)} gave up.")
            # The image has no Python, or that says: No module named 'sqlrec_runtime'.
            if ending.code == _NO_SUCH_COMMAND or "'sqlrec_runtime" in ending.last_message:
                raise Error(
                    f"The image cannot run sqlrec ({ending.last_message}). "
                    "Give --image one that is built from the Dockerfile."
                )
        # Of pods that ended at the same time, one that only lost a peer is not the cause.
        cause = min(
            endings, key=lambda ending: (self._blame_order(ending.pod), ending.code == PEER_LOST)
        )
        title = _title(cause.pod)
        if _is_evicted(cause.pod):
            return f"{title} was evicted"
        if cause.code is None:
            if time.monotonic() - self._failed_at < _LOG_SECONDS:
                return None
            return f"{title} was lost ({_reason(job)})"
        if cause.code == _KILLED:
            option = f"train.{option_prefix(_role(cause.pod))}_memory"
            return f"{title} was killed (if memory ran out, raise {option} or --instance-type)"
        return ending_text(title, cause.code, cause.last_message)

    def _blame_order(self, pod: Body) -> tuple[bool, str]:
        """Sorts causes first: the earliest end causes the others, but never a dispensable pod's."""
        return self._is_dispensable(pod), pod.get("GmtFinishTime") or _NEVER

    def _ending(self, pod: Body) -> _Ending:
        """Reads a pod's exit code, and the line before it, from its log."""
        lines = [line.strip() for line in self._api.pod_log(self._job_id, pod["PodId"])]
        lines = list(filter(None, lines))
        for index in reversed(range(len(lines))):
            _, is_exit_line, code = lines[index].rpartition(EXIT_LINE)
            if is_exit_line and code.isdecimal():
                return _Ending(pod, int(code), lines[index - 1] if index else "")
        return _Ending(pod, code=None, last_message="")

    def _check_start(self, job: Body, pods: list[Body]) -> None:
        """Sets `has_started`, and raises if the time for starting is up."""
        waiting = [pod for pod in pods if pod.get("Status", "Pending") == "Pending"]
        self.has_started = len(pods) - len(waiting) >= sum(self._shape.counts.values())
        if self.has_started:
            return
        self._report_once(f"PAI's job is in the state {job['Status']}.")
        if time.monotonic() - self._began > self._patience:
            pod_id = waiting[0]["PodId"] if waiting else None
            cause = self._api.last_event(self._job_id, pod_id).rstrip(". ") or _reason(job)
            raise Error(
                f"Not all pods started in {self._patience:g} s. "
                f"PAI's job is in the state {job['Status']} ({cause}). {_SLOW_ADVICE}"
            )

    def _report_once(self, text: str, warning: bool = False) -> None:
        if text not in self._reported:
            self._reported.add(text)
            self._emit(Notice(text, warning=warning))


def _role(pod: Body) -> str:
    return _ROLES[pod["Type"].lower()]


def _title(pod: Body) -> str:
    """Returns the pod's name for a message. Its id ends in its index, as in dlc123-worker-0."""
    index = pod["PodId"].rpartition("-")[2]
    return title_of((_role(pod), int(index))) if index.isdecimal() else f"The pod {pod['PodId']}"


def _is_evicted(pod: Body) -> bool:
    return pod.get("SubStatus") == "Evicted"


def _reason(job: Body) -> str:
    reason = job.get("ReasonMessage") or job.get("ReasonCode") or "no reason is given"
    return reason.rstrip(". ")
