"""Three DeepFM workloads beside DeepCTR, PyTorch and the limit that matrix products set.

Timings drift between runs and machines, so only ratios within one run mean anything.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
from sklearn.metrics import roc_auc_score

import sqlrec
from make_clicks import CARDINALITY, query
from measuring import SQLREC, machine, measured, output_of
from sqlrec.launch.worker import GLIBC_TUNABLES
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.spec.events import Event, Progress

PEERS = Path(__file__).parent.absolute() / "peers"
BATCH = 2048


class Workload(NamedTuple):
    buckets: list[int] | None
    dim: int
    units: list[int]
    steps: int  # For a rate
    deepctr_steps: int | None  # None is the whole epoch

    def statement(self, length: str) -> str:
        categories = [rf'EMBEDDING("C\d+", {self.dim})']
        if self.buckets:
            categories = [
                f"EMBEDDING(CATEGORY_HASH(C{i}, {n}), {self.dim})"
                for i, n in enumerate(self.buckets, 1)
            ]
        return rf"""SELECT * EXCLUDE p FROM 'train.parquet' TO TRAIN DeepFM
            WITH model.hidden_units = {self.units}, train.batch_size = {BATCH}, {length}
            COLUMN DENSE("I\d+"), {", ".join(categories)} LABEL clicked INTO m"""


WORKLOADS = {
    "clicks": Workload(None, 16, [400, 400, 400], 400, None),
    "deeprec": Workload([10_000] * 26, 64, [1024, 256, 32], 150, 40),
    "huge": Workload(CARDINALITY, 16, [400, 400, 400], 400, 8),
}


def peer(python: Path, script: str, workload: Workload, folder: Path) -> dict:
    facts = workload._asdict() | {"file": "train.parquet", "bfloat16": backend.has_fast_bfloat16()}
    # The tuned peer gets our worker's allocator settings too.
    tuned = ["env", f"GLIBC_TUNABLES={GLIBC_TUNABLES}"] if script.startswith("torch") else []
    command = [*tuned, str(python.absolute()), str(PEERS / script), json.dumps(facts)]
    printed = output_of(command, folder)
    return json.loads(printed.splitlines()[-1])


class EnoughSteps(Exception):
    pass


def our_rate(workload: Workload, folder: Path) -> float:
    """Over the later steps of a whole epoch's statement, as for the peers."""
    marks = []

    def note(event: Event) -> None:
        if isinstance(event, Progress) and event.step and event.step >= workload.steps // 4:
            marks.append((event.done, time.time()))
            if event.step >= workload.steps:
                raise EnoughSteps

    with sqlrec.connect(":memory:", folder / "rates", listener=note) as session:
        try:
            session.sql(
                workload.statement("train.epoch = 1").replace(
                    "train.parquet", str(folder / "train.parquet")
                )
            )
        except EnoughSteps:
            return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
    raise SystemExit("There are too few rows for a rate.")


def encode_for_torch(workload: Workload, folder: Path) -> None:
    rows = duckdb.read_parquet(str(folder / "train.parquet")).limit(200_000)
    # Without buckets: ids in a table of the vocabulary's size
    sizes = workload.buckets or [min(size, 90_000) for size in CARDINALITY]
    ids = (
        rows.project(", ".join(f"(hash(C{i}) % {n})::BIGINT" for i, n in enumerate(sizes, 1)))
        .df()
        .to_numpy()
    )
    numbers = rows.project(r"ln(1 + coalesce(COLUMNS('^I\d+$'), 0))::FLOAT").df().to_numpy()
    labels = rows.project("clicked::FLOAT").df().to_numpy()[:, 0]
    arrays = {"ids": ids + np.cumsum([0, *sizes[:-1]]), "numbers": numbers, "labels": labels}
    np.savez(
        folder / "encoded.npz",
        size=sum(sizes),
        **{k: np.ascontiguousarray(v) for k, v in arrays.items()},
    )


def matmul_rate() -> float:
    """The best FLOP/s of TensorFlow and NumPy, on a product large enough to suit them."""
    backend.load()
    import tensorflow as tf

    square, best = np.random.default_rng(0).random((2048, 2048), np.float32), np.inf
    tensor = tf.cast(square, tf.bfloat16 if backend.has_fast_bfloat16() else tf.float32)
    for multiply in [lambda: square @ square] * 6 + [lambda: tf.matmul(tensor, tensor)] * 6:
        started = time.time()
        multiply()
        best = min(best, time.time() - started)
    return 2 * 2048**3 / best


