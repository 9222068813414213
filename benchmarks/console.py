"""How quickly the console's summaries come from 10,000,000 rows, and what they cost a list."""

import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import uvloop

from http_load import latencies, running
from live import ASKING, ITEMS, SHOP
from measuring import SQLREC, machine, measured
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import DAY, wall_clock
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.store import open_store

ROWS = 5_000_000  # Of lists, and as many of events
DAYS = 29
EXPERIMENT_DAYS = 7
VISITORS = 500_000
ROUNDS = 6
SECONDS = 2
TRAIN = "FROM sales TO TRAIN ALS COLUMN u FOR user COLUMN i FOR item INTO als"
SUMMARIES = {
    "The overview of 24 hours": ("traffic", {"name": "day", "utc_offset_minutes": 0}),
    "Of 7 days": ("traffic", {"name": "week", "utc_offset_minutes": 0}),
    "Of 30 days": ("traffic", {"name": "month", "utc_offset_minutes": 0}),
    "An experiment of 7 days": ("experiment", {"name": "spring"}),
}
# Two of the overview's figures, as one would ask the store itself
PLAIN_SQL = f"""SELECT
    (SELECT count(*) FROM {LISTS} WHERE time >= :since
        AND request_id IN (SELECT request_id FROM {EVENTS})),
    (SELECT count(DISTINCT value) FROM {LISTS}, json_each(items) WHERE time >= :since)"""


def fill(folder: Path) -> Path:
    """Lists of ten items, evenly spread. Every other one leads to two events."""
    path = folder / "live.sqlite"
    LiveStore(str(path)).check()
    start = wall_clock() - DAYS * DAY
    started = wall_clock() - EXPERIMENT_DAYS * DAY
    gap = DAYS * DAY // ROWS
    numbers = (
        f"WITH RECURSIVE t(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM t WHERE n + 1 < {ROWS})"
    )
    items = ", ".join([f"'' || abs(random()) % (1 + abs(random()) % {ITEMS})"] * 10)
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("PRAGMA cache_size = -1500000")
        store.execute(f"""{numbers}
        INSERT INTO {LISTS} (request_id, time, user_id, is_guest, model, version, items, scores,
            user_is_integer, item_is_integer, treatment_failed, experiment, arm)
        SELECT printf('%032d', n), time, 100000 + n * 7919 % {VISITORS}, n % 6 = 0, 'als', 1,
            json_array({items}), '[0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5,0.5]', 1, 1, 0,
            iif(time >= {started}, 'spring', NULL),
            iif(time >= {started}, iif(n * 7919 % {VISITORS} % 4 < 2, 'control', 'treatment'), NULL)
        FROM (SELECT n, {start} + n * {gap} AS time FROM t)""")
        store.execute(f"""{numbers}
        INSERT INTO {EVENTS} (user_id, item_id, kind, time, arrived, request_id, user_is_integer,
            item_is_integer)
        SELECT 100000 + (n - n % 2) * 7919 % {VISITORS}, abs(random()) % {ITEMS},
            iif(abs(random()) % 9, 'view', 'purchase'), {start} + n * {gap} + 1,
            {start} + n * {gap} + 1, printf('%032d', n - n % 2), 1, 1 FROM t""")
    experiment = Experiment(
        name="spring",
        control="als@prod",
        first_version=1,
        treatment="als@1",
        ranker=None,
        options={},
        method="split",
        share=0.5,
        kinds={},
        started=started,
    )
    open_store(str(folder / ".sqlrec/models")).experiments().start(experiment)
    return path


def seconds_until(port: int, route: str, body: dict, is_ready: Callable[[dict], bool]) -> float:
    started = time.perf_counter()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/console/", trust_env=False) as http:
        while not is_ready(answer := http.post(route, json=body).json()["answer"]):
            assert answer["error"] is None, answer
            time.sleep(0.1)
    return time.perf_counter() - started


def is_shown(answer: dict) -> bool:
    return answer["summary"] is not None


def is_finished(answer: dict) -> bool:
    return is_shown(answer) and answer["progress"] is None


def summary_times(command: list, folder: Path) -> None:
    """Once the server has copied the store, and for a server that has just started."""
    print("| Summary | First after a start, s | Later, s | With all looks, s |\n|---|--:|--:|--:|")
    firsts = {}
    for title, question in SUMMARIES.items():
        with running(command, folder) as port:
            httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, timeout=60)
            firsts[title] = seconds_until(port, *question, is_shown)
    with running(command, folder) as port:
        seconds_until(port, "traffic", {"name": "month", "utc_offset_minutes": 60}, is_finished)
        for title, question in SUMMARIES.items():
            later = seconds_until(port, *question, is_shown)
            whole = later + seconds_until(port, *question, is_finished)
            print(f"| {title} | {firsts[title]:.1f} | {later:.1f} | {whole:.1f} |", flush=True)


def list_times(command: list, folder: Path) -> None:
    """Each round has a new server, whose first summary copies the whole store meanwhile."""
    times: dict[tuple[int, str], list[float]] = {}

    def measure(port: int, state: str) -> None:
        for clients in (1, 16):
            taken = uvloop.run(
                latencies(port, "/v1/models/als:recommend", ASKING, clients, SECONDS)
            )
            times.setdefault((clients, state), []).extend(taken)

    for _ in range(ROUNDS):
        with running(command, folder) as port:
            uvloop.run(latencies(port, "/v1/models/als:recommend", ASKING, 1, SECONDS))
            measure(port, "Nothing")
            with subprocess.Popen(
                ["chrt", "--idle", "0", sys.executable, "-c", "while 1: 0"]
            ) as loop:
                measure(port, "An empty loop, at the lowest priority")
                loop.terminate()
            seconds_until(port, *SUMMARIES["Of 30 days"], lambda answer: answer["progress"] > 0)
            measure(port, "The first summary of 30 days")
    print(
        "\n| Beside the lists | Clients | A second | Median, ms | 99th, ms |\n|---|--:|--:|--:|--:|"
    )
    for (clients, state), taken in sorted(times.items(), key=lambda each: each[0][0]):
        median, worst = np.percentile(taken, [50, 99]) * 1000
        rate = len(taken) / SECONDS / ROUNDS
        print(f"| {state} | {clients} | {rate:,.0f} | {median:.2f} | {worst:.2f} |")


def plain_times(path: Path) -> None:
    with closing(sqlite3.connect(path)) as store:
        for days in (1, 30):
            started = time.perf_counter()
            store.execute(PLAIN_SQL, {"since": wall_clock() - days * DAY}).fetchall()
            seconds = time.perf_counter() - started
            print(
                f"\nTwo of the figures for {days} d, by SQLite itself: {seconds:.1f} s",
                flush=True,
            )


def main() -> None:
    print(machine(), "\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measured([*SQLREC, "-e", f"{SHOP}; {TRAIN}; ALTER MODEL als SET ALIAS prod"], folder)
        path = fill(folder)
        command = [*SQLREC, "serve", "--live", "--live-store", path, "--port"]
        summary_times(command, folder)
        plain_times(path)
        list_times(command, folder)


if __name__ == "__main__":
    main()
