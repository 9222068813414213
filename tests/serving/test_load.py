"""What a request may cost in memory and time, and that a heavy one holds up no plain one."""

import json
import random
import re
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from http_server import serving
from support import QUICK, wait_until

MEGABYTE = 1_000_000
MAX_BYTES = 8 * MEGABYTE
SHOP = f"""
CREATE TABLE items AS SELECT n AS item, 'd' || n % 7 AS department, repeat('word ', 1000) || n AS story
FROM range(20000) t(n);
CREATE TABLE sales AS
SELECT n % 4000 AS shopper, (hash(n) % 20000)::INT AS item FROM range(80000) t(n);
FROM sales TO TRAIN ItemKNN COLUMN shopper FOR user COLUMN item FOR item INTO rec;
FROM sales TO TRAIN GraphFilter WITH model.rank = 8
COLUMN shopper FOR user COLUMN item FOR item INTO graph;
SELECT [n % 5, n % 9] AS tags, 'd' || n % 7 AS department, n % 30 AS budget, n % 2 AS clicked
FROM range(500) t(n) TO TRAIN DeepFM WITH {QUICK}, embedding.dim = 32 LABEL clicked INTO ranker"""
# The rule copies each of these columns for every item that it is asked about.
RULE = "len(tags) > 0 AND note != department"
CONTEXT = {"tags": [1], "note": "a", "budget": 3}
PLAIN = {"user": 7, "context": CONTEXT}
HEAVY = PLAIN | {"k": 1000, "options": {"diversity": 0.5, "candidates": 10_000}}


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(SHOP)
    shared_db.sql(f"COPY items TO '{shared_db.models.parent / 'items.parquet'}'")
    return shared_db


def flags(db):
    return ["--items", f"FROM '{db.models.parent / 'items.parquet'}'", "--where", RULE]


@pytest.fixture(scope="module")
def server(db):
    with serving(db, "rec", "graph", "ranker", *flags(db), "--max-seconds", "300") as found:
        yield found


def status_bytes(server, name):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", status)[1])


def replies_with(server, status):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    counts = [each for each in samples if each.name == "sqlrec_requests_total"]
    return sum(each.value for each in counts if each.labels["status"] == str(status))


def sent(server, path, body):
    """A connection that has sent a whole request, and reads no reply."""
    data = json.dumps(body).encode()
    head = f"POST /v1/models/{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}"
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(head.encode() + b"\r\n\r\n" + data)
    return connection


# Each has one place, marked @, that a generated value fills.
TEMPLATES = [
    ("rec:recommend", '{"context":{"a":@}}'),
    ("rec:recommend", '{"context":{"tags":[1],"note":"a"},"history":@}'),
    ("rec:recommend", '{"context":{"tags":[1],"note":"a"},"exclude":@}'),
    ("rec:recommend", '{"context":{"tags":[1],"note":"a"},"user":@}'),
    ("rec:similar", '{"context":{"tags":[1],"note":"a"},"item":1,"items":@}'),
    ("rec:recommend", '{"context":@}'),
    ("rec:recommend", '{"options":@}'),
    ("rec:predict", '{"instances":@}'),
    ("ranker:predict", '{"instances":[{"department":"d1","budget":1,"tags":@}]}'),
    ("ranker:predict", '{"inputs":@}'),
    ("ranker:predict", "@"),
]
ELEMENTS = [
    "[]",
    "{}",
    "[1]",
    '{"":0}',
    '{"a":[]}',
    "1",
    "300",
    "1.5",
    "NaN",
    '"ab"',
    '"ā"',
    "null",
]


