"""The options of a tree model as read from a statement: its booster, objective and patience."""

from typing import cast

from sqlrec_runtime.families.trees.model_type import TreeType
from sqlrec_runtime.families.trees.options import DROPOUT_OPTIONS
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.models.types import Purpose
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.shared import RoundOptions


class TreeSettings(TrainSettings):
    title = "A tree model"

    @property
    def tree_type(self) -> TreeType:
        return cast(TreeType, self.model_type)

    @property
    def booster(self) -> str:
        return self.keywords.get("booster", self.tree_type.booster)

    @property
    def objective(self) -> str | None:
        return self.keywords.get("objective", self.tree_type.objective)

    @property
    def objective_purpose(self) -> Purpose | None:
        if self.objective is None:
            return None
        return "classifier" if self.objective.startswith(("binary", "multi")) else "regressor"

    @property
    def ranks(self) -> bool:
        return (self.objective or "").startswith("rank")

    @property
    def patience(self) -> int | None:
        return self.train.patience or self.keywords.get("early_stopping_rounds")

    def overruled_options(self) -> dict[str, str]:
        """Maps each given option that has no effect to the option that takes its place."""
        rounds = self.group(RoundOptions).num_boost_round
        winners = {
            "early_stopping_rounds": ("train.patience", self.train.patience),
            "num_class": ("model.n_classes", self.task.n_classes),
        }
        if not self.tree_type.is_forest:  # A forest grows n_estimators trees in each round.
            winners["n_estimators"] = winners["n_trees"] = ("train.num_boost_round", rounds)
        overruled = {}
        for name, (winner, value) in winners.items():
            option = self.model_type.prefix + name
            if value is not None and option in self.given and self.keywords[name] != value:
                overruled[option] = winner
        return overruled

    def unused_dropout_options(self) -> list[str]:
        if self.booster == "dart":
            return []
        return [name for name in DROPOUT_OPTIONS if name in self.keywords]

    def check_family_options(self) -> None:
        purpose = self.model_type.purpose
        if self.objective is not None and purpose not in (None, self.objective_purpose):
            raise OptionError(
                "objective", f"{self.objective} does not suit {self.model_type.name}."
            )
