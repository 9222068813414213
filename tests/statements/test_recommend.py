import numpy as np
import pytest

from saved_models import call_saved_model
from sqlrec import Error
from support import underlined

# A user likes the items of one taste in three, and low item numbers more.
DATA = """CREATE TABLE users AS SELECT n::INT AS user_id, 20 + n % 3 * 1.5 AS age FROM range(90) t(n);
CREATE TABLE items AS SELECT n::INT AS item_id, ['t' || n % 3, 'x'][:1 + n % 2] AS tags FROM range(60) t(n);
CREATE TABLE pairs AS SELECT *, user_id % 3 = item_id % 3 AND hash(user_id * 99 + item_id) % 70
> item_id AS liked FROM users, items;
CREATE TABLE likes AS FROM pairs WHERE liked;
FROM likes TO TRAIN TwoTower WITH embedding.dim = 8, train.epoch = 8, model.hidden_units = [4],
    train.precision = float32
COLUMN user_id, age FOR user COLUMN item_id, tags FOR item INTO towers;
FROM pairs TO TRAIN FM WITH train.epoch = 2 COLUMN *, CROSS([age, tags], 99) LABEL liked INTO ranker;
FROM pairs TO TRAIN xgboost.gbtree WITH train.num_boost_round = 3 LABEL liked INTO trees"""


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(DATA)
    return shared_db


@pytest.mark.parametrize("model", ["towers", "ranker", "trees"])
def test_it_equals_brute_force(db, model):
    option = "WITH predict.output = probability" * (model == "trees")
    db.sql(f"""FROM pairs ANTI JOIN likes USING (user_id, item_id) TO PREDICT every.p {option} USING {model};
        FROM users UNION ALL FROM users TO RECOMMEND 4 FROM (FROM items UNION ALL FROM items)
        EXCEPT (SELECT user_id::TEXT AS USER_ID, item_id FROM likes) USING {model} INTO best""")
    found = db.sql("FROM best").df()
    assert list(found) == ["user_id", "age", "item_id", "tags", "score", "rank"]
    assert (
        list(found["rank"]) == [1, 2, 3, 4] * 90
        and "users on user_id, and items on item_id" in db.events.notices
    )
    expected = db.sql(
        "FROM every QUALIFY row_number() OVER (PARTITION BY user_id ORDER BY p DESC) <= 4 ORDER "
        "BY user_id, p DESC"
    )
    np.testing.assert_allclose(found["score"], expected.df()["p"], atol=1e-5)
    assert (
        db.value(
            "SELECT count(*) FROM best JOIN every USING (user_id, item_id) WHERE abs(p - score) < 1e-5"
        )
        == 360
    )


def test_two_towers_learn_the_tastes_and_export(db):
    repeats = "WITH recommend.repeat = true"
    rows = db.rows(f"FROM users TO RECOMMEND 5 FROM (FROM items) {repeats} USING towers")
    assert np.mean([row["user_id"] % 3 == row["item_id"] % 3 for row in rows]) > 0.95
    recall = db.row(f"""FROM likes TO EVALUATE towers {repeats}, validation.metrics = 'recall@5',
        validation.group = user_id""")
    db.sql(f"FROM users TO RECOMMEND 5 {repeats} USING towers INTO top")
    assert recall["recall@5"] > 0.3
    assert recall["recall@5"] == pytest.approx(
        db.value("""SELECT avg(r) FROM (SELECT avg((rank NOTNULL)::INT) AS r
        FROM likes LEFT JOIN top USING (user_id, item_id) GROUP BY user_id)""")
    )
    served = call_saved_model(db.row("EXPORT MODEL towers TO 'out'")["path"], rows)
    np.testing.assert_allclose(served["prediction"], [row["score"] for row in rows], atol=1e-5)
    np.testing.assert_allclose(
        np.sum(np.multiply(served["user_embedding"], served["item_embedding"]), 1),
        served["prediction"],
        atol=1e-5,
    )


@pytest.mark.parametrize("model", ["towers", "ranker"])
def test_an_unknown_user_and_one_who_has_seen_the_best_still_get_k(db, model):
    statement = f"""FROM (VALUES (0, 20.0), (999, NULL)) t(user_id, age) TO RECOMMEND 10 FROM (FROM items)
        EXCEPT (SELECT 0 AS user_id, item_id FROM items WHERE item_id % 3 = 0) USING {model}"""
    rows = db.rows(statement)
    assert (
        rows == db.rows(statement)
        and len(rows) == 20
        and all(row["item_id"] % 3 for row in rows[:10])
    )
    assert np.mean([row["item_id"] for row in rows[10:]]) < 25, "popular items"


def test_few_or_no_rows(db):
    own = db.value("SELECT count(*) FROM likes WHERE user_id < 2")
    rows = db.rows("FROM users WHERE user_id < 2 TO RECOMMEND 99 FROM (FROM items) USING towers")
    assert len(rows) == 120 - own
    for users, items in ((0, 5), (5, 0)):
        assert (
            db.rows(
                f"FROM users LIMIT {users} TO RECOMMEND 3 FROM (FROM items LIMIT {items}) USING ranker"
            )
            == []
        )


@pytest.mark.parametrize(
    ("clause", "place", "words"),
    [
        ("(FROM likes)", "FROM likes", "Both the users and the items have user_id, age"),
        ("(FROM items) EXCEPT (FROM users)", "FROM users", "no column with the items"),
        ("(SELECT item_id FROM items)", "ranker", "needs: tags"),
    ],
)
def test_refusals(db, clause, place, words):
    message = db.error(f"FROM users TO RECOMMEND 3 FROM {clause} USING ranker")
    assert words in message and underlined(message) == place


@pytest.mark.long
def test_on_movielens_it_beats_the_most_popular_films(db, real_data):
    db.sql(f"""CREATE TABLE liked AS SELECT userId, movieId, row_number() OVER (PARTITION BY
        userId ORDER BY hash(userId || '/' || movieId)) % 5 = 0 AS held
        FROM '{real_data}/movielens/ratings.csv' WHERE rating >= 4;
        CREATE VIEW known AS SELECT userId, movieId FROM liked WHERE NOT held;
        FROM known TO TRAIN TwoTower COLUMN userId FOR user COLUMN movieId FOR item INTO films;
        SELECT userId FROM liked TO RECOMMEND 10 FROM (SELECT movieId FROM '{real_data}/movielens/movies.csv')
        EXCEPT (FROM known) USING films INTO ours;
        CREATE TABLE popular AS SELECT *, row_number() OVER (PARTITION BY userId ORDER BY n DESC) AS rank
        FROM (SELECT DISTINCT userId FROM liked) CROSS JOIN (SELECT movieId, count(*) AS n FROM
        known GROUP BY 1)
        ANTI JOIN known USING (userId, movieId) QUALIFY rank <= 10""")
    ours, popular = (
        db.value(f"""SELECT avg(r) FROM (SELECT avg((rank NOTNULL)::INT) AS r
            FROM liked LEFT JOIN {table} USING (userId, movieId) WHERE held GROUP BY userId)""")
        for table in ("ours", "popular")
    )
    assert ours >= 1.5 * popular


def test_similar_items_with_a_users_column_are_refused(db):
    statement = (
        "FROM items TO RECOMMEND 2 SIMILAR FROM (SELECT *, 1 AS age FROM items) USING towers"
    )
    assert "Leave it out of the items" in db.error(statement)


def test_a_search_needs_a_length_from_one(db):
    with pytest.raises(Error, match="a whole number from 1"):
        db.load("towers").search("a", k=-1)
