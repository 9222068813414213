from dataclasses import replace

import pytest

from shop import open_shop
from support import CLICKS, QUICK, Recorder, Workspace


@pytest.fixture(scope="session")
def trained(tmp_path_factory, warm_worker):
    with Workspace(tmp_path_factory.mktemp("stages"), warm_worker, Recorder()) as db:
        db.sql(f"{CLICKS}; FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m")
        yield open_shop(db)


@pytest.fixture
def db(trained):
    trained.events.clear()
    yield trained
    trained.settings = replace(trained.settings, stage=None)
