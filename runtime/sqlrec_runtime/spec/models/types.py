"""What a family declares about each of its models. Declaring imports nothing heavy."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from sqlrec_runtime.spec.columns import DEFAULT_GROUP
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import OptionError, OptionGroup
from sqlrec_runtime.spec.options.search import PREFIXES, TuneOptions

if TYPE_CHECKING:
    from sqlrec_runtime.spec.models.settings import TrainSettings

REPORT_FILE = "report.arrow"

Purpose = Literal["classifier", "regressor"]
Groups = list[tuple[str, type[OptionGroup]]]  # Each with its prefix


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
    tunes_itself: bool = False  # Then tune.* bounds its own trials.
    aliases: tuple[str, ...] = ()  # SQLFlow's names for it
    renames: tuple[tuple[str, str], ...] = ()  # SQLFlow's names for its options, each with ours

    family: ClassVar[str]  # "module:Class" of the Family that fits, saves and loads it
    takes_several_labels: ClassVar[bool] = False
    learns_from_positives: ClassVar[bool] = False  # Then its task is retrieval, and LABEL optional.
    learns_from_events: ClassVar[bool] = False  # From each user's history, rather than from rows
    starts_warm: ClassVar[bool] = True  # Whether USING may name a version to go on from
    has_report: ClassVar[bool] = False  # A table from its fit, which TO TRAIN shows
    extra_output: ClassVar[str | None] = None  # What predict.extra_outputs adds

    @property
    def settings_class(self) -> type[TrainSettings]:
        from sqlrec_runtime.spec.models.settings import TrainSettings

        return TrainSettings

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
        return not self.learns_from_positives and not self.why_ignored("validation.by")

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
            *[("train.", declared.NegativeOptions)] * (not self.learns_from_positives),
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
