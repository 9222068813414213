"""POST /v1/events, the replies' facts, and the log of lists, as a shop uses them."""

import stat
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import sqlrec
from http_server import serving
from live_stores import SHOP, items_of
from support import cli, wait_until


@pytest.fixture(scope="module")
def db(shared_db):
    shared_db.sql(SHOP)
    return shared_db


@pytest.fixture(scope="module")
def server(db):
    arguments = ["home", "--live", "--live-store", db.settings.live_store, "--workers", "2"]
    with serving(db, *arguments, token="s3cret") as started:
        yield started


def events_of(db, user):
    return [row for row in db.rows("SHOW LIVE EVENTS") if str(row["user"]) == user]


def test_the_next_list_from_any_worker_reflects_an_accepted_event(db, server):
    def shop(user):
        bought = []
        for _ in range(6):
            with server.client() as http:  # A new connection may reach either worker.
                reply = http.post("/v1/models/home:recommend", json={"user": user}).json()
            assert reply["items"] == model.recommend(user, recent=bought)
            bought.append(items_of(reply)[0])
            assert server.send({"user": str(user), "item": bought[-1]}).json() == {"accepted": 1}

    model = db.load("home")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shop, range(100, 108)))


def test_events_come_back_as_they_were_sent(db, server):
    whole = {
        "user": "ann",
        "item": 31,
        "kind": "it's 50% ?",
        "value": 9.99,
        "id": "e1",
        "request_id": "r",
    }
    times = [
        "2026-03-14T21:00:00.5+01:00",
        "2026-03-14 20:00:00.500",
        1773518400.5,
        1773518400500,
        1773518400500000000,
    ]
    before = datetime.now(UTC).replace(tzinfo=None)
    server.send(*({"user": "bo", "item": n, "time": each} for n, each in enumerate(times)))
    server.send(
        whole | {"time": "2026-03-14"}, {"user": "ann", "item": 2}, {"user": " ann", "item": 1}
    )
    assert {row["time"] for row in events_of(db, "bo")} == {
        datetime(2026, 3, 14, 20, 0, 0, 500_000)
    }
    first, second, third = events_of(db, "ann")
    assert first == whole | {"time": datetime(2026, 3, 14)}
    assert list(first) == ["user", "item", "kind", "time", "value", "id", "request_id"]
    assert before <= second["time"] < third["time"] <= datetime.now(UTC).replace(tzinfo=None)
    assert (second["kind"], second["value"], second["id"]) == (None, None, None)


def test_an_id_that_is_sent_twice_counts_once(db, server):
    event = {"user": "twice", "item": 1, "id": 77}
    assert server.send(event, event | {"item": 2}).json() == {"accepted": 2}
    server.send(event | {"id": "77"}, event | {"id": ""}, event | {"id": ""})
    assert [row["id"] for row in events_of(db, "twice")] == ["77", None, None]


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        ({"item": 1}, "`user`"),
        ({"user": None, "item": 1}, "events[1].user"),
        ({"user": " ", "item": 1}, "its user must have"),
        ({"user": 1, "item": "a\0b"}, "its item must have"),
        ({"user": "é" * 501, "item": 1}, "1,000 bytes"),
        ({"user": [None, None], "item": 1}, "its user must have"),
        ({"user": 1, "item": 1, "time": "14/03/2026"}, "2026-03-14T20:00:00Z"),
        ({"user": 1, "item": 1, "time": 20260314}, "Unix time"),
        ({"user": 1, "item": 1, "value": 1e200}, "its value"),
        ({"user": 1, "item": 1, "type": "view"}, "unknown field `type`"),
    ],
)
def test_a_batch_with_one_bad_event_is_refused_whole(db, server, bad, says):
    reply = server.send({"user": "refused", "item": 1}, bad)
    assert reply.status_code == 422
    assert says in reply.json()["error"]
    assert events_of(db, "refused") == []


def test_an_event_outside_a_list_is_shown_the_right_form(server):
    reply = server.http.post("/v1/events", json={"user": 7, "item": 1})
    assert reply.status_code == 422 and '{"events": [' in reply.json()["error"]


def test_limits_and_the_token(db, server):
    assert server.send().json() == {"accepted": 0}
    assert server.send(*[{"user": "many", "item": 1}] * 10_001).status_code == 422
    assert server.send(*[{"user": "many", "item": 1}] * 1200).json() == {"accepted": 1200}
    without = server.http.post("/v1/events", json={"events": []}, headers={"Authorization": ""})
    assert without.status_code == 401
    assert len(events_of(db, "many")) == 1200
    assert stat.S_IMODE((db.settings.home / "live.sqlite").stat().st_mode) == 0o600


