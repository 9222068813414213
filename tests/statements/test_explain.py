from pathlib import Path

import numpy as np
import pytest

from sqlrec.shell import wording
from sqlrec_runtime.spec import events

DATA = """CREATE TABLE t AS
SELECT sin(n * 7) AS noise, 'w' || n % 3 AS weak, 'p' || n % 10 AS planted,
       hash(n) % 100 < 5 + 70 * (n % 2) + 20 * (n % 3 = 0)::INT AS y, n % 10 % 3 AS class,
       100 * (n % 2) + 10.5 * (n % 3) AS amount
FROM range(3000) t(n)"""
COLUMNS = ["noise", "weak", "planted"]
MODELS = {
    "deep": "DeepFM WITH train.epoch = 2 COLUMN *, CROSS([weak, planted], 99) LABEL y",
    "trees": "xgboost.gbtree WITH max_depth = 2, train.num_boost_round = 10 LABEL y",
    "classes": "DNNClassifier WITH train.epoch = 1 LABEL class",
    "amounts": "LinearRegressor WITH train.epoch = 2 LABEL amount",
}


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    for name, clause in MODELS.items():
        label = clause.split()[-1]
        shared_db.sql(f"SELECT noise, weak, planted, {label} FROM t TO TRAIN {clause} INTO {name}")
    return shared_db


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("columns", ["*", "noise, weak, planted"], ids=["label", "no label"])
def test_the_planted_column_comes_first_and_noise_is_near_zero(db, model, columns):
    rows = db.rows(f"SELECT {columns} FROM t TO EXPLAIN {model}")
    importance = {row["feature"]: row["importance"] for row in rows}
    assert rows[0]["feature"] == "planted"
    assert abs(importance["noise"]) < (0.03 if columns == "*" else 0.15) * importance["planted"]


@pytest.mark.parametrize("model", ["deep", "trees", "amounts"])
def test_contributions_add_up_to_the_raw_score(db, model):
    db.sql(f"FROM t LIMIT 40 TO EXPLAIN {model} USING TreeExplainer INTO why")
    found = db.sql("FROM why").df()
    assert list(found) == [*COLUMNS, "base_value"]
    option = "" if model == "amounts" else "WITH predict.output = probability"
    scores = db.sql(f"FROM t LIMIT 40 TO PREDICT p {option} USING {model}").df()["p"]
    raw = scores if model == "amounts" else np.log(scores / (1 - scores))
    np.testing.assert_allclose(found.sum(axis=1), raw, atol=1e-3)
    assert found[COLUMNS].abs().mean().idxmax() == "planted"


def test_of_several_classes_the_predicted_one_is_explained(db):
    found = db.sql("FROM t LIMIT 9 TO EXPLAIN classes USING ShapExplainer").df()
    assert (found["planted"] > 0).all()


def test_splits(db):
    rows = db.rows("FROM t TO EXPLAIN trees USING XGBoostExplainer")
    assert max(rows, key=lambda row: row["gain"])["feature"] == "planted"
    assert 10 <= sum(row["fscore"] for row in rows) <= 30
    assert "Use TreeExplainer" in db.error("FROM t TO EXPLAIN deep USING XGBoostExplainer")


@pytest.mark.parametrize("kind", ["bar", "dot", "violin", "decision"])
def test_pictures(db, kind):
    db.sql(f"""FROM t LIMIT 60 TO EXPLAIN trees
        WITH summary.plot_type = {kind}, summary.file = 'why.svg', summary.max_display = 2""")
    chart = db.events.of(events.Chart)[-1]
    assert len(chart.names) == 2 and "planted" in Path("why.svg").read_text()
    assert f"planted {'█' * 40}" in wording.log_text(chart)
