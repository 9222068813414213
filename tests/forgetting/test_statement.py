"""ALTER MODEL … FORGET as users meet it: its columns, its errors, servers, jobs and the live store."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from forgetting.traces import EVENTS, GONE, SALES, STRANGER, contents, forget, opened, traces, user
from http_server import serving
from sqlrec.jobs.record import JobFolder, Record
from sqlrec_runtime.forgetting.mentions import Mentions
from sqlrec_runtime.live.schema import EventRow
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.scratch import locked_scratch_folder
from sqlrec_runtime.store.store import ModelStore
from support import cli, run_here, underlined, wait_until

KNN = f"TO TRAIN ItemKNN {EVENTS} INTO m"
TREES = "TO TRAIN xgboost.gbtree WITH objective = 'binary:logistic', train.num_boost_round = 2"
# Runs a FORGET that is killed as soon as it has committed its first manifest.
KILLED = """
import os, sys, sqlrec
from sqlrec_runtime.store.versions import Versions
create = Versions.create
Versions.create = lambda *arguments: create(*arguments) and os.kill(os.getpid(), 9)
sqlrec.connect(":memory:").sql(sys.argv[1])
"""


@pytest.fixture
def db(db):
    db.sql(f"{SALES}; FROM sales {KNN}")
    return db


def add_live_event(db, name):
    event = dict.fromkeys(EventRow._fields) | {"user_id": name, "item_id": "1"}
    event |= {"time": 1, "arrived": 1, "user_is_integer": 0, "item_is_integer": 1}
    live = LiveStore(db.settings.live_store)
    live.check()
    live.add_events([EventRow(**event)])
    live.database.close()


def test_every_version_and_the_live_store(db):
    db.sql(f"""ALTER MODEL m SET ALIAS prod;
        FROM sales WHERE n < 100 OR user_id = '{GONE}' {KNN};
        SELECT user_id, price, clicked FROM sales {TREES} LABEL clicked INTO m;
        SELECT price, clicked FROM sales {TREES} LABEL clicked INTO m;
        CREATE TABLE erasures AS SELECT unnest(['{GONE}', ' {GONE}', NULL, '{STRANGER}', 'x']) AS id""")
    for name in (GONE, STRANGER, user(4)):
        add_live_event(db, name)
    events = db.value(f"SELECT count(*) FROM sales WHERE user_id = '{GONE}'")
    versions = db.rows("SHOW VERSIONS m")
    row = db.row("ALTER MODEL m FORGET (SELECT id FROM erasures)")
    assert row == {"versions": 3, "users": 2, "events": events + 2}
    assert (
        "Found 2 of 3 users" in db.events.notices and "2 from the live store" in db.events.notices
    )
    assert "m@4 has no column id" in db.events.notices
    assert db.rows("SHOW VERSIONS m") == versions
    assert f"user_id = '{'*' * len(GONE)}'" in db.row("SHOW TRAIN m@2")["Train Statement"]
    left = traces(GONE, db.settings.home)
    assert [name for name in left if "data.duckdb" not in name] == []
    assert any("live.sqlite" in name for name in traces(user(4), db.settings.home))


def test_bad_statements_and_an_empty_result_change_nothing(db):
    db.sql(f"SELECT user_id, price, clicked FROM sales {TREES} LABEL clicked INTO ctr")
    before = contents(db.models)
    for statement, message, place in [
        ("m@1 FORGET (SELECT 1)", "takes a bare name. Write m.", "m@1"),
        ("n FORGET (SELECT 1)", "There is no model n", "n"),
        ("m FORGET (SELECT 3 AS item)", "knows a user by user_id", "SELECT 3 AS item"),
        ("m FORGET (SELECT 1 a, 2 b)", "the query has a, b", "SELECT 1 a, 2 b"),
        ("m FORGET (SELECT [1] user_id)", "one id in each row", "SELECT [1] user_id"),
        ("ctr FORGET (SELECT 1 userid)", "Did you mean user_id?", "SELECT 1 userid"),
        ("m FORGET (DELETE FROM sales)", "takes a query", "DELETE FROM sales"),
        ("m FORGET 7", "Expected a query in brackets", "7"),
        ("m FORGOT (SELECT 1)", "Did you mean FORGET?", "FORGOT"),
    ]:
        error = db.error(f"ALTER MODEL {statement}")
        assert message in error and underlined(error) == place
    for query in ("SELECT user_id FROM sales WHERE false", "SELECT NULL"):
        assert db.row(f"ALTER MODEL m FORGET ({query})") == {"versions": 0, "users": 0, "events": 0}
    assert forget(db, STRANGER, model="ctr")["versions"] == 0
    assert contents(db.models) == before


def test_ids_match_by_the_rule_for_equal_ids(db):
    codes = "SELECT ['10.1', '7', '007', '8.0'][1 + n % 4] AS user_id, item, clicked FROM sales"
    db.sql(f"""SELECT number AS user_id, item FROM sales TO TRAIN ItemKNN {EVENTS} INTO numbers;
        {codes} TO TRAIN ItemKNN {EVENTS} INTO texts;
        {codes} {TREES} COLUMN user_id LABEL clicked INTO trees""")
    assert forget(db, "7", "x", model="numbers")["users"] == 1
    assert forget(db, 7.0, model="numbers")["users"] == 0
    for model in ("texts", "trees"):
        assert forget(db, "10.10", model=model)["users"] == 0
        assert forget(db, 7, 8, model=model)["users"] == 2
        assert forget(db, "7", "8.0", model=model)["users"] == 0
        assert forget(db, "007", "10.1", model=model)["users"] == 2


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("WHERE s.user_id <> 7 AND item = 7 LIMIT 7", "WHERE s.user_id <> * AND item = 7 LIMIT 7"),
        ("\"USER_ID\" NOT IN (17, '7', 7.5, 7)", "\"USER_ID\" NOT IN (17, '*', 7.5, *)"),
        ("'o''neil' = user_id OR name = 'o''neil'", "'*******' = user_id OR name = 'o''neil'"),
        ("other_user_id = 7", "other_user_id = 7"),
        ("-- a1b2c3d4, a1b2c3d45", "-- ********, a1b2c3d45"),
        ("FORGET (VALUES (7), (8), (7)); SELECT 7", "FORGET (VALUES (*), (8), (*)); SELECT 7"),
    ],
)
def test_only_what_is_surely_an_id_is_masked(text, masked):
    ids = pa.chunked_array([["7", "o'neil", "a1b2c3d4"]])
    assert Mentions(["user_id"], [ids]).masked(text) == masked


def test_a_damaged_version_fails_the_statement_after_the_others_are_done(db):
    db.sql(f"FROM sales {KNN}")
    key = opened(db.models, "m@1").manifest.files["events/shares.npy"].key
    (db.models / "m" / key).write_bytes(b"x")
    error = db.error(f"ALTER MODEL m FORGET (SELECT '{GONE}')")
    assert "m@1 is damaged" in error and "Restore it or drop it" in error
    db.sql("DROP MODEL m@1")
    assert traces(GONE, db.models) == []


@pytest.mark.parametrize("kind", ["s3", "oss"])
def test_a_model_in_a_bucket(db, location, tmp_path):
    model = f"'{location}/m'"
    script = f"""SELECT user_id, item FROM read_parquet('sales.parquet') TO TRAIN ItemKNN {EVENTS}
        INTO {model}"""
    db.sql(f"COPY sales TO 'sales.parquet'; {script}")
    others = f"SELECT '{user(4)}' AS user_id TO RECOMMEND 5 USING {model}"
    before = db.rows(others)
    assert traces(GONE, location) and traces(GONE, tmp_path / "cache")
    assert forget(db, GONE, model=model)["versions"] == 1
    assert traces(GONE, location, tmp_path / "cache") == []
    assert db.rows(others) == before


def test_a_real_kill(db):
    db.sql(f"FROM sales {KNN}")
    lists = [db.load(model).recommend(user(4)) for model in ("m@1", "m@2")]
    statement = f"ALTER MODEL m FORGET (SELECT '{GONE}' AS user_id)"
    killed = subprocess.run([sys.executable, "-c", KILLED, statement])
    assert killed.returncode == -signal.SIGKILL
    assert [db.load(model).recommend(user(4)) for model in ("m@1", "m@2")] == lists
    assert db.row(statement)["versions"] == 1
    assert traces(GONE, db.models, db.settings.jobs) == []


def test_a_training_that_a_forget_overtakes_says_so(db, tmp_path, monkeypatch, capsys):
    db.sql(f"FROM sales TO TRAIN Recommender WITH model.members = [ItemKNN] {EVENTS} INTO m")
    train = run_here(db, "FROM sales TO TRAIN Recommender USING m INTO m", tmp_path / "compiled")
    upload = ModelStore.upload

    def upload_after_a_forget(store, name):
        forget(db, GONE)
        return upload(store, name)

    monkeypatch.setattr(ModelStore, "upload", upload_after_a_forget)
    train()
    assert "m@3 may hold the forgotten users" in "".join(capsys.readouterr())


def test_a_server_loads_each_rewritten_version_again(db):
    def answers(name):
        replies = [server.ask(f"{each}:recommend", user=name) for each in ("m", "m@1", "m@2")]
        return [(reply["version"], reply["items"]) for reply in replies]

    def copies():
        maps = Path(f"/proc/{server.process.pid}/maps").read_text()
        return {line.split(maxsplit=5)[5] for line in maps.splitlines() if ".copy" in line}

    # So many users that the server keeps a copy of their file
    crowd = "SELECT 'one-of-the-crowd-' || n, n % 60 FROM range(15000) t(n)"
    rows = f"FROM (SELECT user_id, item FROM sales UNION ALL {crowd})"
    db.sql(f"{rows} {KNN}; {rows} {KNN}")
    with serving(db, "m", "m@1", "--poll-seconds", "0.05") as server:
        others = answers(user(4))
        assert answers(GONE) != answers(STRANGER)
        (folder,) = {Path(each).parent for each in copies()}
        assert traces(GONE, folder)
        forget(db, GONE)
        wait_until(lambda: answers(GONE) == answers(STRANGER), 20)
        wait_until(lambda: not any("deleted" in each for each in copies()), 20)
        wait_until(
            lambda: not any(GONE.encode() in read_if_there(each) for each in folder.iterdir()), 20
        )
        assert answers(user(4)) == others
        assert server.log.count("was rewritten by FORGET") == 3


def read_if_there(path):
    try:
        return path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return b""


def failed_job(db, script, **fields):
    """The folder of a job that has died in its first statement, with a checkpoint."""
    job = JobFolder.create(db.settings.jobs)
    job.script.write_text(script)
    job.log.touch()
    record = {"state": "failed", "pid": os.getpid() + 1} | fields
    job.write(Record("job.sql", 1, str(Path.cwd()), ":memory:", str(db.models), **record))
    db.compile(script, job.path / "work")
    (job.work(1) / "checkpoints").mkdir()
    (job.work(1) / "checkpoints/rows.npz").write_text(GONE)
    return job


def test_the_leftovers_of_jobs_and_killed_statements(db):
    own = failed_job(db, f"FROM sales {KNN}")
    quoting = failed_job(db, f"FROM sales WHERE user_id != '{GONE}' {KNN}", error=f"Bad: {GONE}")
    running = failed_job(db, f"FROM sales {KNN}", state="running")
    of_another = failed_job(db, f"FROM sales AS m TO TRAIN ItemKNN {EVENTS} INTO other")
    untouched = contents(of_another.path) | contents(running.path)
    scratch = db.settings.jobs / ".scratch"
    (scratch / "killed").mkdir()
    (scratch / "killed/input.parquet").write_text(GONE)
    with running.locked(), locked_scratch_folder(scratch, "") as in_use:
        db.compile(f"FROM sales {KNN}", in_use)
        (in_use / "1/program.py").rename(in_use / "program.py")
        forget(db, GONE)
        assert (in_use / "program.py").exists()
    assert f"Job {running.id} is running" in db.events.notices
    assert "Another statement is using m" in db.events.notices
    assert traces(GONE, own.path, quoting.path, scratch) == []
    assert untouched.items() <= (contents(of_another.path) | contents(running.path)).items()
    assert not own.work(1).exists() and not own.forgotten.exists()
    assert "Submit the rest of the script as a new job" in cli("resume", quoting.id).stderr


def test_the_leftovers_of_a_comparison_that_names_the_model_second(db):
    db.sql(f"FROM sales TO TRAIN Popular {EVENTS} INTO other")
    job = failed_job(db, "FROM sales TO EVALUATE other, m")
    forget(db, GONE)
    assert traces(GONE, job.path) == []


def test_a_job_that_forgets_keeps_no_trace_itself(db):
    script = f"""SELECT unnest(['{{{{who}}}}', '{user(4)}']) AS user_id;
        ALTER MODEL m FORGET (SELECT '{GONE}' AS user_id UNION ALL SELECT '{{{{who}}}}')"""
    job = cli("submit", "-d", ":memory:", "-e", script, "--var", f"who={user(5)}").stdout.strip()
    folder = JobFolder.find(db.settings.jobs, job)
    wait_until(lambda: folder.status().state != "running")
    assert folder.status().state == "succeeded", folder.status().error
    assert traces(GONE, db.models, folder.path) == traces(user(5), db.models, folder.path) == []
    shown = cli("logs", job, "--format", "json").stdout.splitlines()
    results = [json.loads(line) for line in shown if line.startswith("[")]
    assert results[0] == [{"user_id": user(4)}] and results[1][0]["users"] == 2


def test_only_a_users_id_reaches_the_live_store(db):
    db.sql(f"SELECT user_id, n % 60 AS item_id, clicked FROM sales {TREES} LABEL clicked INTO ctr")
    for name in ("50", GONE):
        add_live_event(db, name)
    db.sql("ALTER MODEL ctr FORGET (SELECT 50 AS item_id)")
    assert "The live store was left as it is" in db.events.notices
    db.sql(f"ALTER MODEL ctr FORGET (SELECT '{GONE}' AS user_id, 50 AS item_id)")
    assert [row["user"] for row in db.rows("SHOW LIVE EVENTS")] == ["50"]


def test_a_jobs_copy_of_live_rows_and_another_spelling_of_a_number(db):
    for name in ("7", "7.0", "70"):
        add_live_event(db, name)
    job = cli("submit", "-d", ":memory:", "-e", "SHOW LIVE EVENTS").stdout.strip()
    assert cli("wait", job).returncode == 0
    db.sql("ALTER MODEL m FORGET (SELECT 7 AS user_id)")
    assert [row["user"] for row in db.rows("SHOW LIVE EVENTS")] == ["70"]
    (result,) = db.settings.jobs.glob("*/result-1.arrow")
    kept = pa.ipc.open_stream(result.read_bytes()).read_all()["user"].to_pylist()
    assert "7" not in kept and "70" in kept


def test_a_warning_quotes_no_placeholder_of_a_forgotten_id(db):
    ids = f"if(n % 2, '{GONE}', 'user' || n % 10)"
    db.sql(f"""SELECT {ids} AS user_id, n % 2 AS y FROM range(400) t(n) {TREES} LABEL y INTO trees;
        ALTER MODEL trees FORGET (SELECT '{GONE}' AS user_id);
        SELECT 'new' || n AS user_id FROM range(400) t(n) TO PREDICT p USING trees""")
    assert "It was trained on values such as 'user" in db.events.notices
