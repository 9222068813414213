"""A stage of many files gives what one file gives, wherever it is, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sqlrec
from object_stores import oss_server, s3_server
from sqlrec.database import staging
from sqlrec.database.stage_place import send_parts_to
from sqlrec.jobs import control
from sqlrec.jobs.record import JobFolder
from sqlrec.statements.stage_area import PATIENCE_SECONDS
from sqlrec_runtime.cluster import pod
from sqlrec_runtime.data import stage
from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.families.base import Team
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.store.locations import open_blobs, store_variables
from sqlrec_runtime.tasks.job import Job
from sqlrec_runtime.tasks.training.journal import Journal
from support import QUICK, children_of, cli, wait_until

# Each user's rows are in several parts, and the rare ids reach min_count only in all together.
ROWS = """SELECT n, 'u' || n % 50 AS user_id, 'rare' || n % 2500 AS rare, [n % 7, n % 3] AS tags,
    if(n < 4000, sin(n), NULL) AS x, TIMESTAMPTZ '2026-03-01 00:00:00Z' + n * INTERVAL 1 HOUR AS at_,
    n % 2 = 0 AS y FROM range(6000) t(n)"""
TRAIN = """TO TRAIN XGBClassifier WITH train.num_boost_round = 3, train.ignore = n,
    validation.by = none, validation.split = 0.1 LABEL y INTO"""


@pytest.fixture(scope="module")
def from_one_file(trained):
    trained.sql(f"CREATE TABLE many AS {ROWS}; FROM many {TRAIN} whole")
    return trained.features("whole"), trained.rows("FROM many TO PREDICT p USING whole")


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(staging, "_GROUP_ROWS", 1)
    monkeypatch.setattr("sqlrec.database.duckdb_stage._STAGED_CELLS", 1)


@pytest.fixture(params=["folder", "s3", "oss"])
def place(request, monkeypatch, tmp_path):
    for name in store_variables():
        monkeypatch.delenv(name)
    if request.param == "folder":
        yield str(tmp_path / "a [stage]")
        return
    with {"s3": s3_server, "oss": oss_server}[request.param]() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server.url


def keys(place):
    return [blob.key for blob in open_blobs(place).blobs("")]


def watch(db, monkeypatch, phase, look):
    """What `look` gives each time that this phase starts."""
    seen = []
    monkeypatch.setattr(db, "listener", lambda e: e == Started(phase) and seen.append(look()))
    return seen


def bytes_staged_here(db):
    return sum(
        file.stat().st_size for file in db.settings.jobs.rglob("*.parquet") if file.is_file()
    )


def test_parts_in_a_shared_place(db, from_one_file, small_parts, place, monkeypatch):
    (features, scores), blobs = from_one_file, open_blobs(place)
    lists = (
        "SELECT shopper FROM users TO RECOMMEND 2 FROM (FROM items) EXCEPT (FROM later) USING rec"
    )
    expected = db.rows(lists)
    blobs.put("mine/own.parquet", b"kept")
    db.settings = replace(db.settings, stage=place)
    seen = watch(db, monkeypatch, "Counting", lambda: (keys(place), bytes_staged_here(db)))
    db.sql(f"FROM many {TRAIN} parts")
    ((staged, here),) = seen
    assert sum("/input-" in key for key in staged) == 3 and here == 0
    assert db.features("parts") == features
    assert db.rows("FROM many TO PREDICT p USING parts") == scores
    assert db.rows("FROM many TO PREDICT scored.p USING parts; FROM scored") == scores
    assert db.rows("FROM many WHERE false TO PREDICT p USING parts") == []
    assert db.rows(lists) == expected
    assert "broken" in db.error("FROM many WHERE n < 5000 OR error('broken') TO EVALUATE parts")
    assert keys(place) == ["mine/own.parquet"]


def test_a_stage_travels_to_machines_that_cannot_reach_it(db, from_one_file, small_parts, place):
    send_parts_to(path := Path("input.parquet").absolute(), place)
    db.database.stage("FROM many", path)
    rows, job = Dataset(path).table(), open_blobs("job")
    assert rows["n"].to_pylist() == list(range(6000)) and stage.is_whole(path)
    pod.put_folder(job, {f"{path.name}/{k}": v for k, v in stage.files_to_send(path).items()})
    pod.fetch_folder(job, Path("pod").absolute(), with_rows=True)
    assert Dataset(Path("pod/input.parquet")).table() == rows
    stage.fetch_parts(path)
    open_blobs(place).delete("000001.parquet")
    if "://" in place:  # The pod reads the bucket itself, and a cluster without a network its copy.
        assert not stage.is_whole(Path("pod/input.parquet")) and Dataset(path).table() == rows
    else:
        assert not stage.is_whole(path) and Dataset(Path("pod/input.parquet")).table() == rows


@pytest.fixture
def folder(db, from_one_file):
    """As pandas would write it, with Spark's litter."""
    rows, folder = db.sql("FROM many").arrow(), Path("rows")
    rows = rows.set_column(1, "user_id", rows["user_id"].cast(pa.large_string()))
    folder.mkdir()
    for name, part in {"a": rows[:2500], "b": rows[:0], "c": rows[2500:]}.items():
        pq.write_table(part, folder / f"{name}.parquet", row_group_size=1000)
    (folder / "_SUCCESS").touch()
    return folder


