"""What generated programs import. Each name loads when it is asked for."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_LAZY = {
    "train": "sqlrec_runtime.tasks.training.train",
    "predict": "sqlrec_runtime.tasks.scoring.predict",
    "evaluate": "sqlrec_runtime.tasks.judging.evaluate",
    "explain": "sqlrec_runtime.tasks.explain",
    "recommend": "sqlrec_runtime.tasks.lists.recommend",
    "embed": "sqlrec_runtime.tasks.lists.embed",
    "promote": "sqlrec_runtime.tasks.judging.promote",
    "monitor": "sqlrec_runtime.tasks.monitor",
    "optimize": "sqlrec_runtime.tasks.optimize",
    "run": "sqlrec_runtime.tasks.run",
    "export": "sqlrec_runtime.tasks.export",
    "Estimator": "sqlrec_runtime.families.network.models.estimator",
    "EstimatorSpec": "sqlrec_runtime.families.network.models.estimator",
    "Mode": "sqlrec_runtime.families.network.models.estimator",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if ".network." in _LAZY[name]:  # TensorFlow is to load quietly.
        import_module("sqlrec_runtime.families.network.models.backend").load()
    return getattr(import_module(_LAZY[name]), name)
