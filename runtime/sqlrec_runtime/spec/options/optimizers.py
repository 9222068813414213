"""Declares the optimizers and their arguments, which are Keras's.

Each class is the group of optimizer.* options for one optimizer. The update formulas are in
`families/network/embedding/optimizers.py`.
"""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.options.declaration import (
    Count,
    NonNegative,
    Numeric,
    OptionGroup,
    Positive,
    Rate,
    option,
)


def _rate(default: float) -> float:
    return option(default, "The learning rate.")


def _epsilon() -> float:
    return option(1e-7, "A small number that is added to the denominator to keep it above 0.")


def _weight_decay(default: float | None) -> float:
    return option(default, "Each step shrinks the weights by this share, times the learning rate.")


def _accumulator(default: float) -> float:
    return option(default, "The initial value of the sum of squared gradients.")


class Optimizer(OptionGroup):
    """The arguments that every optimizer takes."""

    name: ClassVar[str]
    learning_rate: Positive = option(
        0.001,
        "The learning rate. Unless you set it, it is raised for few rows or with train.average, "
        "up to 0.01.",
    )
    weight_decay: NonNegative | None = _weight_decay(None)
    clipvalue: Positive | None = option(
        None, "Clip each element of a gradient to this absolute value."
    )
    clipnorm: Positive | None = option(
        None, "Scale each variable's gradient down to at most this norm."
    )

    @property
    def slots(self) -> list[float]:
        """The initial value of each slot: a number of state that is kept for every weight."""
        return [0.0]


class Moments(Optimizer):
    """The base of Adam and its relatives, which keep running means of the gradient and its square."""

    beta_1: Rate = option(0.9, "The decay rate of the running mean of the gradient.")
    beta_2: Rate = option(0.999, "The decay rate of the running mean of the squared gradient.")
    epsilon: Positive = _epsilon()

    @property
    def slots(self) -> list[float]:
        slot_count = 3 if getattr(self, "amsgrad", False) else 2
        return [0.0] * slot_count


class Adam(Moments):
    name = "Adam"
    amsgrad: bool = option(
        False, "Use AMSGrad, which divides by the largest mean squared gradient so far."
    )


class AdamW(Adam):
    name = "AdamW"
    weight_decay: NonNegative = _weight_decay(0.004)


class AdamAsync(Moments):
    """DeepRec's name for Adam on the touched rows alone, which is what Adam is here."""

    name = "AdamAsync"


class Adamax(Moments):
    name = "Adamax"


class Nadam(Moments):
    name = "Nadam"


class Lamb(Moments):
    name = "Lamb"


class Adagrad(Optimizer):
    name = "Adagrad"
    learning_rate: Positive = _rate(0.05)
    initial_accumulator_value: NonNegative = _accumulator(0.1)
    epsilon: Positive = _epsilon()

    @property
    def slots(self) -> list[float]:
        return [self.initial_accumulator_value]


class AdagradDecay(Optimizer):
    name = "AdagradDecay"
    learning_rate: Positive = _rate(0.05)
    initial_accumulator_value: Positive = option(
        0.1, "The initial and the lowest value of the sum of squared gradients."
    )
    accumulator_decay_step: Count = option(
        100_000, "The number of steps between two decays of the sum of squared gradients."
    )
    accumulator_decay_rate: Rate = option(
        0.9, "The share of the sum of squared gradients that each decay leaves."
    )

    @property
    def slots(self) -> list[float]:
        return [self.initial_accumulator_value, 0.0]


class Adadelta(Optimizer):
    name = "Adadelta"
    learning_rate: Positive = _rate(1.0)
    rho: Rate = option(
        0.95, "The decay rate of the running means of the squared gradients and updates."
    )
    epsilon: Positive = _epsilon()

    @property
    def slots(self) -> list[float]:
        return [0.0, 0.0]


class Adafactor(Optimizer):
    name = "Adafactor"
    learning_rate: Positive = _rate(0.01)
    beta_2_decay: Annotated[float, Field(lt=0), Numeric] = option(
        -0.8, "The exponent that sets how fast old squared gradients are forgotten."
    )
    epsilon_1: Positive = option(1e-30, "A small number that is added to the squared gradients.")
    epsilon_2: Positive = option(
        1e-3, "Steps are relative to the size of the weights, which is taken to be at least this."
    )
    clip_threshold: Positive = option(1.0, "The largest root mean square of an update.")


