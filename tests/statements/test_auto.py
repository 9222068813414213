"""AutoClassifier and AutoRegressor."""

import numpy as np
import pytest

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.auto.statistics import Statistic, informative_crosses
from sqlrec_runtime.features.encoded import Batch, Indexes

# Each pair of a and b has a taste of its own, which neither column tells alone.
ROWS = """CREATE TABLE everything AS SELECT n, 'a' || hash(n) % 30 AS a, 'b' || hash(n + 1e6) % 30 AS b,
    'c' || hash(n + 2e6) % 3000 AS c, sin(n) AS x, hash(a || b) % 2 = 0 AS y, hash(n + 3e6) % 2 = 0 AS coin,
    100 + 30 * y::INT + 10 * x AS amount, ['p', 'q', 'r'][1 + y::INT + (x > 0)::INT] AS kind,
    amount + 30 * coin::INT AS noisy
FROM range(30000) t(n);
CREATE VIEW t AS FROM everything WHERE n < 24000; CREATE VIEW later AS FROM everything WHERE n >= 24000"""
CHEAP = "model.members = [linear, trees], tune.trials = 2"
UNREFITTED = f"{CHEAP}, validation.refit = false"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(ROWS)
    return shared_db


def train(db, model, label, options=CHEAP, rows="t"):
    statement = f"SELECT a, b, c, x, {label} FROM {rows} TO TRAIN {model} WITH {options} LABEL {label} INTO m"
    return db.sql(statement).rows()[0], db.sql("FROM later TO EVALUATE m").rows()[0]


def test_the_trees_learn_pairs_that_a_linear_model_cannot(db):
    assert train(db, "AutoClassifier", "y", "model.members = [linear]")[1]["auc"] < 0.7
    assert train(db, "AutoClassifier", "y")[1]["auc"] > 0.995
    trials = db.sql("SHOW TRIALS m").rows()
    assert [each["model"] for each in trials] == ["linear", "trees"] and trials[1]["best"]
    explained = db.sql("FROM later LIMIT 300 TO EXPLAIN m").df()
    assert set(explained.iloc[:2, 0]) == {"a", "b"}
    db.sql("FROM later TO PROMOTE m AS prod")
    with pytest.raises(Error, match="lacks columns"):
        db.load("m@prod").predict([{}])
    assert db.load("m@prod").predict([{"a": "new", "b": None, "c": "c1", "x": None}])[0] in (
        True,
        False,
    )


def test_target_statistics_leak_nothing(db):
    validated, tested = train(
        db, "AutoClassifier", "coin", "model.members = [trees], tune.trials = 1"
    )
    assert abs(validated["auc"] - 0.5) < 0.04 and abs(tested["auc"] - 0.5) < 0.03
    assert tested["logloss"] < np.log(2) + 0.002


def test_values_and_classes(db):
    assert train(db, "AutoRegressor", "amount", UNREFITTED)[1]["r2"] > 0.98
    assert train(db, "AutoClassifier", "kind", UNREFITTED)[1]["accuracy"] > 0.98


def test_a_saved_blend_scores_as_it_was_validated(db):
    options = "validation.select = 'FROM later', tune.trials = 3"
    validated, tested = train(db, "AutoRegressor", "noisy", options, "t WHERE n < 3000")
    assert sum(each["best"] for each in db.sql("SHOW TRIALS m").rows()) > 1
    assert tested["rmse"] == pytest.approx(validated["rmse"], rel=1e-4)
    for statement, message in (
        ("EXPORT MODEL m TO 'out'", "no form to export"),
        ("FROM t TO TRAIN AutoRegressor USING m INTO m", "Leave USING out"),
    ):
        with pytest.raises(Error, match=message):
            db.sql(statement)


def batch_of(single):
    nothing = np.zeros((len(single), 0), np.int32)
    return Batch(Indexes(single, nothing, np.zeros(0, np.int32), np.zeros(0)), nothing)


def test_a_rows_statistics_do_not_depend_on_its_label():
    random = np.random.default_rng(0)
    batch, targets = (
        batch_of(random.integers(20, size=(400, 1))),
        random.choice([-1.0, 1.0], (1, 400)),
    )
    before = Statistic.fit((0,), batch, targets, np.ones(400))[1]
    targets[0, 7] *= -1
    after = Statistic.fit((0,), batch, targets, np.ones(400))[1]
    others = (batch.ids.single[:, 0] == batch.ids.single[7, 0]) & (np.arange(400) % 8 != 7)
    assert (before[7] == after[7]).all() and (before[others, 1] != after[others, 1]).all()
    assert after[7, 0] == others.sum()


def test_only_the_planted_cross_is_found():
    random = np.random.default_rng(0)
    single = random.integers(12, size=(5000, 6))
    errors = 0.4 * random.normal(size=(12, 12))[single[:, 1], single[:, 4]] + random.normal(
        size=5000
    )
    assert list(informative_crosses(batch_of(single), range(6), errors[None])) == [(1, 4)]
