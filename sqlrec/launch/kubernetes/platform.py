"""Kubernetes as a `Platform` (pods/platform.py), on which the launcher starts and watches pods."""

from sqlrec.launch.kubernetes.api import Api
from sqlrec.launch.kubernetes.health import Health
from sqlrec.launch.kubernetes.manifests import START_LABEL, Manifests
from sqlrec.launch.kubernetes.target import KubernetesTarget, Manifest
from sqlrec.launch.pods.platform import Start
from sqlrec.launch.pods.training import Training
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.events import Listener


class Kubernetes:
    def __init__(self, target: KubernetesTarget) -> None:
        self._target = target
        self._api = Api(target)

    def start(self, training: Training, name: str, shape: Shape, emit: Listener) -> Start:
        for manifest in Manifests(self._target, training).all(name, shape):
            self._api.create(manifest)
        health = Health(shape, training.options.peer_timeout_secs, emit, self._api.last_warning)
        return _Start(self._api, name, health)

    def remove(self, job: str) -> None:
        self._api.remove(job)


class _Start:
    """One start of a training's cluster: its Jobs and pods, as they were at the last `refresh`."""

    def __init__(self, api: Api, name: str, health: Health) -> None:
        self._api = api
        self._name = name
        self._health = health
        self._jobs: list[Manifest] = []
        self._pods: list[Manifest] = []
        self.where = f"Kubernetes, as {api.target.namespace}/{name}"

    @property
    def has_started(self) -> bool:
        return self._health.has_started

    def refresh(self) -> None:
        self._jobs = self._api.find("Job", START_LABEL, self._name)
        self._pods = self._api.find("Pod", START_LABEL, self._name)

    def loss(self) -> str | None:
        return self._health.loss(self._jobs, self._pods)

    def await_end(self) -> None:
        """Does nothing: the Jobs are about to be deleted, so nobody would see how they ended."""
