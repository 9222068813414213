"""The live store itself, and SHOW LIVE."""

import shutil
import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pyarrow as pa
import pytest

import database_servers
import sqlrec
from live_stores import send
from sqlrec_runtime.live.erasing import forget_live
from sqlrec_runtime.live.events import EventIntake
from sqlrec_runtime.live.list_log import ShownList
from sqlrec_runtime.live.schema import EventRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.spec.values.moments import DAY, wall_clock
from support import ROOT, cli, wait_until

FIXTURES = ROOT / "tests/fixtures/live"


def new_database(postgres, name):
    database_servers.administer(postgres + "postgres", f'CREATE DATABASE "{name}"')
    return postgres + name


@pytest.fixture(params=["sqlite", "postgres"])
def address(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "live.sqlite")
    return new_database(request.getfixturevalue("postgres"), tmp_path.name)


def event(user, item="1", at=0):
    return EventRow(user, item, None, at, at, None, None, None, 0, 1)


def shown(user, request_id, at=0):
    return ShownList(request_id, at, user, False, "m", 1, [1], [None]).row()


def show(address, what):
    with sqlrec.connect(":memory:", live_store=address) as session:
        return session.sql(f"SHOW LIVE {what}").rows()


def test_the_fixture_of_schema_1_opens_whole(address):
    if address.endswith(".sqlite"):
        shutil.copy(FIXTURES / "schema1.sqlite", address)
    else:
        database_servers.administer(address, (FIXTURES / "schema1.postgres.sql").read_text())
    send(
        address, {"user": 8, "item": 1, "id": "first"}, {"user": 8, "item": 2, "time": "2026-03-15"}
    )
    assert [tuple(row.values()) for row in show(address, "EVENTS")] == [
        (7, "31", "view", datetime(2026, 3, 14, 20), 9.5, "first", "r1"),
        (7, "kettle", None, datetime(2026, 3, 14, 21), None, None, None),
        (8, "2", None, datetime(2026, 3, 15), None, None, None),
    ]
    assert [tuple(row.values()) for row in show(address, "LISTS")] == [
        ("r1", datetime(2026, 3, 14, 19), 7, "home", 3, "spring", "control", 1, 31, 0.75, 0.9),
        ("r1", datetime(2026, 3, 14, 19), 7, "home", 3, "spring", "control", 2, 5, None, 0.01),
    ]


def test_a_newer_schema_asks_for_an_upgrade(address):
    LiveStore(address).database.change("UPDATE sqlrec_live_version SET version = 2")
    with pytest.raises(sqlrec.Error, match=r"schema 2.*Upgrade sqlrec"):
        show(address, "EVENTS")


def test_workers_that_start_together_make_the_tables_once(address):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda user: send(address, {"user": user, "item": 1}), range(6)))
    assert len(show(address, "EVENTS")) == 6


def test_old_rows_go_unless_they_are_held(address):
    store = LiveStore(address)
    store.add_events([event("u", at=day * DAY) for day in range(3000)])
    store.add_lists([shown("u", str(day), day * DAY) for day in (1, 2600, 2950)])

    def days_left():
        while store.remove_some_older_than(2900 * DAY):
            pass
        return len(show(address, "EVENTS")), len(show(address, "LISTS"))

    store.hold("spring", 2500 * DAY)
    assert days_left() == (500, 2)
    store.release("spring")
    assert days_left() == (100, 1)


def test_requests_that_arrive_during_a_commit_share_the_next(tmp_path, monkeypatch):
    store = LiveStore(str(tmp_path / "live.sqlite"))
    intake = EventIntake(store, lambda fact: None)
    commits, may_commit = [], threading.Event()

    def slow(rows):
        commits.append(len(rows))
        may_commit.wait()

    monkeypatch.setattr(store, "add_events", slow)
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(intake.store, [event("a")])
        wait_until(lambda: commits)
        others = [pool.submit(intake.store, [event("b")]) for _ in range(8)]
        wait_until(lambda: len(intake._next.rows) == 8)
        assert not any(each.done() for each in (first, *others))
        may_commit.set()
    assert commits == [1, 8]


def test_erased_users_leave_no_row_and_in_sqlite_no_byte(address, tmp_path):
    users = [f"customer-{n * 7919 % 500}@example.com" for n in range(500)]
    store = LiveStore(address)  # It stays open, as a server's does.
    for step in range(8):
        store.add_events([event(user)._replace(id=f"{user}/{step}") for user in users])
    store.add_lists([shown(user, str(n)) for n, user in enumerate(users)])
    erased = forget_live(address, pa.table({"id": [*users[::10], "nobody", None]}))
    assert (erased.is_found.tolist(), erased.events) == ([True] * 50 + [False] * 2, 400)
    for what in ("EVENTS", "LISTS"):
        assert {row["user"] for row in show(address, what)} == set(users) - set(users[::10])
    data = b"".join(file.read_bytes() for file in tmp_path.glob("live.sqlite*"))
    assert [user for user in users[::10] if user.encode() in data] == []


