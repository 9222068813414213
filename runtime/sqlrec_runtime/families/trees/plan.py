"""Translates a tree model's options into XGBoost's parameters and a number of rounds."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlrec_runtime.families.boosters import default_objective
from sqlrec_runtime.families.trees.options import (
    BOOSTED_TREES_NAMES,
    FOREST_DEFAULTS,
    ROUNDS,
    XGBOOST_ALIASES,
    XGBOOST_METRIC,
)
from sqlrec_runtime.families.trees.settings import TreeSettings
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.spec.options.shared import RoundOptions

# For the objectives whose raw output is not the prediction itself, but its logarithm or logit
_LINKS: dict[str, Literal["log", "logit"]] = {
    "count:poisson": "log",
    "reg:gamma": "log",
    "reg:tweedie": "log",
    "reg:logistic": "logit",
}


@dataclass(frozen=True)
class TreePlan:
    parameters: dict[str, Any]  # As `xgboost.Booster` takes them
    rounds: int
    metrics: list[str]  # Those of eval_metric, whether XGBoost's or sqlrec's

    @classmethod
    def of(cls, settings: TreeSettings, label: Label) -> "TreePlan":
        """Returns the plan. Raises if the options contradict each other or the label."""
        user_values: dict[str, Any] = {}
        for name, value in settings.keywords.items():
            xgboost_name = (BOOSTED_TREES_NAMES | XGBOOST_ALIASES).get(name, name)
            if user_values.setdefault(xgboost_name, value) != value:
                message = f"{name} is another name for {xgboost_name}. Give one of them."
                raise OptionError(name, message, in_value=False)
        user_values.pop("early_stopping_rounds", None)
        # From XGBoost 3.3 on, the dropout options would make any tree booster drop trees.
        for name in settings.unused_dropout_options():
            del user_values[name]
        if signs := user_values.get("monotone_constraints"):
            user_values["monotone_constraints"] = f"({','.join(map(str, signs))})"
        metrics = user_values.pop("eval_metric", [])
        xgboost_metrics = [
            name.lower() for name in metrics if XGBOOST_METRIC.fullmatch(name.lower())
        ]
        sqlrec_metrics = [name for name in metrics if name.lower() not in xgboost_metrics]
        metrics_for(label, sqlrec_metrics, settings.validation.group, "eval_metric")  # A check only

        trees = user_values.pop("n_estimators", None)
        rounds = settings.group(RoundOptions).num_boost_round
        defaults: dict[str, object] = {"seed": settings.train.seed, "booster": settings.booster}
        if settings.tree_type.is_forest:
            defaults |= FOREST_DEFAULTS | {"num_parallel_tree": trees or ROUNDS}
            trees = 1
        if defaults["booster"] == "gblinear":  # Its default updater gives another model each time.
            defaults["updater"] = "coord_descent"
        if settings.train.intra_threads:
            defaults["nthread"] = settings.train.intra_threads
        parameters = defaults | user_values
        if xgboost_metrics:
            parameters["eval_metric"] = xgboost_metrics

        objective = settings.objective or default_objective(label)
        parameters["objective"] = objective.replace("reg:linear", "reg:squarederror")
        parameters.pop("num_class", None)
        if objective.startswith("multi"):
            parameters["num_class"] = len(label.classes)
        elif label.task == "multiclass":
            message = f"{label.column} has {len(label.classes)} classes. Use multi:softprob."
            raise OptionError("objective", message)
        if settings.ranks and settings.weight_column:
            raise OptionError("train.weight", "A ranker cannot weigh single rows.", in_value=False)
        return cls(parameters, rounds or trees or ROUNDS, metrics)

    @property
    def link(self) -> Literal["identity", "log", "logit"]:
        """The function that maps a regression's prediction to the booster's raw output."""
        return _LINKS.get(self.parameters["objective"], "identity")

    @property
    def rewrites_trees(self) -> bool:
        """Whether a round changes what earlier ones made, so that later rounds cannot be cut off."""
        return self.parameters["booster"] != "gbtree"
