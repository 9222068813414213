"""Decides from a training's options whether and how it validates, and whether it refits.

To *refit* is to train again on all rows once the model has been validated.
"""

from dataclasses import dataclass
from typing import Any

from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_options import PeriodOptions
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.options.metrics import metrics_for


@dataclass(frozen=True)
class ValidationPolicy:
    """The default policy for validation. A family of models names its own subclass in its ModelType."""

    settings: TrainSettings

    @property
    def validates(self) -> bool:
        """Whether the options call for holding out rows."""
        if self.asks_for_a_random_split and self.settings.validation.split != 0:
            return self.settings.train.online_by is None
        return self.is_needed or bool(self.settings.validation.split)

    @property
    def is_needed(self) -> bool:
        """Whether early stopping, a search or a validation.* option depends on held-out rows."""
        asked = self.asked_options().keys() - {"split", "group"}
        return self.settings.stops_early or bool(asked or self.settings.space)

    def asked_options(self) -> dict[str, Any]:
        """The validation.* options that differ from their defaults, apart from refit = false."""
        exclude = set() if self.settings.validation.refit else {"refit"}
        asked = self.settings.validation.model_dump(exclude_defaults=True, exclude=exclude)
        return asked | self.settings.group(PeriodOptions).model_dump(exclude_defaults=True)

    @property
    def asks_for_a_random_split(self) -> bool:
        """Whether the statement has validation.by = none."""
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
        """Whether the model is trained again on all rows.

        By default it is if the latest rows were held out, since they say most about the rows to
        come.
        """
        if self.settings.validation.refit is not None:
            return self.settings.validation.refit
        return self.latest_by is not None and self.settings.model_type.validates_by_time

    def metric_names(self, label: Label) -> list[str]:
        """The metrics that validation reports."""
        asked = self.settings.validation.metrics
        group = self.settings.validation.group
        if not asked and self.settings.ranks:  # Its scores only give an order.
            return ["ndcg@10"] if group else []
        return metrics_for(label, asked, group)


def validation_policy(settings: TrainSettings) -> ValidationPolicy:
    return (settings.model_type.validation_policy or ValidationPolicy)(settings)
