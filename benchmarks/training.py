"""The time to a saved DeepFM beside DeepCTR's, and three workloads' rates beside DeepCTR, PyTorch
and the limit that matrix products set.

Timings drift between runs and machines, so only ratios within one run mean anything.
"""

import argparse
import json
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
from sqlrec_runtime.spec.events import Progress, Update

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
    "clicks": Workload(None, 16, [400, 400, 400], 200, None),
    "deeprec": Workload([10_000] * 26, 64, [1024, 256, 32], 80, 40),
    "huge": Workload(CARDINALITY, 16, [400, 400, 400], 200, 8),
}
PRECISIONS = ["float32", *["bfloat16"] * backend.has_fast_bfloat16()]
EPOCH = "train.epoch = 1, train.precision = {}"
RACES = {
    **{
        f"One epoch of the same network, {each}": WORKLOADS["clicks"].statement(EPOCH.format(each))
        for each in PRECISIONS
    },
    "No options": "SELECT * EXCLUDE p FROM 'train.parquet' TO TRAIN DeepFM LABEL clicked INTO m",
    "The fitted start alone, from a tenth of the rows": """
        SELECT * EXCLUDE p FROM 'train.parquet' LIMIT 100000
        TO TRAIN DeepFM WITH train.start = fitted, train.max_steps = 1 LABEL clicked INTO m""",
}


def peer(python: Path, script: str, workload: Workload, folder: Path, precision: str = "") -> dict:
    facts = workload._asdict() | {"file": "train.parquet", "bfloat16": precision == "bfloat16"}
    # The tuned peer gets our worker's allocator settings too.
    tuned = ["env", f"GLIBC_TUNABLES={GLIBC_TUNABLES}"] if script.startswith("torch") else []
    command = [*tuned, str(python.absolute()), str(PEERS / script), json.dumps(facts)]
    printed = output_of(command, folder)
    return json.loads(printed.splitlines()[-1])


class EnoughSteps(Exception):
    pass


def our_rate(workload: Workload, folder: Path, precision: str) -> float:
    """Over the later steps of a whole epoch's statement, as for the peers."""
    marks = []

    def note(update: Update) -> None:
        if isinstance(update, Progress) and update.step and update.step >= workload.steps // 4:
            marks.append((update.done, time.time()))
            if update.step >= workload.steps:
                raise EnoughSteps

    with sqlrec.connect(":memory:", folder / "rates", listener=note) as session:
        try:
            session.sql(
                workload.statement(EPOCH.format(precision)).replace(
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


def matmul_rate(precision: str) -> float:
    """The best FLOP/s of TensorFlow and NumPy, on a product large enough to suit them."""
    backend.load()
    import tensorflow as tf

    square, best = np.random.default_rng(0).random((2048, 2048), np.float32), np.inf
    tensor = tf.cast(square, precision)
    for multiply in [lambda: square @ square] * 6 + [lambda: tf.matmul(tensor, tensor)] * 6:
        started = time.time()
        multiply()
        best = min(best, time.time() - started)
    return 2 * 2048**3 / best


def deepctr_epoch(folder: Path, python: Path) -> tuple[float, float]:
    """Seconds to a saved model, and its test AUC."""
    started = time.time()
    saved_at = peer(python, "deepctr_deepfm.py", WORKLOADS["clicks"], folder)["saved_at"]
    labels = duckdb.read_parquet(str(folder / "test.parquet")).select("clicked").df()["clicked"]
    return saved_at - started, roc_auc_score(labels, np.load(folder / "deepctr.npy"))


def ours(folder: Path, statement: str) -> tuple[float, float]:
    seconds = measured([*SQLREC, "-e", statement], folder).seconds
    found = output_of([*SQLREC, "-e", "FROM 'test.parquet' TO EVALUATE m"], folder)
    return seconds, json.loads(found)[0]["auc"]


def races(folder: Path, args: argparse.Namespace) -> None:
    rounds = [
        [deepctr_epoch(folder, args.deepctr_python), *(ours(folder, s) for s in RACES.values())]
        for _ in range(args.repeats)
    ]
    medians = np.median(rounds, axis=0)
    print(f"| To a saved model, median of {args.repeats} | Seconds | Speed | Test AUC |")
    print("|---|--:|--:|--:|")
    for title, (seconds, auc) in zip(["DeepCTR, one epoch", *RACES], medians, strict=True):
        print(f"| {title} | {seconds:.1f} | {medians[0, 0] / seconds:.2f}x | {auc:.4f} |")


def rates(folder: Path, args: argparse.Namespace) -> None:
    found, flops = {}, dict.fromkeys(PRECISIONS, 0.0)
    for name, workload in WORKLOADS.items():
        theirs = peer(args.deepctr_python, "deepctr_deepfm.py", workload, folder)
        encode_for_torch(workload, folder)
        for each in PRECISIONS:
            torch = peer(args.torch_python, "torch_deepfm.py", workload, folder, each)
            peers = [theirs["rows_per_second"], torch["rows_per_second"]]
            found[name, each] = our_rate(workload, folder, each), peers
            # On shared cores a slow moment would lower the limit, and flatter us.
            flops[each] = max(flops[each], matmul_rate(each))
    print("| Training rows/s | sqlrec | DeepCTR | PyTorch | Limit |\n|---|--:|--:|--:|--:|")
    for (name, each), (rate, peers) in found.items():
        workload = WORKLOADS[name]
        weights = sum(a * b for a, b in pairwise([26 * workload.dim + 13, *workload.units, 1]))
        limit = flops[each] / (6 * weights)  # Forward, and backward twice
        cells = " | ".join(f"{other:,.0f} ({rate / other:.2f}x)" for other in peers)
        print(f"| `{name}`, {each} | {rate:,.0f} | {cells} | {limit:,.0f} ({rate / limit:.0%}) |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deepctr-python", type=Path, required=True)
    parser.add_argument("--torch-python", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("parts", nargs="*", default=["races", "rates"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for file, rows, first in [("train", 1_000_000, 0), ("test", 200_000, 1_000_000)]:
            duckdb.sql(query(rows, 0, first, max(CARDINALITY))).write_parquet(
                f"{name}/{file}.parquet"
            )
        for part in args.parts:
            print(f"\nOn {machine()}\n", flush=True)
            {"races": races, "rates": rates}[part](Path(name), args)


if __name__ == "__main__":
    main()
