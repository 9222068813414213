"""What the front holds and writes, with some rows on Spark and with ten times as many: make bench-spark.

Each statement runs in a new front, against one spark://local. The front is that process alone. The
kernel gives its peak resident memory, and the bytes that it has written to files or to pipes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import sqlrec
from measuring import machine

ROWS = """SELECT pmod(xxhash64(id, 1), 5000) AS user_id, pmod(xxhash64(id, 2), 500) AS item_id,
    concat('genre', id % 20) AS genre, sin(id) AS price, pmod(xxhash64(id, 3), 4) = 0 AS clicked
    FROM range({rows})"""
STATEMENTS = {
    "TO TRAIN": f"""{ROWS} TO TRAIN DeepFM WITH train.max_steps = 20, model.hidden_units = [32]
        LABEL clicked INTO ctr""",
    "TO PREDICT": f"{ROWS} TO PREDICT scored.p USING ctr",
    "TO RECOMMEND": """SELECT id % 5000 AS user_id, id FROM range({rows} DIV 10)
        TO RECOMMEND 10 USING rec INTO lists""",
}
RECOMMENDER = f"""SELECT user_id, item_id FROM ({ROWS.format(rows=50_000)})
    TO TRAIN ItemKNN COLUMN user_id FOR user COLUMN item_id FOR item INTO rec"""
FRONT = r"""
import json, re, sys, time, sqlrec
with sqlrec.connect("spark://local", stage="stage", listener=lambda _: None) as session:
    started = time.perf_counter()
    session.sql(sys.argv[1])
    # Before the worker ends, since its count would then be added to this process's.
    facts = open("/proc/self/status").read() + open("/proc/self/io").read()
    peak, written = (int(re.search(name + r":\s*(\d+)", facts)[1]) for name in ("VmHWM", "wchar"))
    print(json.dumps([peak / 1024, written / 1024, time.perf_counter() - started]))
"""


def front(statement: str) -> list[float]:
    command = [sys.executable, "-B", "-c", FRONT, statement]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["SQLREC_HOME"] = str(Path(folder, "home"))
        with sqlrec.connect("spark://local", listener=lambda _: None) as session:  # Keeps Spark up
            session.sql(RECOMMENDER)
            print(f"{rows:,} rows, then {10 * rows:,}, on {machine()}\n")
            print("| The front in | Peak memory, MiB | Ratio | Written, KiB | Seconds |")
            print("|---|--:|--:|--:|--:|")
            for name, statement in STATEMENTS.items():
                few, many = (front(statement.format(rows=count)) for count in (rows, 10 * rows))
                peak, written, seconds = (
                    f"{a:,.0f}; {b:,.0f}" for a, b in zip(few, many, strict=True)
                )
                print(
                    f"| {name} | {peak} | {many[0] / few[0]:.2f} | {written} | {seconds} |",
                    flush=True,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    main(**vars(parser.parse_args()))
