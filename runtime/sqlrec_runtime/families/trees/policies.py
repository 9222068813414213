"""A tree model's policies: how it treats columns, validation, a search and a warm start.

Each class overrides the general policy of spec/models where XGBoost differs.
"""

from collections.abc import Mapping
from typing import Any

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.families.trees.options import (
    FOREST_DEFAULTS,
    ROUNDS,
    XGBOOST_ALIASES,
    XGBOOST_DEFAULTS,
)
from sqlrec_runtime.families.trees.plan import TreePlan
from sqlrec_runtime.families.trees.settings import TreeSettings
from sqlrec_runtime.spec.columns import Code, Feature, Indicator, Label, Number
from sqlrec_runtime.spec.models.column_policy import ColumnPolicy
from sqlrec_runtime.spec.models.reading import resolved_options
from sqlrec_runtime.spec.models.search_policy import SearchPolicy
from sqlrec_runtime.spec.models.types import Purpose
from sqlrec_runtime.spec.models.validation_policy import ValidationPolicy
from sqlrec_runtime.spec.models.warm_start import WarmStartPolicy
from sqlrec_runtime.spec.options.shared import AdmissionOptions, RoundOptions


class TreeColumnPolicy(ColumnPolicy):
    settings: TreeSettings

    @property
    def purpose(self) -> Purpose | None:
        return self.settings.objective_purpose or super().purpose

    @property
    def class_count(self) -> int | None:
        return (
            self.settings.task.n_classes
            or self.settings.keywords.get("num_class")
            or super().class_count
        )

    def check_label(self, label: Label) -> None:
        super().check_label(label)
        TreePlan.of(self.settings, label)  # Raises if the options do not suit the label

    def adapted(self, feature: Feature) -> list[Feature]:
        """Turns an id into one categorical code, or into indicators where XGBoost needs those."""
        if isinstance(feature, Number):
            return [feature]
        refused = feature.options.keys() - AdmissionOptions.model_fields.keys()
        if refused:
            raise Error(f"A tree model has no embeddings, so it takes no {listing(refused)}.")
        is_code = not feature.category.pooled and self.settings.booster != "gblinear"
        kind = Code if is_code and not isinstance(feature, Indicator) else Indicator
        return [kind(feature.category, options=feature.options)]


class TreeValidationPolicy(ValidationPolicy):
    @property
    def is_needed(self) -> bool:
        # A ranker learns from the groups, and eval_metric can measure them on the training rows.
        has_other_use = self.settings.ranks or "eval_metric" in self.settings.keywords
        return super().is_needed or bool(self.settings.validation.group and not has_other_use)


class TreeSearchPolicy(SearchPolicy):
    settings: TreeSettings

    def own_space(self) -> dict[str, Any]:
        """Returns the ranges that a search tries by default."""
        if self.settings.model_type.prefix:  # BoostedTreesClassifier or BoostedTreesRegressor
            ranges = {
                "model.learning_rate": [0.005, 0.5],
                "model.max_depth": [2, 10],
                "model.n_trees": [30, 600],
            }
            ranges |= {"model.l2_regularization": [0.1, 100], "model.min_node_weight": [0.5, 100]}
        elif self.settings.booster == "gblinear":
            ranges = {"lambda": [1e-6, 1.0], "alpha": [1e-7, 0.1]}
        else:
            ranges = {"max_depth": [2, 10], "min_child_weight": [0.5, 100], "lambda": [0.1, 100]}
            ranges |= {"subsample": [0.5, 1], "colsample_bynode": [0.3, 1]}
            if not self.settings.tree_type.is_forest:
                ranges |= {"eta": [0.005, 0.5], "n_estimators": [30, 600]}
        has_rounds = self.settings.group(RoundOptions).num_boost_round is not None
        return {
            f"range.{name}": ends
            for name, ends in ranges.items()
            if not (has_rounds and name in ("n_estimators", "model.n_trees"))
        }

    def defaults(self) -> dict[str, Any]:
        """Returns the value that each option has without a search, which the first trial uses."""
        usual = {} if self.settings.booster == "gblinear" else XGBOOST_DEFAULTS
        if self.settings.tree_type.is_forest:
            usual = usual | FOREST_DEFAULTS
        aliases = {alias: usual[name] for alias, name in XGBOOST_ALIASES.items() if name in usual}
        return (
            {"n_estimators": ROUNDS, "train.num_boost_round": ROUNDS}
            | usual
            | aliases
            | resolved_options(self.settings)
        )


class TreeWarmStartPolicy(WarmStartPolicy):
    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        """Whether a warm start must keep the earlier version's value of this option."""
        return option in ("objective", "booster", "num_class") and option in earlier

    def overridden(self, option: str, typed: Mapping[str, Any]) -> bool:
        """Whether the earlier version's value is not inherited, given the options `typed` now."""
        typed_names = {XGBOOST_ALIASES.get(name, name) for name in typed}
        is_per_run = option in ("early_stopping_rounds", "eval_metric")
        return is_per_run or XGBOOST_ALIASES.get(option, option) in typed_names
