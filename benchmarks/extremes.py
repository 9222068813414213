"""The very small, the very wide and the very long."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

import sqlrec
from make_clicks import query
from measuring import SQLREC, machine, measured, output_of
from sqlrec.launch.worker import GLIBC_TUNABLES
from sqlrec_runtime.features.encoded import Tally
from sqlrec_runtime.spec.events import Progress, Update
from training import PEERS

COLUMNS, BOUNDARIES, DIM, BATCH = 1000, 100, 8, 256


def median_seconds(work: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def clicks(folder: Path, rows: int, max_ids: int) -> None:
    duckdb.sql(query(rows, 0, 0, max_ids)).write_parquet(str(folder / "train.parquet"))


def small(folder: Path) -> None:
    script = """SELECT n % 40 AS user_id, 'i' || n % 9 AS item, sin(n) AS price, hash(n) % 4 <
        1 + n % 2 * 2 AS y
        FROM range(2000) t(n) TO TRAIN DeepFM LABEL y INTO m"""
    with sqlrec.connect(":memory:", folder, listener=lambda _: None) as session:
        session.sql(script)
        print(
            "| A second training in a session: 2,000 rows, no options | "
            f"{median_seconds(lambda: session.sql(script), 3):.1f} s |"
        )


def wide(folder: Path, deepctr: Path | None) -> None:
    values = np.random.default_rng(0).uniform(-1, 1, (COLUMNS, 10_000)).astype(np.float32)
    columns = {f"x{index}": pa.array(each) for index, each in enumerate(values)}
    started, first_steps = time.time(), []

    def note(update: Update) -> None:
        if isinstance(update, Progress) and update.step:
            first_steps.append(time.time() - started)

    with sqlrec.connect(":memory:", folder, listener=note) as session:
        session.register("wide", pa.table(columns | {"y": values[0] > values[1]}))
        session.sql(rf"""FROM wide TO TRAIN DeepFM WITH train.max_steps = 3, train.batch_size = {BATCH}
            COLUMN EMBEDDING(BUCKET("x\d+", {np.linspace(-1, 1, BOUNDARIES).tolist()}), {DIM})
            LABEL y INTO wide""")
    print(
        f"| 1,000 BUCKET columns: from a new session to the first step | {first_steps[0]:.1f} s |"
    )

    model = sqlrec.load_model("wide", folder)._scorer
    batch = {name: array.slice(0, BATCH) for name, array in columns.items()}

    def forward() -> None:
        model.inputs(model.encoder.encode(batch, Tally()))

    ours = median_seconds(forward, 40)
    print(f"| The same: 256 raw rows to their embeddings | {1000 * ours:.1f} ms |")
    if deepctr is not None:
        command = [
            str(deepctr.absolute()),
            str(PEERS / "feature_columns.py"),
            *map(str, (COLUMNS, BOUNDARIES, DIM, BATCH)),
        ]
        theirs = float(output_of(command, folder))
        print(
            f"| The same through `tf.feature_column` | {1000 * theirs:.0f} ms ({theirs / ours:.1f}x) |"
        )


def long(folder: Path) -> None:
    script = r"""SELECT * EXCLUDE p FROM 'train.parquet' TO TRAIN DeepFM
        WITH train.epoch = 1, model.hidden_units = [64] COLUMN DENSE("I\d+") LABEL clicked INTO m"""
    runs = []
    for rows in (1_000_000, 10_000_000):
        clicks(folder, rows, 5000)
        runs.append(run := measured([*SQLREC, "-e", script], folder))
        ratios = (
            f" ({run.seconds / runs[0].seconds:.1f}x, {run.peak_mib / runs[0].peak_mib:.2f}x)"
            * (len(runs) > 1)
        )
        print(
            f"| One epoch of {json.loads(run.output)[0]['rows']:,} rows | {run.seconds:.0f} s, "
            f"{run.peak_mib:,.0f} MiB{ratios} |"
        )


def main() -> None:
    if "GLIBC_TUNABLES" not in os.environ:  # As in a worker. The peer gets them too.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": GLIBC_TUNABLES})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deepctr-python", type=Path)
    parser.add_argument("parts", nargs="*", default=["small", "wide", "long"])
    args = parser.parse_args()
    print(f"On {machine()}\n\n| Measure | Result |\n|---|--:|")
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "small": small,
            "wide": lambda folder: wide(folder, args.deepctr_python),
            "long": long,
        }
        for part in args.parts:
            parts[part](Path(name))


if __name__ == "__main__":
    main()
