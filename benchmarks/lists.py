"""The speed of a list, beside an earlier commit in the same run: make bench-lists.

The events are generated, so they say nothing of accuracy. It needs a full clone, for that commit.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import SQLREC, Measured, machine, measured

ROOT = Path(__file__).parent.parent
MODELS = ["ItemKNN", "EASE", "ALS"]
ROUNDS = 5
# Each user has 20 events within two topics of 100 items, whose first items are the popular ones.
EVENTS = """CREATE OR REPLACE TABLE events AS SELECT u, i::INT AS i, i::INT % 7 AS shelf FROM (
    SELECT u, hash(u * 2 + t % 2) % ({items} // 100) * 100
        + floor(100 * (hash(u * 43 + t) % 9999 / 9999) ** 2)::INT AS i
    FROM range({users}) a(u), range(20) b(t))"""
TRAINING = """FROM events TO TRAIN {model} WITH validation.split = 0 {options}
    COLUMN u FOR user COLUMN i, shelf FOR item INTO {model}"""


class Checkout:
    """One commit's code, with a folder for its tables and models."""

    def __init__(self, code: Path, folder: Path) -> None:
        self.folder = folder
        self._prefix = ["env", f"PYTHONPATH={code}{os.pathsep}{code / 'runtime'}"]
        folder.mkdir()

    def sql(self, statement: str) -> Measured:
        return measured([*self._prefix, *SQLREC, "-e", statement], self.folder)

    def milliseconds(self, model: str) -> dict[str, float]:
        script = Path(__file__).with_name("one_list.py")
        command = [*self._prefix, sys.executable, str(script), model]
        return json.loads(measured(command, self.folder).output)


def in_turns(checkouts: list[Checkout], model: str) -> list[dict[str, float]]:
    """For each checkout, the median of several rounds. They take turns, so that noise meets all."""
    rounds = [[each.milliseconds(model) for each in checkouts] for _ in range(ROUNDS)]
    return [
        {kind: statistics.median(each[kind] for each in own) for kind in own[0]}
        for own in zip(*rounds, strict=True)
    ]


def show_statement(title: str, checkouts: list[Checkout], statement: str) -> None:
    rounds = [[each.sql(statement) for each in checkouts] for _ in range(3)]
    before, now = (min(own, key=lambda run: run.seconds) for own in zip(*rounds, strict=True))
    print(
        f"| {title} | {before.seconds:.1f} s, {before.peak_mib:,.0f} MiB "
        f"| {now.seconds:.1f} s, {now.peak_mib:,.0f} MiB | {before.seconds / now.seconds:.2f} |",
        flush=True,
    )


def beside_the_commit(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
    (folder / "code").mkdir()
    subprocess.run(["tar", "-x", "-C", folder / "code"], input=archive, check=True)
    checkouts = [Checkout(folder / "code", folder / "before"), Checkout(ROOT, folder / "now")]
    for checkout in checkouts:
        checkout.sql(EVENTS.format(items=10_000, users=50_000))
    print(f"\n| 10,000 items | {commit} | Now | Times as fast |\n|---|--:|--:|--:|")
    for model in MODELS:
        show_statement(f"{model}: training", checkouts, TRAINING.format(model=model, options=""))
        everyone = f"SELECT DISTINCT u FROM events TO RECOMMEND 10 USING {model} INTO lists"
        show_statement(f"{model}: all users", checkouts, everyone)
        before, now = in_turns(checkouts, model)
        for kind in now:
            times = f"{before[kind]:.2f} ms | {now[kind]:.2f} ms | {before[kind] / now[kind]:.1f}"
            print(f"| {model}: {kind} | {times} |", flush=True)


def with_more_items(folder: Path) -> None:
    sizes = (2_000, 200_000)
    checkouts = [Checkout(ROOT, folder / str(items)) for items in sizes]
    for checkout, items in zip(checkouts, sizes, strict=True):
        checkout.sql(EVENTS.format(items=items, users=items // 2))
    print(f"\n| ms | {sizes[0]:,} items | {sizes[1]:,} items | Ratio |\n|---|--:|--:|--:|")
    for model, options in (("ItemKNN", ""), ("EASE", ", model.block_items = 512")):
        for checkout in checkouts:
            checkout.sql(TRAINING.format(model=model, options=options))
        few, many = in_turns(checkouts, model)
        for kind in few:
            times = f"{few[kind]:.2f} | {many[kind]:.2f} | {many[kind] / few[kind]:.2f}"
            print(f"| {model}: {kind} | {times} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="92cc0dc")
    commit = parser.parse_args().commit
    print(f"On {machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        beside_the_commit(commit, Path(scratch))
        with_more_items(Path(scratch))
