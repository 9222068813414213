"""A training in a pod, when its store is away, its GPU is missing or a peer stalls."""

import os
import threading
import time
from itertools import count
from types import SimpleNamespace

import pytest

from object_stores import oss_server
from sqlrec_runtime.cluster import pod
from sqlrec_runtime.families.network.cluster import joining
from sqlrec_runtime.spec.cluster import PEER_LOST, STORE_LOST
from sqlrec_runtime.store import remote
from sqlrec_runtime.store.blobs import UnavailableError
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.worker import run_program
from support import CLICKS, Recorder, run_here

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
with remote.outlasting(0.1): locations.open_blobs("{store.url}").get("key")""")
    for fault, times, code in ((BUSY, 1000, STORE_LOST), ((403, "AccessDenied"), 1, pod.GAVE_UP)):
        store.reset()
        store.fail("GET", fault, times)
        with pytest.raises(SystemExit, match=str(code)):
            run_program("program.py", pod._Reporter(place, "start", True))
    store.fail("GET", BUSY, 4)
    with pytest.raises(UnavailableError, match="after 4 attempts"):
        place.get("key")


def test_the_watchdog_ends_only_a_process_that_stays_in_one_call(monkeypatch):
    def pause():
        time.sleep(0.02)

    # The clock moves only when the watchdog looks, so a stall of this machine is no silence.
    clocks = SimpleNamespace(monotonic=count(step=0.04).__next__, process_time=time.process_time)
    monkeypatch.setattr(joining, "time", clocks)
    monkeypatch.setattr(joining, "emit", Recorder())
    endings, finished = [], threading.Event()
    monkeypatch.setattr(joining, "_end", lambda code: (endings.append(code), finished.set()))
    threading.Thread(target=joining._watch, args=(0.4, finished), daemon=True).start()
    for _ in range(40):  # Idle, but moving on
        pause()
    assert endings == []
    assert finished.wait(120) and endings == [PEER_LOST]
