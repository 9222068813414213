"""Writes the generated CSV files that the tutorial and the manual's examples read.

The files are the same on every machine and every day, so a reader gets the output that the manual
shows.
"""

import csv
import math
import random
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlrec.demo.shoppers import Shoppers
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.values.moments import SECOND

Rows = list[dict[str, object]]

_END_OF_EVENTS = datetime(2026, 3, 1, tzinfo=UTC)
_FIRST_IMPRESSION = datetime(2026, 3, 1)
_TIME_BETWEEN_IMPRESSIONS = timedelta(seconds=160)
_IMPRESSIONS = 7500  # The rows of clicks.csv
_VIEWERS = 100
_VIDEOS = 200
_GENRES = ("drama", "comedy", "sport", "news")
_FIRST_EVENING_HOUR = 20


def write_csv_files(folder: Path) -> dict[str, int]:
    """Writes events.csv, products.csv and clicks.csv, and returns the number of rows in each.

    A file of such a name may be the user's own data, so nothing is written if one exists.
    """
    shoppers = Shoppers()
    files = {
        "events.csv": _events(shoppers),
        "products.csv": _products(shoppers),
        "clicks.csv": _clicks(),
    }
    existing = [name for name in files if (folder / name).exists()]
    if existing:
        raise Error(
            f"This folder already has {listing(existing)}, and the demo overwrites nothing. "
            "Run it in an empty folder."
        )
    for name, rows in files.items():
        _write(folder / name, rows)
    return {name: len(rows) for name, rows in files.items()}


def _events(shoppers: Shoppers) -> Rows:
    """Eight weeks of views, carts and purchases. A product's title is its id, to be easy to read."""
    titles = shoppers.products["title"].to_pylist()
    end = round(_END_OF_EVENTS.timestamp()) * SECOND
    events = shoppers.browsing_until(end).sort_by("happened_at")
    return [
        {
            "customer": event["shopper_id"],
            "product": titles[event["product_id"]],
            "event": event["event"],
            "happened_at": event["happened_at"],
        }
        for event in events.to_pylist()
    ]


def _products(shoppers: Shoppers) -> Rows:
    return [
        {"product": row["title"], "department": row["department"], "price": row["price"]}
        for row in shoppers.products.to_pylist()
    ]


def _clicks() -> Rows:
    """Two weeks of a video site: a row for each item that was shown, and whether it was clicked.

    Each user has a favourite genre, and all click more on cheap items and in the evening.
    """
    generator = random.Random(1)
    rows: Rows = []
    for number in range(_IMPRESSIONS):
        user = generator.randrange(_VIEWERS)
        item = generator.randrange(_VIDEOS)
        genre = _GENRES[item % len(_GENRES)]
        price = round(1.025**item, 2)  # Prices rise with the id, from 1 to about 136.
        shown_at = _FIRST_IMPRESSION + number * _TIME_BETWEEN_IMPRESSIONS
        log_odds = -1.5 - 0.3 * math.log(price)
        if genre == _GENRES[user % len(_GENRES)]:
            log_odds += 3
        if shown_at.hour >= _FIRST_EVENING_HOUR:
            log_odds += 1
        is_clicked = generator.random() < 1 / (1 + math.exp(-log_odds))
        rows.append(
            {
                "user_id": user,
                "item_id": item,
                "genre": genre,
                "price": price,
                "shown_at": shown_at,
                "clicked": str(is_clicked).lower(),
            }
        )
    return rows


def _write(path: Path, rows: Sequence[dict[str, object]]) -> None:
    try:
        with path.open("x", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    except OSError as error:
        raise Error(
            f"Cannot write {path.name}: {error.strerror}. Run the demo in another folder."
        ) from None
