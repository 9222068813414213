"""The optimizers and their arguments, which are Keras's."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator

from sqlrec_runtime.errors import suggest
from sqlrec_runtime.spec.declaration import NonNegative, OptionGroup, Positive, Rate, option


class Optimizer(OptionGroup):
    name: ClassVar[str]
    learning_rate: Positive = option(0.001, "The step size.")

    @property
    def slots(self) -> int:
        """How many floats of state it keeps for each weight."""
        return 1


class Adam(Optimizer):
    name = "Adam"
    beta_1: Rate = option(0.9, "The decay of the gradient's mean.")
    beta_2: Rate = option(0.999, "The decay of the gradient's square.")
    epsilon: Positive = option(1e-7, "Added to the denominator.")

    @property
    def slots(self) -> int:
        return 2


class Adagrad(Optimizer):
    name = "Adagrad"
    learning_rate: Positive = option(0.05, "The step size.")
    initial_accumulator_value: NonNegative = option(0.1, "Where the sum of squares starts.")
    epsilon: Positive = option(1e-7, "Added under the square root.")


class SGD(Optimizer):
    name = "SGD"
    learning_rate: Positive = option(0.05, "The step size.")
    momentum: Rate = option(0.0, "The share of the last step that carries over.")
    nesterov: bool = option(False, "Use Nesterov's momentum.")

    @property
    def slots(self) -> int:
        return 1 if self.momentum else 0


OPTIMIZERS: dict[str, type[Optimizer]] = {kind.name: kind for kind in (Adam, Adagrad, SGD)}
_TF1_NAMES = {"gradientdescent": "SGD"}


def canonical_optimizer(name: str) -> str:
    folded = name.lower().removesuffix("optimizer")
    spellings = {known.lower(): known for known in OPTIMIZERS} | _TF1_NAMES
    if folded not in spellings:
        raise ValueError(f"there is no such optimizer.{suggest(name, OPTIMIZERS)}")
    return spellings[folded]


OptimizerName = Annotated[str, AfterValidator(canonical_optimizer)]
