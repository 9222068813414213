"""How a network treats its columns, validation, a search and a warm start."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from sqlrec_runtime.families.network.settings import NetworkSettings
from sqlrec_runtime.spec.columns import (
    DEEP_GROUP,
    DEFAULT_GROUP,
    Embedding,
    Feature,
    Indicator,
    Label,
)
from sqlrec_runtime.spec.models.column_policy import ColumnPolicy
from sqlrec_runtime.spec.models.reading import resolved_options
from sqlrec_runtime.spec.models.search_policy import SearchPolicy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.validation_policy import ValidationPolicy
from sqlrec_runtime.spec.models.warm_start import WarmStartPolicy, cannot_change
from sqlrec_runtime.spec.options.declaration import OptionError, names_in
from sqlrec_runtime.spec.options.ignored import OF_CLUSTERS
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.optimizers import Optimizer

_ROWS_TO_STOP_BY = 50
_BATCH_OF_MANY_ROWS = 32
_MAY_CHANGE = (
    "model.dropout",
    "model.dnn_dropout",
    "model.loss",
    "model.weight_column",
    "model.index",
    "model.repeat",
    "model.goal",
    "model.undo",
    "model.dislike",
)
_UNITS = [[64], [256, 128], [400, 400, 400]]
_SPACE = {
    "range.optimizer.learning_rate": [0.0003, 0.03],
    "range.dnn_optimizer.learning_rate": [0.0003, 0.03],
    "range.embedding.l2": [1e-6, 0.1],
    "choice.embedding.dim": [8, 16, 32],
    "range.model.dropout": [0, 0.5],
    "range.model.dnn_dropout": [0, 0.5],
    "choice.model.hidden_units": _UNITS,
    "choice.model.dnn_hidden_units": _UNITS,
}


class NetworkColumnPolicy(ColumnPolicy):
    settings: NetworkSettings

    embeds = True

    def adapted(self, feature: Feature) -> list[Feature]:
        model = self.settings.network_type
        if feature.group == DEFAULT_GROUP and DEFAULT_GROUP not in model.parts:
            parts = (replace(feature, group=group) for group in model.parts)
            return [each for part in parts for each in self.adapted(part)]
        if isinstance(feature, Indicator) and not model.reaches(feature.group, DEEP_GROUP):
            # A weight for each id is the same model, and its cost follows the batch.
            return [Embedding(feature.category, 1, options=feature.options, group=feature.group)]
        return [feature]

    def check_features(self, features: list[Feature], label: Label) -> None:
        # Checking a statement must not load NumPy and Arrow, which this imports.
        from sqlrec_runtime.families.network.table_kinds import fixed_sizes, require_memory

        require_memory(fixed_sizes(features), self.settings, label.outputs)


class NetworkValidationPolicy(ValidationPolicy):
    @property
    def is_needed(self) -> bool:
        asked = self.settings.validation.group or self.settings.cluster.num_evaluator
        return super().is_needed or bool(asked)


class NetworkSearchPolicy(SearchPolicy):
    def own_space(self) -> dict[str, Any]:
        model = self.settings.model_type
        known = names_in((at, type(each)) for at, each in self.settings.groups)
        return {
            option: values
            for option, values in _SPACE.items()
            if (name := option.partition(".")[2]) in known and not model.why_ignored(name)
        } | dict(model.space)


class NetworkWarmStartPolicy(WarmStartPolicy):
    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        if option in _MAY_CHANGE or self.model_type.module:  # Its weights will show a misfit.
            return False
        return option.startswith("model.") or option == "embedding.dim"

    def overridden(self, option: str, typed: Mapping[str, Any]) -> bool:
        # What was set for the old choice does not hold for a new one.
        if option == "train.average":
            return any(name == "train.online_by" or OF_CLUSTERS.fullmatch(name) for name in typed)
        if option == "embedding.learning_rate":
            return bool({"optimizer.learning_rate", "dnn_optimizer.learning_rate"} & typed.keys())
        return option.startswith("loss.") and "model.loss" in typed

    def check_change(
        self,
        before: TrainSettings,
        after: TrainSettings,
        pairs: list[tuple[Feature, Feature]],
        base: str,
    ) -> None:
        assert isinstance(before, NetworkSettings) and isinstance(after, NetworkSettings)
        if _has_relative_loss(before) != _has_relative_loss(after):
            raise cannot_change(base, "model.loss", before.loss, after.loss)
        old = resolved_options(before)
        new = resolved_options(after)
        for (prefix, was), (_, now) in zip(before.groups, after.groups, strict=True):
            if isinstance(was, Optimizer) and len(was.slots) != len(cast(Optimizer, now).slots):
                names = (prefix + each for each in ("momentum", "amsgrad", "centered"))
                name = next(each for each in names if old.get(each) != new.get(each))
                raise cannot_change(base, name, old[name], new[name])
        for first, second in pairs:
            if isinstance(first, Embedding) and isinstance(second, Embedding):
                used = before.table_optimizer(first).name
                asked = after.table_optimizer(second).name
                if used != asked:
                    message = f"{base} trained the embeddings of {first.column} with {used}"
                    raise OptionError(
                        "embedding.optimizer", f"{message}, and its state does not suit {asked}."
                    )

    def updates_once(
        self, settings: TrainSettings, earlier: Mapping[str, Any], validation_rows: int
    ) -> bool:
        # Among so few rows, chance would choose weights that forget all that the base has seen.
        has_seen_many = earlier.get("train.batch_size", 0) >= _BATCH_OF_MANY_ROWS
        is_left_to_us = settings.stops_early and settings.patience is None and not settings.space
        return validation_rows < _ROWS_TO_STOP_BY and has_seen_many and is_left_to_us


class TowersColumnPolicy(NetworkColumnPolicy):
    @property
    def has_only_positives(self) -> bool:
        return True

    def dim_for(self, rows: int, fields: int) -> int:
        return self.settings.embedding.dim


class TowersValidationPolicy(NetworkValidationPolicy):
    @property
    def refits(self) -> bool:
        """A saved model has learned from all events, as a model of events has."""
        return self.settings.validation.refit is not False


def _has_relative_loss(settings: TrainSettings) -> bool:
    return settings.loss is not None and LOSSES[settings.loss].is_relative
