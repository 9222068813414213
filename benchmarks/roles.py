"""What a row, an id and a step cost each role of a cluster with servers, in CPU time.

That hardly depends on how many cores the roles share, so it carries over to a larger cluster.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from make_clicks import CARDINALITY, query
from measuring import machine
from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec_runtime.spec.events import Progress, Started, Update

WARM, CHECKPOINT = 40, 130  # The steps between these are measured.
TRAIN = rf"""FROM clicks TO TRAIN DeepFM WITH model.hidden_units = [400, 400, 400],
train.batch_size = 2048, train.precision = float32, train.num_ps = 2,
train.max_steps = {CHECKPOINT + 5}, train.save_checkpoints_steps = {CHECKPOINT}
COLUMN DENSE("I\d+"), EMBEDDING("C\d+", 16, min_count = 1) LABEL clicked INTO m"""


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def unlinked_bytes(pid: int) -> int:
    """Of the mapped files that hold the encoded rows."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines if line.endswith("(deleted)"))
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


class Watcher:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._phases = {"Starting": 0.0}  # The chief's CPU time as each began
        self._steps: dict[int, dict[str, float]] = {}  # Every task's
        self._staged = self._encoded = 0

    def __call__(self, update: Update) -> None:
        for status in self._home.glob("jobs/.scratch/*/cluster.json"):
            pids = json.loads(status.read_text())["processes"]
            if isinstance(update, Started):
                self._begin(update.phase, pids["chief-0"], status.parent)
            elif isinstance(update, Progress) and update.step:
                self._steps[update.step] = {task: cpu_seconds(pid) for task, pid in pids.items()}

    def _begin(self, phase: str, chief: int, folder: Path) -> None:
        self._phases[phase] = cpu_seconds(chief)
        if phase == "Training":
            files = (each for each in folder.rglob("*.parquet") if each.is_file())
            self._staged = sum(each.stat().st_size for each in files)
            self._encoded = unlinked_bytes(chief)
        with suppress(OSError):
            while phase == "Saving":  # No event comes before the chief is gone.
                self._phases["Done"] = cpu_seconds(chief)
                time.sleep(0.02)

    def costs(self, rows: int, ids: int) -> Iterator[tuple[str, str]]:
        def phase(start: str, end: str, count: int) -> str:
            return f"{(self._phases[end] - self._phases[start]) / count * 1e6:.1f} µs"

        yield "The chief shuffles a row", phase("Starting", "Counting", rows)
        yield "It counts a row's ids", phase("Counting", "Encoding", rows)
        yield "It encodes a row", phase("Encoding", "Building the model", rows)
        yield "It makes an id's first values", phase("Building the model", "Training", ids)
        steps = self._steps
        before = steps[max(step for step in steps if step <= CHECKPOINT)]["chief-0"]
        after = steps[min(step for step in steps if step > CHECKPOINT)]["chief-0"]
        yield "It writes an id to a checkpoint", f"{(after - before) / ids * 1e6:.1f} µs"
        yield "It saves an id", phase("Saving", "Done", ids)
        # Just after it has sent a chunk of 10 steps, the chief's queue is equally full.
        first, *_, last = (step for step in steps if WARM <= step < CHECKPOINT and step % 10 < 5)
        count = (last // 10 - first // 10) * 10
        for task, seconds in steps[last].items():
            yield f"A step, on {task}", f"{(seconds - steps[first][task]) / count * 1e3:.1f} ms"
        yield "A row on disk, staged", f"{self._staged // rows} B"
        yield "A row on disk, encoded", f"{self._encoded // rows} B"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as home:
        watcher = Watcher(Path(home))
        with Session(Settings(":memory:", f"{home}/models", Path(home)), watcher) as session:
            clicks = query(rows, 0, 0, max(CARDINALITY))
            session.sql(f"CREATE TABLE clicks AS SELECT * EXCLUDE p FROM ({clicks}); {TRAIN}")
            ids = sum(row["ids"] or 0 for row in session.sql("SHOW FEATURES m").rows())
    print(f"On {machine()}: {rows:,} rows, {ids:,} ids\n\n| Cost | Measured |\n|---|--:|")
    for name, cost in watcher.costs(rows, ids):
        print(f"| {name} | {cost} |")


if __name__ == "__main__":
    main()
