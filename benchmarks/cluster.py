"""Bytes on the wire for each step, and memory for each role, of clusters on this machine.

A local cluster has a loopback of its own, so that interface's counter holds nothing else.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

from make_clicks import CARDINALITY, query
from measuring import anonymous_kib, machine
from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec_runtime.spec.events import Progress, Update

STEPS = 120
TRAIN = r"""FROM clicks TO TRAIN DeepFM WITH model.hidden_units = [400, 400, 400],
train.batch_size = 2048, train.max_steps = {steps}, {cluster}
COLUMN DENSE("I\d+"), EMBEDDING(CATEGORY_HASH("C\d+", {buckets}), 16) LABEL clicked INTO m"""
CLUSTERS = {
    "2 collective workers": "train.num_workers = 2",
    "2 workers, 2 servers": "train.num_workers = 2, train.num_ps = 2",
}


class Watcher:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.traffic: list[tuple[int, int]] = []
        self.peaks: dict[str, int] = {}

    def __call__(self, update: Update) -> None:
        for status in self._home.glob("jobs/.scratch/*/cluster.json"):
            processes = json.loads(status.read_text())["processes"]
            for task, pid in processes.items():
                role = task.partition("-")[0]
                self.peaks[role] = max(self.peaks.get(role, 0), anonymous_kib(pid) // 1024)
            if isinstance(update, Progress) and update.step and update.step > STEPS / 3:
                counters = Path(f"/proc/{min(processes.values())}/net/dev").read_text()
                self.traffic.append((update.step, int(re.findall(r"lo:\s*(\d+)", counters)[0])))

    @property
    def bytes_per_step(self) -> float:
        """Between two moments at which the chief's queue was equally full."""
        by_step = dict(self.traffic)
        first, *_, last = [step for step in by_step if step % 10 == 2] or list(by_step)
        return (by_step[last] - by_step[first]) / (last - first)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"On {machine()}\n\n| Cluster | Table rows | MB a step | Peak MiB |\n|---|--:|--:|---|")
    for name, cluster in CLUSTERS.items():
        for buckets in (10_000, 400_000):
            with tempfile.TemporaryDirectory() as home:
                watcher = Watcher(Path(home))
                with Session(
                    Settings(":memory:", f"{home}/models", Path(home)), watcher
                ) as session:
                    session.sql(
                        "CREATE TABLE clicks AS SELECT * EXCLUDE p FROM "
                        f"({query(100_000, 0, 0, max(CARDINALITY))})"
                    )
                    session.sql(TRAIN.format(steps=STEPS, cluster=cluster, buckets=buckets))
            peaks = ", ".join(f"{role} {peak:,}" for role, peak in watcher.peaks.items())
            print(
                f"| {name} | {26 * buckets:,} | {watcher.bytes_per_step / 1e6:.1f} | {peaks} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
