"""What the families that use XGBoost share."""

from types import ModuleType

from sqlrec_runtime.errors import import_extra
from sqlrec_runtime.spec.columns import Label

_OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob"}


def xgboost() -> ModuleType:
    return import_extra("xgboost", "xgboost", "Tree models")


def default_objective(label: Label) -> str:
    return _OBJECTIVES.get(label.task, "reg:squarederror")
