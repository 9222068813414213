"""Declares AutoClassifier and AutoRegressor: their options, and how these affect a training.

An Auto model tries linear, tree and network models (its members), and blends the best. The
compiler reads this module too, so it imports no heavy library. family.py does the fitting.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import Categorical, Feature
from sqlrec_runtime.spec.models.column_policy import ColumnPolicy
from sqlrec_runtime.spec.models.search_policy import SearchPolicy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import ModelType, Purpose
from sqlrec_runtime.spec.models.validation_policy import ValidationPolicy
from sqlrec_runtime.spec.options.declaration import (
    Folded,
    Groups,
    Listed,
    OptionGroup,
    Seconds,
    option,
)
from sqlrec_runtime.spec.options.ignored import CLUSTER_ONLY_OPTIONS, NETWORK_ONLY_OPTIONS
from sqlrec_runtime.spec.options.shared import EVICTING

Kind = Literal["linear", "trees", "network"]
# The train.* options that tune a single fit, which an Auto model ignores
_OF_ONE_FIT = (
    "patience",
    "log_every_n_iter",
    "tensorboard",
    "intra_threads",
    "negative_sample_rate",
)
# The options of SQLFlow's AdaNet models, which are accepted and ignored
_OF_ADANET = re.compile(
    r"model\.(layer_size|activation_fn|complexity_penalty|search_every_n_steps|config)"
    r"|model\.(linear_)?optimizer|(linear_)?optimizer\.\w+"
)


class AutoOptions(OptionGroup):
    members: Annotated[list[Annotated[Kind, Folded]], Field(min_length=1), Listed] = option(
        ["linear", "trees", "network"], "The kinds of model to try."
    )


class AutoBudget(OptionGroup):
    seconds: Seconds | None = option(
        None,
        "The seconds that training may take. By default 120, or 600 for each million rows if that "
        "is more.",
    )


class AutoSettings(TrainSettings):
    title = "An Auto model"

    @property
    def stops_early(self) -> bool:
        return True


class AutoColumnPolicy(ColumnPolicy):
    embeds = True

    def adapted(self, feature: Feature) -> list[Feature]:
        """Returns the feature unchanged.

        Raises an Error if the feature evicts ids or has a dynamic_dim, since the members share
        their ids.
        """
        options = feature.options if isinstance(feature, Categorical) else {}
        # These options renumber the ids of a saved network, which the other members share.
        if refused := [name for name in options if name in (*EVICTING, "dynamic_dim")]:
            raise Error(
                f"The members of an Auto model share their ids, so it takes no {listing(refused)}."
            )
        return [feature]


class AutoValidationPolicy(ValidationPolicy):
    @property
    def refits(self) -> bool:
        """Whether the members are fitted again on all rows: by default, unless validation has a
        query.
        """
        asked = self.settings.validation.refit
        return self.settings.validation.select is None if asked is None else asked


class AutoSearchPolicy(SearchPolicy):
    def own_space(self) -> None:
        """An Auto model runs its own search, so it offers no space of settings to tune."""


@dataclass(frozen=True)
class AutoType(ModelType):
    starts_warm = False
    settings_class = AutoSettings
    column_policy = AutoColumnPolicy
    validation_policy = AutoValidationPolicy
    search_policy = AutoSearchPolicy

    @property
    def own_groups(self) -> Groups:
        return [*super().own_groups, ("train.", AutoBudget)]

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        return [*super().family_groups(values), ("train.", AutoBudget)]

    def why_ignored(self, option: str) -> str | None:
        if _OF_ADANET.fullmatch(option):
            return "it is AdaNet's, and an Auto model chooses its members' settings itself"
        if NETWORK_ONLY_OPTIONS.fullmatch(option) or option in (
            f"train.{name}" for name in _OF_ONE_FIT
        ):
            return "an Auto model sets up its members' fits itself"
        return (
            "an Auto model trains in one process"
            if CLUSTER_ONLY_OPTIONS.fullmatch(option)
            else None
        )


_PURPOSES: tuple[Purpose, ...] = ("classifier", "regressor")
MODELS: list[ModelType] = [
    AutoType(
        f"Auto{purpose.title()}",
        AutoOptions,
        "Tries linear, tree and network models, and blends the best.",
        purpose=purpose,
    )
    for purpose in _PURPOSES
]
