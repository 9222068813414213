"""Recommender's trees behind every clause, its report, and its refresh."""

import re

import numpy as np
import pytest

import shops
from http_server import serving
from shops import TIMED, TITLED
from support import variants

OPTIONS = "model.members = [ItemKNN, Attributes, NextItem, ChebyCF, ALS], tune.trials = 7"
PAST = "FROM orders JOIN products USING (i) WHERE day < 49"


@pytest.fixture(scope="module")
def db(shared_db):
    shops.load(shared_db, "orders", shops.tastes(users=700) + shops.replenished(700, 8))
    shared_db.sql(
        """CREATE TABLE products AS SELECT n AS i, n % 7 AS shelf,
            'The ' || ['red', 'big', 'old'][1 + n % 3] || ' thing' || n % 25 || ' no. ' || n AS title
        FROM range(500) t(n)"""
    )
    shared_db.sql(
        f"{PAST} TO TRAIN Recommender WITH {OPTIONS}, model.repeat = true {TITLED} INTO m"
    )
    shared_db.report = shared_db.events.notices
    assert "Chose" in shared_db.report and "trees" in shared_db.report
    return shared_db


def lists_of(db, statement):
    lists = {}
    for row in db.rows(statement):
        lists.setdefault(row["u"], []).append((row["i"], row["score"]))
    return lists


def test_the_report_is_for_an_analyst(db):
    assert "Compared these models" in db.report
    assert "That period runs from 2026-02-16 to 2026-02-22." in db.report
    assert re.search(r"\d+% of the held-out events are repeats", db.report)
    ours, best_sellers, bought_before = re.search(
        r'ndcg@10 is (\S+); .* get (\S+), and "bought before" gets (\S+)\.', db.report
    ).groups()
    gains = re.findall(r"([-+][.\d]+) \(([-+][.\d]+) to ([-+][.\d]+)\) over", db.report)
    for theirs, (gain, low, high) in zip((best_sellers, bought_before), gains, strict=True):
        assert float(gain) == pytest.approx(float(ours) - float(theirs), abs=2e-4)
        assert float(low) < float(gain) < float(high) < float(gain) + 0.05
    assert "What decides the order" in db.report


def test_to_explain_gives_the_importance_of_the_signals(db):
    rows = db.rows("FROM orders TO EXPLAIN m")
    shares = [row["importance"] for row in rows]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
    assert f"{rows[0]['feature']}: {rows[0]['meaning']}" in db.report
    assert "Leave USING out" in db.error("FROM orders TO EXPLAIN m USING ShapExplainer")
    assert "plot_type" in db.error("FROM orders TO EXPLAIN m WITH summary.plot_type = dot")


def test_one_list_is_that_users_list_in_a_batch(db):
    statement = (
        "SELECT DISTINCT u FROM orders TO RECOMMEND 10 WITH recommend.reasons = true USING m"
    )
    batch = db.sql(statement).df().groupby("u")
    history = db.sql(f"SELECT u, i {PAST}").df().groupby("u")["i"].agg(set)
    model = db.load()
    for user in range(0, 700, 3):
        alone = model.recommend(user, options={"reasons": True})
        rows = batch.get_group(user).sort_values("rank")
        assert [each["item"] for each in alone] == rows["i"].tolist()
        assert [each["score"] for each in alone] == rows["score"].tolist()
        assert [each["reason"] for each in alone] == rows["reason"].tolist()
        for each in alone:
            assert (each["reason"] == "own") == (each["item"] in history[user])
            assert (each["reason"] == "popular") == (each["because"] is None)
            assert each["because"] in {*history[user], None}


def test_scores_are_chances_and_to_predict_gives_them(db):
    lists = lists_of(db, "SELECT DISTINCT u FROM orders TO RECOMMEND 5 USING m")
    pairs = [(user, item, score) for user, listed in lists.items() for item, score in listed]
    users, items, scores = map(list, zip(*pairs, strict=True))
    predicted = db.load().predict([{"u": u, "i": i} for u, i in zip(users, items, strict=True)])
    assert predicted.tolist() == scores
    bought = {(row["u"], row["i"]) for row in db.rows("FROM orders WHERE day >= 49")}
    hit_rate = np.mean([pair[:2] in bought for pair in pairs])
    assert np.mean(scores) == pytest.approx(hit_rate, rel=0.25)


