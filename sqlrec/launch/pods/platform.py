"""What the launcher (launcher.py) needs of a platform that runs pods: Kubernetes or PAI.

A *job* is a submitted script. A *start* is one attempt to run the cluster of one of its trainings,
and its *shape* is the number of pods in each role.
"""

from typing import Protocol

from sqlrec.launch.pods.training import Training
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.events import Listener


class Start(Protocol):
    """One start of a training's cluster."""

    @property
    def where(self) -> str:
        """The platform and its name for this start, for the log."""

    @property
    def has_started(self) -> bool:
        """Whether all of its pods have begun to run."""

    def refresh(self) -> None:
        """Asks the platform for the pods' state. If that fails, it may be asked again."""

    def loss(self) -> str | None:
        """Returns why the cluster must start again, as of the last `refresh`, or else None.

        Raises if a restart would not help.
        """

    def await_end(self) -> None:
        """Called once the program has finished, before the pods are removed."""


class Platform(Protocol):
    def start(self, training: Training, name: str, shape: Shape, emit: Listener) -> Start:
        """Creates the pods of one start, under a name that no other start has."""

    def remove(self, job: str) -> None:
        """Ends all pods of a job, also those that an earlier process of sqlrec has started."""
