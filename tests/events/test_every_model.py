"""What every model that keeps events must do."""

import json
import subprocess
import sys

import numpy as np
import pytest

from http_server import serving
from sqlrec_runtime.catalog.models import all_models

# A user has one taste in four, and walks through its items in steps of 4. Low items start more walks.
DATA = """CREATE TABLE items AS SELECT n::INT AS item_id, 'g' || n % 4 || '|x' || n % 3 AS genres
FROM range(120) t(n);
CREATE TABLE everything AS SELECT 'u' || u AS user_id, step,
    ((u % 4 + 4 * (least(hash(u) % 30, hash(-u) % 30) + step)) % 120)::INT AS item_id,
    TIMESTAMP '2026-01-01' + to_hours(u + step) AS viewed_at FROM range(400) a(u), range(7) b(step);
CREATE TABLE views AS FROM everything WHERE step < 6;
CREATE TABLE next_week AS FROM everything WHERE step = 6;
CREATE TABLE customers AS SELECT DISTINCT user_id FROM views"""
SIDES = "COLUMN user_id FOR user COLUMN item_id, genres FOR item COLUMN viewed_at FOR time"
NAMES = [model.name for model in all_models() if "user" in model.groups]
OPTIONS = {
    "SASRec": "WITH train.epoch = 30, model.dim = 32, model.dropout = 0.1, validation.split = 0",
    "TwoTower": "WITH train.epoch = 10, embedding.dim = 16",
    "Recommender": "WITH model.members = [ItemKNN, NextItem, ALS, Attributes, GraphFilter]",
    "ALS": "WITH model.dim = 16",
    "GraphFilter": "WITH model.rank = 8",
    "ChebyCF": "WITH model.rank = 8",
}
every_model = pytest.mark.parametrize("name", NAMES)
personal = pytest.mark.parametrize("name", [name for name in NAMES if name != "Popular"])


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    for name in NAMES:
        shared_db.sql(
            f"FROM views JOIN items USING (item_id) TO TRAIN {name} {OPTIONS.get(name, '')} "
            f"{SIDES} INTO {name}"
        )
    return shared_db


def id_columns(name):
    return ["item_id", "genres"] if name == "TwoTower" else ["item_id"]


def items_of(rows, key="item_id"):
    return [row[key] for row in rows]


@every_model
def test_the_metrics_are_those_of_the_served_lists(db, name):
    names = [
        f"{each}@5"
        for each in ("hr", "recall", "precision", "ndcg", "mrr", "map", "novelty", "coverage")
    ]
    wanted = """(SELECT user_id, item_id FROM next_week UNION SELECT user_id, (item_id + 4) % 120
        FROM next_week WHERE item_id % 3 = 0 UNION SELECT 'u1', 999 UNION SELECT 'new', 3)"""
    measured = db.row(
        f"FROM {wanted} TO EVALUATE {name} WITH validation.metrics = '{','.join(names)}'"
    )
    lists = db.sql(f"SELECT user_id FROM {wanted} TO RECOMMEND 5 USING {name}").df()
    shares = (
        db.sql("SELECT item_id, count(*) / 400 AS share FROM views GROUP BY 1")
        .df()
        .set_index("item_id")["share"]
    )
    by_user = []
    for user, items in db.sql(f"FROM {wanted}").df().groupby("user_id")["item_id"]:
        listed = lists[lists["user_id"] == user].sort_values("rank")["item_id"]
        ranks = 1 + np.flatnonzero(listed.isin(items))
        ndcg = sum(1 / np.log2(ranks + 1)) / sum(1 / np.log2(np.arange(len(items)) + 2))
        precisions = sum(np.arange(1, len(ranks) + 1) / ranks) / len(items)
        hits = len(ranks)
        novelty = -np.log2(shares[listed]).mean()
        by_user.append(
            [
                hits > 0,
                hits / len(items),
                hits / 5,
                ndcg,
                max(1 / ranks, default=0),
                precisions,
                novelty,
            ]
        )
    expected = [*np.mean(by_user, axis=0), lists["item_id"].nunique() / len(shares)]
    assert [measured[each] for each in names] == pytest.approx(expected, abs=1e-6)
    assert measured["users"] == 401


