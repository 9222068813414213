"""Which events are held out, that none reaches the validated fit, and what training reports."""

import re

import numpy as np
import pytest

from sqlrec_runtime.recommending.kinds import GOAL, EventArrays
from sqlrec_runtime.recommending.splits import SplitRule, split_events

METRICS = ["recall@10", "ndcg@10", "hr@10", "coverage@10"]
SIDES = "COLUMN u FOR user COLUMN i, genre FOR item"
TIMED = f"{SIDES} COLUMN t FOR time"
# Each user has a basket of three every fifth day. In the last week new users and items appear,
# the genres change, and a view always leads to a purchase.
DATA = """CREATE TABLE orders AS SELECT u, DATE '2026-01-01' + day::INT AS t, day,
    (u % 4 + 4 * (hash(u, day, n) % if(day < 33, 25, 28)))::INT AS i,
    'g' || if(day < 33, i % 4, i % 7) AS genre, if(n = 0, 'view', 'buy') AS event
FROM range(280) a(u), range(40) b(day), range(3) c(n) WHERE (u + day) % 5 = 0 AND (u < 250 OR day >= 33);
INSERT INTO orders SELECT * REPLACE ('buy' AS event) FROM orders WHERE day >= 33 AND event = 'view';
CREATE TABLE marked AS SELECT *, day = max(day) OVER (PARTITION BY u) AS is_last,
    day > min(day) OVER (PARTITION BY u) AS is_later FROM orders"""
KINDS = "model.goal = 'buy', model.repeat = true"
MODELS = {
    "Popular": "model.half_life = 3",
    "ALS": "model.dim = 4",
    "NextItem": "model.l2 = 10",
    "Recommender": "model.members = [Attributes], tune.trials = 2",
    "TwoTower": "train.epoch = 2, embedding.dim = 4",
}


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    return shared_db


def approx_metrics(row, names=METRICS):
    return pytest.approx([row[name] for name in names], abs=1e-9)


def train(db, query, model, options, columns):
    is_validated = "split = 0," not in f"{options},"
    options = f"{MODELS[model]}, {options}"
    if is_validated:
        options += f", validation.metrics = '{','.join(METRICS)}'"
    db.events.clear()
    return db.row(f"{query} TO TRAIN {model} WITH {options} {columns} INTO m")


@pytest.mark.parametrize("model", ["Popular", "ALS", "NextItem", "TwoTower"])
def test_the_figure_is_that_of_a_fit_that_never_saw_the_last_week(db, model):
    columns = f"{TIMED} COLUMN event FOR kind"
    if model == "TwoTower":  # To it, an item in another genre is another item.
        columns = columns.replace(", genre", "")
    trained = train(db, "FROM orders", model, KINDS, columns)
    assert "Validating on the last week" in db.events.notices
    assert len(db.rows("SELECT 1 AS u TO RECOMMEND 999 USING m")) == 112, "it is saved with all"
    train(db, "FROM orders WHERE day < 33", model, f"{KINDS}, validation.split = 0", columns)
    measured = db.row("""SELECT u, i, t, event FROM marked WHERE day >= 33 AND (u < 250 OR is_later)
        TO EVALUATE m GIVEN (SELECT u, i, t, event FROM marked WHERE u >= 250 AND NOT is_last)
        WITH validation.metrics = 'recall@10, ndcg@10, hr@10, coverage@10'""")
    assert [trained[name] for name in METRICS] == approx_metrics(measured) and measured["hr@10"] > 0


@pytest.mark.parametrize("model", ["ALS", "NextItem"])
def test_the_figure_is_that_of_a_fit_that_never_saw_the_last_baskets(db, model):
    events = "SELECT u, i, genre, day AS t FROM marked"
    trained = train(db, events, model, "model.repeat = true", TIMED)
    assert "Validating on each user's last basket" in db.events.notices
    earlier = f"{events} WHERE NOT (is_last AND is_later)"
    train(db, earlier, model, "model.repeat = true, validation.split = 0", TIMED)
    measured = db.row(f"{events} WHERE is_last AND is_later TO EVALUATE m")
    assert [trained[name] for name in METRICS] == approx_metrics(measured)


