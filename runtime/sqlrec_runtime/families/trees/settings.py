"""What a tree model's options mean for its label, its features and a warm start."""

from collections.abc import Mapping
from typing import Any, cast

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.families.trees.model_type import TreeType
from sqlrec_runtime.families.trees.options import (
    FOREST_DEFAULTS,
    ROUNDS,
    XGBOOST_ALIASES,
    XGBOOST_DEFAULTS,
)
from sqlrec_runtime.spec.columns import Code, Feature, Indicator, Label, Number
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import Purpose
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.shared import AdmissionOptions, RoundOptions


class TreeSettings(TrainSettings):
    title = "A tree model"

    @property
    def tree_type(self) -> TreeType:
        return cast(TreeType, self.model_type)

    @property
    def booster(self) -> str:
        return self.keywords.get("booster", self.tree_type.booster)

    @property
    def objective(self) -> str | None:
        return self.keywords.get("objective", self.tree_type.objective)

    @property
    def purpose(self) -> Purpose | None:
        if self.objective is None:
            return self.model_type.purpose
        return "classifier" if self.objective.startswith(("binary", "multi")) else "regressor"

    @property
    def ranks(self) -> bool:
        return (self.objective or "").startswith("rank")

    @property
    def class_count(self) -> int | None:
        return self.task.n_classes or self.keywords.get("num_class") or super().class_count

    @property
    def patience(self) -> int | None:
        return self.train.patience or self.keywords.get("early_stopping_rounds")

    @property
    def _needs_validation(self) -> bool:
        # A ranker learns from the groups, and eval_metric can measure them on the training rows.
        has_other_use = self.ranks or "eval_metric" in self.keywords
        return super()._needs_validation or bool(self.validation.group and not has_other_use)

    def overruled_options(self) -> dict[str, str]:
        """The options that have no effect beside another, each with that other."""
        rounds = self.group(RoundOptions).num_boost_round
        winners = {
            "early_stopping_rounds": ("train.patience", self.train.patience),
            "num_class": ("model.n_classes", self.task.n_classes),
        }
        if not self.tree_type.is_forest:  # A forest grows that many trees in each round.
            winners["n_estimators"] = winners["n_trees"] = ("train.num_boost_round", rounds)
        return {
            self.model_type.prefix + name: winner
            for name, (winner, value) in winners.items()
            if value is not None
            and self.model_type.prefix + name in self.given
            and self.keywords[name] != value
        }

    def adapted(self, feature: Feature) -> list[Feature]:
        if isinstance(feature, Number):
            return [feature]
        if others := feature.options.keys() - AdmissionOptions.model_fields.keys():
            raise Error(f"A tree model has no embeddings, so it takes no {listing(others)}.")
        is_code = not feature.category.pooled and self.booster != "gblinear"
        kind = Code if is_code and not isinstance(feature, Indicator) else Indicator
        return [kind(feature.category, options=feature.options)]

    def check_label(self, label: Label) -> None:
        from sqlrec_runtime.families.trees.plan import TreePlan

        super().check_label(label)
        TreePlan.of(self, label)

    def own_space(self) -> dict[str, Any]:
        if self.model_type.prefix:
            ranges = {
                "model.learning_rate": [0.005, 0.5],
                "model.max_depth": [2, 10],
                "model.n_trees": [30, 600],
            }
            ranges |= {"model.l2_regularization": [0.1, 100], "model.min_node_weight": [0.5, 100]}
        elif self.booster == "gblinear":
            ranges = {"lambda": [1e-6, 1.0], "alpha": [1e-7, 0.1]}
        else:
            ranges = {"max_depth": [2, 10], "min_child_weight": [0.5, 100], "lambda": [0.1, 100]}
            ranges |= {"subsample": [0.5, 1], "colsample_bynode": [0.3, 1]}
            if not self.tree_type.is_forest:
                ranges |= {"eta": [0.005, 0.5], "n_estimators": [30, 600]}
        has_rounds = self.group(RoundOptions).num_boost_round is not None
        return {
            f"range.{name}": ends
            for name, ends in ranges.items()
            if not (has_rounds and name in ("n_estimators", "model.n_trees"))
        }

    def defaults(self) -> dict[str, Any]:
        usual = {} if self.booster == "gblinear" else XGBOOST_DEFAULTS
        usual = usual | FOREST_DEFAULTS if self.tree_type.is_forest else usual
        aliases = {alias: usual[name] for alias, name in XGBOOST_ALIASES.items() if name in usual}
        return (
            {"n_estimators": ROUNDS, "train.num_boost_round": ROUNDS}
            | usual
            | aliases
            | self.values()
        )

    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        return option in ("objective", "booster", "num_class") and option in earlier

    @classmethod
    def overridden(cls, option: str, typed: Mapping[str, Any]) -> bool:
        given = {XGBOOST_ALIASES.get(name, name) for name in typed}
        is_per_run = option in ("early_stopping_rounds", "eval_metric")
        return is_per_run or XGBOOST_ALIASES.get(option, option) in given

    def _check_combinations(self) -> None:
        super()._check_combinations()
        if self.model_type.purpose not in (None, self.purpose):
            raise OptionError(
                "objective", f"{self.objective} does not suit {self.model_type.name}."
            )
