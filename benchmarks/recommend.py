"""Every model of events on three public sets, beside the implicit library: make bench-recommend.

SQLREC_TEST_DATA names a folder with beauty/, gowalla/ and movielens/.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb

from measuring import SQLREC, machine, measured


class Data(NamedTuple):
    tables: str  # Makes train, given and test, with u and i, and perhaps t and attributes a
    columns: str
    metrics: tuple[str, str]
    tuned: tuple[str, ...] = ()  # Models with options that were chosen on held-out training events
    published: tuple[tuple[str, float, float], ...] = ()


TIMED = "COLUMN u FOR user COLUMN i, a FOR item COLUMN t FOR time"
UNTIMED = "COLUMN u FOR user COLUMN i FOR item"
SETS = {
    "beauty": Data(
        """CREATE TABLE e AS SELECT user_id u, item_id i, position t, attributes a, from_end
        FROM '{0}/beauty/events.parquet' JOIN '{0}/beauty/items.parquet' USING (item_id);
        CREATE TABLE train AS FROM e WHERE from_end > 2; CREATE TABLE given AS FROM e WHERE from_end > 1;
        CREATE TABLE test AS FROM e WHERE from_end = 1""",
        TIMED,
        ("hr@10", "ndcg@10"),
        published=(("SASRec, sampled softmax", 0.0921, 0.0531), ("BSARec", 0.1008, 0.0611)),
    ),
    "gowalla": Data(
        """CREATE TABLE train AS SELECT user_id u, item_id i FROM '{0}/gowalla/train.parquet';
        CREATE TABLE given AS FROM train;
        CREATE TABLE test AS SELECT user_id u, item_id i FROM '{0}/gowalla/test.parquet'""",
        UNTIMED,
        ("recall@20", "ndcg@20"),
        (
            "ItemKNN WITH model.neighbors = 1000, model.asymmetry = 0.3, model.user_discount = 0.5",
            "EASE WITH model.l2 = 160, model.user_discount = 0.5",
        ),
        (("ItemKNN", 0.1570, 0.1214), ("EASE", 0.1765, 0.1467), ("BSPM", 0.1920, 0.1597)),
    ),
    "movielens": Data(
        """CREATE TABLE e AS SELECT userId u, movieId i, timestamp t, genres a,
        percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) > 0.8 AS held
        FROM '{0}/movielens/ratings.csv' JOIN '{0}/movielens/movies.csv' USING (movieId) WHERE rating >= 4;
        CREATE TABLE train AS FROM e WHERE NOT held; CREATE TABLE given AS FROM train;
        CREATE TABLE test AS FROM e WHERE held""",
        TIMED,
        ("recall@10", "ndcg@10"),
    ),
    # 500,000 users with 20 events each. Each walks within two of 1,000 topics, whose items are Zipfian.
    "generated": Data(
        """CREATE TABLE e AS SELECT u, t, (hash(u * 2 + hash(u * 31 + t // 4) % 2) % 1000 * 200
        + if(hash(u * 37 + t) % 4 = 0, hash(u * 41 + t) % 200, (hash(u) % 8 + t
        + floor(200 ** (hash(u * 43 + t) % 9999 / 9999))::INT) % 200))::INT AS i
        FROM range(500000) a(u), range(21) b(t);
        CREATE TABLE train AS FROM e WHERE t < 20; CREATE TABLE test AS FROM e WHERE t = 20 AND u < 5000;
        CREATE TABLE given AS FROM train WHERE u < 5000""",
        f"{UNTIMED} COLUMN t FOR time",
        ("hr@10", "ndcg@10"),
    ),
}
MODELS = [
    "Popular",
    "ItemKNN",
    "EASE",
    "ALS",
    "GraphFilter",
    "NextItem",
    "SASRec",
    "TwoTower",
    "Recommender",
]
PEERS = ["als", "bpr", "knn"]


def sql(statement: str, folder: Path) -> tuple[list[dict], float, float]:
    output, seconds, peak, _ = measured([*SQLREC, "-e", statement], folder)
    return json.loads(output) if output.startswith("[") else [], seconds, peak


def show(name: str, first: float, second: float, *costs: float) -> None:
    cells = [f"{each:,.0f}" for each in costs] or ["", ""]
    print(f"| {name} | {first:.4f} | {second:.4f} | {' | '.join(cells)} |", flush=True)


def one_set(name: str, models: list[str] | None, folder: Path) -> None:
    data = SETS[name]
    sql(data.tables.format(os.environ["SQLREC_TEST_DATA"]), folder)
    print(f"\n| {name} | {' | '.join(data.metrics)} | Seconds | Peak MiB |\n|---|--:|--:|--:|--:|")
    everything = (
        ["Popular", "Recommender"] if name == "generated" else [*MODELS, *data.tuned, *PEERS]
    )
    for model in models or everything:
        if model in PEERS:
            peer = [sys.executable, str(Path(__file__).parent / "peers/implicit_lists.py")]
            output, _, peak, _ = measured([*peer, model, *data.metrics], folder)
            found = json.loads(output)
            show(f"implicit's {found['name']}", *found["metrics"], found["seconds"], peak)
        elif "time" in data.columns or model not in ("NextItem", "SASRec"):
            _, seconds, peak = sql(f"FROM train TO TRAIN {model} {data.columns} INTO m", folder)
            # A TwoTower has its own vector of each user, which given events would replace.
            clause = "EXCEPT" if model == "TwoTower" else "GIVEN"
            metrics = f"validation.metrics = '{', '.join(data.metrics)}'"
            (row,), _, _ = sql(
                f"FROM test TO EVALUATE m {clause} (FROM given) WITH {metrics}", folder
            )
            show(model, *(row[each] for each in data.metrics), seconds, peak)
    for model, *values in data.published:
        show(f"{model}, published", *values)


def new_items(folder: Path) -> None:
    """A tenth of Beauty's items is withheld, and then ranked among themselves by attributes alone."""
    sql(SETS["beauty"].tables.format(os.environ["SQLREC_TEST_DATA"]), folder)
    sql(
        f"FROM e WHERE hash(i) % 10 > 0 TO TRAIN Recommender WITH train.seconds = 90 {TIMED} INTO m",
        folder,
    )
    new = "FROM e WHERE hash(i) % 10 = 0"
    (row,), _, _ = sql(f"{new} TO EVALUATE m FROM (SELECT DISTINCT i, a {new})", folder)
    with duckdb.connect(folder / ".sqlrec/data.duckdb") as database:
        ((count,),) = database.sql(f"SELECT count(DISTINCT i) {new}").fetchall()
    print(
        f"\nRecall@10 among {count:,} new items: {row['recall@10']:.4f}, "
        f"{row['recall@10'] * count / 10:.1f}x chance"
    )


def main(sets: list[str], models: list[str] | None) -> None:
    print(f"On {machine()}")
    for name in sets:
        with tempfile.TemporaryDirectory() as folder:
            if name == "new":
                new_items(Path(folder))
            else:
                one_set(name, models, Path(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "new"], default=[*SETS, "new"])
    parser.add_argument("--models", nargs="+", help="With any WITH clause, or als, bpr or knn")
    main(**vars(parser.parse_args()))
