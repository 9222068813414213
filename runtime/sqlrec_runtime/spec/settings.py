"""A statement's options, checked as a whole and sorted into their groups."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sqlrec_runtime.errors import Error, closest, suggest
from sqlrec_runtime.models.catalog import ModelType, find_model
from sqlrec_runtime.spec.columns import Embedding
from sqlrec_runtime.spec.declaration import OptionError, OptionGroup, names_in, read_group
from sqlrec_runtime.spec.optimizers import OPTIMIZERS, Optimizer, canonical_optimizer
from sqlrec_runtime.spec.options import (
    EmbeddingOptions,
    MetricOptions,
    PredictOptions,
    TaskOptions,
    TrainOptions,
    ValidationOptions,
)

Groups = list[tuple[str, type[OptionGroup]]]

PREDICT_GROUPS: Groups = [("predict.", PredictOptions)]
EVALUATE_GROUPS: Groups = [("validation.", MetricOptions)]

# The default L2 is a normal prior on embeddings, so it fades as rows grow.
_PRIOR_PRECISION = 20.0
_MAX_DEFAULT_L2 = 0.1

# Part of the language, but not built yet. Naming them beats guessing at a misspelling.
_UNAVAILABLE = {
    "train.": "micro_batches negative_sample_rate online_by "
    "save_model_every keep_versions tensorboard "
    "profile_steps intra_threads inter_threads num_workers num_ps num_evaluator max_restarts "
    "worker_cpu worker_gpu worker_memory ps_cpu ps_gpu ps_memory evaluator_cpu evaluator_gpu "
    "evaluator_memory",
    "validation.": "group segment steps start_delay_secs throttle_secs",
    "model.": "loss label_dimension",
    "embedding.": "admission bloom_capacity bloom_error evict_after_steps evict_below_l2 max_ids "
    "fallback_buckets dynamic_dim",
    "predict.": "partition_by",
}


def train_groups(model: ModelType, optimizer: str = "Adam") -> Groups:
    return [
        ("model.", model.options),
        ("model.", TaskOptions),
        ("optimizer.", OPTIMIZERS[optimizer]),
        ("embedding.", EmbeddingOptions),
        ("train.", TrainOptions),
        ("validation.", ValidationOptions),
    ]


def option_groups(verb: str, model_name: str, typed: Mapping[str, str]) -> Groups:
    """The options that an unfinished statement could still take."""
    if verb != "TRAIN":
        return {"PREDICT": PREDICT_GROUPS, "EVALUATE": EVALUATE_GROUPS}.get(verb, [])
    optimizer = "Adam"
    with suppress(ValueError):
        optimizer = canonical_optimizer(typed.get("model.optimizer", "").strip("'\""))
    with suppress(Error):
        return train_groups(find_model(model_name), optimizer)
    return []


def check_names(names: Iterable[str], groups: Groups, owner: str) -> None:
    known = names_in(groups)
    for name in names:
        if name in known:
            continue
        prefix, dot, short = name.rpartition(".")
        if short in _UNAVAILABLE.get(prefix + dot, "").split():
            raise OptionError(name, f"{name} is not available in this release.", in_value=False)
        # The right name under the wrong prefix is as common as a misspelling.
        by_short = {option.rpartition(".")[2]: option for option in reversed(known)}
        siblings = {
            option.rpartition(".")[2]: option for option in known if option.startswith(prefix + ".")
        }
        near = (
            by_short.get(short)
            or siblings.get(closest(short, siblings) or "")
            or by_short.get(closest(short, by_short, cutoff=0.75) or "")
            or closest(name, known, cutoff=0.85)
        )
        hint = f" Did you mean {near}?" if near else suggest("", siblings.values() or known)
        raise OptionError(name, f"{owner} has no option {name}.{hint}", in_value=False)


def predict_settings(values: Mapping[str, Any]) -> PredictOptions:
    check_names(values, PREDICT_GROUPS, "TO PREDICT")
    return read_group(PredictOptions, "predict.", values)


def evaluate_settings(values: Mapping[str, Any]) -> MetricOptions:
    check_names(values, EVALUATE_GROUPS, "TO EVALUATE")
    return read_group(MetricOptions, "validation.", values)


def check_column_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """The key = value arguments of one column, checked and in their canonical form."""
    check_names(values, [("", EmbeddingOptions)], "An embedding")
    return read_group(EmbeddingOptions, "", values).model_dump(exclude_unset=True)


@dataclass(frozen=True)
class TrainSettings:
    model_type: ModelType
    model: OptionGroup
    task: TaskOptions
    optimizer: Optimizer
    embedding: EmbeddingOptions
    train: TrainOptions
    validation: ValidationOptions

    @classmethod
    def read(cls, model_type: ModelType, values: Mapping[str, Any]) -> "TrainSettings":
        task = read_group(TaskOptions, "model.", values)
        check_names(values, train_groups(model_type, task.optimizer), model_type.name)
        settings = cls(
            model_type,
            read_group(model_type.options, "model.", values),
            task,
            read_group(OPTIMIZERS[task.optimizer], "optimizer.", values),
            read_group(EmbeddingOptions, "embedding.", values),
            read_group(TrainOptions, "train.", values),
            read_group(ValidationOptions, "validation.", values),
        )
        settings._check_combinations()
        return settings

    def _check_combinations(self) -> None:
        validation = self.validation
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

    @property
    def weight_column(self) -> str | None:
        return self.train.weight or self.task.weight_column

    @property
    def stops_early(self) -> bool:
        train = self.train
        return train.patience is not None or (train.epoch is None and train.max_steps is None)

    @property
    def validates(self) -> bool:
        return self._needs_validation or bool(self.validation.split)

    @property
    def _needs_validation(self) -> bool:
        asked = self.validation.model_dump(exclude_defaults=True, exclude={"split"})
        return self.stops_early or bool(asked)

    def suited_to(self, rows: int, fields: int) -> "TrainSettings":
        """With the defaults that depend on the data filled in."""
        defaults = {"l2": min(_PRIOR_PRECISION / rows, _MAX_DEFAULT_L2)}
        is_adam = (self.embedding.optimizer or self.optimizer.name) == "Adam"
        if is_adam and "learning_rate" not in self.optimizer.model_fields_set:
            # A row is updated seldom, so it needs long steps; but every field adds to the logit.
            defaults["learning_rate"] = min(max(0.03 / max(fields, 1), 0.001), 0.01)
        embedding = self.embedding.model_copy(
            update=defaults | self.embedding.model_dump(exclude_none=True)
        )
        batch_size = self.train.batch_size or _default_batch_size(rows)
        train = self.train.model_copy(update={"batch_size": batch_size})
        return replace(self, embedding=embedding, train=train)

    def for_column(self, feature: Embedding) -> EmbeddingOptions:
        return self.embedding.model_copy(update=check_column_options(feature.options))

    def table_optimizer(self, options: EmbeddingOptions) -> Optimizer:
        optimizer = self.optimizer
        if options.optimizer not in (None, optimizer.name):
            optimizer = OPTIMIZERS[str(options.optimizer)]()
        rate = options.learning_rate or optimizer.learning_rate
        return optimizer.model_copy(update={"learning_rate": rate})

    def values(self) -> dict[str, Any]:
        """Every option that has a value, defaults included, since defaults may change."""
        groups = [
            self.model,
            self.task,
            self.optimizer,
            self.embedding,
            self.train,
            self.validation,
        ]
        prefixes = [prefix for prefix, _ in train_groups(self.model_type)]
        return {
            prefix + name: value
            for prefix, group in zip(prefixes, groups, strict=True)
            for name, value in group.model_dump(exclude_none=True).items()
        }


def _default_batch_size(rows: int) -> int:
    """The power of two that gives about 128 steps an epoch."""
    return 2 ** min(max(round(math.log2(rows / 128)), 3), 11)
