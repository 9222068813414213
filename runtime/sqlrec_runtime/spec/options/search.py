"""range., choice. and tune.: what a search may try, and for how long."""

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
from sqlrec_runtime.spec.options.metrics import METRICS, canonical_metric, promotion_metric

PREFIXES = ("range.", "choice.")
MAX_TRIALS = 1000
TRIALS_FILE = "trials.json"  # In a version
RETRAIN_FILE = "retrain.json"  # Beside a program: its statement, in pieces, without the search
_LOGARITHMIC_FROM = 100
_SQLFLOW_NAMES = {"num_round": "train.num_boost_round"}

# Each trial must be measured on the same rows and labels, in the same process.
_UNSEARCHABLE = (
    "validation.", "tune.", "train.seed", "train.ignore", "train.weight", "train.positive_label",
    "train.negatives", "train.online_by", "train.verbose", "train.keep_", "train.num_workers",
    "train.num_ps", "train.max_ps", "train.num_evaluator", "train.intra_threads",
    "train.inter_threads",
    "model.n_classes", "model.label_", "model.weight_column", "model.keep_events", "num_class",
    "model.repeat", "model.goal", "model.undo", "model.dislike", "train.min_label",
)  # fmt: skip


def _ordered_metric(name: str) -> str:
    if name.lower() == "loss":
        return "loss"
    if name.lower().startswith("calibration"):
        raise ValueError("it is best at 1, so neither more nor less is better")
    return name


class TuneOptions(OptionGroup):
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS), Numeric] | None = option(
        None, "The most trials. By default 20, or as many as tune.seconds allows."
    )
    seconds: Seconds | None = option(None, "The time that all trials together may take.")
    metric: Annotated[str, AfterValidator(_ordered_metric)] | None = option(
        None, "What chooses the best. By default the validation loss, or for lists ndcg@10."
    )


def tuned_metric(label: Label, asked: str, group: str | None) -> str:
    """The name under which tune.metric is measured."""
    return promotion_metric(label, asked, group, "tune.metric")[0]


def lower_is_better(metric: str) -> bool:
    try:
        return metric == "loss" or METRICS[canonical_metric(metric)].lower_is_better
    except ValueError:  # Of one label among several, as in auc_clicked
        return lower_is_better(metric.rpartition("_")[0])


@dataclass(frozen=True)
class Range:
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
    values: list[Any]

    prefix = "choice."

    def __contains__(self, value: object) -> bool:
        return value in self.values


Space = dict[str, Range | Choice]  # By option


def read_space(values: Mapping[str, object]) -> Space:
    space: Space = {}
    for typed, value in values.items():
        if not typed.startswith(PREFIXES):
            continue
        kind, _, name = typed.partition(".")
        name = _SQLFLOW_NAMES.get(name, name)
        if name in space:
            raise OptionError(typed, f"Give range.{name} or choice.{name}, not both.", False)
        if name.startswith(_UNSEARCHABLE):
            message = f"{name} cannot be searched: all trials must share it. Give it one value."
            raise OptionError(typed, message, in_value=False)
        space[name] = (_range if kind == "range" else _choice)(typed, as_list(value))
    return space


def as_options(space: Space) -> dict[str, object]:
    return {each.prefix + name: each.values for name, each in space.items()}


def _range(typed: str, ends: Sequence[object]) -> Range:
    numbers = [each for each in map(_number, ends) if _is_number(each)]
    if len(ends) != 2 or len(numbers) != 2 or not numbers[0] < numbers[1]:
        message = f"{typed} takes two numbers, the lower first. For other values, use choice."
        raise OptionError(typed, message)
    return Range(*numbers)


def _choice(typed: str, values: Sequence[object]) -> Choice:
    if not values:
        raise OptionError(typed, f"{typed} needs at least one value.")
    return Choice([each for n, each in enumerate(values) if each not in values[:n]])


def _number(value: object) -> object:
    """A variable's list comes as text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value) if value.lstrip("+-").isdigit() else float(value)
    return value


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
