"""The patterns that Recommender learns from a log, compared with the models that cannot learn them."""

import re

import pytest

import shops
from shops import KINDS, TIMED, TITLED

# A stated member keeps the others from being tried, and these tests are about the counted signals.
QUICK = "model.members = [ItemKNN], tune.trials = 3"
OTHERS = ("Popular", "ItemKNN", "EASE", "NextItem")


def train(db, query, options, columns=TIMED, model="Recommender"):
    db.sql(f"{query} TO TRAIN {model} WITH {options} {columns} INTO {model}")


def metric_of_each(db, query, models, metric):
    rows = db.rows(f"{query} TO EVALUATE {', '.join(models)} WITH validation.metrics = '{metric}'")
    return [row[metric] for row in rows]


def listed(db, user, k=10, clauses="", options=""):
    statement = f"SELECT {user} AS u TO RECOMMEND {k} {clauses} USING Recommender"
    rows = db.rows(statement.replace(" USING", f" WITH {options} USING") if options else statement)
    return [row["i"] for row in rows]


def test_it_learns_when_an_item_is_due_again(db):
    shops.load(db, "orders", shops.replenished())
    past = "FROM orders WHERE day < 112"
    train(db, past, f"{QUICK}, model.repeat = true")
    bought_before = float(re.search(r'"bought before" gets ([.\d]+\d)', db.events.notices)[1])
    assert bought_before < 0.8 and re.search(r"%  pair_\w+(days|baskets)", db.events.notices)
    for model in OTHERS:
        train(db, past, "model.repeat = true", model=model)
    ours, *others = metric_of_each(
        db, "FROM orders WHERE day >= 112", ["Recommender", *OTHERS], "ndcg@3"
    )
    assert ours > 0.95 and max(others) < 0.6


def test_it_learns_which_items_are_on_the_rise(db):
    shops.load(db, "orders", shops.fashions())
    past = "FROM orders WHERE day < 84"
    train(db, past, QUICK)
    train(db, past, "model.half_life = '1 day'", model="Popular")
    for model in OTHERS[1:3]:
        train(db, past, "validation.split = 0", model=model)
    coming = "FROM orders WHERE day >= 84"
    ours, *others = metric_of_each(db, coming, ["Recommender", *OTHERS[:3]], "recall@10")
    assert ours > 0.6 and max(others) < 0.3
    # A guest gets what sells now, and not what has sold the most.
    assert len(set(listed(db, -1)) & set(range(120, 130))) >= 8
    assert db.load("Recommender").recommend(k=10) == db.load("Recommender").recommend(-1, k=10)


@pytest.mark.parametrize("options", [QUICK, "tune.trials = 2"], ids=["trees", "no trees"])
def test_an_item_that_has_stopped_selling_is_listed_last(db, options):
    """All users bought item 999 every week, until it was withdrawn three weeks before the end."""
    withdrawn = [(user, 999, 7 * week + user % 7) for user in range(300) for week in range(5)]
    promoted = [(user, 998, 30) for user in range(200)]  # For a single day
    shops.load(db, "orders", shops.tastes(300) + withdrawn + promoted)
    train(db, "FROM orders", f"{options}, model.repeat = true")
    rows = db.rows("SELECT unnest([-1, 0, 7, 299]) AS u TO RECOMMEND 1000 USING Recommender")
    assert sum(row["i"] >= 998 and row["rank"] > 490 for row in rows) == 8
    assert 999 not in [each["item"] for each in db.load("Recommender").similar(0, k=20)]


def test_it_learns_that_carts_lead_to_purchases(db):
    shops.load(db, "events", shops.carts(), ("u", "i", "day", "kind"))
    past = "FROM events WHERE day < 56"
    train(db, past, f"{QUICK}, model.goal = buy", KINDS)
    for model in OTHERS:
        train(db, past, "model.goal = buy", KINDS, model)
    ours, *others = metric_of_each(
        db, "FROM events WHERE day >= 56", ["Recommender", *OTHERS], "hr@1"
    )
    assert ours > 0.99 and max(others) < 0.85
    (row,) = db.rows("SELECT 3 AS u TO RECOMMEND 1 WITH recommend.reasons = true USING Recommender")
    assert (row["reason"], row["because"]) == ("viewed", row["i"])
    # The same holds for a stranger, whatever the clock of their events, or without one.
    events = "SELECT -1 AS u, unnest([1, 2, 3, 2]) AS i, unnest(['view', 'view', 'view', 'cart']) AS kind"
    for time in ("", ", TIMESTAMP '2026-02-28' AS t", ", epoch_ms(TIMESTAMP '2026-02-28') AS t"):
        assert listed(db, -1, 1, f"GIVEN ({events}{time})") == [2]


def test_a_new_item_in_a_cart_counts_as_a_known_one_would(db):
    shops.load(db, "events", shops.carts(weeks=6), ("u", "i", "day", "kind"))
    options = "model.members = [Attributes], tune.trials = 3, model.goal = buy"
    train(
        db,
        "SELECT *, i % 9 AS shelf_id FROM events",
        options,
        KINDS.replace(" i ", " i, shelf_id "),
    )
    items = "FROM (SELECT i, i % 9 AS shelf_id FROM range(501) t(i))"
    events = "SELECT -1 AS u, unnest([1, 500, 500]) AS i, unnest(['view', 'view', 'cart']) AS kind"
    assert listed(db, -1, 1, f"{items} GIVEN ({events}, TIMESTAMP '2026-02-14' AS t)") == [500]