def test_a_folder_is_read_in_place(db, from_one_file, folder, monkeypatch):
    features, scores = from_one_file
    seen = watch(db, monkeypatch, "Counting", lambda: bytes_staged_here(db))
    for query in (
        "FROM 'rows'",
        "select * -- all\nfrom 'rows/*.parquet'",
        "FROM 'rows' WHERE true",
    ):
        db.sql(f"{query} {TRAIN} there")
        assert db.features("there") == features
        assert db.rows(f"{query} TO PREDICT p USING there") == scores
    assert seen[:2] == [0, 0] and seen[2] > 0
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize(
    "clause",
    [
        "TO EVALUATE whole WITH validation.segment = user_id",
        "TO MONITOR whole WITH monitor.by = y",
        "TO EXPLAIN whole",
    ],
)
def test_other_statements_read_parts_too(db, folder, clause):
    assert db.rows(f"FROM 'rows' {clause}") == db.rows(f"FROM many {clause}")


def test_online_training_reads_parts(db, tmp_path):
    db.settings = replace(db.settings, stage=str(tmp_path / "stage"))
    slices = db.rows(f"""SELECT *, user_id // 20 AS day FROM clicks
        TO TRAIN DeepFM WITH {QUICK}, train.online_by = day LABEL clicked INTO daily""")
    assert [(each["slice"], each["rows"]) for each in slices] == [(0, 1000), (1, 1000)]


def test_files_that_need_a_query_get_one(db, folder):
    Path("days").mkdir()
    folder.rename("days/day=7")
    assert db.rows("FROM 'days' TO PREDICT p USING whole")[0]["day"] == 7
    Path("days/day=7").rename(folder)
    table = pq.read_table("rows/c.parquet")
    pq.write_table(table.select(table.column_names[::-1]), "rows/c.parquet")
    assert db.rows("FROM 'rows' TO PREDICT p USING whole") == db.rows(
        "FROM many TO PREDICT p USING whole"
    )


def test_a_table_goes_before_a_folder_of_its_name(db, folder):
    folder.rename("some")
    db.sql('CREATE TABLE "some" AS FROM many LIMIT 3')
    assert len(db.rows("FROM 'some' TO PREDICT p USING whole")) == 3


def test_a_file_that_changes_under_a_statement_spoils_no_table(db, folder, monkeypatch):
    def reverse():
        pq.write_table(
            pq.read_table("rows/a.parquet").take(np.arange(2500)[::-1]), "rows/a.parquet"
        )

    watch(db, monkeypatch, "Writing the table", reverse)
    assert "a.parquet was changed" in db.error("FROM 'rows' TO PREDICT spoiled.p USING whole")
    assert "does not exist" in db.error("FROM spoiled")


