"""`sqlrec serve`, from outside."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import sqlrec
from http_server import serving
from shop import open_shop, table_flags
from support import ROOT, children_of, cli, is_running, paused, wait_until

TOKEN = "s3cret-of-the-shop"
ROW = {"budget": 20, "price": 5.5, "retrieval_score": 1, "retrieval_rank": 3}


@pytest.fixture(scope="module")
def db(shared_db):
    open_shop(shared_db).sql("ALTER MODEL ranker SET ALIAS prod")
    return shared_db


@pytest.fixture(scope="module")
def server(db):
    with serving(
        db, *table_flags(db), "--max-bytes", "200000", "--max-k", "50", token=TOKEN
    ) as found:
        yield found
        assert TOKEN not in found.log


def samples(server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return [each for family in families for each in family.samples if each.name == name]


def half_sent(server, body):
    """A connection whose request lacks its last byte."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
    head = f"POST /v1/models/rec:recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body[:-1]).encode())
    return closing(connection)


def test_stored_networks_and_trees_score_as_in_python_and_the_statements(db):
    store = ROOT / "tests/fixtures/models"
    queries = {
        k: v["query"] for k, v in json.loads((store.parent / "scores.json").read_text()).items()
    }
    names = ["format2_deepfm", "format2_combined", "format2_trees", "format1_trees"]
    with serving(db, *((store / name).as_uri() for name in names)) as server:
        for name in names:
            rows = json.loads(json.dumps(db.rows(queries[name]), default=str))
            written = db.rows(
                f"{queries[name]} TO PREDICT prediction USING '{(store / name).as_uri()}'"
            )
            found = server.ask(f"{name}:predict", instances=rows)["predictions"]
            assert found == sqlrec.load_model(name, store).predictions(rows)
            for ours, theirs in zip(found, written, strict=True):
                ours = ours if isinstance(ours, dict) else {"prediction": ours}
                assert ours == pytest.approx({key: theirs[key] for key in ours}, 1e-5)
        assert not server.has_loaded("tensorflow")


def test_two_stages_and_rules_give_one_list_everywhere(db, server):
    options = {"max_per": ["department", 4], "diversity": 0.2, "candidates": 30}
    reply = server.ask("rec:recommend", user=7, k=6, then="ranker@prod", options=options)
    model = sqlrec.load_model(
        "rec", db.models, items=db.sql("FROM items").df(), users=db.sql("FROM users").df()
    )
    rows = db.rows(
        """FROM users WHERE shopper = 7 TO RECOMMEND 6 FROM (FROM items) WITH recommend.candidates = 30,
        recommend.max_per = [department, 4], recommend.diversity = 0.2 USING rec THEN ranker"""
    )
    assert reply["items"] == model.recommend(7, 6, then="ranker", options=options)
    assert [each["item"] for each in reply["items"]] == [row["item"] for row in rows]
    np.testing.assert_allclose(
        [each["score"] for each in reply["items"]], [r["score"] for r in rows], 1e-5
    )
    assert (reply["model"], reply["version"], reply["then"]) == (
        "rec",
        1,
        {"model": "ranker", "version": 1},
    )


def test_a_context_goes_before_the_table_of_users(server):
    def prices(budget):
        reply = server.ask(
            "rec:recommend", user=7, k=5, then="ranker", context={"budget": budget}, columns=True
        )
        return max(each["columns"]["price"] for each in reply["items"])

    assert prices(12) < prices(39)


def test_tensorflow_servings_paths(server):
    paths = ("ranker", "ranker@1", "ranker/versions/1", "ranker/labels/prod")
    replies = [
        server.ask(f"{path}:predict", instances=[ROW, ROW | {"price": None}]) for path in paths
    ]
    assert all(reply == replies[0] for reply in replies) and len(replies[0]["predictions"]) == 2


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("nothing:predict", {"instances": []}, 404, "nothing"),
        ("rec@9:recommend", {}, 404, "9"),
        ("rec:recommend", {"then": "file:///tmp/x"}, 404, ""),
        ("rec:recomend", {}, 405, ":recommend"),
        ("rec/recommend", {}, 404, ":recommend"),
        ("rec:recommend", {"then": "ranker", "context": {"budgett": 1}}, 422, "mean budget?"),
        ("rec:recommend", {"k": 51}, 422, "--max-k"),
        ("rec:recommend", {"k": 0}, 422, "$.k"),
        ("rec:recommend", {"options": {"where": "true"}}, 422, "unknown field `where`"),
        ("rec:recommend", {"options": {"max_per": ["departmnt", 1]}}, 422, "department"),
        ("rec:recommend", {"history": list(range(50_000))}, 413, "200,000 bytes"),
        ("rec:recommend", {"then": "rec"}, 422, "scores rows"),
        ("ranker:recommend", {"user": 1}, 422, "ranker"),
        ("ranker:predict", {"instances": [{"budget": 1}]}, 422, "price"),
        ("ranker:predict", {"instances": [ROW | {"price": "dear"}]}, 422, "dear"),
    ],
)
def test_refusals(db, server, path, body, status, words):
    reply = server.post(path, **body)
    assert (reply.status_code, list(reply.json())) == (status, ["error"]), reply.text
    assert words in reply.text and str(db.models) not in reply.text


