"""Goals, evidence, undoing and dislikes; ratings; and repeats."""

import numpy as np
import pytest

from sqlrec_runtime.recommending.kinds import GOAL, UNDO, standing_goals

SIDES = "COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time"
KINDS = f"{SIDES} COLUMN event FOR kind"
ROLES = "model.goal = 'buy', model.undo = 'refund', model.dislike = ['hide']"
# Each user views four items of their taste, puts two of them in the cart, and buys one.
DATA = """CREATE TABLE shop AS
    SELECT u, u % 4 + 4 * ((u // 4 + n) % 10) AS i, 10 * stage + n AS t,
        ['view', 'cart', 'buy'][stage] AS event
    FROM range(120) a(u), range(4) b(n), range(1, 4) c(stage) WHERE n < [4, 2, 1][stage];
INSERT INTO shop VALUES (500, 0, 1, 'buy'), (500, 4, 2, 'view'), (500, 8, 3, 'hide'),
    (500, 12, 4, 'buy'), (500, 12, 5, 'refund'),
    (500, 16, 6, 'buy'), (500, 16, 7, 'buy'), (500, 16, 8, 'refund');
CREATE TABLE weekly AS SELECT u, if(n = 0, hash(u, t) % 90, 100 + (u + n) % 50)::INT AS i, t
    FROM range(100) a(u), range(5) b(t), range(4) c(n)"""
MODELS = {
    "Popular": "",
    "ItemKNN": "",
    "EASE": "",
    "ALS": ", model.dim = 4",
    "NextItem": "",
    "GraphFilter": ", model.rank = 4",
    "Recommender": ", model.members = [ItemKNN]",
    "SASRec": ", train.epoch = 1, model.dim = 4",
    "TwoTower": ", train.epoch = 1, embedding.dim = 4",
}


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(f"{DATA}; FROM shop TO TRAIN ItemKNN WITH {ROLES} {KINDS} INTO knn")
    return shared_db


def unlisted(db, clauses="", model="knn", user=500):
    """Returns the shop's items that the user's longest list leaves out."""
    rows = db.rows(f"SELECT {user} AS u TO RECOMMEND 99 {clauses} USING {model}")
    return set(range(40)) - {row["i"] for row in rows}


@pytest.mark.parametrize("model", MODELS)
def test_own_items_have_a_goal_that_stands_and_a_dislike_is_never_shown(db, model):
    db.sql(f"FROM shop TO TRAIN {model} WITH {ROLES}{MODELS[model]} {KINDS} INTO m")
    assert unlisted(db, model="m") == {0, 8, 16}
    assert unlisted(db, "WITH recommend.repeat = true", "m") == {8}
    assert set(range(40)) - {each["item"] for each in db.load().recommend(500, k=99)} == {0, 8, 16}


def test_kinds_hold_in_given(db):
    given = "GIVEN (SELECT 'guest' AS u, i, t, event FROM shop WHERE u = 500)"
    assert unlisted(db, given, user="'guest'") == {0, 8, 16}
    assert db.rows(f"SELECT 'guest' AS u TO RECOMMEND 5 {given} USING knn") == [
        row | {"u": "guest"} for row in db.rows("SELECT 500 AS u TO RECOMMEND 5 USING knn")
    ]
    assert unlisted(db, "GIVEN (SELECT 500 AS u, 3 AS i)") == {3}, "without a kind, it is a goal"
    assert unlisted(db, "GIVEN (SELECT 500 AS u, 3 AS i, 'share' AS event)") == set()
    assert "events AS event" in db.error(
        "SELECT 1 AS u TO RECOMMEND 1 GIVEN (SELECT 1 AS u, 3 AS i, 'view' AS events) USING knn"
    )


def test_evidence_is_weighed_by_how_often_it_leads_to_the_goal(db):
    db.events.clear()
    db.sql(f"FROM shop WHERE u < 500 TO TRAIN Popular WITH model.goal = buy {KINDS} INTO m")
    assert "cart 0.5, view 0.25" in db.events.notices
    # Each item has 12 views, 6 carts and 3 purchases.
    assert db.scores("SELECT 0 AS u, 7 AS i") == pytest.approx(12 * 0.25 + 6 * 0.5 + 3)


