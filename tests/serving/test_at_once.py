"""A quick, plain list is made on the event loop itself. Any other request gets a thread."""

import asyncio
import json
import threading

import httpx
import pytest

from shop import TABLES
from sqlrec_runtime.serving import scheduling
from sqlrec_runtime.serving.app import application
from sqlrec_runtime.serving.experiments import ExperimentFollower
from sqlrec_runtime.serving.hub import LocalHub
from sqlrec_runtime.serving.loaded import LoadedModel
from sqlrec_runtime.serving.registry import Registry
from sqlrec_runtime.serving.settings import ServeSettings


@pytest.fixture
def ask(db, tmp_path, monkeypatch):
    """Gives a request's items, and where each attempt at them began."""
    db.sql(TABLES)
    db.sql("FROM sales TO TRAIN ItemKNN COLUMN shopper FOR user COLUMN item FOR item INTO m")
    settings = ServeSettings(str(db.models), tmp_path, ("m",), hosts=None, has_console=False)
    hub = LocalHub(settings)
    registry = Registry(settings, hub)
    app = application(
        settings, registry, ExperimentFollower(settings, registry, hub, None), hub, None
    )
    places = []
    answer = LoadedModel.make_list

    def noted(*arguments):
        is_in_pool = threading.current_thread().name.startswith("ThreadPoolExecutor")
        places.append("thread" if is_in_pool else "loop")
        return answer(*arguments)

    monkeypatch.setattr(LoadedModel, "make_list", noted)

    async def post(body):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.post("http://localhost/v1/models/m:recommend", content=body)

    def ask(text=None, **body):
        places.clear()
        return asyncio.run(post(text or json.dumps(body))).json().get("items"), list(places)

    return ask


def test_only_what_has_been_quick_stays_on_the_loop(ask, monkeypatch):
    monkeypatch.setattr(scheduling, "_INLINE_SECONDS", 60)
    items, places = ask(user=1)
    assert places == ["thread"]
    assert ask(user=1) == (items, ["loop"])
    for heavier in ({"k": 101}, {"options": {"diversity": 0.1}}, {"exclude": list(range(999))}):
        assert ask(user=1, **heavier)[1] == ["thread"]
    monkeypatch.setattr(scheduling, "_INLINE_SECONDS", -1)
    assert ask(user=1) == (items, ["loop", "thread"])
    assert ask(user=1) == (items, ["thread"])


def test_a_small_body_that_is_deeply_nested_is_refused_like_a_large_one(ask):
    assert ask("[" * 1020) == (None, [])
