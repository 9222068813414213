"""Decides what a model needs of its label, and in which forms it takes its features.

A *policy* holds what a model's settings mean for one step of training. A *family* is a group of
models with one implementation, such as the networks or the trees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from sqlrec_runtime.spec.columns import Bins, Code, Embedding, Feature, Indicator, Label, Number
from sqlrec_runtime.spec.models.search_policy import search_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import Purpose
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.metrics import metrics_for

# The default embeddings are twice as wide if a training stops early, has at most _FEW_FIELDS
# embedded features (fields), and has at least _MANY_ROWS rows.
_FEW_FIELDS = 16
_MANY_ROWS = 100_000

_FIRST_STAGE_BINS = 16  # How many bins each column of `first_stage_features` is cut into


@dataclass(frozen=True)
class ColumnPolicy:
    """The default policy for columns. A family names its own subclass in its ModelType."""

    settings: TrainSettings

    embeds: ClassVar[bool] = False  # Whether ids, and the bins of numbers, get vectors

    @property
    def has_only_positives(self) -> bool:
        """Whether every row is a positive example, so that LABEL is optional."""
        return self.settings.negatives.negatives is not None

    @property
    def own_label(self) -> Label | None:
        """The label that an unsupervised model makes up, such as its clusters. None for others."""
        return None

    @property
    def needs_label(self) -> bool:
        return not self.has_only_positives and self.own_label is None

    @property
    def assignments_table(self) -> str | None:
        """The table to which TO TRAIN also writes each row's cluster, if there is one."""
        return None

    @property
    def purpose(self) -> Purpose | None:
        """Whether the model's name or options make it a classifier or a regressor."""
        return self.settings.model_type.purpose

    @property
    def class_count(self) -> int | None:
        """The number of classes, if an option states it."""
        task = self.settings.task
        return task.n_classes or len(task.label_vocabulary or ()) or None

    def check_label(self, label: Label) -> None:
        """Raises an OptionError for any option that does not suit this label."""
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
        """Converts a feature to the forms that the model can use. By default it has no embeddings."""
        if isinstance(feature, Number | Indicator):
            return [feature]
        kind = Indicator if feature.category.pooled else Code
        return [kind(feature.category, options=feature.options)]

    def check_features(self, features: list[Feature], label: Label) -> None:
        """Refuses what cannot be trained, before any data is read."""

    def dim_for(self, rows: int, fields: int) -> int:
        """The width of embeddings, if no option or column states one."""
        # With few fields, many rows can train wider embeddings, and a step stays cheap.
        can_be_wider = fields <= _FEW_FIELDS and rows >= _MANY_ROWS and self.settings.stops_early
        return 2 * self.settings.embedding.dim if can_be_wider else self.settings.embedding.dim


def column_policy(settings: TrainSettings) -> ColumnPolicy:
    return (settings.model_type.column_policy or ColumnPolicy)(settings)


def first_stage_features(columns: Sequence[str], settings: TrainSettings) -> list[Feature]:
    """The features for the numeric columns that a ranker gets from the model that finds its candidates."""
    policy = column_policy(settings)
    features: list[Feature] = [Number(name) for name in columns]
    if policy.embeds:
        features += [
            Embedding(Bins(name, _FIRST_STAGE_BINS), settings.embedding.dim) for name in columns
        ]
    return [each for feature in features for each in policy.adapted(feature)]
