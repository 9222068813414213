"""The requests that a script's trainings would send to PAI, built before a job is submitted.

Building them refuses options that would keep the pods from running. `submit --dry-run` prints them.
"""

import json
from collections.abc import Iterator

from sqlrec.language import syntax
from sqlrec.launch.code import Code
from sqlrec.launch.pai.api import Api
from sqlrec.launch.pai.request import Body, job_request
from sqlrec.launch.pai.target import ALL_ROLES, PaiTarget
from sqlrec.launch.pods.names import option_prefix
from sqlrec.launch.pods.plan import STAND_IN_START, plan_trainings
from sqlrec.launch.pods.training import Training
from sqlrec.settings import Settings
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.cluster import Shape


class PaiPlan:
    def __init__(
        self,
        target: PaiTarget,
        statements: list[syntax.Statement],
        settings: Settings,
        code: Code | None,
    ) -> None:
        self._target = target
        # A RAM role gives keys for OSS alone.
        plan = plan_trainings(statements, settings, code, "PAI", ("oss://",))
        if "$" in settings.models:
            raise Error("PAI may read a $ in --models as a variable. Use a prefix without one.")
        find_faults = _quota_faults if target.quota else self._instance_faults
        self._requests: list[Body] = []
        for statement, training in plan.trainings:
            for fault in find_faults(training):
                raise statement.source.error(fault, statement.model_type.span)
            name = training.name(STAND_IN_START)
            self._requests.append(job_request(target, training, name, Shape.of(training.options)))
        roles: set[str] = set()
        for _, training in plan.trainings:
            roles.update(Shape.of(training.options).counts)
        unused = target.instance_types.keys() - roles - {ALL_ROLES}
        if unused:
            raise Error(
                f"No training of the script has the role {min(unused)}. "
                "Leave its --instance-type out."
            )
        self.warnings = plan.warnings

    def as_text(self) -> str:
        return json.dumps(self._requests, indent=2) + "\n"

    def approved(self) -> PaiTarget:
        """Tries the keys and the workspace before a long query. CreateJob has no dry run."""
        Api(self._target).find_jobs(self._requests[0]["DisplayName"])
        return self._target

    def _instance_faults(self, training: Training) -> Iterator[str]:
        """Yields what is wrong with a training's options under --instance-type."""
        for role in Shape.of(training.options).counts:
            prefix = option_prefix(role)
            if self._target.instance_type(role) is None:
                yield f"The {role} has no instance type. Add --instance-type {prefix}=TYPE."
            for resource in ("cpu", "gpu", "memory"):
                option = f"{prefix}_{resource}"
                sizes_the_tables = option == "ps_memory" and training.options.max_ps
                if getattr(training.options, option) and not sizes_the_tables:
                    yield (
                        f"train.{option} has no effect with --instance-type, which sets a pod's "
                        "size. Leave it out, or use --quota."
                    )


def _quota_faults(training: Training) -> Iterator[str]:
    """Yields what is wrong with a training's options under --quota."""
    for role in Shape.of(training.options).counts:
        asked = training.resources(role)
        if not (asked.cpu and asked.memory):
            prefix = option_prefix(role)
            yield (
                "With --quota, PAI must be told each pod's size. "
                f"Set train.{prefix}_cpu and train.{prefix}_memory."
            )
