"""TrainSettings: the checked options of one TO TRAIN, sorted into their groups.

A *group* is a pydantic model of the options under one prefix, such as train. or validation. A
*family* is a group of models with one implementation, such as the networks or the trees.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sqlrec_runtime.spec.columns import Categorical, Feature
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import Group, OptionError, OptionGroup
from sqlrec_runtime.spec.options.groups import check_column_options
from sqlrec_runtime.spec.options.search import Space, TuneOptions
from sqlrec_runtime.spec.options.shared import EmbeddingOptions
from sqlrec_runtime.spec.options.validation import ValidationOptions

_LARGEST_COUNTER = 255  # The highest count that a counter of a Bloom filter can hold


@dataclass(frozen=True)
class TrainSettings:
    """The options of one training. `read_settings` in reading.py builds it.

    A family subclasses this to interpret its own options. Decisions that only one step needs are in
    that step's policy instead: columns, validation, search or warm start.
    """

    model_type: ModelType
    groups: tuple[tuple[str, OptionGroup], ...]  # Each with its prefix
    keywords: dict[str, Any]  # The model's own arguments, for its constructor or for XGBoost
    space: Space = field(default_factory=dict)  # The range.* and choice.* values to search
    # The raw options and the model type's defaults, without those of a search
    given: dict[str, Any] = field(default_factory=dict)
    row_time: str | None = None  # The time column to validate by, unless an option says otherwise

    title: ClassVar[str] = "This model"  # How a message names the model
    trains_online: ClassVar[bool] = False  # Whether the model supports train.online_by

    def group(self, kind: type[Group], prefix: str = "") -> Group:
        """The first group of this class under `prefix`, or its defaults if the model has none."""
        for group_prefix, group in self.groups:
            if isinstance(group, kind) and group_prefix.startswith(prefix):
                return group
        return kind()

    @property
    def own_options(self) -> OptionGroup:
        """The options that are specific to this model, which are always the first group."""
        return self.groups[0][1]

    @property
    def task(self) -> declared.TaskOptions:
        """The model.* options that describe the label and the rows' weights."""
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
    def validation(self) -> ValidationOptions:
        return self.group(ValidationOptions)

    @property
    def embedding(self) -> EmbeddingOptions:
        """The embedding.* options. Those that the model does not take have their defaults."""
        admission = self.group(declared.AdmissionOptions)
        if isinstance(admission, EmbeddingOptions):
            return admission
        return EmbeddingOptions(**admission.model_dump())

    @property
    def tune(self) -> TuneOptions:
        return self.group(TuneOptions)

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
    def ranks(self) -> bool:
        """Whether scores only order the rows within each validation.group."""
        return False

    @property
    def needs_new_process(self) -> bool:
        """Whether training needs a fresh worker process.

        It does for a user's own model, whose module may have been edited since a worker imported it.
        """
        return self.model_type.module is not None

    def suited_to(
        self, rows: int, features: list[Feature], earlier: Mapping[str, Any] | None = None
    ) -> "TrainSettings":
        """Returns settings with the defaults that depend on the data filled in.

        `earlier` has the options of the version that a warm start begins from.
        """
        return self

    def check_family_options(self) -> None:
        """Refuses what only this family rules out. It runs after the checks that all models share."""

    def for_column(self, feature: Categorical) -> EmbeddingOptions:
        """The embedding.* options for one feature, whose own arguments override the statement's.

        Raises an OptionError if min_count is more than a Bloom filter can count.
        """
        options = self.embedding
        if feature.options:
            options = options.model_copy(update=check_column_options(feature.options))
        if options.admission == "bloom" and options.min_count > _LARGEST_COUNTER:
            message = f"A Bloom filter counts up to {_LARGEST_COUNTER}. Lower min_count."
            raise OptionError("embedding.min_count", message)
        return options
