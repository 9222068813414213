"""One epoch of the `clicks` workload, from process start to a saved model, beside DeepCTR.

Timings drift between runs and machines, so only ratios within one run mean anything.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
from sklearn.metrics import roc_auc_score

from make_clicks import CARDINALITY, query
from measuring import machine, output_of

HERE = Path(__file__).parent
TRAIN = """SELECT * EXCLUDE p FROM 'train.parquet' TO TRAIN DeepFM
WITH model.hidden_units = [400, 400, 400], train.batch_size = 2048, train.epoch = 1
{columns} LABEL clicked INTO clicks"""
# The same network as the peer's: 26 embeddings of 16, and 13 plain numbers
SAME_COLUMNS = r'COLUMN EMBEDDING("C\d+", 16), DENSE("I\d+")'


class Run(NamedTuple):
    seconds: float
    auc: float


def run_sqlrec(folder: Path, columns: str) -> Run:
    command = [sys.executable, "-m", "sqlrec", "--format", "json", "-e"]
    started = time.time()
    output_of([*command, TRAIN.format(columns=columns)], folder)
    seconds = time.time() - started
    measured = output_of(
        [*command, "FROM 'test.parquet' TO EVALUATE clicks; DROP MODEL clicks"], folder
    )
    return Run(seconds, json.loads(measured)[0]["auc"])


def run_deepctr(folder: Path, python: Path, labels: np.ndarray) -> Run:
    script = str(HERE.absolute() / "peers/deepctr_clicks.py")
    started = time.time()
    printed = output_of([str(python), script, "train.parquet", "test.parquet", "."], folder)
    saved_at = json.loads(printed.splitlines()[-1])["saved_at"]
    return Run(saved_at - started, roc_auc_score(labels, np.load(folder / "deepctr.npy")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deepctr-python", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, rows, first in [("train", args.rows, 0), ("test", args.rows // 5, args.rows)]:
            duckdb.sql(query(rows, 0, first, max(CARDINALITY))).write_parquet(
                f"{name}/{file}.parquet"
            )
        test = duckdb.read_parquet(f"{name}/test.parquet").select("clicked, p").fetchnumpy()
        trainers = {
            "DeepCTR": lambda: run_deepctr(folder, args.deepctr_python.absolute(), test["clicked"]),
            "sqlrec, the same network": lambda: run_sqlrec(folder, SAME_COLUMNS),
            "sqlrec, derived columns": lambda: run_sqlrec(folder, ""),
        }
        runs: dict[str, list[Run]] = {trainer: [] for trainer in trainers}
        for _ in range(args.repeats):  # In turns, so that a slow spell hits them all.
            for trainer, run in trainers.items():
                runs[trainer].append(run())
                print(trainer, runs[trainer][-1], file=sys.stderr)

    print(f"{args.rows:,} rows on {machine()}; medians of {args.repeats}.")
    print(
        f"The true probabilities score an AUC of {roc_auc_score(test['clicked'], test['p']):.3f}.\n"
    )
    print("| Trainer | Seconds | Speed | Test AUC |\n|---|--:|--:|--:|")
    peer_seconds = statistics.median(run.seconds for run in runs["DeepCTR"])
    for trainer, results in runs.items():
        seconds, auc = map(statistics.median, zip(*results, strict=True))
        print(f"| {trainer} | {seconds:.1f} | {peer_seconds / seconds:.2f}x | {auc:.4f} |")


if __name__ == "__main__":
    main()
