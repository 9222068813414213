"""The policies of networks: how they treat their columns, validation, a search and a warm start.

The base classes in spec/models/ say when each method is asked. A warm start (TO TRAIN … USING) goes
on from a stored model, which is called its base.
"""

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
from sqlrec_runtime.spec.options.ignored import CLUSTER_ONLY_OPTIONS
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.optimizers import Optimizer

_ROWS_TO_STOP_BY = 50  # Fewer validation rows are too few for early stopping.
# A base with at least this batch size has seen many rows, since the default grows with the rows.
_BATCH_OF_MANY_ROWS = 32
# The model.* options that a warm start may change, since no weight's shape depends on them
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
_UNITS = [[64], [256, 128], [400, 400, 400]]  # The hidden layers that a search tries
# The default search space. Each network takes those of these options that it has.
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
        """Returns the features that the model uses in place of this one."""
        model = self.settings.network_type
        if feature.group == DEFAULT_GROUP and DEFAULT_GROUP not in model.parts:
            copies = (replace(feature, group=group) for group in model.parts)
            return [adapted for copy in copies for adapted in self.adapted(copy)]
        if isinstance(feature, Indicator) and not model.reaches(feature.group, DEEP_GROUP):
            # In a linear part, one weight for each id in a table is the same model as a multi-hot
            # input. Its cost grows with the batch, and not with the number of ids.
            return [
                Embedding(feature.category, dim=1, options=feature.options, group=feature.group)
            ]
        return [feature]

    def check_features(self, features: list[Feature], label: Label) -> None:
        """Refuses tables that are known to be too large before any row is read."""
        # Checking a statement must not load NumPy and Arrow, which this imports.
        from sqlrec_runtime.families.network.table_kinds import fixed_sizes, require_memory

        require_memory(fixed_sizes(features), self.settings, label.outputs)


class NetworkValidationPolicy(ValidationPolicy):
    @property
    def is_needed(self) -> bool:
        """Whether anything depends on held-out rows. Here validation.group and an evaluator do too."""
        asked = self.settings.validation.group or self.settings.cluster.num_evaluator
        return super().is_needed or bool(asked)


class NetworkSearchPolicy(SearchPolicy):
    def own_space(self) -> dict[str, Any]:
        model = self.settings.model_type
        known = names_in((prefix, type(group)) for prefix, group in self.settings.groups)
        space = {}
        for option, values in _SPACE.items():
            name = option.partition(".")[2]  # Without "range." or "choice."
            if name in known and not model.why_ignored(name):
                space[option] = values
        return space | dict(model.space)


class NetworkWarmStartPolicy(WarmStartPolicy):
    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        # The options of a user's own model are unknown here. Loading its weights will show a misfit.
        if option in _MAY_CHANGE or self.model_type.module:
            return False
        return option.startswith("model.") or option == "embedding.dim"

    def overridden(self, option: str, typed: Mapping[str, Any]) -> bool:
        """Whether the base's value of `option` is dropped, because a new option outdates it.

        `typed` has the options that the new statement sets itself.
        """
        if option == "train.average":
            return any(
                name == "train.online_by" or CLUSTER_ONLY_OPTIONS.fullmatch(name) for name in typed
            )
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
        """Refuses a change of loss or optimizer that the base's stored state cannot go on with."""
        assert isinstance(before, NetworkSettings) and isinstance(after, NetworkSettings)
        if _has_relative_loss(before) != _has_relative_loss(after):
            raise cannot_change(base, "model.loss", before.loss, after.loss)
        old = resolved_options(before)
        new = resolved_options(after)
        for (prefix, old_group), (_, new_group) in zip(before.groups, after.groups, strict=True):
            if not isinstance(old_group, Optimizer):
                continue
            # These three options each give an optimizer another slot of state for each weight.
            if len(old_group.slots) != len(cast(Optimizer, new_group).slots):
                names = (prefix + each for each in ("momentum", "amsgrad", "centered"))
                name = next(each for each in names if old.get(each) != new.get(each))
                raise cannot_change(base, name, old[name], new[name])
        for old_feature, new_feature in pairs:
            if isinstance(old_feature, Embedding) and isinstance(new_feature, Embedding):
                used = before.table_optimizer(old_feature).name
                asked = after.table_optimizer(new_feature).name
                if used != asked:
                    raise OptionError(
                        "embedding.optimizer",
                        f"{base} trained the embeddings of {old_feature.column} with {used}, and its "
                        f"state does not suit {asked}. Keep {used}, or train without USING.",
                    )

    def updates_once(
        self, settings: TrainSettings, earlier: Mapping[str, Any], validation_rows: int
    ) -> bool:
        """Whether a warm start on very few rows skips the default early stopping."""
        # So few validation rows could favour, by chance, weights that forget what the base learned.
        has_seen_many = earlier.get("train.batch_size", 0) >= _BATCH_OF_MANY_ROWS
        stops_by_default = settings.stops_early and settings.patience is None and not settings.space
        return validation_rows < _ROWS_TO_STOP_BY and has_seen_many and stops_by_default


class TowersColumnPolicy(NetworkColumnPolicy):
    @property
    def has_only_positives(self) -> bool:
        return True

    def dim_for(self, rows: int, fields: int) -> int:
        return self.settings.embedding.dim


class TowersValidationPolicy(NetworkValidationPolicy):
    @property
    def refits(self) -> bool:
        """Two towers are fitted again on all events by default, as other models of events are."""
        return self.settings.validation.refit is not False


def _has_relative_loss(settings: TrainSettings) -> bool:
    return settings.loss is not None and LOSSES[settings.loss].is_relative
