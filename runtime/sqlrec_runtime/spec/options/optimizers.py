"""The optimizers and their arguments, which are Keras's."""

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
    return option(default, "The step size.")


def _epsilon() -> float:
    return option(1e-7, "Keeps the denominator above 0.")


def _weight_decay(default: float | None) -> float:
    return option(default, "Each step shrinks the weights by this times the step size.")


def _accumulator(default: float) -> float:
    return option(default, "Where the sum of squares starts.")


class Optimizer(OptionGroup):
    name: ClassVar[str]
    learning_rate: Positive = option(
        0.001, "The step size. Unless it is set, few rows or train.average raise it, up to 0.01."
    )
    weight_decay: NonNegative | None = _weight_decay(None)
    clipvalue: Positive | None = option(None, "The largest size of any one gradient.")
    clipnorm: Positive | None = option(None, "The largest norm of a variable's gradient.")

    @property
    def slots(self) -> list[float]:
        """The first value of each float of state that it keeps for a weight."""
        return [0.0]


class Moments(Optimizer):
    beta_1: Rate = option(0.9, "The decay of the gradient's mean.")
    beta_2: Rate = option(0.999, "The decay of the gradient's square.")
    epsilon: Positive = _epsilon()

    @property
    def slots(self) -> list[float]:
        return [0.0] * (2 + getattr(self, "amsgrad", False))


class Adam(Moments):
    name = "Adam"
    amsgrad: bool = option(False, "Divide by the largest square so far.")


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
    initial_accumulator_value: Positive = option(0.1, "The start and floor of the sum of squares.")
    accumulator_decay_step: Count = option(100_000, "The steps in a period.")
    accumulator_decay_rate: Rate = option(0.9, "What a new period leaves of the sum of squares.")

    @property
    def slots(self) -> list[float]:
        return [self.initial_accumulator_value, 0.0]


class Adadelta(Optimizer):
    name = "Adadelta"
    learning_rate: Positive = _rate(1.0)
    rho: Rate = option(0.95, "The decay of the squares.")
    epsilon: Positive = _epsilon()

    @property
    def slots(self) -> list[float]:
        return [0.0, 0.0]


class Adafactor(Optimizer):
    name = "Adafactor"
    learning_rate: Positive = _rate(0.01)
    beta_2_decay: Annotated[float, Field(lt=0), Numeric] = option(-0.8, "How fast squares fade.")
    epsilon_1: Positive = option(1e-30, "Added to the squares.")
    epsilon_2: Positive = option(1e-3, "The least size that steps are relative to.")
    clip_threshold: Positive = option(1.0, "The largest root mean square of an update.")


class Ftrl(Optimizer):
    name = "Ftrl"
    learning_rate: Positive = _rate(0.1)
    learning_rate_power: Annotated[float, Field(le=0), Numeric] = option(-0.5, "How steps shrink.")
    # Gradients are means over a batch, so Keras's 0.1 would hold a rare id still.
    initial_accumulator_value: NonNegative = _accumulator(1e-6)
    l1_regularization_strength: NonNegative = option(0.0, "L1, which makes weights exactly 0.")
    l2_regularization_strength: NonNegative = option(0.0, "L2 that steadies the steps.")
    l2_shrinkage_regularization_strength: NonNegative = option(0.0, "L2 that shrinks the weights.")
    beta: NonNegative = option(0.0, "Added to the root of the squares.")

    @property
    def slots(self) -> list[float]:
        return [self.initial_accumulator_value, 0.0]


class Lion(Optimizer):
    name = "Lion"
    beta_1: Annotated[float, Field(gt=0, lt=1), Numeric] = option(
        0.9, "The mean's share of a step."
    )
    beta_2: Rate = option(0.99, "The decay of the gradient's mean.")


class Muon(Optimizer):
    """As in Keras, embeddings and vectors are left to AdamW."""

    name = "Muon"
    weight_decay: NonNegative = _weight_decay(0.004)
    momentum: Rate = option(0.95, "The share of the last step that carries over.")
    nesterov: bool = option(True, "Use Nesterov's momentum.")


class RMSprop(Optimizer):
    name = "RMSprop"
    rho: Rate = option(0.9, "The decay of the gradient's square.")
    momentum: Rate = option(0.0, "The share of the last step that carries over.")
    epsilon: Positive = _epsilon()
    centered: bool = option(False, "Divide by the gradient's deviation.")

    @property
    def slots(self) -> list[float]:
        return [0.0] * (1 + self.centered + bool(self.momentum))


class SGD(Optimizer):
    name = "SGD"
    learning_rate: Positive = _rate(0.05)
    momentum: Rate = option(0.0, "The share of the last step that carries over.")
    nesterov: bool = option(False, "Use Nesterov's momentum.")

    @property
    def slots(self) -> list[float]:
        return [0.0] * bool(self.momentum)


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
_TF1_NAMES = {"gradientdescent": "SGD"}


def for_tables(spec: Optimizer) -> Optimizer:
    if isinstance(spec, Muon):
        return AdamW(**spec.model_dump(include=set(Optimizer.model_fields)))
    return spec


def canonical_optimizer(name: str) -> str:
    folded = name.lower().rpartition(".")[2].removesuffix("optimizer")
    spellings = {known.lower(): known for known in OPTIMIZERS} | _TF1_NAMES
    if folded not in spellings:
        raise ValueError(f"there is no such optimizer.{suggest(name, OPTIMIZERS)}")
    return spellings[folded]


OptimizerName = Annotated[str, AfterValidator(canonical_optimizer)]
