"""How a pod learns its role in a training cluster, and the addresses of the other pods.

A task is a role (chief, worker, ps or evaluator) with an index. The chief is the task that reports
and saves the model. The `Shape` says how many tasks each role has.

The role "ps" is a parameter server.
"""

import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

from sqlrec_runtime.cluster.roles import Task
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import Member, Shape

PORT = 2222  # Where TensorFlow's server listens in each pod
_NAME_SECONDS = 60.0  # How long to wait for the other pods' DNS names


@dataclass(frozen=True)
class Peers:
    shape: Shape
    task: Task  # This pod's own task
    addresses: dict[Task, str]

    @classmethod
    def of_indexed_job(cls, name: str, role: str, shape: Shape) -> "Peers":
        """Finds the peers on Kubernetes, where an Indexed Job and a headless Service name the pods.

        Raises an Error outside such a job.
        """
        index = os.environ.get("JOB_COMPLETION_INDEX", "")
        if not index.isdecimal():
            raise Error("JOB_COMPLETION_INDEX is not set. Run this in a pod of an Indexed Job.")
        addresses = {task: f"{name}-{task[0]}-{task[1]}.{name}:{PORT}" for task in _tasks(shape)}
        return cls(shape, (role, int(index)), addresses)

    @classmethod
    def of_tf_config(cls, shape: Shape) -> "Peers":
        """Finds the peers on Alibaba's PAI, which names the pods itself and sets TF_CONFIG.

        Raises an Error if TF_CONFIG is not set, or describes a cluster of another shape.
        """
        if (member := Member.find([])) is None:
            raise Error("TF_CONFIG is not set. Run this in a pod of a TFJob.")
        addresses = {
            (role, index): address
            for role, group in member.training_hosts.items()
            for index, address in enumerate(group)
        }
        if shape.evaluators:  # TF_CONFIG may leave it out, and no other pod ever calls it.
            addresses["evaluator", 0] = f"localhost:{PORT}"
        if addresses.keys() != set(_tasks(shape)):
            raise Error(f"TF_CONFIG describes {member.shape}, and the job asked for {shape}.")
        return cls(shape, (member.role, member.index), addresses)

    @property
    def is_chief(self) -> bool:
        return self.task == self.shape.chief

    @property
    def only_serves(self) -> bool:
        """Whether all of this pod's work comes from the chief, so that it needs no training rows."""
        return self.shape.servers > 0 and self.task[0] in ("worker", "ps")

    def tf_config(self) -> str:
        """Returns this pod's value for TensorFlow's TF_CONFIG variable."""
        return self.shape.tf_config(lambda role, index: self.addresses[role, index], *self.task)

    def await_names(self) -> None:
        """Waits, for a limited time, until the host names of all peers resolve.

        A pod has no DNS name until it has started, and gRPC is slow to ask a second time.
        """
        deadline = time.monotonic() + _NAME_SECONDS
        for address in self.addresses.values():
            while time.monotonic() < deadline:
                with suppress(OSError):
                    socket.gethostbyname(address.rpartition(":")[0])
                    break
                time.sleep(0.5)


def _tasks(shape: Shape) -> list[Task]:
    return [(role, index) for role, count in shape.counts.items() for index in range(count)]
