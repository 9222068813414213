"""Random places in a list, and the chances that are given for them."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy import stats

import sqlrec
from http_server import serving
from live_stores import SHOP, items_of


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(SHOP)
    return shared_db


def assert_places_are_taken_as_often_as_said(lists):
    """`lists` have (item, propensity) for each place. Every prefix is a trial of its own."""
    said = defaultdict(dict)
    taken = defaultdict(Counter)
    for entries in lists:
        for place, (item, propensity) in enumerate(entries):
            above = tuple(each for each, _ in entries[:place])
            assert said[above].setdefault(item, propensity) == pytest.approx(propensity)
            taken[above][item] += 1
    often = [above for above in taken if taken[above].total() >= 200]
    assert {len(above) for above in often} == {0, 1, 2}
    for above in often:
        assert sum(said[above].values()) <= 1 + 1e-9
        for item, count in taken[above].items():
            assert stats.binomtest(count, taken[above].total(), said[above][item]).pvalue > 1e-5
    assert sum(said[()].values()) == pytest.approx(1)


@pytest.mark.parametrize("rules", [{}, {"max_per": ["genre", 1], "diversity": 0.5}])
def test_each_item_takes_each_place_as_often_as_its_propensity_says(db, rules):
    model = db.load("home")
    lists = [
        model.recommend(7, 3, options={"explore": 0.4, "seed": seed, "where": "i < 12", **rules})
        for seed in range(2000)
    ]
    assert_places_are_taken_as_often_as_said(
        [[(e["item"], e["propensity"]) for e in each] for each in lists]
    )


def test_the_chances_worked_by_hand(db):
    users = {
        r["i"]: r["n"] for r in db.rows("SELECT i, count(DISTINCT u) AS n FROM sales GROUP BY i")
    }
    model = db.load("home")
    plain = items_of(model.recommend(7, 60))
    weights = {item: 1 / (1 + users[item] / min(users.values())) for item in plain}
    for seed in range(20):
        open_items = list(plain)
        for entry in model.recommend(7, 4, options={"explore": 0.3, "seed": seed}):
            by_chance = weights[entry["item"]] / sum(weights[each] for each in open_items)
            expected = 0.3 * by_chance + 0.7 * (entry["item"] == open_items[0])
            assert entry["propensity"] == pytest.approx(expected, rel=1e-5)
            open_items.remove(entry["item"])


def test_explored_items_obey_the_rules_and_have_their_own_scores(db):
    model = db.load("home")
    own = {row["i"] for row in db.rows("FROM sales WHERE u = 7")}
    rules = {"where": "i % 7 != u % 7", "max_per": ["genre", 2], "score": "2 * score + i"}
    scores = {
        e["item"]: e["score"] for e in model.recommend(7, 60, options={"score": rules["score"]})
    }
    seen = set()
    for seed in range(60):
        options = {"explore": 1, "seed": seed, "reasons": True, **rules}
        entries = model.recommend(7, 30, exclude=[1, 2], options=options)
        items = items_of(entries)
        assert len(set(items)) == len(items) == 10
        assert max(Counter(item % 5 for item in items).values()) == 2
        assert {(e["reason"], e["because"]) for e in entries} == {("explored", None)}
        assert [e["score"] for e in entries] == pytest.approx([scores[item] for item in items])
        seen.update(items)
    assert seen == {item for item in scores if item % 7} - own - {1, 2}


@pytest.mark.parametrize(
    "rules", [{}, {"max_per": ["genre", 1]}, {"diversity": 0.6}, {"repeat": "only"}]
)
def test_with_no_chance_the_list_is_the_plain_one(db, rules):
    model = db.load("home")
    plain = model.recommend(7, options=rules)
    assert model.recommend(7, options={"explore": 0, **rules}) == [
        e | {"propensity": 1} for e in plain
    ]


def test_an_item_with_several_rows_has_one_chance(db):
    rows = "FROM range(6) a(i), range(3) b(shop) WHERE shop <= i % 3"
    model = sqlrec.load_model("home", db.models, items=db.sql(rows).arrow())
    options = {"explore": 0.5, "max_per": ["shop", 2], "repeat": True}
    lists = [model.recommend(7, 3, options=options | {"seed": seed}) for seed in range(1200)]
    assert all(len(set(items_of(each))) == len(each) for each in lists)
    assert_places_are_taken_as_often_as_said(
        [[(e["item"], e["propensity"]) for e in each] for each in lists]
    )


def test_a_seeded_statement_gives_each_user_the_list_that_python_does(db):
    statement = (
        "SELECT DISTINCT u FROM sales {} TO RECOMMEND 5 WITH recommend.explore = 0.5{} USING home"
    )
    rows = db.rows(statement.format("", ", recommend.seed = 3"))
    assert list(rows[0]) == ["u", "i", "score", "rank", "propensity"]
    entries = db.load("home").recommend(7, 5, options={"explore": 0.5, "seed": 3})
    assert [(r["i"], r["propensity"]) for r in rows if r["u"] == 7] == [
        (e["item"], e["propensity"]) for e in entries
    ]
    assert np.mean([row["propensity"] < 0.5 for row in rows]) == pytest.approx(0.5, abs=0.06)
    assert db.rows(statement.format("ORDER BY u", "")) != db.rows(
        statement.format("ORDER BY u", "")
    )
    assert "is for recommend.explore" in db.error(
        "SELECT 7 AS u TO RECOMMEND 5 WITH recommend.seed = 3 USING home"
    )


def test_the_log_has_the_propensities_and_rarely_shown_items_come_first(db):
    with serving(db, "home", "--live", "--live-store", db.settings.live_store) as server:
        for _ in range(50):
            server.ask("home:recommend", user=7, items=[20, 21], options={"repeat": True})
        server.ask("home:recommend", user=7, k=1, items=[20], options={"skip_shown": "1 day"})
        options = {"explore": 1.0, "repeat": True}
        replies = [
            server.ask(
                "home:recommend", user=8, k=1, items=[20, 21, 22], options=options | {"seed": seed}
            )
            for seed in range(5)
        ]
    (first,) = replies[0]["items"]
    assert first["item"] == 22
    assert first["propensity"] == pytest.approx(1 / (1 + 2 / 51))
    logged = [
        (r["request_id"], r["item"], r["propensity"]) for r in db.rows("SHOW LIVE LISTS")[100:]
    ]
    assert logged == [
        (r["request_id"], e["item"], e["propensity"]) for r in replies for e in r["items"]
    ]


def test_guests_with_one_seed_have_draws_of_their_own(db):
    model = db.load("home")
    options = {"explore": 0.5, "seed": 1, "reasons": True}
    firsts = [model.recommend(k=1, history=[item], options=options)[0] for item in range(60)]
    assert 15 < sum(entry["reason"] == "explored" for entry in firsts) < 45
