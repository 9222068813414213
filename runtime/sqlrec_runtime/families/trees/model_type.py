"""The `ModelType` of the tree models: which options each takes, and which it ignores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlrec_runtime.families.trees.options import XGBoostOptions
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.ignored import CLUSTER_ONLY_OPTIONS, NETWORK_ONLY_OPTIONS

# Options of XGBoost's scikit-learn wrapper that are ignored, each with the reason
_OF_XGBOOSTS_WRAPPER = {
    "importance_type": "TO EXPLAIN chooses how importance is measured",
    "silent": "verbosity takes its place",
}


@dataclass(frozen=True)
class TreeType(ModelType):
    booster: str = "gbtree"
    objective: str | None = None  # Without one, the label decides.
    is_forest: bool = False

    @property
    def prefix(self) -> str:
        """The prefix of the model's options. XGBoost's own parameters have none."""
        return "" if self.options is XGBoostOptions else "model."

    @property
    def own_groups(self) -> Groups:
        return [*super().own_groups, ("train.", declared.RoundOptions)]

    @property
    def predicts_classes(self) -> bool:
        return True

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        return [*super().family_groups(values), ("train.", declared.RoundOptions)]

    def why_ignored(self, option: str) -> str | None:
        if option in _OF_XGBOOSTS_WRAPPER and self.options is XGBoostOptions:
            return _OF_XGBOOSTS_WRAPPER[option]
        if NETWORK_ONLY_OPTIONS.fullmatch(option):
            return "a tree model runs its rounds on all rows"
        return (
            "a tree model trains in one process" if CLUSTER_ONLY_OPTIONS.fullmatch(option) else None
        )

    def counts_splits(self, options: Mapping[str, Any]) -> bool:
        return options.get("booster", self.booster) != "gblinear"