def test_the_figure_is_that_of_a_fit_that_never_saw_the_random_share(db):
    pairs = db.sql("SELECT DISTINCT u, i FROM orders ORDER BY ALL").df()
    users, items = (np.unique(pairs[name], return_inverse=True)[1] for name in "ui")
    events = EventArrays(users, items, None, np.full(len(users), GOAL), np.ones(len(users), bool))
    split = split_events(events, SplitRule(max_users=25_000))
    assert 0.17 < split.wanted.mean() < 0.23 and (split.wanted != split.training).all()
    numbered = """FROM (SELECT *, row_number() OVER (ORDER BY u, i) - 1 AS n
        FROM (SELECT DISTINCT u, i FROM orders))"""
    held = f"n IN {np.flatnonzero(split.wanted).tolist()}"
    sides = "COLUMN u FOR user COLUMN i FOR item"
    trained = train(db, numbered, "ALS", "train.seed = 0", sides)
    assert "Validating on a random 20%" in db.events.notices
    train(db, f"{numbered} WHERE NOT {held}", "ALS", "validation.split = 0", sides)
    measured = db.row(f"{numbered} WHERE {held} TO EVALUATE m")
    assert [trained[name] for name in METRICS] == approx_metrics(measured)


@pytest.mark.parametrize("model", ["ALS", "TwoTower"])
@pytest.mark.parametrize("columns", ["u, i, genre, t", "u, i, genre"])
def test_rows_of_validation_select_are_kept_out_of_the_validated_fit(db, model, columns):
    part = "hash(u, i) % 5 = 0 AND day < 33"
    early = "FROM orders WHERE day < 33"
    select = f"SELECT {columns} {early} AND {part}"
    trained = train(db, early, model, f'validation.select = "{select}"', TIMED)
    assert "kept out of the validated fit" in db.events.notices
    assert db.row(f"{select} TO EVALUATE m")["recall@10"] == 0, "the saved model has them as own"
    train(db, f"{early} AND NOT ({part})", model, "validation.split = 0", TIMED)
    measured = db.row(f"{select} TO EVALUATE m")
    assert [trained[name] for name in METRICS[:2]] == approx_metrics(measured, METRICS[:2])
    assert measured["recall@10"] > 0.05


def test_validation_select_that_is_the_whole_query_gives_way_to_a_split(db):
    trained = train(db, "FROM orders", "ALS", "validation.select = 'FROM orders'", TIMED)
    assert "the last week" in db.events.notices and trained["recall@10"] > 0.1


def test_attributes_of_the_held_out_week_do_not_reach_the_fit(db):
    tried = []
    for genre in ("genre", "if(day < 33, genre, 'later')"):
        query = f"SELECT u, i, t, {genre} AS genre FROM orders"
        train(db, query, "Recommender", "model.repeat = true", TIMED)
        tried.append(re.search(r"(?m)^ (\S+) .* Attributes", db.events.notices)[1])
    assert tried[0] == tried[1] and float(tried[0]) > 0.05


def test_a_fit_that_is_not_repeated_is_saved_with_all_items(db):
    for model in ("Popular", "ALS", "NextItem", "Recommender"):
        train(db, "FROM orders", model, "validation.refit = false, model.repeat = true", TIMED)
        listed = [row["i"] for row in db.rows("SELECT 1 AS u TO RECOMMEND 999 USING m")]
        assert sorted(listed) == list(range(112)) and max(listed[:10]) < 100


