"""Alibaba Cloud's PAI as a `Platform` (pods/platform.py), on which the launcher runs pods.

Each start of a training's cluster is one job on PAI. `job` names a job of sqlrec, and `job_id` one
of PAI's.
"""

import time
from contextlib import suppress

from sqlrec.launch.pai.api import Api, ApiError
from sqlrec.launch.pai.health import ENDED, Health
from sqlrec.launch.pai.request import Body, job_request
from sqlrec.launch.pai.target import PaiTarget
from sqlrec.launch.pods.names import name_prefix
from sqlrec.launch.pods.platform import Start
from sqlrec.launch.pods.training import Training
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.events import Listener

_POLL_SECONDS = 1.0  # The pause between two checks of a job's state
# How long a job may take to end by itself after its training has finished
_FINISHING_SECONDS = 30.0
_STOPPING_SECONDS = 300.0  # How long a job may take to end after StopJob


class Pai:
    def __init__(self, target: PaiTarget) -> None:
        self._target = target
        self._api = Api(target)
        self._created: set[str] = set()  # PAI's list may not show a new job yet.

    def start(self, training: Training, name: str, shape: Shape, emit: Listener) -> Start:
        job_id = self._api.create_job(job_request(self._target, training, name, shape))
        self._created.add(job_id)
        health = Health(self._api, job_id, shape, training.options.peer_timeout_secs, emit)
        return _Start(self._api, name, job_id, health)

    def remove(self, job: str) -> None:
        """Stops all of a job's jobs on PAI. They stay in PAI's console with their logs."""
        for job_id in sorted(_unended(self._api, name_prefix(job)) | self._created):
            _stop(self._api, job_id)
        self._created.clear()


class _Start:
    def __init__(self, api: Api, name: str, job_id: str, health: Health) -> None:
        self._api = api
        self._name = name
        self._job_id = job_id
        self._health = health
        self._job: Body | None = None
        self.where = f"PAI, as {job_id} ({name})"

    @property
    def has_started(self) -> bool:
        return self._health.has_started

    def refresh(self) -> None:
        if not self.has_started:
            # A CreateJob that got no answer was sent again, and both may have taken effect.
            for twin in _unended(self._api, self._name) - {self._job_id}:
                _stop(self._api, twin)
        self._job = self._api.get_job(self._job_id)

    def loss(self) -> str | None:
        return self._health.loss(self._job)

    def await_end(self) -> None:
        """Waits for PAI's job to end by itself, so that PAI records a success and not a stop."""
        with suppress(Error):
            _ends_within(self._api, self._job_id, _FINISHING_SECONDS)


def _unended(api: Api, prefix: str) -> set[str]:
    """Returns the ids of PAI's jobs that have not ended and whose names start with `prefix`."""
    return {job["JobId"] for job in api.find_jobs(prefix) if job["Status"] not in ENDED}


def _stop(api: Api, job_id: str) -> None:
    """Stops a job, and waits until its pods are gone, since they could still write a checkpoint."""
    status = _status(api, job_id)
    if status is None or status in ENDED:
        return
    if status != "Stopping":
        try:
            api.stop_job(job_id)
        except ApiError as error:
            if error.may_pass or error.status in (401, 403):
                raise
            # It has ended meanwhile, or it is in a state in which PAI does not stop a job.
            if _status(api, job_id) not in (None, "Stopping", *ENDED):
                api.delete_job(job_id)
    if not _ends_within(api, job_id, _STOPPING_SECONDS):
        raise Error(
            f"PAI has not stopped the job {job_id} in {_STOPPING_SECONDS:g} s. "
            "Look at it in PAI's console."
        )


def _ends_within(api: Api, job_id: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while _status(api, job_id) not in (None, *ENDED):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _status(api: Api, job_id: str) -> str | None:
    job = api.get_job(job_id)
    return None if job is None else job["Status"]
