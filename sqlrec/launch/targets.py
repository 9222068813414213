"""Picks the code for the platform that `submit --on` names: Kubernetes or PAI.

A *target* holds the flags for one platform. A platform's libraries load only when a job uses it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sqlrec.launch.kubernetes.target import KubernetesTarget
from sqlrec.launch.pai.target import PaiTarget

if TYPE_CHECKING:
    from sqlrec.language import syntax
    from sqlrec.launch.code import Code
    from sqlrec.launch.kubernetes.plan import KubernetesPlan
    from sqlrec.launch.pai.plan import PaiPlan
    from sqlrec.launch.pods.platform import Platform
    from sqlrec.settings import Settings

Target = KubernetesTarget | PaiTarget


def read_target(fields: dict[str, Any]) -> Target:
    """Rebuilds a target from its fields in a job's record."""
    return PaiTarget(**fields) if "workspace" in fields else KubernetesTarget(**fields)


def plan_for(
    target: Target, statements: list[syntax.Statement], settings: Settings, code: Code | None
) -> KubernetesPlan | PaiPlan:
    """Checks that the script's trainings can run on the target, and returns what they would create."""
    if isinstance(target, PaiTarget):
        from sqlrec.launch.pai.plan import PaiPlan

        return PaiPlan(target, statements, settings, code)
    from sqlrec.launch.kubernetes.plan import KubernetesPlan

    return KubernetesPlan(target, statements, settings, code)


def platform_of(target: Target) -> Platform:
    if isinstance(target, PaiTarget):
        from sqlrec.launch.pai.platform import Pai

        return Pai(target)
    from sqlrec.launch.kubernetes.platform import Kubernetes

    return Kubernetes(target)
