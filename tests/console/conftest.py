import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from console_page import browsing
from console_shop import flags_of, open_shop
from http_server import serving
from servers import unavailable
from support import Recorder, Workspace


@pytest.fixture(scope="session")
def shop(tmp_path_factory, warm_worker):
    """No test changes it. `own_shop` is a copy to change."""
    with Workspace(tmp_path_factory.mktemp("shop"), warm_worker, Recorder()) as db:
        open_shop(db)
        yield db


@pytest.fixture
def own_shop(db, shop):
    ignored = shutil.ignore_patterns("data.duckdb*", "jobs", "*-shm")
    shutil.copytree(shop.settings.home, db.settings.home, ignore=ignored, dirs_exist_ok=True)
    return db


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop, "home@prod", "ranker", *flags_of(shop), "--where", "in_stock") as started:
        yield started


@pytest.fixture(scope="module")
def browser():
    """For one file, since Playwright keeps an event loop running that other tests would meet."""
    if not (path := shutil.which("chromium")):
        unavailable("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def console(browser, server):
    with browsing(browser, server.url) as opened:
        yield opened
