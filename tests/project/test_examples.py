"""Each script in examples/ runs, and its model learns."""

import duckdb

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
