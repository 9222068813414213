"""Helpers for the models that use XGBoost: its lazy import, and its objective for a label."""

from importlib import import_module
from types import ModuleType

from sqlrec_runtime.spec.columns import Label

_OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob"}


def xgboost() -> ModuleType:
    """Returns the xgboost module, which is imported on first use because that takes a second."""
    return import_module("xgboost")


def default_objective(label: Label) -> str:
    return _OBJECTIVES.get(label.task, "reg:squarederror")