@personal
def test_a_personal_model_beats_popularity(db, name):
    ours, popular = db.rows(f"FROM next_week TO EVALUATE {name}, Popular")
    assert ours["recall@10"] > 0.6 > 0.2 > popular["recall@10"]


def test_only_the_models_of_order_know_which_way_a_walk_goes(db):
    rows = db.rows(
        "FROM next_week TO EVALUATE ItemKNN, NextItem, SASRec, Recommender WITH validation.metrics = 'hr@1'"
    )
    knn, *others = items_of(rows, "hr@1")
    assert knn < 0.6 and min(others) > 0.9


@every_model
def test_lists_leave_out_a_users_own_items_and_what_except_names(db, name):
    db.sql(f"FROM customers TO RECOMMEND 999 EXCEPT (FROM next_week) USING {name} INTO lists")
    assert db.sql("FROM lists").columns == ["user_id", *id_columns(name), "score", "rank"]
    assert db.value("SELECT count(*) FROM lists JOIN everything USING (user_id, item_id)") == 0
    assert db.row("SELECT count(*) AS n, any_value(typeof(item_id)) AS t FROM lists") == {
        "n": 400 * 113,
        "t": "INTEGER",
    }
    assert (
        len(
            db.rows(
                f"SELECT 'u1' AS user_id TO RECOMMEND 999 WITH recommend.repeat = true USING {name}"
            )
        )
        == 120
    )


@personal
def test_a_guest_gets_a_list_of_their_taste(db, name):
    basket = "SELECT 'guest' AS user_id, unnest([41, 45, 49, 777]) AS item_id"
    rows = db.rows(
        f"SELECT unnest(['guest', 'u2']) AS user_id TO RECOMMEND 3 GIVEN ({basket}) USING {name}"
    )
    assert [item % 4 for item in items_of(rows)] == [1, 1, 1, 2, 2, 2]
    assert not {41, 45, 49} & set(items_of(rows))
    in_python = db.load(name).recommend(history=["41", "45", "49"], k=3)
    assert items_of(in_python, "item") == items_of(rows[:3])
    assert items_of(in_python, "score") == pytest.approx(items_of(rows[:3], "score"), abs=1e-4)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "TwoTower"])
def test_given_events_stand_in_for_the_stored_ones(db, name):
    statement = "FROM customers ORDER BY 1 LIMIT 9 TO RECOMMEND 4 {} USING " + name
    stored = items_of(db.rows(statement.format("")))
    assert (
        items_of(db.rows(statement.format("GIVEN (FROM views ORDER BY hash(item_id))"))) == stored
    )
    assert (
        items_of(
            db.rows(statement.format("GIVEN (SELECT user_id, item_id FROM views ORDER BY step)"))
        )
        == stored
    )
    if name == "Recommender":  # It gives a guest what sells now, which has a test of its own.
        return
    popular = db.rows("SELECT item_id FROM views GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 4")
    assert items_of(db.rows(f"SELECT 'new' AS user_id TO RECOMMEND 4 USING {name}")) == items_of(
        popular
    )


@personal
def test_similar_items(db, name):
    rows = db.rows(
        f"SELECT item_id FROM items WHERE item_id < 40 ORDER BY 1 TO RECOMMEND 2 SIMILAR USING {name}"
    )
    listed = [f"similar_{each}" for each in id_columns(name)]
    assert list(rows[0]) == ["item_id", *listed, "score", "rank"] and len(rows) == 80
    gaps = np.subtract(items_of(rows), items_of(rows, "similar_item_id"))
    assert gaps.all() and (gaps % 4 == 0).mean() > 0.9
    assert items_of(db.load(name).similar(0, k=2), "item") == items_of(rows[:2], "similar_item_id")


