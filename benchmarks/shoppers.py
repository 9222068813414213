"""Simulated shoppers with known tastes, who use a real server."""

import random
from collections.abc import Iterable

import httpx

GENRES = 10
ITEMS = 400  # An item's genre, and a shopper's favourite, is its number modulo GENRES.
LIST_LENGTH = 10


def sales(table: str, users: int, off_taste: int) -> str:
    """Each user's past purchases. `off_taste` in a hundred of them are of any genre."""
    return f"""CREATE TABLE {table} AS SELECT u,
        ({GENRES} * (hash(u, step, 1) % {ITEMS // GENRES})
            + if(hash(u, step, 2) % 100 < {off_taste}, hash(u, step, 3), u) % {GENRES})::INT AS i,
        'g' || i % {GENRES} AS genre
    FROM range({users}) a(u), range(8) b(step)"""


def shop(
    http: httpx.Client,
    model: str,
    users: Iterable[int],
    has_taste: bool = True,
    most_visits: int = 2,
) -> None:
    """Shoppers look less at later places, and some click far more readily than others.

    Half of them come once, and one in n comes at least n times.
    """
    for user in users:
        chance = random.Random(user)
        eagerness = chance.betavariate(1.5, 3)
        for _ in range(min(int(chance.paretovariate(1)), most_visits)):
            body = {"user": user, "k": LIST_LENGTH}
            reply = http.post(f"/v1/models/{model}:recommend", json=body).raise_for_status().json()
            clicks = []
            for place, entry in enumerate(reply["items"], 1):
                is_liked = not has_taste or entry["item"] % GENRES == user % GENRES
                if chance.random() < eagerness * (1 if is_liked else 0.1) / place**0.7:
                    event = {"user": user, "item": entry["item"], "kind": "click"}
                    clicks.append(event | {"request_id": reply["request_id"]})
            if clicks:
                http.post("/v1/events", json={"events": clicks}).raise_for_status()
