"""The summarizer's copy follows the live store, and the console's routes keep to their bounds."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pytest

import database_servers
from console_shop import experiments_until, fill, flags_of
from http_server import serving
from sqlrec_runtime.live.schema import EVENTS, LISTS, EventRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.serving import recent_replies
from sqlrec_runtime.serving.metrics import Replied
from sqlrec_runtime.spec.values.moments import DAY, wall_clock
from sqlrec_runtime.summaries import live_copy, yielding
from sqlrec_runtime.summaries.catalogue import Catalogues
from sqlrec_runtime.summaries.looks import Looks
from sqlrec_runtime.summaries.periods import HOUR, Period
from sqlrec_runtime.summaries.questions import ExperimentQuestion, Locations, TrafficQuestion
from sqlrec_runtime.summaries.traffic import summarize_traffic
from support import SQLREC, wait_until

WEEK = {"name": "week", "utc_offset_minutes": 0}


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    address = str(tmp_path / "live.sqlite")
    if request.param == "postgres":
        url = request.getfixturevalue("postgres")
        database_servers.administer(url + "postgres", "CREATE DATABASE summaries")
        address = url + "summaries"
    store = LiveStore(address)
    with closing(store.database):
        yield address, store


def test_the_copy_follows_new_removed_and_erased_rows(store, shop, tmp_path, monkeypatch):
    address, store = store
    monkeypatch.setattr(live_copy, "BLOCK_ROWS", 100)
    now = wall_clock()
    experiments = experiments_until(now)
    fill(address, experiments, now, lists=1000)
    locations = Locations(address, str(shop.models), {}, None, tmp_path / "copy")
    copy = live_copy.LiveCopy(store, locations.folder)
    looks = Looks(copy)

    def check(period):
        question = TrafficQuestion(Period(period, 0), None)
        *_, traffic = summarize_traffic(question, copy, Catalogues(locations))
        recent = f"WHERE time >= {traffic.window['since']}"
        (counts,) = (
            store.database.rows(f"""SELECT (SELECT count(*) FROM {EVENTS} {recent}), count(*),
            sum(CASE WHEN request_id IN (SELECT request_id FROM {EVENTS}) THEN 1 END)
            FROM {LISTS} {recent}""")
        )
        assert (traffic.total.events, traffic.total.lists, traffic.total.led_to_event) == counts
        for item in traffic.most_shown:
            query = f"SELECT count(*) FROM {LISTS} {recent} AND items LIKE ?"
            assert store.database.rows(query, [f'%"{item.key}"%']) == [(item.shown,)]

    def results(looks):
        stopped = experiments[2].model_copy(update={"stopped": now - 3 * DAY - 1})
        store.hold(f"{stopped.name}@{stopped.started}", 0)
        return list(looks.summarize(ExperimentQuestion(stopped.model_dump_json(), None)))[-1]

    check("day")
    assert len(list(locations.folder.glob("*lists*.parquet"))) <= 3
    check("week")
    store.remove_some_older_than(now - 5 * DAY)
    check("month")
    assert len(list(locations.folder.glob("*lists*.parquet"))) == 5
    earlier = results(looks)
    columns = "user_id, item_id, kind, time, arrived, user_is_integer, item_is_integer"
    store.database.change(f"INSERT INTO {EVENTS} ({columns}) SELECT {columns} FROM {EVENTS}")
    check("week")
    store.erase([str(user) for user in range(1000, 1400)])
    list(copy.update(0, checks_all=True))
    check("month")
    assert results(looks) == results(Looks(copy)) != earlier
    next(locations.folder.glob("*lists-900.parquet")).unlink()  # As a cleaner of old files would
    check("month")


def test_ids_that_look_alike_stay_apart_in_the_copy(tmp_path):
    ids = [f"cust{a:04}-ord{b:04}" for a in range(100) for b in range(100)]
    store = LiveStore(str(tmp_path / "live.sqlite"))
    store.add_events([EventRow(each, "1", None, 1, 1, None, None, each, 0, 1) for each in ids])
    copy = live_copy.LiveCopy(store, tmp_path / "copy")
    list(copy.update(0))
    with duckdb.connect() as database:
        rows = copy.rows(database, EVENTS, 0)
        counts = rows.aggregate("count(DISTINCT user_id), count(DISTINCT request_id)").fetchall()
    assert counts == [(len(ids), len(ids))]


def summary_of(server, route, body):
    return server.http.post(f"/console/{route}", json=body).json()["answer"]


def summarizers_of(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    children = [pid for task in tasks for pid in (task / "children").read_text().split()]
    return [
        int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()
    ]


@pytest.mark.long
def test_the_summarizer_starts_when_asked_is_replaced_and_ends_with_the_server(own_shop):
    with serving(own_shop, "home@prod", *flags_of(own_shop)) as server:
        assert summarizers_of(server) == []
        before = wait_until(lambda: summary_of(server, "traffic", WEEK)["summary"])["total"][
            "lists"
        ]
        (first,) = summarizers_of(server)
        assert os.getpriority(os.PRIO_PROCESS, first) > os.getpriority(os.PRIO_PROCESS, 0)

        os.kill(first, signal.SIGSTOP)
        server.ask("home:recommend", user=7)
        wait_until(lambda: summary_of(server, "traffic", WEEK)["progress"] is not None)
        os.kill(first, signal.SIGKILL)
        assert "has ended" in wait_until(lambda: summary_of(server, "traffic", WEEK)["error"])
        wait_until(
            lambda: summary_of(server, "traffic", WEEK)["summary"]["total"]["lists"] != before
        )
        (second,) = summarizers_of(server)

        with closing(sqlite3.connect(own_shop.settings.live_store)) as store, store:
            store.execute(f"ALTER TABLE {LISTS} RENAME TO elsewhere")
        error = wait_until(lambda: summary_of(server, "traffic", WEEK)["error"])
        assert error == "The live store cannot be read, and the server's log says why."
        assert "no such table" in server.log
    assert not Path(f"/proc/{second}").exists()


@pytest.mark.parametrize(
    ("busy_share", "busy_until", "rest"), [(0, 99, 0), (0.1, 99, 0.75), (20, 99, 7.5), (1, 3, 1.5)]
)
def test_the_summarizer_rests_while_the_server_is_busy(monkeypatch, busy_share, busy_until, rest):
    """In the first two seconds, it has worked for half a second."""
    passed = []
    clock = SimpleNamespace(perf_counter=lambda: sum(passed), process_time=lambda: 0)
    clock.sleep = passed.append
    monkeypatch.setattr(yielding, "time", clock)
    throttle = yielding.Throttle(lambda: busy_share * min(sum(passed), busy_until))
    passed.append(2)
    clock.process_time = lambda: 0.5
    throttle.rest()
    assert sum(passed) - 2 == pytest.approx(rest)


def test_reply_times_are_within_a_twentieth_of_the_exact_percentiles(monkeypatch):
    now = 20_000 * DAY + HOUR // 2
    monkeypatch.setattr(recent_replies, "wall_clock", lambda: now - 40 * DAY)
    replies = recent_replies.RecentReplies()
    replies.add(now - 31 * DAY, Replied("recommend", "m", 1, 500, 9.0))
    seconds = np.random.default_rng(0).lognormal(-6, 1, 5000)
    for number, each in enumerate(seconds):
        status = (200, 200, 422, 503, 200)[number % 5]
        replies.add(now - number % 2 * 3 * HOUR, Replied("recommend", "m", 1, status, each))
    monkeypatch.setattr(recent_replies, "wall_clock", lambda: now)
    day = replies.health(Period("day", 0))
    assert (day.total.requests, day.total.refused, day.total.failed) == (5000, 1000, 1000)
    assert [step.requests for step in day.steps[-4:]] == [2500, 0, 0, 2500]
    exact = np.percentile(seconds, [50, 99]) * 1000
    assert [day.total.median_ms, day.total.p99_ms] == pytest.approx(exact, rel=0.055)
    assert replies.health(Period("hour", 0)).total.requests == 2500
    assert replies.health(Period("month", 330)).total.requests == 5000


def test_an_allowed_site_cannot_read_the_console_and_other_models_stay_hidden(shop):
    site = {"Origin": "https://shop.example"}
    with serving(shop, "ranker", "--allow-origin", site["Origin"]) as server:
        reply = server.http.post("/console/server", json={}, headers=site)
        assert "access-control-allow-origin" not in reply.headers
        assert [model["name"] for model in reply.json()["models"]] == ["ranker"]
        assert reply.json()["experiments"] == []
        for route in ("versions", "details", "random-user", "abilities"):
            assert server.http.post(f"/console/models/home/{route}", json={}).status_code == 404
        for route, body in (
            ("abilities", {}),
            ("history", {"user": 1}),
            ("cards", {"keys": ["1"]}),
        ):
            assert server.http.post(f"/console/models/ranker/{route}", json=body).status_code == 422


def test_no_console(shop):
    with serving(shop, "home@2", "--no-console") as server:
        assert "--no-console" in server.http.get("/").json()["error"]
        assert server.http.post("/console/models/home/random-user", json={}).status_code == 404
        assert server.ask("home:recommend", user=7)["items"]


def test_an_image_column_that_no_item_has_is_refused(shop):
    command = [SQLREC, "serve", "--port", "0", "--models", shop.models, "--image-column", "gnere"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "no column gnere, which --image-column names. Did you mean genre?" in done.stderr
