"""A row gets one score, from TO PREDICT, from Python and over HTTP, however it is spelled."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlrec
from column_types import FEATURES, Rows, as_json, create_table
from http_server import serving
from saved_models import call_saved_model

MODELS = {
    "network": "FM WITH train.epoch = 1, embedding.dim = 2, embedding.min_count = 1",
    # Each split has few columns to choose from, so that the trees read them all.
    "trees": """xgboost.gbtree WITH objective = 'reg:squarederror', train.num_boost_round = 60,
        colsample_bynode = 0.03, eta = 0.02, max_depth = 8, embedding.min_count = 1""",
}
MANY = 600  # More than features/few_rows.py takes


@pytest.fixture(scope="module")
def rows(shared_db):
    """The rows of the table `new`, some of whose values the models have not met."""
    drawn = Rows(random.Random(1))
    create_table(shared_db, "old", drawn.draw(200))
    new = drawn.draw(60, new_share=0.15)
    create_table(shared_db, "new", new)
    return new


@pytest.fixture(scope="module")
def scores(shared_db, rows):
    """What TO PREDICT gives those rows, by model."""
    by_model = {}
    for name, model in MODELS.items():
        shared_db.sql(f"""SELECT *, (hash(rowid) % 100) / 100 AS y FROM old
            TO TRAIN {model}, validation.split = 0 {FEATURES} LABEL y INTO {name}""")
        by_model[name] = shared_db.scores("FROM new", name)
        assert len(set(by_model[name])) == len(rows)
    return by_model


@pytest.fixture(scope="module", params=list(MODELS))
def model(request, shared_db, scores):
    return shared_db.load(request.param)


@pytest.fixture(scope="module")
def server(shared_db, scores):
    with serving(shared_db) as running:
        yield running


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_frames_of_the_query(shared_db, model, scores):
    expected = scores[model.metadata.name]
    result = shared_db.sql("FROM new")
    for frame in (result.arrow(), result.df(), result.rows()):
        assert_same(model.predict(frame), expected)


def test_pythons_values_alone_among_few_and_among_many(model, rows, scores):
    expected = scores[model.metadata.name]
    assert_same([model.predict([row])[0] for row in rows[:10]], expected[:10])
    assert_same(model.predict(rows), expected)
    assert_same(model.predict(rows * (MANY // len(rows))), np.resize(expected, MANY))


@pytest.mark.parametrize("name", MODELS)
def test_requests_in_which_each_row_has_its_own_spelling(server, rows, scores, name):
    draw = random.Random(2)
    for count in (1, 1, 2, 10, 120):
        chosen = draw.choices(range(len(rows)), k=count)
        instances = [{key: as_json(cell, draw) for key, cell in rows[n].items()} for n in chosen]
        body = json.dumps({"instances": instances})  # With NaN and Infinity as bare words
        reply = server.http.post(f"/v1/models/{name}:predict", content=body)
        assert reply.status_code == 200, reply.text
        assert_same(reply.json()["predictions"], scores[name][chosen])


def test_many_rows_of_json_in_one_call(model, rows, scores):
    draw = random.Random(3)
    # Only the server decodes {"b64": ...}.
    blobs = {key for key in rows[0] if key.endswith("blob")}
    spelled = [
        {key: cell if key in blobs else as_json(cell, draw) for key, cell in row.items()}
        for row in rows * (MANY // len(rows))
    ]
    assert_same(model.predict(spelled), np.resize(scores[model.metadata.name], MANY))


@pytest.fixture(scope="module")
def small_model(shared_db):
    shared_db.sql("""CREATE TABLE visits AS SELECT n % 5 AS user_id, n % 10 AS item_id,
            ['news', 't' || n % 4, 'Washington, DC'][:1 + n % 3] AS tags, [n % 30, 27] AS history,
            MAP {'news': n % 3 + 1.0, 'k': 1.0} AS interests, [sin(n), cos(n)] AS taste,
            cos(n) AS budget, TIMESTAMP '2026-01-01' + to_hours(n) AS seen_at, n % 3 = 0 AS y
        FROM range(300) t(n);
        FROM visits TO TRAIN FM WITH train.epoch = 1, embedding.dim = 2
        COLUMN SEQUENCE(history, 2) LABEL y INTO small;
        SELECT user_id, item_id FROM visits TO TRAIN Popular
        COLUMN user_id FOR user COLUMN item_id FOR item INTO popular""")
    return shared_db.load("small")


VISIT = {
    "user_id": 1,
    "item_id": 2,
    "tags": ["news", "t3"],
    "history": [3, 27],
    "interests": {"news": 2.0, "k": 1.0},
    "taste": [0.5, 1.0],
    "budget": 2.0,
    "seen_at": "2026-01-02 03:00:00",
}
SQL_VISIT = """SELECT 1 AS user_id, 2 AS item_id, ['news', 't3'] AS tags, [3, 27] AS history,
    MAP {'news': 2.0, 'k': 1.0} AS interests, [0.5, 1.0] AS taste, 2.0 AS budget,
    TIMESTAMP '2026-01-02 03:00:00' AS seen_at"""
AS_TEXT = {"tags": "news, t3", "history": "3,27", "interests": "news:2,k:1", "taste": "0.5,1"}


def test_to_predict_reads_lists_and_maps_from_text(shared_db, small_model):
    listed = ", ".join(f"'{text}' AS {name}" for name, text in AS_TEXT.items())
    cast = ", ".join(f"{name}::TEXT AS {name}" for name in AS_TEXT)
    as_json = ", ".join(f"to_json({name}) AS {name}" for name in AS_TEXT)
    pairs = "['news:2', 'k:1'] AS interests"
    struct = "{'news': 2, 'k': 1, 'other': NULL::INT} AS interests"
    expected = shared_db.scores(SQL_VISIT, "small")
    for replaced in (listed, cast, as_json, pairs, struct):
        query = f"SELECT * REPLACE ({replaced}) FROM ({SQL_VISIT})"
        assert_same(shared_db.scores(query, "small"), expected)


@pytest.mark.parametrize("changed", [{}, AS_TEXT, {"interests": ["news:2", "k:1"]}])
def test_the_context_of_a_list(shared_db, small_model, changed):
    context = {key: cell for key, cell in VISIT.items() if not key.endswith("_id")} | changed
    (listed,) = shared_db.load("popular").recommend(
        1, items=[2], then=small_model, context=context, options={"repeat": True}
    )
    assert_same(listed["score"], shared_db.scores(SQL_VISIT, "small")[0])


def test_a_known_id_with_a_comma_is_a_list_of_one(small_model):
    cells = (["Washington, DC"], "Washington, DC", '["Washington, DC"]', ["Washington", "DC"])
    *whole, split = small_model.predict([VISIT | {"tags": cell} for cell in cells])
    assert_same(whole, [whole[0]] * 3)
    assert abs(split - whole[0]) > 1e-5


TRICKY = [
    "", " ", "3", "1e999", "nan", "news", "a:inf", "a:b", "[", '["\\', '{"a": 1}', "[1,2]", "1,2",
    "\0", "\ud800", '["\\ud800"]', "10:30", "99:99", "2026-02-30", "0000-01-01", "1/2/2026",
]  # fmt: skip
single_values = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**63, -(2**63), 10**400]),
    st.floats(),
    st.text(max_size=4),
    st.sampled_from(TRICKY),
    st.binary(max_size=2),
)
weights = st.floats(-1e6, 1e6) | st.sampled_from([None, np.nan, np.inf, 1e300])
any_cell = st.one_of(
    single_values,
    st.lists(single_values, max_size=3),
    st.dictionaries(st.sampled_from(TRICKY), weights, max_size=2),
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=100)
@given(column=st.sampled_from(list(VISIT)), cells=st.lists(any_cell, min_size=2, max_size=4))
def test_any_value_gets_a_score_of_its_own_or_an_error(small_model, column, cells):
    scored = []
    alone = []
    for row in (VISIT | {column: cell} for cell in cells):
        try:
            alone += small_model.predictions([row])
            scored.append(row)
        except sqlrec.Error as error:
            assert column in str(error)
    assert np.isfinite(alone).all()
    assert_same(small_model.predictions([*scored, VISIT])[:-1], alone)
    many = small_model.predictions([*scored, *[VISIT] * MANY])
    assert_same(many[: len(scored)], alone)


def test_a_model_of_text_lists_and_its_export_keep_quoted_ids_whole(db):
    db.sql("""SELECT to_json(['a, b', 'a', 'é [1]', 'it''s'][1 + n % 4:])::TEXT AS tags,
            to_json(MAP {'a, b': n % 3, 'k': 0.5})::TEXT AS weights,
            ['[red green]', '[green]', '[blue red]'][1 + n % 3] AS colours, n % 4 = 0 AS y
        FROM range(200) t(n)
        TO TRAIN FM WITH train.epoch = 1 COLUMN WEIGHTED_CATEGORY(weights) LABEL y INTO m""")
    assert {name: row["ids"] for name, row in db.features().items()} == {
        "tags": 4, "weights": 2, "colours": 3,
    }  # fmt: skip
    lists = [
        {
            "tags": ["a, b", "é [1]", None],
            "weights": {"a, b": 2, "k": 3},
            "colours": ["red", "blue"],
        },
        {"tags": ["it's"], "weights": {}, "colours": []},
    ]
    texts = [
        {name: spell(cell) for name, cell in row.items()}
        for spell in (json.dumps, repr)
        for row in lists
    ]
    texts.append({"tags": "[it's]", "weights": "{k=0.0}", "colours": "[]"})
    lists = [*lists, *lists, lists[1] | {"weights": {"k": 0}}]
    expected = db.load().predict(lists)
    assert_same(db.load().predict(texts), expected)
    folder = db.row("EXPORT MODEL m TO 'out'")["path"]
    np.testing.assert_allclose(call_saved_model(folder, texts)["prediction"], expected, atol=1e-5)


def test_dates_as_text_are_no_numbers_to_train_on(db):
    assert "dates as text" in db.error("""SELECT '2026-01-0' || n AS day, n % 2 AS y
        FROM range(1, 9) t(n) TO TRAIN FM COLUMN DENSE(day) LABEL y INTO m""")