def test_single_orders_teach_what_completes_one(db):
    orders = "SELECT u, hash(u, j) % 30 * 5 + u % 5 AS i, DATE '2025-01-01' + (u % 60)::INT AS t"
    train(
        db,
        f"{orders} FROM range(900) a(u), range(4) b(j)",
        "model.members = [EASE, ALS], tune.trials = 4",
    )
    assert {item % 5 for item in listed(db, 3)} == {3}
    assert db.value("SELECT 1 AS i TO EMBED e.v USING Recommender; SELECT len(v) FROM e") > 0


def test_a_refund_and_a_dislike_have_their_effect(db):
    shops.load(db, "orders", shops.tastes(300))
    events = """SELECT u, i, t, 'buy' AS kind FROM orders WHERE NOT (u IN (0, 25, 50) AND i = 0)
        UNION ALL SELECT unnest([0, 25, 25, 50]), 0, TIMESTAMP '2026-02-20',
            unnest(['buy', 'buy', 'refund', 'hide'])"""
    options = "model.goal = buy, model.undo = refund, model.dislike = hide"
    train(db, events, f"{QUICK}, {options}", KINDS)
    assert 0 not in listed(db, 0, 999) and 0 in listed(db, 25, 3)
    again = "recommend.repeat = only"
    assert 0 in listed(db, 0, 999, options=again) and 0 not in listed(db, 25, 999, options=again)
    assert 0 not in listed(db, 50, 999, options="recommend.repeat = true")


@pytest.mark.parametrize("language", shops.WORDS)
def test_a_new_item_is_placed_by_its_title(db, language):
    shops.load(db, "orders", shops.departments(language), ("u", "i", "day", "title"))
    query = "SELECT u, i, title, day AS t FROM orders"
    train(db, query, "model.members = [ItemKNN, Attributes], tune.trials = 4", TITLED)
    assert db.features("Recommender")["title"]["kind"] == "text"
    new = [(item, shops.title_of(item, language)) for item in range(9000, 9010)]
    db.sql(f"CREATE TABLE new AS FROM (VALUES {', '.join(map(str, new))}) v(i, title)")
    for user in range(5):
        assert {item % 5 for item in listed(db, user, 2, "FROM (FROM new)")} == {user}
    # Among all items too, and when it is all that a history holds
    everything = "FROM (SELECT DISTINCT i, title FROM orders UNION ALL FROM new)"
    assert {9002, 9007} <= set(listed(db, 2, 80, everything))
    rows = db.rows(
        "SELECT -1 AS u TO RECOMMEND 10 GIVEN (SELECT -1 AS u, * FROM new WHERE i = 9003) "
        "WITH recommend.reasons = true USING Recommender"
    )
    assert {(row["i"] % 5, row["reason"], row["because"]) for row in rows} == {(3, "similar", 9003)}
    # Any model of events reads the words, and none can do this with each whole title as one id.
    train(db, query, "validation.split = 0", TITLED, "ItemKNN")
    train(db, query, "validation.split = 0", TITLED.replace("title", "CATEGORY(title)"), "EASE")
    best = "SELECT unnest(range(5)) AS u TO RECOMMEND 1 FROM (FROM new) USING"
    assert [row["i"] % 5 for row in db.rows(f"{best} ItemKNN")] == [0, 1, 2, 3, 4]
    assert len({row["i"] for row in db.rows(f"{best} EASE")}) == 1


def test_no_signal_leaks(db):
    """Shuffled among the users, a period holds nothing that their histories could foretell."""
    shops.load(db, "orders", shops.tastes(users=800))
    strangers = "(u + 1 + hash(u * 31 + day // 7) % 799) % 800"
    gains = {}
    for name, user in {"real": "u", "shuffled": strangers}.items():
        db.events.clear()
        query = f"SELECT ({user})::INT AS u, i, t FROM orders"
        train(
            db,
            query,
            "model.members = [ItemKNN, NextItem, Attributes], tune.trials = 4, model.repeat = true",
        )
        trials = db.sql("SHOW TRIALS Recommender").df().groupby("model")["ndcg@10"].max()
        gains[name] = trials["Trees"] - trials["Popular"]
    assert gains["real"] > 0.3 and gains["shuffled"] < 0.01


def test_a_shuffled_held_out_week_is_foretold_by_the_items_alone(db):
    """The earlier weeks are real, so the trees have much to learn, but nothing of the last one."""
    shops.load(db, "orders", shops.tastes(users=800))
    user = "if(day < 49, u, (u + 1 + hash(u) % 799) % 800)::INT"
    train(db, f"SELECT {user} AS u, i, t FROM orders", f"{QUICK}, model.repeat = true")
    trials = db.sql("SHOW TRIALS Recommender").df().groupby("model")["ndcg@10"].max()
    assert trials["Trees"] < trials["Popular"]


def test_where_plain_sql_wins_the_model_is_that_rule(db):
    """Each user buys the same three items every week."""
    rows = [
        (user, (7 * user + 11 * place) % 400, 7 * week + user % 7)
        for user in range(300)
        for place in range(3)
        for week in range(6)
    ]
    shops.load(db, "orders", rows)
    train(db, "FROM orders", f"{QUICK}, model.repeat = true")
    assert 'so the Recommender uses that rule: "bought before"' in db.events.notices
    by_sql = db.rows(
        """SELECT i FROM orders GROUP BY i
        ORDER BY count(*) FILTER (u = 5) DESC, count(*) FILTER (day > 27) DESC, count(*) DESC, i LIMIT 10"""
    )
    assert listed(db, 5) == [row["i"] for row in by_sql]
    assert db.row("FROM orders TO EXPLAIN Recommender")["feature"] == "BoughtBefore"
