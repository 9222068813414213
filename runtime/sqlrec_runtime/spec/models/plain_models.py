"""The base declarations of *plain* models, which a library fits in one call, in one process.

These are the classical models, such as k-means. They have no epochs, no search, no warm start and
no embeddings, so the classes here refuse or ignore the options for those.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Feature, Indicator, Label, Number
from sqlrec_runtime.spec.models.column_policy import ColumnPolicy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.models.validation_policy import ValidationPolicy
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import Groups, OptionError
from sqlrec_runtime.spec.options.ignored import CLUSTER_ONLY_OPTIONS, NETWORK_ONLY_OPTIONS
from sqlrec_runtime.spec.options.validation import ValidationOptions

# Further train.* options that a plain model accepts and ignores
_TRAINING_LOOP_OPTIONS = ("patience", "log_every_n_iter", "tensorboard", "intra_threads")


class PlainSettings(TrainSettings):
    weighs_rows: ClassVar[bool] = True  # Whether the model supports train.weight

    @property
    def patience(self) -> None:
        return None

    def check_family_options(self) -> None:
        name = self.model_type.name
        train = self.train
        if self.space:
            option, values = next(iter(self.space.items()))
            message = f"{name} has no search. Train it once for each value."
            raise OptionError(values.prefix + option, message, in_value=False)
        refused = {
            "train.negative_sample_rate": train.negative_sample_rate < 1,
            "train.positive_label": train.positive_label is not None
            and self.model_type.purpose != "classifier",
            "train.weight": train.weight and not self.weighs_rows,
        }
        for option, is_refused in refused.items():
            if is_refused:
                message = f"{name} takes no {option}. Leave it out."
                raise OptionError(option, message, in_value=False)


class PlainColumnPolicy(ColumnPolicy):
    def adapted(self, feature: Feature) -> list[Feature]:
        """Keeps numbers as they are, and gives each id a one-hot coordinate."""
        if isinstance(feature, Number):
            return [feature]
        unsupported = feature.options.keys() - declared.AdmissionOptions.model_fields.keys()
        if unsupported:
            name = self.settings.model_type.name
            raise Error(f"{name} has no embeddings, so it takes no {listing(unsupported)}.")
        return [Indicator(feature.category, options=feature.options)]


class PlainValidationPolicy(ValidationPolicy):
    @property
    def is_needed(self) -> bool:
        return super().is_needed or self.settings.validation.group is not None


@dataclass(frozen=True)
class PlainType(ModelType):
    settings_class: ClassVar[type[PlainSettings]] = PlainSettings
    column_policy: ClassVar[type[ColumnPolicy]] = PlainColumnPolicy
    validation_policy = PlainValidationPolicy
    starts_warm = False
    validates: ClassVar[bool] = False  # Whether the model can be judged on rows held out at random

    @property
    def help_groups(self) -> Groups:
        return super().help_groups if self.validates else self.own_groups

    def option_groups(self, values: Mapping[str, Any]) -> Groups:
        groups: Groups = [
            *self.own_groups,
            *self.family_groups(values),
            ("train.", declared.TrainOptions),
        ]
        if self.validates:
            groups.append(("model.", declared.TaskOptions))
            groups.append(("validation.", ValidationOptions))
        return groups

    def why_ignored(self, option: str) -> str | None:
        if option.startswith("validation.") and not self.validates:
            return f"{self.name} holds no rows out"
        if NETWORK_ONLY_OPTIONS.fullmatch(option) or option in (
            f"train.{each}" for each in _TRAINING_LOOP_OPTIONS
        ):
            return f"only its own options steer the fit of {self.name}"
        return (
            f"{self.name} trains in one process" if CLUSTER_ONLY_OPTIONS.fullmatch(option) else None
        )


def cluster_label(count: int) -> Label:
    """The label of a model that finds `count` clusters, which are numbered from 0."""
    return Label("", "clusters", list(range(count)))
