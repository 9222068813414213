"""The names of the metrics, and the tasks that each one suits."""

from collections.abc import Sequence

from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.columns import Task
from sqlrec_runtime.spec.declaration import OptionError

_BINARY: tuple[Task, ...] = ("binary",)
_CLASSES: tuple[Task, ...] = ("binary", "multiclass")
_VALUES: tuple[Task, ...] = ("binary", "regression")

METRICS: dict[str, tuple[Task, ...]] = {
    "auc": _CLASSES,
    "pr_auc": _BINARY,
    "logloss": _CLASSES,
    "calibration": _VALUES,
    "accuracy": _CLASSES,
    "precision": _CLASSES,
    "recall": _CLASSES,
    "f1": _CLASSES,
    "rmse": _VALUES,
    "mae": _VALUES,
    "r2": _VALUES,
}

DEFAULT_METRICS: dict[Task, list[str]] = {
    "binary": ["auc", "logloss", "calibration", "accuracy"],
    "multiclass": ["accuracy", "logloss"],
    "regression": ["rmse", "mae", "r2"],
}


def canonical_metric(name: str) -> str:
    if name.lower() not in METRICS:
        raise ValueError(f"there is no metric {name}.{suggest(name, METRICS)}")
    return name.lower()


def metrics_for(task: Task, asked: Sequence[str] | None) -> list[str]:
    for name in asked or ():
        if task not in METRICS[canonical_metric(name)]:
            suitable = ", ".join(metric for metric, tasks in METRICS.items() if task in tasks)
            message = f"{name} does not suit a {task} label. Choose from: {suitable}."
            raise OptionError("validation.metrics", message)
    return list(dict.fromkeys(asked or DEFAULT_METRICS[task]))
