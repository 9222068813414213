"""What a warm start inherits, and what it may not change."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.catalog import ModelType, find_model
from sqlrec_runtime.spec.columns import Categorical, Category, Embedding, Feature, Label
from sqlrec_runtime.spec.declaration import OptionError
from sqlrec_runtime.spec.losses import LOSSES
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.optimizers import Optimizer
from sqlrec_runtime.spec.options import EmbeddingOptions
from sqlrec_runtime.spec.settings import TrainSettings

_NOT_INHERITED = (
    "train.",
    "validation.",
    "model.weight_column",
    "early_stopping_rounds",
    "eval_metric",
)
_MAY_CHANGE = ("model.dropout", "model.dnn_dropout", "model.loss", "model.weight_column")
_FIXED_IN_TREES = ("objective", "booster", "num_class")


def inherit_options(
    base: ModelMetadata, model: ModelType, typed: Mapping[str, Any]
) -> dict[str, Any]:
    _require_same_model(base, model)
    inherited = {k: v for k, v in base.options.items() if not k.startswith(_NOT_INHERITED)}
    # What was set for the old choice does not hold for a new one.
    if {"optimizer.learning_rate", "dnn_optimizer.learning_rate"} & typed.keys():
        inherited.pop("embedding.learning_rate", None)
    if "model.loss" in typed:
        inherited = {k: v for k, v in inherited.items() if not k.startswith("loss.")}
    for name in typed:
        if name.startswith("model.") and name.endswith("optimizer"):
            chosen = TrainSettings.read(model, {name: typed[name]}).values()[name]
            if chosen != inherited[name]:
                raise _changed(base, name, inherited[name], chosen)
    if model.trees:
        from sqlrec_runtime.families.trees.options import XGBOOST_ALIASES

        given = {XGBOOST_ALIASES.get(name, name) for name in typed}
        inherited = {k: v for k, v in inherited.items() if XGBOOST_ALIASES.get(k, k) not in given}
    return inherited | dict(typed)


def check_inheritance(
    base: ModelMetadata, settings: TrainSettings, features: list[Feature], label: Label
) -> None:
    model = settings.model_type
    _require_same_model(base, model)
    before = TrainSettings.read(model, base.options)
    old, new = before.values(), settings.values()
    for name in dict.fromkeys([*new, *old]):
        is_fixed = name in _FIXED_IN_TREES and name in old
        if not model.trees and name not in _MAY_CHANGE and not model.is_own:
            is_fixed = name.startswith("model.") or name == "embedding.dim"
        is_label_option = name in ("model.n_classes", "model.label_vocabulary")
        if is_fixed and not is_label_option and old.get(name) != new.get(name):
            raise _changed(base, name, old.get(name), new.get(name))
    if _is_relative(before) != _is_relative(settings):
        raise _changed(base, "model.loss", before.loss, settings.loss)
    for (prefix, was), (_, now) in zip(before.groups, settings.groups, strict=True):
        if (
            isinstance(was, Optimizer)
            and isinstance(now, Optimizer)
            and len(was.slots) != len(now.slots)
        ):
            name = next(
                k
                for k in ("momentum", "amsgrad", "centered")
                if old.get(prefix + k) != new.get(prefix + k)
            )
            raise _changed(base, prefix + name, old[prefix + name], new[prefix + name])
    if [replace(each, column="") for each in label.parts] != [
        replace(each, column="") for each in base.labels
    ]:
        raise Error(
            f"{_named(base)} predicts {base.label.column}, and a warm start cannot change that."
        )
    _check_features(base, before, settings, features)


def without_options(feature: Feature) -> Feature:
    return replace(feature, options={}) if isinstance(feature, Categorical) else feature


def _check_features(
    base: ModelMetadata, before: TrainSettings, settings: TrainSettings, features: list[Feature]
) -> None:
    if len(features) != len(base.features):
        changed = {each.column for each in features} ^ {each.column for each in base.features}
        raise Error(f"A warm start cannot add or remove columns: {', '.join(sorted(changed))}.")
    for old, new in zip(base.features, features, strict=True):
        if without_options(old) != without_options(new):
            raise Error(f"In {_named(base)}, {old.column} is {old}. A warm start cannot change it.")
        if (
            isinstance(old, Categorical)
            and isinstance(new, Categorical)
            and isinstance(old.category, Category)
        ):
            _check_vocabulary(base, before.for_column(old), settings.for_column(new))
        if isinstance(old, Embedding) and isinstance(new, Embedding):
            was, now = before.table_optimizer(old).name, settings.table_optimizer(new).name
            if was != now:
                message = f"{_named(base)} trained the embeddings of {old.column} with {was}"
                raise OptionError(
                    "embedding.optimizer", f"{message}, and its state does not suit {now}."
                )


def _check_vocabulary(base: ModelMetadata, was: EmbeddingOptions, now: EmbeddingOptions) -> None:
    sizes = ("bloom_capacity", "bloom_error") if was.admission == "bloom" else ()
    for name in ("admission", "fallback_buckets", "dynamic_dim", *sizes):
        if getattr(was, name) != getattr(now, name):
            raise _changed(base, f"embedding.{name}", getattr(was, name), getattr(now, name))


def _require_same_model(base: ModelMetadata, model: ModelType) -> None:
    if find_model(base.type).name.lower() != model.name.lower():
        raise Error(f"{_named(base)} is a {base.type}, so a {model.name} cannot start from it.")


def _is_relative(settings: TrainSettings) -> bool:
    return settings.loss is not None and LOSSES[settings.loss].is_relative


def _changed(base: ModelMetadata, name: str, old: Any, new: Any) -> OptionError:
    return OptionError(
        name,
        f"{name} is {old} in {_named(base)}, and a warm start cannot change it to {new}. "
        "Leave the option out, or train without USING.",
    )


def _named(base: ModelMetadata) -> str:
    return f"{base.name}@{base.version}"
