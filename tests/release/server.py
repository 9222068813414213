"""What a client sends to `sqlrec serve`, of whichever sqlrec is installed."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from recommenders import OF_INTEGER_IDS

_TOKEN = "a-token-for-these-tests"
_ROW = {
    "user_id": 7,
    "item": "item4",
    "price": 12.5,
    "colour": "émeraude",
    "history": ["item1", "item9"],
    "position": [0.5, -0.25],
    "mobile": True,
    "shown_at": "2026-03-02 20:00",
}
_UNUSUAL_ROW = _ROW | {"user_id": 5000, "price": None, "colour": None, "history": []}
_ROWS = {"instances": [_ROW, _UNUSUAL_ROW]}
_POINTS = {"instances": [{"x": 1, "y": 0.2, "z": 0.5}, {"x": 9, "y": None, "z": -9}]}

# Each request is a path and, for a POST, a body.
_TO_THE_WHOLE_STORE = [
    ("/healthz", None),
    ("/v1/models", None),
    ("/v1/models/blend", None),
    ("/v1/models/online@prod", None),
    ("/v1/models/knn/items?q=sport", None),
    *(
        (f"/v1/models/{name}:predict", _ROWS)
        for name in ("network", "trees", "mmoe", "classes", "auto", "card", "online@1")
    ),
    ("/v1/models/online/versions/3:predict", _ROWS),
    ("/v1/models/online/labels/prod:predict", _ROWS | {"signature_name": "serving_default"}),
    *((f"/v1/models/{name}:predict", _POINTS) for name in ("segments", "usual", "ahead")),
    ("/v1/models/demand:predict", {"instances": [{"day": "2026-04-03"}]}),
    ("/v1/models/als:predict", {"instances": [{"user_id": 7, "item_id": 3}]}),
    *((f"/v1/models/{name}:recommend", {"user": 7, "k": 5}) for name in OF_INTEGER_IDS),
    *((f"/v1/models/{name}:similar", {"item": 8, "k": 5}) for name in OF_INTEGER_IDS),
    ("/v1/models/ease_blocks:recommend", {"history": ["sku-4", "sku-8"]}),
    ("/v1/models/towers:recommend", {"user": 7, "k": 5}),
    ("/v1/models/blend:recommend", {}),
    ("/v1/models/blend:recommend", {"user": "7", "options": {"repeat": True}}),
    ("/v1/models/blend:recommend", {"history": [4, 8, 999], "exclude": [9], "items": [1, 5, 9]}),
    ("/v1/models/knn:recommend", {"user": 7, "options": {"diversity": 0.3}, "columns": True}),
    ("/v1/models/knn:similar", {"item": 999}),
    # Refusals
    ("/v1/models/nothing:predict", _ROWS),
    ("/v1/models/network:predict", {"instances": [{"user_id": 7}]}),
    ("/v1/models/knn:recommend", {"k": 1001}),
    ("/v1/models/knn:recommend", {"options": {"where": "true"}}),
]
_TO_TWO_STAGES = [
    ("/v1/models/next_item:recommend", {"user": 7, "columns": True}),
    ("/v1/models/next_item:recommend", {"user": 7, "then": "second_stage"}),
    ("/v1/models/next_item:recommend", {"user": 7, "options": {"max_per": ["genre", 1]}}),
    ("/v1/models/blend:recommend", {"user": 7, "then": "ranker", "options": {"candidates": 12}}),
    ("/v1/models/blend:recommend", {"history": [4, 8], "context": {"budget": 9}}),
    ("/v1/models/blend:similar", {"item": 8, "k": 5}),
]
_TWO_STAGE_FLAGS = [
    *("next_item", "blend", "ranker", "second_stage"),
    *("--data-source", ":memory:"),
    *("--items", "FROM 'products.parquet'"),
    *("--users", "FROM 'people.parquet'"),
    *("--where", "in_stock AND cost <= coalesce(budget, 100)"),
    *("--score", "score + cost / 100"),
]


def _title(server, path, body):
    return f"{server} {path} {json.dumps(body)}"


TITLES = [
    *(_title("store", *request) for request in _TO_THE_WHOLE_STORE),
    *(_title("two stages", *request) for request in _TO_TWO_STAGES),
    "without the token",
    "routes",
    "metrics",
]


def replies():
    """The reply to each of TITLES."""
    answers = {}
    with _serving([]) as address:
        for path, body in _TO_THE_WHOLE_STORE:
            answers[_title("store", path, body)] = _reply(address + path, body)
        paths = _reply(f"{address}/openapi.json")["body"]["paths"]
        answers["routes"] = {path: dict.fromkeys(methods) for path, methods in paths.items()}
        _, metrics = _send(f"{address}/metrics")
        kinds = re.findall(r"^# TYPE (sqlrec_\w+) (\w+)", metrics, re.MULTILINE)
        answers["metrics"] = {name: kind for name, kind in kinds if not name.endswith("_created")}
    with _serving(_TWO_STAGE_FLAGS, SQLREC_SERVE_TOKEN=_TOKEN) as address:
        for path, body in _TO_TWO_STAGES:
            answers[_title("two stages", path, body)] = _reply(address + path, body, _TOKEN)
        answers["without the token"] = {
            path: _send(address + path)[0] for path in ("/", "/healthz", "/v1/models", "/metrics")
        }
    return answers


@contextmanager
def _serving(arguments, **variables):
    """Yields the server's address."""
    command = [Path(sys.executable).with_name("sqlrec"), "serve", "--port", "0", *arguments]
    environment = os.environ | variables
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield _address(server)
        finally:
            server.terminate()
            server.communicate()


def _address(server):
    printed = ""
    for line in server.stderr:
        printed += line
        if address := re.search(r"http://127\.0\.0\.1:\d+", line):
            return address[0]
    raise AssertionError(f"The server did not start: {printed}")


def _reply(url, body=None, token=None):
    status, text = _send(url, body, token)
    reply = json.loads(text)
    if status != 200:  # An error's wording may improve.
        return {"status": status, "explained": bool(reply["error"])}
    return {"status": status, "body": reply}


def _send(url, body=None, token=None):
    """As the manual's curl does, it sends JSON under a form's Content-Type."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        response = build_opener(ProxyHandler({})).open(Request(url, data, headers), timeout=120)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()
