"""The losses that model.loss can name, and their arguments. The names are Keras's."""

from typing import Annotated, ClassVar, NamedTuple

from pydantic import AfterValidator

from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.columns import Task
from sqlrec_runtime.spec.options.declaration import NonNegative, OptionGroup, Positive, Rate, option


class LossOptions(OptionGroup):
    """The base of the loss.* option groups. A loss without arguments uses it as it is."""

    summary: ClassVar[str] = ""


class CrossentropyOptions(LossOptions):
    label_smoothing: Rate = option(
        0.0, "The share of each label's probability that is spread evenly over all classes."
    )


class FocalOptions(LossOptions):
    gamma: NonNegative = option(
        2.0, "How strongly the rows that are already predicted well are weighted down."
    )


class HuberOptions(LossOptions):
    delta: Positive = option(
        1.0,
        "The size of error, in the label's units, at which the loss turns from squared to linear.",
    )


class LossType(NamedTuple):
    """The declaration of a loss: the tasks that it suits, and its arguments."""

    tasks: tuple[Task, ...]
    options: type[LossOptions] = LossOptions
    power: int = 0  # The loss is in the label's unit raised to this power.
    is_relative: bool = False  # It compares by ratio, so the model predicts a logarithm.


_CLASSES: tuple[Task, ...] = ("binary", "multiclass")
_VALUES: tuple[Task, ...] = ("regression", "binary")

LOSSES = {
    "Crossentropy": LossType(_CLASSES, CrossentropyOptions),
    "FocalCrossentropy": LossType(_CLASSES, FocalOptions),
    "Hinge": LossType(_CLASSES),
    "SquaredHinge": LossType(_CLASSES),
    "MeanSquaredError": LossType(_VALUES, power=2),
    "MeanAbsoluteError": LossType(_VALUES, power=1),
    "Huber": LossType(_VALUES, HuberOptions, power=1),
    "LogCosh": LossType(_VALUES, power=1),
    "MeanAbsolutePercentageError": LossType(("regression",), is_relative=True),
    "MeanSquaredLogarithmicError": LossType(("regression",), is_relative=True),
    "Poisson": LossType(("regression",), power=1, is_relative=True),
}
# Other spellings, in lower case
_SHORT_NAMES = {
    "mse": "MeanSquaredError",
    "mae": "MeanAbsoluteError",
    "mape": "MeanAbsolutePercentageError",
    "msle": "MeanSquaredLogarithmicError",
    "logloss": "Crossentropy",
    "kldivergence": "Crossentropy",  # The same, for a label that is certain
}


def default_loss(task: Task) -> str:
    return "MeanSquaredError" if task == "regression" else "Crossentropy"


def canonical_loss(name: str) -> str:
    """The key in LOSSES for any of Keras's spellings. An unknown name raises a ValueError."""
    folded = name.lower().rpartition(".")[2].replace("_", "")
    # The label says which of Keras's variants is meant.
    folded = folded.removeprefix("sparse").removeprefix("categorical").removeprefix("binary")
    spellings = {known.lower(): known for known in LOSSES} | _SHORT_NAMES
    if folded not in spellings:
        raise ValueError(f"there is no such loss.{suggest(name, LOSSES)}")
    return spellings[folded]


LossName = Annotated[str, AfterValidator(canonical_loss)]
