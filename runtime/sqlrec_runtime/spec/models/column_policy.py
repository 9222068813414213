"""What a model makes of a query's columns: its label, and the forms of its features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from sqlrec_runtime.spec.columns import Bins, Code, Embedding, Feature, Indicator, Label, Number
from sqlrec_runtime.spec.models.search_policy import search_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import Purpose
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.metrics import metrics_for

_FEW_FIELDS = 16
_MANY_ROWS = 100_000

_BINS = 16


@dataclass(frozen=True)
class ColumnPolicy:
    """A family subclasses this for what it does differently, and names it in its ModelType."""

    settings: TrainSettings

    embeds: ClassVar[bool] = False  # Whether ids, and the bins of numbers, get vectors

    @property
    def has_only_positives(self) -> bool:
        """Whether its rows are events, for which LABEL is optional."""
        return self.settings.negatives.negatives is not None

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
    def purpose(self) -> Purpose | None:
        """What the model's name or its options say of the label."""
        return self.settings.model_type.purpose

    @property
    def class_count(self) -> int | None:
        return (
            self.settings.task.n_classes or len(self.settings.task.label_vocabulary or ()) or None
        )

    def check_label(self, label: Label) -> None:
        metrics_for(label, self.settings.validation.metrics, self.settings.validation.group)
        if self.settings.space or self.settings.tune.metric:
            search_policy(self.settings).tuned_metric(label)
        if self.settings.train.negative_sample_rate < 1 and label.task != "binary":
            message = "Only one binary label has negatives to sample."
            raise OptionError("train.negative_sample_rate", message, in_value=False)

    def own_features(self, column: str) -> list[Feature]:
        """A column's features, if the model reads every column in one way, whatever it holds."""
        return []

    def adapted(self, feature: Feature) -> list[Feature]:
        """A feature in the forms that the model can use: by default, no embeddings."""
        if isinstance(feature, Number | Indicator):
            return [feature]
        kind = Indicator if feature.category.pooled else Code
        return [kind(feature.category, options=feature.options)]

    def check_features(self, features: list[Feature], label: Label) -> None:
        """Refuses what cannot be trained, before any data is read."""

    def dim_for(self, rows: int, fields: int) -> int:
        """The width of embeddings, if no option or column states one."""
        # With few fields, many rows can fill wider ones, and a step stays cheap.
        is_narrow = fields <= _FEW_FIELDS and rows >= _MANY_ROWS and self.settings.stops_early
        return 2 * self.settings.embedding.dim if is_narrow else self.settings.embedding.dim


def column_policy(settings: TrainSettings) -> ColumnPolicy:
    return (settings.model_type.column_policy or ColumnPolicy)(settings)


def first_stage_features(columns: Sequence[str], settings: TrainSettings) -> list[Feature]:
    """For the numbers that a first stage gives its ranker."""
    policy = column_policy(settings)
    features: list[Feature] = [Number(name) for name in columns]
    if policy.embeds:
        features += [Embedding(Bins(name, _BINS), settings.embedding.dim) for name in columns]
    return [each for feature in features for each in policy.adapted(feature)]
