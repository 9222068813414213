"""Decides which options a warm start inherits, and refuses the changes that it cannot make.

A *warm start* is a TO TRAIN with USING, which goes on training a stored version: its *base*.
*Typed* options are those that the statement itself gives.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sqlrec_runtime.errors import Error, with_article
from sqlrec_runtime.spec.columns import Categorical, Category, Feature, Label
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.reading import read_settings, resolved_options
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.search import read_space
from sqlrec_runtime.spec.options.shared import EmbeddingOptions

# A warm start does not inherit the options whose names start with these.
_NOT_INHERITED = ("train.", "validation.", "tune.", "model.weight_column")


@dataclass(frozen=True)
class WarmStartPolicy:
    """The default policy for warm starts. A family of models names its own subclass in its ModelType."""

    model_type: ModelType
    # The exceptions to _NOT_INHERITED. The inherited learning rates depend on train.average.
    also_inherited: ClassVar[tuple[str, ...]] = ("train.average",)

    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        """Whether a warm start must keep the value that this option has in `earlier`."""
        return False

    def overridden(self, option: str, typed: Mapping[str, Any]) -> bool:
        """Whether the `typed` options keep `option` from being inherited."""
        return False

    def check_change(
        self,
        before: TrainSettings,
        after: TrainSettings,
        pairs: list[tuple[Feature, Feature]],
        base: str,
    ) -> None:
        """Refuses any other change that the stored weights do not suit.

        `pairs` has each feature as it was and as it is now. `base` is the stored version's title.
        """

    def updates_once(
        self, settings: TrainSettings, earlier: Mapping[str, Any], validation_rows: int
    ) -> bool:
        """Whether a warm start trains for just one epoch, instead of stopping early."""
        return False


def warm_start_policy(model_type: ModelType) -> WarmStartPolicy:
    return (model_type.warm_start_policy or WarmStartPolicy)(model_type)


def inherited_options(
    base: ModelMetadata, model: ModelType, typed: Mapping[str, Any]
) -> dict[str, Any]:
    """The options of a warm start: those that it inherits from `base`, overridden by `typed`.

    Raises an Error if the statement changes the model's type, or an option that must stay.
    """
    _require_same_model(base, model)
    changed = {**typed, **read_space(typed)}
    policy = warm_start_policy(model)
    inherited = {
        name: value
        for name, value in base.options.items()
        if (name in policy.also_inherited or not name.startswith(_NOT_INHERITED))
        and not policy.overridden(name, changed)
    }
    for name in typed:
        if name.startswith("model.") and name.endswith("optimizer") and name in inherited:
            chosen = resolved_options(read_settings(model, {name: typed[name]}))[name]
            if chosen != inherited[name]:
                raise cannot_change(base.title, name, inherited[name], chosen)
    return inherited | dict(typed)


def check_inheritance(
    base: ModelMetadata, settings: TrainSettings, features: list[Feature], label: Label
) -> None:
    """Raises an Error if the model, a fixed option, the label or a feature differs from the base's.

    A feature's embedding.* options may differ, except those that fix its vocabulary's layout.
    """
    model = settings.model_type
    _require_same_model(base, model)
    before = read_settings(model, base.options)
    old = resolved_options(before)
    new = resolved_options(settings)
    policy = warm_start_policy(model)
    for name in dict.fromkeys([*new, *old]):
        is_label_option = name in ("model.n_classes", "model.label_vocabulary")
        if policy.is_fixed(name, old) and not is_label_option and old.get(name) != new.get(name):
            raise cannot_change(base.title, name, old.get(name), new.get(name))
    # The label's column may be renamed, but nothing else about the label may change.
    new_labels = [replace(part, column="") for part in label.parts]
    old_labels = [replace(part, column="") for part in base.labels]
    if new_labels != old_labels:
        raise Error(
            f"A warm start cannot change the task or the classes that {base.title} has for "
            f"{base.label.column}. Train without USING."
        )
    _check_features(base, before, settings, features)


def without_options(feature: Feature) -> Feature:
    return replace(feature, options={}) if isinstance(feature, Categorical) else feature


def _check_features(
    base: ModelMetadata, before: TrainSettings, settings: TrainSettings, features: list[Feature]
) -> None:
    if len(features) != len(base.features):
        changed = {each.column for each in features} ^ {each.column for each in base.features}
        if not changed:
            raise Error(f"A warm start cannot add or remove a feature of a column of {base.title}.")
        raise Error(f"A warm start cannot add or remove columns: {', '.join(sorted(changed))}.")
    for old, new in zip(base.features, features, strict=True):
        if without_options(old) != without_options(new):
            raise Error(f"In {base.title}, {old.column} is {old}. A warm start cannot change it.")
        if (
            isinstance(old, Categorical)
            and isinstance(new, Categorical)
            and isinstance(old.category, Category)
        ):
            _check_vocabulary(base, before.for_column(old), settings.for_column(new))
    pairs = list(zip(base.features, features, strict=True))
    warm_start_policy(settings.model_type).check_change(before, settings, pairs, base.title)


def _check_vocabulary(base: ModelMetadata, old: EmbeddingOptions, new: EmbeddingOptions) -> None:
    """Refuses to change the embedding options that fix the layout of a stored vocabulary."""
    sizes = ("bloom_capacity", "bloom_error") if old.admission == "bloom" else ()
    for name in ("admission", "fallback_buckets", "dynamic_dim", *sizes):
        if getattr(old, name) != getattr(new, name):
            raise cannot_change(
                base.title, f"embedding.{name}", getattr(old, name), getattr(new, name)
            )


def _require_same_model(base: ModelMetadata, model: ModelType) -> None:
    if base.type.lower() != model.name.lower():
        raise Error(
            f"{base.title} is {with_article(base.type)}, so {with_article(model.name)} "
            "cannot start from it."
        )


def cannot_change(base: str, name: str, old: Any, new: Any) -> OptionError:
    """The error for an option whose value differs from the one in the version `base`."""
    return OptionError(
        name,
        f"{name} is {old} in {base}, and a warm start cannot change it to {new}. "
        "Leave the option out, or train without USING.",
    )
