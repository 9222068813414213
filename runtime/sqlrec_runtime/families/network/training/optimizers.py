"""Creates the Keras optimizers for a network's dense weights, from the statement's options.

The embedding tables have their own, in embedding/optimizers.py.
"""

from collections.abc import Sequence
from functools import partial

import keras
import tensorflow as tf

from sqlrec_runtime.families.network.embedding.optimizers import TENSOR_OPS, update
from sqlrec_runtime.spec.options import optimizers as specs

_KERAS_NAMES = {"AdamAsync": "Adam", "Momentum": "SGD"}  # Where Keras's name differs from ours
# The least value of one option of an optimizer.
# Below it, Keras divides 0 by 0 for a weight with no gradient, such as a dead unit's.
# Adafactor multiplies two of its epsilons, and that product must not round to 0 in float32.
_FLOORS = {"Ftrl": ("initial_accumulator_value", 1e-30), "Adafactor": ("epsilon_1", 1e-16)}


def dense_optimizer(spec: specs.Optimizer) -> keras.Optimizer:
    if isinstance(spec, specs.AdagradDecay):
        return _ByTableRule(spec)
    arguments = spec.model_dump()
    if spec.name in _FLOORS:
        name, floor = _FLOORS[spec.name]
        arguments[name] = max(arguments[name], floor)
    name = _KERAS_NAMES.get(spec.name, spec.name)
    if name == "Adam" and not arguments.get("amsgrad"):
        return _FusedAdam(**arguments, name="adam")
    return getattr(keras.optimizers, name)(**arguments)


class _FusedAdam(keras.optimizers.Adam):
    """Adam with one operation for each variable. Keras's twenty would slow a small model down."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        index = self._get_variable_index(variable)
        typed = partial(tf.cast, dtype=variable.dtype)
        step = typed(self.iterations + 1)
        beta_1 = typed(self.beta_1)
        beta_2 = typed(self.beta_2)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=beta_1**step,
            beta2_power=beta_2**step,
            lr=typed(rate),
            beta1=beta_1,
            beta2=beta_2,
            epsilon=self.epsilon,
            grad=typed(gradient),
        )


class _ByTableRule(keras.Optimizer):
    """An optimizer that Keras lacks. It applies the tables' update rule to whole dense variables."""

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
        rows = [tf.convert_to_tensor(target) for target in state]
        updated = update(TENSOR_OPS, self._spec, rows, gradient, rate, step)
        for target, value in zip(state, updated, strict=True):
            self.assign(target, value)
