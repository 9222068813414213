"""The dense variables' optimizers."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from sqlrec_runtime.embedding.optimizers import update
from sqlrec_runtime.spec import optimizers as specs

_KERAS_NAMES = {"AdamAsync": "Adam", "Momentum": "SGD"}
# Below these, Keras divides 0 by 0 for a weight with no gradient, such as a dead unit's.
# Adafactor multiplies two of its epsilons, and that product must not round to 0 in float32.
_FLOORS = {"Ftrl": ("initial_accumulator_value", 1e-30), "Adafactor": ("epsilon_1", 1e-16)}


def dense_optimizer(spec: specs.Optimizer) -> keras.Optimizer:
    if isinstance(spec, specs.AdagradDecay):
        return _ByTableRule(spec)
    arguments = spec.model_dump()
    if spec.name in _FLOORS:
        name, floor = _FLOORS[spec.name]
        arguments[name] = max(arguments[name], floor)
    return getattr(keras.optimizers, _KERAS_NAMES.get(spec.name, spec.name))(**arguments)


class _ByTableRule(keras.Optimizer):
    """An optimizer that Keras lacks, with every weight as a row that each step touches."""

    def __init__(self, spec: specs.Optimizer) -> None:
        # The name becomes a graph's scope, which cannot start with an underscore.
        super().__init__(learning_rate=spec.learning_rate, name=spec.name)
        self._spec = spec

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        starts = [keras.initializers.Constant(value) for value in self._spec.slots]
        self._slots = [
            [self.add_variable_from_reference(variable, "slot", start) for start in starts]
            for variable in variables
        ]

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, rate: tf.Tensor) -> None:
        state = [variable, *self._slots[self._get_variable_index(variable)]]
        step = tf.cast(self.iterations, tf.float32) + 1
        rows = [tf.convert_to_tensor(each) for each in state]
        updated = update(self._spec, rows, gradient, rate / self._spec.learning_rate, step)
        for each, value in zip(state, updated, strict=True):
            self.assign(each, value)
