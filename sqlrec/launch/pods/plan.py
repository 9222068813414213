"""Checks, before `submit` creates a job, that its script's trainings can run in pods.

These checks hold for Kubernetes and PAI alike. No job exists yet, so names use stand-ins for the
ids of the job and of the cluster's start.
"""

from dataclasses import dataclass

from sqlrec.compiler.options import model_ref
from sqlrec.compiler.training import check_train
from sqlrec.language import syntax
from sqlrec.launch.code import Code
from sqlrec.launch.pods.training import Training
from sqlrec.settings import Settings
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import SERVER_MIB, idle_gpu_warnings
from sqlrec_runtime.spec.models.settings import TrainSettings

STAND_IN_START = "0000"
_STAND_IN_JOB = "dryrun"


@dataclass(frozen=True)
class Plan:
    """A script's trainings, under a stand-in for the job's id."""

    trainings: list[tuple[syntax.Training, Training]]
    warnings: list[str]


def plan_trainings(
    statements: list[syntax.Statement],
    settings: Settings,
    code: Code | None,
    platform: str,
    schemes: tuple[str, ...],
) -> Plan:
    """Returns the script's trainings and their warnings. Raises if one cannot run in pods.

    `schemes` are those of the stores that the platform's pods can reach, such as oss://.
    """
    if problem := _unreachable(settings.models, schemes):
        examples = " or ".join(f"{scheme}bucket/prefix" for scheme in schemes)
        raise Error(f"{problem} Give --models {examples}.")
    # A stage in a local folder is no problem, since its files are uploaded with the job.
    if _is_bucket(settings.stage or ""):
        problem = _unreachable(settings.stage, schemes)
        if problem:
            raise Error(f"{problem} Give --stage a folder, or an {' or '.join(schemes)} bucket.")
    plan = Plan([], [])
    for number, statement in enumerate(statements, 1):
        if isinstance(statement, syntax.Training):
            checked = check_train(statement).settings
            _check_stores(statement, schemes)
            _check_options(statement, checked)
            plan.warnings.extend(_warnings(checked, code))
            training = Training(settings.models, _STAND_IN_JOB, number, checked.cluster)
            plan.trainings.append((statement, training))
    if not plan.trainings:
        raise Error(f"Only TO TRAIN runs on {platform}, and the script has none. Leave --on out.")
    return plan


def _is_bucket(location: str) -> bool:
    return location.lower().startswith(("oss://", "s3://"))


def _unreachable(location: str | None, schemes: tuple[str, ...]) -> str | None:
    """Returns why the pods cannot reach a location, or None if they can."""
    if not location or location.lower().startswith(schemes):
        return None
    if _is_bucket(location):
        return f"These pods get no keys for {location}."
    return f"Pods cannot reach the folder {location}."


def _check_stores(statement: syntax.Training, schemes: tuple[str, ...]) -> None:
    source = statement.source
    for name in filter(None, (statement.into, statement.warm_start)):
        if problem := _unreachable(model_ref(source, name).store, schemes):
            raise source.error(f"{problem} Use an {' or '.join(schemes)} store.", name.span)


def _check_options(statement: syntax.Training, settings: TrainSettings) -> None:
    if settings.train.tensorboard is not None:
        message = "train.tensorboard would write to a pod's disk, which ends with it. Leave it out."
        raise statement.source.error(message, statement.model_type.span)
    # A parameter server takes SERVER_MIB for itself, and must have at least as much for its tables.
    if settings.cluster.max_ps and (settings.cluster.ps_memory or 0) < 2 * SERVER_MIB:
        message = (
            f"train.max_ps adds servers by their memory, of which each needs {SERVER_MIB} MiB "
            f"for itself. Set train.ps_memory to {2 * SERVER_MIB} or more."
        )
        raise statement.source.error(message, statement.model_type.span)


def _warnings(settings: TrainSettings, code: Code | None) -> list[str]:
    warnings = idle_gpu_warnings(settings.cluster)
    module = settings.model_type.module
    if module and (code is None or module not in code.modules):
        warnings.append(f"The image must have the module {module}, or --code must ship it.")
    return warnings
