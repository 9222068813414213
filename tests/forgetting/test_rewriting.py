"""A rewrite leaves every version whole, whenever it is killed and whoever else writes."""

import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from forgetting.traces import contents, traces
from sqlrec_runtime.errors import Error
from sqlrec_runtime.store import remote
from sqlrec_runtime.store.folder import DRAFT
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.rewriting import SILENT_SECONDS, rewrite_versions
from sqlrec_runtime.store.store import ModelStore, open_store
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.store.versions import RewrittenError
from stored_models import METADATA, drop, read, remote_only, save, unfinished
from support import Killed

EVERYONE = b"ann-71c2 bob-93e4 eve-55a0"
WRITES = ("put", "create", "delete", "discard_unfinished")


class Watched:
    """Blobs that call `before` ahead of each of these operations."""

    def __init__(self, blobs, operations, before):
        self._blobs = blobs
        self._operations = operations
        self._before = before

    def __getattr__(self, name):
        if name in self._operations:
            self._before()
        return getattr(self._blobs, name)


def erase(store, name):
    def edit(stored, rewrite):
        for file in stored.files(""):
            rewrite.add(file, stored.read(file).replace(name.encode(), b"-"))
        statement = stored.metadata.statement
        if name not in statement:
            return stored.metadata
        return stored.metadata.model_copy(update={"statement": statement.replace(name, "-")})

    return rewrite_versions(store, "m", edit)


def fill(store):
    """Two versions that share a file."""
    metadata = METADATA.model_copy(update={"statement": EVERYONE.decode()})
    for base in (None, 1):
        with store.upload("m") as upload:
            if base:
                upload.reuse("file", store.open_version("m", base), "file")
            else:
                upload.add("file", EVERYONE)
            upload.add("weights", b"of all")
            store.commit("m", upload, metadata, "job")


def at_step(store, step, action, operations=(*WRITES, "get", "blobs")):
    """A view of the store that runs `action` just before that operation, and a list of its results."""
    steps = count()
    results = []

    def before():
        if next(steps) == step:
            results.append(action())

    return ModelStore(Watched(store.blobs, operations, before)), results


def dying_at(store, step):
    """Once it is dead, none of its handlers can change anything."""
    steps = count()

    def before():
        if next(steps) >= step:
            raise Killed

    return ModelStore(Watched(store.blobs, WRITES, before))


def copies_of(store, tmp_path):
    """Copies of a folder's store, without end."""
    for step in count():
        yield step, open_store(str(shutil.copytree(store.location, tmp_path / f"copy{step}")))


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.mark.parametrize(
    "kind", ["folder", *(pytest.param(each, marks=pytest.mark.long) for each in ("s3", "oss"))]
)
def test_a_kill_at_any_step(location, tmp_path, monkeypatch):
    for step in count():
        cache = tmp_path / f"cache{step}"
        monkeypatch.setenv("SQLREC_CACHE", str(cache))
        store = open_store(f"{location}/{step}")
        fill(store)
        store.aliases("m").point("prod", 1)
        try:
            erase(dying_at(store, step), "bob-93e4")
        except Killed:
            pass
        else:
            break
        for model in ("m@prod", "m@2"):
            assert read(store, model) in (EVERYONE, b"ann-71c2 - eve-55a0")
        assert not erase(store, "bob-93e4").is_busy
        assert traces("bob-93e4", store.location, cache) == []
        assert (store.versions("m"), store.aliases("m").current()) == ([1, 2], {"prod": 1})
        assert read(store, "m@1") == read(store, "m@2") == b"ann-71c2 - eve-55a0"
        # What the killed one had written holds the others, and must not outlast them.
        erase(store, "eve-55a0")
        assert traces("eve-55a0", store.location, cache) == []
    assert step > 10
    files = [store.open_version("m", each).manifest.files["file"] for each in (1, 2)]
    assert files[0] == files[1]
    assert store.blobs.blobs("m/uploads/") == []


def test_a_second_rewrite_at_any_step(store, tmp_path):
    fill(store)
    for step, copy in copies_of(store, tmp_path):
        watched, results = at_step(copy, step, lambda copy=copy: erase(copy, "eve-55a0"))
        erase(watched, "bob-93e4")
        if not results:
            break
        assert read(copy, "m@1") == read(copy, "m@2") == b"ann-71c2 - -"
        assert traces("bob-93e4", copy.location) == traces("eve-55a0", copy.location) == []
    assert step > 30