def test_a_reply_says_whom_and_what_the_model_knows(server):
    def facts(path="home:recommend", **body):
        reply = server.ask(path, **body)
        return reply["known_user"], reply["unknown_items"]

    assert facts(user="7") == (True, [])
    assert facts(user="stranger", recent=[1, 999, 999], exclude=[998]) == (False, [999, 998])
    assert facts(user=7, history=["x", "3"], items=[1, 997]) == (True, ["x", 997])
    assert facts() == (False, [])
    assert facts("home:similar", item=999) == (False, [999])
    server.send({"user": "stranger", "item": 1})
    assert facts(user="stranger") == (True, [])


def test_skip_shown_gives_pages_from_any_worker(db, server):
    pages = []
    for _ in range(7):
        with server.client() as http:
            body = {"user": 9, "options": {"skip_shown": "1 hour"}}
            pages += items_of(http.post("/v1/models/home:recommend", json=body).json())
    assert pages == items_of(db.load("home").recommend(9, 100))
    time.sleep(0.02)
    assert (
        items_of(server.ask("home:recommend", user=9, options={"skip_shown": "10 ms"}))
        == pages[:10]
    )
    model = sqlrec.load_model("home", db.models, live=db.settings.live_store)
    in_python = [items_of(model.recommend(10, 5, options={"skip_shown": 600})) for _ in range(2)]
    assert in_python[0] + in_python[1] == items_of(model.recommend(10))
    for body, says in [
        ({"options": {"skip_shown": "1 hour"}}, "needs a user"),
        ({"user": 9, "options": {"skip_shown": 7}}, "'7 days'"),
        ({"user": 9, "options": {"skip_shown": "soon"}}, "such as"),
    ]:
        assert says in server.post("home:recommend", **body).json()["error"]


def test_every_list_is_logged_even_at_sigterm(db, tmp_path):
    path = tmp_path / "own.sqlite"
    with serving(db, "home", "--live", "--live-store", path, "--workers", "2") as server:
        with ThreadPoolExecutor(4) as pool:
            replies = list(
                pool.map(lambda user: server.ask("home:recommend", user=user, k=3), range(80))
            )
        replies += [server.ask("home:similar", item=3, k=2), server.ask("home:recommend", k=1)]
        server.process.terminate()
        assert server.process.wait() == 0
    with sqlrec.connect(":memory:", live_store=path) as session:
        rows = session.sql("SHOW LIVE LISTS").rows()
    assert list(rows[0]) == [
        *("request_id", "time", "user", "model", "version", "experiment", "arm"),
        *("rank", "item", "score", "propensity"),
    ]
    expected = {
        (reply["request_id"], user, "home", 1, None, None, rank, entry["item"], entry["score"], 1.0)
        for user, reply in zip([*range(80), None, None], replies, strict=True)
        for rank, entry in enumerate(reply["items"], 1)
    }
    assert len(rows) == len(expected) == 243
    assert {
        tuple(value for name, value in row.items() if name != "time") for row in rows
    } == expected


def test_old_rows_are_removed_while_the_server_runs(db, tmp_path):
    path = tmp_path / "short.sqlite"
    with (
        serving(db, "home", "--live", "--live-store", path, "--live-days", "0.00001") as server,
        sqlrec.connect(":memory:", live_store=path) as session,
    ):
        plain = server.ask("home:recommend", user=7)["items"]
        server.send({"user": 7, "item": plain[0]["item"]})
        wait_until(
            lambda: (
                not session.sql("SHOW LIVE EVENTS").rows() + session.sql("SHOW LIVE LISTS").rows()
            )
        )
        assert server.ask("home:recommend", user=7)["items"] == plain


def test_without_live_there_are_facts_and_no_store(db):
    with serving(db, "home") as server:
        replies = [server.ask("home:recommend", user=7, recent=[999]) for _ in range(2)]
        assert (replies[0]["known_user"], replies[0]["unknown_items"]) == (True, [999])
        assert replies[0]["request_id"] != replies[1]["request_id"]
        refused = server.send({"user": 7, "item": 1})
        assert (refused.status_code, "--live" in refused.text) == (404, True)
        assert (
            "--live" in server.post("home:recommend", user=7, options={"skip_shown": "1 day"}).text
        )
    assert "Add --live" in cli("serve", "--live-days", "3").stderr
    with pytest.raises(sqlrec.Error, match="Add live=True"):
        sqlrec.load_model("home", db.models, trends=False)


def test_a_time_far_ahead_or_empty_is_that_of_arrival(db, server):
    server.send(
        *({"user": "early", "item": 1, "time": each} for each in ("2099-01-01 00:00 UTC", ""))
    )
    first, second = (row["time"] for row in events_of(db, "early"))
    assert first < second <= datetime.now(UTC).replace(tzinfo=None)
    server.send({"user": "lost", "item": "unheard of"})
    assert not server.ask("home:recommend", user="lost")["known_user"]
