"""A list after live events is the list for the same events given by hand."""

from datetime import datetime

import pytest

import sqlrec
from live_stores import listed, send
from shops import TIMED
from sqlrec_runtime.catalog.models import all_models

# Steps 0 to 5 are in the shop's own log. Steps 6 to 11 come live, and for odd users the version has
# been trained on the first three of those. Steps 8 and 9 are one basket, and 10 refunds step 5.
DATA = """CREATE TABLE everything AS SELECT u, step,
    ((u % 4 + 4 * (least(hash(u) % 30, hash(-u) % 30) + if(step = 10, 5, step))) % 120)::INT AS i,
    'g' || i % 4 AS genre,
    TIMESTAMP '2026-01-01' + to_hours(u + 30 * if(step = 9, 8, step)) + to_microseconds(7 * u) AS t,
    CASE WHEN step = 10 THEN 'refund' WHEN step = 11 THEN 'hide' WHEN step % 3 = 1 THEN 'view'
        ELSE 'buy' END AS kind
FROM range(300) a(u), range(12) b(step);
CREATE TABLE trained AS FROM everything WHERE step < 6 OR (u % 2 = 1 AND step < 9) OR u >= 200"""
IDS = "COLUMN u FOR user COLUMN i, genre FOR item"
KINDS = "model.goal = buy, model.undo = refund, model.dislike = hide"
NAMES = [model.name for model in all_models() if "user" in model.groups]
OPTIONS = {
    "SASRec": ", train.epoch = 2, model.dim = 16, validation.split = 0",
    "TwoTower": ", train.epoch = 1, embedding.dim = 8",
    "Recommender": ", model.members = [ItemKNN, NextItem]",
    "ALS": ", model.dim = 16",
    "GraphFilter": ", model.rank = 8",
    "ChebyCF": ", model.rank = 8",
}
USERS = (2, 3, 150, 197)


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    return shared_db


def by_hand(db, events, options="recommend.repeat = false", model="m"):
    rows = db.rows(
        f"SELECT unnest({list(USERS)}) AS u TO RECOMMEND 15 GIVEN ({events}) WITH {options} USING {model}"
    )
    return {user: [(r["i"], r["score"]) for r in rows if r["u"] == user] for user in USERS}


def assert_same(lists, expected):
    for user, entries in expected.items():
        assert [item for item, _ in lists[user]] == [item for item, _ in entries], user
        assert [s for _, s in lists[user]] == pytest.approx(
            [s for _, s in entries], rel=1e-4, abs=1e-6
        )


def live_lists(db, path, **arguments):
    model = sqlrec.load_model("m", db.models, live=path, trends=False)
    return {user: listed(model.recommend(user, 15, **arguments)) for user in USERS}


def live_events(db, columns):
    return db.rows(
        f'SELECT u AS "user", i AS item, {columns} FROM everything WHERE step >= 6 ORDER BY step'
    )


