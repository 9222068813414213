"""Promotion, segments, sampled negatives, and the warnings before a training."""

import numpy as np
import pytest
from sklearn import metrics

DATA = """CREATE TABLE t AS
SELECT n, n % 50 AS user_id, 'c' || n % 3 AS country, DATE '2026-01-01' + (n % 2)::INT AS day,
       hash('y' || n) % 1000 < 10 + 80 * (user_id % 2) + 60 * (n % 3) AS y FROM range(60000) t(n)"""


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    for columns in ("country", "user_id, country"):
        shared_db.sql(
            f"SELECT {columns}, y FROM t WHERE n < 30000 TO TRAIN LR WITH train.epoch = 2 LABEL y INTO m"
        )
    return shared_db


HOLDOUT = "FROM t WHERE n >= 50000"


@pytest.mark.parametrize(
    "options", ["", "WITH promote.metric = logloss, validation.group = user_id"]
)
def test_only_a_better_model_is_promoted(db, options):
    alias = "grouped" if options else "prod"

    def promote(version):
        return db.row(f"{HOLDOUT} TO PROMOTE m@{version} AS {alias} {options}")

    first, identical, better, worse = promote(1), promote(1), promote(2), promote(1)
    assert [row["promoted"] for row in (first, identical, better, worse)] == [
        True,
        False,
        True,
        False,
    ]
    assert "m@1 is not clearly better" in db.events.notices and "m@1 is worse" in db.events.notices
    assert first["current"] is None and (identical["low"], identical["high"]) == (0, 0)
    assert 0 < better["low"] < better["difference"] < better["high"] and worse["high"] < 0
    assert better["candidate"] == pytest.approx(
        db.row(f"{HOLDOUT} TO EVALUATE m@{alias}")[better["metric"]]
    )
    assert db.row(f"{HOLDOUT} TO PROMOTE m@1 AS {alias} WITH promote.min_gain = -0.5")["promoted"]


def test_the_interval_is_the_paired_standard_errors_and_groups_widen_it(db):
    db.sql("ALTER MODEL m@1 SET ALIAS old")
    y = db.sql(HOLDOUT).df()["y"].to_numpy()
    old, new = (
        np.log(np.where(y, p, 1 - p)) for p in (db.scores(HOLDOUT, f"m@{v}") for v in (1, 2))
    )
    statement = (
        f"{HOLDOUT} TO PROMOTE m@2 AS old WITH promote.min_gain = 9, promote.metric = logloss"
    )
    row, by_rows = db.row(statement), 2 * 1.96 * np.std(new - old) / 100
    assert row["high"] - row["low"] == pytest.approx(by_rows, rel=0.1)
    assert "more than promote.min_gain = 9" in db.events.notices
    row = db.row(
        f"{statement.replace('FROM t', 'SELECT *, n // 5 AS g FROM t, range(9)')}, validation.group = g"
    )
    assert row["high"] - row["low"] == pytest.approx(by_rows, rel=0.2), (
        "copies of a row add nothing"
    )


def test_segments(db):
    rows = db.rows(
        f"{HOLDOUT} TO EVALUATE m WITH validation.segment = day, validation.group = user_id INTO report"
    )
    assert (
        rows == db.rows("FROM report")
        and list(rows[0])[:3] == ["day", "loss", "rows"]
        and "gauc" in rows[0]
    )
    for row in rows:
        own = db.sql(f"{HOLDOUT} AND day = '{row['day']}' TO PREDICT p USING m").df()
        assert (row["rows"], row["auc"]) == (
            5000,
            pytest.approx(metrics.roc_auc_score(own["y"], own["p"])),
        )
    db.sql(
        "SELECT country, y FROM t LIMIT 900 TO TRAIN LR WITH train.epoch = 1, "
        "validation.segment = country LABEL y INTO s"
    )
    assert "country = c2: " in db.events.notices


@pytest.mark.parametrize("model", ["DeepFM WITH", "xgboost.gbtree WITH max_depth = 2,"])
def test_with_a_tenth_of_the_negatives_it_stays_calibrated(db, model):
    row = db.row(
        f"SELECT user_id, country, y FROM t WHERE n < 30000 TO TRAIN {model} "
        "train.negative_sample_rate = 0.1 LABEL y INTO few"
    )
    assert row["rows"] < 6200
    assert 0.95 < db.row("FROM t WHERE n >= 30000 TO EVALUATE few")["calibration"] < 1.05


def test_warnings_of_a_leak_and_of_a_row_number(db):
    db.events.clear()
    db.sql("""SELECT n, uuid() AS event, user_id, country, sin(n) AS x, y::INT * (1 + n % 7) + x / 9 AS dwell,
        if(y, 'paid', 'left') AS outcome, y FROM t LIMIT 3000 TO TRAIN LR WITH train.max_steps
        = 1 LABEL y INTO w""")
    lines = db.events.notices.splitlines()
    assert [line.split()[0] for line in lines if "different in every row" in line] == ["n", "event"]
    assert [line.split()[0] for line in lines if "gives y away" in line] == ["dwell", "outcome"]
