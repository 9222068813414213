"""Recommender on public logs, beside plain SQL, the other models and two peers: make bench-recommend.

SQLREC_TEST_DATA names a folder with the logs of logs.py.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import duckdb

import plain_sql
from logs import LOGS, Log
from measuring import SQLREC, machine, measured

PEERS = Path(__file__).parent / "peers"
MODELS = [
    "Popular",
    "ItemKNN",
    "EASE",
    "ALS",
    "GraphFilter",
    "ChebyCF",
    "NextItem",
    "SASRec",
    "TwoTower",
]
IMPLICIT = ["als", "bpr", "knn"]
IN_A_MINUTE = "Recommender WITH train.seconds = 60"
# The logs of academic tests, on which each model is measured alone too
OF_ALL_MODELS = ("beauty-attributes", "gowalla", "movielens")


def sql(statement: str, folder: Path) -> tuple[list[dict], float, float]:
    output, seconds, peak, _ = measured([*SQLREC, "-e", statement], folder)
    return json.loads(output) if output.startswith("[") else [], seconds, peak


def show(name: str, first: float, second: float, *costs: float) -> None:
    cells = [f"{each:,.0f}" for each in costs] or ["", ""]
    print(f"| {name} | {first:.4f} | {second:.4f} | {' | '.join(cells)} |", flush=True)


def usual_models(name: str) -> list[str]:
    log = LOGS[name]
    if name == "generated":
        return ["sql", "Recommender"]
    models = ["sql", "rectools", "Recommender"]
    if name in OF_ALL_MODELS:
        needs_time = () if "FOR time" in log.columns else ("NextItem", "SASRec")
        return [*models, *(m for m in MODELS if m not in needs_time), *log.tuned, *IMPLICIT]
    if name == "retail-november":
        models.append("refresh")
    return [*models, IN_A_MINUTE] if name.startswith(("retail", "ta")) else models


def train_and_test(model: str, log: Log, folder: Path) -> None:
    joint = ", " if " WITH " in model else " WITH "
    with_options = model + joint + ", ".join(log.options) if log.options else model
    statement = f"FROM train TO TRAIN {with_options} {log.columns} INTO m"
    (trained,), seconds, peak = sql(statement, folder)
    # A TwoTower has its own vector of each user, which given events would replace.
    clause = "EXCEPT" if model == "TwoTower" else "GIVEN"
    metrics = f"validation.metrics = '{', '.join(log.metrics)}'"
    (row,), _, _ = sql(f"FROM test TO EVALUATE m {clause} (FROM given) WITH {metrics}", folder)
    show(model, *(row[each] for each in log.metrics), seconds, peak)
    if log.has_clock and model == "Recommender":
        show("Its validation, a week before", *(trained[each] for each in log.metrics))


def refresh(log: Log, folder: Path) -> None:
    """Brings one more week into the last model, and tests both on the week after that."""
    end = "(SELECT min(t)::DATE FROM e WHERE t > (SELECT max(t) FROM train))"
    _, seconds, peak = sql(
        f"FROM e WHERE t < {end} + 7 TO TRAIN Recommender USING m INTO r", folder
    )
    later = f"FROM e SEMI JOIN train USING (u) WHERE t >= {end} + 7 AND t < {end} + 14"
    metrics = f"validation.metrics = '{', '.join(log.metrics)}'"
    (stale, fresh), _, _ = sql(f"{later} TO EVALUATE m, r WITH {metrics}", folder)
    show("A week later, not refreshed", *(stale[each] for each in log.metrics))
    show("A week later, refreshed", *(fresh[each] for each in log.metrics), seconds, peak)


def peer(title: str, command: list[str], folder: Path) -> None:
    output, _, peak, _ = measured(command, folder)
    result = json.loads(output)
    show(f"{title} {result['name']}", *result["metrics"], result["seconds"], peak)


def one_log(name: str, models: list[str] | None, rectools_python: str, folder: Path) -> None:
    log = LOGS[name]
    sql(log.tables.format(os.environ["SQLREC_TEST_DATA"]), folder)
    print(f"\n| {name} | {' | '.join(log.metrics)} | Seconds | Peak MiB |\n|---|--:|--:|--:|--:|")
    for model in models or usual_models(name):
        if model == "sql":
            with duckdb.connect(folder / ".sqlrec/data.duckdb") as database:
                for rule, query in plain_sql.rules(log).items():
                    show(f"SQL: {rule}", *plain_sql.measure(database, query, "FROM test", log))
        elif model == "rectools":
            peer("RecTools:", [rectools_python, str(PEERS / "rectools_lists.py"), name], folder)
        elif model in IMPLICIT:
            script = str(PEERS / "implicit_lists.py")
            peer("implicit's", [sys.executable, script, model, *log.metrics], folder)
        elif model == "refresh":
            refresh(log, folder)
        else:
            train_and_test(model, log, folder)
    for model, *values in log.published:
        show(f"{model}, published", *values)


def new_items(folder: Path) -> None:
    """A tenth of Beauty's items is withheld, and then ranked among themselves by their columns alone."""
    log = LOGS["beauty-titles"]
    sql(log.tables.format(os.environ["SQLREC_TEST_DATA"]), folder)
    known = "FROM e WHERE hash(i) % 10 > 0"
    sql(f"{known} TO TRAIN Recommender WITH train.seconds = 60 {log.columns} INTO m", folder)
    new = "FROM e WHERE hash(i) % 10 = 0"
    (row,), _, _ = sql(
        f"{new} TO EVALUATE m FROM (SELECT DISTINCT i, attributes, title {new})", folder
    )
    with duckdb.connect(folder / ".sqlrec/data.duckdb") as database:
        ((count,),) = database.sql(f"SELECT count(DISTINCT i) {new}").fetchall()
    print(
        f"\nRecall@10 among {count:,} new items: {row['recall@10']:.4f}, "
        f"{row['recall@10'] * count / 10:.1f}x chance"
    )


def main(sets: list[str], models: list[str] | None, rectools_python: str) -> None:
    print(f"On {machine()}")
    for name in sets:
        with tempfile.TemporaryDirectory() as folder:
            if name == "new":
                new_items(Path(folder))
            else:
                one_log(name, models, rectools_python, Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=[*LOGS, "new"], default=[*LOGS, "new"])
    parser.add_argument(
        "--models",
        nargs="+",
        help="Each with any WITH clause, or sql, rectools, refresh, or implicit's als, bpr or knn",
    )
    parser.add_argument(
        "--rectools-python", type=os.path.abspath, default="build/rectools/bin/python"
    )
    main(**vars(parser.parse_args()))
