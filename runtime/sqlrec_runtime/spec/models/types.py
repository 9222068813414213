"""What a family declares about each of its models. Declaring imports nothing heavy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar, Literal

from sqlrec_runtime.spec.columns import DEFAULT_GROUP, Feature, Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns, tower_columns
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import Groups, OptionError, OptionGroup
from sqlrec_runtime.spec.options.search import PREFIXES, TuneOptions

REPORT_FILE = "report.arrow"

Purpose = Literal["classifier", "regressor"]


@dataclass(frozen=True)
class ModelType:
    """A family subclasses this, and overrides what its models do differently."""

    name: str
    options: type[OptionGroup]
    summary: str
    groups: tuple[str, ...] = (DEFAULT_GROUP,)  # What its columns may be FOR
    purpose: Purpose | None = None  # Without one, the label decides.
    defaults: tuple[tuple[str, Any], ...] = ()  # For shared options
    space: tuple[tuple[str, Any], ...] = ()  # The range. and choice. options of tune.* alone
    has_vectors: bool = False  # Of users and of items, for TO EMBED
    aliases: tuple[str, ...] = ()  # SQLFlow's names for it
    renames: tuple[tuple[str, str], ...] = ()  # SQLFlow's names for its options, each with ours

    # Its subclasses of TrainSettings and of the four policies, where it needs any
    settings_class: ClassVar[type | None] = None
    column_policy: ClassVar[type | None] = None
    validation_policy: ClassVar[type | None] = None
    search_policy: ClassVar[type | None] = None
    warm_start_policy: ClassVar[type | None] = None

    takes_several_labels: ClassVar[bool] = False
    id_groups: ClassVar[tuple[str, ...]] = ()  # The groups whose first column is an id, as it is
    list_metric: ClassVar[str | None] = None  # Its default, if only its lists can be measured
    starts_warm: ClassVar[bool] = True  # Whether USING may name a version to go on from
    has_signals: ClassVar[bool] = (
        False  # Whose importance TO EXPLAIN gives, in the place of columns'
    )
    has_report: ClassVar[bool] = False  # A table from its fit, which TO TRAIN shows
    extra_output: ClassVar[str | None] = None  # What predict.extra_outputs adds

    @property
    def prefix(self) -> str:
        """What the names of its own options start with."""
        return "model."

    @property
    def own_groups(self) -> Groups:
        """The options that set it apart, as the docs list them."""
        return [(self.prefix, self.options)]

    @property
    def help_groups(self) -> Groups:
        return [*self.own_groups, ("model.", declared.TaskOptions)]

    @property
    def validates_by_time(self) -> bool:
        """Whether it holds out the latest of all rows, where they have a time."""
        return not self.why_ignored("validation.by")

    @property
    def clause_groups(self) -> tuple[str, ...]:
        """All that may follow COLUMN … FOR."""
        return (*self.groups, "time") if self.validates_by_time else self.groups

    @property
    def module(self) -> str | None:
        """A user's module that it imports and runs."""
        return None

    @property
    def predicts_classes(self) -> bool:
        """Whether TO PREDICT gives a binary label's class, rather than its probability."""
        return self.purpose == "classifier"

    def with_our_names(self, values: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(values)
        for prefix, (theirs, ours) in product(("", *PREFIXES), self.renames):
            if prefix + theirs not in values:
                continue
            if prefix + ours in values:
                message = f"{theirs} is another name for {ours}. Give one."
                raise OptionError(prefix + theirs, message, in_value=False)
            values[prefix + ours] = values.pop(prefix + theirs)
        return values

    def option_groups(self, values: Mapping[str, Any]) -> Groups:
        """All that it takes, its own first. Some groups may depend on `values`."""
        return [
            (self.prefix, self.options),
            ("model.", declared.TaskOptions),
            *self.family_groups(values),
            ("train.", declared.TrainOptions),
            ("train.", declared.NegativeOptions),
            ("validation.", declared.ValidationOptions),
            ("tune.", TuneOptions),
        ]

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        return [("embedding.", declared.AdmissionOptions)]

    def takes_undeclared(self, option: str) -> bool:
        """Whether it passes such an option on, unchecked."""
        return False

    def why_ignored(self, option: str) -> str | None:
        """The reason, if an option that scripts may bring means nothing to it."""
        return None

    def check_installed(self) -> None:
        """Fails if it needs something that this machine lacks."""

    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        """What a statement's COLUMN clauses lack, given the groups that they name."""
        return None

    def counts_splits(self, options: Mapping[str, Any]) -> bool:
        """Whether a model that was trained with these options has splits to count."""
        return False

    def describe_positive(self, label: Label) -> str:
        """What a positive row is to a model that finds items, to follow "Each row is"."""
        return "a positive pair. The negatives are the other items of its batch."

    def event_columns(
        self, features: Sequence[Feature], time: str | None, weight: str | None = None
    ) -> EventColumns | None:
        """The columns that identify its users and items, if it has both."""
        return tower_columns(features, time, weight)

    def needed_columns(self, model: ModelMetadata) -> list[str]:
        """The columns that a row must have for a stored model of this type to score it."""
        return model.columns

    def require_scorer(self, model: ModelMetadata, what: str) -> None:
        """Fails if it has no scorer of rows, which `what` needs."""

    def require_ranker(self, model: ModelMetadata) -> None:
        """Fails if it cannot follow THEN."""
