"""Which rows are held out, how they are measured, and whether a refit follows."""

from dataclasses import dataclass
from typing import Any

from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_options import PeriodOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.metrics import metrics_for


@dataclass(frozen=True)
class ValidationPolicy:
    """A family subclasses this for what it does differently, and names it in its ModelType."""

    settings: TrainSettings

    @property
    def validates(self) -> bool:
        if self.asks_for_a_random_split and self.settings.validation.split != 0:
            return self.settings.train.online_by is None
        return self.is_needed or bool(self.settings.validation.split)

    @property
    def is_needed(self) -> bool:
        asked = self.asked_options().keys() - {"split", "group"}
        return self.settings.stops_early or bool(asked or self.settings.space)

    def asked_options(self) -> dict[str, Any]:
        """The validation options that ask for something. To decline a refit asks for nothing."""
        exclude = set() if self.settings.validation.refit else {"refit"}
        asked = self.settings.validation.model_dump(exclude_defaults=True, exclude=exclude)
        return asked | self.settings.group(PeriodOptions).model_dump(exclude_defaults=True)

    @property
    def asks_for_a_random_split(self) -> bool:
        """Whether it has validation.by = none."""
        return (
            self.settings.validation.by is None
            and "by" in self.settings.validation.model_fields_set
        )

    @property
    def leaves_the_split_open(self) -> bool:
        """Whether the model could validate on its latest rows, and no option rules that out."""
        options = self.settings.validation
        is_settled = "by" in options.model_fields_set or options.select or options.split == 0
        return self.settings.model_type.validates_by_time and not (
            is_settled or self.settings.train.online_by
        )

    @property
    def latest_by(self) -> str | None:
        """The column by which the latest rows are held out."""
        return self.settings.row_time if self.leaves_the_split_open else self.settings.validation.by

    @property
    def refits(self) -> bool:
        """The latest rows say most about those to come, so a model is not saved without them."""
        if self.settings.validation.refit is not None:
            return self.settings.validation.refit
        return self.latest_by is not None and self.settings.model_type.validates_by_time

    def metric_names(self, label: Label) -> list[str]:
        """The metrics that validation reports."""
        asked = self.settings.validation.metrics
        group = self.settings.validation.group
        if not asked and self.settings.ranks:  # Errors mean nothing for its scores.
            return ["ndcg@10"] if group else []
        return metrics_for(label, asked, group)


def validation_policy(settings: TrainSettings) -> ValidationPolicy:
    return (settings.model_type.validation_policy or ValidationPolicy)(settings)
