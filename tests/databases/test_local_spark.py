"""spark://local from start to end, with the catalog that lasts."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest

import spark_server
import sqlrec
from database_writes import days, write
from support import Recorder, Workspace, children_of, is_running, wait_until

FRONT = """
import sys, sqlrec
session = sqlrec.connect(sys.argv[1])
session.sql("CREATE TABLE kept AS SELECT 7 AS a")
print(flush=True)
sys.stdin.read()
"""
SETTINGS = {k: v for k, v in spark_server.SETTINGS.items() if "catalog" not in k}


def listening(pid):
    found = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
    return [line.split()[3] for line in found.splitlines() if f"pid={pid}," in line]


@pytest.mark.long
@pytest.mark.usefixtures("spark")  # Which fails or skips without Java
def test_it_ends_with_a_killed_front_and_its_tables_last(tmp_path, warm_worker):
    command = [sys.executable, "-c", FRONT, f"spark://local?{urlencode(SETTINGS)}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as front:
        assert front.stdout.readline(), front.stderr.read()
        (host,) = children_of(front.pid)
        (jvm,) = children_of(host)
        addresses = listening(jvm) + listening(host)
        assert addresses and all("127.0.0.1" in each for each in addresses)
        address = Path(".sqlrec/spark/address")
        assert address.stat().st_mode & 0o077 == 0
        with pytest.raises(sqlrec.Error, match="authentication token"):
            sqlrec.connect(json.loads(address.read_text())["url"].partition(";")[0]).sql("SELECT 1")
        with (
            pytest.raises(sqlrec.Error, match=r"running without your spark\.driver\.memory"),
            sqlrec.connect("spark://local?spark.driver.memory=3g") as other,
        ):
            other.sql("SELECT 1")
        front.kill()
        (line,) = front.stderr.readlines()
        assert line.startswith(b"Starting Spark")
    wait_until(lambda: not is_running(jvm) and not is_running(host))
    assert list(Path().iterdir()) == [Path(".sqlrec")]

    with spark_server.spark(tmp_path / ".sqlrec", SETTINGS) as again:
        with sqlrec.connect("spark://local") as session:  # It joins the one that runs.
            assert session.sql("SELECT a FROM kept").rows() == [{"a": 7}]
        # Only this catalog takes Hive's own tables.
        url = f"{again.hive}?hive_location={(tmp_path / 'shared').as_uri()}"
        with Workspace(tmp_path, warm_worker, Recorder(), url) as db:
            query = f"SELECT *, [1, NULL] AS ids, TIMESTAMP '2026-01-01 01:02:03' AS at FROM ({days(1)})"
            assert "kept its 1 row" in write(db, query, table="kept")
            row = db.row("SELECT * FROM kept")
            assert (row["p"], row["ids"], str(row["at"])) == (0.5, [1, None], "2026-01-01 01:02:03")
            assert write(db, days(2), table="kept").startswith("Replaced"), "it bears the mark"
        assert not list(Path("shared").iterdir())
    assert not address.exists(), "the last to leave waits for its end"
