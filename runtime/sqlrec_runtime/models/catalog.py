"""The built-in models and their options. A model's options are its constructor's keywords."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sqlrec_runtime.errors import Error, suggest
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


class MLPOptions(OptionGroup):
    hidden_units: Units = option([256, 128], "The sizes of the hidden layers.")
    dropout: Rate = option(0.0, "The share of hidden units dropped in training.")
    batch_norm: bool = option(False, "Normalize after each hidden layer's activation.")
    activation_fn: Activation = option("relu", "The hidden layers' activation.")


class DeepFMOptions(MLPOptions):
    final_hidden_units: Units = option(
        [], "If set, the three parts are joined and pass through these layers, as in DeepRec."
    )


@dataclass(frozen=True)
class ModelType:
    name: str
    module: str
    options: type[OptionGroup]
    summary: str
    groups: tuple[str, ...] = (DEFAULT_GROUP, LINEAR_GROUP, DEEP_GROUP)


MODELS = [
    ModelType("DeepFM", "deepfm", DeepFMOptions, "A factorization machine beside a deep network."),
]

_UNAVAILABLE = (
    "LR FM WideDeep DCNv2 xDeepFM AutoInt FinalMLP DLRM DIN MMoE TwoTower DNNClassifier "
    "DNNRegressor LinearClassifier LinearRegressor DNNLinearCombinedClassifier "
    "DNNLinearCombinedRegressor BoostedTreesClassifier BoostedTreesRegressor"
)


def find_model(name: str) -> ModelType:
    for model in MODELS:
        if model.name.lower() == name.lower():
            return model
    known = [model.name for model in MODELS]
    if "." in name or name.lower() in _UNAVAILABLE.lower().split():
        raise Error(f"The model {name} is not supported in this release.{suggest('', known)}")
    raise Error(f"There is no model {name}.{suggest(name, known)}")
