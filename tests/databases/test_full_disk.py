"""A full disk is named as the one that it is."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sqlrec
from sqlrec_runtime.scratch import scratch_folder

WRITES = """
import subprocess, sys, sqlrec

with sqlrec.connect(sys.argv[1]) as db:
    db.sql("CREATE TABLE t (id TEXT); INSERT INTO t VALUES ('old')")
    try:
        db.sql(sys.argv[2])
    except sqlrec.Error as error:
        print(error)
    print(db.sql("SELECT id FROM t").rows())
subprocess.run([sys.executable, "-m", "sqlrec", "import", "big.csv", "t", "--append", "-d", sys.argv[1]])
"""


@pytest.mark.parametrize("file", ["shop.duckdb", "shop.sqlite"])
def test_a_database_file_on_a_full_disk_is_named(file):
    ids = (os.urandom(50).hex() for _ in range(40_000))
    Path("big.csv").write_text("id\n" + "\n".join(ids))
    Path("rows.py").write_text(
        "import duckdb, json, os\n"
        "duckdb.read_csv('big.csv').to_parquet(json.loads(os.environ['SQLREC_OUTPUTS'])[0])"
    )
    Path("small").mkdir()
    on_small_disk = [
        "unshare",
        "-rm",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=1m none small; "$@"',
        "-",
    ]
    statement = "SELECT 1 TO RUN local CMD 'rows.py' INTO t"
    command = [*on_small_disk, sys.executable, "-c", WRITES, f"small/{file}", statement]
    done = subprocess.run(command, capture_output=True, text=True)
    for output in (done.stdout, done.stderr):
        assert f"small/{file} is full" in output, done
        assert "scratch" not in output and "Traceback" not in output
    assert done.stdout.endswith("[{'id': 'old'}]\n")


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        ("postgres", "DO $$ BEGIN RAISE 'could not extend file: No space left on device'; END $$"),
        ("mariadb", "SIGNAL SQLSTATE 'HY000' SET MESSAGE_TEXT = 'No space left on device'"),
        ("clickhouse", "SELECT throwIf(1, 'No space left on device')"),
    ],
)
def test_a_servers_full_disk_is_not_taken_for_ours(open_db, kind, complaint):
    message = open_db(kind).error(complaint)
    assert message.startswith("The disk of the database") and "scratch" not in message


def test_another_file_on_a_full_disk_is_named(tmp_path):
    spilled = tmp_path / "spill" / "block-1"
    with pytest.raises(sqlrec.Error) as caught, scratch_folder(tmp_path / "jobs"):
        raise sqlrec.Error(f'Could not write file "{spilled}": No space left on device')
    assert str(caught.value).startswith(f"The disk that holds {spilled} is full.")
