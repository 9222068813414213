"""What `submit` settles before a job exists: that its trainings can run on Kubernetes, and how."""

from sqlrec.compiler.options import model_ref
from sqlrec.compiler.training import check_train
from sqlrec.language import syntax
from sqlrec.launch.code import Code
from sqlrec.launch.kubernetes.api import Api
from sqlrec.launch.kubernetes.manifests import Training
from sqlrec.launch.kubernetes.target import Manifest, Target
from sqlrec_runtime.errors import Error, import_extra
from sqlrec_runtime.spec.cluster import SERVER_MIB, Shape, idle_gpus
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.models.settings import TrainSettings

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
            if isinstance(statement, syntax.Training):
                settings = check_train(statement).settings
                self._check(statement, settings, code)
                options = settings.cluster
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

    def _check(
        self, statement: syntax.Training, settings: TrainSettings, code: Code | None
    ) -> None:
        source = statement.source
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
        if settings.cluster.max_ps and (settings.cluster.ps_memory or 0) < 2 * SERVER_MIB:
            message = (
                f"train.max_ps adds servers by their memory, of which each needs {SERVER_MIB} MiB "
                f"for itself. Set train.ps_memory to {2 * SERVER_MIB} or more."
            )
            raise source.error(message, statement.model_type.span)
        self._warnings += idle_gpus(settings.cluster)
        module = settings.model_type.module
        if module and (code is None or module not in code.modules):
            self._warnings.append(
                f"The image must have the module {module}, or --code must ship it."
            )
