"""Judges from Kubernetes' pods and Jobs whether a training cluster runs, is lost, or cannot begin.

The launcher polls this for one *start* of the cluster, and starts the cluster again after a loss.
Each role has a Job. A *dispensable* pod, such as a worker beside parameter servers, is replaced by
Kubernetes while training goes on. The chief is the pod that reports and saves the model.
"""

import time
from collections.abc import Callable
from datetime import datetime

from sqlrec.launch.kubernetes.manifests import ROLE_LABEL
from sqlrec.launch.kubernetes.pod_template import CONTAINER
from sqlrec.launch.kubernetes.target import Manifest
from sqlrec.launch.pods.endings import ending_text
from sqlrec.launch.pods.names import option_prefix
from sqlrec_runtime.cluster.pod import GAVE_UP
from sqlrec_runtime.cluster.roles import Task, is_dispensable, title_of
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import PEER_LOST, Shape
from sqlrec_runtime.spec.events import Listener, Notice

_INDEX = "batch.kubernetes.io/job-completion-index"  # The annotation with a pod's index in its role
_IMAGE_ADVICE = "Check --image, and that the cluster may pull it."
# Reasons for a pending pod that seldom go away, each with its advice. Other reasons get more time,
# since an autoscaler may take minutes to bring a node.
_HOPELESS = {
    "CreateContainerConfigError": "Check --secret.",
    "CreateContainerError": "Check --image.",
    "ErrImageNeverPull": _IMAGE_ADVICE,
    "ErrImagePull": _IMAGE_ADVICE,
    "ImagePullBackOff": _IMAGE_ADVICE,
    "InvalidImageName": _IMAGE_ADVICE,
}
_HOPELESS_SECONDS = 60.0  # How long a pod may be pending for one of those reasons
_OVERDUE_SECONDS = 30.0  # How long past its time of deletion an object is still waited for
_SLOW_ADVICE = "Ask for less cpu, gpu or memory, or wait longer with train.peer_timeout_secs."


class Health:
    def __init__(
        self, shape: Shape, patience: float, emit: Listener, last_warning: Callable[[str], str]
    ) -> None:
        """`shape` is the number of pods in each role, and `patience` their seconds to start.

        `last_warning` returns Kubernetes' latest warning about the object of a name.
        """
        self._shape = shape
        self._patience = patience
        self._emit = emit
        self._last_warning = last_warning
        self._began = time.monotonic()
        self._hopeless_since: dict[str, float] = {}
        self._reported: set[str] = set()
        self.has_started = False

    def loss(self, jobs: list[Manifest], pods: list[Manifest]) -> str | None:
        """Returns the reason to start the cluster again, or None.

        Raises if a restart would not help.
        """
        if len(jobs) < len(self._shape.counts):
            raise Error("Someone has deleted the training's Jobs from Kubernetes.")
        ended = list(filter(_has_ended, pods))
        for pod in ended:
            if _ending(pod).get("exitCode") == GAVE_UP:
                raise Error(_last_message(pod) or f"{_title(pod)} gave up.")
        for pod in sorted(ended, key=_blame_order):
            is_done = _phase(pod) == "Succeeded" or _ending(pod).get("exitCode") == 0
            # A chief that has ended is a loss even with code 0, since the launcher has no result yet.
            if is_done and _task(pod) != self._shape.chief:
                continue
            if not is_dispensable(_task(pod)[0], self._shape) or _is_stuck(pod):
                return _loss_text(pod)
            text = f"{_loss_text(pod)}. It starts again, and training goes on."
            self._warn_once(pod["metadata"]["name"], text)
        for job in jobs:  # A pod that was evicted or deleted leaves only this trace.
            if failure := _condition(job, "Failed", "True"):
                return f"The Job {job['metadata']['name']} lost a pod ({failure.get('reason')})"
        if not self.has_started:
            self._check_start(jobs, pods)
        return None

    def _check_start(self, jobs: list[Manifest], pods: list[Manifest]) -> None:
        """Sets `has_started`, and raises if a pod cannot start or the time for starting is up."""
        started = {_task(pod) for pod in pods if _phase(pod) != "Pending"}
        self.has_started = len(started) >= sum(self._shape.counts.values())
        if self.has_started:
            return
        now = time.monotonic()
        cause = ""
        advice = _SLOW_ADVICE
        for pod in pods:
            if _phase(pod) != "Pending":
                continue
            obstacle = _condition(pod, "PodScheduled", "False") or _waiting(pod)
            reason = obstacle.get("reason", "Pending")
            text = f"{_title(pod)} cannot start ({reason}): {obstacle.get('message', '')}"
            text = text.rstrip(".: ") + "."
            if "message" in obstacle:
                cause = text
                advice = _HOPELESS.get(reason, _SLOW_ADVICE)
                self._warn_once(reason, text)
            if reason in _HOPELESS:
                since = self._hopeless_since.setdefault(pod["metadata"]["name"], now)
                if now - since > _HOPELESS_SECONDS:
                    raise Error(f"{text} {_HOPELESS[reason]}")
        if now - self._began > self._patience:
            warnings = (self._last_warning(job["metadata"]["name"]) for job in jobs)
            cause = cause or next(filter(None, warnings), "Kubernetes gives no reason.")
            raise Error(f"Not all pods started in {self._patience:g} s. {cause} {advice}")

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._reported:
            self._reported.add(subject)
            self._emit(Notice(text, warning=True))