def test_since_takes_a_time_or_a_length(address):
    now = wall_clock()
    send(address, *({"user": 1, "item": days, "time": now - days * DAY} for days in (0, 2, 9)))
    send(address, {"user": 1, "item": 99, "time": "2020-02-02"})
    for since, count in [("'1 day'", 1), ("'1 week'", 2), ("'2021-01-01'", 3), ("1580601600", 4)]:
        assert len(show(address, f"EVENTS WITH live.since = {since}")) == count
    for option, says in [
        ("live.since = 3", "such as '1 day'"),
        ("live.snice = '1 day'", "live.since"),
    ]:
        with pytest.raises(sqlrec.Error, match=says):
            show(address, f"EVENTS WITH {option}")


@pytest.mark.parametrize("database", ["data.duckdb", "sqlite:///data.sqlite", "postgres"])
def test_rows_go_into_any_database(database, request, tmp_path):
    if database == "postgres":
        database = new_database(request.getfixturevalue("postgres"), "shop")
    shutil.copy(FIXTURES / "schema1.sqlite", "live.sqlite")
    with sqlrec.connect(database, live_store="live.sqlite") as session:
        for _ in range(2):
            assert session.sql("SHOW LIVE EVENTS INTO e").rows() == [{"table": "e", "rows": 2}]
        joined = """SHOW LIVE LISTS INTO l; SELECT l."rank", e.kind FROM l JOIN e USING (request_id, "user")
        WHERE e.item = CAST(l.item AS TEXT)"""
        assert session.sql(joined).rows() == [{"rank": 1, "kind": "view"}]


def test_memory_does_not_grow_with_the_rows(tmp_path):
    def peak(name, count):
        store = LiveStore(str(tmp_path / name))
        store.add_events([event(str(n)) for n in range(count)])
        with sqlrec.connect(":memory:", live_store=tmp_path / name) as session:
            session.sql("SHOW LIVE LISTS")
            tracemalloc.start()
            assert session.sql("SHOW LIVE EVENTS INTO t").rows()[0]["rows"] == count
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return most

    assert peak("large", 120_000) < 1.5 * peak("small", 30_000)


def test_a_missing_store_has_no_rows_and_replaces_no_table(db):
    assert db.rows("SHOW LIVE EVENTS") == []
    assert "There is no live store at" in db.events.notices
    assert "There is no live store" in db.error(
        "CREATE TABLE t AS SELECT 1 AS x; SHOW LIVE LISTS INTO t"
    )
    assert db.value("FROM t") == 1
    assert not (db.settings.home / "live.sqlite").exists()


def test_a_wrong_address_gets_a_message_with_no_password(postgres, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database " * 100)
    with closing(sqlite3.connect(tmp_path / "shop.sqlite")) as other:
        other.execute("CREATE TABLE orders (id)")
    for address, says in [
        (tmp_path / "notes.txt", "not a database"),
        (tmp_path / "shop.sqlite", "a file of its own"),
        ("mysql://me:hunter2@127.0.0.1/db", "SQLite file or a PostgreSQL"),
        ("postgresql:/me:hunter2@127.0.0.1/db", "mistyped address"),
        ("postgresql://me:x@hunter2@127.0.0.1/db", "cannot be read"),
        ("postgresql://me:hunter2/x@127.0.0.1/db", "cannot be read"),
        (
            postgres.replace(database_servers.PASSWORD, "hunter2") + "postgres",
            "authentication failed",
        ),
    ]:
        with pytest.raises(sqlrec.Error, match=says) as caught:
            show(address, "EVENTS")
        assert "hunter2" not in str(caught.value)


def test_a_job_reads_the_live_store_that_it_was_given_and_keeps_no_password(postgres, tmp_path):
    address = new_database(postgres, "of_a_job")
    send(address, {"user": 7, "item": 31})
    job = cli("submit", "--live-store", address, "-e", "SHOW LIVE EVENTS INTO e").stdout.strip()
    assert cli("wait", job).returncode == 0
    assert cli("-e", "SELECT item FROM e", "--format", "csv").stdout.split() == ["item", "31"]
    files = [file for file in (tmp_path / ".sqlrec").rglob("*") if file.is_file()]
    assert not any(database_servers.PASSWORD.encode() in file.read_bytes() for file in files)
