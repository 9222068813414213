"""What a network's options mean: its optimizers, its defaults, and what a warm start may change."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from sqlrec_runtime.families.network.model_type import NetworkType
from sqlrec_runtime.families.network.options import StartOptions
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.columns import (
    DEEP_GROUP,
    DEFAULT_GROUP,
    LINEAR_GROUP,
    Categorical,
    Embedding,
    Feature,
    Indicator,
    Label,
)
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.warm_start import cannot_change
from sqlrec_runtime.spec.options.declaration import OptionError, OptionGroup, names_in
from sqlrec_runtime.spec.options.ignored import OF_CLUSTERS
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS, Moments, Optimizer, for_tables
from sqlrec_runtime.spec.options.shared import EmbeddingOptions

# The default L2 is a normal prior on embeddings, so it fades as rows grow.
_PRIOR_PRECISION = 20.0
_RETRIEVAL_PRIOR_PRECISION = 2.0  # One dot product must tell all items apart.
_MAX_DEFAULT_L2 = 0.1
_ROWS_TO_STOP_BY, _BATCH_OF_MANY_ROWS = 50, 32
_MAY_CHANGE = (
    "model.dropout",
    "model.dnn_dropout",
    "model.loss",
    "model.weight_column",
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


class _Pace(NamedTuple):
    """What the defaults come down to on many rows."""

    prior: float
    rate: float
    fields_rate: float  # Of all fields' embeddings together


_PLAIN, _AVERAGED = _Pace(_PRIOR_PRECISION, 0.001, 0.03), _Pace(5.0, 0.004, 0.12)


class NetworkSettings(TrainSettings):
    embeds = True
    trains_online = True

    @property
    def network_type(self) -> NetworkType:
        return cast(NetworkType, self.model_type)

    @property
    def has_linear_optimizer(self) -> bool:
        return LINEAR_GROUP in self.network_type.parts

    @property
    def optimizer(self) -> Optimizer:
        """Of a model with two, the deep part's."""
        return self.group(Optimizer)

    @property
    def linear_optimizer(self) -> Optimizer:
        return self.group(Optimizer, "linear_" if self.has_linear_optimizer else "")

    def table_optimizer(self, feature: Categorical) -> Optimizer:
        options, optimizer = self.for_column(feature), self.optimizer
        if self.has_linear_optimizer and feature.group == LINEAR_GROUP:
            options, optimizer = EmbeddingOptions(**feature.options), self.linear_optimizer
        rate = options.learning_rate
        if options.optimizer not in (None, optimizer.name):
            optimizer = OPTIMIZERS[str(options.optimizer)]()
        # The shared rate suits another optimizer.
        if options.optimizer != self.embedding.optimizer:
            rate = feature.options.get("learning_rate")
        return for_tables(optimizer).model_copy(update={"learning_rate": rate} if rate else {})

    @property
    def stops_early(self) -> bool:
        is_bounded = self.train.epoch or self.train.max_steps or self.train.online_by
        return self.patience is not None or not is_bounded

    @property
    def start(self) -> str:
        return self.group(StartOptions).start

    @property
    def averages(self) -> bool:
        """Whether the weights that are measured and kept are a running average."""
        asked = self.group(StartOptions).average
        return self.stops_early and self._can_average if asked is None else asked

    @property
    def _can_average(self) -> bool:
        return not (Shape.of(self.cluster).is_cluster or self.train.online_by)

    def _check_combinations(self) -> None:
        super()._check_combinations()
        if self.averages and not self._can_average:
            message = "Clusters and online training keep their last weights. Leave this out."
            raise OptionError("train.average", message, in_value=False)

    @property
    def needs_new_process(self) -> bool:
        threads = self.train.intra_threads or self.train.inter_threads
        return super().needs_new_process or bool(threads)

    @property
    def _needs_validation(self) -> bool:
        asked = self.validation.group or self.cluster.num_evaluator
        return super()._needs_validation or bool(asked)

    def adapted(self, feature: Feature) -> list[Feature]:
        model = self.network_type
        if feature.group == DEFAULT_GROUP and DEFAULT_GROUP not in model.parts:
            parts = (replace(feature, group=group) for group in model.parts)
            return [each for part in parts for each in self.adapted(part)]
        if isinstance(feature, Indicator) and not model.reaches(feature.group, DEEP_GROUP):
            # A weight for each id is the same model, and its cost follows the batch.
            return [Embedding(feature.category, 1, options=feature.options, group=feature.group)]
        return [feature]

    def check_features(self, features: list[Feature], label: Label) -> None:
        from sqlrec_runtime.families.network.table_kinds import fixed_sizes, require_memory

        require_memory(fixed_sizes(features), self, label.outputs)

    def suited_to(
        self, rows: int, features: list[Feature], earlier: Mapping[str, Any] | None = None
    ) -> TrainSettings:
        fields = sum(isinstance(each, Embedding) for each in features)
        retrieves = bool(self.network_type.sides)
        # An average is spared the noise of long steps, and early stopping does part of L2's work.
        pace = (
            _AVERAGED if self.averages and not retrieves and not self.model_type.module else _PLAIN
        )
        prior = min(max(_PRIOR_PRECISION * math.sqrt(10_000 / rows), pace.prior), _PRIOR_PRECISION)
        prior = _RETRIEVAL_PRIOR_PRECISION if retrieves else prior
        embedding, optimizer = {"l2": min(prior / rows, _MAX_DEFAULT_L2)}, {}
        if "learning_rate" not in self.optimizer.model_fields_set:
            # Few rows give few steps, and those must be longer.
            rate = min(max(0.1 / math.sqrt(rows), pace.rate), 0.01)
            if self.optimizer.learning_rate == Optimizer().learning_rate:
                optimizer["learning_rate"] = rate
            if issubclass(OPTIMIZERS[self.embedding.optimizer or self.optimizer.name], Moments):
                # A row is updated seldom, so it needs long steps; but every field adds to the logit.
                embedding["learning_rate"] = min(max(pace.fields_rate / max(fields, 1), rate), 0.01)
        batch_size = _default_batch_size(rows)
        if earlier and not self.stops_early:
            # The stored rates and optimizer state suit that size. Smaller batches would jolt the
            # weights, and no validation would take that back.
            batch_size = max(batch_size, earlier.get("train.batch_size", 0))
        defaults: list[tuple[OptionGroup, Mapping[str, Any]]] = [
            (self.optimizer, optimizer),
            (self.embedding, embedding | self.embedding.model_dump(exclude_none=True)),
            (self.train, {"batch_size": self.train.batch_size or batch_size}),
            (self.group(StartOptions), {"average": self.averages}),
        ]
        filled = {id(group): group.model_copy(update=update) for group, update in defaults}
        return replace(
            self, groups=tuple((at, filled.get(id(each), each)) for at, each in self.groups)
        )

    def updates_once(self, earlier: Mapping[str, Any], validation_rows: int) -> bool:
        # Among so few rows, chance would choose weights that forget all that the base has seen.
        has_seen_many = earlier.get("train.batch_size", 0) >= _BATCH_OF_MANY_ROWS
        is_left_to_us = self.stops_early and self.patience is None and not self.space
        return validation_rows < _ROWS_TO_STOP_BY and has_seen_many and is_left_to_us

    def on_a_cluster(self) -> TrainSettings:
        return self.at({"train.average": False}) if self.averages else self

    def own_space(self) -> dict[str, Any]:
        model, known = self.model_type, names_in((at, type(each)) for at, each in self.groups)
        return {
            option: values
            for option, values in _SPACE.items()
            if (name := option.partition(".")[2]) in known and not model.why_ignored(name)
        } | dict(model.space)

    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        if option in _MAY_CHANGE or self.model_type.module:  # Its weights will show a misfit.
            return False
        return option.startswith("model.") or option == "embedding.dim"

    @classmethod
    def overridden(cls, option: str, typed: Mapping[str, Any]) -> bool:
        # What was set for the old choice does not hold for a new one.
        if option == "train.average":
            return any(name == "train.online_by" or OF_CLUSTERS.fullmatch(name) for name in typed)
        if option == "embedding.learning_rate":
            return bool({"optimizer.learning_rate", "dnn_optimizer.learning_rate"} & typed.keys())
        return option.startswith("loss.") and "model.loss" in typed

    def check_warm_start(
        self, before: TrainSettings, pairs: list[tuple[Feature, Feature]], base: str
    ) -> None:
        assert isinstance(before, NetworkSettings)
        if before._is_relative != self._is_relative:
            raise cannot_change(base, "model.loss", before.loss, self.loss)
        old, new = before.values(), self.values()
        for (prefix, was), (_, now) in zip(before.groups, self.groups, strict=True):
            if isinstance(was, Optimizer) and len(was.slots) != len(cast(Optimizer, now).slots):
                names = (prefix + each for each in ("momentum", "amsgrad", "centered"))
                name = next(each for each in names if old.get(each) != new.get(each))
                raise cannot_change(base, name, old[name], new[name])
        for first, second in pairs:
            if isinstance(first, Embedding) and isinstance(second, Embedding):
                used, asked = before.table_optimizer(first).name, self.table_optimizer(second).name
                if used != asked:
                    message = f"{base} trained the embeddings of {first.column} with {used}"
                    raise OptionError(
                        "embedding.optimizer", f"{message}, and its state does not suit {asked}."
                    )

    @property
    def _is_relative(self) -> bool:
        return self.loss is not None and LOSSES[self.loss].is_relative


class TowersSettings(NetworkSettings):
    @property
    def has_only_positives(self) -> bool:
        return True

    @property
    def refits(self) -> bool:
        """A saved model has learned from all events, as a model of events has."""
        return self.validation.refit is not False

    def dim_for(self, rows: int, fields: int) -> int:
        return self.embedding.dim

    def _check_combinations(self) -> None:
        super()._check_combinations()
        if self.loss is not None:
            message = f"{self.model_type.name} has a loss of its own."
            raise OptionError("model.loss", message, in_value=False)


def _default_batch_size(rows: int) -> int:
    """The power of two that gives about 128 steps an epoch."""
    return 2 ** min(max(round(math.log2(rows / 128)), 3), 11)
