import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import database_servers
import spark_server
from servers import served, unavailable
from sqlrec.launch.worker import Worker
from support import Recorder, Workspace

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A run started in the background inherits an ignored Ctrl-C, and so would the shells under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test runs in an empty folder, with none of the developer's settings."""
    monkeypatch.chdir(tmp_path)
    for name in (
        "SQLREC_HOME",
        "SQLREC_DATASOURCE",
        "SQLREC_MODELS",
        "SQLREC_STAGE",
        "SQLREC_LIVE_STORE",
        "SQLFLOW_DATASOURCE",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def warm_worker():
    worker = Worker()
    yield worker
    worker.stop()


@pytest.fixture
def db(tmp_path, warm_worker):
    """A new database and store, with the worker that all tests share."""
    with Workspace(tmp_path, warm_worker, Recorder()) as workspace:
        yield workspace


@pytest.fixture(scope="module")
def shared_db(tmp_path_factory, warm_worker):
    """The same for a whole file, whose tests share a trained model."""
    with Workspace(tmp_path_factory.mktemp("shared"), warm_worker, Recorder()) as workspace:
        yield workspace


@pytest.fixture(scope="session")
def postgres():
    yield from served(database_servers.postgres)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One for the whole run. SQLREC_TEST_SPARK names a home in which to join one that runs."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    home = Path(os.environ.get("SQLREC_TEST_SPARK", shared))
    yield from served(lambda: spark_server.spark(home))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SQLREC_TEST_DATA")
    if not (folder and Path(folder, "adult").is_dir()):
        unavailable("SQLREC_TEST_DATA does not name a folder with adult/ and movielens/")
    return Path(folder).absolute()
