"""Puts events into a live store as the server does, with no server."""

import msgspec

from sqlrec_runtime.live.live import Live
from sqlrec_runtime.serving.schemas import Event

SHOP = """CREATE TABLE sales AS SELECT u, ((u % 4 + 4 * (hash(u) % 10 + step)) % 60)::INT AS i,
    'g' || i % 5 AS genre, TIMESTAMP '2026-01-01' + to_hours(u + step) AS t
FROM range(200) a(u), range(4) b(step);
FROM sales TO TRAIN ItemKNN COLUMN u FOR user COLUMN i, genre FOR item COLUMN t FOR time INTO home"""


def send(address, *events):
    live = Live(str(address))
    live.intake.store(live.intake.checked(msgspec.convert(events, list[Event])))
    live.close()


def listed(entries):
    return [(entry["item"], entry["score"]) for entry in entries]


def items_of(reply):
    return [entry["item"] for entry in (reply["items"] if isinstance(reply, dict) else reply)]
