import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from sqlrec import Error
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import ABANDONED_AFTER_SECONDS, open_store

METADATA = ModelMetadata(
    type="DeepFM", created=datetime.now(UTC), statement="", program="", features=[], labels=[],
    options={}, summary=[], metrics={"auc": 0.5}, rows=1, steps=1, seconds=1, libraries={},
)  # fmt: skip


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "models"


@pytest.fixture
def store(folder):
    return open_store(str(folder))


def save(store, data=b"weights", name="m"):
    with store.upload(name) as upload:
        upload.add("file", data)
        return store.commit(name, upload, METADATA, "job")


def read(store, text):
    return store.open(ModelRef.parse(text)).read("file")


def data_files(folder):
    return list(folder.glob("m/files/*/*"))


def test_versions_by_name_number_and_alias(store):
    assert [save(store, b"one"), save(store, b"two")] == [1, 2]
    store.aliases("m").point("prod", 1)
    assert [read(store, text) for text in ("M", "m@1", "m@PROD")] == [b"two", b"one", b"one"]
    store.aliases("m").point("prod", 2)
    assert read(store, "m@prod") == b"two"


def test_a_missing_model_names_the_store_and_the_choices(store, folder):
    save(store, name="clicks")
    with pytest.raises(Error, match=f"no model clikcs in {folder}. Did you mean clicks"):
        read(store, "clikcs")
    with pytest.raises(Error, match="Its versions are 1"):
        read(store, "clicks@2")
    with pytest.raises(Error, match="no aliases"):
        read(store, "clicks@prod")


def test_racing_saves_are_all_kept(store):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(lambda n: save(store, b"%d" % n), range(24)))
    assert sorted(versions) == list(range(1, 25))
    assert [read(store, f"m@{version}") for version in versions] == [b"%d" % n for n in range(24)]


def test_a_dropped_number_is_never_used_again(store, folder):
    save(store), save(store)
    assert store.drop(ModelRef.parse("m@2"), cascade=False) == [2]
    assert (save(store), store.versions("m"), len(data_files(folder))) == (3, [1, 3], 2)
    store.drop(ModelRef.parse("m"), cascade=False)
    assert (store.names(), data_files(folder), save(store)) == ([], [], 4)


def test_an_aliased_version_needs_cascade(store):
    save(store)
    store.aliases("m").point("prod", 1)
    with pytest.raises(Error, match="CASCADE"):
        store.drop(ModelRef.parse("m"), cascade=False)
    assert read(store, "m@prod") == b"weights"
    store.drop(ModelRef.parse("m@1"), cascade=True)
    assert store.aliases("m").current() == {}


def test_a_file_that_a_later_version_lists_survives_a_drop(store):
    save(store, b"base")
    with store.upload("m") as upload:
        upload.files.update(store.open_version("m", 1).manifest.files)
        store.commit("m", upload, METADATA, "job")
    store.drop(ModelRef.parse("m@1"), cascade=False)
    assert read(store, "m") == b"base"


KILLED_SAVE = """
import os, signal, sys
from sqlrec_runtime.store.store import open_store
store, left = open_store(sys.argv[1]), int(sys.argv[2])
metadata, sync = store.open_version("m", 1).metadata, os.fsync
def fsync(descriptor):
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
    sync(descriptor)
os.fsync = fsync
with store.upload("m") as upload:
    upload.add("file", b"new")
    upload.add("other", b"new")
    store.commit("m", upload, metadata, "job")
"""


@pytest.mark.parametrize("writes", range(1, 9))
def test_a_kill_at_any_write_leaves_no_partial_version(store, folder, writes):
    save(store, b"old")
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, folder, str(writes)])
    assert killed.returncode == -signal.SIGKILL
    committed = writes == 8
    assert store.versions("m") == ([1, 2] if committed else [1])
    assert read(store, "m") == (b"new" if committed else b"old")

    leftovers = data_files(folder)
    save(store)
    assert set(leftovers) <= set(data_files(folder)), "a recent upload may still be running"
    for marker in folder.glob("m/uploads/*"):
        os.utime(marker, (0, time.time() - ABANDONED_AFTER_SECONDS - 1))
    save(store)
    assert len(data_files(folder)) == (5 if committed else 3)
    assert not list(folder.glob("m/uploads/*"))


def test_a_failed_save_leaves_nothing(store, folder):
    with pytest.raises(ZeroDivisionError), store.upload("m") as upload:
        upload.add("file", b"half")
        raise ZeroDivisionError
    assert (store.names(), data_files(folder)) == ([], [])


def test_damage_is_a_checksum_error(store, folder):
    save(store)
    data_files(folder)[0].write_bytes(b"weighte")
    with pytest.raises(Error, match="checksum"):
        read(store, "m")
    manifest = folder / "m/versions/00000001.json"
    for text in (manifest.read_text().replace("0.5", "0.9"), "{", "[]"):
        manifest.write_text(text)
        with pytest.raises(Error, match="checksum"):
            store.open_version("m", 1)
    assert store.drop(ModelRef.parse("m"), cascade=False) == [1]


def test_a_newer_format_asks_for_an_upgrade(store, folder):
    save(store)
    (folder / "m/versions/00000001.json").write_text(json.dumps({"format": 999}))
    with pytest.raises(Error, match="Upgrade"):
        read(store, "m")


@pytest.mark.parametrize(
    "text",
    [
        "../x",
        "a/b",
        "/x",
        "..",
        "a..b",
        ".x",
        "",
        "a b",
        "x" * 300,
        "m@",
        "m@../x",
        "file:///tmp/..",
    ],
)
def test_names_that_could_leave_the_store_are_refused(text):
    with pytest.raises(Error, match="not a valid"):
        ModelRef.parse(text)


def test_a_url_names_its_store(store, folder):
    save(store)
    ref = ModelRef.parse(f"{folder.as_uri()}/M@1")
    assert open_store(ref.store).open(ref).read("file") == b"weights"
