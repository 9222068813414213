import uuid

import pytest

from object_stores import minio_server, oss_server, s3_server
from servers import served
from sqlrec_runtime.store import remote
from sqlrec_runtime.store.locations import open_blobs, store_variables
from sqlrec_runtime.store.store import open_store


@pytest.fixture(scope="session")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture(scope="session")
def oss():
    with oss_server() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    yield from served(minio_server)


@pytest.fixture(autouse=True)
def no_real_store(monkeypatch, tmp_path):
    for name in store_variables():
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("SQLREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(remote, "PAUSES", (0.001,) * 3)
    monkeypatch.setattr(remote, "PART_BYTES", 5 * 2**20)


@pytest.fixture(params=["folder", "s3", "oss", "minio"])
def kind(request):
    return request.param


@pytest.fixture
def server(kind, request, monkeypatch, no_real_store):
    if kind == "folder":
        return None
    server = request.getfixturevalue(kind)
    server.reset()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def location(server, tmp_path):
    return f"{server.url}/{uuid.uuid4().hex[:8]}" if server else str(tmp_path / "models")


@pytest.fixture
def store(location):
    return open_store(location)


@pytest.fixture
def blobs(location):
    return open_blobs(location)
