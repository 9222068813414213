"""TO MONITOR on columns of many ids: those that shift, and those that come and go."""

import json

import numpy as np
import pandas as pd
import pytest

from sqlrec_runtime.monitoring.reference import Reference
from support import ROOT, run_here

TREES = "xgboost.gbtree WITH objective = 'binary:logistic', train.num_boost_round = 5"
TRAININGS = {
    "timed": f"SELECT day, store, customer, y FROM past TO TRAIN {TREES}, train.ignore = day LABEL y",
    "untimed": f"SELECT store, customer, y FROM past TO TRAIN {TREES} LABEL y",
    "hashed": f"""SELECT store, customer, y FROM past TO TRAIN {TREES}
        COLUMN CATEGORY_HASH(store, 999), CATEGORY_HASH(customer, 999) LABEL y""",
    "events": """SELECT day, store, customer FROM past TO TRAIN ItemKNN
        COLUMN customer FOR user COLUMN store FOR item COLUMN day FOR time""",
}
every_model = pytest.mark.parametrize("model", TRAININGS)


def visits(weeks):
    """Visits of five rows. Each week 100 customers join, and the oldest 100 of 770 leave."""
    random = np.random.default_rng(0)
    week = np.arange(weeks).repeat(1000)
    customer = (100 * week + random.integers(770, size=len(week))).repeat(5)
    days = (7 * week + random.integers(7, size=len(week))).repeat(5)
    return pd.DataFrame(
        {
            "days": days,
            "customer": [f"c{each}" for each in customer],
            "shop": random.integers(400, size=len(days)),
            "y": random.random(len(days)) < 0.2 + 0.6 * (customer % 2),
        }
    )


@pytest.fixture(scope="module")
def db(shared_db, tmp_path_factory):
    path = tmp_path_factory.mktemp("visits") / "visits.parquet"
    visits(7).to_parquet(path)
    shared_db.sql(f"""CREATE TABLE visits AS
        SELECT *, DATE '2026-01-05' + days::INT AS day, 's' || shop AS store FROM '{path}';
        CREATE TABLE past AS FROM visits WHERE days < 42;
        CREATE TABLE week AS FROM visits WHERE days >= 42""")
    for name, training in TRAININGS.items():
        shared_db.sql(f"{training} INTO {name}")
    return shared_db


def report(db, model, changes="store AS store", rows="week"):
    found = db.rows(f"SELECT * REPLACE ({changes}) FROM {rows} TO MONITOR {model}")
    return {row["column"]: row for row in found}


@every_model
@pytest.mark.parametrize("store", ["'s7'", "'s' || shop % 40", "'s' || shop % 150", "'unknown'"])
def test_stores_that_collapse_have_drifted(db, model, store):
    found = report(db, model, f"{store} AS store")
    assert (found["store"]["status"], found["customer"]["status"]) == ("drift", "ok")


@every_model
def test_an_ordinary_week_and_each_of_its_days_are_quiet(db, model):
    found = report(db, model)
    assert {row["status"] for row in found.values()} == {"ok"} and found["customer"]["psi"] < 0.2
    if model != "hashed":
        new = db.value("SELECT avg((customer NOT IN (SELECT customer FROM past))::INT) FROM week")
        assert new > 0.13 and found["customer"]["unseen"] == pytest.approx(new, abs=0.02)
    for rows in ("week", "week WHERE customer LIKE '%77'"):
        days = db.rows(f"FROM {rows} TO MONITOR {model} WITH monitor.by = day")
        assert {row["status"] for row in days if row["column"] != "prediction"} == {"ok"}


@pytest.mark.parametrize("model", ["timed", "untimed", "events"])
@pytest.mark.parametrize("customer", ["upper(customer)", "'c500'", "'guest'"])
def test_customers_that_are_renamed_or_merged_have_drifted(db, model, customer):
    assert report(db, model, f"{customer} AS customer")["customer"]["status"] == "drift"


