"""Every model, by its name. Each family lists its own in `declaration.MODELS`."""

from importlib import import_module

from sqlrec_runtime.errors import Error, closest, listing, suggest
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options import refused_names

FAMILIES = [
    "sqlrec_runtime.families.network",
    "sqlrec_runtime.families.trees",
    "sqlrec_runtime.families.auto",
    "sqlrec_runtime.families.classical",
    "sqlrec_runtime.families.interactions",
    "sqlrec_runtime.families.blend",
]
_CUSTOM_MODELS = "sqlrec_runtime.families.network.declaration"
_SQLFLOW_PACKAGES = ("sqlflow_models.", "tf.estimator.", "xgboost.")


def all_models() -> list[ModelType]:
    return [model for name in FAMILIES for model in import_module(f"{name}.declaration").MODELS]


def find_model(name: str) -> ModelType:
    models = all_models()
    by_name = {name.lower(): model for model in models for name in (model.name, *model.aliases)}
    package = next((each for each in _SQLFLOW_PACKAGES if name.lower().startswith(each)), "")
    short = name.lower().removeprefix(package)
    if model := by_name.get(name.lower()) or by_name.get(short):
        return model
    known = [model.name for model in models]
    if (package and package != "xgboost.") or short in refused_names.MODELS:
        raise Error(f"SQLFlow's model {name} is not supported. {_instead_of(short, known)}")
    if "/" in name:
        raise Error(f"No Docker image is pulled. Name the model alone: {name.rpartition('/')[2]}.")
    if not package and "." in name and all(part.isidentifier() for part in name.split(".")):
        return import_module(_CUSTOM_MODELS).CustomModel.named(name)
    raise Error(f"There is no model {name}.{suggest(name, known)}")


def _instead_of(name: str, known: list[str]) -> str:
    if name in refused_names.MODELS:
        return refused_names.MODELS[name]
    if near := closest(name, known, cutoff=0.8):
        return f"Did you mean {near}?"
    own = "A model of your own needs a package of another name."
    return f"{own} Or choose from: {listing(known, len(known))}."
