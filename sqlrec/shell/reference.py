"""The reference of options. `make docs` prints it as docs/options.md."""

from itertools import groupby

from sqlrec.shell.option_help import OptionHelp, describe, option_topics
from sqlrec_runtime.catalog.models import all_models
from sqlrec_runtime.spec.models.event_models import SHARED_BY_EVENT_MODELS
from sqlrec_runtime.spec.options import shared as options
from sqlrec_runtime.spec.options.declaration import Groups
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.metrics import METRICS
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS, Optimizer

_NETWORK_GROUPS: Groups = [("model.", options.OneOptimizer), ("model.", options.LossChoice)]


def markdown() -> str:
    lines = ["# Options", "", "This page is made from the options' declarations by `make docs`."]

    def section(title: str, described: list[OptionHelp], summary: str = "") -> None:
        lines.extend(["", title, *(["", summary] if summary else [])])
        lines.extend(["", "| Option | Default | Meaning |", "|---|---|---|"] if described else [])
        for option in described:
            default = option.default and f"`{option.default}`"
            text = option.text.replace("*", "\\*")
            lines.append(f"| `{option.name}` | {default} | {text} |")

    for topic, groups in option_topics().items():
        section(f"## {topic}", describe(groups))
    shared = describe([("model.", options.TaskOptions), *_NETWORK_GROUPS])
    section(
        "## Models",
        shared,
        "The networks take these, and a combined one has two optimizers of its own. Other models "
        "have no optimizer or loss, and those without a label or for forecasts take none of these.",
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
