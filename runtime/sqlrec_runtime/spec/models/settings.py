"""A statement's options, checked as a whole and sorted into their groups."""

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

_LARGEST_COUNTER = 255


@dataclass(frozen=True)
class TrainSettings:
    """A family subclasses this, for what its options mean. `read_settings` picks the class.

    What only one step needs is in that step's policy: columns, validation, search or warm start.
    """

    model_type: ModelType
    groups: tuple[tuple[str, OptionGroup], ...]  # Each with its prefix
    keywords: dict[str, Any]  # For the model's constructor, or XGBoost
    space: Space = field(default_factory=dict)  # What a search tries
    given: dict[str, Any] = field(default_factory=dict)  # The options, less those of a search
    row_time: str | None = None  # The rows' time, to validate by if no option says otherwise

    title: ClassVar[str] = "This model"  # As a message's subject
    trains_online: ClassVar[bool] = False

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
        """Whether a used worker will not do: a module may have been edited, or threads must be set."""
        return self.model_type.module is not None

    def suited_to(
        self, rows: int, features: list[Feature], earlier: Mapping[str, Any] | None = None
    ) -> "TrainSettings":
        """A copy with the defaults that depend on the data, and on a warm start's `earlier` options."""
        return self

    def check_family_options(self) -> None:
        """Refuses what only this family rules out. The checks of all models have passed."""

    def for_column(self, feature: Categorical) -> EmbeddingOptions:
        options = self.embedding
        if feature.options:
            options = options.model_copy(update=check_column_options(feature.options))
        if options.admission == "bloom" and options.min_count > _LARGEST_COUNTER:
            message = f"A Bloom filter counts up to {_LARGEST_COUNTER}. Lower min_count."
            raise OptionError("embedding.min_count", message)
        return options
