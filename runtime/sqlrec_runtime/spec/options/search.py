"""The options of a hyperparameter search.

range.<option> and choice.<option> give the values to try for an option. Together they are the
search's *space*. The tune.* options limit the search and name its metric. A *trial* is one training
with one value for each searched option.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeGuard

from pydantic import AfterValidator, Field

from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.options.declaration import (
    Numeric,
    OptionError,
    OptionGroup,
    Seconds,
    as_list,
    option,
)
from sqlrec_runtime.spec.options.metrics import METRICS, canonical_metric, resolve_comparison_metric

PREFIXES = ("range.", "choice.")
MAX_TRIALS = 1000  # The upper limit of tune.trials
TRIALS_FILE = "trials.json"  # The record of a search, in a stored version
# A file beside a generated program. It holds the statement in pieces, without the search's options,
# so that the winning options can be filled in.
RETRAIN_FILE = "retrain.json"
_LOGARITHMIC_FROM = 100  # A range whose ends differ by this factor is searched on a log scale.
# SQLFlow's names for options that may be searched
_SQLFLOW_NAMES = {"num_round": "train.num_boost_round"}

# The prefixes of options that cannot be searched, because every trial must be measured on the same
# rows and labels, in the same process
_UNSEARCHABLE = (
    "validation.",
    "tune.",
    "train.seed",
    "train.ignore",
    "train.weight",
    "train.positive_label",
    "train.negatives",
    "train.online_by",
    "train.verbose",
    "train.keep_",
    "train.num_workers",
    "train.num_ps",
    "train.max_ps",
    "train.num_evaluator",
    "train.intra_threads",
    "train.inter_threads",
    "model.n_classes",
    "model.label_",
    "model.weight_column",
    "model.keep_events",
    "num_class",
    "model.repeat",
    "model.goal",
    "model.undo",
    "model.dislike",
    "train.min_label",
)


def _ordered_metric(name: str) -> str:
    """Checks tune.metric, for which either higher or lower must be better."""
    if name.lower() == "loss":
        return "loss"
    if name.lower().startswith("calibration"):
        raise ValueError("it is best at 1, so neither more nor less is better")
    return name


class TuneOptions(OptionGroup):
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS), Numeric] | None = option(
        None,
        "The largest number of trials in a search. The default is 20, or as many as tune.seconds "
        "allows.",
    )
    seconds: Seconds | None = option(None, "The time that all trials together may take.")
    metric: Annotated[str, AfterValidator(_ordered_metric)] | None = option(
        None,
        "The metric that chooses the best trial. The default is the validation loss. It is "
        "recall@10 for TwoTower, and ndcg@10 for other lists and for XGBRanker.",
    )


def tuned_metric(label: Label, asked: str, group: str | None) -> str:
    """The name under which tune.metric is measured."""
    return resolve_comparison_metric(label, asked, group, "tune.metric")[0]


def lower_is_better(metric: str) -> bool:
    """Whether a lower value is better. `metric` must be "loss" or a name that has been checked."""
    try:
        return metric == "loss" or METRICS[canonical_metric(metric)].lower_is_better
    except ValueError:  # The name ends in a label's, as auc_clicked does.
        return lower_is_better(metric.rpartition("_")[0])


@dataclass(frozen=True)
class Range:
    """The values of range.<option>, from `low` to `high`. Two integer ends allow only integers."""

    low: int | float
    high: int | float

    prefix = "range."

    @property
    def values(self) -> list[float]:
        """Both ends, as they are typed."""
        return [self.low, self.high]

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @property
    def is_logarithmic(self) -> bool:
        # In floats, 0.0003 * 100 is not quite 0.03.
        return self.low > 0 and self.high / self.low > _LOGARITHMIC_FROM - 1e-6

    def __contains__(self, value: object) -> bool:
        if not _is_number(value) or (self.is_whole and value != int(value)):
            return False
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Choice:
    """The values of choice.<option>."""

    values: list[Any]

    prefix = "choice."

    def __contains__(self, value: object) -> bool:
        return value in self.values


Space = dict[str, Range | Choice]  # By option


def read_space(values: Mapping[str, object]) -> Space:
    """Collects and checks the range.* and choice.* options among `values`."""
    space: Space = {}
    for typed_name, value in values.items():
        if not typed_name.startswith(PREFIXES):
            continue
        kind, _, name = typed_name.partition(".")
        name = _SQLFLOW_NAMES.get(name, name)
        if name in space:
            raise OptionError(
                typed_name, f"Give range.{name} or choice.{name}, not both.", in_value=False
            )
        if name.startswith(_UNSEARCHABLE):
            message = f"{name} cannot be searched: all trials must share it. Give it one value."
            raise OptionError(typed_name, message, in_value=False)
        read_values = _range if kind == "range" else _choice
        space[name] = read_values(typed_name, as_list(value))
    return space


def as_options(space: Space) -> dict[str, object]:
    """Turns a space back into range.* and choice.* options."""
    return {each.prefix + name: each.values for name, each in space.items()}


def _range(typed_name: str, ends: Sequence[object]) -> Range:
    numbers = [each for each in map(_number, ends) if _is_number(each)]
    if len(ends) != 2 or len(numbers) != 2 or not numbers[0] < numbers[1]:
        message = f"{typed_name} takes two numbers, the lower first. For other values, use choice."
        raise OptionError(typed_name, message)
    return Range(*numbers)


def _choice(typed_name: str, values: Sequence[object]) -> Choice:
    if not values:
        raise OptionError(typed_name, f"{typed_name} needs at least one value.")
    # The values may be lists, so a set cannot remove the repeats.
    return Choice([value for index, value in enumerate(values) if value not in values[:index]])


def _number(value: object) -> object:
    """Parses text as a number if it is one, since the items of a variable's list come as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value) if value.lstrip("+-").isdigit() else float(value)
    return value


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
