"""A statement's options, checked as a whole and sorted into their groups."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlrec_runtime.spec import options as declared
from sqlrec_runtime.spec.catalog import ModelType
from sqlrec_runtime.spec.columns import LINEAR_GROUP, Categorical
from sqlrec_runtime.spec.declaration import OptionError, OptionGroup, names_in, read_group
from sqlrec_runtime.spec.groups import Group, check_column_options, check_names, train_groups
from sqlrec_runtime.spec.ignored_options import moot_options
from sqlrec_runtime.spec.optimizers import OPTIMIZERS, Moments, Optimizer, for_tables
from sqlrec_runtime.spec.options import EmbeddingOptions

# The default L2 is a normal prior on embeddings, so it fades as rows grow.
_PRIOR_PRECISION = 20.0
_RETRIEVAL_PRIOR_PRECISION = 2.0  # One dot product must tell all items apart.
_MAX_DEFAULT_L2 = 0.1
_LARGEST_COUNTER = 255


@dataclass(frozen=True)
class TrainSettings:
    model_type: ModelType
    groups: tuple[tuple[str, OptionGroup], ...]  # Each with its prefix
    keywords: dict[str, Any]  # For the model's constructor, or XGBoost

    @classmethod
    def read(cls, model_type: ModelType, values: Mapping[str, Any]) -> "TrainSettings":
        values = dict(model_type.defaults) | dict(values)
        declared_groups = train_groups(model_type, values)
        known = {*names_in(declared_groups), *moot_options(values, model_type)}
        keywords = {
            name.removeprefix("model."): value
            for name, value in values.items()
            if model_type.is_own and name.startswith("model.") and name not in known
        }
        known |= {f"model.{name}" for name in keywords}
        check_names(
            (name for name in values if name not in known), declared_groups, model_type.name
        )
        groups = tuple(
            (prefix, read_group(each, prefix, values)) for prefix, each in declared_groups
        )
        settings = cls(model_type, groups, groups[0][1].model_dump(exclude_none=True) | keywords)
        settings._check_combinations()
        return settings

    def group(self, kind: type[Group], prefix: str = "") -> Group:
        """A group that the model lacks has its defaults."""
        found = (
            each for at, each in self.groups if isinstance(each, kind) and at.startswith(prefix)
        )
        return next(found, None) or kind()

    @property
    def task(self) -> declared.TaskOptions:
        return self.group(declared.TaskOptions)

    @property
    def train(self) -> declared.TrainOptions:
        return self.group(declared.TrainOptions)

    @property
    def cluster(self) -> declared.ClusterOptions:
        return self.group(declared.ClusterOptions)

    @property
    def validation(self) -> declared.ValidationOptions:
        return self.group(declared.ValidationOptions)

    @property
    def embedding(self) -> EmbeddingOptions:
        admission = self.group(declared.AdmissionOptions)
        if isinstance(admission, EmbeddingOptions):
            return admission
        return EmbeddingOptions(**admission.model_dump())

    @property
    def optimizer(self) -> Optimizer:
        """Of a model with two, the deep part's."""
        return self.group(Optimizer)

    @property
    def linear_optimizer(self) -> Optimizer:
        return self.group(Optimizer, "linear_" if self.model_type.is_combined else "")

    @property
    def loss(self) -> str | None:
        return self.group(declared.LossChoice).loss

    @property
    def weight_column(self) -> str | None:
        return self.train.weight or self.task.weight_column

    @property
    def patience(self) -> int | None:
        return self.train.patience or self.keywords.get("early_stopping_rounds")

    @property
    def stops_early(self) -> bool:
        unbounded = not (self.train.epoch or self.train.max_steps or self.train.online_by)
        return self.patience is not None or (unbounded and not self.model_type.trees)

    @property
    def validates(self) -> bool:
        return self._needs_validation or bool(self.validation.split)

    @property
    def _needs_validation(self) -> bool:
        others = {"split", "group"} if self.model_type.trees else {"split"}
        asked = self.validation.model_dump(exclude_defaults=True, exclude=others)
        return self.stops_early or bool(asked or self.cluster.num_evaluator)

    def _check_combinations(self) -> None:
        validation = self.validation
        self._check_online()
        for name in ("split", "by"):
            if validation.select is not None and getattr(validation, name) is not None:
                message = f"Give validation.select or validation.{name}, not both."
                raise OptionError(f"validation.{name}", message, in_value=False)
        if validation.split == 0 and self._needs_validation:
            raise OptionError(
                "validation.split",
                "validation.split = 0 leaves no rows for early stopping or validation. "
                "Set train.epoch, and leave out train.patience and other validation options.",
            )
        if self.train.weight and self.task.weight_column not in (None, self.train.weight):
            message = "Give train.weight or model.weight_column, not both."
            raise OptionError("model.weight_column", message, in_value=False)
        for prefix, group in self.groups:
            if isinstance(group, Optimizer) and group.clipnorm and group.clipvalue:
                message = f"Give {prefix}clipnorm or {prefix}clipvalue, not both."
                raise OptionError(f"{prefix}clipnorm", message, in_value=False)

    def _check_online(self) -> None:
        if self.train.online_by is None:
            if self.train.save_model_every:
                message = "train.save_model_every counts slices, so it needs train.online_by."
                raise OptionError("train.save_model_every", message, in_value=False)
            return
        if self.model_type.trees:
            raise OptionError("train.online_by", "Tree models cannot train online.", in_value=False)
        if (self.cluster.num_workers or 1) > 1 or self.cluster.num_ps or self.cluster.num_evaluator:
            message = "Online training runs in one process. On a cluster, warm-start each slice with USING."
            raise OptionError("train.online_by", message, in_value=False)
        asked = self.validation.model_dump(exclude_defaults=True, exclude={"metrics", "group"})
        for name in [
            *(f"validation.{each}" for each in asked),
            *["train.patience"] * bool(self.patience),
        ]:
            message = f"Online, each slice is scored before it is trained on. Leave {name} out."
            raise OptionError(name, message, in_value=False)

    def suited_to(self, rows: int, fields: int) -> "TrainSettings":
        """With the defaults that depend on the data filled in."""
        if self.model_type.trees:
            return self
        prior = _RETRIEVAL_PRIOR_PRECISION if self.model_type.retrieves else _PRIOR_PRECISION
        embedding, optimizer = {"l2": min(prior / rows, _MAX_DEFAULT_L2)}, {}
        if "learning_rate" not in self.optimizer.model_fields_set:
            # Few rows give few steps, and those must be longer.
            rate = min(max(0.1 / math.sqrt(rows), 0.001), 0.01)
            if self.optimizer.learning_rate == Optimizer().learning_rate:
                optimizer["learning_rate"] = rate
            if issubclass(OPTIMIZERS[self.embedding.optimizer or self.optimizer.name], Moments):
                # A row is updated seldom, so it needs long steps; but every field adds to the logit.
                embedding["learning_rate"] = min(max(0.03 / max(fields, 1), rate), 0.01)
        defaults: list[tuple[OptionGroup, Mapping[str, Any]]] = [
            (self.optimizer, optimizer),
            (self.embedding, embedding | self.embedding.model_dump(exclude_none=True)),
            (self.train, {"batch_size": self.train.batch_size or _default_batch_size(rows)}),
        ]
        filled = {id(group): group.model_copy(update=update) for group, update in defaults}
        return replace(
            self, groups=tuple((at, filled.get(id(each), each)) for at, each in self.groups)
        )

    def for_column(self, feature: Categorical) -> EmbeddingOptions:
        options = self.embedding
        if feature.options:
            options = options.model_copy(update=check_column_options(feature.options))
        if options.admission == "bloom" and options.min_count > _LARGEST_COUNTER:
            message = f"A Bloom filter counts up to {_LARGEST_COUNTER}. Lower min_count."
            raise OptionError("embedding.min_count", message)
        return options

    def table_optimizer(self, feature: Categorical) -> Optimizer:
        options, optimizer = self.for_column(feature), self.optimizer
        if self.model_type.is_combined and feature.group == LINEAR_GROUP:
            options, optimizer = EmbeddingOptions(**feature.options), self.linear_optimizer
        rate = options.learning_rate
        if options.optimizer not in (None, optimizer.name):
            optimizer = OPTIMIZERS[str(options.optimizer)]()
        if (
            options.optimizer != self.embedding.optimizer
        ):  # The shared rate suits another optimizer.
            rate = feature.options.get("learning_rate")
        return for_tables(optimizer).model_copy(update={"learning_rate": rate} if rate else {})

    def values(self) -> dict[str, Any]:
        """Every option that has a value, defaults included, since defaults may change."""
        values = {self.model_type.prefix + name: value for name, value in self.keywords.items()}
        for prefix, group in self.groups:
            values |= {prefix + k: v for k, v in group.model_dump(exclude_none=True).items()}
            if isinstance(group, Optimizer):
                values[f"model.{prefix[:-1]}"] = group.name
        return values


def _default_batch_size(rows: int) -> int:
    """The power of two that gives about 128 steps an epoch."""
    return 2 ** min(max(round(math.log2(rows / 128)), 3), 11)
