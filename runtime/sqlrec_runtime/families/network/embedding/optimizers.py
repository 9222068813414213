"""The update rules of Keras's optimizers, applied only to the embedding rows that one batch uses.

Each formula is written once. `ops` supplies its functions: for NumPy's arrays, for a cluster's tensors
or, in the loop of kernels/tables.py, for single numbers. `spec` holds the optimizer's options, and the
slots are its state for each weight, such as Adam's two moments.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from sqlrec_runtime.spec.options import optimizers as specs

Ops: TypeAlias = Any  # NumPy, or TENSOR_OPS
T: TypeAlias = Any  # An array, a tensor or a number
Slots = Sequence[T]
# Takes (ops, spec, weights, slots, gradient, rate, step). Returns the new weights, then the new slots.
Rule = Callable[[Ops, Any, T, Slots, T, T, T], Sequence[T]]

TENSOR_OPS = SimpleNamespace(
    abs=tf.abs,
    floor=tf.floor,
    maximum=tf.maximum,
    minimum=tf.minimum,
    sign=tf.sign,
    sqrt=tf.sqrt,
    where=tf.where,
    sum=tf.reduce_sum,
    mean=tf.reduce_mean,
    take=tf.gather,
    int32=lambda values: tf.cast(values, tf.int32),
)

# Nadam's schedule of momenta is computed for this many steps. By then their product is 0.
_NADAM_STEPS = 2000
_TINY = 1e-19  # The least divisor. The square of a smaller gradient is 0 in float32.


class Constants(NamedTuple):
    """The options of the compilable optimizers, as floats for Numba. An unset one is 0."""

    clipvalue: float
    weight_decay: float
    beta_1: float
    beta_2: float
    epsilon: float
    learning_rate_power: float
    l1_regularization_strength: float
    l2_regularization_strength: float
    l2_shrinkage_regularization_strength: float
    beta: float

    @classmethod
    def of(cls, spec: specs.Optimizer) -> "Constants":
        return cls(*(float(getattr(spec, name, None) or 0) for name in cls._fields))


def update(
    ops: Ops, spec: specs.Optimizer, rows: Sequence[T], gradient: T, rate: T, step: T
) -> Sequence[T]:
    """Applies update number `step`, which counts from 1.

    `rows` are the weights and then each slot. The result has their new values, in the same order.
    """
    if spec.clipnorm:
        gradient = gradient * spec.clipnorm / ops.maximum(_norm(ops, gradient), spec.clipnorm)
    weights, gradient = decay_and_clip(ops, spec, rows[0], gradient, rate)
    return _rule_of(spec)(ops, spec, weights, rows[1:], gradient, rate, step)


def compilable_rule(spec: specs.Optimizer) -> Rule | None:
    """Returns the optimizer's rule if kernels/tables.py can compile it, or else None.

    That holds for the common optimizers, as long as each weight's update needs no other weight.
    """
    rule = _rule_of(spec)
    return rule if rule in (_adam, _adagrad, _ftrl) and not spec.clipnorm else None


def decay_and_clip(ops: Ops, spec: Any, weights: T, gradient: T, rate: T) -> tuple[T, T]:
    """Returns the weights after weight decay, and the gradient clipped to `clipvalue`."""
    if spec.clipvalue:
        gradient = _clipped(ops, gradient, spec.clipvalue)
    if spec.weight_decay:
        weights = weights * (1 - rate * spec.weight_decay)
    return weights, gradient


def _rule_of(spec: specs.Optimizer) -> Rule:
    if getattr(spec, "amsgrad", False):
        return _amsgrad
    return next(_RULES[kind] for kind in type(spec).__mro__ if kind in _RULES)


def _clipped(ops: Ops, values: T, limit: T) -> T:
    return ops.minimum(ops.maximum(values, -limit), limit)


def _norm(ops: Ops, values: T) -> T:
    return ops.sqrt(ops.sum(values * values))


def _moving_average(average: T, value: T, decay: T) -> T:
    """Returns the next value of an exponential moving average."""
    return average + (value - average) * (1 - decay)


def _moments(spec: Any, slots: Slots, gradient: T) -> tuple[T, T]:
    mean = _moving_average(slots[0], gradient, spec.beta_1)
    return mean, _moving_average(slots[1], gradient * gradient, spec.beta_2)


def _adam_change(ops: Ops, spec: Any, mean: T, square: T, rate: T, step: T) -> T:
    corrected_rate = rate * ops.sqrt(1 - spec.beta_2**step) / (1 - spec.beta_1**step)
    return corrected_rate * mean / (ops.sqrt(square) + spec.epsilon)


def _adam(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T) -> Slots:
    mean, square = _moments(spec, slots, gradient)
    return weights - _adam_change(ops, spec, mean, square, rate, step), mean, square


def _amsgrad(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T) -> Slots:
    mean, square = _moments(spec, slots, gradient)
    largest = ops.maximum(slots[2], square)
    return weights - _adam_change(ops, spec, mean, largest, rate, step), mean, square, largest


def _adamax(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T) -> Slots:
    mean = _moving_average(slots[0], gradient, spec.beta_1)
    norm = ops.maximum(spec.beta_2 * slots[1], ops.abs(gradient))
    return weights - rate * mean / ((1 - spec.beta_1**step) * (norm + spec.epsilon)), mean, norm


def _nadam(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T) -> Slots:
    mean, square = _moments(spec, slots, gradient)
    # The schedule and its constants are those of Keras's Nadam.
    momenta = spec.beta_1 * (1 - 0.5 * 0.96 ** np.arange(1, _NADAM_STEPS + 2))
    index = ops.int32(ops.minimum(step, _NADAM_STEPS)) - 1
    now, following, product = (
        ops.take(each.astype(np.float32), index)
        for each in (momenta, momenta[1:], momenta.cumprod())
    )
    ahead = following * mean / (1 - product * following) + (1 - now) * gradient / (1 - product)
    deviation = ops.sqrt(square / (1 - spec.beta_2**step)) + spec.epsilon
    return weights - rate * ahead / deviation, mean, square


def _lamb(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T) -> Slots:
    mean, square = _moments(spec, slots, gradient)
    deviation = ops.sqrt(square / (1 - spec.beta_2**step)) + spec.epsilon
    change = mean / (1 - spec.beta_1**step) / deviation
    size = _norm(ops, weights)
    change_size = _norm(ops, change)
    trust = ops.where(size * change_size > 0, size / ops.maximum(change_size, _TINY), 1.0)
    return weights - rate * trust * change, mean, square


def _adagrad(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, _: T) -> Slots:
    squares = slots[0] + gradient * gradient
    return weights - rate * gradient / ops.sqrt(squares + spec.epsilon), squares


def _adagrad_decay(
    ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T
) -> Slots:
    squares, decayed_in = slots
    period = ops.floor(step / spec.accumulator_decay_step)
    decayed = ops.maximum(spec.accumulator_decay_rate * squares, spec.initial_accumulator_value)
    squares = ops.where(period > decayed_in, decayed, squares) + gradient * gradient
    change = gradient / ops.maximum(ops.sqrt(squares), _TINY)
    return weights - rate * change, squares, ops.maximum(decayed_in, period)


def _adadelta(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, _: T) -> Slots:
    square = _moving_average(slots[0], gradient * gradient, spec.rho)
    change = gradient * ops.sqrt((slots[1] + spec.epsilon) / (square + spec.epsilon))
    return weights - rate * change, square, _moving_average(slots[1], change * change, spec.rho)


def _adafactor(
    ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, step: T
) -> Slots:
    """The squares are kept whole and not factored, since the rows differ from step to step."""
    square = _moving_average(
        slots[0], gradient * gradient + spec.epsilon_1, 1 - step**spec.beta_2_decay
    )
    change = gradient / ops.maximum(ops.sqrt(square), _TINY)
    change /= ops.maximum(1.0, ops.sqrt(ops.mean(change * change)) / spec.clip_threshold)
    size = ops.maximum(spec.epsilon_2, ops.sqrt(ops.mean(weights * weights)))
    return weights - size * ops.minimum(rate, step**-0.5) * change, square


def _ftrl(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, _: T) -> Slots:
    power = -spec.learning_rate_power
    squares = slots[0] + gradient * gradient
    scale = squares**power
    linear = slots[1] + gradient + 2 * spec.l2_shrinkage_regularization_strength * weights
    linear -= (scale - slots[0] ** power) / rate * weights
    curvature = (scale + spec.beta) / rate + 2 * spec.l2_regularization_strength
    pull = _clipped(ops, linear, spec.l1_regularization_strength) - linear
    return pull / ops.maximum(curvature, _TINY), squares, linear


def _lion(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, _: T) -> Slots:
    direction = ops.sign(_moving_average(slots[0], gradient, spec.beta_1))
    return weights - rate * direction, _moving_average(slots[0], gradient, spec.beta_2)


def _rmsprop(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, _: T) -> Slots:
    variance = _moving_average(slots[0], gradient * gradient, spec.rho)
    new_slots = [variance]
    if spec.centered:
        mean = _moving_average(slots[1], gradient, spec.rho)
        new_slots.append(mean)
        variance = variance - mean * mean
    change = rate * gradient / ops.sqrt(variance + spec.epsilon)
    if spec.momentum:
        change += spec.momentum * slots[-1]
        new_slots.append(change)
    return weights - change, *new_slots


def _sgd(ops: Ops, spec: Any, weights: T, slots: Slots, gradient: T, rate: T, _: T) -> Slots:
    if not spec.momentum:
        return (weights - rate * gradient,)
    velocity = spec.momentum * slots[0] - rate * gradient
    change = spec.momentum * velocity - rate * gradient if spec.nesterov else velocity
    return weights + change, velocity


# What the compilable rules call
HELPERS = (_clipped, _moving_average, _moments, _adam_change)
_RULES: dict[type, Rule] = {
    specs.Moments: _adam,
    specs.Adamax: _adamax,
    specs.Nadam: _nadam,
    specs.Lamb: _lamb,
    specs.Adagrad: _adagrad,
    specs.AdagradDecay: _adagrad_decay,
    specs.Adadelta: _adadelta,
    specs.Adafactor: _adafactor,
    specs.Ftrl: _ftrl,
    specs.Lion: _lion,
    specs.RMSprop: _rmsprop,
    specs.SGD: _sgd,
}