def end_to_end(folder: Path) -> tuple[float, float, float]:
    """Seconds to a saved model, its test AUC, and seconds to score the training rows into a table."""
    seconds = measured(
        [*SQLREC, "-e", WORKLOADS["clicks"].statement("train.epoch = 1")], folder
    ).seconds
    with sqlrec.connect(
        folder / "scores.duckdb", folder / ".sqlrec/models", listener=lambda _: None
    ) as session:
        auc = session.sql(f"FROM '{folder}/test.parquet' TO EVALUATE m").rows()[0]["auc"]
        started = time.time()
        session.sql(f"SELECT * EXCLUDE p FROM '{folder}/train.parquet' TO PREDICT scores.p USING m")
        return seconds, auc, time.time() - started


def one_round(folder: Path, deepctr: Path, torch: Path) -> dict[str, float]:
    found = dict(zip(("seconds", "auc", "predict"), end_to_end(folder), strict=True))
    rates = [matmul_rate()]
    for name, workload in WORKLOADS.items():
        started, theirs = time.time(), peer(deepctr, "deepctr_deepfm.py", workload, folder)
        if name == "clicks":
            labels = (
                duckdb.read_parquet(str(folder / "test.parquet")).select("clicked").df()["clicked"]
            )
            found["deepctr auc"] = roc_auc_score(labels, np.load(folder / "deepctr.npy"))
            found |= {
                "deepctr seconds": theirs["saved_at"] - started,
                "deepctr predict": theirs["predict_seconds"],
            }
        encode_for_torch(workload, folder)
        found |= {
            f"{name} deepctr": theirs["rows_per_second"],
            f"{name} torch": peer(torch, "torch_deepfm.py", workload, folder)["rows_per_second"],
            f"{name} sqlrec": our_rate(workload, folder),
        }
        rates.append(matmul_rate())
    print(found, rates, file=sys.stderr)
    return found | {"flops": max(rates)}


def report(found: dict[str, float]) -> None:
    print("| Training rows/s | sqlrec | DeepCTR | PyTorch | Matmul limit |\n|---|--:|--:|--:|--:|")
    for name, workload in WORKLOADS.items():
        ours, *peers = (found[f"{name} {each}"] for each in ("sqlrec", "deepctr", "torch"))
        weights = sum(a * b for a, b in pairwise([26 * workload.dim + 13, *workload.units, 1]))
        limit = found["flops"] / (6 * weights)  # Forward, and backward twice
        cells = " | ".join(f"{rate:,.0f} ({ours / rate:.2f}x)" for rate in peers)
        print(f"| `{name}` | {ours:,.0f} | {cells} | {limit:,.0f} ({ours / limit:.0%}) |")
    print("\n| `clicks` | sqlrec | DeepCTR |\n|---|--:|--:|")
    for title, key in (
        ("Process start to a saved model", "seconds"),
        ("Scoring all its rows", "predict"),
    ):
        ours, theirs = found[key], found[f"deepctr {key}"]
        print(f"| {title} | {ours:.1f} s | {theirs:.1f} s ({theirs / ours:.2f}x) |")
    print(f"| Test AUC | {found['auc']:.4f} | {found['deepctr auc']:.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deepctr-python", type=Path, required=True)
    parser.add_argument("--torch-python", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for file, rows, first in [("train", 1_000_000, 0), ("test", 200_000, 1_000_000)]:
            duckdb.sql(query(rows, 0, first, max(CARDINALITY))).write_parquet(
                f"{name}/{file}.parquet"
            )
        rounds = [
            one_round(Path(name), args.deepctr_python, args.torch_python)
            for _ in range(args.repeats)
        ]
    print(f"On {machine()}; medians of {args.repeats}. In brackets, sqlrec's speed against each.\n")
    medians = {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
    # On shared cores a slow moment would lower the limit, and flatter us.
    report(medians | {"flops": max(each["flops"] for each in rounds)})


if __name__ == "__main__":
    main()
