"""No accepted event is lost or doubled, and lists are served, whatever happens to a server or the store."""

import itertools
import os
import random
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest

import database_servers
import sqlrec
from http_server import serving
from live_stores import SHOP, items_of
from servers import served, unavailable
from support import SQLREC, children_of, paused, wait_until


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(SHOP)
    return shared_db


@pytest.fixture(scope="module")
def postgres():
    yield from served(database_servers.postgres_files)


def stored(address, what="EVENTS"):
    with sqlrec.connect(":memory:", live_store=address) as session:
        return session.sql(f"SHOW LIVE {what}").rows()


def live(db, address, *arguments, **options):
    return serving(db, "home", "--live", "--live-store", address, *arguments, **options)


class Shoppers:
    """They send batches of three. Those with ids send a batch again until it is accepted."""

    def __init__(self):
        self.accepted = []
        self._numbers = itertools.count()
        self._unanswered = []

    def shop_until(self, server, has_ended, with_ids):
        with server.client() as http:
            while not has_ended.is_set():
                number = next(self._numbers)
                with suppress(IndexError):
                    number = self._unanswered.pop() if with_ids else number
                batch = [
                    {"user": number, "item": item, "id": f"{number}/{item}" if with_ids else None}
                    for item in range(3)
                ]
                try:
                    http.post("/v1/events", json={"events": batch}).raise_for_status()
                    self.accepted.append(number)
                except httpx.TransportError:
                    self._unanswered += [number] if with_ids else []
                    return


@pytest.mark.parametrize(
    ("store", "kills"),
    [
        ("sqlite", 2),
        pytest.param("sqlite", 100, marks=pytest.mark.long),
        pytest.param("postgres", 100, marks=pytest.mark.long),
    ],
)
def test_kills_under_load(db, store, kills, request, tmp_path):
    shoppers = Shoppers()
    chance = random.Random(0)
    with ExitStack() as stack:
        address = tmp_path / "live.sqlite"
        if store == "postgres":
            url, running = request.getfixturevalue("postgres")
            stack.enter_context(running())
            database_servers.administer(url + "postgres", "CREATE DATABASE kills")
            address = url + "kills"
        for _ in range(kills):
            has_ended = threading.Event()
            enough = len(shoppers.accepted) + 20
            with live(db, address, "--workers", "2") as server, ThreadPoolExecutor(6) as pool:
                runs = [
                    pool.submit(shoppers.shop_until, server, has_ended, n % 2) for n in range(6)
                ]
                wait_until(lambda enough=enough: len(shoppers.accepted) >= enough)
                time.sleep(chance.random() / 10)
                for pid in (server.process.pid, *children_of(server.process.pid)):
                    os.kill(pid, signal.SIGKILL)
                has_ended.set()
            assert [run.result() for run in runs] == [None] * 6
        rows = [(row["user"], row["item"]) for row in stored(address)]
    users = {user for user, _ in rows}
    assert users >= set(shoppers.accepted)
    assert sorted(rows) == [(user, item) for user in sorted(users) for item in range(3)]


