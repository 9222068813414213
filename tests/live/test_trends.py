"""Live events move a Recommender's signals of what sells."""

import numpy as np
import pytest

import shops
import sqlrec
from http_server import serving
from live_stores import items_of, listed, send
from sqlrec_runtime.catalog.loading import load_list_model
from sqlrec_runtime.live.live import Live
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from support import wait_until

LATER = 'SELECT u AS "user", i AS item, t::TEXT AS time FROM sales WHERE day >= 84 AND i < 140 ORDER BY day'


@pytest.fixture(scope="module")
def db(shared_db):
    shops.load(shared_db, "sales", shops.fashions())
    train = f"TO TRAIN Recommender WITH model.members = [ItemKNN] {shops.TIMED}"
    shared_db.sql(f"FROM sales WHERE day < 84 {train} INTO m")
    shared_db.sql(f"FROM sales WHERE i < 140 {train} USING m INTO later")
    return shared_db


def list_model(db, name):
    return load_list_model(open_store(str(db.models)).open(ModelRef.parse(name)))


def test_with_all_events_the_shares_are_about_those_of_a_new_training(db, tmp_path):
    events = db.rows(LATER)
    send(tmp_path / "live.sqlite", *events)
    model = list_model(db, "m")
    followed = Live(str(tmp_path / "live.sqlite")).trends(model)
    retrained = list_model(db, "later").signals.items
    for name in ("item_share_1d", "item_share_3d", "item_share_7d", "item_share_21d"):
        before = np.abs(model.signals.items.columns[name] - retrained.columns[name]).sum()
        assert np.abs(followed.columns[name] - retrained.columns[name]).sum() < before / 4, name


def test_events_that_the_version_was_trained_on_move_nothing(db, tmp_path):
    send(tmp_path / "live.sqlite", *db.rows(LATER))
    db.sql(f"FROM sales WHERE i < 140 TO TRAIN Recommender {shops.TIMED} USING m INTO later")
    assert Live(str(tmp_path / "live.sqlite")).trends(list_model(db, "later")) is None


def test_one_click_after_a_long_silence_or_from_a_wrong_clock_moves_little(db, tmp_path):
    send(
        tmp_path / "live.sqlite",
        {"user": 1, "item": 3},
        {"user": 1, "item": 4, "time": "2090-01-01"},
    )
    live = sqlrec.load_model("m", db.models, live=tmp_path / "live.sqlite")
    assert items_of(live.recommend(k=5)) == items_of(db.load().recommend(k=5))


def test_a_rush_on_an_item_reaches_guests_and_other_users_unless_trends_are_off(db, tmp_path):
    path = tmp_path / "live.sqlite"
    rush = [{"user": f"new {n}", "item": 3, "time": "2026-03-30"} for n in range(300)]
    assert 3 not in items_of(db.load().recommend(7, 20))
    with serving(db, "m", "--live", "--live-store", path) as server:
        assert server.send(*rush).status_code == 200
        wait_until(lambda: items_of(server.ask("m:recommend"))[0] == 3)
        assert 3 in items_of(server.ask("m:recommend", user=7, k=20))
    assert sqlrec.load_model("m", db.models, live=path, trends=False).recommend(
        7
    ) == db.load().recommend(7)


def test_the_trees_read_live_events_as_they_read_given_ones(db, tmp_path):
    assert list_model(db, "m").model.trees is not None
    send(tmp_path / "live.sqlite", *db.rows(LATER))
    users = "SELECT DISTINCT u FROM sales WHERE day >= 84 AND u < 40"
    rows = db.rows(f"{users} TO RECOMMEND 10 GIVEN (FROM sales WHERE i < 140) USING m")
    model = sqlrec.load_model("m", db.models, live=tmp_path / "live.sqlite", trends=False)
    for user in {row["u"] for row in rows}:
        assert listed(model.recommend(user)) == [
            (r["i"], r["score"]) for r in rows if r["u"] == user
        ]


def test_an_event_that_is_sent_again_and_again_makes_no_trend(db, tmp_path):
    send(tmp_path / "live.sqlite", *[{"user": 1, "item": 3, "time": "2026-03-30"}] * 300)
    live = sqlrec.load_model("m", db.models, live=tmp_path / "live.sqlite")
    assert 3 not in items_of(live.recommend())


def test_a_training_whose_clock_runs_ahead_still_follows(db, tmp_path):
    ahead = "make_timestamp(epoch_us(now())) + INTERVAL 8 HOUR - (max(t) OVER () - t)"
    sales = f"SELECT u, i, {ahead} AS t FROM sales WHERE day < 84"
    db.sql(f"{sales} TO TRAIN Recommender {shops.TIMED} USING m INTO ahead")
    user = db.value("SELECT min(u) FROM sales WHERE day = 83")
    send(tmp_path / "live.sqlite", {"user": user, "item": 125})
    fixed = sqlrec.load_model("ahead", db.models, live=tmp_path / "live.sqlite", trends=False)
    assert fixed.recommend(user) == db.load("ahead").recommend(user, recent=[125])
    send(tmp_path / "live.sqlite", *({"user": f"new {n}", "item": 3} for n in range(300)))
    live = sqlrec.load_model("ahead", db.models, live=tmp_path / "live.sqlite")
    assert items_of(live.recommend())[0] == 3