@pytest.mark.parametrize("time", ["COLUMN t FOR time", ""])
def test_where_each_user_has_one_goal_half_of_them_keep_it_for_the_fit(db, time):
    db.events.clear()
    trained = db.row(f"""FROM shop WHERE u < 500 TO TRAIN ItemKNN WITH model.goal = buy
        COLUMN u FOR user COLUMN i FOR item {time} COLUMN event FOR kind INTO m""")
    assert "60 events of 60 users" in db.events.notices and trained["recall@10"] > 0.9


def test_only_goal_events_that_stand_are_measured(db):
    rows = """FROM (VALUES (0, 4, 1, 'buy'), (0, 39, 1, 'view'), (1, 39, 1, 'cart'),
        (2, 39, 2, 'refund'), (2, 39, 1, 'buy')) v(u, i, t, event)"""
    measured = db.row(f"{rows} TO EVALUATE knn")
    assert (measured["rows"], measured["users"], measured["recall@10"]) == (1, 1, 1)
    assert db.row(f"{rows} TO PROMOTE knn AS prod")["candidate"] == measured["ndcg@10"]


def test_an_undo_cancels_the_latest_goal_before_it():
    random = np.random.default_rng(0)
    pairs = random.integers(30, size=400)
    times = random.permutation(400)
    roles = random.choice([GOAL, UNDO], 400)
    standing = {pair: [] for pair in pairs}
    for event in np.argsort(times):
        if roles[event] == GOAL:
            standing[pairs[event]].append(event)
        elif standing[pairs[event]]:
            standing[pairs[event]].pop()
    expected = sorted(event for events in standing.values() for event in events)
    assert np.flatnonzero(standing_goals(pairs, times, roles)).tolist() == expected


def test_two_towers_keep_their_kinds_through_a_warm_start(db):
    db.sql(f"""FROM shop TO TRAIN TwoTower WITH {ROLES}, train.epoch = 1 {KINDS} INTO towers;
        FROM (VALUES (500, 0, 9, 'ask'), (500, 16, 9, 'refund'), (500, 20, 9, 'buy')) v(u, i, t, event)
        TO TRAIN TwoTower WITH train.epoch = 1 USING towers INTO towers""")
    assert {0, 8, 20} <= unlisted(db, model="towers") <= {0, 8, 16, 20}


@pytest.mark.parametrize(
    ("clauses", "words"),
    [
        (
            KINDS,
            "needs model.goal, which names the events that lists aim at. event holds view (481), cart (240)",
        ),
        (f"WITH model.goal = 'purchase' {KINDS}", "No event is of the kind purchase"),
        (f"WITH model.goal = buy, model.undo = refunds {KINDS}", "Did you mean refund?"),
        (f"WITH model.goal = buy, model.undo = buy {KINDS}", "Keep it in one"),
        (f"WITH model.goal = buy {SIDES}", "Add COLUMN … FOR kind"),
        (f"WITH train.min_label = 4 {SIDES}", "Add LABEL"),
        (f"WITH train.min_label = 4 {SIDES} LABEL event", "label of numbers"),
    ],
)
def test_refusals(db, clauses, words):
    assert words in db.error(f"FROM shop TO TRAIN EASE {clauses} INTO m")


@pytest.mark.parametrize("model", ["Popular", "TwoTower"])
def test_ratings_from_min_label_on_are_liked(db, model):
    rated = "SELECT u, i, t, i % 5 + 0.5 AS stars FROM shop WHERE event = 'view' AND u < 500"
    assert "train.min_label" in db.error(f"{rated} TO TRAIN {model} {SIDES} LABEL stars INTO m")
    options = f"train.min_label = 3.5{MODELS[model]}"
    db.sql(f"{rated} TO TRAIN {model} WITH {options} {SIDES} LABEL stars INTO m")
    best = db.rows("SELECT -1 AS u TO RECOMMEND 16 USING m")
    assert model == "TwoTower" or {row["i"] % 5 for row in best} == {3, 4}
    assert unlisted(db, model="m", user=0) == {0, 4, 8, 12}, "a low rating is seen too"
    assert db.row(f"{rated} TO EVALUATE m")["rows"] == 192