def test_a_drop_at_any_step(store, tmp_path):
    fill(store)
    for step, copy in copies_of(store, tmp_path):
        watched, results = at_step(copy, step, lambda copy=copy: drop(copy, "m@1"))
        erase(watched, "bob-93e4")
        if not results:
            break
        assert copy.versions("m") == [2]
        assert read(copy, "m@2") == b"ann-71c2 - eve-55a0"
        assert traces("bob-93e4", copy.location) == []
        drop(copy, "m")
        assert traces("ann-71c2", copy.location) == []
    assert step > 30


def test_a_rewrite_at_any_step_of_a_save_that_shares_files(store, tmp_path):
    """The save is erased too, or fails, or the rewrite says that it must run again."""
    fill(store)
    for step, copy in copies_of(store, tmp_path):
        watched, results = at_step(copy, step, lambda copy=copy: erase(copy, "bob-93e4"))
        try:
            base = watched.open_version("m", 2)
            with watched.upload("m") as upload:
                upload.reuse("file", base, "file")
                watched.commit("m", upload, METADATA, "job")
        except RewrittenError:
            assert copy.versions("m") == [1, 2]
        if not results:
            break
        assert all(read(copy, f"m@{each}") for each in copy.versions("m"))
        if results[0].is_busy:
            erase(copy, "bob-93e4")
        assert traces("bob-93e4", copy.location) == []
    assert step > 10


def test_a_version_that_is_saved_meanwhile_is_rewritten_too(store):
    fill(store)
    watched, _ = at_step(store, 4, lambda: save(store, EVERYONE), WRITES)
    assert erase(watched, "bob-93e4").versions == {1, 2, 3}
    assert traces("bob-93e4", store.location) == []


def test_a_reader_of_the_old_manifest_starts_again(store):
    fill(store)
    old = store.open_version("m", 1)
    revisions = []

    def read_after_a_rewrite(stored):
        revisions.append(stored.revision)
        erase(store, "bob-93e4")
        return stored.read("file")

    assert store.load(ModelRef("m", 1), read_after_a_rewrite) == b"ann-71c2 - eve-55a0"
    assert revisions == [0, 1]
    with pytest.raises(Error, match=r"m@1 in .* has been rewritten by FORGET"):
        old.read("file")


def test_what_killed_saves_and_drops_have_left(store, tmp_path):
    fill(store)
    save(store, b"bob-93e4 alone")
    root = Path(store.location, "m")
    (root / "versions/00000003.dropped").touch()  # The drop got no further.
    (root / "versions" / f"{DRAFT}1").write_bytes(EVERYONE)
    killed = Upload(store.blobs, "m")
    with killed.lease.kept_alive():
        killed.add("file", EVERYONE)
    (root / "files" / killed.lease.id / f"{DRAFT}2").write_bytes(EVERYONE)
    assert erase(store, "bob-93e4").is_busy
    assert killed.lease.is_held()

    for lease in root.glob("uploads/*"):
        long_ago = lease.stat().st_mtime - SILENT_SECONDS - 1
        os.utime(lease, (long_ago, long_ago))
    assert not erase(store, "bob-93e4").is_busy
    assert traces("bob-93e4", root) == []
    assert list(root.glob("uploads/*")) == []
    with pytest.raises(Error, match="cleared as abandoned"):
        store.commit("m", killed, METADATA, "job")


def test_a_damaged_version_is_reported_and_the_others_are_rewritten(store):
    fill(store)
    save(store, b"bob-93e4 alone")
    Path(store.location, "m/versions/00000003.json").write_bytes(b"{")
    outcome = erase(store, "bob-93e4")
    assert (outcome.versions, list(outcome.damage)) == ({1, 2}, [3])
    assert traces(EVERYONE.decode(), store.location) == []


@remote_only
def test_a_bucket_loses_unfinished_uploads_and_the_cache_old_files(store, blobs, tmp_path):
    fill(store)
    save(store, b"bob-93e4 alone")
    assert read(store, "m@3") and read(store, "m@1")
    drop(store, "m@3")
    ended = Upload(blobs, "m")
    ended.lease.renew()
    remote._retried(blobs._bucket.begin, f"{blobs._prefix}m/files/{ended.lease.id}/large", {})
    assert len(traces("bob-93e4", tmp_path / "cache")) == 2
    assert not erase(store, "bob-93e4").is_busy
    assert traces("bob-93e4", store.location, tmp_path / "cache") == []
    assert unfinished(blobs) == []
    assert b"of all" in contents(tmp_path / "cache").values()
