"""The base declarations of the models that learn from events, such as ALS, EASE and Recommender.

An *event* is one interaction of a user with an item. These models take fewer options than those
that learn from labelled rows, and are validated on their recommendation lists. The classes here
adapt the settings and the policies of this package to that.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NoReturn

from pydantic import Field

from sqlrec_runtime.errors import Error, with_article
from sqlrec_runtime.spec.columns import Feature, Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns, side_columns
from sqlrec_runtime.spec.lists.event_options import EVENT_GROUPS, IndexOptions
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.column_policy import ColumnPolicy
from sqlrec_runtime.spec.models.search_policy import SearchPolicy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.models.validation_policy import ValidationPolicy
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import (
    Group,
    Groups,
    Numeric,
    OptionError,
    OptionGroup,
    Seconds,
    only,
    option,
)
from sqlrec_runtime.spec.options.metrics import LIST_METRICS, metrics_for
from sqlrec_runtime.spec.options.search import TuneOptions, tuned_metric
from sqlrec_runtime.spec.options.validation import ValidationOptions

# These models cannot score without the items of every user, so they refuse keep_events = false.
MODELS_THAT_STORE_EVENTS = ("GraphFilter", "ChebyCF")

# The default of train.seconds is _SECONDS_PER_EVENT for each event, but at least this.
_LEAST_DEFAULT_SECONDS = 480
_SECONDS_PER_EVENT = 150e-6


class HoldOutOptions(OptionGroup):
    split: Annotated[float, Field(ge=0, lt=1), Numeric] | None = option(
        None,
        "The share of each user's events to hold out for validation. 0 turns validation off. By "
        "default the last period or each user's last basket is held out, or without a time column "
        "a random fifth.",
    )
    refit: bool = option(True, "After validating, fit again on all events.")


class Budget(OptionGroup):
    seconds: Seconds | None = option(
        None,
        "The time that training may take, in seconds. For Recommender the default is 340, or 85 "
        "for each million events if that is more. For SASRec it is 480, or 150 for each million "
        "events.",
    )


SHARED_BY_EVENT_MODELS: Groups = [
    *EVENT_GROUPS,
    (
        "train.",
        only(
            declared.TrainOptions,
            "seed",
            "ignore",
            "weight",
            "positive_label",
            "keep_versions",
            "verbose",
        ),
    ),
    ("validation.", HoldOutOptions),
    ("validation.", only(ValidationOptions, "metrics", "select")),
]


@dataclass(frozen=True)
class EventSettings(TrainSettings):
    def group(self, kind: type[Group], prefix: str = "") -> Group:
        """Returns a group of options, as the base class does.

        These models declare only some train.* and validation.* options. So those two groups are
        assembled from the declared options, and have their defaults for the rest.
        """
        prefixes = {declared.TrainOptions: "train.", ValidationOptions: "validation."}
        if kind not in prefixes:
            return super().group(kind, prefix)
        values: dict[str, Any] = {}
        for group_prefix, group in self.groups:
            if group_prefix == prefixes[kind]:
                values |= group.model_dump(exclude_none=True)
        return kind(**{name: value for name, value in values.items() if name in kind.model_fields})

    @property
    def stated_models(self) -> list[str]:
        """The names of the models to fit: this one, or the members that a combined model asks for."""
        return [self.model_type.name]

    def check_family_options(self) -> None:
        storing = [name for name in self.stated_models if name in MODELS_THAT_STORE_EVENTS]
        if storing and not self.group(declared.KeptEvents).keep_events:
            message = (
                f"A {storing[0]} is made of the events, so it stores the items of every user. "
                "Choose another model, such as EASE, or leave model.keep_events out."
            )
            raise OptionError("model.keep_events", message)


class EventColumnPolicy(ColumnPolicy):
    @property
    def has_only_positives(self) -> bool:
        return True


class EventValidationPolicy(ValidationPolicy):
    @property
    def validates(self) -> bool:
        return self.settings.validation.split != 0

    @property
    def is_needed(self) -> bool:
        """Whether validation.metrics, train.patience or a search depends on held-out events."""
        return bool(
            self.settings.validation.metrics or self.settings.train.patience or self.settings.space
        )

    def metric_names(self, label: Label) -> list[str]:
        return metrics_for(label, self.settings.validation.metrics or LIST_METRICS, group=None)


class EventSearchPolicy(SearchPolicy):
    def tuned_metric(self, label: Label) -> str:
        return tuned_metric(label, self.settings.tune.metric or "ndcg@10", group=None)


@dataclass(frozen=True)
class EventModelType(ModelType):
    """The declaration of a model that learns from events."""

    groups: tuple[str, ...] = ("user", "item", "time", "kind")
    needs_time: bool = False
    train_groups: tuple[type[OptionGroup], ...] = ()  # Its own train.* options

    settings_class: ClassVar[type[EventSettings]] = EventSettings
    column_policy = EventColumnPolicy
    validation_policy = EventValidationPolicy
    search_policy: ClassVar[type[SearchPolicy]] = EventSearchPolicy
    starts_warm = False
    id_groups = ("user", "item")
    list_metric = "ndcg@10"

    def default_seconds(self, events: int) -> float:
        """The default of train.seconds for this number of events."""
        return max(_LEAST_DEFAULT_SECONDS, _SECONDS_PER_EVENT * events)

    @property
    def validates_by_time(self) -> bool:
        return False

    @property
    def own_groups(self) -> Groups:
        groups = list(super().own_groups)
        if self.has_vectors:
            groups.append(("model.", IndexOptions))
        return groups + [("train.", group) for group in self.train_groups]

    @property
    def help_groups(self) -> Groups:
        return [*self.own_groups, *SHARED_BY_EVENT_MODELS]

    def option_groups(self, values: Mapping[str, Any]) -> Groups:
        return [*self.help_groups, ("tune.", TuneOptions)]

    def column_fault(self, groups: Collection[str], has_history: bool) -> str | None:
        if not {"user", "item"} <= set(groups) <= set(self.groups):
            return f"{self.name} needs a role for each column: COLUMN … FOR user COLUMN … FOR item."
        if self.needs_time and "time" not in groups:
            return f"{self.name} learns the order of events. Add COLUMN … FOR time."
        return None

    def describe_positive(self, label: Label) -> str:
        return "an event. The others are seen, but not liked." if label.column else "an event."

    def event_columns(
        self, features: Sequence[Feature], time: str | None, weight: str | None = None
    ) -> EventColumns:
        user, item = (side_columns(features, side)[:1] for side in self.id_groups)
        return EventColumns(user=user, item=item, listed=item, time=time, weight=weight)

    def needed_columns(self, model: ModelMetadata) -> list[str]:
        """Only the two ids are needed, since the model stores its items' other columns."""
        ids = self.event_columns(model.features, time=None)
        return [*ids.user, *ids.item]

    def require_scorer(self, model: ModelMetadata, what: str) -> NoReturn:
        """Always raises an Error, since a model of events cannot score rows."""
        raise Error(
            f"{model.title} is {with_article(model.type)}, which learns from events, and {what} "
            "needs a model that learns from rows. Use TO RECOMMEND, TO EMBED or sqlrec.load_model."
        )

    def require_ranker(self, model: ModelMetadata) -> NoReturn:
        """Always raises an Error, since a model of events cannot follow THEN."""
        raise Error(
            f"{model.title} is {with_article(model.type)}, which finds candidates. THEN takes a "
            "model that scores rows, such as a DeepFM trained with train.negatives."
        )