class Ftrl(Optimizer):
    name = "Ftrl"
    learning_rate: Positive = _rate(0.1)
    learning_rate_power: Annotated[float, Field(le=0), Numeric] = option(
        -0.5,
        "The exponent that sets how the learning rate falls during training. 0 keeps it fixed.",
    )
    # Gradients are means over a batch, so Keras's 0.1 would hold a rare id still.
    initial_accumulator_value: NonNegative = _accumulator(1e-6)
    l1_regularization_strength: NonNegative = option(
        0.0, "The strength of L1 regularization, which makes small weights exactly 0."
    )
    l2_regularization_strength: NonNegative = option(
        0.0, "The strength of the L2 penalty that stabilizes the steps."
    )
    l2_shrinkage_regularization_strength: NonNegative = option(
        0.0, "The strength of the L2 penalty that shrinks the weights."
    )
    beta: NonNegative = option(
        0.0,
        "A number that is added to the root of the sum of squared gradients, which damps the "
        "first steps.",
    )

    @property
    def slots(self) -> list[float]:
        return [self.initial_accumulator_value, 0.0]


class Lion(Optimizer):
    name = "Lion"
    beta_1: Annotated[float, Field(gt=0, lt=1), Numeric] = option(
        0.9, "The weight of the gradient's running mean in the direction of a step."
    )
    beta_2: Rate = option(0.99, "The decay rate of the running mean of the gradient.")


class Muon(Optimizer):
    """As in Keras, embeddings and vectors are left to AdamW."""

    name = "Muon"
    weight_decay: NonNegative = _weight_decay(0.004)
    momentum: Rate = option(0.95, "The share of the last step that carries over.")
    nesterov: bool = option(True, "Use Nesterov's momentum.")


class RMSprop(Optimizer):
    name = "RMSprop"
    rho: Rate = option(0.9, "The decay rate of the running mean of the squared gradient.")
    momentum: Rate = option(0.0, "The share of the last step that carries over.")
    epsilon: Positive = _epsilon()
    centered: bool = option(
        False, "Divide by the gradient's standard deviation, rather than by its root mean square."
    )

    @property
    def slots(self) -> list[float]:
        slots = [0.0]  # The mean squared gradient
        if self.centered:
            slots.append(0.0)  # The mean gradient
        if self.momentum:
            slots.append(0.0)  # The last step
        return slots


class SGD(Optimizer):
    name = "SGD"
    learning_rate: Positive = _rate(0.05)
    momentum: Rate = option(0.0, "The share of the last step that carries over.")
    nesterov: bool = option(False, "Use Nesterov's momentum.")

    @property
    def slots(self) -> list[float]:
        return [0.0] if self.momentum else []


class Momentum(SGD):
    """TensorFlow 1's name for SGD with momentum."""

    name = "Momentum"
    momentum: Rate = option(0.9, "The share of the last step that carries over.")


OPTIMIZERS: dict[str, type[Optimizer]] = {
    kind.name: kind
    for kind in (
        *(Adam, AdamW, AdamAsync, Adamax, Nadam, Lamb, Adagrad, AdagradDecay, Adadelta),
        *(Adafactor, Ftrl, Lion, Muon, RMSprop, SGD, Momentum),
    )
}
_TF1_NAMES = {"gradientdescent": "SGD"}  # TensorFlow 1's names, in lower case


def for_tables(spec: Optimizer) -> Optimizer:
    """The optimizer that embedding tables use in place of `spec`. Only Muon is replaced, by AdamW."""
    if isinstance(spec, Muon):
        return AdamW(**spec.model_dump(include=set(Optimizer.model_fields)))
    return spec


def canonical_optimizer(name: str) -> str:
    """The key in OPTIMIZERS for a Keras or TensorFlow name. An unknown name raises a ValueError."""
    folded = name.lower().rpartition(".")[2].removesuffix("optimizer")
    spellings = {known.lower(): known for known in OPTIMIZERS} | _TF1_NAMES
    if folded not in spellings:
        raise ValueError(f"there is no such optimizer.{suggest(name, OPTIMIZERS)}")
    return spellings[folded]


OptimizerName = Annotated[str, AfterValidator(canonical_optimizer)]
