"""Writers that meet, stall or die."""

import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from sqlrec import Error
from sqlrec_runtime.store import lease, sweeper
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.experiments import Experiment
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.store import ModelStore, open_store
from stored_models import METADATA, data_files, drop, read, save, unfinished
from support import wait_until

folder_only = pytest.mark.parametrize("kind", ["folder"])


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)


class Interrupted:
    """Blobs that let a rival run just before their nth call."""

    def __init__(self, blobs, calls, rival):
        self.blobs_, self.left, self.rival, self.location = blobs, calls, rival, blobs.location

    def __getattr__(self, method):
        self.left -= 1
        if self.left == 0:
            with suppress(Error):
                self.rival()
        return getattr(self.blobs_, method)


def interleavings(location, first, second):
    """Stores with two versions, in which `second` ran at each point of `first` in turn."""
    for calls in itertools.count(1):
        store = open_store(f"{location}/{calls}")
        save(store, b"base"), save(store)
        blobs = Interrupted(open_blobs(store.location), calls, lambda store=store: second(store))
        with suppress(Error):
            first(ModelStore(blobs))
        if blobs.left > 0:
            return
        yield store


def set_alias(store):
    store.aliases("m").point("prod", 1)


def prune(store):
    store.keep_newest("m", 1)


def save_delta(store):
    base = store.open_version("m", 1)
    with store.upload("m") as upload:
        upload.reuse("file", base, "file")
        store.commit("m", upload, METADATA, "job")


@folder_only
@pytest.mark.parametrize("pair", [(set_alias, prune), (prune, set_alias)])
def test_of_a_drop_and_an_alias_exactly_one_wins(location, pair):
    outcomes = {
        (store.aliases("m").current().get("prod"), *store.versions("m"))
        for store in interleavings(location, *pair)
    }
    assert outcomes <= {(1, 1, 2), (None, 2)} and (None, 2) in outcomes


def start_experiment(store, name="spring"):
    experiment = Experiment(
        name=name,
        control="m@prod",
        first_version=2,
        treatment="m@1",
        ranker=None,
        options={},
        method="split",
        share=0.5,
        kinds={},
        started=0,
    )
    store.aliases("m").point("prod", 2)
    store.experiments().start(experiment)


def drop_the_first(store):
    drop(store, "m@1")


@folder_only
@pytest.mark.parametrize("dropping", [prune, drop_the_first])
def test_of_a_drop_and_an_experiment_exactly_one_wins(location, dropping):
    outcomes = {
        (len(store.experiments().all()), *store.versions("m"))
        for order, pair in enumerate([(start_experiment, dropping), (dropping, start_experiment)])
        for store in interleavings(f"{location}/{order}", *pair)
    }
    assert outcomes == {(1, 1, 2), (0, 2)}


def test_of_many_experiments_on_one_alias_exactly_one_starts(location, store):
    save(store, b"base"), save(store)

    def start(name):
        with suppress(Error):
            start_experiment(open_store(location), name)
            return name

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(start, "abcd"))
    log = store.experiments()
    assert [each.name for each in log.running()] == [winner]
    assert (store.keep_newest("m", 1), store.names()) == ([], ["m"])
    store.experiments().stop(winner)
    assert (log.running(), store.keep_newest("m", 1)) == ([], [1])


@folder_only
@pytest.mark.parametrize("pair", [(save_delta, prune), (prune, save_delta)])
def test_a_drop_never_takes_the_files_of_a_delta(location, pair):
    stores = list(interleavings(location, *pair))
    assert {read(store, "m") for store in stores} == {b"base", b"weights"}
    for store in stores:
        assert len(data_files(open_blobs(store.location))) == len(store.versions("m"))


@folder_only
def test_a_save_that_is_taken_for_abandoned_commits_whole_or_not_at_all(location, monkeypatch):
    monkeypatch.setattr(sweeper, "ABANDONED_AFTER_SECONDS", -60)
    counts = set()
    for store in interleavings(location, save, save):
        counts.add(len([read(store, f"m@{version}") for version in store.versions("m")]))
    assert counts == {3, 4}


