"""The part of sqlrec that trains, scores and serves. It never opens a user's database.

Generated programs import their task from here, as in `from sqlrec_runtime import train`, and a
user's own model imports `Estimator`. Each name is loaded only when it is asked for, because some
bring in TensorFlow.
"""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_MODULE_OF_NAME = {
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
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if ".network." in _MODULE_OF_NAME[name]:
        # Loading TensorFlow through the backend keeps its start-up messages off the terminal.
        import_module("sqlrec_runtime.families.network.models.backend").load()
    return getattr(import_module(_MODULE_OF_NAME[name]), name)
