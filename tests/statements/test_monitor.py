"""TO MONITOR."""

import json
from math import log
from xml.etree import ElementTree

import pytest

from support import ROOT

# Of every ten rows, five are red, three green and two blue.
ROWS = """SELECT n, n % 3 AS day, ['red', 'green', 'blue'][1 + (n % 10 >= 5)::INT + (n % 10 >=
8)::INT] AS colour,
    hash('x' || n) % 1000 / 100 AS price, if(hash('a' || n) % 20 = 0, NULL, 18 + hash('b' || n) % 50) AS age,
    'u' || floor(3000 ** (hash('u' || n) % 9999 / 9999))::INT AS visitor,
    hash('y' || n) % 100 < 20 + 5 * price AS y FROM range({}, {}) t(n)"""
MODELS = {
    "trees": "xgboost.gbtree WITH objective = 'binary:logistic', train.num_boost_round = 20 "
    "LABEL y",
    "network": "FM WITH train.epoch = 2 LABEL y",
}
both = pytest.mark.parametrize("model", MODELS)


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"CREATE TABLE today AS SELECT * EXCLUDE y FROM ({ROWS.format(10_000, 13_000)})")
    for name, model in MODELS.items():
        shared_db.sql(
            f"SELECT * EXCLUDE (n, day) FROM ({ROWS.format(0, 5000)}) TO TRAIN {model} INTO {name}"
        )
    return shared_db


def report(db, changes, model):
    rows = db.rows(f"SELECT * REPLACE ({changes}) FROM today TO MONITOR {model}")
    return {row.pop("column"): row for row in rows}


def drifted(found):
    return {name for name, row in found.items() if row["status"] == "drift"}


@both
def test_a_shifted_number_a_renamed_category_and_a_lost_column(db, model):
    assert drifted(report(db, "price + 4 AS price", model)) == {"price", "prediction"}
    renamed = report(db, "replace(colour, 'green', 'GREEN') AS colour", model)
    assert drifted(renamed) == {"colour"} and renamed["colour"]["unseen"] == pytest.approx(0.3)
    lost = report(db, "NULL AS age", model)
    assert "age" in drifted(lost) <= {"age", "prediction"}
    assert lost["age"]["nulls"] == 1 and lost["age"]["nulls_trained"] == pytest.approx(
        0.05, abs=0.015
    )


@both
@pytest.mark.parametrize("size", [5, 30, 200, 5000])
def test_fresh_samples_are_quiet(db, model, size):
    rows = (
        f"SELECT *, (n - 20000) // {size} AS part FROM ({ROWS.format(20_000, 20_000 + 20 * size)})"
    )
    found = db.sql(f"{rows} TO MONITOR {model} WITH monitor.by = part, monitor.fail = true").df()
    assert len(found) == 20 * 5 and set(found["status"]) == {"ok"}


def test_the_psi_is_the_hand_worked_one(db):
    found = report(db, "['red', 'green', 'blue', 'blue'][1 + n % 4] AS colour", "trees")
    expected = (
        (0.25 - 0.5) * log(0.25 / 0.5)
        + (0.25 - 0.3) * log(0.25 / 0.3)
        + (0.5 - 0.2) * log(0.5 / 0.2)
    )
    assert found["colour"]["psi"] == pytest.approx(expected)


def test_by_day_with_a_threshold_and_a_failure_that_keeps_the_figures(db):
    query = (
        "SELECT * REPLACE (price + 2 * (day = 2)::INT AS price) FROM today TO MONITOR trees WITH "
        "monitor.by = day"
    )
    assert "price" in db.error(f"{query}, monitor.fail = true INTO drift")
    assert list(db.row("FROM drift LIMIT 1")) == [
        "day",
        "column",
        "psi",
        "nulls",
        "nulls_trained",
        "unseen",
        "status",
    ]
    assert db.value("SELECT list(DISTINCT day) FROM drift WHERE status = 'drift'") == [2]
    assert set(db.sql(f"{query}, monitor.threshold = 9").df()["status"]) == {"ok"}


def test_a_model_of_events(db):
    events = (
        "SELECT n % 500 AS who, floor(200 ** (hash(n) % 999 / 999))::INT + {} AS what FROM "
        "range({}, {}) t(n)"
    )
    db.sql(
        f"{events.format(0, 0, 5000)} TO TRAIN ItemKNN COLUMN who FOR user COLUMN what FOR item INTO knn"
    )
    quiet, new = (
        db.rows(f"{events.format(shift, 5000, 6000)} TO MONITOR knn") for shift in (0, 1000)
    )
    learned = db.rows(f"{events.format(0, 0, 5000)} TO MONITOR knn")
    assert [row["status"] for row in quiet + learned] == ["ok"] * 6 and new[2]["status"] == "drift"
    db.sql(f"""{events.format(0, 0, 5000)} TO TRAIN xgboost.gbtree WITH train.negatives = 5,
        train.num_boost_round = 10 COLUMN CATEGORY(who) FOR user COLUMN CATEGORY(what) FOR item INTO drawn""")
    assert {row["status"] for row in db.rows(f"{events.format(0, 0, 5000)} TO MONITOR drawn")} == {
        "ok"
    }
    assert (new[1]["status"], new[1]["unseen"]) == ("drift", 1)


@pytest.mark.parametrize("name", ["format1_deepfm", "format1_trees", "format2_deepfm"])
def test_an_earlier_version_gets_what_it_allows_and_says_so(db, name):
    query = json.loads((ROOT / "tests/fixtures/scores.json").read_text())[name]["query"]
    db.events.clear()
    *columns, prediction = db.rows(
        f"{query} TO MONITOR '{(ROOT / 'tests/fixtures/models' / name).as_uri()}'"
    )
    assert "without its training distributions" in db.events.notices
    assert prediction["psi"] is None and all(row["nulls_trained"] is not None for row in columns)


def test_a_notebook_gets_charts_whose_labels_stay_text(db):
    for statement, title in (
        (
            "SELECT *, '<b>' AS part FROM today TO MONITOR trees WITH monitor.by = part",
            "<b> · price",
        ),
        (
            f"{ROWS.format(0, 300)} TO EVALUATE trees, network WITH validation.interval = true",
            "network (1)",
        ),
    ):
        html = db.sql(statement)._repr_html_()
        chart = ElementTree.fromstring(html[html.index("<svg") : html.index("</svg>") + 6])
        assert (
            title in [each.text for each in chart.iter("text")] and len([*chart.iter("rect")]) > 1
        )


def test_a_missing_column_is_named(db):
    assert "price" in db.error("SELECT * EXCLUDE price FROM today TO MONITOR trees")
