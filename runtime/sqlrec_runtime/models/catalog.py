"""The built-in models and their options. A model's options are its constructor's keywords."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.models.tree_options import BoostedTreesOptions, XGBoostOptions
from sqlrec_runtime.spec.columns import DEEP_GROUP, DEFAULT_GROUP, LINEAR_GROUP
from sqlrec_runtime.spec.declaration import Listed, Numeric, OptionGroup, Rate, option

Units = Annotated[
    list[Annotated[int, Field(ge=1, le=65_536), Numeric]], Field(max_length=64), Listed
]
Activation = Annotated[
    Literal["relu", "gelu", "silu", "swish", "elu", "selu", "leaky_relu", "tanh", "sigmoid"],
    # SQLFlow scripts write tf.nn.relu.
    BeforeValidator(lambda name: str(name).lower().rpartition(".")[2]),
]
Purpose = Literal["classifier", "regressor"]


class MLPOptions(OptionGroup):
    hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")
    activation_fn: Activation = option("relu", "The hidden layers' activation.")


class DeepFMOptions(MLPOptions):
    final_hidden_units: Units = option(
        [], "If set, the three parts are joined and pass through these layers, as in DeepRec."
    )


class CombinedOptions(OptionGroup):
    dnn_hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dnn_dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    dnn_activation_fn: Activation = option("relu", "The hidden layers' activation.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")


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
        "DeepFM", "deepfm.DeepFM", DeepFMOptions, "A factorization machine beside a deep network."
    ),
    *_pair("DNN", "premade.DNN", MLPOptions, "A deep network.", groups=(DEFAULT_GROUP, DEEP_GROUP)),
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
        CombinedOptions,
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

_UNAVAILABLE = "LR FM WideDeep DCNv2 xDeepFM AutoInt FinalMLP DLRM DIN MMoE TwoTower"
_SQLFLOW_ONLY = "kmeans randomforests dnnestimator linearestimator dnnlinearcombinedestimator"
_SQLFLOW_PACKAGES = ("sqlflow_models.", "tf.estimator.", "xgboost.")


def find_model(name: str) -> ModelType:
    by_name = {model.name.lower(): model for model in MODELS}
    package = next((each for each in _SQLFLOW_PACKAGES if name.lower().startswith(each)), "")
    short = name.lower().removeprefix(package)
    if model := by_name.get(name.lower()) or by_name.get(short):
        return model
    known = [model.name for model in MODELS]
    if short in _UNAVAILABLE.lower().split():
        raise Error(f"The model {name} is not supported in this release.{suggest('', known)}")
    if (package and package != "xgboost.") or short in _SQLFLOW_ONLY.split():
        raise Error(f"SQLFlow's model {name} is not supported.{suggest(short, known)}")
    if not package and "." in name and all(part.isidentifier() for part in name.split(".")):
        return ModelType(name, name, OptionGroup, "A model of your own.", is_own=True)
    raise Error(f"There is no model {name}.{suggest(name, known)}")