def is_overdue(metadata: Manifest) -> bool:
    """Whether a deleted object should be long gone. The pods of a lost node never end."""
    due = metadata.get("deletionTimestamp", "")
    return bool(due) and time.time() - datetime.fromisoformat(due).timestamp() > _OVERDUE_SECONDS


def _has_ended(pod: Manifest) -> bool:
    """Whether a pod has ended.

    Its phase alone would wait for sidecars, or for a node that is lost.
    """
    is_deleted = "deletionTimestamp" in pod["metadata"]
    return _phase(pod) in ("Failed", "Succeeded") or bool(_ending(pod)) or is_deleted


def _blame_order(pod: Manifest) -> tuple[bool, bool]:
    """Sorts causes first. Pods that lost a peer, or that their failed Job deleted, are effects."""
    return _ending(pod).get("exitCode") == PEER_LOST, "deletionTimestamp" in pod["metadata"]


def _is_stuck(pod: Manifest) -> bool:
    """Whether a pod blocks its own replacement, which Kubernetes starts only after a final phase."""
    if _phase(pod) in ("Failed", "Succeeded"):
        return False
    if "deletionTimestamp" in pod["metadata"]:
        return is_overdue(pod["metadata"])
    statuses = pod["status"].get("containerStatuses", [])
    return any("terminated" not in status.get("state", {}) for status in statuses)


def _phase(pod: Manifest) -> str:
    return pod["status"].get("phase", "Pending")


def _task(pod: Manifest) -> Task:
    return pod["metadata"]["labels"][ROLE_LABEL], int(pod["metadata"]["annotations"][_INDEX])


def _title(pod: Manifest) -> str:
    return title_of(_task(pod))


def _condition(manifest: Manifest, kind: str, status: str) -> Manifest:
    conditions = manifest.get("status", {}).get("conditions", [])
    return next(
        (
            condition
            for condition in conditions
            if (condition["type"], condition["status"]) == (kind, status)
        ),
        {},
    )


def _state(pod: Manifest) -> Manifest:
    """Returns the state of the training's own container."""
    statuses = pod["status"].get("containerStatuses", [])  # A cluster may add containers.
    return next((status.get("state", {}) for status in statuses if status["name"] == CONTAINER), {})


def _waiting(pod: Manifest) -> Manifest:
    """Returns why any of the pod's containers is waiting. One of --pod-template may hold up ours."""
    for kind in ("containerStatuses", "initContainerStatuses"):
        for status in pod["status"].get(kind, []):
            waiting = status.get("state", {}).get("waiting", {})
            if "message" in waiting:
                return waiting
    return {}


def _ending(pod: Manifest) -> Manifest:
    """Returns how the training's container ended, or {} if it has not."""
    return _state(pod).get("terminated", {})


def _last_message(pod: Manifest) -> str:
    return _ending(pod).get("message", "").strip().rpartition("\n")[2]


def _loss_text(pod: Manifest) -> str:
    ending = _ending(pod)
    if ending.get("reason") == "OOMKilled":
        return (
            f"{_title(pod)} ran out of memory (raise train.{option_prefix(_task(pod)[0])}_memory)"
        )
    if ending.get("exitCode") == PEER_LOST:
        return ending_text(_title(pod), PEER_LOST, "")
    if "deletionTimestamp" in pod["metadata"] and not ending:
        return f"{_title(pod)} was deleted, or its node was lost"
    for status in pod["status"].get("initContainerStatuses", []):
        if not ending and status.get("state", {}).get("terminated", {}).get("exitCode"):
            return f"{_title(pod)} never began, since its init container {status['name']} failed"
    if "reason" in pod["status"] or not ending:
        return f"{_title(pod)} was lost ({pod['status'].get('message', 'no reason is given')})"
    return ending_text(_title(pod), ending["exitCode"], _last_message(pod))
