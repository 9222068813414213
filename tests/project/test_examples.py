"""Each script in examples/ runs, and its model learns."""

import duckdb
import pytest

import make_clicks
from support import ROOT


def run(db, name, **variables):
    return db.sql((ROOT / "examples" / name).read_text(), variables).rows()


def test_deeprec_deepfm(db):
    file = "criteo.csv"
    clicks = f"SELECT * EXCLUDE p FROM ({make_clicks.query(20000, 0, 0, 50)})"
    duckdb.sql(f"COPY ({clicks}) TO '{file}'")
    (row,) = run(db, "deeprec_deepfm.sql", file=file, steps=70)
    assert row["auc"] > 0.55 and db.features("deeprec")["C1"]["dim"] == 64


def test_ad_clicks(db):
    (row,) = run(db, "ad_clicks.sql")
    assert row["auc"] > 0.7
    assert db.features("ad_ctr")["age"]["kind"] == "indexed category"


def test_online(db):
    assert len(run(db, "online.sql")) == 5
    assert db.load("feed").metadata.metrics["auc"] > 0.7


def test_movielens(db, real_data):
    first, both = run(db, "movielens.sql", data=real_data / "movielens")
    assert both["recall@10"] > first["recall@10"] and both["ndcg@10"] > first["ndcg@10"]


@pytest.mark.long
def test_recommend(db, real_data):
    script = (ROOT / "examples/recommend.sql").read_text().replace("seconds = 30", "seconds = 10")
    ours, popular = db.rows(script, data=real_data / "movielens")
    assert ours["ndcg@10"] > 1.3 * popular["ndcg@10"]
    assert db.value("SELECT count(*) FROM suggestions") == 10 * db.value(
        "SELECT count(DISTINCT userId) FROM likes"
    )


def test_shop(db, real_data):
    script = (ROOT / "examples/shop.sql").read_text()
    script = script.replace("model.repeat = true", "model.repeat = true, train.seconds = 30")
    beside_the_new = db.rows(script, data=real_data / "retail")
    assert all("HOT WATER BOTTLE" in row["similar_title"] for row in beside_the_new)
    assert db.value("SELECT count(*) FROM home_page") == 10 * db.value(
        "SELECT count(DISTINCT user_id) FROM orders"
    )
    strangers = (
        "FROM home_page h ANTI JOIN orders o ON h.user_id = o.user_id AND because = o.item_id"
    )
    assert not db.rows(f"{strangers} WHERE reason != 'popular'")
    assert not db.rows("FROM buy_it_again ANTI JOIN orders USING (user_id, item_id)")
    assert "TEACUP" in db.value("SELECT similar_title FROM bought_together WHERE rank = 1")


@pytest.mark.long
def test_nightly(db):
    db.sql((ROOT / "examples/quickstart.sql").read_text().partition(";\n")[0])
    for day in (11, 12, 12):
        run(db, "nightly.sql", day=f"2026-03-{day}")
    assert db.load("nightly@prod").metadata.warm_start is not None
    expected = db.value("SELECT count(*) FROM daily_clicks WHERE day(day) IN (12, 13)")
    assert db.value("SELECT count(*) FROM nightly_scores") == expected
