"""Every family loses the user, and keeps what it gives to the others."""

import json
import shutil

import numpy as np
import pytest

from forgetting.traces import EVENTS, GONE, SALES, STRANGER, forget, opened, traces, user
from sqlrec_runtime.families.interactions.graph import decomposed_graph
from sqlrec_runtime.forgetting.graphs import _rows_of_users
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.store.arrays import map_array
from support import QUICK, ROOT

long = pytest.mark.long
FIXTURES = ROOT / "tests/fixtures"
OTHERS = f"FROM sales WHERE user_id != '{GONE}' ORDER BY n"
TIMED = f"{EVENTS} COLUMN t FOR time"
FEATURES = "SELECT user_id, item, price, clicked FROM sales"
TREES = "xgboost.gbtree WITH objective = 'binary:logistic', train.num_boost_round = 5"


@pytest.fixture(scope="module")
def shop(shared_db):
    shared_db.sql(SALES)
    return shared_db


@pytest.fixture
def db(shop):
    shutil.rmtree(shop.models, ignore_errors=True)
    return shop


def lists(db, users, model="m"):
    rows = db.rows(f"SELECT unnest({users!r}) AS user_id TO RECOMMEND 5 USING {model}")
    return [(row["item"], row["score"]) for row in rows]


def others_lists(db, model="m"):
    return lists(db, [user(number) for number in range(30) if number != 3], model)


def scores_as(db, name, model="m"):
    query = f"SELECT * REPLACE ('{name}' AS user_id) FROM sales ORDER BY n LIMIT 20"
    return db.scores(query, model)


def events_of(db, name):
    return db.value(f"SELECT count(*) FROM sales WHERE user_id = '{name}'")


@pytest.mark.parametrize(
    "model",
    [
        f"ItemKNN WITH model.goal = buy {TIMED} COLUMN kind FOR kind",
        f"ALS WITH model.dim = 2 {EVENTS}",
        *(
            pytest.param(model, marks=long)
            for model in (
                f"Popular {TIMED}",
                f"EASE {EVENTS}",
                f"NextItem {TIMED}",
                f"SASRec WITH train.epoch = 1, model.dim = 8 {TIMED}",
                f"Recommender WITH model.members = [ItemKNN, ALS] {TIMED}",
            )
        ),
    ],
    ids=lambda model: model.split()[0],
)
def test_a_model_of_events(db, model):
    db.sql(f"FROM sales TO TRAIN {model} INTO m")
    before = others_lists(db)
    assert traces(GONE, db.models)
    assert forget(db, GONE, STRANGER) == {"versions": 1, "users": 1, "events": events_of(db, GONE)}
    assert traces(GONE, db.models) == []
    assert others_lists(db) == before
    assert lists(db, [GONE]) == lists(db, [STRANGER])
    assert forget(db, GONE) == {"versions": 0, "users": 0, "events": 0}
    assert db.rows(f"{OTHERS} TO MONITOR m")


def test_a_model_that_has_lost_all_its_users_still_makes_lists(db):
    db.sql(f"FROM sales TO TRAIN ItemKNN {TIMED} INTO m")
    before = lists(db, [STRANGER])
    row = db.row("ALTER MODEL m FORGET (SELECT user_id FROM sales)")
    assert row == {"versions": 1, "users": 30, "events": 600}
    assert traces("customer-", db.models) == []
    assert lists(db, [GONE]) == before
    assert forget(db, GONE)["versions"] == 0


