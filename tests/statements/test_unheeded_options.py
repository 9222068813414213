"""An option is used, or refused, or said to have no effect."""

import pytest

TREES = "FROM t TO TRAIN xgboost.gbtree WITH train.num_boost_round = 2"
SIDES = "COLUMN user_id FOR user COLUMN item_id FOR item"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"""CREATE TABLE t AS
        SELECT n % 10 AS user_id, n % 7 AS item_id, 1 + n % 3 AS w, n % 7 < 3 AS y FROM range(400) t(n);
        {TREES}, train.weight = w LABEL y INTO weighted""")
    return shared_db


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("FROM t TO EVALUATE weighted WITH recommend.label = y", "Leave recommend.label out"),
        ("FROM t TO PROMOTE weighted AS a WITH recommend.label = y", "promote.metric = auc_"),
        ("FROM t TO TRAIN XGBRanker WITH train.weight = w LABEL y INTO m", "cannot weigh"),
        (f"{TREES} USING weighted INTO m", "add train.weight = w"),
        (f"{TREES}, model.label_dimension = 3 USING weighted INTO m", "keeps the label"),
        (
            f"FROM t TO TRAIN TwoTower WITH model.label_vocabulary = [0, 1] {SIDES} INTO m",
            "Add LABEL",
        ),
    ],
)
def test_refused(db, statement, words):
    assert words in db.error(statement)


@pytest.mark.parametrize("model", ["xgboost.gbtree WITH n_estimators = 2,", "ScoreCard WITH"])
def test_a_group_is_measured(db, model):
    db.sql(f"FROM t TO TRAIN {model} validation.group = user_id LABEL y INTO grouped")
    assert db.load("grouped").metadata.metrics["gauc"] > 0.9


def test_of_two_options_for_the_rounds_the_unused_one_is_named(db):
    db.sql(f"{TREES}, n_estimators = 9 LABEL y INTO m")
    assert "n_estimators has no effect here: train.num_boost_round" in db.events.notices


def test_validation_weighs_the_rows_of_each_group(db):
    # Item 0 is clicked and item 6 is not. The second user goes against that, and weighs 3 times more.
    held_out = "FROM (VALUES (1, 0, 1, true), (1, 6, 1, false), (2, 0, 3, false), (2, 6, 3, true))"
    row = db.row(f"""{TREES}, train.weight = w, validation.group = user_id,
        validation.select = "SELECT * {held_out} v(user_id, item_id, w, y)",
        validation.metrics = 'gauc,ndcg@1' LABEL y INTO m""")
    assert (row["gauc"], row["ndcg@1"]) == (0.25, 0.25)
