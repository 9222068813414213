"""Submitted jobs, through the command line."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pexpect
import pytest

from kernel import html_of, running_kernel
from support import CLICKS, SQLREC, children_of, cli, is_running, wait_until
from terminal import Terminal

ENDLESS = "FROM clicks TO TRAIN DeepFM WITH train.epoch = 100000, train.save_checkpoints_steps = 50"


@pytest.fixture(autouse=True)
def no_job_outlives_its_test(tmp_path):
    yield
    for job in tmp_path.glob(".sqlrec/jobs/*/job.json"):
        if json.loads(job.read_text())["state"] == "running":
            cli("cancel", job.parent.name, cwd=tmp_path)


def submit(script, *flags):
    done = cli("submit", "-e", script, *flags)
    assert re.fullmatch(r"[a-z][a-z0-9]{7}\n", done.stdout), done.stderr
    return done.stdout.strip()


def state_of(job):
    rows = json.loads(cli("jobs", "--format", "json").stdout)
    return {row["id"]: row["state"] for row in rows}[job]


def checkpoints(job):
    files = Path(".sqlrec/jobs", job).glob("work/*/checkpoints/*/*/state.json")
    return sorted(int(file.parent.name) for file in files)


def processes(job):
    driver = json.loads(Path(".sqlrec/jobs", job, "job.json").read_text())["pid"]
    return driver, *children_of(driver)


def test_a_bad_script_is_refused_whole():
    done = cli("submit", "-e", "CREATE TABLE t(a INT); FROM t TO TRAIN DeepMF LABEL a INTO m")
    assert (done.returncode, done.stdout) == (1, "") and "Did you mean DeepFM?" in done.stderr
    assert "Would run 1 statement" in cli("submit", "-e", "SELECT 1", "--dry-run").stdout
    assert cli("jobs", "--format", "json").stdout == "[]\n"
    assert "There is no job ../x" in cli("logs", "../x").stderr


def test_a_job_outlives_its_terminal_and_its_log_can_be_followed():
    Path("job.sql").write_text(
        "SELECT count(*) FROM range(300000000) WHERE hash(range) = 1; SELECT {{n}} AS n"
    )
    shell = pexpect.spawn(
        "sh", ["-c", '"$0" submit -f job.sql --var n=42; sleep 60', SQLREC], timeout=120
    )
    job = shell.readline().decode().strip()
    shell.close(force=True)
    followed = cli("logs", "--follow", job)
    assert "│ 42 │" in followed.stdout and followed.stdout.endswith("The job succeeded.\n")
    assert cli("logs", job, "--format", "json").stdout.endswith('[{"n": 42}]\n')
    assert cli("wait", job).returncode == 0
    assert "nothing to resume" in cli("resume", job).stderr
    assert cli("remove", job).returncode == 0 and not Path(".sqlrec/jobs", job).exists()


def test_the_rounds_of_trees_do_not_flood_the_log():
    script = """SELECT n % 7 AS a, n % 2 AS y FROM range(200) t(n) TO TRAIN xgboost.gbtree
        WITH train.num_boost_round = 200, validation.split = 0.2 LABEL y INTO m"""
    job = cli("submit", "-e", script).stdout.strip()
    assert cli("wait", job).returncode == 0
    log = cli("logs", job)
    assert "The job succeeded" in log.stdout
    assert log.stdout.count("validation loss") < 20


@pytest.mark.long
def test_a_killed_job_resumes_to_the_scores_of_one_left_alone(db):
    options = """train.max_steps = 1200, train.patience = 12, train.batch_size = 16,
        model.hidden_units = [16], model.dropout = 0.2, model.batch_norm = true"""
    db.sql(f"{CLICKS}; CREATE TABLE runs(n INT); CREATE TABLE copied AS FROM clicks")
    alone = db.row(f"FROM clicks TO TRAIN DeepFM WITH {options} LABEL clicked INTO m")
    job = submit(f"""INSERT INTO runs VALUES (1);
        FROM copied TO TRAIN DeepFM WITH {options}, train.save_checkpoints_steps = 7
        LABEL clicked INTO m; INSERT INTO runs VALUES (2)""")

    wait_until(lambda: max(checkpoints(job), default=0) > 100)
    driver, worker = processes(job)
    os.kill(driver, signal.SIGKILL)
    wait_until(lambda: not is_running(worker))
    assert state_of(job) == "failed" and "died" in cli("wait", job).stderr
    step = checkpoints(job)[-1]
    db.sql("DROP TABLE copied")

    assert cli("resume", job).returncode == 0
    wait_until(lambda: max(checkpoints(job), default=0) > step + 100)
    os.kill(processes(job)[1], signal.SIGKILL)
    waited = cli("wait", job)
    assert waited.returncode == 1 and "statement 2: The worker process was killed" in waited.stderr
    assert [row["version"] for row in db.rows("SHOW VERSIONS m")] == [1]
    previous = db.scores("FROM clicks")

    cli("resume", job)
    assert cli("wait", job).returncode == 0
    assert f"Going on from the checkpoint of step {step:,}." in cli("logs", job).stdout
    np.testing.assert_array_equal(db.scores("FROM clicks", "m@2"), previous)
    assert db.rows("SHOW VERSIONS m")[1]["loss"] == alone["loss"]
    assert db.rows("FROM runs") == [{"n": 1}, {"n": 2}]
    assert not Path(".sqlrec/jobs", job, "work").exists()


def test_a_repl_a_notebook_and_a_job_share_the_file_and_cancel_stops_the_job(db, tmp_path):
    db.sql(CLICKS)
    job = submit(f"{ENDLESS}, train.keep_checkpoint_max = 1 LABEL clicked INTO m")
    terminal = Terminal()
    with running_kernel(tmp_path) as kernel:
        terminal.run("CREATE TABLE notes AS SELECT 'from the REPL' AS note;")
        kernel.run("%sqlrec INSERT INTO notes VALUES ('from the notebook')")
        assert "from the REPL" in html_of(kernel.run("%sqlrec FROM notes")[0])
        assert "from the notebook" in terminal.run("FROM notes;")
    terminal.process.close(force=True)

    wait_until(lambda: max(checkpoints(job), default=0) > 200)
    started = processes(job)
    assert state_of(job) == "running" and "is running" in cli("resume", job).stderr
    assert "still running" in cli("wait", job, "--timeout", "0.1").stderr
    assert cli("cancel", job).stdout == "cancelled\n"
    wait_until(lambda: not any(map(is_running, started)))
    assert state_of(job) == "cancelled" and cli("wait", job).returncode == 1
    assert len(checkpoints(job)) <= 2 and db.rows("SHOW MODELS") == []


def test_resume_restores_settings_and_an_open_transaction(db):
    job = submit("""CREATE SCHEMA shop; USE shop; CREATE TABLE t(n INT);
        CREATE TEMP TABLE unused AS SELECT 1; CREATE TEMP MACRO twice(x) AS 2 * x;
        BEGIN; INSERT INTO t VALUES (1); INSERT INTO t SELECT twice(n) FROM main.late; COMMIT;
        DROP TABLE unused""")
    assert "statement 8" in cli("wait", job).stderr
    db.sql("CREATE TABLE late AS SELECT 21 AS n")
    cli("resume", job)
    assert cli("wait", job).stderr == ""
    assert db.rows("FROM shop.t") == [{"n": 1}, {"n": 42}]
    assert "cannot be restored: unused" in cli("logs", job).stdout


def test_a_lost_temporary_table_is_named_and_never_swapped_for_its_permanent_namesake(db):
    db.sql("CREATE TABLE recent AS SELECT 'lasting' AS kind")
    job = submit("""CREATE TEMP TABLE recent AS SELECT 'temporary' AS kind;
        CREATE TEMP VIEW latest AS FROM recent; FROM late; CREATE TABLE copied AS FROM latest""")
    cli("wait", job), db.sql("CREATE TABLE late(n INT)"), cli("resume", job)
    assert "needs the temporary table recent" in cli("wait", job).stderr


def test_a_lost_temporary_table_is_not_rebuilt_from_its_permanent_namesake(db):
    db.sql("CREATE TABLE recent AS SELECT 'lasting' AS kind")
    start = "CREATE TEMP TABLE recent AS SELECT 'temporary' AS kind; FROM late"
    refined, remade = (
        submit(f"{start}; CREATE OR REPLACE TEMP TABLE recent AS {query}; FROM recent")
        for query in ("FROM recent WHERE kind != ''", "SELECT 'new' AS kind")
    )
    cli("wait", refined), cli("wait", remade), db.sql("CREATE TABLE late(n INT)")
    cli("resume", refined), cli("resume", remade)
    assert "needs the temporary table recent" in cli("wait", refined).stderr
    assert cli("wait", remade).returncode == 0


def test_secrets_are_not_kept_and_are_asked_for_again(db):
    script = "SELECT length('x://ann:hunter2@host') + length('{{api_token}}') AS n FROM late"
    job = submit(script, "--var", "api_token=hunt'er")
    cli("wait", job), db.sql("CREATE TABLE late AS SELECT 1")
    assert "Give the script again" in cli("resume", job).stderr
    assert "not the script" in cli("resume", job, "-e", "SELECT 1").stderr
    assert "Give api_token again" in cli("resume", job, "-e", script).stderr
    cli("resume", job, "-e", script, "--var", "api_token=hunt'er")
    assert cli("logs", "-f", job, "--format", "csv").stdout == "n\n27\n"
    files = [path for path in Path(".sqlrec/jobs").rglob("*") if path.is_file()]
    assert [path for path in files if b"hunt" in path.read_bytes()] == []