@pytest.mark.parametrize("model", ["GraphFilter", pytest.param("ChebyCF", marks=long)])
def test_a_graph_loses_the_row_of_the_user_and_no_other(db, model):
    def rows():
        graph = [
            map_array(opened(db.models), f"ranking/graph.{p}.npy") for p in ("indices", "indptr")
        ]
        return sorted(
            sorted(row.tolist()) for row in np.split(graph[0], graph[1][1:-1]) if len(row)
        )

    db.sql(f"FROM sales TO TRAIN {model} WITH model.rank = 2 {EVENTS} INTO m")
    log = EventLog.load(opened(db.models))
    own_items = sorted(set(log.histories.take(np.array([3])).items.tolist()))
    expected = rows()
    expected.remove(own_items)
    forget(db, GONE)
    assert rows() == expected
    assert traces(GONE, db.models) == []
    assert lists(db, [GONE]) == lists(db, [STRANGER])


def test_a_graph_of_fewer_events_than_the_log_loses_the_row_too(db):
    """As a Recommender's member does that had no time to be fitted again."""
    db.sql(f"FROM sales TO TRAIN ItemKNN {TIMED} INTO m")
    log = EventLog.load(opened(db.models))
    graph, _, degrees = decomposed_graph(log.filter(log.histories.events_back > 3), 2, seed=5)
    user_of_row = np.random.default_rng(5).permutation(len(log.users))
    is_erased = np.isin(np.arange(len(log.users)), [3, 10])
    is_emptied = _rows_of_users(graph, np.sqrt(degrees), log, is_erased)
    assert sorted(user_of_row[is_emptied]) == [3, 10]


def test_a_ranker_gets_the_signals_that_it_got_before(db):
    db.sql(f"""FROM sales TO TRAIN ItemKNN {TIMED} INTO m;
        SELECT user_id, item, t FROM sales TO TRAIN {TREES}, train.negatives = 3,
            train.negatives_from = m, train.signals = true {TIMED} INTO ranker""")
    others = [user(number) for number in range(10, 30)]
    before = lists(db, others, "m THEN ranker")
    forget(db, GONE)
    forget(db, user(7))  # The signals are not counted anew from what is left.
    assert forget(db, GONE, model="ranker", column="whoever")["users"] == 1
    assert traces(GONE, db.models) == []
    assert lists(db, others, "m THEN ranker") == before


def test_a_refresh_goes_on_from_a_rewritten_version(db):
    db.sql(f"FROM sales TO TRAIN Recommender WITH model.members = [ItemKNN] {TIMED} INTO m")
    before = others_lists(db)
    forget(db, GONE)
    assert others_lists(db) == before
    db.sql("FROM sales WHERE number != 3 TO TRAIN Recommender USING m INTO m")
    assert traces(GONE, db.models) == []
    assert len(lists(db, [user(4)], "m@2")) == 5


@pytest.mark.parametrize(
    "model",
    [
        f"{TREES} COLUMN user_id, item, price",
        "ScoreCard COLUMN user_id, price",
        f"DeepFM WITH {QUICK} COLUMN user_id, item, price, INDICATOR(user_id)",
        *(
            pytest.param(model, marks=long)
            for model in (
                f"{TREES} COLUMN INDICATOR(user_id), price",
                "xgboost.gblinear WITH objective = 'binary:logistic' COLUMN INDICATOR(user_id)",
                f"DeepFM WITH {QUICK} COLUMN EMBEDDING(user_id, 4, dynamic_dim = [50]), item",
                "AutoClassifier WITH train.seconds = 20 COLUMN user_id, item, price",
            )
        ),
    ],
    ids=lambda model: model.split()[0],
)
def test_a_model_of_rows(db, model):
    db.sql(f"{FEATURES} TO TRAIN {model} LABEL clicked INTO m")
    before = db.scores(OTHERS)
    assert traces(GONE, db.models)
    assert forget(db, GONE, STRANGER) == {"versions": 1, "users": 1, "events": 0}
    assert traces(GONE, db.models) == []
    assert "row_sample" not in opened(db.models).json("distributions.json")
    np.testing.assert_array_equal(db.scores(OTHERS), before)
    np.testing.assert_array_equal(scores_as(db, GONE), scores_as(db, STRANGER))
    one_row = {"item": 3, "price": 0.5}
    served = db.load().predict([{"user_id": name, **one_row} for name in (GONE, STRANGER)])
    assert served[0] == served[1]
    assert forget(db, GONE)["versions"] == 0
    assert db.rows(f"{OTHERS} LIMIT 50 TO EXPLAIN m")
    assert db.rows(f"{OTHERS} TO MONITOR m")


