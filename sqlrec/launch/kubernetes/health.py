"""Reads from the pods and Jobs of one start whether it lives, is lost, or will never begin."""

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

_INDEX = "batch.kubernetes.io/job-completion-index"
_IMAGE_ADVICE = "Check --image, and that the cluster may pull it."
# Reasons that seldom pass. Others get longer: an autoscaler may take minutes to bring a node.
_HOPELESS = {
    "CreateContainerConfigError": "Check --secret.",
    "CreateContainerError": "Check --image.",
    "ErrImageNeverPull": _IMAGE_ADVICE,
    "ErrImagePull": _IMAGE_ADVICE,
    "ImagePullBackOff": _IMAGE_ADVICE,
    "InvalidImageName": _IMAGE_ADVICE,
}
_HOPELESS_SECONDS = 60.0
_OVERDUE_SECONDS = 30.0
_SLOW_ADVICE = "Ask for less cpu, gpu or memory, or wait longer with train.peer_timeout_secs."


class Health:
    def __init__(
        self, shape: Shape, patience: float, emit: Listener, last_warning: Callable[[str], str]
    ) -> None:
        self._shape = shape
        self._patience = patience
        self._emit = emit
        self._last_warning = last_warning
        self._began = time.monotonic()
        self._hopeless_since: dict[str, float] = {}
        self._told: set[str] = set()
        self.has_started = False

    def loss(self, jobs: list[Manifest], pods: list[Manifest]) -> str | None:
        """What calls for a new start, if anything does. Raises if none would help."""
        if len(jobs) < len(self._shape.counts):
            raise Error("Someone has deleted the training's Jobs from Kubernetes.")
        ended = list(filter(_has_ended, pods))
        for pod in ended:
            if _ending(pod).get("exitCode") == GAVE_UP:
                raise Error(_last_message(pod) or f"{_title(pod)} gave up.")
        for pod in sorted(ended, key=_blame_order):
            is_done = _phase(pod) == "Succeeded" or _ending(pod).get("exitCode") == 0
            if is_done and _task(pod) != self._shape.chief:
                continue
            if not is_dispensable(_task(pod)[0], self._shape) or _is_stuck(pod):
                return _loss_text(pod)
            text = f"{_loss_text(pod)}. It starts again, and training goes on."
            self._tell(pod["metadata"]["name"], text)
        for job in jobs:  # A pod that was evicted or deleted leaves only this trace.
            if failure := _condition(job, "Failed", "True"):
                return f"The Job {job['metadata']['name']} lost a pod ({failure.get('reason')})"
        if not self.has_started:
            self._check_start(jobs, pods)
        return None

    def _check_start(self, jobs: list[Manifest], pods: list[Manifest]) -> None:
        started = {_task(pod) for pod in pods if _phase(pod) != "Pending"}
        self.has_started = len(started) >= sum(self._shape.counts.values())
        if self.has_started:
            return
        now = time.monotonic()
        cause = ""
        advice = _SLOW_ADVICE
        for pod in (pod for pod in pods if _phase(pod) == "Pending"):
            obstacle = _condition(pod, "PodScheduled", "False") or _waiting(pod)
            reason = obstacle.get("reason", "Pending")
            text = f"{_title(pod)} cannot start ({reason}): {obstacle.get('message', '')}"
            text = text.rstrip(".: ") + "."
            if "message" in obstacle:
                cause = text
                advice = _HOPELESS.get(reason, _SLOW_ADVICE)
                self._tell(reason, text)
            if reason in _HOPELESS:
                since = self._hopeless_since.setdefault(pod["metadata"]["name"], now)
                if now - since > _HOPELESS_SECONDS:
                    raise Error(f"{text} {_HOPELESS[reason]}")
        if now - self._began > self._patience:
            warnings = (self._last_warning(job["metadata"]["name"]) for job in jobs)
            cause = cause or next(filter(None, warnings), "Kubernetes gives no reason.")
            raise Error(f"Not all pods started in {self._patience:g} s. {cause} {advice}")

    def _tell(self, subject: str, text: str) -> None:
        if subject not in self._told:
            self._told.add(subject)
            self._emit(Notice(text, warning=True))


def is_overdue(metadata: Manifest) -> bool:
    """Whether a deleted object should be long gone. The pods of a lost node never end."""
    due = metadata.get("deletionTimestamp", "")
    return bool(due) and time.time() - datetime.fromisoformat(due).timestamp() > _OVERDUE_SECONDS


def _has_ended(pod: Manifest) -> bool:
    """Not by its phase alone: that waits for sidecars, and for a node that may be lost."""
    is_deleted = "deletionTimestamp" in pod["metadata"]
    return _phase(pod) in ("Failed", "Succeeded") or bool(_ending(pod)) or is_deleted


def _blame_order(pod: Manifest) -> tuple[bool, bool]:
    """Pods that lost a peer, or that their failed Job deleted, are effects, so they sort last."""
    return _ending(pod).get("exitCode") == PEER_LOST, "deletionTimestamp" in pod["metadata"]


def _is_stuck(pod: Manifest) -> bool:
    """Whether it blocks its own replacement, which Kubernetes starts only after a final phase."""
    if _phase(pod) in ("Failed", "Succeeded"):
        return False
    if "deletionTimestamp" in pod["metadata"]:
        return is_overdue(pod["metadata"])
    statuses = pod["status"].get("containerStatuses", [])
    return any("terminated" not in each.get("state", {}) for each in statuses)


def _phase(pod: Manifest) -> str:
    return pod["status"].get("phase", "Pending")


def _task(pod: Manifest) -> Task:
    return pod["metadata"]["labels"][ROLE_LABEL], int(pod["metadata"]["annotations"][_INDEX])


def _title(pod: Manifest) -> str:
    return title_of(_task(pod))


def _condition(thing: Manifest, kind: str, status: str) -> Manifest:
    conditions = thing.get("status", {}).get("conditions", [])
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def _state(pod: Manifest) -> Manifest:
    statuses = pod["status"].get("containerStatuses", [])  # A cluster may add containers.
    return next((each.get("state", {}) for each in statuses if each["name"] == CONTAINER), {})


def _waiting(pod: Manifest) -> Manifest:
    """Of any container, since a template's may hold up ours."""
    kinds = ("containerStatuses", "initContainerStatuses")
    states = (each.get("state", {}) for kind in kinds for each in pod["status"].get(kind, []))
    return next((each["waiting"] for each in states if "message" in each.get("waiting", {})), {})


def _ending(pod: Manifest) -> Manifest:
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
    for each in pod["status"].get("initContainerStatuses", []):
        if not ending and each.get("state", {}).get("terminated", {}).get("exitCode"):
            return f"{_title(pod)} never began, since its init container {each['name']} failed"
    if "reason" in pod["status"] or not ending:
        return f"{_title(pod)} was lost ({pod['status'].get('message', 'no reason is given')})"
    return ending_text(_title(pod), ending["exitCode"], _last_message(pod))
