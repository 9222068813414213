"""The Kubernetes objects that a script's trainings would create, built before a job is submitted.

`submit --dry-run` prints them. Otherwise the cluster is asked to check them first.
"""

from sqlrec.language import syntax
from sqlrec.launch.code import Code
from sqlrec.launch.kubernetes.api import Api
from sqlrec.launch.kubernetes.manifests import Manifests
from sqlrec.launch.kubernetes.target import KubernetesTarget, Manifest
from sqlrec.launch.pods.plan import STAND_IN_START, plan_trainings
from sqlrec.settings import Settings
from sqlrec_runtime.errors import import_extra
from sqlrec_runtime.spec.cluster import Shape


class KubernetesPlan:
    def __init__(
        self,
        target: KubernetesTarget,
        statements: list[syntax.Statement],
        settings: Settings,
        code: Code | None,
    ) -> None:
        self._target = target
        plan = plan_trainings(statements, settings, code, "Kubernetes", ("s3://", "oss://"))
        self._manifests: list[Manifest] = []
        for _, training in plan.trainings:
            name = training.name(STAND_IN_START)
            self._manifests += Manifests(target, training).all(name, Shape.of(training.options))
        self.warnings = plan.warnings
        if target.secret is None:
            self.warnings.append(
                "Without --secret, the pods have only the store keys that the cluster gives them."
            )

    def as_text(self) -> str:
        yaml = import_extra("yaml", "kubernetes", "Jobs on Kubernetes")
        return yaml.safe_dump_all(self._manifests, sort_keys=False, explicit_start=True)

    def approved(self) -> KubernetesTarget:
        """Has the cluster check the objects now, rather than after a long query.

        Returns the target with its context and namespace filled in.
        """
        api = Api(self._target)
        for manifest in self._manifests:
            api.create(manifest, dry_run=True)
        if self._target.secret:
            api.require_secret(self._target.secret)
        return api.target
