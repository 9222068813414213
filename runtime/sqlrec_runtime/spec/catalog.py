"""The built-in models and their options. A model's options are its constructor's keywords."""

from dataclasses import dataclass
from typing import Any, Literal

from sqlrec_runtime.errors import Error, closest, listing, suggest
from sqlrec_runtime.families.network import options as zoo
from sqlrec_runtime.families.trees.options import BoostedTreesOptions, XGBoostOptions
from sqlrec_runtime.spec.columns import DEEP_GROUP, DEFAULT_GROUP, LINEAR_GROUP
from sqlrec_runtime.spec.declaration import OptionGroup

Purpose = Literal["classifier", "regressor"]


@dataclass(frozen=True)
class ModelType:
    name: str
    factory: str  # module.Name. For a tree model, XGBoost's booster.
    options: type[OptionGroup]
    summary: str
    groups: tuple[str, ...] = (DEFAULT_GROUP, LINEAR_GROUP, DEEP_GROUP)
    purpose: Purpose | None = None  # Without one, the label decides.
    optimizer: str = "Adam"
    trees: bool = False
    is_own: bool = False
    is_combined: bool = False  # Its linear and deep parts have an optimizer each.
    has_many_labels: bool = False
    retrieves: bool = False  # It has a user and an item side, and learns from positives alone.
    defaults: tuple[tuple[str, Any], ...] = ()  # For shared options

    @property
    def prefix(self) -> str:
        return "" if self.options is XGBoostOptions else "model."


def _pair(
    name: str, factory: str, options: type[OptionGroup], summary: str, **traits: object
) -> list[ModelType]:
    purposes: tuple[Purpose, ...] = ("classifier", "regressor")
    return [
        ModelType(name + purpose.title(), factory, options, summary, purpose=purpose, **traits)  # type: ignore[arg-type]
        for purpose in purposes
    ]


def _xgboost(name: str, booster: str, summary: str) -> ModelType:
    return ModelType(name, booster, XGBoostOptions, summary, (DEFAULT_GROUP,), trees=True)


_TREES = {"groups": (DEFAULT_GROUP,), "trees": True}

MODELS = [
    ModelType(
        "DeepFM",
        "deepfm.DeepFM",
        zoo.DeepFMOptions,
        "A factorization machine beside a deep network.",
    ),
    ModelType(
        "LR",
        "shallow.LR",
        OptionGroup,
        "A weight for each id and number.",
        (DEFAULT_GROUP, LINEAR_GROUP),
    ),
    ModelType(
        "FM", "shallow.FM", OptionGroup, "A factorization machine: every pair of fields interacts."
    ),
    ModelType(
        "WideDeep", "wide_deep.WideDeep", zoo.MLPOptions, "A linear model beside a deep network."
    ),
    ModelType(
        "DCNv2", "dcn.DCNv2", zoo.DCNOptions, "Cross layers, which multiply the inputs explicitly."
    ),
    ModelType(
        "xDeepFM",
        "xdeepfm.XDeepFM",
        zoo.XDeepFMOptions,
        "Products of several fields, beside a deep network.",
    ),
    ModelType("AutoInt", "autoint.AutoInt", zoo.AutoIntOptions, "Self-attention among the fields."),
    ModelType(
        "FinalMLP",
        "final_mlp.FinalMLP",
        zoo.FinalMLPOptions,
        "Two gated networks, fused by a bilinear form.",
    ),
    ModelType(
        "DLRM", "dlrm.DLRM", zoo.DLRMOptions, "A network over the dot products of all fields."
    ),
    ModelType(
        "DIN", "din.DIN", zoo.DINOptions, "Attention of the candidate item over a user's history."
    ),
    ModelType(
        "MMoE",
        "mmoe.MMoE",
        zoo.MMoEOptions,
        "Experts that several labels share.",
        has_many_labels=True,
    ),
    ModelType(
        "TwoTower",
        "two_tower.TwoTower",
        zoo.TwoTowerOptions,
        "A vector for each user and item, for retrieval.",
        ("user", "item"),
        retrieves=True,
        defaults=(("embedding.dim", 64),),
    ),
    *_pair(
        "DNN", "premade.DNN", zoo.MLPOptions, "A deep network.", groups=(DEFAULT_GROUP, DEEP_GROUP)
    ),
    *_pair(
        "Linear",
        "premade.Linear",
        OptionGroup,
        "A weight for each id and number.",
        groups=(DEFAULT_GROUP, LINEAR_GROUP),
        optimizer="Ftrl",
    ),
    *_pair(
        "DNNLinearCombined",
        "premade.DNNLinearCombined",
        zoo.CombinedOptions,
        "A linear model beside a deep network, each with its own optimizer.",
        is_combined=True,
    ),
    *_pair("BoostedTrees", "gbtree", BoostedTreesOptions, "Boosted trees, by XGBoost.", **_TREES),
    _xgboost("xgboost.gbtree", "gbtree", "XGBoost's boosted trees."),
    _xgboost("xgboost.dart", "dart", "XGBoost's boosted trees with dropout."),
    _xgboost("xgboost.gblinear", "gblinear", "XGBoost's linear model."),
    *_pair("XGB", "gbtree", XGBoostOptions, "XGBoost's boosted trees.", **_TREES),
    *_pair("XGBRF", "gbtree", XGBoostOptions, "XGBoost's random forest.", **_TREES),
    _xgboost("XGBRanker", "gbtree", "Boosted trees that rank the rows of each validation.group."),
]

_SQLFLOW_ONLY = "kmeans randomforests dnnestimator linearestimator dnnlinearcombinedestimator"
_SQLFLOW_PACKAGES = ("sqlflow_models.", "tf.estimator.", "xgboost.")


def find_model(name: str) -> ModelType:
    by_name = {model.name.lower(): model for model in MODELS}
    package = next((each for each in _SQLFLOW_PACKAGES if name.lower().startswith(each)), "")
    short = name.lower().removeprefix(package)
    if model := by_name.get(name.lower()) or by_name.get(short):
        return model
    known = [model.name for model in MODELS]
    if (package and package != "xgboost.") or short in _SQLFLOW_ONLY.split():
        near = closest(short, known, cutoff=0.8)
        hint = f"Did you mean {near}?" if near else f"Choose from: {listing(known, len(known))}."
        raise Error(f"SQLFlow's model {name} is not supported. {hint}")
    if not package and "." in name and all(part.isidentifier() for part in name.split(".")):
        return ModelType(name, name, OptionGroup, "A model of your own.", is_own=True)
    raise Error(f"There is no model {name}.{suggest(name, known)}")
