"""The speed of TO COMPARE, and how many fewer users interleaving needs than a split."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import uvloop

import shoppers
import sqlrec
from database_servers import postgres
from http_load import latencies, running
from measuring import SQLREC, machine
from sqlrec.database.base import Stage, Write

ROWS = 10_000_000
ROUNDS = 5
SHOPPERS = 20_000  # In each experiment
MOST_VISITS = (2, 40)  # Of one shopper
METHODS = ("split", "interleave")
# A million users, with ten rows each
VISITS = f"""SELECT n AS visit_id, hash(n) % 1000000 AS hashed, hashed::INT AS user_id,
    if(hash(user_id) % 2 = 0, 'control', 'treatment') AS arm, (hash(n, 1) % 50 = 0)::INT AS clicked,
    if(hash(n, 2) % 20 = 0, hash(n, 3) % 10000 / 100, 0) AS spend, hash(user_id, 4) % 1000 / 10 AS history
FROM range({ROWS}) t(n)"""
MEANS = "SELECT arm, count(*), avg(clicked), avg(spend)"
OF_USERS = (
    "SELECT arm, user_id, sum(clicked) AS clicked, sum(spend) AS spend FROM visits GROUP BY 1, 2"
)
COMPARE = "SELECT * FROM visits TO COMPARE arm WITH compare.metrics = [clicked, spend]"
# Each with the GROUP BY that gives the same means
WORKLOADS = {
    "Two metrics": (COMPARE, f"{MEANS} FROM visits GROUP BY arm"),
    "With `compare.before`": (
        f"{COMPARE}, compare.before = history",
        f"{MEANS}, avg(history) FROM visits GROUP BY arm",
    ),
    "With a unit for each row": (
        f"{COMPARE}, compare.unit = visit_id",
        f"{MEANS} FROM ({OF_USERS.replace('user_id', 'visit_id')}) AS units GROUP BY arm",
    ),
    "With `compare.unit`": (
        f"{COMPARE}, compare.unit = user_id",
        f"{MEANS} FROM ({OF_USERS}) AS users GROUP BY arm",
    ),
}
IDS = "COLUMN u FOR user COLUMN i, genre FOR item"


def in_turn(session: sqlrec.Session, statements: tuple[str, ...], rounds: int) -> list[float]:
    """The median seconds of each. They take turns, so that a slow spell hits them all."""
    seconds: list[list[float]] = [[] for _ in statements]
    for _ in range(rounds):
        for statement, taken in zip(statements, seconds, strict=True):
            started = time.perf_counter()
            session.sql(statement)
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in seconds]


def speed(folder: Path) -> None:
    rows = folder / "visits.parquet"
    with sqlrec.connect(":memory:") as session:
        session.sql(f"COPY (SELECT * EXCLUDE hashed FROM ({VISITS})) TO '{rows}'")
    print("| Database | Statement | TO COMPARE, s | GROUP BY, s | Ratio |\n|---|---|--:|--:|--:|")
    with postgres() as server:
        addresses = {
            "DuckDB": str(folder / "shop.duckdb"),
            "PostgreSQL": f"{server}postgres",
            "SQLite": str(folder / "shop.sqlite"),
        }
        for database, address in addresses.items():
            with sqlrec.connect(address) as session:
                session.listener = lambda _: None
                session.database.write_table(("visits",), [Stage.of(rows)], Write())
                if database == "PostgreSQL":
                    session.sql("VACUUM ANALYZE visits")
                for title, pair in WORKLOADS.items():
                    ours, plain = in_turn(session, pair, ROUNDS if database == "DuckDB" else 1)
                    cells = f"{ours:.2f} | {plain:.2f} | {ours / plain:.1f}x"
                    print(f"| {database} | {title} | {cells} |", flush=True)
    print()


def users_needed(result: sqlrec.Result) -> tuple[float, float]:
    """For one look at 95% to find the measured difference four times in five, and its z-score."""
    row = result.rows()[1]
    z_score = 1.96 * row["difference"] / (row["high"] - row["difference"])
    return SHOPPERS * (2.8 / z_score) ** 2, z_score


def efficiency(folder: Path) -> None:
    """The control knows the shoppers' tastes from a noisier log than the treatment's."""
    plans = [(most_visits, method) for most_visits in MOST_VISITS for method in METHODS]
    os.environ["SQLREC_HOME"] = str(folder / "home")
    with sqlrec.connect(":memory:") as session:
        session.listener = lambda _: None
        for model, off_taste in (("clean", 30), ("noisy", 55)):
            session.sql(shoppers.sales(model, len(plans) * SHOPPERS, off_taste))
            session.sql(f"FROM {model} TO TRAIN ItemKNN {IDS} INTO {model}")
        for most_visits, method in plans:
            name = f"{method}_{most_visits}"
            session.sql(f"""ALTER MODEL noisy SET ALIAS {name};
                START EXPERIMENT {name} ON noisy@{name} USING clean WITH experiment.method = {method}""")
        with (
            running([*SQLREC, "serve", "--live", "--workers", "2", "--port"], folder) as port,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
        ):
            for number, (most_visits, method) in enumerate(plans):
                users = range(number * SHOPPERS, (number + 1) * SHOPPERS)
                shoppers.shop(http, f"noisy@{method}_{most_visits}", users, most_visits=most_visits)
            time.sleep(1)  # For the last lists to be logged
            print_needs(session)
            list_times(port)


def print_needs(session: sqlrec.Session) -> None:
    print("| Most visits | Lift in clicks | Users for a split | For interleaving | Ratio |")
    print("|--:|--:|--:|--:|--:|")
    for most_visits in MOST_VISITS:
        split, merged = (
            session.sql(f"SHOW EXPERIMENT {method}_{most_visits} WITH compare.final = true")
            for method in METHODS
        )
        needs = [users_needed(split), users_needed(merged)]
        cells = " | ".join(f"{count:,.0f} (z = {z_score:.1f})" for count, z_score in needs)
        lift = split.rows()[1]["lift"]
        print(f"| {most_visits} | {lift:+.1%} | {cells} | {needs[0][0] / needs[1][0]:.1f}x |")


def list_times(port: int) -> None:
    paths = {
        "No experiment": "noisy",
        "A split": "noisy@split_2",
        "Interleaved": "noisy@interleave_2",
    }
    bodies = [{"user": user} for user in range(2000)]
    times: dict[str, list[float]] = {title: [] for title in paths}
    for _ in range(ROUNDS):
        for title, model in paths.items():
            times[title] += uvloop.run(
                latencies(port, f"/v1/models/{model}:recommend", bodies, 1, 1)
            )
    medians = {title: statistics.median(each) for title, each in times.items()}
    print()
    for title, median in medians.items():
        print(f"{title}: {median * 1000:.2f} ms a list ({median / medians['No experiment']:.2f}x)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "efficiency"])
    only = parser.parse_args().only
    print(f"On {machine()}\n")
    with tempfile.TemporaryDirectory() as temporary:
        for part in (speed, efficiency):
            if only in (None, part.__name__):
                part(Path(temporary))
