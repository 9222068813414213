"""A job changes no row twice, runs the code that it was given, and hides no missing rows."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from sqlrec import Error
from sqlrec.jobs.recovery import Recovery
from sqlrec.launch.code import make_importable
from sqlrec_runtime.families.network.custom_model import CODE_VARIABLE, import_factory
from support import cli, is_running, wait_until


@pytest.mark.parametrize(
    "script, numbers",
    [
        ("INSERT INTO t VALUES (1); update t SET n = n + 1; DELETE FROM t", {1, 2, 3}),
        ("/* daily */ WITH new AS (SELECT 1) INSERT INTO t FROM new", {1}),
        ("WITH words AS (SELECT 'insert' AS \"update\") FROM words; FROM t; SELECT 1", set()),
        ("COPY t (n) FROM 'a.csv'; COPY (FROM t) TO 'b.csv'", {1}),
        ("CREATE OR REPLACE TABLE t AS SELECT 2 * n AS n FROM t", {1}),
        ("CREATE OR REPLACE TABLE u AS FROM t; CREATE TEMP TABLE t AS FROM t; DROP TABLE u", set()),
        ("BEGIN; INSERT INTO t VALUES (1); COMMIT; INSERT INTO t VALUES (2)", {3, 4}),
        ("BEGIN; INSERT INTO t VALUES (1); ROLLBACK; BEGIN; SELECT 1; COMMIT", set()),
        ("FROM t TO PREDICT s.p WITH predict.mode = Append USING m; SHOW MODELS", {1}),
        ("FROM t TO EVALUATE m WITH evaluate.mode = append INTO r", {1}),
        ("FROM t TO PREDICT s.p WITH predict.partition_by = day USING m", set()),
        ("FROM t TO TRAIN LR LABEL y INTO m; FROM t TO EVALUATE m INTO r", set()),
    ],
)
def test_which_statements_must_not_run_twice(db, script, numbers):
    assert Recovery("duckdb").unrepeatable(db.check(script)) == numbers


def test_rows_that_were_loaded_from_a_file_are_not_loaded_again(db):
    done = db.check("""LOAD json; LOAD DATA INFILE 'a.csv' INTO TABLE t;
        LOAD XML LOCAL INFILE 'a.xml' INTO TABLE t""")
    assert Recovery.plan(done, "mysql", in_memory=False).replayed == done[:1]


LATEST = "SET VARIABLE latest = (SELECT max(day) FROM sales)"
NEWER = "FROM sales WHERE day > getvariable('latest')"


@pytest.mark.parametrize(
    "script",
    [
        f"{LATEST}; INSERT INTO sales FROM today; {NEWER}",
        f"{LATEST}; CREATE OR REPLACE TABLE sales AS FROM today; {NEWER} TO EVALUATE m",
        f"{LATEST}; FROM today TO PREDICT sales.p USING m; {NEWER}",
        f"CREATE TEMP TABLE sales AS FROM today; {LATEST}; SELECT getvariable('latest')",
        f"{LATEST}; CREATE TEMP VIEW newer AS {NEWER}; TRUNCATE sales; FROM newer",
        "SET @latest = (SELECT max(day) FROM sales); DELETE FROM sales; SELECT @latest",
    ],
)
def test_a_variable_is_not_read_anew_from_a_table_that_has_changed(db, script):
    *done, following = db.check(script)
    recovery = Recovery.plan(done, "duckdb", in_memory=False)
    with pytest.raises(Error, match=r"needs the variable latest.* read from sales"):
        recovery.require_variables(following)


@pytest.mark.parametrize(
    "done, rest, replayed",
    [
        (f"{LATEST}; CREATE TABLE copied AS FROM sales; DELETE FROM other", NEWER, 1),
        (f"{LATEST}; DELETE FROM sales", "FROM sales", 0),
        (f"{LATEST}; DELETE FROM sales", f"{LATEST}; {NEWER}", 0),
        (f"{LATEST}; DELETE FROM sales; {LATEST}", NEWER, 2),
    ],
)
def test_a_variable_stops_no_job_that_gets_the_same_value_or_needs_none(db, done, rest, replayed):
    recovery = Recovery.plan(db.check(done), "duckdb", in_memory=False)
    for statement in db.check(rest):
        recovery.require_variables(statement)
    assert len(recovery.replayed) == replayed


def record_of(job):
    return json.loads(Path(".sqlrec/jobs", job, "job.json").read_text())


@pytest.mark.parametrize("flag, rows", [("--again", [1, 2, 3]), ("--skip", [1, 3])])
def test_a_job_that_is_killed_in_an_insert_goes_on_only_as_it_is_told(db, flag, rows):
    os.mkfifo("rows.csv")  # Nobody writes to it, so the second INSERT waits.
    script = """CREATE TABLE t(n INT); INSERT INTO t VALUES (1);
        INSERT INTO t FROM read_csv('rows.csv', header = false); INSERT INTO t VALUES (3)"""
    job = cli("submit", "-e", script).stdout.strip()
    driver = record_of(job)["pid"]
    try:
        wait_until(lambda: record_of(job)["unrepeatable"] == 3)
    finally:
        os.kill(driver, signal.SIGKILL)
    wait_until(lambda: not is_running(driver))
    Path("rows.csv").unlink()
    Path("rows.csv").write_text("2\n")

    refused = cli("resume", job)
    assert refused.returncode == 1 and "during statement 3" in refused.stderr
    assert "not both" in cli("resume", job, "--again", "--skip").stderr
    assert cli("resume", job, flag).returncode == 0
    assert cli("wait", job).returncode == 0
    assert [row["n"] for row in db.rows("FROM t ORDER BY n")] == rows


def test_an_insert_that_failed_is_in_no_doubt_and_a_cut_result_is_an_error(db):
    job = cli("submit", "-e", "INSERT INTO late VALUES (1); FROM range(10001)").stdout.strip()
    assert cli("wait", job).returncode == 1
    db.sql("CREATE TABLE late(n INT)")
    assert "Leave out --skip" in cli("resume", job, "--skip").stderr
    assert cli("resume", job).returncode == 0
    assert cli("wait", job).returncode == 0
    assert db.rows("FROM late") == [{"n": 1}]

    assert cli("logs", job).returncode == 0
    exported = cli("logs", job, "--format", "csv")
    assert exported.returncode == 1 and "Rows are missing" in exported.stderr
    assert exported.stdout.endswith("\n9999\n")


def test_shipped_code_comes_before_the_working_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in (CODE_VARIABLE, "PYTHONPATH"):
        monkeypatch.setenv(name, "")  # So that they are put back
    Path("code").mkdir()
    Path("code/shipped_model.py").write_text("def build(): return 'shipped'")
    Path("shipped_model.py").write_text("def build(): return 'edited since'")
    Path("unshipped_model.py").write_text("def build(): return 'only here'")
    make_importable(Path("code").absolute())
    assert import_factory("shipped_model.build")() == "shipped"
    assert import_factory("unshipped_model.build")() == "only here"
