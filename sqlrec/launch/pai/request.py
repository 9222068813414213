"""Builds the body of PAI's CreateJob call, for one start of a training's cluster.

Whoever may see the job can read all of it, so it holds no access key.

A *start* is one attempt to run the cluster, and its *shape* is the number of pods in each role. A
*dispensable* pod can be replaced while training goes on.
"""

import math
import shlex
from typing import Any

from sqlrec.launch.pai.target import PaiTarget
from sqlrec.launch.pods.training import Training
from sqlrec_runtime.cluster.roles import is_dispensable
from sqlrec_runtime.spec.cluster import Shape

Body = dict[str, Any]  # A request or a reply of PAI's API, or a part of one

# PAI's name for each role
POD_TYPES = {"chief": "Chief", "worker": "Worker", "ps": "PS", "evaluator": "Evaluator"}
EXIT_LINE = "sqlrec: exit code "  # PAI's API gives no exit codes, so each pod logs its own.


def job_request(target: PaiTarget, training: Training, name: str, shape: Shape) -> Body:
    request: Body = {
        "DisplayName": name,
        "WorkspaceId": target.workspace,
        "Accessibility": "PRIVATE",
        "JobType": "TFJob",
        # Beside servers, the workers end before the chief has reported its result.
        "SuccessPolicy": "ChiefWorker" if shape.servers else "AllWorkers",
        "JobSpecs": [_role_spec(target, training, shape, role) for role in shape.counts],
        "UserCommand": _shell_command(training.command(name, shape)),
        "Envs": training.variables | target.store_variables,
        "CredentialConfig": _credentials(target),
    }
    if target.quota:
        request["ResourceId"] = target.quota
        # TensorFlow would count the cores of the whole machine. All roles share the variables.
        cores = max(_cores(training, role) for role in shape.counts)
        request["Envs"]["TF_NUM_INTRAOP_THREADS"] = str(cores)
    return request


def _shell_command(command: list[str]) -> str:
    """Returns a shell line that runs the command and logs its exit code.

    It runs in a new folder, since the image's user may not own the one that PAI starts in.
    """
    run = f'cd "$(mktemp -d)" && {shlex.join(command)}'
    return f'code=0; {run} || code=$?; echo "{EXIT_LINE}$code" >&2; exit $code'


def _role_spec(target: PaiTarget, training: Training, shape: Shape, role: str) -> Body:
    spec = {
        "Type": POD_TYPES[role],
        "PodCount": shape.counts[role],
        "Image": target.image,
        # If any other pod is lost, the whole cluster must start again, which the launcher does.
        "RestartPolicy": "OnFailure" if is_dispensable(role, shape) else "Never",
    }
    if not target.quota:
        return spec | {"EcsSpec": target.instance_type(role)}
    asked = training.resources(role)
    assert asked.memory  # The plan has required it.
    # The API's reference shows only whole cores and whole GiB. The options count hundredths of
    # a GPU, and MiB.
    resources = {
        "CPU": str(_cores(training, role)),
        "GPU": str((asked.gpu or 0) // 100),
        "Memory": f"{math.ceil(asked.memory / 1024)}Gi",
    }
    return spec | {"ResourceConfig": resources}


def _cores(training: Training, role: str) -> int:
    hundredths = training.resources(role).cpu
    assert hundredths  # The plan has required it.
    return math.ceil(hundredths / 100)


def _credentials(target: PaiTarget) -> Body:
    """Has PAI serve the role's temporary keys to each pod, at ALIBABA_CLOUD_CREDENTIALS_URI."""
    role = {"RoleArn": target.ram_role, "RoleType": "service", "AssumeRoleFor": target.account}
    return {
        "EnableCredentialInject": True,
        # The key of the item below whose role the pods get
        "AliyunEnvRoleKey": "0",
        "CredentialConfigItems": [{"Key": "0", "Type": "Role", "Roles": [role]}],
    }