@pytest.mark.parametrize("model", ["timed", "events"])
def test_new_ids_are_drift_where_training_met_none(db, model):
    found = report(db, model, "if(shop < 52, 'new' || shop, store) AS store")
    assert found["store"]["status"] == "drift"


@pytest.mark.parametrize("model", ["timed", "untimed", "events"])
@pytest.mark.parametrize(
    "change",
    [
        "if(shop < 180, 'UNKNOWN', store) AS store",
        "if(shop < 180, '', store) AS store",
        "if(shop < 200, upper(store), store) AS store",
        "if(shop < 60, 'guest', customer) AS customer",
    ],
)
def test_a_part_of_the_ids_that_is_replaced_has_drifted(db, model, change):
    assert report(db, model, change)[change.split()[-1]]["status"] == "drift"


def test_one_new_id_is_drift_even_where_most_ids_are_new(db):
    news = """SELECT TIMESTAMP '2026-01-01' + to_minutes(n) AS seen, 'i' || n // 25 + hash(n) % 40 AS item,
        n % 3 = 0 AS y FROM range({}, {}) t(n)"""
    db.sql(f"{news.format(0, 9000)} TO TRAIN {TREES}, train.ignore = seen LABEL y INTO news")
    rows = f"({news.format(9000, 10_500)})"
    usual = report(db, "news", "item AS item", rows)["item"]
    assert usual["unseen"] > 0.5 and usual["status"] == "ok"
    changed = report(db, "news", "if(hash(seen) % 10 < 4, 'UNKNOWN', item) AS item", rows)
    assert changed["item"]["status"] == "drift"


def drifted_groups(db, model, store, group):
    rows = f"SELECT * REPLACE ({store} AS store), {group} AS part FROM past"
    found = db.rows(f"{rows} TO MONITOR {model} WITH monitor.by = part")
    return [row["part"] for row in found if (row["column"], row["status"]) == ("store", "drift")]


@every_model
def test_groups_that_divide_the_stores_are_quiet(db, model):
    for group in ("shop % 4", "shop // 10"):
        assert drifted_groups(db, model, "store", group) == []


@every_model
def test_the_group_whose_stores_collapse_is_named(db, model):
    assert drifted_groups(db, model, "if(days = 9, 's7', store)", "days") == [9]
    assert drifted_groups(db, model, "'s' || shop % 150", "days // 14") == [0, 1, 2]


def test_ids_that_differ_as_written_have_bins_of_their_own(db):
    rows = "SELECT ['10.1', '10.10'][1 + n % {}] AS sku, n % 3 = 0 AS y FROM range(600) t(n)"
    db.sql(f"{rows.format(2)} TO TRAIN {TREES} COLUMN CATEGORY(sku) LABEL y INTO skus")
    sku, _ = db.rows(f"{rows.format(1)} TO MONITOR skus")
    assert sku["psi"] == pytest.approx(0.5 * np.log(2) + 0.4999 * np.log(5000))


@every_model
def test_a_version_that_stored_only_the_common_ids(db, model, monkeypatch, tmp_path):
    load = Reference.load

    def as_in_format_2(stored):
        later = {"__all__": {"as_written", "small_ids", "new_share"}}
        return Reference.model_validate(load(stored).model_dump(exclude={"columns": later}))

    def statuses(store):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        run_here(db, f"SELECT * REPLACE ({store} AS store) FROM week TO MONITOR {model}", folder)()
        (output,) = folder.rglob("output.parquet")
        return pd.read_parquet(output).set_index("column").status

    monkeypatch.setattr(Reference, "load", as_in_format_2)
    assert set(statuses("store")) == {"ok"} and statuses("'s7'")["store"] == "drift"


@pytest.mark.parametrize("name", ["format2_auto", "format2_recommender"])
def test_stored_versions_of_format_2_are_monitored(db, name):
    query = json.loads((ROOT / "tests/fixtures/scores.json").read_text())[name]["query"]
    rows = db.rows(f"{query} TO MONITOR '{(ROOT / 'tests/fixtures/models' / name).as_uri()}'")
    assert len(rows) > 2 and all(row["psi"] >= 0 for row in rows)
