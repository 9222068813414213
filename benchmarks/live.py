"""What --live costs a list, and how fast events are taken. `make bench-serve` ends with it."""

import os
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import duckdb
import numpy as np
import uvloop

from http_load import HEADING, latencies, measure, running
from make_clicks import query
from measuring import SQLREC, machine, measured
from scoring import TRAIN
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import wall_clock

USERS = 20_000
ITEMS = 10_000
LIVE_EVENTS = 20
LARGE_ROWS = 10_000_000
ROUNDS = 9
MODELS = {"als": "ALS", "home": "Recommender WITH model.members = [ItemKNN], train.seconds = 60"}
SHOP = f"""CREATE TABLE sales AS SELECT u, TIMESTAMP '2026-01-01' + to_days(3 * step) + to_minutes(u % 999) t,
    (u % 100 + 100 * floor(100 * pow(hash(u, step) % 1000 / 1000, 2)))::INT AS i
FROM range({USERS}) a(u), range(20) b(step)"""
TITLES = {
    "plain": "Without --live",
    "recent": "Without --live, with 20 items in `recent`",
    "empty": "--live, with an empty store",
    "small": "--live, with 20 events of the user",
    "large": "The same, among 10,000,000 other rows",
}
ASKING = [{"user": user} for user in range(0, USERS, 10)]


def fill(path: Path, other_rows: int) -> None:
    """Each asking user's events lie spread among the others', of which nine in ten are events."""
    LiveStore(str(path)).check()
    asking_rows = len(ASKING) * LIVE_EVENTS
    events = asking_rows + other_rows * 9 // 10
    gap = events // asking_rows
    is_asking = f"n % {gap} = 0 AND n / {gap} < {asking_rows}"
    numbers = "WITH RECURSIVE t(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM t WHERE n + 1 < {})"
    now = wall_clock()
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("PRAGMA cache_size = -1000000")
        store.execute(f"""{numbers.format(events)}
        INSERT INTO {EVENTS} (user_id, item_id, time, arrived, user_is_integer, item_is_integer)
        SELECT iif({is_asking}, n / {gap} % {len(ASKING)} * 10, {USERS} + n * 7919 % 500000),
            abs(random()) % {ITEMS}, {now} + n, {now} + n, 1, 1 FROM t""")
        if other_rows:
            store.execute(f"""{numbers.format(other_rows // 10)}
            INSERT INTO {LISTS} (request_id, time, user_id, model, version, items, scores,
                user_is_integer, item_is_integer, treatment_failed)
            SELECT printf('%032d', n), {now}, n * 7919 % 500000, 'als', 1, '["1"]', '[0.5]', 1, 1, 0
            FROM t""")


def medians_in_turn(arms: dict[str, tuple[int, list[dict]]], path: str) -> dict[str, float]:
    """The arms take turns, so that a slow spell of the machine hits them all."""
    times: dict[str, list[float]] = {name: [] for name in arms}
    for round_number in range(ROUNDS + 1):
        for name, (port, bodies) in arms.items():
            taken = uvloop.run(latencies(port, path, bodies[round_number * 200 :] + bodies, 1, 0.7))
            times[name] += taken if round_number else []
    return {name: float(np.median(each)) * 1000 for name, each in times.items()}


def live_lists(folder: Path) -> list[str]:
    columns = "COLUMN u FOR user COLUMN i FOR item COLUMN t FOR time"
    trainings = [
        f"FROM sales TO TRAIN {model} {columns} INTO {name}" for name, model in MODELS.items()
    ]
    measured([*SQLREC, "-e", ";".join([SHOP, *trainings])], folder)
    fill(folder / "small.sqlite", 0)
    fill(folder / "large.sqlite", LARGE_ROWS)
    os.sync()
    flags = {
        "plain": [],
        "empty": ["--live", "--no-trends", "--live-store", "empty.sqlite"],
        "small": ["--live", "--no-trends", "--live-store", "small.sqlite"],
        "large": ["--live", "--no-trends", "--live-store", "large.sqlite"],
    }
    recent = np.random.default_rng(0).integers(ITEMS, size=(len(ASKING), LIVE_EVENTS)).tolist()
    with_recent = [body | {"recent": items} for body, items in zip(ASKING, recent, strict=True)]
    medians = {}
    with ExitStack() as servers:
        arms = {
            name: (
                servers.enter_context(running([*SQLREC, "serve", *each, "--port"], folder)),
                ASKING,
            )
            for name, each in flags.items()
        }
        arms["recent"] = arms["plain"][0], with_recent
        for name, model in MODELS.items():
            medians[model.split()[0]] = medians_in_turn(arms, f"/v1/models/{name}:recommend")
    lines = [f"| Median, ms | {' | '.join(medians)} |", "|---|--:|--:|"]
    for arm, title in TITLES.items():
        cells = [f"{ms[arm]:.2f} ({ms[arm] / ms['plain']:.2f}x)" for ms in medians.values()]
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return lines


def live_events(folder: Path) -> list[str]:
    rows = duckdb.sql(query(50_000, 0, 0, 1_000_000))
    rows.write_parquet(str(folder / "clicks.parquet"))
    few = rows.select("* EXCLUDE (p, clicked)").limit(1000).to_arrow_table().to_pylist()
    measured([*SQLREC, "-e", f"CREATE TABLE clicks AS FROM 'clicks.parquet'; {TRAIN}"], folder)
    events = [{"events": [{"user": n * 7919 % USERS, "item": n % ITEMS}]} for n in range(USERS)]
    with running([*SQLREC, "serve", "m", "--live", "--port"], folder) as port:
        ((predicted, _),) = measure(
            "One row", port, "/v1/models/m:predict", [{"instances": [r]} for r in few], (16,)
        )
        _, (taken, _) = measure("One event", port, "/v1/events", events)
    return [f"Events a second, against one-row predictions: {taken / predicted:.2f}x"]


def live(folder: Path) -> str:
    return "\n".join([*live_events(folder), "", *live_lists(folder)])


if __name__ == "__main__":
    print(f"On {machine()}\n\n{HEADING}")
    with tempfile.TemporaryDirectory() as temporary:
        print("", live(Path(temporary)), sep="\n")