def test_a_get_of_a_list_is_told_to_post(server):
    reply = server.http.get("/v1/models/rec:recommend")
    assert (reply.status_code, reply.headers["Allow"]) == (405, "POST")


def test_a_body_that_is_not_json(server):
    assert server.http.post("/v1/models/rec:recommend", content="{user: 7}").status_code == 400


def test_all_but_health_and_the_page_need_the_token(server):
    paths = ("/healthz", "/", "/metrics", "/openapi.json", "/v1/models", "/v1/models/rec")
    for token in ("", "Bearer wrong", TOKEN):
        found = [
            server.http.get(path, headers={"Authorization": token}).status_code for path in paths
        ]
        assert found == [200, 200, 401, 401, 401, 401]


def test_what_a_model_is(server):
    about = server.http.get("/v1/models/ranker").json()
    assert about["aliases"] == {"prod": 1} and about["methods"] == ["predict"]
    assert about["columns"].keys() == ROW.keys() and about["versions"][0]["aliases"] == ["prod"]


def test_prometheus_gets_counts_latencies_and_versions(server):
    def count():
        found = samples(server, "sqlrec_requests_total")
        wanted = {"endpoint": "similar", "model": "rec", "version": "1", "status": "200"}
        return sum(each.value for each in found if each.labels == wanted)

    before = count()
    server.ask("rec:similar", item=3), server.post("made_up:similar", item=3)
    assert count() == before + 1 and "made_up" not in server.http.get("/metrics").text
    assert samples(server, "sqlrec_request_seconds_bucket")
    assert {each.labels["model"]: each.value for each in samples(server, "sqlrec_model_version")}[
        "rec"
    ] == 1


def test_schemathesis_finds_no_failure_and_no_undescribed_reply(server):
    Path("schemathesis.toml").write_text(
        '[parameters]\nversion = "1"\nalias = "prod"\n'
        '[dictionaries.models]\nvalues = ["rec", "ranker", "ranker@prod"]\n'
        '[parameters.model]\ndictionary = "models"\nprobability = 0.9\n'
        # A route's boundary cases all go to one drawn model, and the ranker would refuse every list.
        '[[operations]]\ninclude-path-regex = ":(recommend|similar)$"\nparameters = { model = "rec" }\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}openapi.json"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", checks, "--seed", "1"]
    command += ["--max-examples", "25", "--phases", "coverage,fuzzing"]
    command += ["--generation-database", "none"]
    command += ["--suppress-health-check", "too_slow", "--request-timeout", "60"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "127.0.0.1"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    answered = [each.labels for each in samples(server, "sqlrec_requests_total") if each.value > 10]
    assert {"recommend", "similar"} <= {
        each["endpoint"] for each in answered if each["status"] == "200"
    }


def test_a_full_queue_and_a_request_that_outlasts_sigterm(db):
    body = '{"user": 7}'
    with serving(db, "rec", "--max-queue", "1") as server, half_sent(server, body) as slow:
        wait_until(lambda: server.post("rec:recommend").status_code == 503)
        server.process.terminate()
        with pytest.raises(httpx.TransportError):
            wait_until(lambda: not server.http.get("/healthz"))
        slow.sendall(body[-1:].encode())
        assert slow.recv(4096).startswith(b"HTTP/1.1 200") and server.process.wait(30) == 0


def test_workers_apply_the_rules_read_the_items_again_and_are_replaced(db):
    file = Path("stock.csv").absolute()
    file.write_text("item,price\n3,5\n7,50\n11,9\n")
    rules, asked = ["--where", "price <= budget", "--score", "price"], []
    with serving(db, "rec", "--workers", "2", "--items", f"FROM '{file}'", *rules) as server:

        def listed():
            asked.append(body := {"context": {"budget": 10}})
            with server.client() as http:
                return [
                    each["item"]
                    for each in http.post("/v1/models/rec:recommend", json=body).json()["items"]
                ]

        assert (
            listed() == [11, 3] and server.post("ranker:predict", instances=[]).status_code == 404
        )
        assert "with no context or ranker will be refused" in server.log
        workers = [
            pid
            for pid in children_of(server.process.pid)
            if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()
        ]
        file.write_text("item,price\n3,5\n7,6\n")
        server.process.send_signal(signal.SIGHUP)
        for worker in workers:
            with paused(worker):  # So the other one answers.
                wait_until(lambda: listed() == [7, 3])
        file.unlink()
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "the earlier items stay" in server.log)
        assert all("items.arrow" in Path(f"/proc/{pid}/maps").read_text() for pid in workers)
        os.kill(workers[0], signal.SIGKILL)
        wait_until(lambda: "another starts" in server.log)
        assert listed() == [7, 3]

        def counted():
            found = samples(server, "sqlrec_requests_total")
            return sum(each.value for each in found if each.labels["endpoint"] == "recommend")

        wait_until(lambda: counted() == len(asked))  # The killed worker's too
    assert not any(map(is_running, workers))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "SQLREC_SERVE_TOKEN"),
        (["rek", "--port", "0"], "rec"),
        (["--items", "films", "-d", ":memory:", "--port", "0"], "--items takes a query"),
        (["--where", "item IN (FROM read_csv('x'))"], "cannot hold a query"),
    ],
)
def test_it_refuses_to_start(db, arguments, words):
    done = cli("serve", "--models", db.models, *arguments)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