@pytest.mark.parametrize("name", ["input.parquet", "input.parquet/0.parquet", "shared/0.parquet"])
def test_the_journal_tells_inputs_apart_by_all_their_bytes(name):
    """The two inputs have the same size and the same end."""
    job, path, file = Job("program.py"), Path("input.parquet"), Path(name)
    job.program.touch()
    file.parent.mkdir(exist_ok=True)
    recalled = []
    for first in "aab":
        rows = pa.table({"text": ["0", first, *map(str, range(100, 50000)), "z"]})
        pq.write_table(rows, file, compression="none", use_dictionary=False)
        if file != path:
            path.mkdir(exist_ok=True)
            stage.write_index(path / stage.INDEX, rows.schema, [stage.Part.of_file(file)])
        journal = Journal(job, [path.name], Team())
        recalled.append(journal.recall("step"))
        journal.note("step", 7)
    assert recalled == [None, 7, None]


KILLED = """
import os, sqlrec
def die(event):
    if getattr(event, "phase", "") == "Deriving features":
        os.kill(os.getpid(), 9)
sqlrec.connect(":memory:", listener=die).sql("SELECT 1 AS x, 2 AS y TO TRAIN XGBRegressor LABEL y INTO m")
"""


def test_what_killed_statements_left_is_cleared_later(db, tmp_path):
    place = tmp_path / "stage"
    variables = {"SQLREC_STAGE": "stage", "SQLREC_HOME": str(db.settings.home)}
    done = subprocess.run([sys.executable, "-c", KILLED], env=os.environ | variables)
    assert done.returncode == -signal.SIGKILL and list(place.rglob("*.parquet"))
    day, week = PATIENCE_SECONDS["statement"] + 60, PATIENCE_SECONDS["job"] + 60
    elsewhere = {
        f"sqlrec-{'a' * 32}/lease/statement": (day - 120, True),
        f"sqlrec-{'b' * 32}/lease/statement": (day, False),
        f"sqlrec-{'c' * 32}/input/part-0.parquet": (day, False),
        "sqlrec-abcdefgh-1/lease/job": (day, True),
        "sqlrec-abcdefgh-2/lease/job": (week, False),
        "sqlrec-models/file": (week, True),
    }
    for key, (age, _) in elsewhere.items():
        open_blobs(str(place)).put(key, b"")
        os.utime(place / key, (time.time() - age,) * 2)
    db.settings = replace(db.settings, stage=str(place))
    db.sql("FROM clicks LIMIT 1 TO PREDICT p USING m")
    assert keys(str(place)) == sorted(key for key, (_, stays) in elsewhere.items() if stays)


IDLE_WORKER = """
import sys, time
if "sqlrec_runtime.worker" in sys.orig_argv:
    time.sleep(300)
"""


def test_a_killed_job_keeps_its_rows_until_it_is_resumed_or_removed(tmp_path):
    script = """SELECT n % 9 AS u, n % 7 AS i FROM range(50) t(n)
        TO TRAIN Popular COLUMN u FOR user COLUMN i FOR item INTO m"""

    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(IDLE_WORKER)
    idle = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    def killed():
        job_id = cli("submit", "--stage", "stage", "-e", script, env=idle).stdout.strip()
        job = JobFolder.find(tmp_path / ".sqlrec/jobs", job_id)
        wait_until((job.work(1) / "prepared").exists)
        (worker,) = wait_until(lambda: children_of(job.read().pid))
        for pid in (job.read().pid, worker):
            os.kill(pid, signal.SIGKILL)
        assert control.wait(job).state == "failed"
        return job, list(Path("stage").rglob("*.parquet"))

    job, (part,) = killed()
    assert "Leave out --stage" in cli("resume", job.id, "--stage", "other").stderr
    part.unlink()
    control.resume(job, None, {}, {})
    assert control.wait(job).state == "succeeded" and "starts anew" in job.log.read_text()
    assert keys("stage") == []
    job, parts = killed()
    control.remove(job, pytest.fail)
    assert parts and keys("stage") == []


@pytest.mark.parametrize(
    ("place", "says"),
    [("hdfs://nn/x", "hdfs:// stages are not supported"), ("s3://id:hunter2@b/x", "takes no keys")],
)
def test_a_stage_that_cannot_be_is_refused(place, says):
    with pytest.raises(sqlrec.Error, match=says) as caught:
        sqlrec.connect(stage=place)
    assert "hunter2" not in str(caught.value)
