"""The shoppers use the running server, as a site would on their behalf."""

import json
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

from sqlrec.demo.shoppers import LIST_LENGTH, Shoppers
from sqlrec_runtime.spec.values.moments import SECOND, wall_clock

_OPENING_VISITS = 30  # So that the first look at the console finds reply times


def keep_visiting(shoppers: Shoppers, host: str, port: int, stop: threading.Event) -> None:
    visits = 0
    while not stop.wait(
        0 if visits < _OPENING_VISITS else shoppers.pause_after(wall_clock()) / SECOND
    ):
        visits += 1
        # A visit that fails is in the server's own count of errors.
        with suppress(OSError, HTTPException), closing(HTTPConnection(host, port, 30)) as server:
            _visit(shoppers, server)


def _visit(shoppers: Shoppers, server: HTTPConnection) -> None:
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
