"""On Adult, a cluster that loses its processes one by one ends like a single, undisturbed one."""

import re
import signal
from pathlib import Path

import pytest

from support import CLICKS, cli

TRAIN = """FROM '{data}/adult/train.csv' TO TRAIN DeepFM WITH model.hidden_units = [32], train.epoch = 5,
    train.save_checkpoints_steps = 40, train.batch_size = {options} LABEL income_gt_50k INTO m"""


@pytest.fixture(scope="module")
def alone(shared_db, real_data):
    shared_db.sql(TRAIN.format(data=real_data, options=128))
    return auc_of(shared_db, real_data)


def auc_of(db, data):
    return db.row(f"FROM '{data}/adult/test.csv' TO EVALUATE m")["auc"]


def resumed_steps(job):
    return [
        int(step.replace(",", ""))
        for step in re.findall(r"checkpoint of step ([\d,]+)\.", job.log())
    ]


def test_parameter_servers(db, submit, real_data, alone):
    job = submit(
        TRAIN.format(data=real_data, options="128, train.num_workers = 2, train.num_ps = 1")
    )
    step, before = job.checkpoint_after(0), job.processes()
    assert Path(f"/proc/{before['ps-0']}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    job.signal("worker-1")
    steps = [job.checkpoint_after(step + 40)]
    assert job.processes()["chief-0"] == before["chief-0"], "training goes on meanwhile"
    for task in ("ps-0", "chief-0"):
        job.signal(task)
        steps.append(job.checkpoint_after(steps[-1] + 40))
    assert "now has 2 workers and 2 servers" in cli("scale", job.id, "--ps", 2).stderr
    assert job.finish() == "succeeded" and "ps-1" not in before
    resumed = resumed_steps(job)
    assert len(resumed) == 3 and all(now >= then for now, then in zip(resumed, steps, strict=True))
    assert db.load().metadata.steps == 5 * 255
    assert auc_of(db, real_data) == pytest.approx(alone, abs=0.005)


def test_collective_workers(db, submit, real_data, alone):
    job = submit(TRAIN.format(data=real_data, options="64, train.num_workers = 2"))
    steps = [job.checkpoint_after(0)]
    for task in ("worker-1", "worker-0"):
        job.signal(task)
        steps.append(job.checkpoint_after(steps[-1] + 40))
    assert "cannot add the first server" in cli("scale", job.id, "--ps", 1).stderr
    assert "now has 3 workers" in cli("scale", job.id, "--workers", 3).stderr
    assert job.finish() == "succeeded"
    resumed = resumed_steps(job)
    assert len(resumed) == 3 and all(now >= then for now, then in zip(resumed, steps, strict=True))
    assert auc_of(db, real_data) == pytest.approx(alone, abs=0.005)


@pytest.mark.parametrize(
    ("options", "task"), [("train.num_workers = 2", "worker-1"), ("train.num_ps = 1", "ps-0")]
)
def test_a_stalled_peer_times_out_and_restarts_are_limited(submit, options, task):
    """The wait outlasts TensorFlow's own heartbeat of 10 s, and a slow start on a busy machine."""
    job = submit(f"""{CLICKS.partition(" AS")[2]} TO TRAIN DeepFM WITH {options}, train.epoch = 9999,
        train.save_checkpoints_steps = 20, train.peer_timeout_secs = 20, train.max_restarts = 0
        LABEL clicked INTO m""")
    job.checkpoint_after(0)
    job.signal(task, signal.SIGSTOP)
    assert job.finish() == "failed"
    log = job.log()
    assert "No peer has answered for 20 s" in log and "max_restarts = 0 is used up" in log, log
    assert not list(Path(".sqlrec").glob("models/m/versions/*"))
