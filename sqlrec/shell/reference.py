"""The options, as their declarations describe them. `make docs` prints this as docs/options.md."""

import json
from itertools import groupby
from typing import Any, NamedTuple

from sqlrec_runtime.spec import options
from sqlrec_runtime.spec.catalog import all_models
from sqlrec_runtime.spec.declaration import OptionGroup, literal_choices, only
from sqlrec_runtime.spec.event_models import SHARED_BY_EVENT_MODELS
from sqlrec_runtime.spec.losses import LOSSES
from sqlrec_runtime.spec.metrics import METRICS
from sqlrec_runtime.spec.models import Groups
from sqlrec_runtime.spec.optimizers import OPTIMIZERS, Optimizer
from sqlrec_runtime.spec.search import TuneOptions

SHARED_GROUPS: Groups = [
    ("train.", options.TrainOptions),
    ("train.", options.ClusterOptions),
    ("validation.", options.ValidationOptions),
    ("tune.", TuneOptions),
    ("embedding.", options.EmbeddingOptions),
    ("predict.", options.PredictOptions),
    ("evaluate.", options.EvaluateOptions),
    ("summary.", options.SummaryOptions),
    ("recommend.", options.RecommendOptions),
    ("embed.", options.EmbedOptions),
    ("promote.", options.PromoteOptions),
    ("monitor.", options.MonitorOptions),
    ("export.", options.ExportOptions),
]
_NETWORK_GROUPS: Groups = [("model.", options.OneOptimizer), ("model.", options.LossChoice)]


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
        "summary.": [("", options.ExplainOptions)],
        "train.": [("train.", options.NegativeOptions)] if group is options.TrainOptions else [],
        "evaluate.": [("validation.", only(options.IntervalOptions, "interval"))],
    }
    return [(prefix, group), *others.get(prefix, [])]


def topic_of(prefix: str, group: type) -> str:
    return "cluster" if group is options.ClusterOptions else prefix.removesuffix(".")


def markdown() -> str:
    lines = ["# Options", "", "This page is made from the options' declarations by `make docs`."]

    def section(title: str, described: list[OptionHelp], summary: str = "") -> None:
        lines.extend(["", title, *(["", summary] if summary else [])])
        lines.extend(["", "| Option | Default | Meaning |", "|---|---|---|"] if described else [])
        for option in described:
            default = option.default and f"`{option.default}`"
            text = option.text.replace("*", "\\*")
            lines.append(f"| `{option.name}` | {default} | {text} |")

    for prefix, group in SHARED_GROUPS:
        section(f"## {topic_of(prefix, group)}", describe(groups_of(prefix, group)))
    shared = describe([("model.", options.TaskOptions), *_NETWORK_GROUPS])
    section(
        "## Models",
        shared,
        "Every model that learns from rows takes these. A tree model has no optimizer or loss, and "
        "a combined one has two optimizers of its own.",
    )
    section(
        "### Models that learn from events",
        describe(SHARED_BY_EVENT_MODELS),
        "Besides their own, they take these options and no others.",
    )
    for groups, alike in groupby(all_models(), lambda model: model.own_groups):
        models = list(alike)
        summaries = {each.summary: each.name for each in reversed(models)}
        texts = [f"- `{each.name}`: {each.summary}" for each in models]
        summary = "\n".join(texts) if len(summaries) > 1 else models[0].summary
        section(f"### {', '.join(each.name for each in models)}", describe(groups), summary)

    common = describe([("optimizer.", Optimizer)])
    summary = "All take these. TensorFlow 1's names work too, such as `AdagradOptimizer`."
    section("## Optimizers", common, summary)
    for name, optimizer in OPTIMIZERS.items():
        section(
            f"### {name}", [o for o in describe([("optimizer.", optimizer)]) if o not in common]
        )

    lines += ["", "## Losses", "", "| `model.loss` | Labels | Arguments |", "|---|---|---|"]
    for name, loss in LOSSES.items():
        arguments = (
            f"`{o.name} = {o.default}`: {o.text}" for o in describe([("loss.", loss.options)])
        )
        lines.append(f"| `{name}` | {', '.join(loss.tasks)} | {' '.join(arguments)} |")
    lines += ["", "## Metrics", "", "| Metric | Labels | Also spelled |", "|---|---|---|"]
    for name, metric in METRICS.items():
        spellings = ", ".join(f"`{each}`" for each in metric.spellings.split())
        lines.append(f"| `{name}` | {', '.join(metric.tasks)} | {spellings} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
