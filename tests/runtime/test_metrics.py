"""Every metric against scikit-learn, or hand-worked values where it has none."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sk

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.rows import measure
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.options.metrics import GROUPED, METRICS, canonical_metric

RANDOM = np.random.default_rng(0)
BINARY = Objective(Label("y", "binary", [0, 1]))
weighted = pytest.mark.parametrize("weights", [None, RANDOM.random(200)], ids=["plain", "weighted"])


def of_classes(y, classes, average, **w):
    return {
        "accuracy": sk.accuracy_score(y, classes, **w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, classes, **w),
        "error_rate": sk.zero_one_loss(y, classes, **w),
        "precision": sk.precision_score(y, classes, average=average, **w),
        "recall": sk.recall_score(y, classes, average=average, **w),
        "f1": sk.f1_score(y, classes, average=average, **w),
        "jaccard": sk.jaccard_score(y, classes, average=average, **w),
        "kappa": sk.cohen_kappa_score(y, classes, **w),
        "mcc": sk.matthews_corrcoef(y, classes, **w),
    }


def of_values(y, p, weights):
    w = {"sample_weight": weights}
    return {
        "calibration": np.average(p, 0, weights).mean() / np.average(y, 0, weights).mean(),
        "rmse": sk.root_mean_squared_error(y, p, **w),
        "mse": sk.mean_squared_error(y, p, **w),
        "mae": sk.mean_absolute_error(y, p, **w),
        "median_ae": sk.median_absolute_error(y, p, **w),
        "msle": sk.mean_squared_log_error(y, np.maximum(p, 0), **w),
        "r2": sk.r2_score(y, p, **w),
        "explained_variance": sk.explained_variance_score(y, p, **w),
    }


def check_all(objective, outputs, targets, expected, loss):
    suited = {name for name, metric in METRICS.items() if objective.label.task in metric.tasks}
    assert set(map(canonical_metric, expected)) == suited - set(GROUPED)
    values = measure(objective, outputs, targets, list(expected))
    assert values == pytest.approx({"loss": expected[loss], **expected}, rel=1e-5)


@weighted
def test_binary(weights):
    logits, y = RANDOM.normal(size=(200, 1)).astype("f"), RANDOM.integers(2, size=200)
    p, w = 1 / (1 + np.exp(-logits[:, 0].astype(float))), {"sample_weight": weights}
    counts = ("TrueNegatives", "FalsePositives", "FalseNegatives", "TruePositives")
    expected = {
        "AUC": sk.roc_auc_score(y, p, **w),
        "pr_auc": sk.average_precision_score(y, p, **w),
        "logloss": sk.log_loss(y, p, **w),
        "hinge": sk.hinge_loss(y, logits[:, 0], **w),
        "brier_score_loss": sk.brier_score_loss(y, p, **w),
        **dict(zip(counts, sk.confusion_matrix(y, p > 0.5, **w).ravel(), strict=True)),
        **of_classes(y, p > 0.5, "binary", **w),
        **of_values(y, p, weights),
    }
    check_all(BINARY, logits, Targets(y.astype("f"), weights), expected, "logloss")


@weighted
def test_multiclass(weights):
    logits, y = RANDOM.normal(size=(200, 7)).astype("f"), RANDOM.integers(7, size=200)
    p, w = np.exp(logits.astype(float)), {"sample_weight": weights}
    p /= p.sum(axis=1, keepdims=True)
    classes, best = np.arange(7) ** 2, p.argmax(axis=1)
    expected = {
        "auc": sk.roc_auc_score(y, p, multi_class="ovr", **w),
        "logloss": sk.log_loss(y, p, **w),
        "top_5_accuracy": sk.top_k_accuracy_score(y, p, k=5, **w),
        "mse": sk.mean_squared_error(classes[y], classes[best], **w),
        "mae": sk.mean_absolute_error(classes[y], classes[best], **w),
        **of_classes(y, best, "macro", **w),
    }
    objective = Objective(Label("y", "multiclass", classes.tolist()))
    check_all(objective, logits, Targets(y.astype("f"), weights), expected, "logloss")


@weighted
@pytest.mark.parametrize("size", [1, 2])
def test_regression(weights, size):
    outputs = RANDOM.normal(size=(200, size)).astype("f")
    y, p = RANDOM.gamma(2, 3, size=(200, size)).squeeze(), 6 + 4 * outputs.squeeze().astype(float)
    mape = sk.mean_absolute_percentage_error(y, p, sample_weight=weights)
    expected = of_values(y, p, weights) | {
        "mean_absolute_percentage_error": mape,
        "MeanAbsolutePercentageError": 100 * mape,
    }
    objective = Objective(Label("y", "regression", size=size), center=6, spread=4)
    check_all(objective, outputs, Targets(y, weights), expected, "mse")


def test_regression_is_measured_in_the_labels_units():
    objective = Objective(Label("y", "regression"), center=100, spread=10)
    outputs, y = np.array([[0], [1], [-1]], "f"), np.array([103.0, 106, 90])
    values = measure(objective, outputs, Targets(y, None), ["rmse", "mae", "r2"])
    r2 = sk.r2_score(y, [100, 110, 90])
    assert values == pytest.approx(
        {"loss": 25 / 3, "rmse": (25 / 3) ** 0.5, "mae": 7 / 3, "r2": r2}
    )


def grouped(objective, scores, labels, groups, name):
    targets = Targets(np.array(labels, float), None, np.array(groups))
    return measure(objective, np.array(scores, "f")[:, None], targets, [name], quiet=True)[name]


def test_grouped_metrics_equal_scikit_learn_on_each_group_with_ties():
    groups = RANDOM.permutation(np.repeat(np.arange(30) * 3, np.arange(30) % 9 + 2))
    scores, y = RANDOM.integers(4, size=len(groups)), RANDOM.random(len(groups)) < 0.3
    gains = y * RANDOM.integers(1, 5, size=len(groups))
    members = [groups == each for each in np.unique(groups)]
    mixed, liked = [m for m in members if 0 < y[m].mean() < 1], [m for m in members if y[m].any()]
    assert len(mixed) < len(members)
    aucs = [sk.roc_auc_score(y[m], scores[m]) for m in mixed]
    gauc = np.average(aucs, weights=[m.sum() for m in mixed])
    assert grouped(BINARY, scores, y, groups, "gauc") == pytest.approx(gauc)
    for objective, labels in ((BINARY, y * 1), (Objective(Label("y", "regression")), gains)):
        for k in (1, 3, 50):
            ndcg = np.mean([sk.ndcg_score([labels[m]], [scores[m]], k=k) for m in liked])
            assert grouped(objective, scores, labels, groups, f"NDCG@{k}") == pytest.approx(ndcg)


def test_recall_at_k():
    # One group finds one of two, one has three tied rows for its places, and one wants nothing.
    scores, labels = [3, 2, 1, 5, 5, 5, 9], [1, 0, 1, 0, 1, 0, 0]
    recall = partial(grouped, BINARY, scores, labels, [0, 0, 0, 1, 1, 1, 2])
    expected = [(1 / 2 + 1 / 3) / 2, (1 / 2 + 2 / 3) / 2, 1]
    assert [recall(f"recall@{k}") for k in (1, 2, 3)] == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["auc", "pr_auc", "calibration", "r2", "gauc", "ndcg@2", "recall@2"]
)
def test_a_metric_that_needs_a_positive_row_is_none_without_one(name):
    assert grouped(BINARY, [1, 2, 3], [0, 0, 0], [0, 0, 1], name) is None
