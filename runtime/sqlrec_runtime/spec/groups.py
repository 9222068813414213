"""Which options each statement and model takes, and the check of their names."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from sqlrec_runtime.errors import Error, closest, suggest
from sqlrec_runtime.spec import options as declared
from sqlrec_runtime.spec.catalog import ModelType, find_model
from sqlrec_runtime.spec.declaration import OptionError, OptionGroup, names_in, read_group
from sqlrec_runtime.spec.ignored_options import moot_options
from sqlrec_runtime.spec.losses import LOSSES, LossOptions
from sqlrec_runtime.spec.optimizers import OPTIMIZERS
from sqlrec_runtime.spec.options import EmbeddingOptions

Group = TypeVar("Group", bound=OptionGroup)
Groups = list[tuple[str, type[OptionGroup]]]

STATEMENT_GROUPS: dict[str, Groups] = {
    "PREDICT": [("predict.", declared.PredictOptions)],
    "EVALUATE": [("validation.", declared.MetricOptions)],
    "EXPLAIN": [("summary.", declared.SummaryOptions), ("", declared.ExplainOptions)],
    "RECOMMEND": [("recommend.", declared.RecommendOptions)],
    "PROMOTE": [("promote.", declared.PromoteOptions), ("validation.", declared.GroupOptions)],
    "EXPORT": [("export.", declared.ExportOptions)],
}


def train_groups(model: ModelType, values: Mapping[str, Any]) -> Groups:
    """The options that a model takes. Those of its optimizers and loss depend on `values`."""
    groups: Groups = [(model.prefix, model.options), ("model.", declared.TaskOptions)]
    if model.trees:
        groups += [("embedding.", declared.AdmissionOptions), ("train.", declared.RoundOptions)]
    else:
        choosers = declared.TwoOptimizers if model.is_combined else declared.OneOptimizer
        chosen = read_group(choosers, "model.", values).model_dump()
        groups += [("model.", choosers), ("model.", declared.LossChoice)]
        groups += [(f"{k}.", OPTIMIZERS[name or model.optimizer]) for k, name in chosen.items()]
        loss = read_group(declared.LossChoice, "model.", values).loss
        groups += [("loss.", LOSSES[loss].options if loss else LossOptions)]
        groups += [("embedding.", EmbeddingOptions), ("train.", declared.ClusterOptions)]
    return [*groups, ("train.", declared.TrainOptions), ("validation.", declared.ValidationOptions)]


def option_groups(verb: str, model_name: str, typed: Mapping[str, str]) -> Groups:
    """The options that an unfinished statement could still take."""
    if verb != "TRAIN":
        return STATEMENT_GROUPS.get(verb, [])
    for values in ({name: text.strip("'\"") for name, text in typed.items() if text}, {}):
        with suppress(Error):
            return train_groups(find_model(model_name), values)
    return []


def check_names(names: Iterable[str], groups: Groups, owner: str) -> None:
    known = names_in(groups)
    for name in names:
        if name in known:
            continue
        prefix, _, short = name.rpartition(".")
        # The right name under the wrong prefix is as common as a misspelling.
        by_short = {option.rpartition(".")[2]: option for option in reversed(known)}
        siblings = {
            option.rpartition(".")[2]: option
            for option in known
            if option.rpartition(".")[0] == prefix
        }
        is_part = (
            option for option in known if option.startswith(prefix) and option.endswith(f"_{short}")
        )
        near = (
            (prefix == "model" and next(is_part, None))
            or by_short.get(short)
            or siblings.get(closest(short, siblings) or "")
            or by_short.get(closest(short, by_short, cutoff=0.75) or "")
            or closest(name, known, cutoff=0.85)
        )
        hint = f" Did you mean {near}?" if near else suggest("", siblings.values() or known)
        if prefix == "loss" and not siblings:
            hint = (
                " loss.* are the arguments of a loss: name it too, as in model.loss = Crossentropy."
            )
        raise OptionError(name, f"{owner} has no option {name}.{hint}", in_value=False)


def statement_settings(verb: str, group: type[Group], values: Mapping[str, Any]) -> Group:
    """One group of the options of a statement other than TO TRAIN."""
    groups, moot = STATEMENT_GROUPS[verb], moot_options(values)
    check_names(
        (name for name in values if name not in moot),
        groups,
        "EXPORT MODEL" if verb == "EXPORT" else f"TO {verb}",
    )
    read = {each: read_group(each, prefix, values) for prefix, each in groups}
    return read[group]  # type: ignore[return-value]


def check_column_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """The key = value arguments of one column, checked and in their canonical form."""
    check_names(values, [("", EmbeddingOptions)], "An embedding")
    return read_group(EmbeddingOptions, "", values).model_dump(exclude_unset=True)
