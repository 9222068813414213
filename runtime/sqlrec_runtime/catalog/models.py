"""Finds a model's type by its name."""

from sqlrec_runtime.catalog.table import TABLE
from sqlrec_runtime.errors import Error, closest, listing, suggest
from sqlrec_runtime.families.network.declaration import CustomModel
from sqlrec_runtime.spec.models.names import is_import_path, sqlflow_package
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options import refused_names


def all_models() -> list[ModelType]:
    return [model for entry in TABLE for model in entry.models]


def find_model(name: str) -> ModelType:
    """Returns the model type that a name or an alias stands for, ignoring case.

    The name may start with one of SQLFlow's packages. An import path names a user's own network.

    Raises an Error if the name is unknown or not supported.
    """
    models = all_models()
    by_name = {name.lower(): model for model in models for name in (model.name, *model.aliases)}
    package = sqlflow_package(name)
    short = name.lower().removeprefix(package)
    model = by_name.get(name.lower()) or by_name.get(short)
    if model:
        return model
    known = [model.name for model in models]
    # sqlrec's own models have names that start with xgboost., so an unknown one may be misspelled.
    if (package and package != "xgboost.") or short in refused_names.MODELS:
        raise Error(f"SQLFlow's model {name} is not supported. {_instead_of(short, known)}")
    if "/" in name:
        raise Error(
            f"sqlrec pulls no Docker images. Name the model alone: {name.rpartition('/')[2]}."
        )
    if is_import_path(name):
        return CustomModel.named(name)
    raise Error(f"There is no model {name}.{suggest(name, known)}")


def _instead_of(name: str, known: list[str]) -> str:
    """Returns advice on what to use in place of a SQLFlow model that is not supported."""
    if name in refused_names.MODELS:
        return refused_names.MODELS[name]
    if near := closest(name, known, cutoff=0.8):
        return f"Did you mean {near}?"
    advice = "A model of your own needs a package of another name."
    return f"{advice} Or choose from: {listing(known, len(known))}."
