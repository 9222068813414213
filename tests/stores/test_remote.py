"""What only a network can do wrong, and the cache."""

import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sqlrec import Error
from sqlrec_runtime import errors
from sqlrec_runtime.store.cache import Cache
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.oss import endpoint_and_region
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store
from stored_models import data_files, oss_only, read, remote_only, save, unfinished

LARGE = hashlib.shake_128().digest(6 * 2**20)
BUSY = (503, "SlowDown")


@remote_only
@pytest.mark.parametrize("fault", [(500, "InternalError"), "cut", "lost"])
def test_each_step_of_a_save_is_retried(store, blobs, server, fault):
    steps = [r"POST.*\?uploads", "partNumber=2", "POST.*uploadId", "PUT.*versions/", "list-type"]
    for step in [*steps, "PUT.*aliases/", "GET.*files/.*/file", "DELETE"]:
        server.fail(step, fault)
    assert save(store, LARGE) == 1
    assert store.aliases("m").move("prod", 1, expected=None)
    assert read(store, "m@prod") == LARGE
    assert (store.versions("m"), server.faults, unfinished(blobs)) == ([1], [], [])


@remote_only
def test_a_retried_create_does_not_claim_the_same_bytes_from_another_writer(blobs, server):
    assert blobs.create("a/key", b"same")
    server.fail("PUT.*a/key", "lost")
    assert not blobs.create("a/key", b"same")


@remote_only
def test_a_commit_that_gets_no_answer_keeps_its_files(store, server):
    server.fail("PUT.*versions/", "lost", times=4)
    with pytest.raises(Error, match="no answer in 4 attempts"):
        save(store)
    assert read(store, "m") == b"weights"


@remote_only
def test_a_failed_part_leaves_nothing(store, blobs, server):
    server.fail("partNumber=2", BUSY, times=4)
    with pytest.raises(Error, match="503 SlowDown, after 4 attempts"):
        save(store, LARGE)
    assert (blobs.blobs(""), unfinished(blobs)) == ([], [])


@remote_only
def test_a_spoiled_download_is_fetched_again(blobs, server):
    blobs.put("a/key", b"some bytes")
    server.fail("GET", "half"), server.fail("GET", "flip")
    assert (blobs.get("a/key"), server.faults) == (b"some bytes", [])
    server.fail("GET", "flip", times=4)
    with pytest.raises(Error, match="checksum"):
        blobs.get("a/key")


@remote_only
def test_lists_are_whole_when_pages_are_short(blobs, server):
    keys = sorted(f"{name}/{file}" for name in ("a", "a.b", "点击") for file in ("1", "x y+z", "3"))
    for key in keys:
        blobs.put(key, b"")
    server.page_size = 2
    server.fail("continuation-token=[^&]", BUSY)
    assert [blob.key for blob in blobs.blobs("")] == keys
    assert (blobs.folders(), server.faults) == (["a", "a.b", "点击"], [])


@remote_only
def test_errors_name_the_fix(kind, location, server, monkeypatch):
    prefix = "AWS" if kind == "s3" else "OSS"
    with pytest.raises(Error, match="bucket does not exist"):
        open_store(f"{kind}://absent/models").names()
    server.fail("PUT", (403, "AccessDenied"))
    with pytest.raises(Error, match=f"write to the model store {location}: permission denied"):
        open_store(location).check_writable("m")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        variable = "AWS_ENDPOINT_URL" if kind == "s3" else "OSS_ENDPOINT"
        monkeypatch.setenv(variable, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(Error, match=f"no answer.*{variable}"):
            open_store(location).names()
        monkeypatch.delenv(f"{prefix}_ACCESS_KEY_ID")
        with pytest.raises(Error, match=f"no keys.*{prefix}_ACCESS_KEY_ID"):
            open_store(location).names()


@oss_only
@pytest.mark.parametrize("variable", ["OSS_ACCESS_KEY_ID", "OSS_ACCESS_KEY_SECRET"])
def test_wrong_keys_are_not_repeated(location, variable, monkeypatch):
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(Error, match="keys are wrong") as caught:
        open_store(location).names()
    assert "hunter2" not in str(caught.value)


@oss_only
def test_a_versioned_bucket_can_be_read_but_not_written(store, location, server, monkeypatch):
    save(store)
    monkeypatch.setattr(server.fake, "versioned", True)
    with pytest.raises(Error, match="never had versioning"):
        open_store(location).check_writable("m")
    assert read(open_store(location), "m") == b"weights"


@pytest.mark.parametrize(
    ("variable", "value", "host"),
    [
        ("OSS_REGION", "cn-beijing", "oss-cn-beijing"),
        ("OSS_ENDPOINT", "oss-cn-beijing-internal.aliyuncs.com", "oss-cn-beijing-internal"),
    ],
)
def test_the_oss_region_and_endpoint_give_each_other(variable, value, host, monkeypatch):
    monkeypatch.setenv(variable, value)
    assert endpoint_and_region() == (f"https://{host}.aliyuncs.com", "cn-beijing")


@remote_only
@pytest.mark.parametrize(
    "rest", ["id:hunter2@bucket/m", "id:hunter2/x@bucket/m", "hunter2@b/m", "bucket/m?key=hunter2"]
)
def test_keys_in_a_url_are_refused_and_not_repeated(kind, server, rest):
    for opener in (open_blobs, ModelRef.parse):
        with pytest.raises(Error, match="takes no keys") as caught:
            opener(f"{kind}://{rest}")
        assert "hunter2" not in str(caught.value)


def test_s3_without_boto3_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    with pytest.raises(Error, match=r"sqlrec\[s3\]"):
        open_store("s3://bucket/models")


@remote_only
def test_a_file_is_downloaded_once_unless_its_copy_is_damaged(store, blobs, server, tmp_path):
    save(store)
    (key,) = data_files(blobs)
    assert [read(store, "m"), read(store, "m")] == [b"weights"] * 2
    (entry,) = (tmp_path / "cache/files").iterdir()
    entry.write_bytes(b"damaged")
    assert [read(store, "m"), read(store, "m")] == [b"weights"] * 2
    assert sum(line.startswith("GET") and key in line for line in server.requests) == 2


@remote_only
def test_an_unwritable_cache_is_no_failure(store, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    save(store)
    assert read(store, "m") == b"weights"


def test_a_user_without_a_home_has_no_cache(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "SQLREC_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 54_321)
    assert Cache.from_environment() is None


def test_the_cache_evicts_the_least_recently_used_and_only_its_own(tmp_path):
    cache, files = Cache(tmp_path, 25), [bytes([n]) * 10 for n in range(3)]
    first, second, third = (hashlib.sha256(data).hexdigest() for data in files)
    (tmp_path / "notes").write_bytes(bytes(100))
    cache.put(first, files[0]), cache.put(second, files[1])
    os.utime(tmp_path / first, (1, 1)), os.utime(tmp_path / second, (2, 2))
    assert cache.get(first) == files[0]
    cache.put(third, files[2])
    assert {path.name for path in tmp_path.iterdir()} == {first, third, "notes"}


def test_users_of_one_cache_never_see_a_wrong_file(tmp_path):
    def use(number):
        cache, data = Cache(tmp_path, 30_000), bytes([number % 7]) * 10_000
        checksum = hashlib.sha256(data).hexdigest()
        cache.put(checksum, data)
        return cache.get(checksum) in (data, None)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(use, range(200)))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 30_000
