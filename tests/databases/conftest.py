import os
import uuid

import pytest

import database_servers
from support import Recorder, Workspace

KINDS = ["duckdb", "sqlite", "postgres", "mariadb"]


def served(start):
    try:
        with start() as url:
            yield url
    except database_servers.NotInstalledError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def postgres():
    yield from served(database_servers.postgres)


@pytest.fixture(scope="session")
def mariadb():
    yield from served(database_servers.mariadb)


@pytest.fixture
def open_db(request, tmp_path, warm_worker):
    """Opens a session on a new, empty database of a kind."""

    def open_db(kind):
        name = f"d{uuid.uuid4().hex}"
        address = str(tmp_path / f"{name}.{kind}")
        if kind not in ("duckdb", "sqlite"):
            url = request.getfixturevalue("mariadb" if kind == "mariadb" else "postgres")
            database_servers.administer(
                url + "postgres" * (kind != "mariadb"), f"CREATE DATABASE {name}"
            )
            # A driver without a path of its own takes the generic one.
            address = (url.replace("://", "+pg8000://") if kind == "generic" else url) + name
        workspace = Workspace(tmp_path, warm_worker, Recorder(), address)
        workspace.kind, workspace.address = kind, address
        request.addfinalizer(workspace.close)
        return workspace

    return open_db


@pytest.fixture(params=[*KINDS, "generic"])
def db(request, open_db):
    return open_db(request.param)
