"""What a request can and cannot say, who may send it, and what a reply gives away."""

import json
import math
import signal

import pandas as pd
import pytest

import sqlrec
from http_server import serving
from shop import open_shop
from support import cli, wait_until

LARGE = 2**53 + 1
ROW = {"budget": 20, "price": 5.5, "retrieval_score": 1, "retrieval_rank": 3}
MODELS = f"""
FROM sales TO TRAIN ItemKNN COLUMN shopper FOR user COLUMN item, department FOR item INTO keeping;
SELECT shopper, if(item < 80, item, item + {LARGE}) AS item, item % 2 * {LARGE} AS maker FROM sales
TO TRAIN Popular COLUMN shopper FOR user COLUMN item, CATEGORY(maker) FOR item INTO large;
SELECT item % 3 * {LARGE} AS maker, item % 3 AS shelf FROM items
TO TRAIN xgboost.gbtree WITH objective = 'multi:softprob', train.num_boost_round = 3
LABEL maker INTO makers;
SELECT (item % 2)::TEXT::BLOB AS code, item % 2 AS clicked FROM items
TO TRAIN xgboost.gbtree WITH objective = 'binary:logistic', train.num_boost_round = 3
LABEL clicked INTO codes"""
ITEMS = "SELECT *, item % 3 = 0 AS active FROM items"
USERS = "SELECT *, 'shopper' || shopper || '@secret.example' AS email FROM users"
RULE = "active AND price <= coalesce(budget, 99) AND seller <> coalesce(email, '')"
SELLER = {"seller": "us"}


@pytest.fixture(scope="module")
def db(shared_db):
    open_shop(shared_db).sql(MODELS)
    return shared_db


def table(db, side, query):
    file = db.models.parent / f"{abs(hash(query))}.parquet"
    db.sql(f"COPY ({query}) TO '{file}'")
    return [f"--{side}", f"FROM '{file}'"]


@pytest.fixture(scope="module")
def shop(db):
    tables = [*table(db, "items", ITEMS), *table(db, "users", USERS)]
    with serving(db, "rec", "ranker", *tables, "--where", RULE) as server:
        yield server


@pytest.fixture(scope="module")
def store(db):
    allowed = ["--allow-host", "Rec.Example", "--allow-origin", "https://shop.example:443/"]
    with serving(db, *allowed) as server:
        yield server


def refusal(server, path, **body):
    reply = server.post(path, **body)
    assert reply.status_code == 422, reply.text
    return reply.json()["error"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("rec:recommend", {"context": SELLER | {"active": True}}),
        ("rec:recommend", {"context": SELLER | {"ACTIVE": True}, "items": [1, 2, 3]}),
        ("rec:recommend", {"context": SELLER | {"price": 0}, "then": "ranker"}),
        ("rec:similar", {"context": SELLER | {"active": True}, "item": 3}),
    ],
)
def test_a_context_cannot_stand_in_for_an_items_column(shop, path, body):
    assert "which the items have" in refusal(shop, path, **body)


def test_the_rule_holds_whatever_items_a_request_names(shop):
    reply = shop.ask("rec:recommend", context=SELLER, items=[1, 2, 3, 6, 999])
    assert {each["item"] for each in reply["items"]} == {3, 6}
    (listed,) = shop.ask("rec:recommend", context=SELLER, items=[2, 6], columns=True)["items"]
    assert listed["columns"]["title"] == "Thing 6"


def test_a_column_that_the_model_keeps_of_its_items_is_not_hidden_either(db):
    options = {"where": "department = 'd1'"}
    with pytest.raises(sqlrec.Error, match="which the items have"):
        db.load("keeping").recommend(7, context={"department": "d1"}, options=options)
    users = "SELECT shopper, 'd1' AS department FROM users"
    statement = f'{users} TO RECOMMEND 3 WITH recommend.where = "{options["where"]}" USING keeping'
    assert "Both the users and the items have department" in db.error(statement)
    assert len(db.rows(f"{users} TO RECOMMEND 3 USING keeping")) == 900


@pytest.mark.parametrize(
    ("model", "items", "users", "words"),
    [
        ("rec", ITEMS, "SELECT *, true AS Active FROM users", "items have active"),
        ("keeping", None, "SELECT *, 'd1' AS department FROM users", "items have department"),
        ("rec", "SELECT item AS sku, department FROM items", None, "--items lacks item"),
    ],
)
def test_tables_that_clash_or_do_not_fit_are_refused_at_the_start(db, model, items, users, words):
    flags = ["--port", "0", "-d", ":memory:", "--where", "department = 'd1'"]
    flags += table(db, "items", items) if items else []
    flags += table(db, "users", users) if users else []
    done = cli("serve", model, "--models", db.models, *flags)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr


