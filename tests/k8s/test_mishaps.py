"""A training in a pod, when its store is away or its GPU is missing."""

import os

import pytest

from object_stores import oss_server
from sqlrec_runtime.cluster import pod
from sqlrec_runtime.spec.cluster import STORE_LOST
from sqlrec_runtime.store import remote
from sqlrec_runtime.store.blobs import UnavailableError
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.worker import run_program
from support import CLICKS, run_here

BUSY = (503, "ServiceUnavailable")


@pytest.fixture
def store(monkeypatch, tmp_path):
    with oss_server() as server:
        place = {"SQLREC_JOB_PLACE": f"{server.url}/place", "SQLREC_CACHE": str(tmp_path / "cache")}
        for name, value in (server.environment | place).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(remote, "PAUSES", (0.001,) * 3)
        yield server


def test_a_training_outlasts_outages_and_says_that_it_has_no_gpu(db, store, capsys):
    db.sql(CLICKS)
    statement = f"""FROM clicks TO TRAIN LR WITH train.max_steps = 4, train.worker_gpu = 100,
        train.save_checkpoints_steps = 2 LABEL clicked INTO '{store.url}/m'"""
    run = run_here(db, statement, "out")
    for request in ("GET .*program.json", "PUT .*dense.npz", "PUT .*/m/versions/"):
        store.fail(request, BUSY, 20)
    run()
    printed = capsys.readouterr()
    assert store.faults == [] and "version: 1" in printed.out
    assert "Warning: train.worker_gpu asks for a GPU, and TensorFlow sees none" in printed.err


def test_a_longer_outage_asks_for_a_restart_and_a_refusal_does_not(store, monkeypatch, tmp_path):
    def exit_(code):
        raise SystemExit(code)

    monkeypatch.setattr(os, "_exit", exit_)
    place = open_blobs(store.url)
    (tmp_path / "program.py").write_text(f"""from sqlrec_runtime.store import locations, remote
with remote.retry_timeout(0.1): locations.open_blobs("{store.url}").get("key")""")
    for fault, times, code in ((BUSY, 1000, STORE_LOST), ((403, "AccessDenied"), 1, pod.GAVE_UP)):
        store.reset()
        store.fail("GET", fault, times)
        with pytest.raises(SystemExit, match=str(code)):
            run_program("program.py", pod._Reporter(place, "start", True))
    store.fail("GET", BUSY, 4)
    with pytest.raises(UnavailableError, match="after 4 attempts"):
        place.get("key")
