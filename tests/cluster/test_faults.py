"""On Adult, a cluster that loses its processes one by one ends like a single, undisturbed one."""

import re
import signal
from pathlib import Path

import pytest

import sqlrec
from sqlrec.jobs.scaling import scale
from support import CLICKS

# In `make test`, a cluster in tests/k8s outlives a server.
pytestmark = pytest.mark.long

TRAIN = """FROM '{data}/adult/train.csv' TO TRAIN DeepFM WITH model.hidden_units = [32], train.epoch = 4,
    train.save_checkpoints_steps = 40, train.batch_size = {options} LABEL income_gt_50k INTO m"""


@pytest.fixture(scope="module")
def alone(shared_db, real_data):
    shared_db.sql(TRAIN.format(data=real_data, options=128))
    return auc_of(shared_db, real_data)


@pytest.fixture(scope="module")
def stalled(submit, tmp_path_factory):
    """A job of each strategy. Their wait outlasts TensorFlow's own heartbeat of 10 s."""
    jobs = {}
    for task, options in {"worker-1": "train.num_workers = 2", "ps-0": "train.num_ps = 1"}.items():
        script = f"""{CLICKS.partition(" AS")[2]} TO TRAIN DeepFM WITH {options},
            model.hidden_units = [8], train.epoch = 9999, train.save_checkpoints_steps = 20,
            train.peer_timeout_secs = 20, train.max_restarts = 0 LABEL clicked INTO m"""
        job = submit(script, home := tmp_path_factory.mktemp("stalled"))
        job.checkpoint_after(0)
        job.signal(task, signal.SIGSTOP)
        jobs[home] = job
    return jobs


def auc_of(db, data):
    return db.row(f"FROM '{data}/adult/test.csv' TO EVALUATE m")["auc"]


def resumed_steps(job):
    return [
        int(step.replace(",", ""))
        for step in re.findall(r"checkpoint of step ([\d,]+)\.", job.log())
    ]


@pytest.mark.usefixtures("stalled")  # They sit out their wait meanwhile.
def test_parameter_servers(db, submit, real_data, alone):
    options = "128, train.num_workers = 2, train.num_ps = 1"
    job = submit(TRAIN.format(data=real_data, options=options), db.models.parent)
    job.checkpoint_after(0)
    before = job.processes()
    assert Path(f"/proc/{before['ps-0']}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    steps = [job.outlive("worker-1")]
    assert job.processes()["chief-0"] == before["chief-0"], "training goes on meanwhile"
    steps += [job.outlive("ps-0"), job.outlive("chief-0")]
    assert "now has 2 workers and 2 servers" in job.scale("chief-0", "--ps", 2)
    assert job.finish() == "succeeded" and "ps-1" not in before
    resumed = resumed_steps(job)
    assert len(resumed) == 3 and all(now >= then for now, then in zip(resumed, steps, strict=True))
    assert db.load().metadata.steps == 4 * 255
    assert auc_of(db, real_data) == pytest.approx(alone, abs=0.005)


def test_collective_workers(db, submit, real_data, alone):
    job = submit(
        TRAIN.format(data=real_data, options="64, train.num_workers = 2"), db.models.parent
    )
    steps = [job.checkpoint_after(0), job.outlive("worker-1"), job.outlive("worker-0")]
    with pytest.raises(sqlrec.Error, match="cannot add the first server"):
        scale(job.folder, None, 1)
    assert "now has 3 workers" in job.scale("worker-0", "--workers", 3)
    assert job.finish() == "succeeded"
    resumed = resumed_steps(job)
    assert len(resumed) == 3 and all(now >= then for now, then in zip(resumed, steps, strict=True))
    assert auc_of(db, real_data) == pytest.approx(alone, abs=0.005)


def test_a_stalled_peer_times_out_and_restarts_are_limited(stalled):
    for home, job in stalled.items():
        assert job.finish() == "failed"
        log = job.log()
        assert "No peer has answered for 20 s" in log and "max_restarts = 0 is used up" in log, log
        assert not list(home.glob("models/m/versions/*"))