def test_trees_are_exported_with_the_ids_in_their_places(db, tmp_path):
    def exported_ids(folder):
        db.sql(f"EXPORT MODEL m TO '{tmp_path / folder}'")
        (file,) = (tmp_path / folder).rglob("signature.json")
        inputs = json.loads(file.read_text())["inputs"]
        return next(each["ids"] for each in inputs if each["column"] == "user_id")

    db.sql(f"{FEATURES} TO TRAIN {TREES} COLUMN user_id LABEL clicked INTO m")
    before = exported_ids("before")
    forget(db, GONE)
    assert exported_ids("after") == [None if each == GONE else each for each in before]


def test_a_score_card_loses_the_users_weight(db):
    db.sql(f"{FEATURES} TO TRAIN ScoreCard COLUMN user_id LABEL clicked INTO m")
    before = map_array(opened(db.models), "weights.npy")
    forget(db, GONE)
    after = map_array(opened(db.models), "weights.npy")
    assert after[after != before].tolist() == [0]


@long
@pytest.mark.parametrize("model", ["kmeans", "OneClassSVM"])
def test_a_model_without_a_label(db, model):
    db.sql(f"SELECT user_id, price FROM sales TO TRAIN {model} INTO m")
    before = db.scores(OTHERS)
    assert forget(db, GONE)["users"] == 1
    assert traces(GONE, db.models) == []
    np.testing.assert_array_equal(db.scores(OTHERS), before)


def test_hashed_and_crossed_ids_keep_their_shared_buckets(db):
    columns = "CATEGORY_HASH(user_id, 10), CROSS([user_id, country], 20)"
    db.sql(f"FROM sales TO TRAIN {TREES} COLUMN {columns} LABEL clicked INTO m")
    before = db.scores("FROM sales ORDER BY n")
    assert forget(db, GONE)["users"] == 1
    assert traces(GONE, db.models) == []
    np.testing.assert_array_equal(db.scores("FROM sales ORDER BY n"), before)


def test_online_deltas_and_what_goes_on_from_them(db, tmp_path):
    def embeddings(model):
        rows = db.rows(f"SHOW EMBEDDINGS {model} COLUMN user_id")
        return {row["id"]: row["embedding"] for row in rows}

    def keys(model):
        return {file.key for file in opened(db.models, model).manifest.files.values()}

    rare = "customer-rare-0d41c9"
    rows = f"""SELECT day, if(n = 7, '{rare}', user_id) AS user_id, country, clicked FROM sales
        WHERE day = 0 OR number IN (3, 4)"""
    online = f"""TO TRAIN DeepFM WITH {QUICK}, train.online_by = day, train.save_model_every = 1,
        embedding.min_count = 2"""
    db.sql(f"{rows} {online} LABEL clicked INTO m")
    assert opened(db.models).files("tables/001") and traces(rare, db.models)
    versions = ["m@1", "m@2", "m@3"]
    before = [db.scores(OTHERS, each) for each in versions]
    embedded = embeddings("m@3")
    vector = np.array(embedded.pop(GONE), np.float32).tobytes()
    shared = len(keys("m@1") & keys("m@2") & keys("m@3"))

    assert forget(db, GONE, rare) == {"versions": 3, "users": 2, "events": 0}
    assert traces(GONE, db.models) == traces(rare, db.models) == []
    assert not any(vector in file.read_bytes() for file in db.models.rglob("*.npy"))
    assert not list(db.models.rglob("slices/*.npy"))
    # Only the hashes of the first slice are no longer there to share.
    assert len(keys("m@1") & keys("m@2") & keys("m@3")) == shared - 1
    np.testing.assert_array_equal([db.scores(OTHERS, each) for each in versions], before)
    np.testing.assert_array_equal(scores_as(db, GONE), scores_as(db, STRANGER))
    assert embeddings("m@3") == embedded

    later = "SELECT 3 AS day, user_id, country, clicked FROM sales WHERE number = 5"
    db.sql(f"{later} {online} USING m INTO m")
    assert opened(db.models, "m@4").files("tables/001")
    assert embeddings("m@4").keys() == embedded.keys()
    np.testing.assert_array_equal(embeddings("m@4")[user(4)], embedded[user(4)])
    db.sql(f"""EXPORT MODEL m@4 TO '{tmp_path}/delta' WITH export.format = delta, export.since = 1;
        EXPORT MODEL m@4 TO '{tmp_path}/onnx' WITH export.format = onnx""")
    assert traces(GONE, db.models, tmp_path) == []
    # A user who comes back is a new one.
    db.sql(
        f"SELECT 4 AS day, user_id, country, clicked FROM sales WHERE number = 3 {online} USING m INTO m"
    )
    assert embeddings("m@5").keys() == {*embedded, GONE}


