"""Describes a training cluster, both to the launchers that start it and to its processes.

A cluster's *shape* is its number of workers, parameter servers and evaluators. A *member* is one of
its processes. The *chief* is the member that coordinates the others and saves the model. The job's
*place* is a folder or bucket that all members can read.
"""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.options.shared import ClusterOptions

# Exit codes that ask a launcher to start the cluster again, from its last checkpoint
PEER_LOST = 75  # Another process of the cluster is gone.
RESHAPE = 76  # The cluster needs another number of processes.
STORE_LOST = 77  # The model store does not answer.

PLACE_VARIABLE = "SQLREC_JOB_PLACE"  # The environment variable that names the job's place
SCALE_FILE = "scale.json"  # In the job's place: the counts that `sqlrec scale` has asked for
# In the job's place: how many servers the embedding tables need, up to train.max_ps
SERVERS_FILE = "servers.json"
STATUS_FILE = "cluster.json"  # In the job's folder: the shape that is running
SERVER_MIB = 400  # The memory that a parameter server takes before it holds any table
_ROLES = ("chief", "worker", "ps", "evaluator")


class ReshapeRequest(Exception):
    """Raised to restart the cluster in another shape, once a checkpoint holds all that was learned."""


@dataclass(frozen=True)
class Shape:
    """How many processes of each role a training has. The default is one process and no cluster."""

    workers: int = 1
    servers: int = 0  # Parameter servers
    evaluators: int = 0

    @classmethod
    def of(cls, options: ClusterOptions) -> "Shape":
        """The shape that the options ask for. train.max_ps alone starts with one server."""
        servers = options.num_ps or int(options.max_ps is not None)
        return cls(options.num_workers or 1, servers, options.num_evaluator)

    @property
    def is_cluster(self) -> bool:
        return self != Shape()

    @property
    def counts(self) -> dict[str, int]:
        """The number of processes in each role. Without servers, the first worker is the chief."""
        counts = (int(self.servers > 0), self.workers, self.servers, self.evaluators)
        return {role: count for role, count in zip(_ROLES, counts, strict=True) if count}

    @property
    def chief(self) -> tuple[str, int]:
        """The role and the index of the chief."""
        return "chief" if self.servers else "worker", 0

    def __str__(self) -> str:
        counts = {"worker": self.workers, "server": self.servers, "evaluator": self.evaluators}
        return " and ".join(count_of(count, role) for role, count in counts.items() if count)

    def as_scaled(self, read: Callable[[str], bytes | None]) -> "Shape":
        """This shape, changed by any `sqlrec scale`. `read` reads a file from the job's place."""
        return Shape(**(asdict(self) | json.loads(read(SCALE_FILE) or b"{}")))

    def as_asked(self, read: Callable[[str], bytes | None]) -> "Shape":
        """Like `as_scaled`, with any further servers that the embedding tables need."""
        shape = self.as_scaled(read)
        if not shape.servers:
            return shape
        needed_servers = int(read(SERVERS_FILE) or 0)
        return replace(shape, servers=max(shape.servers, needed_servers))

    def tf_config(self, address_of: Callable[[str, int], str], role: str, index: int) -> str:
        """The value of TF_CONFIG for one member. `address_of` maps a role and index to host:port."""
        hosts = {
            name: [address_of(name, i) for i in range(count)] for name, count in self.counts.items()
        }
        task = {"type": role, "index": index}
        return json.dumps({"cluster": hosts, "task": task, "launcher": "sqlrec"})


@dataclass(frozen=True)
class Member:
    """One process of a cluster: its role, its index within the role, and everyone's addresses."""

    hosts: dict[str, list[str]]  # The host:port addresses of each role
    role: str
    index: int
    # Whether sqlrec started the cluster, and so can restart it in another shape
    has_launcher: bool = False

    @classmethod
    def find(cls, arguments: Sequence[str]) -> "Member | None":
        """Identifies this process by its command-line flags, or else by TF_CONFIG.

        Returns None if the process is not part of a cluster.

        Raises an Error if the flags or TF_CONFIG are malformed.
        """
        parser = argparse.ArgumentParser("program.py", allow_abbrev=False)
        for role in _ROLES:
            parser.add_argument(f"--{role}_hosts", metavar="HOST:PORT,…", default="")
        parser.add_argument("--job_name", choices=_ROLES, default="worker")
        parser.add_argument("--task_index", type=int, default=0)
        flags = parser.parse_args(arguments)
        if arguments:
            hosts = {
                role: getattr(flags, f"{role}_hosts").replace(",", " ").split() for role in _ROLES
            }
            return cls._checked(hosts, flags.job_name, flags.task_index)
        try:
            # Older launchers call the chief "master".
            config_text = os.environ.get("TF_CONFIG", "").replace('"master"', '"chief"')
            config = json.loads(config_text or "{}")
            if not config.get("cluster"):
                return None
            member = cls._checked(
                config["cluster"], config["task"]["type"], int(config["task"]["index"])
            )
            return replace(member, has_launcher=config.get("launcher") == "sqlrec")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Error(
                'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
                '"task": {"type": "worker", "index": 0}}.'
            ) from None

    @classmethod
    def _checked(cls, hosts: dict[str, list[str]], role: str, index: int) -> "Member":
        hosts = {name: list(addresses) for name, addresses in hosts.items() if addresses}
        for name, addresses in hosts.items():
            have_ports = (address.rpartition(":")[2].isdecimal() for address in addresses)
            if name not in _ROLES or not all(have_ports):
                raise Error(f"A cluster has {', '.join(_ROLES)}, each as host:port. Check {name}.")
        if "worker" not in hosts and ("ps" in hosts or "chief" not in hosts):
            raise Error("The cluster has no worker. Give --worker_hosts.")
        if role != "evaluator" and not 0 <= index < len(hosts.get(role, ())):
            raise Error(f"The cluster has no {role} {index}. Its tasks count from 0.")
        return cls(hosts, role, index)

    @property
    def shape(self) -> Shape:
        chief, workers, servers, evaluators = (len(self.hosts.get(role, ())) for role in _ROLES)
        if not servers:  # Then the chief trains as a worker.
            workers += chief
        return Shape(workers, servers, evaluators)

    @property
    def is_chief(self) -> bool:
        chief_role = "chief" if "chief" in self.hosts else "worker"
        return self.role == chief_role and self.index == 0

    @property
    def is_forked_here(self) -> bool:
        """Whether a supervisor on this machine started the cluster, and will also end it."""
        return self.has_launcher and self.hosts["worker"][0].startswith("127.0.0.1:")

    @property
    def training_hosts(self) -> dict[str, list[str]]:
        return {role: addresses for role, addresses in self.hosts.items() if role != "evaluator"}


def idle_gpu_warnings(options: ClusterOptions) -> list[str]:
    """Returns a warning for each option that asks for GPUs which nothing would use."""
    warnings = []
    for role in ("worker", "evaluator"):
        hundredths = getattr(options, f"{role}_gpu") or 0  # The option counts 100 for each GPU.
        count = hundredths // 100
        if count > 1:
            more_workers = ", and raise train.num_workers" if role == "worker" else ""
            warnings.append(
                f"train.{role}_gpu asks for {count} GPUs in a pod, and a process uses only one. "
                f"Set it to 100{more_workers}."
            )
    if options.ps_gpu:
        warnings.append("Servers keep the tables in main memory. Leave train.ps_gpu out.")
    return warnings
