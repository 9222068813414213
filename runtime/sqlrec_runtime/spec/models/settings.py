"""A statement's options, checked as a whole and sorted into their groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from sqlrec_runtime.spec.cluster import Shape
from sqlrec_runtime.spec.columns import Categorical, Code, Feature, Indicator, Label, Number
from sqlrec_runtime.spec.lists.event_options import PeriodOptions
from sqlrec_runtime.spec.models.search_checks import check_search
from sqlrec_runtime.spec.models.types import ModelType, Purpose
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import OptionError, OptionGroup, names_in, read_group
from sqlrec_runtime.spec.options.groups import Group, check_column_options, check_names
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.metrics import metrics_for
from sqlrec_runtime.spec.options.optimizers import Optimizer
from sqlrec_runtime.spec.options.search import (
    PREFIXES,
    Space,
    TuneOptions,
    read_space,
    tuned_metric,
)
from sqlrec_runtime.spec.options.shared import EmbeddingOptions

_LARGEST_COUNTER = 255
_FEW_FIELDS, _MANY_ROWS = 16, 100_000


@dataclass(frozen=True)
class TrainSettings:
    """A family subclasses this, for what its options mean. `read` picks the class."""

    model_type: ModelType
    groups: tuple[tuple[str, OptionGroup], ...]  # Each with its prefix
    keywords: dict[str, Any]  # For the model's constructor, or XGBoost
    space: Space = field(default_factory=dict)  # What a search tries
    given: dict[str, Any] = field(default_factory=dict)  # The options, less those of a search
    row_time: str | None = None  # The rows' time, to validate by if no option says otherwise

    title: ClassVar[str] = "This model"  # As a message's subject
    embeds: ClassVar[bool] = False  # Whether ids, and the bins of numbers, get vectors
    trains_online: ClassVar[bool] = False

    @classmethod
    def read(cls, model_type: ModelType, values: Mapping[str, Any]) -> "TrainSettings":
        values = model_type.with_our_names(values)
        space = read_space(values)
        values = dict(model_type.defaults) | {
            name: value for name, value in values.items() if not name.startswith(PREFIXES)
        }
        declared_groups = model_type.option_groups(values)
        known = {*names_in(declared_groups), *ignored_options(values, model_type)}
        keywords = {
            name.removeprefix("model."): value
            for name, value in values.items()
            if model_type.takes_undeclared(name) and name not in known
        }
        known |= {f"model.{name}" for name in keywords}
        check_names(
            (name for name in values if name not in known), declared_groups, model_type.name
        )
        groups = tuple(
            (prefix, read_group(each, prefix, values)) for prefix, each in declared_groups
        )
        keywords = groups[0][1].model_dump(exclude_none=True) | keywords
        given = {name: value for name, value in values.items() if not name.startswith("tune.")}
        settings = settings_class(model_type)(model_type, groups, keywords, space, given)
        settings._check_combinations()
        if space:
            check_search(settings)
        return settings

    def at(self, point: Mapping[str, Any]) -> "TrainSettings":
        """The settings with these options changed, as for one trial."""
        changed = TrainSettings.read(self.model_type, self.given | dict(point))
        return replace(changed, row_time=self.row_time)

    def group(self, kind: type[Group], prefix: str = "") -> Group:
        """A group that the model lacks has its defaults."""
        found = (
            each for at, each in self.groups if isinstance(each, kind) and at.startswith(prefix)
        )
        return next(found, None) or kind()

    @property
    def own_options(self) -> OptionGroup:
        return self.groups[0][1]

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
    def negatives(self) -> declared.NegativeOptions:
        return self.group(declared.NegativeOptions)

    @property
    def has_only_positives(self) -> bool:
        """Whether its rows are events, for which LABEL is optional."""
        return self.negatives.negatives is not None

    @property
    def own_label(self) -> Label | None:
        """What a model finds that learns without LABEL."""
        return None

    @property
    def needs_label(self) -> bool:
        return not self.has_only_positives and self.own_label is None

    @property
    def assignments_table(self) -> str | None:
        """Where TO TRAIN also writes each row's cluster."""
        return None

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
    def tune(self) -> TuneOptions:
        return self.group(TuneOptions)

    @property
    def searches_the_loss(self) -> bool:
        """Then two trials' losses cannot be compared."""
        return any(name.startswith(("model.loss", "loss.", "objective")) for name in self.space)

    def tuned_metric(self, label: Label) -> str:
        metric = self.tune.metric or self._default_tuned_metric(label)
        if metric != "loss":
            return tuned_metric(label, metric, self.validation.group)
        if self.searches_the_loss:
            message = "Losses of different kinds cannot be compared. Name another in tune.metric."
            raise OptionError("tune.metric", message)
        return metric

    def _default_tuned_metric(self, label: Label) -> str:
        return "recall@10" if label.task == "retrieval" else "ndcg@10" if self.ranks else "loss"

    def own_space(self) -> dict[str, Any] | None:
        """The range. and choice. options that tune.* alone stands for.

        None if the model proposes its own trials, which tune.* then bounds.
        """
        return dict(self.model_type.space)

    def defaults(self) -> dict[str, Any]:
        """As `values`, with any defaults that a library keeps to itself."""
        return self.values()

    @property
    def asks_for_a_random_split(self) -> bool:
        """Whether it has validation.by = none."""
        return self.validation.by is None and "by" in self.validation.model_fields_set

    @property
    def leaves_the_split_open(self) -> bool:
        """Whether the model could validate on its latest rows, and no option rules that out."""
        options = self.validation
        is_settled = "by" in options.model_fields_set or options.select or options.split == 0
        return self.model_type.validates_by_time and not (is_settled or self.train.online_by)

    @property
    def latest_by(self) -> str | None:
        """The column by which the latest rows are held out."""
        return self.row_time if self.leaves_the_split_open else self.validation.by

    @property
    def refits(self) -> bool:
        """The latest rows say most about those to come, so a model is not saved without them."""
        if self.validation.refit is not None:
            return self.validation.refit
        return self.latest_by is not None and self.model_type.validates_by_time

    @property
    def loss(self) -> str | None:
        return self.group(declared.LossChoice).loss

    @property
    def weight_column(self) -> str | None:
        return self.train.weight or self.task.weight_column

    @property
    def patience(self) -> int | None:
        return self.train.patience

    @property
    def stops_early(self) -> bool:
        return self.patience is not None

    @property
    def purpose(self) -> Purpose | None:
        """What the model's name or its options say of the label."""
        return self.model_type.purpose

    @property
    def ranks(self) -> bool:
        """Whether scores only order the rows within each validation.group."""
        return False

    @property
    def class_count(self) -> int | None:
        return self.task.n_classes or len(self.task.label_vocabulary or ()) or None

    @property
    def needs_new_process(self) -> bool:
        """Whether a used worker will not do: a module may have been edited, or threads must be set."""
        return self.model_type.module is not None

    @property
    def validates(self) -> bool:
        if self.asks_for_a_random_split and self.validation.split != 0:
            return self.train.online_by is None
        return self._needs_validation or bool(self.validation.split)

    @property
    def _needs_validation(self) -> bool:
        asked = self._validation_options().keys() - {"split", "group"}
        return self.stops_early or bool(asked or self.space)

    def _validation_options(self) -> dict[str, Any]:
        """Those that ask for something. To decline a refit asks for nothing."""
        exclude = set() if self.validation.refit else {"refit"}
        asked = self.validation.model_dump(exclude_defaults=True, exclude=exclude)
        return asked | self.group(PeriodOptions).model_dump(exclude_defaults=True)

    def metric_names(self, label: Label) -> list[str]:
        """The metrics that validation reports."""
        asked, group = self.validation.metrics, self.validation.group
        if not asked and self.ranks:  # Errors mean nothing for its scores.
            return ["ndcg@10"] if group else []
        return metrics_for(label, asked, group)

    def own_features(self, column: str) -> list[Feature]:
        """A column's features, if the model reads every column in one way, whatever it holds."""
        return []

    def adapted(self, feature: Feature) -> list[Feature]:
        """A feature in the forms that the model can use: by default, no embeddings."""
        if isinstance(feature, Number | Indicator):
            return [feature]
        kind = Indicator if feature.category.pooled else Code
        return [kind(feature.category, options=feature.options)]

    def check_label(self, label: Label) -> None:
        metrics_for(label, self.validation.metrics, self.validation.group)
        if self.space or self.tune.metric:
            self.tuned_metric(label)
        if self.train.negative_sample_rate < 1 and label.task != "binary":
            message = "Only one binary label has negatives to sample."
            raise OptionError("train.negative_sample_rate", message, in_value=False)

    def check_features(self, features: list[Feature], label: Label) -> None:
        """Refuses what cannot be trained, before any data is read."""

    def dim_for(self, rows: int, fields: int) -> int:
        """The width of embeddings, if no option or column states one."""
        # With few fields, many rows can fill wider ones, and a step stays cheap.
        is_narrow = fields <= _FEW_FIELDS and rows >= _MANY_ROWS and self.stops_early
        return 2 * self.embedding.dim if is_narrow else self.embedding.dim

    def suited_to(
        self, rows: int, features: list[Feature], earlier: Mapping[str, Any] | None = None
    ) -> "TrainSettings":
        """A copy with the defaults that depend on the data, and on a warm start's `earlier` options."""
        return self

    def updates_once(self, earlier: Mapping[str, Any], validation_rows: int) -> bool:
        """Whether a warm start takes one epoch in the place of early stopping."""
        return False

    def on_a_cluster(self) -> "TrainSettings":
        """For a member of a cluster, of which the options need not know: it may be started by hand."""
        return self

    def is_fixed(self, option: str, earlier: Mapping[str, Any]) -> bool:
        """Whether a warm start must keep the value that this option has in `earlier`."""
        return False

    @classmethod
    def overridden(cls, option: str, typed: Mapping[str, Any]) -> bool:
        """Whether a warm start that types these options does not inherit that one."""
        return False

    def check_warm_start(
        self, before: "TrainSettings", pairs: list[tuple[Feature, Feature]], base: str
    ) -> None:
        """Refuses any other change that the stored state does not suit."""

    def _check_combinations(self) -> None:
        validation = self.validation
        self._check_online()
        self._check_negatives()
        if (most := self.cluster.max_ps) is not None and most < self.cluster.num_ps:
            message = f"The job starts with {self.cluster.num_ps} servers. Allow at least as many."
            raise OptionError("train.max_ps", message)
        for name in ("split", "by"):
            if validation.select is not None and getattr(validation, name) is not None:
                message = f"Give validation.select or validation.{name}, not both."
                raise OptionError(f"validation.{name}", message, in_value=False)
        if self.group(PeriodOptions).last is not None:
            for name in ("split", "select"):
                if getattr(validation, name) is not None:
                    message = f"Give validation.last or validation.{name}, not both."
                    raise OptionError("validation.last", message, in_value=False)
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

    def _check_negatives(self) -> None:
        if self.negatives.negatives_from is None:
            return
        if self.negatives.negatives is None:
            message = "train.negatives_from needs their number too, as in train.negatives = 20."
        elif Shape.of(self.cluster).is_cluster:
            message = (
                "A ranker with train.negatives_from trains in one process. Leave the cluster out."
            )
        else:
            return
        raise OptionError("train.negatives_from", message, in_value=False)

    def _check_online(self) -> None:
        if self.train.online_by is None:
            if self.train.save_model_every:
                message = "train.save_model_every counts slices, so it needs train.online_by."
                raise OptionError("train.save_model_every", message, in_value=False)
            return
        if not self.trains_online:
            raise OptionError("train.online_by", f"{self.title} cannot train online.", False)
        shape = Shape.of(self.cluster)
        if shape.workers > 1 and not shape.servers:
            message = (
                "Online training runs in one process, or on parameter servers. Add train.num_ps."
            )
            raise OptionError("train.online_by", message, in_value=False)
        asked = [name for name in self._validation_options() if name not in ("metrics", "group")]
        for name in [
            *(f"validation.{each}" for each in asked),
            *["train.patience"] * bool(self.patience),
            *["train.num_evaluator"] * shape.evaluators,
        ]:
            message = f"Online, each slice is scored before it is trained on. Leave {name} out."
            raise OptionError(name, message, in_value=False)

    def for_column(self, feature: Categorical) -> EmbeddingOptions:
        options = self.embedding
        if feature.options:
            options = options.model_copy(update=check_column_options(feature.options))
        if options.admission == "bloom" and options.min_count > _LARGEST_COUNTER:
            message = f"A Bloom filter counts up to {_LARGEST_COUNTER}. Lower min_count."
            raise OptionError("embedding.min_count", message)
        return options

    def values(self) -> dict[str, Any]:
        """Every option that has a value, defaults included, since defaults may change."""
        values = {self.model_type.prefix + name: value for name, value in self.keywords.items()}
        for prefix, group in self.groups:
            values |= {prefix + k: v for k, v in group.model_dump(exclude_none=True).items()}
            if isinstance(group, Optimizer):
                values[f"model.{prefix[:-1]}"] = group.name
        if any(type(group) is declared.ValidationOptions for _, group in self.groups):
            values["validation.refit"] = self.refits
        if self.asks_for_a_random_split:
            values["validation.by"] = "none"
        return values


def settings_class(model_type: ModelType) -> type[TrainSettings]:
    return model_type.settings_class or TrainSettings
