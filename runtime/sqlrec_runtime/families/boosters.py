"""What the families that use XGBoost share."""

from importlib import import_module
from types import ModuleType

from sqlrec_runtime.spec.columns import Label

_OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob"}


def xgboost() -> ModuleType:
    """It is imported on first use, since that takes a second."""
    return import_module("xgboost")


def default_objective(label: Label) -> str:
    return _OBJECTIVES.get(label.task, "reg:squarederror")
