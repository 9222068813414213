"""Scoring with a DeepFM of `clicks`, beside its network alone: make bench-scoring."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from make_clicks import query
from measuring import SQLREC, machine, measured

ROOT = Path(__file__).parents[1]
TRAIN = "SELECT * EXCLUDE p FROM clicks TO TRAIN DeepFM WITH train.epoch = 1 LABEL clicked INTO m"
PREDICT = "SELECT * EXCLUDE p FROM clicks {} USING m"
IN_PYTHON = """
import json, statistics, time, timeit
started = time.perf_counter()
import sqlrec
model = sqlrec.load_model("m")
seconds = {"`import sqlrec` and `load_model`": time.perf_counter() - started}
import pandas
rows = pandas.read_parquet("few.parquet")
for size, name in ((1, "1 row"), (100, "100 rows")):
    times = []
    for start in range(400):
        frame = rows[start : start + size]
        started = time.perf_counter()
        model.predict(frame)
        times.append(time.perf_counter() - started)
    seconds[f"`predict` on {name} of pandas"] = statistics.median(times[50:])
scorer = model._scorer
inputs = scorer.inputs(next(model._frame_scorer.encode(rows[:100])))
times = timeit.repeat(lambda: scorer._graph(inputs), number=1, repeat=400)
seconds["The network alone on those 100 rows"] = statistics.median(times)
print(json.dumps(seconds))
"""


def one_round(folder: Path) -> dict[str, float]:
    """Seconds, or MB where the name says so. Each command is a new process."""

    def seconds_and_memory(sql: str) -> tuple[float, float]:
        done = measured([*SQLREC, "-e", sql], folder)
        return done.seconds, done.peak_mib

    def median_of_three(sql: str) -> tuple[float, float]:
        return sorted(seconds_and_memory(sql) for _ in range(3))[1]

    figures = {"`SELECT 1`": median_of_three("SELECT 1")[0]}
    figures |= json.loads(measured([sys.executable, "-c", IN_PYTHON], folder).output)
    seconds, memory = median_of_three(PREDICT.format("LIMIT 1 TO PREDICT p"))
    figures["A one-row TO PREDICT"] = seconds
    figures["A one-row TO PREDICT, MB"] = memory
    seconds, _ = seconds_and_memory(PREDICT.format("TO PREDICT scored.p"))
    figures["TO PREDICT of all rows into a table"] = seconds
    seconds_and_memory("DROP TABLE scored")
    return figures


def formatted(name: str, value: float) -> str:
    if name.endswith("MB"):
        return f"{value:,.0f}"
    return f"{value:.2f} s" if value >= 0.1 else f"{1000 * value:.2f} ms"


def main(rows: int, rounds: int) -> None:
    # An installed package has bytecode, so the checkout gets it too.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", ROOT / "sqlrec", ROOT / "runtime"])
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        duckdb.sql(query(rows, 0, 0, 1_000_000)).write_parquet(str(folder / "clicks.parquet"))
        few = duckdb.read_parquet(str(folder / "clicks.parquet")).limit(1000)
        few.write_parquet(str(folder / "few.parquet"))
        measured([*SQLREC, "-e", f"CREATE TABLE clicks AS FROM 'clicks.parquet'; {TRAIN}"], folder)
        all_rounds = [one_round(folder) for _ in range(rounds)]
    print(f"{rows:,} rows on {machine()}; the median of {rounds} rounds\n")
    print("| Measure | Result |\n|---|--:|")
    for name in all_rounds[0]:
        median = statistics.median(figures[name] for figures in all_rounds)
        print(f"| {name} | {formatted(name, median)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