@personal
def test_a_new_item_is_placed_by_its_attributes(db, name):
    new = "SELECT 500 + n AS item_id, 'g' || n || '|x1' AS genres FROM range(4) t(n)"
    rows = db.rows(f"FROM customers TO RECOMMEND 1 FROM ({new}) USING {name}")
    assert np.mean([int(row["user_id"][1:]) % 4 == row["item_id"] - 500 for row in rows]) > 0.7


@every_model
def test_a_pair_is_predicted_as_it_is_listed(db, name):
    db.sql(f"FROM customers ORDER BY 1 LIMIT 5 TO RECOMMEND 3 USING {name} INTO few")
    scored = db.sql(f"FROM few JOIN items USING (item_id) TO PREDICT p USING {name}").df()
    np.testing.assert_allclose(scored["p"], scored["score"], atol=1e-4)
    np.testing.assert_allclose(db.load(name).predict(scored), scored["score"], atol=1e-4)


@pytest.mark.parametrize("name", ["ALS", "SASRec", "TwoTower"])
def test_the_product_of_two_vectors_is_the_score(db, name):
    db.sql(f"""FROM customers TO EMBED user_vectors.u USING {name};
        FROM views TO EMBED item_vectors.v WITH embed.side = item USING {name};
        FROM customers TO RECOMMEND 2 USING {name} INTO two""")
    gap = """SELECT max(abs(list_dot_product(u, v) - score)) FROM two JOIN user_vectors USING (user_id)
        JOIN item_vectors USING (item_id)"""
    assert db.value(gap) < 1e-4
    assert "embed.side" in db.error(f"FROM views TO EMBED v USING {name}")


def test_a_blend_has_vectors_and_a_linear_model_says_that_it_has_none(db):
    known, unknown = db.rows("SELECT unnest([1, 999]) AS item_id TO EMBED v USING Recommender")
    assert len(known["v"]) >= 16 and unknown["v"] is None
    assert "ALS, SASRec" in db.error("FROM items TO EMBED v USING EASE")


