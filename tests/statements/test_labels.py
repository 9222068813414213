import numpy as np
import pytest

from support import QUICK


def table(db, label, rows=600):
    db.sql(
        f"CREATE OR REPLACE TABLE t AS SELECT 'g' || n % 3 AS g, {label} AS y FROM range({rows}) t(n)"
    )


@pytest.mark.parametrize(
    ("positive", "negative"),
    [("true", "false"), ("1", "-1"), ("'yes'", "'no'"), ("'click'", "'skip'"), ("1.0", "0.0")],
)
def test_binary_labels_state_the_positive_class(db, positive, negative):
    table(db, f"CASE WHEN n % 10 = 0 THEN NULL WHEN n % 3 > 0 THEN {positive} ELSE {negative} END")
    assert db.row("FROM t TO TRAIN DeepFM WITH train.epoch = 2 LABEL y INTO m")["rows"] == 540
    assert f"the positive class is {positive}." in db.events.notices
    assert "Skipped 60 rows with no label" in db.events.notices
    low, high = db.scores("SELECT unnest(['g0', 'g1']) AS g")
    assert low < 0.2 and high > 0.8
    assert db.row("FROM t TO EVALUATE m")["rows"] == 540
    # The same two rows, since a batch of another size rounds differently
    row, _ = db.rows(
        "SELECT unnest(['g0', 'g1']) AS g TO PREDICT p WITH predict.output = class USING m"
    )
    assert (row["p"], row["p_probability"]) == (db.value(f"SELECT {negative}"), pytest.approx(low))


def test_unknown_words_make_the_rarer_class_positive_unless_told(db):
    table(db, "if(n % 3 = 0, 'apple', 'pear')")
    for option, positive in [("", "apple"), (", train.positive_label = pear", "pear")]:
        db.sql(f"FROM t TO TRAIN DeepFM WITH {QUICK}{option} LABEL y INTO m")
        assert db.load().metadata.labels[0].classes[1] == positive
    assert "not 'fig'" in db.error(
        "FROM t TO TRAIN DeepFM WITH train.positive_label = fig LABEL y INTO m"
    )
    assert "holds 'fig'" in db.error("SELECT 'g0' AS g, 'fig' AS y TO EVALUATE m")


def test_multiclass_writes_the_labels_own_values(db):
    table(db, "['cat', 'dog', 'eel'][n % 3 + 1]")
    assert db.row("FROM t TO TRAIN DeepFM LABEL y INTO m")["accuracy"] == 1
    rows = db.rows("SELECT unnest(['g2', 'g0']) AS g TO PREDICT p USING m")
    assert [row["p"] for row in rows] == ["eel", "cat"]
    assert all(row["p_probability"] > 0.9 for row in rows)
    assert "does not suit" in db.error("FROM t TO EVALUATE m WITH validation.metrics = rmse")


def test_classes_can_be_given(db):
    table(db, "n % 3")
    for option, classes in [
        ("n_classes = 4", [0, 1, 2, 3]),
        ("label_vocabulary = [2, 0, 1]", [2, 0, 1]),
    ]:
        db.sql(f"FROM t TO TRAIN DeepFM WITH {QUICK}, model.{option} LABEL y INTO m")
        assert db.load().metadata.labels[0].classes == classes
    assert "holds 0, 1, 2" in db.error(
        "FROM t TO TRAIN DeepFM WITH model.n_classes = 2 LABEL y INTO m"
    )


def test_regression_in_any_units(db):
    table(db, "1e9 + 1e6 * (n % 3)")
    assert db.row("FROM t TO TRAIN DeepFM LABEL y INTO m")["r2"] > 0.99
    scores = db.scores("SELECT unnest(['g0', 'g2']) AS g")
    np.testing.assert_allclose(scores, [1e9, 1e9 + 2e6], atol=1e5)
    assert "no class" in db.error("FROM t TO PREDICT p WITH predict.output = class USING m")


@pytest.mark.parametrize(
    ("label", "rows", "says"),
    [
        ("n % 2", 0, "no rows"),
        ("true", 100, "only one class"),
        ("NULL::INT", 100, "NULL in every row"),
        ("[n]", 100, "must be a number, text or boolean"),
    ],
)
def test_labels_that_cannot_train(db, label, rows, says):
    table(db, label, rows)
    assert says in db.error("FROM t TO TRAIN DeepFM LABEL y INTO m")
    assert db.rows("SHOW MODELS") == []


@pytest.mark.parametrize("rows", [2, 5, 12])
def test_a_few_rows_train_with_a_warning(db, rows):
    table(db, "n % 2", rows)
    db.sql("FROM t TO TRAIN DeepFM WITH model.hidden_units = [4] LABEL y INTO m")
    assert f"Only {rows} rows" in db.events.notices
    assert np.isfinite(db.scores("FROM t")).all()


def test_an_undefined_auc_is_null(db):
    table(db, "n % 2")
    db.sql(f"FROM t TO TRAIN DeepFM WITH {QUICK} LABEL y INTO m")
    row = db.row("FROM t WHERE y = 1 TO EVALUATE m")
    assert row["auc"] is None and row["logloss"] > 0
    assert "auc cannot be computed" in db.events.notices
    assert "no rows" in db.error("FROM t WHERE false TO EVALUATE m")