@long
def test_a_rewritten_network_is_trained_on_and_exported(db, tmp_path):
    columns = "COLUMN user_id, INDICATOR(user_id), SEQUENCE(friends, 2, share = user_id)"
    rows = f"SELECT user_id, ['{GONE}', user_id] AS friends, clicked FROM sales"
    db.sql(f"{rows} TO TRAIN DeepFM WITH {QUICK} {columns} LABEL clicked INTO m")
    forget(db, GONE, user(4))
    assert traces(GONE, db.models) == []
    rest = "SELECT user_id, [user_id] AS friends, clicked FROM sales WHERE number > 4"
    db.sql(f"""EXPORT MODEL m TO '{tmp_path}/first';
        {rest} TO TRAIN DeepFM USING m INTO m; EXPORT MODEL m TO '{tmp_path}/second'""")
    assert list(tmp_path.glob("second/**/saved_model.pb"))
    assert traces(GONE, db.models, tmp_path) == []


@long
def test_a_numbered_id_gets_the_row_of_unknown_ids(db):
    def scores(number):
        return db.scores(f"SELECT {number} AS number, {number} AS twin")

    columns = "COLUMN CATEGORY_ID(number, 30), CATEGORY_ID(twin, 30)"
    rows = "SELECT number, number AS twin, clicked FROM sales"
    db.sql(f"{rows} TO TRAIN DeepFM WITH {QUICK} {columns} LABEL clicked INTO m")
    other = scores(4)
    assert scores(3) != scores(500)
    statement = "ALTER MODEL m FORGET (SELECT 3 AS number, 3 AS twin)"
    assert db.row(statement)["users"] == 1
    assert (scores(3), scores(4)) == (scores(500), other)
    assert db.row(statement) == {"versions": 0, "users": 0, "events": 0}


def test_trees_on_numbered_ids_say_what_stays(db):
    db.sql(f"FROM sales TO TRAIN {TREES} COLUMN CATEGORY_ID(number, 30) LABEL clicked INTO m")
    forget(db, 3, column="number")
    assert "m@1 reads number as CATEGORY_ID" in db.events.notices


def test_two_towers_lose_the_users_other_ids_and_keep_shared_values(db):
    sides = "COLUMN user_id, mail, country FOR user COLUMN item FOR item COLUMN t FOR time"
    db.sql(f"FROM sales TO TRAIN TwoTower WITH train.epoch = 1 {sides} INTO m")
    before = others_lists(db)
    assert forget(db, GONE) == {"versions": 1, "users": 1, "events": events_of(db, GONE)}
    assert traces(GONE, db.models) == traces("mail-03@example.com", db.models) == []
    assert others_lists(db) == before
    assert lists(db, [GONE]) == lists(db, [STRANGER])