def test_a_new_process_without_tensorflow_gives_the_same_lists(db):
    script = """import json, sys; sys.modules.update(tensorflow=None, keras=None); import sqlrec
print(json.dumps([sqlrec.load_model(name, sys.argv[1]).recommend("u7", 5) for name in sys.argv[2:]]))"""
    done = subprocess.run(
        [sys.executable, "-c", script, db.models, *NAMES], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for name, listed in zip(NAMES, json.loads(done.stdout), strict=True):
        rows = db.rows(f"SELECT 'u7' AS user_id TO RECOMMEND 5 USING {name}")
        assert items_of(listed, "item") == items_of(rows), name


def test_the_server_gives_the_lists_and_scores_of_python_and_the_statements(db):
    with serving(db) as server:
        for name in NAMES:
            model = db.load(name)
            for asked, loaded, statement in (
                (
                    server.ask(f"{name}:recommend", user="u7", k=6),
                    model.recommend("u7", 6),
                    "SELECT 'u7' AS user_id TO RECOMMEND 6",
                ),
                (
                    server.ask(f"{name}:recommend", history=[9, 13], k=6),
                    model.recommend(history=[9, 13], k=6),
                    "SELECT 'x' AS user_id TO RECOMMEND 6 GIVEN (SELECT 'x' AS user_id, "
                    "unnest([9, 13]) AS item_id, unnest([1, 2]) AS viewed_at)",
                ),
            ):
                rows = db.rows(f"{statement} USING {name}")
                assert asked["items"] == loaded
                assert items_of(loaded, "item") == items_of(rows)
                assert items_of(loaded, "score") == pytest.approx(items_of(rows, "score"), 1e-5)
            assert server.ask(f"{name}:similar", item=5)["items"] == model.similar(5)
            pair = [{"user_id": "u7", "item_id": 3, "genres": "g3|x0"}]
            assert server.ask(f"{name}:predict", instances=pair)["predictions"] == [
                *model.predict(pair)
            ]
        assert not server.has_loaded("tensorflow")


def test_python_takes_candidates_and_exclusions(db):
    model = db.load("EASE")
    best = items_of(model.recommend("u7", 5), "item")
    assert items_of(model.recommend("u7", 4, exclude=best[:1]), "item") == best[1:]
    assert items_of(model.recommend("u7", items=np.array(best[::-2])), "item") == best[::2]
    assert model.recommend("u7", history=[]) == model.recommend() == model.recommend("nobody")
    assert model.similar(999) == [] == model.recommend("u7", items=[])


def test_several_models_appended_with_intervals(db):
    for _ in range(2):
        rows = db.rows("""FROM next_week TO EVALUATE EASE, Popular
            WITH evaluate.mode = append, validation.interval = true INTO history""")
    assert list(rows[0])[:8] == [
        "model",
        "version",
        "evaluated_at",
        "rows",
        "users",
        "recall@10",
        "recall@10_low",
        "recall@10_high",
    ]
    assert items_of(db.rows("FROM history"), "model") == ["ease", "popular"] * 2
    share, low, high = (rows[1][f"hr@10{end}"] for end in ("", "_low", "_high"))
    assert low < share < high and high - low == pytest.approx(
        3.92 * np.sqrt(share * (1 - share) / 400), rel=0.2
    )


def test_segments(db):
    rows = db.rows(
        "SELECT *, item_id % 2 AS odd FROM next_week TO EVALUATE EASE, ALS WITH validation.segment = odd"
    )
    alone = db.row("FROM next_week WHERE item_id % 2 = 1 TO EVALUATE ALS")
    assert items_of(rows, "odd") == [0, 1, 0, 1] and rows[3]["ndcg@10"] == alone["ndcg@10"]


@every_model
def test_each_listed_item_has_a_reason(db, name):
    users = "SELECT unnest(['u1', 'u2', 'u7', 'nobody']) AS user_id TO RECOMMEND 4"
    plain = db.rows(f"{users} USING {name}")
    rows = db.rows(f"{users} WITH recommend.reasons = true USING {name}")
    assert [{key: row[key] for key in plain[0]} for row in rows] == plain
    history = {(row["user_id"], row["item_id"]) for row in db.rows("FROM views")}
    for row in rows:
        if name == "Popular" or row["user_id"] == "nobody":
            assert (row["reason"], row["because"]) == ("popular", None)
        elif row["rank"] == 1 or row["reason"] != "popular":
            assert row["reason"] in ("related", "similar")
            assert (row["user_id"], row["because"]) in history
    alone = db.load(name).recommend("u7", k=4, options={"reasons": True})
    assert [each["because"] for each in alone] == [row["because"] for row in rows[8:12]]
    again = db.load(name).recommend("u7", options={"reasons": True, "repeat": "only"})
    assert {(each["reason"], each["because"] == each["item"]) for each in again} == {("own", True)}


@pytest.mark.parametrize("name", ["ItemKNN", "EASE", "ALS", "ChebyCF", "GraphFilter"])
def test_the_cause_is_the_item_that_contributes_most(db, name):
    """The history has one item of each of two tastes, so each listed item has one possible cause."""
    listed = db.load(name).recommend(history=[40, 41], k=6, options={"reasons": True})
    assert [each["because"] for each in listed] == [40 + each["item"] % 4 for each in listed]


def test_where_reasons_are_refused(db):
    reasons = "WITH recommend.reasons = true"
    assert "SIMILAR" in db.error(f"SELECT 1 AS item_id TO RECOMMEND 3 SIMILAR {reasons} USING ALS")
    clash = f"SELECT 'u1' AS user_id, 1 AS reason TO RECOMMEND 3 {reasons} USING ALS"
    assert "a column reason of its own" in db.error(clash)
    assert "has no option" in db.error(f"FROM next_week TO EVALUATE ALS {reasons}")
