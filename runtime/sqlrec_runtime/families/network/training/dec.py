"""Deep Embedded Clustering (Xie et al., 2016, arXiv:1511.06335).

First an autoencoder learns to compress each row to a code z, and k-means finds the codes' centers m.
Then the encoder and the centers are refined together to lower KL(p ‖ q), where the soft assignments are
q_ij ∝ 1 / (1 + |z_i - m_j|²), and the targets p_ij ∝ q_ij² / Σ_i q_ij sharpen them.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import keras
import numpy as np
import tensorflow as tf

from sqlrec_runtime.errors import NOT_SAVED, Error
from sqlrec_runtime.families.centers import fit_centers
from sqlrec_runtime.families.network.models.to_onnx import convert_function
from sqlrec_runtime.families.network.options import (
    MAX_PRETRAIN_RATE,
    DeepClusteringOptions,
)
from sqlrec_runtime.reporting import Meter, emit
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.options.shared import TrainOptions

_SCORED_ROWS = 16_384  # The batch size for passes that only score


def fit_clusters(
    points: np.ndarray, options: DeepClusteringOptions, train: TrainOptions
) -> tuple[bytes, np.ndarray, int]:
    """Clusters (rows, inputs) points. Returns the encoder in ONNX, the centers, and the steps taken."""
    keras.utils.set_random_seed(train.seed)
    count, width = points.shape
    # By default an epoch has about 32 steps, of 8 to 256 rows each.
    batch_size = min(train.batch_size or int(np.clip(count // 32, 8, 256)), count)
    batches = _batches(count, batch_size, train.seed)
    encoder = _stack(width, options.pretrain_dims, options)
    steps = _pretrain(encoder, points, batches, batch_size, options)

    codes = _in_pieces(encoder, points)
    first_centers = fit_centers(codes, options.n_clusters, options.kmeans_init, train.seed)[0]
    centers = keras.Variable(first_centers, dtype="float32")
    steps += _refine(encoder, centers, points, batches, batch_size, options)
    specs = [tf.TensorSpec([None, width], tf.float32)]
    # The conversion is checked on the first 32 points.
    graph = convert_function(lambda rows: encoder(rows), specs, [points[:32]])
    return graph, centers.numpy().astype(np.float64), steps


def _stack(inputs: int, units: Sequence[int], options: DeepClusteringOptions) -> keras.Sequential:
    """Builds dense layers of these sizes.

    The last layer is linear, so that a code or a number can take any value.
    """
    activations = [*[options.pretrain_activation_func] * (len(units) - 1), None]
    layers = [
        keras.layers.Dense(size, activation, kernel_initializer=options.pretrain_initializer)
        for size, activation in zip(units, activations, strict=True)
    ]
    return keras.Sequential([keras.Input([inputs]), *layers])


def _pretrain(
    encoder: keras.Sequential,
    points: np.ndarray,
    batches: Iterator[np.ndarray],
    batch_size: int,
    options: DeepClusteringOptions,
) -> int:
    """Trains the encoder with a mirrored decoder to reproduce the points, and returns the steps."""
    *hidden, code = options.pretrain_dims
    decoder = _stack(code, [*reversed(hidden), points.shape[1]], options)
    rate = min(options.pretrain_lr, MAX_PRETRAIN_RATE)
    if rate < options.pretrain_lr:
        text = (
            f"model.pretrain_lr is lowered to {rate}: the autoencoder trains with Adam, "
            "which needs a lower rate than SGD."
        )
        emit(Notice(text))
    step = _stepper(
        lambda rows: tf.reduce_mean(tf.square(decoder(encoder(rows)) - rows)),
        [*encoder.trainable_variables, *decoder.trainable_variables],
        keras.optimizers.Adam(rate),
    )
    steps = options.pretrain_epochs * (len(points) // batch_size)
    meter = Meter("Training the autoencoder", steps * batch_size)
    for done, rows in enumerate(islice(batches, steps), start=1):
        meter.advance(batch_size, _finite(step(points[rows]), "pretrain_lr"), done)
    return steps


def _refine(
    encoder: keras.Sequential,
    centers: keras.Variable,
    points: np.ndarray,
    batches: Iterator[np.ndarray],
    batch_size: int,
    options: DeepClusteringOptions,
) -> int:
    """Moves the encoder and the centers toward the sharpened targets, and returns the steps taken."""

    def soft_assignments(rows: tf.Tensor) -> tf.Tensor:
        nearness = 1 / (1 + tf.reduce_sum(tf.square(encoder(rows)[:, None] - centers), axis=2))
        return nearness / tf.reduce_sum(nearness, axis=1, keepdims=True)

    step = _stepper(
        lambda rows, targets: tf.reduce_mean(
            keras.losses.kl_divergence(targets, soft_assignments(rows))
        ),
        [*encoder.trainable_variables, centers],
        keras.optimizers.SGD(options.train_lr, momentum=0.9),
    )
    meter = Meter("Refining the clusters", options.train_max_iters * batch_size)
    previous_nearest = None
    for done, rows in enumerate(islice(batches, options.train_max_iters)):
        if done % options.update_interval == 0:
            soft = _in_pieces(soft_assignments, points)
            nearest = soft.argmax(axis=1)
            if (
                done
                and options.train_use_tol
                and (nearest != previous_nearest).mean() <= options.tol
            ):
                return done
            targets = np.square(soft) / soft.sum(axis=0)
            previous_nearest = nearest
            targets /= targets.sum(axis=1, keepdims=True)
        meter.advance(batch_size, _finite(step(points[rows], targets[rows]), "train_lr"), done + 1)
    return options.train_max_iters


def _stepper(
    loss_of: Callable[..., tf.Tensor], variables: list[keras.Variable], optimizer: keras.Optimizer
) -> Callable[..., tf.Tensor]:
    """Returns a function that takes one optimizer step on a batch, and returns the loss."""
    optimizer.build(variables)

    @tf.function(autograph=False)
    def step(*inputs: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = loss_of(*inputs)
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    return step


def _batches(count: int, size: int, seed: int) -> Iterator[np.ndarray]:
    """Yields batches of row numbers without end, shuffled anew for each epoch."""
    random = np.random.default_rng(seed)
    while True:
        yield from random.permutation(count)[: count - count % size].reshape(-1, size)


def _in_pieces(function: Callable[[tf.Tensor], tf.Tensor], points: np.ndarray) -> np.ndarray:
    starts = range(0, len(points), _SCORED_ROWS)
    return np.concatenate([function(tf.constant(points[n : n + _SCORED_ROWS])) for n in starts])


def _finite(loss: tf.Tensor, option: str) -> float:
    """Returns the loss as a float. If it is not finite, raises an error that names this rate option."""
    value = float(loss)
    if not np.isfinite(value):
        raise Error(f"The loss turned NaN or infinite{NOT_SAVED}. Lower model.{option}.")
    return value