def generated_value(draw, size):
    element = draw.choice(ELEMENTS)
    count = size // (len(element.encode()) + 1)
    shapes = {
        "list": lambda: f"[{','.join([element] * count)}]",
        "object": lambda: "{" + ",".join(f'"{n:x}":{element}' for n in range(count // 9)) + "}",
        "text": lambda: json.dumps("1," * (size // 2)),
        "nest": lambda: "[" * size,
    }
    return shapes[draw.choice(["list", "list", "list", "object", "text", "nest"])]()


def generated_requests(count):
    draw = random.Random(0)
    for number in range(count):
        path, template = TEMPLATES[number % len(TEMPLATES)]
        size = draw.choice([90_000, 400_000, 1_800_000, 3_400_000, MAX_BYTES - 200])
        yield path, template.replace("@", generated_value(draw, size)).encode()


def heaviest_legal_requests():
    ids = list(range(100_000))
    row = {"tags": [1] * 49_000, "department": "d1", "budget": 1}
    long_lists = CONTEXT | {"tags": [1] * 24_000, "note": "n" * 48_000}
    bodies = [
        ("rec:recommend", PLAIN | {"history": ids[500:], "exclude": ids[900:], "items": ids}),
        ("rec:recommend", PLAIN | {"user": "u" * 10_000, "history": ids}),
        ("rec:recommend", PLAIN | {"context": long_lists, "then": "ranker"}),
        ("rec:recommend", PLAIN | {"k": 1000, "options": {"diversity": 0.5}}),
        ("rec:recommend", PLAIN | {"then": "ranker", "options": {"candidates": 10_000}}),
        ("rec:recommend", PLAIN | {"items": ids[:20_000], "columns": True}),
        ("rec:recommend", PLAIN | {"options": {"max_per": ["story", 1]}}),
        ("graph:recommend", PLAIN | {"history": ids}),
        ("rec:predict", {"instances": [{"shopper": n, "item": n} for n in range(10_000)]}),
        ("ranker:predict", {"instances": [row] * 25}),
        ("ranker:predict", {"instances": [row | {"tags": "1," * 49_000}] * 4}),
        ("ranker:predict", {"inputs": dict.fromkeys(row, ids[:10_000])}),
    ]
    for path, body in bodies:
        yield path, json.dumps(body, separators=(",", ":")).encode()


def test_a_request_takes_memory_in_step_with_its_size(server):
    server.ask("rec:recommend", **PLAIN, then="ranker")
    resting = status_bytes(server, "VmRSS")
    cap = status_bytes(server, "VmData") + 1500 * MEGABYTE
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, resource.RLIM_INFINITY))

    def status_of(path, data):
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # It resets the peak.
        reply = server.http.post(f"/v1/models/{path}", content=data, timeout=300)
        taken = status_bytes(server, "VmHWM") - resting
        assert taken <= 20 * len(data) + 50 * MEGABYTE, (path, len(data), data[:120])
        return reply.status_code

    assert {status_of(*each) for each in heaviest_legal_requests()} == {200}
    assert {status_of(*each) for each in generated_requests(66)} == {200, 422}
    nested_lists = b'{"context":{"a":[' + b",".join([b"[]"] * 400_000) + b"]}}"
    assert status_of("rec:recommend", nested_lists) == 422


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("graph:recommend", HEAVY),
        ("graph:predict", {"instances": [{"shopper": n, "item": n} for n in range(4000)] * 2}),
    ],
)
def test_heavy_requests_hold_up_no_plain_one_and_end_when_their_clients_leave(server, path, body):
    expected = server.ask("rec:recommend", **PLAIN)["items"]
    dropped = replies_with(server, 499)
    answered = replies_with(server, 200)
    with ExitStack() as clients:
        for _ in range(16):
            clients.enter_context(sent(server, path, body))
        for _ in range(3):
            assert server.ask("rec:recommend", **PLAIN)["items"] == expected
            assert server.http.get("/healthz").status_code == 200
    wait_until(
        lambda: replies_with(server, 499) + replies_with(server, 200) == dropped + answered + 19
    )
    # In order of arrival, all the heavy ones would have been finished before the first plain one.
    assert replies_with(server, 499) >= dropped + 8
    assert server.ask("rec:recommend", **PLAIN)["items"] == expected


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("rec:recommend", PLAIN | {"user": "x" * 260_000}),
        ("rec:similar", {"item": ["x" * 260_000]}),
        ("ranker:predict", {"instances": [CONTEXT | {"department": "", "tags": ["x" * 900_000]}]}),
        ("ranker:predict", {"instances": [CONTEXT | {"department": {"b64": "eHh4" * 90_000}}]}),
    ],
)
def test_one_very_long_value_is_refused(server, path, body):
    reply = server.post(path, **body)
    assert reply.status_code == 422 and re.search("10000|50,000", reply.text), reply.text


def test_a_long_diverse_list_is_the_same_alone_and_in_a_batch(db):
    rows = db.rows(
        """SELECT unnest([7, 8]) AS shopper TO RECOMMEND 300 WITH recommend.diversity = 0.5
        USING rec"""
    )
    alone = db.load("rec").recommend(7, 300, options={"diversity": 0.5})
    assert [each["item"] for each in alone] == [row["item"] for row in rows if row["shopper"] == 7]


def test_a_request_ends_at_its_time_limit_and_sigterm_waits_for_no_client_that_left(db):
    with serving(db, "graph", *flags(db), "--max-seconds", "0.3") as server:
        reply = server.post("graph:recommend", **HEAVY)
        assert reply.status_code == 503 and "--max-seconds" in reply.text
        for _ in range(30):
            sent(server, "graph:recommend", HEAVY).close()
        server.process.terminate()
        assert server.process.wait(20) == 0 and "timeout" not in server.log