def test_frames_that_clash_are_refused_in_python(db):
    items = pd.DataFrame({"item": [1], "active": [False]})
    users = pd.DataFrame({"shopper": [7], "active": [True]})
    with pytest.raises(sqlrec.Error, match="Both the users and the items have active"):
        sqlrec.load_model("rec", db.models, items=items, users=users)


@pytest.mark.parametrize("seller", [1, True, 1.5, [1], {"a": 1}])
def test_an_error_quotes_no_stored_value(shop, seller):
    message = refusal(shop, "rec:recommend", user=7, context={"seller": seller})
    assert "seller" in message and "secret" not in message and "email" not in message
    assert "shopper7@secret.example" in shop.log


def test_an_error_still_names_the_requests_own_fault(shop):
    assert "A rule reads seller" in refusal(shop, "rec:recommend", user=7)
    context = SELLER | {"budget": "dear"}
    assert "'dear'" in refusal(shop, "rec:recommend", user=7, then="ranker", context=context)


@pytest.mark.parametrize(
    ("context", "words"),
    [
        ({"budgte": 2}, "Did you mean budget?"),
        ({"spend": 2}, "Nothing reads spend"),
        ({"budget": 2, "Budget": 3}, "differ only in case"),
    ],
)
def test_a_misspelt_key_of_a_context_is_refused(shop, context, words):
    assert words in refusal(shop, "rec:recommend", user=7, context=SELLER | context)


def test_a_lambdas_own_name_is_no_missing_column(db):
    options = {"where": "len(list_filter([item], lambda t: t % 2 = parity)) > 0"}
    listed = db.load("rec").recommend(7, context={"parity": 1, "device": "x"}, options=options)
    assert {each["item"] % 2 for each in listed} == {1}
    with pytest.raises(sqlrec.Error, match="Did you mean parity"):
        db.load("rec").recommend(7, context={"partiy": 1}, options=options)


def test_a_guest_has_an_id_of_the_users_type(db):
    db.sql("""SELECT shopper, item, price < 20 AS liked FROM sales
        TO TRAIN xgboost.gbtree WITH objective = 'binary:logistic', train.num_boost_round = 2
        COLUMN DENSE(shopper, 1) LABEL liked INTO by_numbers""")
    model = db.load("rec")
    assert model.recommend(options={"where": "shopper <> item"}) == model.recommend()
    assert len(model.recommend(then="by_numbers")) == 10


def test_a_rules_column_stays_the_items_when_their_table_changes_or_goes(db, tmp_path, monkeypatch):
    file = tmp_path / "stock.csv"
    file.write_text("item,active\n3,true\n7,false\n")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    flags = ["--items", f"FROM '{file}'", "--where", "active", "--poll-seconds", "0.05"]
    with serving(db, *flags) as server:

        def listed(model):
            return [each["item"] for each in server.ask(f"{model}:recommend")["items"]]

        assert listed("rec") == [3]
        file.write_text("item,is_active\n3,true\n7,false\n")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "keeps its earlier items" in server.log)
        assert listed("rec") == [3]
        assert "the items have" in refusal(server, "rec:recommend", context={"active": True})

        file.write_text("item,active\n3,false\n7,true\n")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: listed("rec") == [7])
        next(tmp_path.glob("sqlrec-scratch-*/items.arrow")).unlink()
        assert listed("keeping") == [7]


def test_a_context_that_lacks_nothing_may_hold_more(shop):
    context = SELLER | {"Budget": 9, "email": "a"}
    plain = shop.ask("rec:recommend", user=7, context=context)
    with_more = shop.ask("rec:recommend", user=7, context=context | {"x": 1})
    assert plain["items"] and plain["items"] == with_more["items"]


def test_a_misspelt_key_of_one_row_is_refused_and_one_left_out_is_null(db, store):
    others = {key: value for key, value in ROW.items() if key != "price"}
    rows = [ROW, others | {"prcie": 5.5}]
    assert "prcie in row 2. Did you mean price?" in refusal(store, "ranker:predict", instances=rows)
    with pytest.raises(sqlrec.Error, match="Did you mean price"):
        db.load("ranker").predict(rows)
    rows = [ROW, others | {"PRICE": 5.5}, ROW | {"note": 1}, others, ROW | {"price": None}]
    scores = store.ask("ranker:predict", instances=rows)["predictions"]
    assert scores[0] == scores[1] == scores[2] and scores[3] == scores[4]
    assert scores == db.load("ranker").predictions(rows)


