"""Two scoring workers beside one, with one thread each: make bench-workers."""

import argparse
import json
import os
import tempfile
from pathlib import Path

import duckdb

from make_clicks import query
from measuring import SQLREC, machine, measured

MODELS = """
SELECT * FROM 'clicks' LIMIT 5000
TO TRAIN DeepFM WITH train.epoch = 1, model.hidden_units = [1024, 512, 256] LABEL clicked INTO ctr;
SELECT n % 20000 AS user_id, hash(n) % 5000 AS item_id FROM range(200000) t(n)
TO TRAIN ALS WITH model.iterations = 1 COLUMN user_id FOR user COLUMN item_id FOR item INTO few;
SELECT n % 20000 AS user_id, hash(n) % 50000 AS item_id FROM range(200000) t(n)
TO TRAIN ALS WITH model.iterations = 1 COLUMN user_id FOR user COLUMN item_id FOR item INTO many"""
STATEMENTS = {
    "TO PREDICT, DeepFM": "FROM 'clicks' TO PREDICT t.p WITH predict.num_workers = {workers} USING ctr",
    "TO RECOMMEND, ALS, 50,000 items": """SELECT n % 20000 AS user_id, n FROM range({users} // 4) t(n)
        TO RECOMMEND 10 WITH predict.num_workers = {workers} USING many INTO t""",
    "TO RECOMMEND, ALS, 5,000 items": """SELECT n % 20000 AS user_id, n FROM range({users}) t(n)
        TO RECOMMEND 10 WITH predict.num_workers = {workers} USING few INTO t""",
}
DIGEST = "SELECT count(*), sum(hash(t))::VARCHAR FROM t"


def main(rows: int, users: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, parts = Path(temporary), 16
        (folder / "clicks").mkdir()
        for part in range(parts):
            clicks = query(rows // parts, 0, part * rows // parts, 10_000)
            file = folder / f"clicks/{part:02}.parquet"
            duckdb.sql(f"SELECT * EXCLUDE p FROM ({clicks})").write_parquet(str(file))
        measured([*SQLREC, "-e", MODELS], folder)
        os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        print(f"{rows:,} rows and {users:,} users on {machine()}; the best of {rounds}\n")
        print("| From process start to a written table | 1 worker | 2 workers | Ratio | Rows |")
        print("|---|--:|--:|--:|---|")
        for name, statement in STATEMENTS.items():
            seconds, digests = {1: [], 2: []}, set()
            for workers in [1, 2] * rounds:
                script = statement.format(workers=workers, users=users)
                seconds[workers].append(measured([*SQLREC, "-e", script], folder).seconds)
                digest = measured([*SQLREC, "-e", f"{DIGEST}; DROP TABLE t"], folder).output
                digests.add(str(json.loads(digest)))
            one, two = map(min, seconds.values())
            same = "The same" if len(digests) == 1 else "DIFFERENT"
            print(f"| {name} | {one:.1f} s | {two:.1f} s | {one / two:.2f} | {same} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=800_000)
    parser.add_argument("--users", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=1)
    main(**vars(parser.parse_args()))
