"""The options of the tree models. One that is not set takes XGBoost's own default."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, create_model

from sqlrec_runtime.spec.options.declaration import (
    Count,
    Folded,
    Listed,
    Names,
    NonNegative,
    Numeric,
    OptionGroup,
    Positive,
    Whole,
    option,
)
from sqlrec_runtime.spec.options.metrics import canonical_metric

_Share = Annotated[float, Field(gt=0, le=1), Numeric]
_Chance = Annotated[float, Field(ge=0, le=1), Numeric]
_Sign = Annotated[int, Field(ge=-1, le=1), Numeric]
_Objective = Literal[
    "binary:logistic", "binary:logitraw", "binary:hinge", "multi:softprob", "multi:softmax",
    "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:logistic", "reg:pseudohubererror",
    "reg:absoluteerror", "reg:quantileerror", "reg:gamma", "reg:tweedie", "count:poisson",
    "rank:ndcg", "rank:map", "rank:pairwise",
]  # fmt: skip
# Matches the names of the metrics that are left to XGBoost. Any other name is one of sqlrec's.
XGBOOST_METRIC = re.compile(
    r"rmsle|mphe|error(@[\d.]+)?|merror|mlogloss|aucpr|pre(@\d+)?|ndcg-?|map(@\d+)?-?|"
    r"poisson-nloglik|gamma-(nloglik|deviance)|tweedie-nloglik@[\d.]+|quantile"
)
ROUNDS = 100  # The default number of rounds, or of a forest's trees
# Only the booster dart uses these.
DROPOUT_OPTIONS = ("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop")
# The parameters that make XGBoost grow a random forest, unless the user sets them
FOREST_DEFAULTS = {"eta": 1.0, "subsample": 0.8, "colsample_bynode": 0.8, "lambda": 1e-5}
# XGBoost's own defaults. Only a search's first trial reads these.
XGBOOST_DEFAULTS: dict[str, object] = {
    "eta": 0.3, "max_depth": 6, "min_child_weight": 1, "lambda": 1, "alpha": 0, "gamma": 0,
    "subsample": 1, "colsample_bytree": 1, "colsample_bylevel": 1, "colsample_bynode": 1,
    "max_bin": 256, "scale_pos_weight": 1, "grow_policy": "depthwise", "max_leaves": 0,
}  # fmt: skip
# Maps scikit-learn's names to XGBoost's own
XGBOOST_ALIASES = {
    "learning_rate": "eta",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
}


def _known_metrics(names: list[str]) -> list[str]:
    """Raises for a name that is neither one of XGBoost's metrics nor one of sqlrec's."""
    for name in names:
        if not XGBOOST_METRIC.fullmatch(name.lower()):
            canonical_metric(name)
    return names


# Each of XGBoost's parameters, with its type and its description
_PARAMETERS: dict[str, tuple[object, str]] = {
    "objective": (_Objective, "The loss that is minimized. By default, the label decides."),
    "num_class": (Annotated[int, Field(ge=2), Numeric], "The same as model.n_classes."),
    "eval_metric": (
        Annotated[Names, AfterValidator(_known_metrics)],
        "The metrics to measure, by XGBoost's names or sqlrec's. The last decides early stopping.",
    ),
    "booster": (Literal["gbtree", "dart", "gblinear"], "The kind of model."),
    "n_estimators": (Count, "The number of rounds, or in a random forest the number of trees."),
    "early_stopping_rounds": (Count, "The same as train.patience."),
    "eta": (Positive, "The learning rate: the share of each tree that is added."),
    "gamma": (NonNegative, "The least gain that a split must bring."),
    "lambda": (NonNegative, "The L2 penalty on the leaves' values."),
    "alpha": (NonNegative, "The L1 penalty on the leaves' values."),
    "max_depth": (Whole, "The greatest depth of a tree. 0 means no limit."),
    "max_leaves": (Whole, "The most leaves in a tree. 0 means no limit."),
    "max_bin": (Annotated[int, Field(ge=2), Numeric], "The most bins that a number is cut into."),
    "max_delta_step": (NonNegative, "The largest value of a leaf. 0 means no limit."),
    "min_child_weight": (NonNegative, "The least total weight of a leaf's rows."),
    "subsample": (_Share, "The share of the rows that a tree sees."),
    "colsample_bytree": (_Share, "The share of the columns that a tree sees."),
    "colsample_bylevel": (_Share, "The share of a tree's columns that each of its levels sees."),
    "colsample_bynode": (_Share, "The share of a level's columns that each split sees."),
    "scale_pos_weight": (Positive, "The weight of positive rows."),
    "base_score": (Annotated[float, Numeric], "The prediction before any tree."),
    "tree_method": (Literal["auto", "hist", "approx", "exact"], "How splits are found."),
    "grow_policy": (Literal["depthwise", "lossguide"], "Which leaf is split next."),
    "num_parallel_tree": (Count, "The number of trees in each round."),
    "max_cat_to_onehot": (Count, "Categories with fewer ids are split one against the rest."),
    "max_cat_threshold": (Count, "The most ids on one side of a split."),
    "monotone_constraints": (
        Annotated[list[_Sign], Listed],
        "For each input: 1 if the prediction must rise with it, -1 if it must fall, or else 0.",
    ),
    "sample_type": (Literal["uniform", "weighted"], "For dart: how the trees to drop are chosen."),
    "normalize_type": (Literal["tree", "forest"], "For dart: how new trees are scaled."),
    "rate_drop": (_Chance, "For dart: the share of the trees that a round drops."),
    "one_drop": (bool, "For dart: always drop at least one tree."),
    "skip_drop": (_Chance, "For dart: the chance that a round drops no tree."),
    "updater": (str, "For gblinear: the solver, shotgun or coord_descent."),
    "feature_selector": (str, "For gblinear: the order in which the weights are updated."),
    "top_k": (Whole, "For gblinear: how many inputs a greedy feature_selector takes."),
    "huber_slope": (
        Positive,
        "For reg:pseudohubererror: the error at which the loss turns linear.",
    ),
    "quantile_alpha": (_Share, "For reg:quantileerror: the quantile to predict."),
    "tweedie_variance_power": (Positive, "For reg:tweedie: from 1, Poisson, up to 2, gamma."),
    "lambdarank_pair_method": (Literal["topk", "mean"], "For ranking: how pairs of rows are made."),
    "lambdarank_num_pair_per_sample": (Count, "For ranking: how many pairs are made for each row."),
    "ndcg_exp_gain": (bool, "For ranking: whether a label's gain is 2^label - 1."),
    "seed": (Whole, "XGBoost's random seed. By default, train.seed."),
    "nthread": (Annotated[int, Numeric], "The number of threads. By default, train.intra_threads."),
    "verbosity": (Whole, "How much XGBoost reports. 0 hides its warnings."),
}
_PARAMETERS |= {
    alias: (_PARAMETERS[name][0], f"The same as {name}.") for alias, name in XGBOOST_ALIASES.items()
}

_FIELDS: dict[str, Any] = {
    name: (Annotated[kind, Folded] | None, option(None, text))
    for name, (kind, text) in _PARAMETERS.items()
}
XGBoostOptions: type[OptionGroup] = create_model("XGBoostOptions", __base__=OptionGroup, **_FIELDS)


class BoostedTreesOptions(OptionGroup):
    n_trees: Count = option(100, "The number of trees.")
    max_depth: Count = option(6, "The greatest depth of a tree.")
    learning_rate: Positive = option(0.1, "The share of each tree that is added.")
    l1_regularization: NonNegative = option(0.0, "The L1 penalty on the leaves' values.")
    l2_regularization: NonNegative = option(1.0, "The L2 penalty on the leaves' values.")
    tree_complexity: NonNegative = option(0.0, "The least gain that a split must bring.")
    min_node_weight: NonNegative = option(1.0, "The least total weight of a leaf's rows.")


# Maps the options of BoostedTreesClassifier and BoostedTreesRegressor to XGBoost's names
BOOSTED_TREES_NAMES = {
    "n_trees": "n_estimators",
    "l1_regularization": "alpha",
    "l2_regularization": "lambda",
    "tree_complexity": "gamma",
    "min_node_weight": "min_child_weight",
}