def test_training_names_the_option_when_many_events_are_repeats(db):
    db.events.clear()
    plain = db.row(f"FROM weekly TO TRAIN ItemKNN {SIDES} INTO m")
    assert "% of the held-out events are repeats" in db.events.notices
    assert "model.repeat = true" in db.events.notices and "bought before" not in db.events.notices
    db.events.clear()
    repeating = db.row(f"FROM weekly TO TRAIN ItemKNN WITH model.repeat = true {SIDES} INTO m")
    assert "are repeats" in db.events.notices and "model.repeat" not in db.events.notices
    assert '"bought before" gets 0.7' in db.events.notices, "three of a basket's four recur"
    assert list(repeating) == list(plain) and repeating["recall@10"] > 0.7 > plain["recall@10"]
    assert {101, 102, 103} <= {each["item"] for each in db.load().recommend(0)}
    assert db.row("FROM weekly WHERE i >= 100 TO EVALUATE m")["recall@10"] > 0.9


def test_a_graph_filter_cannot_do_without_its_events(db):
    for model in ("GraphFilter WITH", "Recommender WITH model.members = [GraphFilter],"):
        statement = f"FROM weekly TO TRAIN {model} model.keep_events = false {SIDES} INTO m"
        assert "made of the events" in db.error(statement)
    db.events.clear()
    options = "model.keep_events = false, tune.trials = 6"
    db.sql(
        f"FROM weekly TO TRAIN Recommender WITH {options} COLUMN u FOR user COLUMN i FOR item INTO private"
    )
    assert "EASE" in db.events.notices and "GraphFilter" not in db.events.notices


def test_kinds_under_another_name_or_spelling_are_noticed(db):
    statement = "SELECT 500 AS u TO RECOMMEND 1 GIVEN (SELECT u, i, t, {} FROM shop) USING knn"
    assert "action AS event" in db.error(statement.format("event AS action"))
    assert "action AS event" in db.error("SELECT u, i, event AS action FROM shop TO EVALUATE knn")
    db.events.clear()
    db.sql(statement.format("upper(event) AS event"))
    assert "none of the model's kinds" in db.events.notices
    assert "of the kind buy" in db.error("FROM shop WHERE event = 'view' TO EVALUATE knn")


def test_a_view_needs_no_rating_and_a_refund_may_have_a_negative_quantity(db):
    db.events.clear()
    db.sql(f"""SELECT *, if(event = 'buy', 5, NULL) AS stars, if(event = 'refund', -1, 1) AS quantity
        FROM shop TO TRAIN Popular WITH {ROLES}, train.min_label = 4, train.weight = quantity
        {KINDS} LABEL stars INTO m""")
    assert "cart 0.5, view 0.249" in db.events.notices


RANKER = """TO TRAIN xgboost.gbtree WITH train.negatives = 10, train.num_boost_round = 20,
    train.negatives_from = {} COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time INTO ranker"""


@pytest.mark.parametrize("seen", ["t < 4", "t < 3"])
def test_a_ranker_learns_repeats_from_a_first_stage_that_lists_them(db, seen):
    db.sql(f"""FROM weekly WHERE {seen} TO TRAIN ItemKNN WITH model.repeat = true {SIDES} INTO again;
        FROM weekly WHERE t < 4 AND (t = 3 OR {seen == "t < 4"}) {RANKER.format("again")}""")
    alone, ranked = db.rows("FROM weekly WHERE t = 4 TO EVALUATE again, again THEN ranker")
    assert ranked["recall@10"] > 0.9 * alone["recall@10"] > 0.6


def test_a_ranker_takes_only_the_goals_of_its_first_stage(db):
    db.events.clear()
    later = "SELECT u, (i + 8) % 40 AS i, t + 100 AS t, event FROM shop WHERE u < 500"
    db.sql(f"{later} {RANKER.format('knn')}")
    assert "120 of 840 rows are goal events" in db.events.notices