def test_a_full_disk(db, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        unavailable("this user cannot make a mount namespace")
    small = tmp_path / "small"
    small.mkdir()
    program = tmp_path / "on-a-small-disk"
    mounted = f'mount -t tmpfs -o size=2m none {small} && exec {SQLREC} "$@"'
    program.write_text(f"#!/bin/sh\nexec unshare -rm sh -c '{mounted}' sh \"$@\"\n")
    program.chmod(0o755)
    with live(db, small / "live.sqlite", program=program) as server:
        inside = Path(f"/proc/{server.process.pid}/root{small}")
        (inside / "filler").write_bytes(bytes(1_700_000))
        best = items_of(server.ask("home:recommend", user=7))[0]
        accepted = 0
        while (reply := server.send({"user": 7, "item": best, "id": accepted})).status_code == 200:
            accepted += 1
        assert (reply.status_code, reply.headers["Retry-After"], accepted > 0) == (503, "1", True)
        while_full = server.ask("home:recommend", user=7)
        assert best not in items_of(while_full)
        assert "disk is full" in server.log
        assert server.metric('sqlrec_live_store_up{operation="events"}') == 0
        (inside / "filler").unlink()
        assert server.send({"user": 7, "item": best, "id": accepted}).status_code == 200
        assert server.metric("sqlrec_live_events_total") == accepted + 1
        server.ask("home:recommend", user=8, options={"skip_shown": "1 day"})
        assert server.metric("sqlrec_live_store_up") == 3
        for file in inside.iterdir():
            (tmp_path / file.name).write_bytes(file.read_bytes())
    assert [row["id"] for row in stored(tmp_path / "live.sqlite")] == list(
        map(str, range(accepted + 1))
    )
    assert while_full["request_id"] in {
        row["request_id"] for row in stored(tmp_path / "live.sqlite", "LISTS")
    }


def test_a_deleted_file_is_made_again(db, tmp_path):
    with live(db, tmp_path / "live.sqlite") as server:
        server.send({"user": 7, "item": 1})
        for file in tmp_path.glob("live.sqlite*"):
            file.unlink()
        assert server.send({"user": 7, "item": 2}).status_code == 200
        assert [row["item"] for row in stored(tmp_path / "live.sqlite")] == [2]


def test_two_servers_on_a_postgresql_that_stops_hangs_and_comes_back(db, postgres):
    url, running = postgres
    address = url + "postgres"
    model = db.load("home")
    bought = []
    request_ids = []

    def list_from(server):
        reply = server.ask("home:recommend", user=7)
        request_ids.append(reply["request_id"])
        return reply["items"]

    def buy_and_ask(taking, asked):
        item = items_of(model.recommend(7, recent=bought))[0]
        wait_until(lambda: taking.send({"user": 7, "item": item, "id": item}).status_code == 200)
        bought.append(item)
        assert list_from(asked) == model.recommend(7, recent=bought)

    with ExitStack() as servers:
        first = servers.enter_context(live(db, address))  # It starts while the store is away.
        with running():
            second = servers.enter_context(live(db, address))
            for _ in range(3):
                buy_and_ask(first, second)
                buy_and_ask(second, first)
        assert second.send({"user": 7, "item": 1}).status_code == 503
        assert list_from(second) == model.recommend(7)
        assert second.metric('sqlrec_live_store_up{operation="reading"}') == 0
        assert second.metric("sqlrec_live_failures_total") >= 2
        with running() as postmaster:
            buy_and_ask(second, first)
            with ExitStack() as frozen:
                for pid in (postmaster.pid, *children_of(postmaster.pid)):
                    frozen.enter_context(paused(pid))
                assert [list_from(first) for _ in range(3)] == [model.recommend(7)] * 3
                assert "in time" in first.log or "timeout" in first.log
            wait_until(lambda: list_from(first) == model.recommend(7, recent=bought))
            servers.close()
            assert [row["item"] for row in stored(address)] == bought
            logged = [row["request_id"] for row in stored(address, "LISTS") if row["rank"] == 1]
    assert sorted(logged) == sorted(request_ids)


def test_the_password_stays_out_of_the_log(db, postgres):
    with live(db, postgres[0] + "postgres") as server:
        reply = server.send({"user": 7, "item": 1})
        assert "Events are refused" in server.log
        assert database_servers.PASSWORD not in server.log + reply.text


def test_pages_are_served_while_another_program_holds_the_file_locked(db, tmp_path):
    model = sqlrec.load_model("home", db.models, live=tmp_path / "live.sqlite")
    with closing(sqlite3.connect(tmp_path / "live.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert model.recommend(7, options={"skip_shown": "1 day"}) == db.load("home").recommend(7)
    # The write that was still waiting then goes through.
    wait_until(lambda: stored(tmp_path / "live.sqlite", "LISTS"), seconds=20)
