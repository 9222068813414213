"""Predictions, lists and live events through `sqlrec serve`: make bench-serve.

The clients run on the same cores. SQLREC_TEST_DATA names a folder with movielens/.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import duckdb

from http_load import HEADING, measure, running
from live import live
from make_clicks import query
from measuring import SQLREC, machine, measured
from scoring import TRAIN

TWO_STAGES = r"""
CREATE TABLE likes AS FROM '{{data}}/ratings.csv' WHERE rating >= 4
QUALIFY percent_rank() OVER (PARTITION BY userId ORDER BY timestamp, movieId) <= 0.8;
CREATE TABLE films AS SELECT *, try_cast(regexp_extract(title, '\((\d{4})\)\s*$', 1) AS INT) AS year
FROM '{{data}}/movies.csv';
CREATE TABLE viewers AS SELECT userId, 1970 + max(timestamp) / 31557600 AS last_seen FROM likes GROUP BY 1;
FROM likes TO TRAIN TwoTower COLUMN userId FOR user COLUMN movieId FOR item COLUMN timestamp FOR time
INTO retriever;
FROM likes JOIN viewers USING (userId) JOIN films USING (movieId)
TO TRAIN DeepFM WITH train.negatives = 20, train.negatives_from = retriever
COLUMN last_seen FOR user COLUMN movieId, genres, year FOR item COLUMN timestamp FOR time INTO ranker"""


def one_row(folder: Path) -> None:
    folder.mkdir()
    rows = duckdb.sql(query(200_000, 0, 0, 1_000_000))
    rows.write_parquet(str(folder / "clicks.parquet"))
    few = rows.select("* EXCLUDE (p, clicked)").limit(1000).to_arrow_table().to_pylist()
    measured([*SQLREC, "-e", f"CREATE TABLE clicks AS FROM 'clicks.parquet'; {TRAIN}"], folder)
    with running([*SQLREC, "serve", "m", "--port"], folder) as port:
        measure("One row", port, "/v1/models/m:predict", [{"instances": [row]} for row in few])


def lists(folder: Path) -> str:
    data = f"data={os.environ['SQLREC_TEST_DATA']}/movielens"
    measured([*SQLREC, "-e", TWO_STAGES, "--var", data], folder)
    candidates = """CREATE TABLE t AS FROM viewers LIMIT 20; FROM t TO RECOMMEND 200 FROM (FROM films)
    USING retriever INTO c;
    SELECT last_seen, movieId, genres, year, score retrieval_score, rank retrieval_rank FROM c"""
    rows = json.loads(measured([*SQLREC, "-e", candidates], folder).output.splitlines()[-1])
    batches = [{"instances": rows[start : start + 200]} for start in range(0, len(rows), 200)]
    users = [{"user": user} for user in range(1, 600)]
    tables = ["--items", "FROM films", "--users", "FROM viewers"]
    with running([*SQLREC, "serve", *tables, "--port"], folder) as port:
        first = measure("A list of 10", port, "/v1/models/retriever:recommend", users)
        both = measure(
            "Two stages",
            port,
            "/v1/models/retriever:recommend",
            [each | {"then": "ranker"} for each in users],
        )
        ranker = measure("The ranker on 200 rows", port, "/v1/models/ranker:predict", batches, (1,))
    ratio = both[0][1] / (first[0][1] + ranker[0][1])
    return f"Two stages take {ratio:.2f}x a list plus the ranker on 200 rows"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"On {machine()}\n\n{HEADING}")
    with tempfile.TemporaryDirectory() as temporary:
        one_row(Path(temporary, "one_row"))
        print("", lists(Path(temporary)), live(Path(temporary)), sep="\n")