@long
@pytest.mark.parametrize("keeps", ["true", "false"])
def test_two_towers_with_an_id_of_two_columns(db, keeps):
    rows = "SELECT user_id, if(number = 3 OR n % 2 = 0, 'web', 'app') AS device, item FROM sales"
    sides = "COLUMN user_id, device FOR user COLUMN item FOR item"
    options = f"WITH train.epoch = 1, model.keep_events = {keeps}"
    db.sql(f"{rows} TO TRAIN TwoTower {options} {sides} INTO m")
    others = f"{rows} WHERE number != 3 ORDER BY n"
    before = db.scores(others)
    assert "by user_id, device" in db.error(f"ALTER MODEL m FORGET (SELECT '{GONE}' AS user_id)")
    row = db.row(f"ALTER MODEL m FORGET (SELECT 'web' AS device, '{GONE}' AS user_id)")
    assert row["users"] == 1
    assert traces(GONE, db.models) == []
    np.testing.assert_array_equal(db.scores(others), before)
    db.sql(f"{others} TO TRAIN TwoTower USING m INTO m")
    assert traces(GONE, db.models) == []


# By fixture: the column, an id in it, and an unknown one
OLD_USERS = {
    "format1_trees": ("user_id", 2, 77),
    "format2_deepfm": ("user_id", 2, 77),
    "format2_auto": ("a", "a2", "zz"),
    "format2_recommender": ("user_id", "u2", "zz"),
}
MORE_OLD_USERS = {
    "format1_deepfm": ("user_id", "2", 77),
    # The tags of these two share the users' embeddings, and no tag is 4.
    "format1_combined": ("user_id", 4, 77),
    "format2_combined": ("user_id", 4, 77),
    "format2_trees": ("user_id", 2, 77),
    "format2_sasrec": ("user_id", "u2", "zz"),
    "format3_knn": ("user_id", "u3", "zz"),
    "format3_kinds": ("user_id", 2, 77),
}


@pytest.mark.parametrize(
    "name", [*OLD_USERS, *(pytest.param(name, marks=long) for name in MORE_OLD_USERS)]
)
def test_a_stored_model_of_each_format(db, name):
    column, gone, unknown = (OLD_USERS | MORE_OLD_USERS)[name]
    expected = json.loads((FIXTURES / "scores.json").read_text())[name]
    options = expected.get("options", "WITH predict.output = probability")

    def scored(query):
        return db.sql(f"{query} TO PREDICT p {options} USING m").df()

    shutil.copytree(FIXTURES / "models" / name, db.models / "m")
    assert forget(db, gone, column=column)["users"] == 1
    rows = scored(expected["query"])
    is_other = (rows[column].astype(str) != str(gone)).to_numpy()
    assert not is_other.all()
    wanted = np.array(expected["scores"])[is_other]
    np.testing.assert_allclose(rows["p"][is_other], wanted, rtol=1e-4, atol=1e-5)
    as_unknown = scored(f"SELECT * REPLACE ({unknown!r} AS {column}) FROM ({expected['query']})")
    np.testing.assert_allclose(rows["p"][~is_other], as_unknown["p"][~is_other], rtol=1e-5)
    assert forget(db, gone, column=column)["versions"] == 0


def test_the_graph_of_a_recommenders_member_loses_the_row(db):
    def filled_rows():
        return np.count_nonzero(np.diff(map_array(opened(db.models), file)))

    file = "ranking/ChebyCF/graph.indptr.npy"
    shutil.copytree(FIXTURES / "models/format3_recommender", db.models / "m")
    before = filled_rows()
    forget(db, 2)
    assert filled_rows() == before - 1
    assert len(db.rows("SELECT 2 AS user_id TO RECOMMEND 3 USING m")) == 3