@pytest.mark.parametrize(
    ("k", "clauses", "passes", "length"),
    [
        (450, "", lambda i: True, 450),
        (10**6, "", lambda i: True, 500),
        (320, "FROM (SELECT i FROM products WHERE i >= 150)", lambda i: i >= 150, 320),
        (10, "FROM (SELECT i FROM products WHERE i % 25 = 24)", lambda i: i % 25 == 24, 10),
        (60, "WITH recommend.where = 'i % 25 > 5'", lambda i: i % 25 > 5, 60),
        (10, "WITH recommend.where = 'i + u > 480'", lambda i: i > 470, 10),
        (7, "FROM (FROM products) WITH recommend.max_per = [shelf, 1]", lambda i: True, 7),
        (40, "EXCEPT (SELECT u, i FROM range(9) a(u), range(450) b(i))", lambda i: i >= 450, 40),
    ],
)
def test_lists_are_filled(db, k, clauses, passes, length):
    lists = lists_of(db, f"SELECT unnest([0, 1, 8]) AS u TO RECOMMEND {k} {clauses} USING m")
    model = db.load()
    for user, listed in lists.items():
        items, scores = zip(*listed, strict=True)
        assert len(set(items)) == length and all(map(passes, items))
        assert list(scores) == sorted(scores, reverse=True)
        assert model.predict([{"u": user, "i": item} for item in items]).tolist() == list(scores)
    assert len(lists) == 3


def test_similar_items_and_vectors(db):
    assert {
        row["similar_i"] % 25 for row in db.rows("SELECT 3 AS i TO RECOMMEND 8 SIMILAR USING m")
    } == {3}
    (row,) = db.rows("SELECT 3 AS i TO EMBED v USING m")
    assert np.linalg.norm(row["v"]) > 0


def test_reasons_over_http(db):
    expected = db.load().recommend(7, options={"reasons": True, "repeat": False})
    assert {each["reason"] for each in expected} & {"related", "similar"}
    with serving(db, "m") as server:
        reply = server.ask("m:recommend", user=7, options={"reasons": True, "repeat": False})
        assert reply["items"] == expected
        assert server.ask("m:recommend", user=7)["items"][0].keys() == {"item", "score"}


def test_the_same_events_options_and_seed_give_the_same_model(db):
    options = "model.members = [ItemKNN, ChebyCF], tune.trials = 6"
    lists = []
    for order in ("u, day", "hash(i, u, day)"):
        query = f"FROM orders WHERE day < 28 AND u < 300 ORDER BY {order}"
        db.sql(f"{query} TO TRAIN Recommender WITH {options} {TIMED} INTO again")
        lists.append(db.rows("SELECT DISTINCT u FROM orders ORDER BY u TO RECOMMEND 5 USING again"))
    assert lists[0] == lists[1]


@pytest.mark.parametrize("columns", [TITLED, ""])
def test_a_refresh_keeps_the_trees_and_brings_in_the_events(db, columns):
    newcomers = """SELECT 900 + n, unnest([0, 25, 777]), TIMESTAMP '2026-02-28',
        unnest(['a b', 'c d', 'A new thing0']) FROM range(40) t(n)"""
    query = f"SELECT u, i, t, title FROM orders JOIN products USING (i) UNION ALL {newcomers}"
    db.events.clear()
    result = db.row(f"{query} TO TRAIN Recommender {columns} USING m@1 INTO fresh")
    assert (
        result["rows"] == db.value("SELECT count(*) FROM orders") + 120
        and "Compared these models" not in db.events.notices
    )
    assert db.rows("FROM orders TO EXPLAIN fresh") == db.rows("FROM orders TO EXPLAIN m@1")
    model = db.load("fresh")
    assert model.metadata.warm_start == "m@1" and model.metadata.events.repeat
    assert 777 in [each["item"] for each in model.recommend(900, options={"repeat": "only"})]
    assert 777 in [each["item"] for each in model.recommend(0, k=40)]