def test_a_model_with_a_large_id_gives_all_ids_as_text(db, store):
    def read_as_javascript_does(path, **body):
        return json.loads(store.post(path, **body).text, parse_int=float)

    expected = [str(each["item"]) for each in db.load("large").recommend(None, 200)]
    items = read_as_javascript_does("large:recommend", k=200, columns=True)["items"]
    assert [each["item"] for each in items] == expected and len(set(expected)) > 150
    assert {each["columns"]["maker"] for each in items} == {"0", str(LARGE)}
    again = store.ask("large:recommend", k=200, exclude=expected[1:])["items"]
    assert [each["item"] for each in again] == expected[:1]
    assert store.http.get("/v1/models/large/items?q=7").json()["items"][0]["item"] == "7"
    rows = read_as_javascript_does("makers:predict", instances=[0, 1])["predictions"]
    assert [row["prediction"] for row in rows] == ["0", str(LARGE)]
    assert isinstance(store.ask("rec:recommend")["items"][0]["item"], int)


def test_tensorflow_servings_forms(db, store):
    rows = [ROW | {"price": price} for price in (5.5, math.nan, math.inf, -math.inf)]
    expected = db.load("ranker").predictions(pd.DataFrame(rows))
    columns = {name: [row[name] for row in rows] for name in ROW}

    def answer(model, **body):
        return store.http.post(f"/v1/models/{model}:predict", content=json.dumps(body)).json()

    assert answer("ranker", instances=rows)["predictions"] == expected
    outputs = answer("ranker", inputs=columns, signature_name="serving_default")["outputs"]
    assert pd.DataFrame(outputs).to_dict("records") == expected
    assert answer("makers", inputs=[0, 0])["outputs"]["prediction"] == ["0", "0"]
    expected = db.load("codes").predictions({"code": [b"0", b"1"]})
    assert answer("codes", instances=[{"code": {"b64": "MA=="}}, "1"])["predictions"] == expected
    assert answer("codes", inputs=[{"b64": "MA=="}, {"b64": "MQ=="}])["outputs"]["prediction"] == [
        0,
        1,
    ]
    assert answer("codes", instances=[{"b64": "MA=="}, {"b64": "MQ=="}])["predictions"] == expected
    assert '"NaN\\"Infinity' in json.dumps(answer("ranker", **{'"NaN"Infinity': math.nan}))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "either instances"),
        ({"instances": [ROW], "inputs": {}}, "either instances"),
        ({"inputs": {name: [1] for name in ROW} | {"price": [1, 2]}}, "differ in length"),
        ({"inputs": [1, 2]}, "Name each value"),
        ({"instances": [ROW | {"price": {"b64": "?"}}]}, "b64"),
    ],
)
def test_forms_that_are_not_tensorflow_servings(store, body, words):
    assert words in refusal(store, "ranker:predict", **body)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8501"}, 200),
        ({"Host": "[::1]:8501"}, 200),
        ({"Host": "192.0.2.7"}, 200),
        ({"Host": "rec.example:80"}, 200),
        ({"Host": "rec.example", "Origin": "https://rec.example"}, 200),
        ({"Origin": "https://shop.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://shop.example"}, 403),
        ({"Host": "localhost:8501", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_server_without_a_token_answers_no_other_page(store, headers, status):
    paths = ("/", "/v1/models", "/v1/models/rec/items", "/metrics", "/openapi.json")
    replies = [store.http.get(path, headers=headers) for path in paths]
    replies.append(store.http.post("/v1/models/rec:recommend", json={}, headers=headers))
    assert {reply.status_code for reply in replies} == {status}
    assert store.http.get("/healthz", headers=headers).status_code == 200


def test_only_an_allowed_page_is_let_read_the_reply(store):
    def allowed(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        headers["Access-Control-Request-Headers"] = "content-type, authorization"
        before = store.http.options("/v1/models/rec:recommend", headers=headers)
        reply = store.http.post("/v1/models/rec:recommend", json={}, headers={"Origin": origin})
        return [each.headers.get("Access-Control-Allow-Origin") for each in (before, reply)]

    assert allowed("https://shop.example") == ["https://shop.example"] * 2
    assert allowed("https://other.example") == [None, None]


@pytest.mark.parametrize(
    "flags",
    [["--allow-host", "*"], ["--allow-host", "http://a"], ["--allow-origin", "shop.example"]],
)
def test_a_name_that_could_never_match_is_refused(db, flags):
    done = cli("serve", "--models", db.models, "--port", "0", *flags)
    assert done.returncode == 1 and f"{flags[0]} takes one" in done.stderr


def test_a_variable_in_the_servers_rule_stays_text(db):
    flags = ["--where", "department IN ('d1', '{{other}}')", "--var", "other=x') OR ('a'='a"]
    with serving(db, "keeping", *flags) as server:
        items = server.ask("keeping:recommend", k=200)["items"]
    assert {each["item"] % 4 for each in items} == {1}