@pytest.mark.parametrize("name", NAMES)
def test_with_a_clock_and_kinds(db, name, tmp_path):
    item = "COLUMN u FOR user COLUMN i FOR item" if name == "TwoTower" else IDS
    db.sql(
        f"FROM trained TO TRAIN {name} WITH {KINDS} {OPTIONS.get(name, '')} {item} "
        "COLUMN t FOR time COLUMN kind FOR kind INTO m"
    )
    path = tmp_path / "live.sqlite"
    before = live_lists(db, path)
    events = live_events(db, "kind, t::TEXT AS time")
    send(path, *events, *events[::2], {"user": 2, "item": 50, "kind": "unheard of"})
    expected = by_hand(db, "FROM everything")
    assert_same(live_lists(db, path), expected)
    assert any(before[user] != expected[user] for user in USERS)
    assert_same(
        by_hand(db, "FROM everything EXCEPT FROM trained", "recommend.given = add"), expected
    )
    for user, entries in live_lists(db, path, options={"repeat": "only"}).items():
        bought = f"SELECT i FROM everything WHERE u = {user} AND kind = 'buy' AND step != 5"
        assert {item for item, _ in entries} == {row["i"] for row in db.rows(bought)}

    # A request's own events have kinds too, and no times.
    model = db.load()
    later = "SELECT u, i, kind FROM everything WHERE step >= 5 ORDER BY step"
    named = {
        user: [
            {"item": row["i"], "kind": row["kind"]} for row in db.rows(later) if row["u"] == user
        ]
        for user in USERS
    }
    for field, option in (("history", "replace"), ("recent", "add")):
        lists = {user: listed(model.recommend(user, 15, **{field: named[user]})) for user in USERS}
        assert_same(lists, by_hand(db, later, f"recommend.given = {option}"))
    guests = ([3, 7], [{"item": 3, "kind": "buy"}, 7, {"item": 9, "kind": "unheard of"}])
    assert_same(*({"guest": listed(model.recommend(recent=each))} for each in guests))
    with pytest.raises(sqlrec.Error, match="An entry of recent is an item, or"):
        model.recommend(recent=[{"item": 3, "knid": "view"}])


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("NextItem", "COLUMN step FOR time"),
        ("Recommender", "COLUMN step FOR time"),
        ("ItemKNN", ""),
        pytest.param("SASRec", "COLUMN step FOR time", marks=pytest.mark.long),
        pytest.param("Recommender", "", marks=pytest.mark.long),
        pytest.param("ALS", "", marks=pytest.mark.long),
    ],
)
def test_without_a_clock_events_follow_the_stored_ones(db, name, time, tmp_path):
    db.sql(
        f"FROM trained TO TRAIN {name} WITH {KINDS} {OPTIONS.get(name, '').replace(', NextItem', '')} "
        f"{IDS} {time} COLUMN kind FOR kind INTO m"
    )
    send(tmp_path / "live.sqlite", *live_events(db, "kind"))
    assert_same(live_lists(db, tmp_path / "live.sqlite"), by_hand(db, "FROM everything"))


@pytest.mark.parametrize(
    "cut", ["date_trunc('second', t)", "t::DATE", "epoch_ms(t)", "epoch(t)::BIGINT", "epoch_ns(t)"]
)
def test_an_event_counts_once_however_the_training_cut_its_time(db, cut, tmp_path):
    columns = f"u, i, {cut} AS t"
    db.sql(f"SELECT {columns} FROM everything TO TRAIN ItemKNN {TIMED} INTO m")
    before = live_lists(db, tmp_path / "live.sqlite")
    send(tmp_path / "live.sqlite", *live_events(db, "t::TEXT AS time"))
    assert live_lists(db, tmp_path / "live.sqlite") == before
    again = db.row('SELECT u AS "user", i AS item FROM everything WHERE u = 2 AND step = 6')
    send(tmp_path / "live.sqlite", again | {"time": "2026-03-01"})
    assert live_lists(db, tmp_path / "live.sqlite")[2] != before[2]


def test_recent_adds_to_the_stored_events_and_history_replaces_the_live_ones_too(db, tmp_path):
    db.sql(f"FROM trained TO TRAIN NextItem {IDS} COLUMN t FOR time INTO m")
    model = db.load()
    stored = [row["i"] for row in db.rows("FROM trained WHERE u = 2 ORDER BY step")]
    expected = model.recommend(history=[*stored, 51, 55])
    assert model.recommend(2, recent=[51, "55"]) == expected != model.recommend(2)
    assert model.recommend(history=stored, recent=[51, 55]) == expected
    assert (
        model.recommend("new", recent=[51])
        == model.recommend(recent=[51])
        == model.recommend(history=[51])
    )
    given = "GIVEN (SELECT 2 AS u, unnest([51, 55]) AS i) WITH recommend.given = add"
    assert [r["i"] for r in db.rows(f"SELECT 2 AS u TO RECOMMEND 10 {given} USING m")] == [
        entry["item"] for entry in expected
    ]
    send(tmp_path / "live.sqlite", {"user": "2", "item": 51})
    live = sqlrec.load_model("m", db.models, live=tmp_path / "live.sqlite")
    assert live.recommend(2, recent=[55]) == expected
    assert live.recommend(2, history=[9]) == model.recommend(history=[9])
    assert "Add GIVEN" in db.error(
        "SELECT 2 AS u TO RECOMMEND 3 WITH recommend.given = add USING m"
    )


