"""Describes one statement's training in pods: its names, and what each role runs and asks for.

A role is chief, worker, ps (parameter server) or evaluator. Kubernetes and PAI both build their
requests from this.
"""

from dataclasses import astuple, dataclass

from sqlrec.launch.pods.names import name_prefix, option_prefix, place_of
from sqlrec_runtime.spec.cluster import PLACE_VARIABLE, Shape
from sqlrec_runtime.spec.options.shared import ClusterOptions


@dataclass(frozen=True)
class Resources:
    """What one pod asks for, in the units of the statement's options.

    None where it does not say.
    """

    cpu: int | None  # Hundredths of a core
    gpu: int | None  # Hundredths of a GPU
    memory: int | None  # MiB


@dataclass(frozen=True)
class Training:
    models: str  # The location of the model store
    job: str  # The job's id
    statement: int  # The statement's number in the script
    options: ClusterOptions

    @property
    def id(self) -> str:
        return f"{self.job}-{self.statement}"

    @property
    def place(self) -> str:
        """The prefix in the store through which the pods get their files and report back."""
        return f"{place_of(self.models, self.job)}/{self.statement}"

    @property
    def variables(self) -> dict[str, str]:
        """What every pod must have in its environment. None of it is secret."""
        return {"SQLREC_JOB_ID": self.id, PLACE_VARIABLE: self.place}

    def name(self, start: str) -> str:
        """Returns the name of one start of the cluster, so a leftover pod cannot join the next."""
        return f"{name_prefix(self.job)}{self.statement}-{start}"

    def command(self, name: str, shape: Shape, role: str | None = None) -> list[str]:
        """Returns a pod's command. Without a role, the pod reads its own from TF_CONFIG."""
        command = ["python", "-P", "-m", "sqlrec_runtime.cluster.pod", name]
        if role is not None:
            command.append(role)
        if Shape.of(self.options).is_cluster:
            command += ["--shape", *map(str, astuple(shape))]
        return command

    def resources(self, role: str) -> Resources:
        prefix = option_prefix(role)
        # Beside servers, the chief takes no steps.
        gpu = None if role == "chief" else getattr(self.options, f"{prefix}_gpu")
        cpu = getattr(self.options, f"{prefix}_cpu")
        return Resources(cpu, gpu, getattr(self.options, f"{prefix}_memory"))
