import numpy as np
import pytest
from sklearn import metrics as sk

from sqlrec_runtime.data.labels import Targets
from sqlrec_runtime.metrics.objective import Objective
from sqlrec_runtime.metrics.rows import measure
from sqlrec_runtime.spec.columns import Label

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.permutation(np.repeat(np.arange(30), np.arange(30) % 9 + 3))
SCORES = RANDOM.integers(4, size=len(GROUPS))
LABELS = (RANDOM.random(len(GROUPS)) < 0.4) * 1
WEIGHTS = RANDOM.uniform(0.1, 5, len(GROUPS))
MEMBERS = [group == GROUPS for group in range(30)]


def measured(name, weights, scores=SCORES, labels=LABELS, groups=GROUPS):
    targets = Targets(np.array(labels, float), np.array(weights, float), np.array(groups))
    objective = Objective(Label("y", "binary", [0, 1]))
    return measure(objective, np.array(scores, "f")[:, None], targets, [name], quiet=True)[name]


def test_gauc_is_scikit_learns_weighted_auc_of_each_group():
    mixed = [rows for rows in MEMBERS if 0 < LABELS[rows].mean() < 1]
    aucs = [sk.roc_auc_score(LABELS[m], SCORES[m], sample_weight=WEIGHTS[m]) for m in mixed]
    expected = np.average(aucs, weights=[WEIGHTS[rows].sum() for rows in mixed])
    assert measured("gauc", WEIGHTS) == pytest.approx(expected)


def test_ndcg_weighs_gains_and_groups():
    liked = [rows for rows in MEMBERS if LABELS[rows].any()]
    each = [sk.ndcg_score([(LABELS * WEIGHTS)[rows]], [SCORES[rows]], k=3) for rows in liked]
    expected = np.average(each, weights=[WEIGHTS[rows & (LABELS > 0)].mean() for rows in liked])
    assert measured("ndcg@3", WEIGHTS) == pytest.approx(expected)


def test_recall_weighs_the_wanted_rows():
    # The first group finds a weight of 3 out of 4 and counts 2. The second finds none and counts 6.
    recall = measured(
        "recall@1", [3, 9, 1, 9, 6], [3, 2, 1, 2, 1], [1, 0, 1, 0, 1], [0, 0, 0, 1, 1]
    )
    assert recall == pytest.approx((2 * 3 / 4) / (2 + 6))


@pytest.mark.parametrize("name", ["gauc", "ndcg@2", "recall@2"])
def test_a_row_of_weight_0_is_as_good_as_absent(name):
    kept = WEIGHTS > 2
    expected = measured(name, np.ones(kept.sum()), SCORES[kept], LABELS[kept], GROUPS[kept])
    assert measured(name, kept * 7.0) == pytest.approx(expected)
    assert measured(name, np.zeros(len(GROUPS)) + (LABELS == 0)) is None
