import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sqlrec import Error
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from stored_models import METADATA, data_files, drop, read, save


def test_versions_by_name_number_and_alias(store):
    assert [save(store, b"one"), save(store, b"two")] == [1, 2]
    store.aliases("m").point("prod", 1)
    assert [read(store, text) for text in ("M", "m@1", "m@PROD")] == [b"two", b"one", b"one"]
    store.aliases("m").point("prod", 2)
    assert read(store, "m@prod") == b"two"


def test_a_missing_model_names_the_store_and_the_choices(store, blobs):
    save(store, name="clicks")
    with pytest.raises(Error, match=f"no model clikcs in {blobs.location}. Did you mean clicks"):
        read(store, "clikcs")
    with pytest.raises(Error, match="Its versions are 1"):
        read(store, "clicks@2")
    with pytest.raises(Error, match="no aliases"):
        read(store, "clicks@prod")


def test_racing_saves_are_all_kept(store):
    with ThreadPoolExecutor(5) as pool:
        versions = list(pool.map(lambda n: save(store, b"%d" % n), range(10)))
    assert sorted(versions) == list(range(1, 11))
    assert [read(store, f"m@{version}") for version in versions] == [b"%d" % n for n in range(10)]


def test_a_dropped_number_is_never_used_again(store, blobs):
    save(store), save(store)
    assert drop(store, "m@2") == [2]
    assert (save(store), store.versions("m"), len(data_files(blobs))) == (3, [1, 3], 2)
    drop(store, "m")
    assert (store.names(), data_files(blobs), save(store)) == ([], [], 4)


def test_an_aliased_version_needs_cascade(store):
    save(store)
    store.aliases("m").point("prod", 1)
    with pytest.raises(Error, match="CASCADE"):
        drop(store, "m")
    assert read(store, "m@prod") == b"weights"
    store.drop(ModelRef.parse("m@1"), cascade=True)
    assert store.aliases("m").current() == {}


def test_keep_newest_spares_aliased_versions(store, blobs):
    for _ in range(5):
        save(store)
    store.aliases("m").point("prod", 2)
    assert [store.keep_newest("m", count) for count in (9, 2, 2)] == [[], [1, 3], []]
    assert (store.versions("m"), len(data_files(blobs))) == ([2, 4, 5], 3)
    assert blobs.blobs("m/uploads/") == []


def test_an_alias_moves_only_from_the_expected_version(store):
    save(store), save(store)
    aliases = store.aliases("m")
    assert [aliases.move("prod", 1, None), aliases.move("prod", 2, None)] == [True, False]
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: aliases.move("prod", 2, 1), range(4))) == 1
    assert aliases.current() == {"prod": 2}
    with pytest.raises(Error, match="no m@3"):
        aliases.point("prod", 3)


def test_aliases_in_the_older_layout_of_one_log_each_are_kept(store, blobs):
    save(store)
    for key, version in (("prod/00000001", 1), ("old/00000001", 1), ("old/00000002", None)):
        blobs.put(f"m/aliases/{key}.json", json.dumps({"version": version}).encode())
    store.aliases("m").point("best", 1)
    assert store.aliases("m").current() == {"best": 1, "prod": 1}


def test_a_reused_file_lasts_as_long_as_a_version_lists_it(store, blobs):
    save(store, b"base")
    with store.upload("m") as upload:
        upload.reuse("file", store.open_version("m", 1), "file")
        store.commit("m", upload, METADATA, "job")
    drop(store, "m@1")
    assert (read(store, "m"), len(data_files(blobs))) == (b"base", 1)
    with store.upload("other") as upload, pytest.raises(Error, match="same name and store"):
        upload.reuse("file", store.open_version("m", 2), "file")
    drop(store, "m@2")
    assert data_files(blobs) == []


def test_reading_a_version_that_was_dropped_meanwhile_says_so(store):
    save(store)
    stored = store.open_version("m", 1)
    drop(store, "m")
    with pytest.raises(Error, match="has been dropped"):
        stored.read("file")


def test_a_failed_save_leaves_nothing(store, blobs):
    with pytest.raises(ZeroDivisionError), store.upload("m") as upload:
        upload.add("file", b"half")
        raise ZeroDivisionError
    assert (store.names(), data_files(blobs)) == ([], [])


def test_damage_is_a_checksum_error(store, blobs):
    save(store)
    blobs.put(data_files(blobs)[0], b"weighte")
    with pytest.raises(Error, match="checksum"):
        read(store, "m")
    manifest = "m/versions/00000001.json"
    for text in (blobs.get(manifest).decode().replace("0.5", "0.9"), "{", "[]"):
        blobs.put(manifest, text.encode())
        with pytest.raises(Error, match="checksum"):
            store.open_version("m", 1)
    assert drop(store, "m") == [1]


def test_a_newer_format_asks_for_an_upgrade(store, blobs):
    save(store)
    blobs.put("m/versions/00000001.json", json.dumps({"format": 999}).encode())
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


def test_a_url_names_its_store(store, location, server):
    save(store)
    ref = ModelRef.parse(f"{location}/M@1" if server else f"file://{location}/M@1")
    assert open_store(ref.store).open(ref).read("file") == b"weights"
