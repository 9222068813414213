"""The options, as their declarations describe them. `make docs` prints this as docs/options.md."""

import json
from typing import NamedTuple

from sqlrec_runtime.models.catalog import MODELS
from sqlrec_runtime.spec import options
from sqlrec_runtime.spec.declaration import literal_choices
from sqlrec_runtime.spec.optimizers import OPTIMIZERS
from sqlrec_runtime.spec.settings import Groups

SHARED_GROUPS: Groups = [
    ("train.", options.TrainOptions),
    ("validation.", options.ValidationOptions),
    ("embedding.", options.EmbeddingOptions),
    ("predict.", options.PredictOptions),
]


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
            list(OPTIMIZERS) if name.endswith("optimizer") else literal_choices(field.annotation),
        )
        for prefix, group in groups
        for name, field in group.model_fields.items()
    ]


def markdown() -> str:
    lines = ["# Options", "", "This page is made from the options' declarations by `make docs`."]

    def section(title: str, groups: Groups, summary: str = "") -> None:
        lines.extend(["", title, "", *([summary, ""] if summary else [])])
        lines.extend(["| Option | Default | Meaning |", "|---|---|---|"])
        for option in describe(groups):
            default = option.default and f"`{option.default}`"
            text = option.text.replace("*", "\\*")
            lines.append(f"| `{option.name}` | {default} | {text} |")

    for prefix, group in SHARED_GROUPS:
        section(f"## {prefix[:-1]}", [(prefix, group)])
    section("## Models", [("model.", options.TaskOptions)], "Every model takes these.")
    for model in MODELS:
        section(f"### {model.name}", [("model.", model.options)], model.summary)
    lines += ["", "## Optimizers", "", "TensorFlow 1's names work too, such as `AdagradOptimizer`."]
    for name, optimizer in OPTIMIZERS.items():
        section(f"### {name}", [("optimizer.", optimizer)])
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(markdown(), end="")
