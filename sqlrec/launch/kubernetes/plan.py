"""What `submit` settles before a job exists: that its trainings can run on Kubernetes, and how."""

from sqlrec.compiler.check import check_train, model_ref
from sqlrec.language import syntax
from sqlrec.launch.code import Code
from sqlrec.launch.kubernetes.api import Api
from sqlrec.launch.kubernetes.manifests import Manifest, Training
from sqlrec.launch.kubernetes.target import Target
from sqlrec_runtime.errors import Error, import_extra
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.events import Listener, Notice

_STAND_IN_JOB = "dryrun"
_REMOTE = ("oss://", "s3://")


class Plan:
    def __init__(
        self, target: Target, models: str, statements: list[syntax.Statement], code: Code | None
    ) -> None:
        self._target = target
        self._warnings: list[str] = []
        self._manifests: list[Manifest] = []
        if not models.lower().startswith(_REMOTE):
            raise Error(
                f"Pods cannot reach the folder {models}. "
                "Give --models s3://bucket/prefix or oss://bucket/prefix."
            )
        for number, statement in enumerate(statements, 1):
            if isinstance(statement, syntax.Train):
                self._check(statement, code)
                options = check_train(statement).settings.cluster
                training = Training(target, models, _STAND_IN_JOB, number, options)
                self._manifests += training.manifests(training.name("0000"), Shape.of(options))
        if not self._manifests:
            raise Error(
                "Only TO TRAIN runs on Kubernetes, and the script has none. Leave --on out."
            )
        if target.secret is None:
            self._warnings.append(
                "Without --secret, the pods have only the store keys that the cluster gives them."
            )

    def warn(self, emit: Listener) -> None:
        for text in self._warnings:
            emit(Notice(text, warning=True))

    def as_yaml(self) -> str:
        yaml = import_extra("yaml", "kubernetes", "Jobs on Kubernetes")
        return yaml.safe_dump_all(self._manifests, sort_keys=False, explicit_start=True)

    def approved(self) -> Target:
        """Has the cluster check the objects now, rather than after a long query."""
        api = Api(self._target)
        for manifest in self._manifests:
            api.create(manifest, dry_run=True)
        if self._target.secret:
            api.require_secret(self._target.secret)
        return api.target

    def _check(self, statement: syntax.Train, code: Code | None) -> None:
        source, settings = statement.source, check_train(statement).settings
        for name in filter(None, (statement.into, statement.warm_start)):
            store = model_ref(source, name).store
            if store and not store.lower().startswith(_REMOTE):
                message = f"Pods cannot reach the folder {store}. Use an s3:// or oss:// store."
                raise source.error(message, name.span)
        if settings.train.tensorboard is not None:
            message = (
                "train.tensorboard would write to a pod's disk, which ends with it. Leave it out."
            )
            raise source.error(message, statement.model_type.span)
        module = settings.model_type.module
        if module and (code is None or module not in code.modules):
            self._warnings.append(
                f"The image must have the module {module}, or --code must ship it."
            )
