"""Lists the option groups that each statement takes, and checks options against such groups.

A group (see declaration.py) is a pydantic model of the options under one prefix. The options of TO
TRAIN depend on the model, and are read in spec/models/reading.py.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlrec_runtime.errors import closest, listing, suggest
from sqlrec_runtime.spec.options import refused_names
from sqlrec_runtime.spec.options import verbs as verb_options
from sqlrec_runtime.spec.options.declaration import (
    Group,
    Groups,
    OptionError,
    names_in,
    read_group,
)
from sqlrec_runtime.spec.options.ignored import ignored_options
from sqlrec_runtime.spec.options.optimizers import OPTIMIZERS
from sqlrec_runtime.spec.options.shared import EmbeddingOptions
from sqlrec_runtime.spec.options.validation import GroupOptions, IntervalOptions

_RECOMMEND_GROUP = "recommend.", verb_options.RecommendOptions
# By the word after TO. These are the statements whose options the worker process reads too.
STATEMENT_GROUPS: dict[str, Groups] = {
    "PREDICT": [("predict.", verb_options.PredictOptions)],
    "EVALUATE": [
        ("validation.", IntervalOptions),
        ("evaluate.", verb_options.EvaluateOptions),
        _RECOMMEND_GROUP,
    ],
    "EXPLAIN": [("summary.", verb_options.SummaryOptions), ("", verb_options.ExplainOptions)],
    "RECOMMEND": [
        _RECOMMEND_GROUP,
        ("recommend.", verb_options.DetailOptions),
        ("recommend.", verb_options.ExploreOptions),
        ("predict.", verb_options.WorkerOptions),
    ],
    "EMBED": [("embed.", verb_options.EmbedOptions)],
    "PROMOTE": [
        ("promote.", verb_options.PromoteOptions),
        ("validation.", GroupOptions),
        _RECOMMEND_GROUP,
    ],
    "MONITOR": [("monitor.", verb_options.MonitorOptions)],
}


def check_names(names: Iterable[str], groups: Groups, owner: str) -> None:
    """Raises an OptionError for a name that no group declares. `owner` is the message's subject."""
    known = names_in(groups)
    for name in names:
        if name not in known:
            hint = _remedy(name, known) or _spelling_hint(name, known)
            raise OptionError(name, f"{owner} has no option {name}.{hint}", in_value=False)


def _remedy(name: str, known: list[str]) -> str | None:
    """Advice for a name that is spelled right but is not accepted here, if there is any."""
    prefix, _, short = name.rpartition(".")
    if name in refused_names.OPTIONS:
        return f" {refused_names.OPTIONS[name]}"
    if prefix == "loss" and not any(option.startswith("loss.") for option in known):
        return " loss.* are the arguments of a loss: name it too, as in model.loss = Crossentropy."
    takers = [optimizer for optimizer, group in OPTIMIZERS.items() if short in group.model_fields]
    if takers and f"{prefix}.learning_rate" in known and prefix.endswith("optimizer"):
        return f" Set model.{prefix} to an optimizer that takes it: {listing(takers)}."
    return None


def _spelling_hint(name: str, known: list[str]) -> str:
    """A sentence with the option that the user probably meant, or else with the choices."""
    prefix, _, short = name.rpartition(".")
    # The right name under the wrong prefix is as common as a misspelling.
    # `known` is reversed so that, of options with the same short name, the first one wins.
    by_short = {option.rpartition(".")[2]: option for option in reversed(known)}
    siblings = {
        option.rpartition(".")[2]: option for option in known if option.rpartition(".")[0] == prefix
    }
    longer_name = None
    if prefix == "model":  # Such as model.dnn_hidden_units, where model.hidden_units was typed
        longer_names = (
            option for option in known if option.startswith(prefix) and option.endswith(f"_{short}")
        )
        longer_name = next(longer_names, None)
    likely_name = (
        longer_name
        or by_short.get(short)
        or siblings.get(closest(short, siblings) or "")
        or by_short.get(closest(short, by_short, cutoff=0.75) or "")
        or closest(name, known, cutoff=0.85)
    )
    if likely_name:
        return f" Did you mean {likely_name}?"
    choices = siblings.values() if prefix else ()
    return suggest("", choices or known)


def check_options(values: Mapping[str, object], groups: Groups, owner: str) -> None:
    """Checks the names and values of the options of a statement other than TO TRAIN."""
    ignored = ignored_options(values)
    check_names((name for name in values if name not in ignored), groups, owner)
    for prefix, group in groups:
        read_group(group, prefix, values)


def statement_settings(verb: str, group: type[Group], values: Mapping[str, object]) -> Group:
    """Checks all the options of a statement, and returns the values of one `group` of them."""
    groups = STATEMENT_GROUPS[verb]
    check_options(values, groups, f"TO {verb}")
    prefix = next(prefix for prefix, each in groups if each is group)
    return read_group(group, prefix, values)


def check_column_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the key = value arguments of one column, and returns them in their canonical form."""
    check_names(values, [("", EmbeddingOptions)], "An embedding")
    return read_group(EmbeddingOptions, "", values).model_dump(exclude_unset=True)
