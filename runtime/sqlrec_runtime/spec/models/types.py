"""ModelType: the declaration of one model that TO TRAIN can name, such as DeepFM.

A declaration says which options and columns the model takes, and what it can do. It imports nothing
heavy, so that statements are checked quickly. A *family* is a group of models with one
implementation, and `catalog/table.py` lists them all.

Two kinds of *group* occur here. A column group is the word after COLUMN … FOR (`groups`,
`id_groups`, `clause_groups`). An option group is a pydantic model of the options under one prefix
(anything of the type `Groups`).
"""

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
from sqlrec_runtime.spec.options.validation import ValidationOptions

REPORT_FILE = "report.arrow"  # In a stored version: the table of a model with `has_report`

Purpose = Literal["classifier", "regressor"]


@dataclass(frozen=True)
class ModelType:
    """The declaration of a model. A family subclasses this for what its models do differently."""

    name: str
    options: type[OptionGroup]  # The options that are specific to this model
    summary: str  # One line for help and docs
    groups: tuple[str, ...] = (DEFAULT_GROUP,)  # The names that may follow COLUMN … FOR
    purpose: Purpose | None = None  # Without one, the label decides.
    defaults: tuple[tuple[str, Any], ...] = ()  # The model's own defaults for shared options
    # What to search if a statement has tune.* but no range.* or choice.* option
    space: tuple[tuple[str, Any], ...] = ()
    has_vectors: bool = False  # Whether it has vectors of users and items, for TO EMBED
    aliases: tuple[str, ...] = ()  # SQLFlow's names for it
    renames: tuple[tuple[str, str], ...] = ()  # Pairs of SQLFlow's name for an option and sqlrec's

    # The model's subclasses of TrainSettings and of the four policies. None means the base class.
    settings_class: ClassVar[type | None] = None
    column_policy: ClassVar[type | None] = None
    validation_policy: ClassVar[type | None] = None
    search_policy: ClassVar[type | None] = None
    warm_start_policy: ClassVar[type | None] = None

    takes_several_labels: ClassVar[bool] = False
    # The groups whose first column is an id, whatever its type
    id_groups: ClassVar[tuple[str, ...]] = ()
    # The default metric of a model that can be measured only by its lists
    list_metric: ClassVar[str | None] = None
    starts_warm: ClassVar[bool] = True  # Whether USING may name a version to go on from
    # Whether TO EXPLAIN gives the importance of signals (statistics of events) instead of columns
    has_signals: ClassVar[bool] = False
    has_report: ClassVar[bool] = False  # Whether its fit yields a table, which TO TRAIN shows
    extra_output: ClassVar[str | None] = None  # What predict.extra_outputs adds

    @property
    def prefix(self) -> str:
        """The prefix of the model's own options."""
        return "model."

    @property
    def own_groups(self) -> Groups:
        """The option groups that are specific to this model, as the docs list them."""
        return [(self.prefix, self.options)]

    @property
    def help_groups(self) -> Groups:
        """The option groups that the model's help shows."""
        return [*self.own_groups, ("model.", declared.TaskOptions)]

    @property
    def validates_by_time(self) -> bool:
        """Whether the model validates on the latest rows, if the rows have a time."""
        return not self.why_ignored("validation.by")

    @property
    def clause_groups(self) -> tuple[str, ...]:
        """All names that may follow COLUMN … FOR, including time where it applies."""
        return (*self.groups, "time") if self.validates_by_time else self.groups

    @property
    def module(self) -> str | None:
        """The user's module that defines the model. None for a built-in model."""
        return None

    @property
    def predicts_classes(self) -> bool:
        """Whether TO PREDICT gives a binary label's class, rather than its probability."""
        return self.purpose == "classifier"

    def with_our_names(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the options, with SQLFlow's names replaced by sqlrec's.

        Raises an OptionError if an option is set under both names.
        """
        values = dict(values)
        for prefix, (alias, name) in product(("", *PREFIXES), self.renames):
            if prefix + alias not in values:
                continue
            if prefix + name in values:
                message = f"{alias} is another name for {name}. Give one."
                raise OptionError(prefix + alias, message, in_value=False)
            values[prefix + name] = values.pop(prefix + alias)
        return values

    def option_groups(self, values: Mapping[str, Any]) -> Groups:
        """All the option groups that the model takes, its own first. Some may depend on `values`."""
        return [
            (self.prefix, self.options),
            ("model.", declared.TaskOptions),
            *self.family_groups(values),
            ("train.", declared.TrainOptions),
            ("train.", declared.NegativeOptions),
            ("validation.", ValidationOptions),
            ("tune.", TuneOptions),
        ]

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        """The option groups that the models of this family add to the common ones."""
        return [("embedding.", declared.AdmissionOptions)]

    def takes_undeclared(self, option: str) -> bool:
        """Whether an option that no group declares is passed on to the model, unchecked."""
        return False

    def why_ignored(self, option: str) -> str | None:
        """Why the option is accepted but has no effect on this model. None if it is not ignored."""
        return None

    def check_installed(self) -> None:
        """Raises an Error if the model needs a package that is not installed."""

    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        """An error message if the COLUMN clauses, which name these `groups`, lack something.

        `has_history` says whether they have a SEQUENCE that shares another column's embedding.
        """
        return None

    def counts_splits(self, options: Mapping[str, Any]) -> bool:
        """Whether a model that was trained with these options has splits to count."""
        return False

    def describe_positive(self, label: Label) -> str:
        """Says what a positive row means to a model that finds items. It follows "Each row is"."""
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
        """Raises an Error if the model cannot score rows. `what` names the statement that needs it."""

    def require_ranker(self, model: ModelMetadata) -> None:
        """Raises an Error if the model cannot follow THEN."""
