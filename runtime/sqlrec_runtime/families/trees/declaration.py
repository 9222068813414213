"""The tree models that a statement can name."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlrec_runtime.errors import require_extra
from sqlrec_runtime.families.trees.options import BoostedTreesOptions, XGBoostOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import Groups, ModelType, Purpose
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import OptionGroup
from sqlrec_runtime.spec.options.ignored import OF_CLUSTERS, OF_NETWORKS

_OF_XGBOOSTS_WRAPPER = {
    "importance_type": "TO EXPLAIN chooses how importance is measured",
    "silent": "verbosity takes its place",
}


@dataclass(frozen=True)
class TreeType(ModelType):
    booster: str = "gbtree"
    objective: str | None = None  # Without one, the label decides.
    is_forest: bool = False

    family = "sqlrec_runtime.families.trees.family:Trees"

    @property
    def settings_class(self) -> type[TrainSettings]:
        from sqlrec_runtime.families.trees.settings import TreeSettings

        return TreeSettings

    @property
    def prefix(self) -> str:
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
        if OF_NETWORKS.fullmatch(option):
            return "a tree model runs its rounds on all rows"
        return "a tree model trains in one process" if OF_CLUSTERS.fullmatch(option) else None

    def check_installed(self) -> None:
        require_extra("xgboost", "xgboost", "Tree models")

    def counts_splits(self, options: Mapping[str, Any]) -> bool:
        return options.get("booster", self.booster) != "gblinear"


def _pair(name: str, options: type[OptionGroup], summary: str, **traits: Any) -> list[ModelType]:
    purposes: tuple[Purpose, ...] = ("classifier", "regressor")
    return [
        TreeType(name + each.title(), options, summary, purpose=each, **traits) for each in purposes
    ]


_FORESTS = _pair("XGBRF", XGBoostOptions, "XGBoost's random forest.", is_forest=True)

MODELS: list[ModelType] = [
    *_pair("BoostedTrees", BoostedTreesOptions, "Boosted trees, by XGBoost."),
    TreeType("xgboost.gbtree", XGBoostOptions, "XGBoost's boosted trees."),
    TreeType(
        "xgboost.dart", XGBoostOptions, "XGBoost's boosted trees with dropout.", booster="dart"
    ),
    TreeType("xgboost.gblinear", XGBoostOptions, "XGBoost's linear model.", booster="gblinear"),
    *_pair("XGB", XGBoostOptions, "XGBoost's boosted trees."),
    replace(_FORESTS[0], aliases=("randomforests",), renames=(("tree_num", "n_estimators"),)),
    _FORESTS[1],
    TreeType(
        "XGBRanker",
        XGBoostOptions,
        "Boosted trees that rank the rows of each validation.group.",
        objective="rank:pairwise",
    ),
]
