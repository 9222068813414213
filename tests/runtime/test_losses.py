"""Each loss against Keras's, in the label's own units."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from keras import losses

from parts import settings_of
from sqlrec import Error
from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.families.network.models.losses import TensorObjective
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.options.losses import LOSSES

RANDOM = np.random.default_rng(0)
LABELS = {
    "binary": (Label("y", "binary", [0, 1]), RANDOM.integers(2, size=50).astype("f")),
    "multiclass": (Label("y", "multiclass", [0, 1, 2]), RANDOM.integers(3, size=50).astype("f")),
    "regression": (Label("y", "regression"), RANDOM.gamma(2, 3, size=50)),
    "vector": (Label("y", "regression", size=2), RANDOM.gamma(2, 3, size=(50, 2))),
}
ON_PROBABILITIES = {
    ("Crossentropy", "binary"): losses.binary_crossentropy,
    ("Crossentropy", "multiclass"): losses.categorical_crossentropy,
    ("FocalCrossentropy", "binary"): losses.binary_focal_crossentropy,
    ("FocalCrossentropy", "multiclass"): partial(losses.categorical_focal_crossentropy, alpha=1.0),
}
# Keras's categorical hinge takes no rival's score to be below 0, so the logits are lifted.
ON_LOGITS = {
    ("Hinge", "binary"): losses.hinge,
    ("SquaredHinge", "binary"): losses.squared_hinge,
    ("Hinge", "multiclass"): lambda y, x: losses.categorical_hinge(y, x + 10),
    ("SquaredHinge", "multiclass"): lambda y, x: losses.categorical_hinge(y, x + 10) ** 2,
}
DEFAULTS = [
    (name, kind, {})
    for name, loss in LOSSES.items()
    for kind, (label, _) in LABELS.items()
    if label.task in loss.tasks
]
WITH_ARGUMENTS = [
    *(("Crossentropy", kind, {"label_smoothing": 0.2}) for kind in ("binary", "multiclass")),
    *(("FocalCrossentropy", kind, {"gamma": 0.5}) for kind in ("binary", "multiclass")),
    ("Huber", "regression", {"delta": 4.0}),
]


def objective_of(name, label, labels, arguments):
    options = {"model.loss": name} | {f"loss.{key}": value for key, value in arguments.items()}
    return Objective.fit(label, Targets(labels, None), settings_of(options), scaled=True)


@pytest.mark.parametrize(("name", "kind", "arguments"), DEFAULTS + WITH_ARGUMENTS, ids=str)
def test_a_loss_equals_its_keras_namesake(name, kind, arguments):
    label, labels = LABELS[kind]
    objective = objective_of(name, label, labels, arguments)
    outputs = np.random.default_rng(1).normal(size=(50, label.outputs)).astype("f")
    truth = np.eye(3)[labels.astype(int)] if kind == "multiclass" else labels.reshape(50, -1)
    predictions = objective.predictions(outputs).reshape(50, -1)
    if (name, kind) in ON_LOGITS:
        expected = ON_LOGITS[name, kind](truth.astype("f"), outputs)
    elif (name, kind) in ON_PROBABILITIES:
        expected = ON_PROBABILITIES[name, kind](truth, predictions, **arguments)
    else:
        expected = getattr(losses, name)(reduction=None, **arguments)(truth, predictions)
    found = objective.in_label_units(objective.row_losses(outputs, labels))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "kind", "arguments"), DEFAULTS + WITH_ARGUMENTS, ids=str)
def test_gradients_stay_finite_for_confident_outputs(name, kind, arguments):
    label, labels = LABELS[kind]
    objective = objective_of(name, label, labels, arguments)
    outputs = tf.constant(
        np.random.default_rng(1).choice([-30, 0, 30], (50, label.outputs)), "float32"
    )
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        found = TensorObjective(objective).losses(outputs, tf.constant(objective.targets(labels)))
    assert np.isfinite(tape.gradient(found, outputs)).all()
    mild = outputs / 10
    trained = TensorObjective(objective).losses(mild, tf.constant(objective.targets(labels)))
    np.testing.assert_allclose(trained, objective.row_losses(mild.numpy(), labels), 1e-4, 1e-5)


def test_a_relative_loss_refuses_negative_labels():
    with pytest.raises(Error, match="Poisson needs labels of 0 or more"):
        objective_of("Poisson", Label("y", "regression"), np.array([-1.0, 2]), {})
