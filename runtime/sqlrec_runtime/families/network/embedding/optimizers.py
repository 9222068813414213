"""Keras's update rules, applied to the rows of one batch alone."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from sqlrec_runtime.spec.options import optimizers as specs

# Weights, then the optimizer's slots
Rows = list[tf.Tensor]
Rule = Callable[[Any, Rows, tf.Tensor, tf.Tensor, tf.Tensor], Rows]
T: TypeAlias = tf.Tensor

_NADAM_STEPS = 2000  # By then the product of its momenta is 0.


def update(spec: specs.Optimizer, rows: Rows, gradient: T, rate_factor: T, step: T) -> Rows:
    """The rows after update number `step`, which counts from 1."""
    rate = spec.learning_rate * rate_factor
    if spec.clipnorm:
        gradient = tf.clip_by_norm(gradient, spec.clipnorm)
    if spec.clipvalue:
        gradient = tf.clip_by_value(gradient, -spec.clipvalue, spec.clipvalue)
    if spec.weight_decay:
        rows = [rows[0] * (1 - rate * spec.weight_decay), *rows[1:]]
    rule = next(_RULES[kind] for kind in type(spec).__mro__ if kind in _RULES)
    return rule(spec, rows, gradient, rate, step)


def _toward(average: T, value: T, decay: float | T) -> T:
    return average + (value - average) * (1 - decay)


def _moments(spec: specs.Moments, rows: Rows, gradient: T) -> tuple[T, T]:
    return _toward(rows[1], gradient, spec.beta_1), _toward(rows[2], gradient**2, spec.beta_2)


def _adam(spec: specs.Moments, rows: Rows, gradient: T, rate: T, step: T) -> Rows:
    mean, square = _moments(spec, rows, gradient)
    slots = [mean, square, *(tf.maximum(largest, square) for largest in rows[3:])]
    rate *= tf.sqrt(1 - spec.beta_2**step) / (1 - spec.beta_1**step)
    return [rows[0] - rate * mean / (tf.sqrt(slots[-1]) + spec.epsilon), *slots]


def _adamax(spec: specs.Adamax, rows: Rows, gradient: T, rate: T, step: T) -> Rows:
    mean = _toward(rows[1], gradient, spec.beta_1)
    norm = tf.maximum(spec.beta_2 * rows[2], tf.abs(gradient))
    return [rows[0] - rate * mean / ((1 - spec.beta_1**step) * (norm + spec.epsilon)), mean, norm]


def _nadam(spec: specs.Nadam, rows: Rows, gradient: T, rate: T, step: T) -> Rows:
    mean, square = _moments(spec, rows, gradient)
    momenta = spec.beta_1 * (1 - 0.5 * 0.96 ** np.arange(1, _NADAM_STEPS + 2))
    index = tf.cast(tf.minimum(step, _NADAM_STEPS), tf.int32) - 1
    now, following, product = (
        tf.gather(each.astype(np.float32), index)
        for each in (momenta, momenta[1:], momenta.cumprod())
    )
    ahead = following * mean / (1 - product * following) + (1 - now) * gradient / (1 - product)
    deviation = tf.sqrt(square / (1 - spec.beta_2**step)) + spec.epsilon
    return [rows[0] - rate * ahead / deviation, mean, square]


def _lamb(spec: specs.Lamb, rows: Rows, gradient: T, rate: T, step: T) -> Rows:
    mean, square = _moments(spec, rows, gradient)
    deviation = tf.sqrt(square / (1 - spec.beta_2**step)) + spec.epsilon
    change = mean / (1 - spec.beta_1**step) / deviation
    size, change_size = tf.norm(rows[0]), tf.norm(change)
    trust = tf.where(size * change_size > 0, size / change_size, 1.0)
    return [rows[0] - rate * trust * change, mean, square]


def _adagrad(spec: specs.Adagrad, rows: Rows, gradient: T, rate: T, _: T) -> Rows:
    squares = rows[1] + gradient**2
    return [rows[0] - rate * gradient * tf.math.rsqrt(squares + spec.epsilon), squares]


def _adagrad_decay(spec: specs.AdagradDecay, rows: Rows, gradient: T, rate: T, step: T) -> Rows:
    weights, squares, decayed_in = rows
    period = tf.floor(step / spec.accumulator_decay_step)
    decayed = tf.maximum(spec.accumulator_decay_rate * squares, spec.initial_accumulator_value)
    squares = tf.where(period > decayed_in, decayed, squares) + gradient**2
    change = tf.math.divide_no_nan(gradient, tf.sqrt(squares))
    return [weights - rate * change, squares, tf.maximum(decayed_in, period)]


def _adadelta(spec: specs.Adadelta, rows: Rows, gradient: T, rate: T, _: T) -> Rows:
    square = _toward(rows[1], gradient**2, spec.rho)
    change = gradient * tf.sqrt((rows[2] + spec.epsilon) / (square + spec.epsilon))
    return [rows[0] - rate * change, square, _toward(rows[2], change**2, spec.rho)]


def _adafactor(spec: specs.Adafactor, rows: Rows, gradient: T, rate: T, step: T) -> Rows:
    """The squares are not factored, as for a vector: the rows differ from step to step."""
    is_real = tf.reduce_any((rows[0] != 0) | (gradient != 0), axis=1)  # Not a batch's padding
    count = tf.maximum(tf.reduce_sum(tf.cast(is_real, tf.float32)), 1) * gradient.shape[1]
    square = _toward(rows[1], gradient**2 + spec.epsilon_1, 1 - step**spec.beta_2_decay)
    change = tf.math.divide_no_nan(gradient, tf.sqrt(square))
    change /= tf.maximum(1.0, tf.norm(change) / tf.sqrt(count) / spec.clip_threshold)
    size = tf.maximum(spec.epsilon_2, tf.norm(rows[0]) / tf.sqrt(count))
    return [rows[0] - size * tf.minimum(rate, tf.math.rsqrt(step)) * change, square]


def _ftrl(spec: specs.Ftrl, rows: Rows, gradient: T, rate: T, _: T) -> Rows:
    weights, squares, linear = rows
    power, l1 = -spec.learning_rate_power, spec.l1_regularization_strength
    new_squares = squares + gradient**2
    linear += gradient + 2 * spec.l2_shrinkage_regularization_strength * weights
    linear -= (new_squares**power - squares**power) / rate * weights
    curvature = (new_squares**power + spec.beta) / rate + 2 * spec.l2_regularization_strength
    weights = tf.math.divide_no_nan(tf.clip_by_value(linear, -l1, l1) - linear, curvature)
    return [weights, new_squares, linear]


def _lion(spec: specs.Lion, rows: Rows, gradient: T, rate: T, _: T) -> Rows:
    direction = tf.sign(_toward(rows[1], gradient, spec.beta_1))
    return [rows[0] - rate * direction, _toward(rows[1], gradient, spec.beta_2)]


def _rmsprop(spec: specs.RMSprop, rows: Rows, gradient: T, rate: T, _: T) -> Rows:
    slots = [_toward(rows[1], gradient**2, spec.rho)]
    variance = slots[0]
    if spec.centered:
        slots.append(_toward(rows[2], gradient, spec.rho))
        variance -= slots[1] ** 2
    change = rate * gradient * tf.math.rsqrt(variance + spec.epsilon)
    if spec.momentum:
        change += spec.momentum * rows[-1]
        slots.append(change)
    return [rows[0] - change, *slots]


def _sgd(spec: specs.SGD, rows: Rows, gradient: T, rate: T, _: T) -> Rows:
    if not spec.momentum:
        return [rows[0] - rate * gradient]
    velocity = spec.momentum * rows[1] - rate * gradient
    change = spec.momentum * velocity - rate * gradient if spec.nesterov else velocity
    return [rows[0] + change, velocity]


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
