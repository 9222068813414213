"""Every model with no WITH clause on the public data, and TO RECOMMEND against bare arithmetic."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import sqlrec
from measuring import SQLREC, machine, measured
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.spec.events import Progress, Update

MODELS = "LR FM WideDeep DeepFM DCNv2 xDeepFM AutoInt FinalMLP DLRM DIN MMoE xgboost.gbtree".split()  # noqa: SIM905
TABLES = """
CREATE TABLE films AS SELECT userId, movieId, string_split(genres, '|') AS genres, rating >= 4 AS liked,
    (userId * 7 + movieId * 13 + timestamp) % 10 = 0 AS is_test,
    list(movieId) FILTER (rating >= 4 AND NOT is_test) OVER (PARTITION BY userId ORDER BY timestamp, movieId
        ROWS BETWEEN 20 PRECEDING AND 1 PRECEDING) AS history
FROM '{{data}}/movielens/ratings.csv' JOIN '{{data}}/movielens/movies.csv' USING (movieId);
CREATE TABLE adult AS SELECT *, false AS is_test FROM '{{data}}/adult/train.csv'
UNION ALL SELECT *, true FROM '{{data}}/adult/test.csv'"""
USERS, ITEMS = 10_000, 100_000
TOP_10 = (
    f"SELECT range AS user_id FROM range({USERS}) TO RECOMMEND 10 FROM (SELECT range AS "
    f"item_id FROM range({ITEMS})) WITH recommend.repeat = true USING towers"
)


def accuracy(folder: Path) -> None:
    rates = []

    def note(update: Update) -> None:
        if isinstance(update, Progress) and update.phase == "Training":
            rates.append(update.rows_per_second)

    def cells(table: str, model: str, unused: str, clause: str) -> str:
        options = "WITH early_stopping_rounds = 10" * model.startswith("xgboost")
        query = f"SELECT * EXCLUDE ({unused}) FROM {table} WHERE"
        script = (
            f"{query} NOT is_test TO TRAIN {model} {options} {clause} INTO m; {query} "
            "is_test TO EVALUATE m"
        )
        return f"{session.sql(script).rows()[0]['auc']:.4f} | {rates[-1] / 1000:,.0f}"

    print("| Model | MovieLens AUC | k rows/s | Adult AUC | k rows/s |\n|---|--:|--:|--:|--:|")
    with sqlrec.connect(":memory:", folder, listener=note) as session:
        session.sql(TABLES, {"data": os.environ["SQLREC_TEST_DATA"]})
        for model in MODELS:
            if model == "DIN":
                history = "COLUMN EMBEDDING(SEQUENCE(history, 20, share = movieId), 16, mean)"
                films, adult = cells("films", model, "is_test", f"{history} LABEL liked"), " | "
            else:
                films = cells("films", model, "is_test, history", "LABEL liked")
                adult = cells("adult", model, "is_test", "LABEL income_gt_50k")
            print(f"| {model} | {films} | {adult} |", flush=True)


def top_k(folder: Path) -> None:
    with sqlrec.connect(":memory:", folder, listener=lambda _: None) as session:
        session.sql(f"""SELECT n % {USERS} AS user_id, n // 2 AS item_id FROM range({2 * ITEMS}) t(n)
            TO TRAIN TwoTower WITH train.max_steps = 20, model.index = exact
            COLUMN user_id FOR user COLUMN item_id FOR item INTO towers""")
        started = time.time()
        found = session.sql(TOP_10).df()
        seconds = time.time() - started
        users, items = (
            np.stack(
                session.sql(f"SHOW EMBEDDINGS towers COLUMN {name}")
                .df()
                .sort_values("id")["embedding"]
            )
            for name in ("user_id", "item_id")
        )
    backend.load()
    import tensorflow as tf

    started = time.time()
    best = [
        tf.math.top_k(tf.matmul(block, items, transpose_b=True), 10).values
        for block in np.array_split(users, 50)
    ]
    bare = time.time() - started
    error = np.abs(np.concatenate(best).ravel() - found["score"]).max()
    run = measured(
        [*SQLREC, "-d", ":memory:", "-m", str(folder), "-e", f"{TOP_10} INTO best"], folder
    )
    print(
        f"\nTop 10 for {json.loads(run.output)[0]['rows'] // 10:,} users of {ITEMS:,} items: "
        f"{seconds:.1f} s, bare {bare:.1f} s ({seconds / bare:.2f}x)"
    )
    print(
        f"Peak {run.peak_mib:,.0f} MiB. The scores differ from brute force by at most {error:.1g}."
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"On {machine()}\n")
    with tempfile.TemporaryDirectory() as name:
        accuracy(Path(name))
        top_k(Path(name))
