import re
import uuid
from contextlib import ExitStack
from functools import cache

import pytest

import clickhouse_server
import database_servers
import sqlrec
from database_traits import WAREHOUSES, InWarehouse
from servers import served
from support import QUICK, Recorder, Workspace

KINDS = ["duckdb", "sqlite", "postgres", "pgbouncer", "mariadb", "mysql", *WAREHOUSES]
# Of the one suite, `make test` gives these a test of each guarantee, and `make test-long` the rest.
# Each shares the steps of a write with one that gets all: MaxCompute, MySQL or PostgreSQL.
SUITE = (
    "test_every_database.py",
    "test_no_table_is_lost.py",
    "test_types.py",
    "test_writes.py",
    "test_values_fit.py",
    "test_worked_values.py",
)
SAMPLED = ("spark", "hive", "clickhouse", "mariadb", "pgbouncer")
ALWAYS = re.compile(
    "arrives_unchanged|come_back|from_elsewhere|same_shape_under_a_view|fails_halfway.*append|comes_back_or"
)


def pytest_itemcollected(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    kind = given.get("db") or given.get("kind")
    if item.path.name in SUITE and kind in SAMPLED and not ALWAYS.search(item.name):
        item.add_marker("long")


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
def hive(spark, monkeypatch):
    """Only Hive's catalog takes STORED AS. test_local_spark.py writes into that."""
    monkeypatch.setattr("sqlrec.database.hive.Hive.storage", "USING PARQUET")
    return spark.hive


@pytest.fixture(scope="session")
def clickhouse():
    yield from served(clickhouse_server.clickhouse)


@pytest.fixture(scope="session")
def maxcompute():
    from fake_maxcompute import maxcompute  # PyODPS takes a while to import.

    yield from served(maxcompute)


@pytest.fixture(scope="session")
def administrator():
    """One lasting session for each address."""
    with ExitStack() as sessions:
        yield cache(lambda address: sessions.enter_context(sqlrec.connect(address)))


@pytest.fixture
def open_db(request, tmp_path, warm_worker, administrator):
    """Opens a session on a new, empty database of a kind."""

    def open_db(kind):
        name = f"d{uuid.uuid4().hex}"
        address = str(tmp_path / f"{name}.{kind}")
        if kind == "spark":
            address = request.getfixturevalue(kind).url
        elif kind in WAREHOUSES:
            address = request.getfixturevalue(kind)
        elif kind not in ("duckdb", "sqlite"):
            url = request.getfixturevalue("postgres" if kind == "generic" else kind)
            database_servers.administer(
                url + "postgres" * url.startswith("postgres"), f"CREATE DATABASE {name}"
            )
            # A driver without a path of its own takes the generic one.
            address = (url.replace("://", "+pg8000://") if kind == "generic" else url) + name
        if kind == "maxcompute":
            address += name  # The stand-in has a project of any name.
        elif kind in ("hive", "clickhouse"):
            administrator(address).sql(f"CREATE DATABASE {name}")
            address = f"/{name}".join(address.rsplit("/", 1))
        opener = InWarehouse if kind in WAREHOUSES else Workspace
        workspace = opener(tmp_path, warm_worker, Recorder(), address)
        workspace.prefix = ""  # What another session must write before a table's name
        if kind == "spark":  # Its address names no database.
            workspace.sql(f"CREATE DATABASE {name}; USE {name}")
            workspace.prefix = f"{name}."
        workspace.address = address
        workspace.kind = {"pgbouncer": "postgres", "mariadb": "mysql"}.get(kind, kind)
        request.addfinalizer(workspace.close)
        return workspace

    return open_db


@pytest.fixture(params=[*KINDS, "generic"])
def db(request, open_db):
    return open_db(request.param)