def test_a_drop_during_a_delta_upload_leaves_its_files(store):
    save(store, b"base")
    with store.upload("m") as upload:
        upload.reuse("file", store.open_version("m", 1), "file")
        upload.add("own", b"new")
        drop(store, "m")
        store.commit("m", upload, METADATA, "job")
    assert (read(store, "m"), store.open_version("m", 2).read("own")) == (b"base", b"new")


@folder_only
def test_a_slow_save_is_not_taken_for_abandoned(store, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.02)
    with store.upload("m") as upload:
        upload.add("file", b"slow")
        leases = list(Path(store.location).glob("m/uploads/[!.]*"))
        for file in leases:
            os.utime(file, (0, 0))
        wait_until(lambda: any(file.stat().st_mtime for file in leases))
        save(store)
        store.commit("m", upload, METADATA, "job")
    assert read(store, "m@2") == b"slow"


# For each line, a child saves and prunes, and is killed after that many writes.
KILLER = """
import os, signal, sys
from sqlrec_runtime.store import remote
from sqlrec_runtime.store.store import open_store
open_store(sys.argv[1])
remote.PART_BYTES = 5 * 2**20

def deadly(function):
    def call(first, *rest):
        global left
        result = function(first, *rest)
        left -= getattr(first, "__name__", "") not in ("page", "checked", "unfinished")
        if left <= 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return call

os.fsync, remote._retried = deadly(os.fsync), deadly(remote._retried)
for line in sys.stdin:
    left = int(line)
    if not os.fork():
        store = open_store(f"{sys.argv[1]}/{left}")
        with store.upload("m") as upload:
            upload.add("file", b"new")
            upload.add("large/file", bytes(remote.PART_BYTES + 1))
            store.commit("m", upload, store.open_version("m", 1).metadata, "job")
        store.keep_newest("m", 1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_a_kill_at_any_write_leaves_whole_versions_and_is_cleared_up(location, kind, monkeypatch):
    command, states, open_uploads = [sys.executable, "-c", KILLER, location], set(), 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killer:
        stride = {"folder": 1, "oss": 2, "s3": 3, "minio": 3}[kind]  # For speed
        for writes in itertools.count(1, stride):
            blobs = open_blobs(f"{location}/{writes}")
            store = ModelStore(blobs)
            save(store, b"old")
            killer.stdin.write(b"%d\n" % writes)
            killer.stdin.flush()
            if (code := int(killer.stdout.readline())) == 0:
                break
            assert code == -signal.SIGKILL
            states.add(tuple(read(store, f"m@{version}") for version in store.versions("m")))

            leftovers, parts = data_files(blobs), unfinished(blobs)
            open_uploads += len(parts)
            save(store)
            assert set(leftovers) <= set(data_files(blobs)), "a recent upload may still be running"
            assert unfinished(blobs) == parts
            with monkeypatch.context() as a_day_later:
                a_day_later.setattr(sweeper, "ABANDONED_AFTER_SECONDS", -60)
                save(store)
            manifests = [store.open_version("m", each).manifest for each in store.versions("m")]
            listed = {f"m/{file.key}" for each in manifests for file in each.files.values()}
            assert set(data_files(blobs)) == listed
            assert not [blob for blob in blobs.blobs("m/") if "/.draft" in blob.key]
            assert (blobs.blobs("m/uploads/"), unfinished(blobs)) == ([], [])
    assert states == {(b"old",), (b"old", b"new"), (b"new",)}
    assert open_uploads or kind == "folder"


def test_a_drop_that_an_alias_overtakes_releases_its_lease(store, monkeypatch):
    save(store)
    begin_drop = Aliases.begin_drop

    def overtaken(aliases, choose):
        aliases.point("prod", 1)
        return begin_drop(aliases, choose)

    monkeypatch.setattr(Aliases, "begin_drop", overtaken)
    with pytest.raises(Error, match="prod"):
        drop(store, "m@1")
    assert [blob.key for blob in store.blobs.blobs("m/uploads/")] == []
