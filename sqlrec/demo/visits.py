"""Sends the demo's simulated shoppers to the running server, as a shop's site would."""

import json
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from typing import Any

from sqlrec.demo.shoppers import LIST_LENGTH, Shoppers
from sqlrec_runtime.spec.values.moments import SECOND, wall_clock

# These first visits come with no pause, so that the console has reply times to show at once.
_OPENING_VISITS = 30


def keep_visiting(shoppers: Shoppers, host: str, port: int, stop: threading.Event) -> None:
    """Makes one visit after another, with natural pauses, until `stop` is set."""
    for visit_number in count():
        pause = 0 if visit_number < _OPENING_VISITS else shoppers.pause_after(wall_clock())
        if stop.wait(pause / SECOND):
            return
        # A failed visit needs no report, since the server counts its own errors.
        with (
            suppress(OSError, HTTPException),
            closing(HTTPConnection(host, port, timeout=30)) as server,
        ):
            _visit(shoppers, server)


def _visit(shoppers: Shoppers, server: HTTPConnection) -> None:
    """Asks for one visitor's list, and sends back what they do with it."""
    visitor = shoppers.next_visitor()
    reply = _post(server, "/v1/models/home:recommend", {"user": visitor.id, "k": LIST_LENGTH})
    listed = [entry["item"] for entry in reply["items"]]
    events = [
        {
            "user": visitor.id,
            "item": action.product,
            "kind": action.kind,
            "value": action.value,
            "request_id": reply["request_id"],
        }
        for action in shoppers.actions_on(visitor, listed)
    ]
    if events:
        _post(server, "/v1/events", {"events": events})


def _post(server: HTTPConnection, path: str, body: object) -> Any:
    server.request("POST", path, json.dumps(body))
    reply = server.getresponse()
    if reply.status != 200:
        raise HTTPException(reply.status)
    return json.load(reply)
