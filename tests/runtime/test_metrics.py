import numpy as np
import pytest
from sklearn import metrics as sk

from sqlrec_runtime.features.labels import Targets
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.tasks.metrics import measure
from sqlrec_runtime.training.objective import Objective

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("weights", [None, RANDOM.random(200)], ids=["plain", "weighted"])
def test_binary(weights):
    logits, y = RANDOM.normal(size=(200, 1)).astype("f"), RANDOM.integers(2, size=200)
    p, w = 1 / (1 + np.exp(-logits[:, 0].astype(float))), {"sample_weight": weights}
    expected = {
        "AUC": sk.roc_auc_score(y, p, **w),
        "pr_auc": sk.average_precision_score(y, p, **w),
        "logloss": sk.log_loss(y, p, **w),
        "calibration": np.average(p, weights=weights) / np.average(y, weights=weights),
        "accuracy": sk.accuracy_score(y, p > 0.5, **w),
        "precision": sk.precision_score(y, p > 0.5, **w),
        "recall": sk.recall_score(y, p > 0.5, **w),
        "f1": sk.f1_score(y, p > 0.5, **w),
    }
    objective = Objective(Label("y", "binary", [0, 1]))
    values = measure(objective, logits, Targets(y.astype("f"), weights), list(expected))
    assert values == pytest.approx({"loss": expected["logloss"], **expected}, rel=1e-5)


def test_multiclass():
    logits, y = RANDOM.normal(size=(200, 3)).astype("f"), RANDOM.integers(3, size=200)
    p = np.exp(logits.astype(float))
    p /= p.sum(axis=1, keepdims=True)
    expected = {
        "auc": sk.roc_auc_score(y, p, multi_class="ovr"),
        "logloss": sk.log_loss(y, p),
        "accuracy": sk.accuracy_score(y, p.argmax(axis=1)),
        "f1": sk.f1_score(y, p.argmax(axis=1), average="macro"),
    }
    objective = Objective(Label("y", "multiclass", [0, 1, 2]))
    values = measure(objective, logits, Targets(y.astype("f"), None), list(expected))
    assert values == pytest.approx({"loss": expected["logloss"], **expected}, rel=1e-5)


def test_regression_is_measured_in_the_labels_units():
    objective = Objective(Label("y", "regression"), center=100, spread=10)
    outputs, y = np.array([[0], [1], [-1]], "f"), np.array([103.0, 106, 90])
    values = measure(objective, outputs, Targets(y, None), ["rmse", "mae", "r2"])
    r2 = sk.r2_score(y, [100, 110, 90])
    assert values == pytest.approx(
        {"loss": 25 / 3, "rmse": (25 / 3) ** 0.5, "mae": 7 / 3, "r2": r2}
    )
