import json
import os
import signal
from pathlib import Path

import pytest

from support import cli, is_running, wait_until


class ClusterJob:
    """A submitted script whose first statement trains on a cluster."""

    def __init__(self, script):
        done = cli("submit", "-e", script)
        assert done.returncode == 0, done.stderr
        self.id, self.seen = done.stdout.strip(), set()
        self.folder = Path(".sqlrec/jobs", self.id).absolute()

    def processes(self):
        found = json.loads((self.folder / "work/1/cluster.json").read_text())["processes"]
        self.seen |= set(found.values())
        return found

    def checkpoint_after(self, step):
        def newest():
            assert '"running"' in (self.folder / "job.json").read_text(), self.log()
            states = self.folder.glob("work/1/checkpoints/fit/*/state.json")
            return max(
                [int(file.parent.name) for file in states if int(file.parent.name) > step],
                default=0,
            )

        return wait_until(newest)

    def signal(self, task, number=signal.SIGKILL):
        os.kill(self.processes()[task], number)

    def log(self):
        return cli("logs", self.id).stdout

    def finish(self):
        self.processes()
        state = cli("wait", self.id).stdout.strip()
        wait_until(lambda: not any(map(is_running, self.seen)), 10)
        return state


@pytest.fixture
def submit():
    jobs = []

    def submit(script):
        jobs.append(ClusterJob(script))
        return jobs[-1]

    yield submit
    for job in jobs:
        cli("cancel", job.id)
