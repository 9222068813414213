"""Each model learns, by its own part alone, a planted signal that LR cannot."""

import numpy as np
import pytest

from saved_models import call_saved_model

DATA = """CREATE TABLE t AS
SELECT n, (hash('a' || n) % 6)::INT AS a_id, (hash('b' || n) % 6)::INT AS b_id, (hash('c' || n)
% 2)::INT AS c_id,
       (a_id + b_id) % 2 AS pair, (a_id + b_id + c_id) % 2 AS triple, a_id * b_id / 5 AS amount,
       (hash('i' || n) % 150)::INT AS item_id,
       [if(n % 2 = 0 AND k = n // 2 % 12, item_id, (hash(n || '/' || k) % 150)::INT) FOR k IN
       range(12)] AS history,
       list_contains(history, item_id) AS again
FROM range(8000) t(n)"""
NO_MLP = "model.hidden_units = []"
MODELS = {
    "FM": ("", "pair"),
    "WideDeep": ("model.hidden_units = [32, 16]", "triple"),
    "DCNv2": (NO_MLP, "triple"),
    "xDeepFM": (NO_MLP, "triple"),
    "AutoInt": (NO_MLP, "triple"),
    "FinalMLP": ("model.hidden_units = [16], model.second_hidden_units = [16]", "triple"),
    "DLRM": (NO_MLP, "pair"),
}
FAST = "optimizer.learning_rate = 0.01, train.batch_size = 128, train.epoch = 6, embedding.l2 = 0"


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    return shared_db


def learned(db, model, options, columns, labels, clause=""):
    """The metrics on new rows."""
    query = f"SELECT {columns}, {labels} FROM t WHERE n"
    db.sql(
        f"{query} < 7000 TO TRAIN {model} WITH {', '.join(filter(None, [FAST, options]))} "
        f"{clause} LABEL {labels} INTO m"
    )
    return db.row(f"{query} >= 7000 TO EVALUATE m")


def assert_it_exports(db, columns, target="p"):
    query = f"SELECT {columns} FROM t LIMIT 20"
    served = call_saved_model(db.row("EXPORT MODEL m TO 'out'")["path"], db.rows(query))
    np.testing.assert_allclose(
        served["prediction"], db.sql(f"{query} TO PREDICT p USING m").df()[target], atol=1e-5
    )


@pytest.mark.parametrize(("model", "label"), [("LR", "pair"), ("LR", "triple"), ("FM", "triple")])
def test_what_the_shallow_models_cannot_learn(db, model, label):
    assert learned(db, model, "", "a_id, b_id, c_id", label)["auc"] < 0.6


def test_lr_learns_a_sum_and_exports(db):
    assert learned(db, "LR", "", "a_id, b_id", "amount")["r2"] > 0.7
    assert_it_exports(db, "a_id, b_id")


@pytest.mark.parametrize("model", MODELS)
def test_interactions(db, model):
    assert learned(db, model, MODELS[model][0], "a_id, b_id, c_id", MODELS[model][1])["auc"] > 0.95
    assert_it_exports(db, "a_id, b_id, c_id")


def test_din_learns_what_mean_pooling_cannot(db):
    clause = "COLUMN EMBEDDING(SEQUENCE(history, 12, share = item_id), 16, mean)"
    assert (
        learned(db, "WideDeep", "model.hidden_units = [32]", "item_id, history", "again", clause)[
            "auc"
        ]
        < 0.8
    )
    assert (
        learned(db, "DIN", "model.hidden_units = [32]", "item_id, history", "again", clause)["auc"]
        > 0.95
    )
    assert_it_exports(db, "item_id, history")
    assert "needs a history" in db.error("FROM t TO TRAIN DIN LABEL again INTO m")


def test_mmoe_has_a_column_and_metrics_for_each_label(db):
    row = learned(
        db, "MMoE", "model.hidden_units = [32]", "a_id, b_id, c_id", "pair, triple, amount"
    )
    assert min(row["auc_pair"], row["auc_triple"], row["r2_amount"]) > 0.95
    assert db.sql("SELECT a_id, b_id, c_id FROM t TO PREDICT p USING m").columns[3:] == [
        "p_pair",
        "p_triple",
        "p_amount",
    ]
    assert_it_exports(db, "a_id, b_id, c_id", "p_pair")
    # A label may be known in only some of the rows.
    row = db.row("""SELECT a_id, b_id, c_id, pair, if(pair = 1, triple, NULL) AS triple, amount FROM t
        TO TRAIN MMoE WITH train.max_steps = 9, validation.metrics = auc,
        embedding.learning_rate = 0.001 USING m INTO m""")
    assert list(row)[4:] == ["loss", "auc_pair", "auc_triple"] and row["auc_triple"] > 0.95
    assert db.rows("FROM t LIMIT 50 TO EXPLAIN m")[0]["feature"] in ("a_id", "b_id")


@pytest.mark.parametrize(
    "model",
    [
        "DCNv2 WITH model.low_rank = 2, model.structure = stacked, model.batch_norm = true,",
        *(
            f"{name} WITH"
            for name in ("FM", "xDeepFM", "AutoInt", "FinalMLP", "DLRM", "MMoE", "DIN")
        ),
    ],
)
@pytest.mark.long
def test_in_bfloat16_with_numbers_and_classes(db, model):
    db.sql(f"""SELECT a_id, item_id, history, sin(n) AS x, b_id FROM t LIMIT 200 TO TRAIN {model}
        train.precision = bfloat16, train.max_steps = 2, validation.split = 0.2
        COLUMN SEQUENCE(history, 3, share = item_id) LABEL b_id INTO m""")
    assert db.row("SHOW MODELS")["logloss"] == pytest.approx(np.log(6), abs=0.3)
