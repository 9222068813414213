"""The base class of every network's declaration: which options it takes, and where its columns go.

declaration.py has the instances. "Group" means two things here. An option group is a class of
options under a prefix such as "model.". A column group is what follows FOR in a COLUMN clause, and
says whether a column feeds the model's linear part, its deep part, or by default both.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlrec_runtime.families.network import options as zoo
from sqlrec_runtime.spec.columns import DEEP_GROUP, DEFAULT_GROUP, LINEAR_GROUP
from sqlrec_runtime.spec.models.types import ModelType
from sqlrec_runtime.spec.options import shared as declared
from sqlrec_runtime.spec.options.declaration import Groups, OptionGroup, read_group
from sqlrec_runtime.spec.options.losses import LOSSES, LossOptions
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS

LINEAR_ONLY = (DEFAULT_GROUP, LINEAR_GROUP)  # The column groups of a model without a deep part


@dataclass(frozen=True)
class NetworkType(ModelType):
    """Describes one network without importing it. `groups` are the column groups that it accepts."""

    groups: tuple[str, ...] = (DEFAULT_GROUP, LINEAR_GROUP, DEEP_GROUP)
    factory: str = ""  # module.Name, under models/. It takes the model's options as keywords.
    optimizer: str = "Adam"  # The name of the default optimizer

    optimizer_choice: ClassVar[type[OptionGroup]] = declared.OneOptimizer
    sides: ClassVar[tuple[str, ...]] = ()  # The groups that each have a tower
    flags_nulls: ClassVar[bool] = True  # Whether the network is told which numbers were NULL

    @property
    def help_groups(self) -> Groups:
        shared: Groups = [("model.", self.optimizer_choice), ("model.", declared.LossChoice)]
        shared.append(("train.", zoo.StartOptions))
        return list(dict.fromkeys([*self.own_groups, *shared, *super().help_groups]))

    @property
    def parts(self) -> tuple[str, ...]:
        """The column groups that each get a copy of a column which names no group."""
        return (DEFAULT_GROUP,)

    def family_groups(self, values: Mapping[str, Any]) -> Groups:
        """Returns the option groups of all networks, for the optimizers and the loss in `values`."""
        chosen = read_group(self.optimizer_choice, "model.", values).model_dump()
        optimizers = [
            (f"{option}.", OPTIMIZERS[name or self.optimizer]) for option, name in chosen.items()
        ]
        loss = read_group(declared.LossChoice, "model.", values).loss
        return [
            ("model.", self.optimizer_choice),
            ("model.", declared.LossChoice),
            *optimizers,
            ("loss.", LOSSES[loss].options if loss else LossOptions),
            ("embedding.", declared.EmbeddingOptions),
            ("train.", declared.ClusterOptions),
            ("train.", zoo.StartOptions),
        ]

    def why_ignored(self, option: str) -> str | None:
        if option in ("embedding.dim", "embedding.dynamic_dim") and self.groups == LINEAR_ONLY:
            return "a linear model has one weight for each id"
        return None

    def reaches(self, group: str, part: str) -> bool:
        """Whether the columns of `group` reach the model's linear or deep `part`."""
        return part in self.groups and (group == part or group not in (LINEAR_GROUP, DEEP_GROUP))
