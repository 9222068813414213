"""Interprets a network's options: picks its optimizers, and fills in defaults that depend on the data.

`suited_to` sets the batch size, the learning rates and the embeddings' L2 penalty from the number
of training rows, unless the statement gave them.
"""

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

# The default L2 is a normal prior on embeddings, so it fades as rows grow: it is the prior's
# precision (1 / variance) divided by the number of rows.
_PRIOR_PRECISION = 20.0
_RETRIEVAL_PRIOR_PRECISION = 2.0  # One dot product must tell all items apart.
_MAX_DEFAULT_L2 = 0.1  # The cap on the default of embedding.l2
_MAX_DEFAULT_RATE = 0.01  # The cap on the default learning rates


class _Floors(NamedTuple):
    """The least values of the defaults, which apply when there are many rows."""

    prior: float  # The precision of the prior on embeddings
    rate: float  # The dense part's learning rate
    fields_rate: float  # The embeddings' learning rate, times the number of embedded columns


_PLAIN = _Floors(prior=_PRIOR_PRECISION, rate=0.001, fields_rate=0.03)
_AVERAGED = _Floors(prior=5.0, rate=0.004, fields_rate=0.12)  # With train.average


class NetworkSettings(TrainSettings):
    """The checked options of a network's training."""

    trains_online = True

    @property
    def network_type(self) -> NetworkType:
        return cast(NetworkType, self.model_type)

    @property
    def has_linear_optimizer(self) -> bool:
        return LINEAR_GROUP in self.network_type.parts

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer of the dense weights. If the model has two, it is the deep part's."""
        return self.group(Optimizer)

    @property
    def linear_optimizer(self) -> Optimizer:
        return self.group(Optimizer, "linear_" if self.has_linear_optimizer else "")

    def table_optimizer(self, feature: Categorical) -> Optimizer:
        """Returns the optimizer of a column's embeddings, with the column's own options applied."""
        options = self.for_column(feature)
        optimizer = self.optimizer
        if self.has_linear_optimizer and feature.group == LINEAR_GROUP:
            options = EmbeddingOptions(**feature.options)
            optimizer = self.linear_optimizer
        rate = options.learning_rate
        if options.optimizer not in (None, optimizer.name):
            optimizer = OPTIMIZERS[str(options.optimizer)]()
        # A column with its own optimizer does not inherit embedding.learning_rate, which was meant
        # for another one.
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
        if asked is not None:
            return asked
        return self.stops_early and self._can_average

    @property
    def _can_average(self) -> bool:
        return not (Shape.of(self.cluster).is_cluster or self.train.online_by)

    def check_family_options(self) -> None:
        if self.averages and not self._can_average:
            message = (
                "Clusters and online training keep their last weights, and cannot average them. "
                "Leave train.average out."
            )
            raise OptionError("train.average", message, in_value=False)

    @property
    def needs_new_process(self) -> bool:
        threads = self.train.intra_threads or self.train.inter_threads
        return super().needs_new_process or bool(threads)

    def suited_to(
        self, rows: int, features: list[Feature], earlier: Mapping[str, Any] | None = None
    ) -> TrainSettings:
        """Returns a copy with the defaults that suit this number of training rows.

        `earlier` has the stored options of the model that a warm start goes on from.
        """
        fields = sum(isinstance(each, Embedding) for each in features)
        retrieves = bool(self.network_type.sides)
        # Averaging smooths out the noise of a higher rate, and early stopping does part of L2's work.
        is_averaged = self.averages and not retrieves and not self.model_type.module
        floors = _AVERAGED if is_averaged else _PLAIN
        if retrieves:
            prior = _RETRIEVAL_PRIOR_PRECISION
        else:  # Above 10,000 rows, the prior weakens toward its floor.
            weakened = _PRIOR_PRECISION * math.sqrt(10_000 / rows)
            prior = min(max(weakened, floors.prior), _PRIOR_PRECISION)
        embedding = {"l2": min(prior / rows, _MAX_DEFAULT_L2)}
        optimizer = {}
        if "learning_rate" not in self.optimizer.model_fields_set:
            # Few rows give few steps, which need a higher rate.
            rate = min(max(0.1 / math.sqrt(rows), floors.rate), _MAX_DEFAULT_RATE)
            if self.optimizer.learning_rate == Optimizer().learning_rate:
                optimizer["learning_rate"] = rate
            if issubclass(OPTIMIZERS[self.embedding.optimizer or self.optimizer.name], Moments):
                # An embedding is updated seldom, so it needs a high rate. But every column adds to
                # the logit, so the columns share that rate.
                rate_per_field = floors.fields_rate / max(fields, 1)
                embedding["learning_rate"] = min(max(rate_per_field, rate), _MAX_DEFAULT_RATE)
        batch_size = _default_batch_size(rows)
        if earlier and not self.stops_early:
            # The stored rates and optimizer state suit the stored batch size. Smaller batches
            # would jolt the weights, and no validation would take that back.
            batch_size = max(batch_size, earlier.get("train.batch_size", 0))
        defaults: list[tuple[OptionGroup, Mapping[str, Any]]] = [
            (self.optimizer, optimizer),
            (self.embedding, embedding | self.embedding.model_dump(exclude_none=True)),
            (self.train, {"batch_size": self.train.batch_size or batch_size}),
            (self.group(StartOptions), {"average": self.averages}),
        ]
        filled = {id(group): group.model_copy(update=update) for group, update in defaults}
        groups = tuple((prefix, filled.get(id(group), group)) for prefix, group in self.groups)
        return replace(self, groups=groups)


class TowersSettings(NetworkSettings):
    """Also refuses the options that a two-tower model cannot follow."""

    def check_family_options(self) -> None:
        super().check_family_options()
        if self.loss is not None:
            message = f"{self.model_type.name} has a loss of its own. Leave model.loss out."
            raise OptionError("model.loss", message, in_value=False)
        if self.train.online_by and self.group(IndexOptions).index == "approximate":
            message = "Online training moves the items with each slice, and builds no index."
            raise OptionError("model.index", f"{message} Set model.index = exact.")


def _default_batch_size(rows: int) -> int:
    """Returns the power of two, from 8 to 2,048, that gives about 128 steps an epoch."""
    return 2 ** min(max(round(math.log2(rows / 128)), 3), 11)