def test_the_baselines_are_those_of_plain_sql(db):
    train(db, "FROM orders WHERE u < 250", "ALS", KINDS, f"{TIMED} COLUMN event FOR kind")
    shown = re.search(
        r'best sellers \(14 days\) get (\S+), and "bought before" gets (\S+)\.', db.events.notices
    )
    recall = """WITH buys AS (FROM orders WHERE u < 250 AND event = 'buy'),
        sellers AS (SELECT i, count(*) FILTER (day >= 19) AS n FROM buys WHERE day < 33 GROUP BY i),
        own AS (SELECT u, i, count(*) AS times FROM buys WHERE day < 33 GROUP BY ALL),
        lists AS (SELECT u, i, true AS is_listed
            FROM range(250) a(u) CROSS JOIN sellers LEFT JOIN own USING (u, i)
            QUALIFY row_number() OVER (PARTITION BY u ORDER BY {} n DESC, i) <= 10)
        SELECT avg(r) FROM (SELECT avg((is_listed NOTNULL)::INT) AS r
            FROM (SELECT DISTINCT u, i FROM buys WHERE day >= 33) LEFT JOIN lists USING (u, i) GROUP BY u)"""
    expected = [db.value(recall.format(first)) for first in ("", "times DESC NULLS LAST,")]
    assert list(map(float, shown.groups())) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("users", "days", "every", "last", "title", "held_days"),
    [
        (200, 60, 1, None, "the last week", 7),
        (200, 27, 1, None, "the last day", 1),
        (400, 100, 20, None, "the last month", 30),
        (200, 60, 1, "3 days", "the last 3 days", 3),
        (199, 100, 1, None, "each user's last basket", 1),
        (400, 50, 20, None, "each user's last basket", 20),
    ],
)
def test_the_period_suits_the_log(users, days, every, last, title, held_days):
    who, when = np.nonzero((np.arange(users)[:, None] + np.arange(days)) % every == 0)
    events = EventArrays(who, when, when * 1.0, np.full(len(who), GOAL), np.ones(len(who), bool))
    split = split_events(events, SplitRule(day=1.0, last=last))
    assert split.title == title
    assert (split.training == (when < days - held_days)).all()


def test_one_user_with_100000_items_spoils_no_fit(db):
    crawler = "SELECT -1, 1000 + n, 'g', DATE '2026-01-01' + (n % 40)::INT FROM range(100000) t(n)"
    events = "SELECT u, i, genre, t FROM orders"
    alone, crawled = (
        db.row(f"{query} TO TRAIN EASE {TIMED} INTO m")
        for query in (events, f"FROM ({events} UNION ALL {crawler})")
    )
    assert "1 user with up to 100,000 items" in db.events.notices
    assert crawled["ndcg@10"] > 0.9 * alone["ndcg@10"] > 0
    assert len(db.rows("SELECT -1 AS u TO RECOMMEND 999 USING m")) == 112, "its items are its own"


def test_two_towers_whose_users_have_one_basket_each_are_judged_on_whole_users(db):
    db.events.clear()
    db.sql(
        f"""FROM marked WHERE is_last
        TO TRAIN TwoTower WITH train.epoch = 1, validation.split = 0.1 {TIMED} INTO m"""
    )
    assert "a random 10% of the users" in db.events.notices and "of 28 users" in db.events.notices


@pytest.mark.parametrize("end", ["2011-06-06", "2011-11-07"])
def test_on_online_retail_validation_prefers_trends_as_the_next_week_does(db, real_data, end):
    file = real_data / "retail/events.parquet"
    if not file.exists():
        pytest.skip("SQLREC_TEST_DATA has no retail/")
    db.sql(f"""CREATE OR REPLACE TABLE lines AS SELECT user_id AS u, item_id AS i, min(time) AS t
        FROM '{file}' WHERE user_id NOTNULL AND NOT cancelled GROUP BY basket_id, u, i""")
    columns = "COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time"
    always, trending = (
        db.row(f"FROM lines WHERE t < '{end}' TO TRAIN Popular {options} {columns} INTO {name}")
        for name, options in (("always", ""), ("trending", "WITH model.half_life = '7 days'"))
    )
    assert trending["ndcg@10"] > always["ndcg@10"]
    always, trending = db.rows(f"""FROM lines ANTI JOIN (FROM lines WHERE t < '{end}') USING (u, i)
        WHERE t >= '{end}' AND t < DATE '{end}' + 7 TO EVALUATE always, trending""")
    assert trending["ndcg@10"] > always["ndcg@10"]


@pytest.mark.parametrize("time", ["", ", epoch(t)::BIGINT AS t", ", t + INTERVAL 5 HOUR AS t"])
def test_selected_rows_are_found_whatever_form_their_time_has(db, time):
    query = "FROM orders WHERE day < 33"
    late = f"{query} AND day >= 28"
    usual, other = (
        train(db, query, "ALS", f'model.repeat = true, validation.select = "{select}"', TIMED)
        for select in (late, f"SELECT u, i{time} {late}")
    )
    assert "750 events of the query" in db.events.notices
    assert [other[name] for name in METRICS] == approx_metrics(usual)
