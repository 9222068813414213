"""The options, as their declarations describe them."""

import json
from typing import Any, NamedTuple

from sqlrec_runtime.families.network.options import StartOptions
from sqlrec_runtime.spec.models.types import Groups
from sqlrec_runtime.spec.optimization.options import SolverOptions, UnknownOptions
from sqlrec_runtime.spec.options import shared as options
from sqlrec_runtime.spec.options import verbs as verb_options
from sqlrec_runtime.spec.options.declaration import OptionGroup, literal_choices, only
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS
from sqlrec_runtime.spec.options.search import TuneOptions

SHARED_GROUPS: Groups = [
    ("train.", options.TrainOptions),
    ("train.", options.ClusterOptions),
    ("validation.", options.ValidationOptions),
    ("tune.", TuneOptions),
    ("embedding.", options.EmbeddingOptions),
    ("predict.", verb_options.PredictOptions),
    ("evaluate.", verb_options.EvaluateOptions),
    ("summary.", verb_options.SummaryOptions),
    ("recommend.", verb_options.RecommendOptions),
    ("embed.", verb_options.EmbedOptions),
    ("promote.", verb_options.PromoteOptions),
    ("monitor.", verb_options.MonitorOptions),
    ("export.", verb_options.ExportOptions),
    ("solver.", SolverOptions),
]
_OF_TRAINING: Groups = [("train.", StartOptions), ("train.", options.NegativeOptions)]


class OptionHelp(NamedTuple):
    name: str
    default: str
    description: str
    choices: list[str]

    @property
    def text(self) -> str:
        return self.description + (f" One of: {', '.join(self.choices)}." if self.choices else "")


def describe(groups: Groups) -> list[OptionHelp]:
    return [
        OptionHelp(
            prefix + name,
            "" if field.default is None else json.dumps(field.default).replace('"', ""),
            field.description or "",
            _choices(name, field.annotation),
        )
        for prefix, group in groups
        for name, field in group.model_fields.items()
    ]


def _choices(name: str, annotation: Any) -> list[str]:
    if name.endswith("optimizer"):
        return list(OPTIMIZERS)
    return list(LOSSES) if name == "loss" else literal_choices(annotation)


def groups_of(prefix: str, group: type[OptionGroup]) -> Groups:
    """With the options that belong to its topic under another prefix."""
    others: dict[str, Groups] = {
        "solver.": [("", UnknownOptions)],
        "summary.": [("", verb_options.ExplainOptions)],
        "train.": _OF_TRAINING if group is options.TrainOptions else [],
        "evaluate.": [("validation.", only(options.IntervalOptions, "interval"))],
    }
    return [(prefix, group), *others.get(prefix, [])]


def topic_of(prefix: str, group: type) -> str:
    return "cluster" if group is options.ClusterOptions else prefix.removesuffix(".")
