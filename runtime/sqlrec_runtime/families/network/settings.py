"""What a network's options mean: its optimizers, and the defaults that depend on the data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

from sqlrec_runtime.families.network.model_type import NetworkType
from sqlrec_runtime.families.network.options import StartOptions
from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.columns import LINEAR_GROUP, Categorical, Embedding, Feature
from sqlrec_runtime.spec.lists.event_options import IndexOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.declaration import OptionError, OptionGroup
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS, Moments, Optimizer, for_tables
from sqlrec_runtime.spec.options.shared import EmbeddingOptions

# The default L2 is a normal prior on embeddings, so it fades as rows grow.
_PRIOR_PRECISION = 20.0
_RETRIEVAL_PRIOR_PRECISION = 2.0  # One dot product must tell all items apart.
_MAX_DEFAULT_L2 = 0.1


class _Pace(NamedTuple):
    """What the defaults come down to on many rows."""

    prior: float
    rate: float
    fields_rate: float  # Of all fields' embeddings together


_PLAIN = _Pace(_PRIOR_PRECISION, 0.001, 0.03)
_AVERAGED = _Pace(5.0, 0.004, 0.12)


class NetworkSettings(TrainSettings):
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
        options = self.for_column(feature)
        optimizer = self.optimizer
        if self.has_linear_optimizer and feature.group == LINEAR_GROUP:
            options = EmbeddingOptions(**feature.options)
            optimizer = self.linear_optimizer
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

    def check_family_options(self) -> None:
        if self.averages and not self._can_average:
            message = "Clusters and online training keep their last weights. Leave this out."
            raise OptionError("train.average", message, in_value=False)

    @property
    def needs_new_process(self) -> bool:
        threads = self.train.intra_threads or self.train.inter_threads
        return super().needs_new_process or bool(threads)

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
        embedding = {"l2": min(prior / rows, _MAX_DEFAULT_L2)}
        optimizer = {}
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


class TowersSettings(NetworkSettings):
    def check_family_options(self) -> None:
        super().check_family_options()
        if self.loss is not None:
            message = f"{self.model_type.name} has a loss of its own."
            raise OptionError("model.loss", message, in_value=False)
        if self.train.online_by and self.group(IndexOptions).index == "approximate":
            message = "Online training moves the items with each slice, and builds no index."
            raise OptionError("model.index", f"{message} Set model.index = exact.")


def _default_batch_size(rows: int) -> int:
    """The power of two that gives about 128 steps an epoch."""
    return 2 ** min(max(round(math.log2(rows / 128)), 3), 11)