def test_a_refresh_ignores_the_case_of_a_column(db):
    query = "SELECT u, i, t, title AS Title FROM orders JOIN products USING (i)"
    columns = "COLUMN u FOR user COLUMN i, TEXT(Title) FOR item"
    db.sql(f"{query} TO TRAIN Recommender {columns} USING m@1 INTO recased")
    assert db.load("recased").metadata.features == db.load("m@1").metadata.features


def test_one_statement_serves_the_first_night_and_all_others(db):
    statement = f"""SELECT *, 1 + i % 2 AS w FROM orders WHERE u < 50 TO TRAIN Recommender
        WITH validation.split = 0.2, tune.trials = 2{{}} {TIMED} USING IF EXISTS nightly INTO nightly"""
    assert "ndcg@10" in db.row(statement.format(", train.weight = w"))
    db.events.clear()
    assert "ndcg@10" not in db.row(statement.format(""))
    assert "without USING heeds validation.split, tune.trials" in db.events.notices
    assert db.load("nightly").metadata.events.weight == "w"


@pytest.mark.parametrize(
    ("columns", "statement", "words"),
    [
        ("*", "WITH model.repeat = false USING m@1", "cannot change it"),
        ("*", "COLUMN u FOR user COLUMN i, CATEGORY(title) FOR item USING m@1", "in another way"),
        ("*", "WITH train.min_label = 2 USING m@1", "train.min_label"),
        ("*", "COLUMN u FOR user COLUMN i, shelf FOR item USING m@1", "has no shelf"),
        ("*", "COLUMN u FOR user COLUMN title, i FOR item USING m@1", "has i FOR item"),
        ("u, i, title, day AS t", "USING m@1", "was a clock"),
        ("u, i, t", "USING m@1", "title"),
        ("*", "USING IF EXISTS absent", "FOR user"),
    ],
)
def test_what_a_refresh_refuses(db, columns, statement, words):
    query = f"SELECT {columns} FROM orders JOIN products USING (i)"
    assert words in db.error(f"{query} TO TRAIN Recommender {statement} INTO never")


@pytest.mark.parametrize(
    "first_stage",
    variants(["ItemKNN", "Recommender WITH model.members = [ItemKNN]"], quick=["ItemKNN"]),
)
def test_a_ranker_reads_the_signals(db, first_stage):
    """With no column but ids that it cannot use, only signals can tell it what is due."""
    shops.load(db, "staples", shops.replenished())
    past = "SELECT *, 1 AS one FROM staples WHERE day < 112"
    comma = "," if "WITH" in first_stage else " WITH"
    db.sql(f"{past} TO TRAIN {first_stage}{comma} model.repeat = true {TIMED} INTO first")
    ranker = """TO TRAIN xgboost.gbtree WITH train.negatives = 20, train.negatives_from = first,
        train.num_boost_round = 30, train.signals = {} COLUMN one FOR item COLUMN t FOR time INTO {}"""
    db.sql(f"{past} {ranker.format('true', 'informed')}; {past} {ranker.format('false', 'plain')}")
    assert "signal:pair_idle_days" in db.features("informed")
    items = "FROM (SELECT DISTINCT i, 1 AS one FROM staples)"
    informed, plain = db.rows(
        f"FROM staples WHERE day >= 112 TO EVALUATE first THEN informed, first THEN plain {items} "
        "WITH validation.metrics = 'ndcg@3'"
    )
    assert informed["ndcg@3"] > 0.9 and (plain["ndcg@3"] < 0.6 or "WITH" in first_stage)
    db.sql(
        f"""SELECT unnest(range(50)) AS u TO RECOMMEND 20 {items} WITH recommend.signals = true
        USING first INTO pairs"""
    )
    pairs = "SELECT *, score AS retrieval_score, rank AS retrieval_rank FROM pairs"
    assert db.rows(f"{pairs} TO EXPLAIN informed")[0]["feature"].startswith(
        ("signal:", "retrieval")
    )
    db.sql(f"{past} TO TRAIN ItemKNN COLUMN u FOR user COLUMN i FOR item INTO timeless")
    error = db.error(f"SELECT 1 AS u TO RECOMMEND 3 {items} USING timeless THEN informed")
    assert "reads signals that timeless@" in error
