"""The server follows the store, and no request suffers for it."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from http_server import serving
from shop import REC, TABLES
from support import CLICKS, wait_until


@pytest.fixture
def db(db):
    db.sql(f"{TABLES}; {REC.format('')}; ALTER MODEL rec SET ALIAS prod")
    for neighbors in (3, 8):
        db.sql(REC.format(f"WITH model.neighbors = {neighbors}"))
    return db


def version(server, name="rec@prod"):
    return server.ask(f"{name}:recommend")["version"]


def megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024


def test_fifty_switches_and_a_drop_under_load(db):
    lists = {number: db.load(f"rec@{number}").recommend(7) for number in (1, 2, 3)}
    assert len({str(each) for each in lists.values()}) == 3
    seen, stop = [], threading.Event()

    def client():
        with server.client() as http:
            while not stop.wait(0.005):
                reply = (
                    http.post("/v1/models/rec@prod:recommend", json={"user": 7})
                    .raise_for_status()
                    .json()
                )
                assert reply["items"] == lists[reply["version"]]
                seen.append(reply["version"])

    def switch(number):
        db.sql(f"ALTER MODEL rec@{number} SET ALIAS prod")
        wait_until(lambda: seen[-1:] == [number] or any(each.done() for each in clients))

    with serving(db, "rec@prod", "--poll-seconds", "0.05") as server, ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            for turn in range(50):
                switch(1 + (turn + 1) % 3)
                if turn == 10:
                    early = megabytes(server)
            db.sql("DROP MODEL rec@3 CASCADE")
            wait_until(lambda: "rec@prod stays rec@3" in server.log)
            switch(1)
        finally:
            stop.set()
        for each in clients:
            each.result()
        assert megabytes(server) < early + 5
        assert not Path(f"/proc/{server.process.pid}/maps").read_text().count("(deleted)")


def test_a_damaged_version_or_an_absent_store_leaves_the_old_one(db):
    with serving(db, "--poll-seconds", "0.05", "--max-models", "2") as server:
        assert version(server) == 1
        manifest = (db.models / "rec/versions").glob("*2.json")
        folders = set(re.findall(r"[0-9a-f]{16,}", next(manifest).read_text()))
        files = [
            f
            for f in (db.models / "rec").rglob("*.npy")
            if folders & set(re.split(r"[/\-.]", str(f)))
        ]
        assert files
        for file in files:
            file.chmod(0o644), file.write_bytes(b"damaged")
        db.sql("ALTER MODEL rec@2 SET ALIAS prod")
        wait_until(lambda: "rec@prod stays rec@1" in server.log)
        assert version(server) == 1 and server.post("rec@2:recommend").status_code == 503

        shutil.move(db.models, "away")
        wait_until(lambda: server.log.count("rec@prod stays rec@1") > 1)
        assert version(server) == 1
        shutil.move("away", db.models)
        db.sql("ALTER MODEL rec@3 SET ALIAS prod")
        wait_until(lambda: version(server) == 3)

        db.sql(REC.format(""))
        assert [version(server, f"rec@{number}") for number in (1, 3, 4)] == [1, 3, 4]
        assert "sqlrec_models_held 2.0" in server.http.get("/metrics").text


def test_an_online_delta_is_taken_up(db):
    online = """SELECT *, user_id // 20 AS part FROM clicks TO TRAIN FM WITH train.online_by = part,
        train.save_model_every = 10 LABEL clicked USING IF EXISTS m INTO m"""
    row = [{"user_id": 44, "item": "item1", "price": 0.5}]
    db.sql(f"{CLICKS}; {online}")
    with serving(db, "m") as server:
        before = server.ask("m:predict", instances=row)
        db.sql(f"UPDATE clicks SET user_id = user_id + 40; {online}")
        newest = db.load("m")
        wait_until(
            lambda: server.ask("m:predict", instances=row)["version"] == newest.metadata.version
        )
        found = server.ask("m:predict", instances=row)["predictions"]
        assert found == [*newest.predict(row)] != before["predictions"]
