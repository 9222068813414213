"""Keras's update rules, applied to the rows of one batch alone."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sqlrec_runtime.spec.optimizers import SGD, Adagrad, Adam, Optimizer

# Weights, then the optimizer's slots
Rows = list[tf.Tensor]


def _adam(spec: Adam, rows: Rows, gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> Rows:
    weights, mean, square = rows
    mean += (gradient - mean) * (1 - spec.beta_1)
    square += (tf.square(gradient) - square) * (1 - spec.beta_2)
    rate *= tf.sqrt(1 - spec.beta_2**step) / (1 - spec.beta_1**step)
    return [weights - rate * mean / (tf.sqrt(square) + spec.epsilon), mean, square]


def _adagrad(spec: Adagrad, rows: Rows, gradient: tf.Tensor, rate: tf.Tensor, _: tf.Tensor) -> Rows:
    weights, squares = rows
    squares += tf.square(gradient)
    return [weights - rate * gradient * tf.math.rsqrt(squares + spec.epsilon), squares]


def _sgd(spec: SGD, rows: Rows, gradient: tf.Tensor, rate: tf.Tensor, _: tf.Tensor) -> Rows:
    if not spec.momentum:
        return [rows[0] - rate * gradient]
    weights, velocity = rows
    velocity = spec.momentum * velocity - rate * gradient
    change = spec.momentum * velocity - rate * gradient if spec.nesterov else velocity
    return [weights + change, velocity]


_RULES: dict[type[Optimizer], Callable[[Any, Rows, tf.Tensor, tf.Tensor, tf.Tensor], Rows]] = {
    Adam: _adam,
    Adagrad: _adagrad,
    SGD: _sgd,
}


def update(
    spec: Optimizer, rows: Rows, gradient: tf.Tensor, rate_factor: tf.Tensor, step: tf.Tensor
) -> Rows:
    """The rows after update number `step`, which counts from 1."""
    return _RULES[type(spec)](spec, rows, gradient, spec.learning_rate * rate_factor, step)


def initial_slots(spec: Optimizer) -> list[float]:
    first = getattr(spec, "initial_accumulator_value", 0.0)
    return [first, *[0.0] * spec.slots][: spec.slots]
