"""Kinds of table compared, and the cost of an online slice as the stored ids grow."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import sqlrec
from make_clicks import CARDINALITY, query
from measuring import anonymous_kib, family, machine
from sqlrec_runtime.spec.events import Notice, Update
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store

KINDS = {
    "Hashed, 10,000 buckets": r'CATEGORY_HASH("C\d+", 10000)',
    "Collision-free": r'CATEGORY("C\d+")',
    "Adaptive: `min_count = 10`, `fallback_buckets = 1000`": (
        r'CATEGORY("C\d+", min_count = 10, ' r"fallback_buckets = 1000)"
    ),
    "`dynamic_dim = true`": r'CATEGORY("C\d+", dynamic_dim = true)',
}
SLICES = (
    "SELECT n // 100000 AS day, {ids} AS user_id, n % 97 AS item_id, hash(n) % 2 AS y FROM "
    "range({rows}) t(n)"
)


def megabytes(folder: Path, model: str, *endings: str) -> float:
    files = open_store(str(folder)).open(ModelRef.parse(model)).manifest.files
    return sum(file.size for name, file in files.items() if name.endswith(endings or "")) / 1e6


def compare_tables(folder: Path) -> None:
    print("| Table | Test AUC | MB to score | MB in all |\n|---|--:|--:|--:|")
    with sqlrec.connect(":memory:", folder, listener=lambda _: None) as session:
        for table, rows, first in [("train", 1_000_000, 0), ("test", 200_000, 1_000_000)]:
            session.sql(
                f"CREATE TABLE {table} AS SELECT * EXCLUDE p FROM ({query(rows, 0, first, max(CARDINALITY))})"
            )
        for kind, columns in KINDS.items():
            script = f"FROM train TO TRAIN DeepFM WITH train.epoch = 1 COLUMN {columns} LABEL clicked INTO m"
            auc = session.sql(f"{script}; FROM test TO EVALUATE m").rows()[0]["auc"]
            to_score = megabytes(folder, "m", "keys.arrow", "weights.npy", ".h5")
            print(
                f"| {kind} | {auc:.4f} | {to_score:.0f} | {megabytes(folder, 'm'):.0f} |",
                flush=True,
            )


def slice_costs(folder: Path) -> None:
    print("\n| Stored ids | Seconds for a slice | Base, MB | Delta, MB |\n|--:|--:|--:|--:|")
    for stored in (100_000, 5_000_000):
        name = f"ids{stored}"
        with sqlrec.connect(":memory:", folder, listener=lambda _: None) as session:
            session.sql(f"""{SLICES.format(ids="n", rows=stored)} TO TRAIN DeepFM WITH train.max_steps = 1,
                train.ignore = day, embedding.min_count = 1 LABEL y INTO {name}""")
            # A tenth of a slice's ids are new.
            slices = SLICES.format(ids=f"if(n % 10 = 0, -n, hash(n) % {stored})", rows=600_000)
            rows = session.sql(f"""{slices} TO TRAIN DeepFM WITH train.online_by = day,
                train.save_model_every = 1, embedding.evict_after_steps = 100000 USING {name}
                INTO {name}""").rows()
        seconds = statistics.median(row["seconds"] for row in rows)
        base, next_ = (megabytes(folder, f"{name}@{version}") for version in (1, 2))
        # A slice changes most of a small model.
        delta = f"{next_ - base:.0f}" if stored > 100_000 else ""
        print(f"| {stored:,} | {seconds:.2f} | {base:.0f} | {delta} |", flush=True)


def drift(folder: Path) -> None:
    memory: list[float] = []

    def note(update: Update) -> None:
        if isinstance(update, Notice) and update.text.startswith("Slice"):
            memory.append(sum(map(anonymous_kib, family(os.getpid())[1:])) / 1024)

    slices = SLICES.format(ids="n // 100000 * 30000 + hash(n) % 100000", rows=3_000_000)
    with sqlrec.connect(":memory:", folder, listener=note) as session:
        rows = session.sql(f"""{slices} TO TRAIN DeepFM WITH train.online_by = day,
            embedding.evict_after_steps = 300 LABEL y INTO drift""").rows()
    print("\n| After slice | Ids | The worker's MiB |\n|--:|--:|--:|")
    for count in (1, 10, 20, 30):
        ids = sum(row["admitted"] - row["evicted"] for row in rows[:count])
        print(f"| {count} | {ids:,} | {memory[count - 1]:,.0f} |")


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"On {machine()}\n")
    with tempfile.TemporaryDirectory() as name:
        for part in (compare_tables, slice_costs, drift):
            part(Path(name))