def test_live_events_are_the_latest_even_for_a_log_of_long_ago(db, tmp_path):
    old = "SELECT u, i, genre, t - INTERVAL 15 YEAR AS t FROM trained"
    db.sql(f"{old} TO TRAIN NextItem {IDS} COLUMN t FOR time INTO m")
    send(
        tmp_path / "live.sqlite",
        {"user": 2, "item": 51},
        {"user": 2, "item": 55, "time": f"{datetime.now().year + 1}-01-01"},
    )
    assert live_lists(db, tmp_path / "live.sqlite")[2] == listed(
        db.load().recommend(2, 15, recent=[51, 55])
    )


def test_a_new_item_counts_by_its_columns_and_its_refund_cancels_no_other(db, tmp_path):
    db.sql(
        f"FROM trained TO TRAIN ItemKNN WITH {KINDS} {IDS} COLUMN t FOR time COLUMN kind FOR kind INTO m"
    )
    items = db.sql("SELECT DISTINCT i, genre FROM everything UNION ALL SELECT 999, 'g2'").arrow()
    path = tmp_path / "live.sqlite"
    model = sqlrec.load_model("m", db.models, live=path, items=items)
    before = model.recommend(2, 200)
    send(path, {"user": 2, "item": 999}, {"user": "guest", "item": 999})
    assert 999 not in [entry["item"] for entry in model.recommend(2, 200)]
    assert {entry["item"] % 4 for entry in model.recommend("guest", 5)} == {2}
    send(path, {"user": 2, "item": 999, "kind": "refund"})
    assert_same({2: listed(model.recommend(2, 200))}, {2: listed(before)})


def test_a_model_that_keeps_no_events_lists_by_the_live_ones(db, tmp_path):
    db.sql(f"FROM trained TO TRAIN ItemKNN WITH model.keep_events = false {IDS} INTO m")
    send(tmp_path / "live.sqlite", {"user": 2, "item": 51})
    lists = live_lists(db, tmp_path / "live.sqlite")
    assert lists[2] == listed(db.load().recommend(k=15, history=[51]))
    assert lists[3] == listed(db.load().recommend(k=15))


def test_a_tower_that_keeps_no_events_leaves_out_what_was_just_bought(db, tmp_path):
    db.sql(
        "FROM trained TO TRAIN TwoTower WITH train.epoch = 1, model.keep_events = false "
        "COLUMN u FOR user COLUMN i FOR item INTO m"
    )
    model = sqlrec.load_model("m", db.models, live=tmp_path / "live.sqlite")
    first, *others = model.recommend(2, 6)
    send(tmp_path / "live.sqlite", {"user": 2, "item": first["item"]})
    assert model.recommend(2, 5) == others


def test_ids_of_several_columns(db, tmp_path):
    db.sql(
        "SELECT 's' || u % 2 AS shop, u // 2 AS user_id, genre, i // 4 AS item_id FROM trained "
        "TO TRAIN TwoTower WITH train.epoch = 1 "
        "COLUMN shop, user_id FOR user COLUMN genre, item_id FOR item INTO m"
    )
    model = sqlrec.load_model("m", db.models, live=tmp_path / "live.sqlite")
    best = model.recommend(("s0", 2), 1)[0]["item"]
    send(
        tmp_path / "live.sqlite",
        {"user": ["s0", "2"], "item": list(best)},
        {"user": ["s0", 2], "item": 5},
    )
    assert model.recommend(("s0", 2)) == db.load().recommend(("s0", 2), recent=[best])
    assert best not in [entry["item"] for entry in model.recommend(("s0", 2), 100)]
