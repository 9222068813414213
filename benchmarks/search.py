"""What 20 trials take, beside their steps and validations alone plus one start."""

import argparse
import json
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import duckdb

from make_clicks import CARDINALITY, query
from measuring import SQLREC, machine, measured, output_of
from sqlrec.launch.worker import GLIBC_TUNABLES

STATEMENT = (
    "SELECT * EXCLUDE p FROM 'train.parquet' TO TRAIN DeepFM WITH tune.trials = {} "
    "LABEL clicked INTO m"
)


def run_timed(program: str) -> None:
    """Prints the seconds in steps and checks. A loop's first of each traces, so its second stands for it."""
    from sqlrec_runtime.families.network.models import backend

    backend.load()
    from sqlrec_runtime.families.network.training.loop import Loop

    runs: list[list[float]] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        by_loop: WeakKeyDictionary[Loop, list[float]] = WeakKeyDictionary()

        def call(loop: Loop, *arguments: Any) -> Any:
            if loop not in by_loop:
                runs.append(by_loop.setdefault(loop, []))
            started = time.perf_counter()
            try:
                return method(loop, *arguments)
            finally:
                by_loop[loop].append(time.perf_counter() - started)

        return call

    Loop._train, Loop._check = timed(Loop._train), timed(Loop._check)
    runpy.run_path(program, run_name="__main__")
    print(sum(sum(each[1:]) + min(each[:2]) for each in runs))


def search(folder: Path, trials: int) -> tuple[float, float]:
    """Its seconds, and those of its steps and validations."""
    command = [*SQLREC[:3], "compile", "-e", STATEMENT.format(trials), "-o", str(trials)]
    staging = measured(command, folder).seconds
    program = [sys.executable, str(Path(__file__).absolute()), "--run", f"{trials}/1/program.py"]
    run = measured(["env", f"GLIBC_TUNABLES={GLIBC_TUNABLES}", *program], folder)
    return staging + run.seconds, float(run.output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        run_timed(args.run)
        return
    with tempfile.TemporaryDirectory() as name:
        duckdb.sql(query(args.rows, 0, 0, max(CARDINALITY))).write_parquet(f"{name}/train.parquet")
        (one, its_work), (seconds, work) = (search(Path(name), each) for each in (1, 20))
        trials = json.loads(output_of([*SQLREC, "-e", "SHOW TRIALS m"], Path(name)))
    start, pruned = one - its_work, sum(each["state"] == "pruned" for each in trials)
    print(f"On {machine()}: 20 trials, {pruned} of them pruned, took {seconds:.0f} s.")
    print(f"Steps and validations took {work:.0f} s, and one start {start:.0f} s.")
    print(f"Less that start, the search took {(seconds - start) / work:.2f}x its work.")


if __name__ == "__main__":
    main()
