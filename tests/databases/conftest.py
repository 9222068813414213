import uuid

import pytest

import database_servers
from database_servers import served
from support import QUICK, Recorder, Workspace

KINDS = ["duckdb", "sqlite", "postgres", "pgbouncer", "mariadb", "mysql"]


@pytest.fixture(scope="session")
def postgres():
    yield from served(database_servers.postgres)


@pytest.fixture(scope="session")
def mariadb():
    yield from served(database_servers.mariadb)


@pytest.fixture(scope="session")
def mysql():
    yield from served(database_servers.mysql)


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    yield from served(lambda: database_servers.pgbouncer(postgres))


@pytest.fixture(scope="session")
def model(tmp_path_factory, warm_worker):
    """A small model of user_id, by its URL."""
    with Workspace(tmp_path_factory.mktemp("model"), warm_worker, Recorder()) as db:
        db.sql(f"""SELECT n % 9 AS user_id, n % 2 AS y FROM range(99) t(n)
            TO TRAIN DeepFM WITH {QUICK} LABEL y INTO m""")
    return f"'{(db.models / 'm').as_uri()}'"


@pytest.fixture
def open_db(request, tmp_path, warm_worker):
    """Opens a session on a new, empty database of a kind."""

    def open_db(kind):
        name = f"d{uuid.uuid4().hex}"
        address = str(tmp_path / f"{name}.{kind}")
        if kind not in ("duckdb", "sqlite"):
            url = request.getfixturevalue("postgres" if kind == "generic" else kind)
            database_servers.administer(
                url + "postgres" * url.startswith("postgres"), f"CREATE DATABASE {name}"
            )
            # A driver without a path of its own takes the generic one.
            address = (url.replace("://", "+pg8000://") if kind == "generic" else url) + name
        workspace = Workspace(tmp_path, warm_worker, Recorder(), address)
        workspace.address = address
        workspace.kind = {"pgbouncer": "postgres", "mariadb": "mysql"}.get(kind, kind)
        request.addfinalizer(workspace.close)
        return workspace

    return open_db


@pytest.fixture(params=[*KINDS, "generic"])
def db(request, open_db):
    return open_db(request.param)
