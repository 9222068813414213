"""`sqlrec demo`."""

import os
import re
import signal
import subprocess

import httpx

from support import SQLREC, wait_until


def test_it_serves_a_live_shop_of_its_own_and_leaves_nothing_behind(tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    own_places = (
        "SQLREC_HOME",
        "SQLREC_MODELS",
        "SQLREC_DATASOURCE",
        "SQLREC_LIVE_STORE",
        "SQLREC_STAGE",
    )
    environment = os.environ | {name: str(tmp_path / name) for name in own_places}
    process = subprocess.Popen(
        [SQLREC, "demo"],
        env=environment | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        url = re.search(r"http://\S+", process.stdout.readline())[0]
        with httpx.Client(base_url=f"{url}console/", trust_env=False, timeout=60) as http:
            server = http.post("server", json={}).json()
            assert server["is_demo"] and server["is_live"]
            assert [each["stopped"] is None for each in server["experiments"]] == [False, True]
            cards = http.post("models/home/recommend", json={"user": 7}).json()["cards"]
            assert all(re.fullmatch(r"[A-Za-z ]+", card["title"]) for card in cards.values())
            assert all(card["image"] for card in cards.values())
            hour = {"name": "hour", "utc_offset_minutes": 0}
            wait_until(
                lambda: "events" in http.post("health", json=hour).json()["answer"]["endpoints"]
            )
            replies = http.post("health", json=hour).json()["answer"]["total"]
            assert (replies["refused"], replies["failed"]) == (0, 0)
    finally:
        process.send_signal(signal.SIGINT)
        _, log = process.communicate(timeout=60)
    assert process.returncode == 0, log
    assert "generated" in log and "Warning" not in log
    assert list(tmp_path.iterdir()) == [temporary]
    assert list(temporary.glob("sqlrec*")) == []


def test_it_refuses_the_flags_of_ones_own_data():
    done = subprocess.run([SQLREC, "-d", "shop.duckdb", "demo"], capture_output=True, text=True)
    assert "The demo has data of its own" in done.stderr
