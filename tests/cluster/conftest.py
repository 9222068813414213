import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from click.testing import CliRunner

from sqlrec.jobs import control
from sqlrec.jobs.record import JobFolder
from sqlrec.shell import job_commands
from sqlrec_runtime.spec.cluster import SCALE_FILE
from support import cli, is_running, paused, wait_until


class ClusterJob:
    """A submitted script whose first statement trains on a cluster."""

    def __init__(self, script, home):
        # In this process, which has the libraries loaded. The job's driver is a process of its own.
        flags = ["-e", script, "-d", ":memory:", "-m", str(home / "models")]
        done = CliRunner().invoke(job_commands.submit, flags, env={"SQLREC_HOME": str(home)})
        assert done.exit_code == 0, done.exception
        self.folder, self.seen = JobFolder.find(home / "jobs", done.stdout.strip()), set()

    def processes(self):
        """Empty once the cluster has ended."""
        with suppress(FileNotFoundError):
            found = json.loads((self.folder.work(1) / "cluster.json").read_text())["processes"]
            self.seen |= set(found.values())
            return found
        return {}

    def newest_checkpoint(self):
        assert self.folder.read().state == "running", self.log()
        states = self.folder.work(1).glob("checkpoints/fit/*/state.json")
        return max((int(file.parent.name) for file in states), default=0)

    def checkpoint_after(self, step):
        return wait_until(lambda: (newest := self.newest_checkpoint()) > step and newest)

    def signal(self, task, number):
        os.kill(self.processes()[task], number)

    def outlive(self, task):
        """Kills a task, and returns the step of a checkpoint that was begun after that."""
        self.signal(task, signal.SIGKILL)
        step = self.checkpoint_after(self.newest_checkpoint())
        return self.checkpoint_after(step)

    def scale(self, chief, *flags):
        """What `sqlrec scale` says. The chief is held until it is asked, so it cannot end before."""
        with ThreadPoolExecutor(1) as pool:
            with paused(self.processes()[chief]):
                done = pool.submit(cli, "scale", self.folder.id, *flags)
                wait_until(lambda: (self.folder.work(1) / SCALE_FILE).exists() or done.done())
            return done.result().stderr

    def log(self):
        return self.folder.log.read_text()

    def finish(self):
        self.processes()
        state = control.wait(self.folder, 300).state
        wait_until(lambda: not any(map(is_running, self.seen)))
        return state


@pytest.fixture(scope="module")
def submit():
    jobs = []

    def submit(script, home):
        jobs.append(ClusterJob(script, home))
        return jobs[-1]

    yield submit
    for job in jobs:
        control.cancel(job.folder)
