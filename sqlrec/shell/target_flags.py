"""The flags of `sqlrec submit` that send its trainings to Kubernetes or to Alibaba Cloud's PAI."""

from dataclasses import dataclass, fields
from pathlib import Path

import click

from sqlrec.launch.kubernetes.target import KubernetesTarget
from sqlrec.launch.pai.target import PaiTarget
from sqlrec.launch.targets import Target
from sqlrec.shell.flags import Command

# The flags that each value of --on takes
_ACCEPTED = {
    "kubernetes": ("image", "namespace", "secret", "pod_template"),
    "pai": ("image", "workspace", "ram_role", "region", "instance_type", "quota"),
}
_OPTIONS = [
    click.option(
        "--on",
        type=click.Choice(list(_ACCEPTED)),
        help="Run each TO TRAIN in pods there, instead of on this machine.",
    ),
    click.option(
        "--image", metavar="IMAGE", help="The pods' image, built from sqlrec's Dockerfile."
    ),
    click.option(
        "--namespace",
        metavar="NS",
        help="Kubernetes: the pods' namespace. The default is the current context's.",
    ),
    click.option(
        "--secret", metavar="NAME", help="Kubernetes: the Secret that holds the model store's keys."
    ),
    click.option(
        "--pod-template",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Kubernetes: a pod's YAML, which is merged into every pod.",
    ),
    click.option("--workspace", metavar="ID", help="PAI: the workspace in which the pods run."),
    click.option("--ram-role", metavar="ARN", help="PAI: the role with which pods reach OSS."),
    click.option(
        "--region", metavar="ID", help="PAI: the region. The default is the model store's."
    ),
    click.option(
        "--instance-type",
        metavar="[ROLE=]TYPE",
        multiple=True,
        help="PAI: the pods' machine type, from public resources. ROLE= sets it for one role.",
    ),
    click.option(
        "--quota", metavar="ID", help="PAI: a resource quota to use instead of public resources."
    ),
]


def target_flags(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class TargetFlags:
    on: str | None
    image: str | None
    namespace: str | None
    secret: str | None
    pod_template: Path | None
    workspace: str | None
    ram_role: str | None
    region: str | None
    instance_type: tuple[str, ...]
    quota: str | None

    def target(self) -> Target | None:
        """Returns where the trainings run, or None for this machine.

        Raises a UsageError if a flag that the target needs is missing, or one is for another
        target.
        """
        self._refuse_flags_of_other_targets()
        if self.on is None:
            return None
        image = self._required("image")
        if self.on == "pai":
            workspace = self._required("workspace")
            ram_role = self._required("ram_role")
            return PaiTarget.of_flags(
                image, workspace, ram_role, self.region, self.quota, self.instance_type
            )
        from sqlrec.launch.kubernetes.pod_template import read_template  # It loads pydantic.

        template = read_template(self.pod_template) if self.pod_template else None
        return KubernetesTarget(image, self.namespace, self.secret, pod_template=template)

    def _refuse_flags_of_other_targets(self) -> None:
        for name in (field.name for field in fields(self)):
            owners = [on for on, accepted in _ACCEPTED.items() if name in accepted]
            if not owners or self.on in owners or getattr(self, name) in (None, ()):
                continue
            message = f"{_flag_name(name)} needs --on {' or --on '.join(owners)}."
            if name == "secret" and self.on == "pai":
                message += " On PAI, the pods get their keys from --ram-role."
            raise click.UsageError(message)

    def _required(self, name: str) -> str:
        if (value := getattr(self, name)) is None:
            raise click.UsageError(f"--on {self.on} needs {_flag_name(name)}.")
        return value


def _flag_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"
