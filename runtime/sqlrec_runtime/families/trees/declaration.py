"""The tree models that a statement can name, all of which XGBoost fits.

BoostedTrees* take options with the prefix `model.`. The others take XGBoost's own parameters.
"""

from dataclasses import replace
from typing import Any

from sqlrec_runtime.families.trees.model_type import TreeType
from sqlrec_runtime.families.trees.options import BoostedTreesOptions, XGBoostOptions
from sqlrec_runtime.families.trees.policies import (
    TreeColumnPolicy,
    TreeSearchPolicy,
    TreeValidationPolicy,
    TreeWarmStartPolicy,
)
from sqlrec_runtime.families.trees.settings import TreeSettings
from sqlrec_runtime.spec.models.types import ModelType, Purpose
from sqlrec_runtime.spec.options.declaration import OptionGroup


class _Trees(TreeType):
    """Joins `TreeType` to its settings and policies, whose modules import that class."""

    settings_class = TreeSettings
    column_policy = TreeColumnPolicy
    validation_policy = TreeValidationPolicy
    search_policy = TreeSearchPolicy
    warm_start_policy = TreeWarmStartPolicy


def _pair(name: str, options: type[OptionGroup], summary: str, **traits: Any) -> list[ModelType]:
    """Returns the types <name>Classifier and <name>Regressor."""
    purposes: tuple[Purpose, ...] = ("classifier", "regressor")
    return [
        _Trees(name + purpose.title(), options, summary, purpose=purpose, **traits)
        for purpose in purposes
    ]


_FORESTS = _pair("XGBRF", XGBoostOptions, "XGBoost's random forest.", is_forest=True)

MODELS: list[ModelType] = [
    *_pair("BoostedTrees", BoostedTreesOptions, "Boosted trees, by XGBoost."),
    _Trees("xgboost.gbtree", XGBoostOptions, "XGBoost's boosted trees."),
    _Trees("xgboost.dart", XGBoostOptions, "XGBoost's boosted trees with dropout.", booster="dart"),
    _Trees("xgboost.gblinear", XGBoostOptions, "XGBoost's linear model.", booster="gblinear"),
    *_pair("XGB", XGBoostOptions, "XGBoost's boosted trees."),
    replace(_FORESTS[0], aliases=("randomforests",), renames=(("tree_num", "n_estimators"),)),
    _FORESTS[1],
    _Trees(
        "XGBRanker",
        XGBoostOptions,
        "Boosted trees that rank the rows of each validation.group.",
        objective="rank:pairwise",
    ),
]
