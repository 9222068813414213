"""Describes options for help, completion and the reference, from their pydantic declarations."""

import json
from typing import NamedTuple

from sqlrec.verbs.table import VERBS
from sqlrec_runtime.spec.options.declaration import Groups, literal_choices
from sqlrec_runtime.spec.options.losses import LOSSES
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS


class OptionHelp(NamedTuple):
    name: str
    default: str
    description: str
    choices: list[str]

    @property
    def text(self) -> str:
        return self.description + (f" One of: {', '.join(self.choices)}." if self.choices else "")


def describe(groups: Groups) -> list[OptionHelp]:
    """Returns the help of each option. `groups` are pairs of a prefix and a pydantic model."""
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


def _choices(name: str, annotation: object) -> list[str]:
    if name.endswith("optimizer"):
        return list(OPTIMIZERS)
    return list(LOSSES) if name == "loss" else literal_choices(annotation)


def option_topics() -> dict[str, Groups]:
    """Returns the option groups of all verbs, by their headings in the help."""
    return {name: groups for verb in VERBS for name, groups in verb.help_topics().items()}
