"""Plain SQL on DuckDB, and sharing its file."""

from dataclasses import replace
from decimal import Decimal

import duckdb
import pytest

import sqlrec
from sqlrec.database import duckdb_fetch
from support import CLICKS, QUICK, Recorder, Workspace, cli


def test_results(db):
    result = db.sql("SELECT sum(n) AS a, 1.10 AS a, 'O''Neil % :x \\' AS t FROM range(3) t(n)")
    assert result.rows() == [{"a": 3, "a_1": Decimal("1.10"), "t": "O'Neil % :x \\"}]
    assert type(result.rows()[0]["a"]) is int
    inserted = db.sql("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2)")
    assert (inserted.returns_rows, inserted.rows(), inserted.message) == (
        False,
        [],
        "2 rows inserted.",
    )
    assert db.rows("INSERT INTO t VALUES (3) RETURNING a") == [{"a": 3}]
    assert db.rows('SELECT count(*) AS "Count" FROM t') == [{"Count": 3}]
    assert db.sql("EXPLAIN FROM t").returns_rows


def test_a_script_stops_at_its_first_error(db):
    message = db.error("CREATE TABLE a (x INT);\nFROM nothing;\nCREATE TABLE b (x INT)")
    assert "line 2" in message and "nothing" in message
    assert db.rows("SHOW TABLES") == [{"name": "a"}]


def test_a_large_result_is_mapped_from_disk(db, monkeypatch):
    monkeypatch.setattr(duckdb_fetch, "_SPILL_ABOVE_BYTES", 1000)
    assert db.sql("FROM range(200000)").arrow()["range"].to_pylist() == list(range(200000))


def test_session_state_outlives_each_statement(db):
    db.sql(
        "CREATE SCHEMA s; USE s; CREATE TEMP TABLE kept AS SELECT 1 AS a; CREATE TABLE t (a INT)"
    )
    db.sql("BEGIN; INSERT INTO t FROM kept")
    db.error("SELECT error('aborts')")
    db.sql("ROLLBACK; INSERT INTO t SELECT 2")
    assert db.rows("FROM s.t") == [{"a": 2}]


def test_other_processes_get_the_file_between_statements(db):
    db.sql("CREATE TABLE t AS SELECT 1 AS a")
    assert cli("-e", "INSERT INTO t VALUES (2)").returncode == 0
    assert db.value("SELECT sum(a) FROM t") == 3


def test_the_wait_for_the_file_is_bounded(db):
    db.sql("SELECT 1")
    with duckdb.connect(db.settings.data_source):
        impatient = sqlrec.Session(replace(db.settings, lock_timeout=0.1))
        with impatient, pytest.raises(sqlrec.Error, match="still in use"):
            impatient.sql("SELECT 1")


def test_a_home_whose_path_looks_like_a_pattern(tmp_path, warm_worker):
    with Workspace(tmp_path / "item=x/it's [a]*", warm_worker, Recorder()) as db:
        db.sql(f"{CLICKS}; FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m")
        assert db.rows("FROM clicks TO PREDICT p USING m")[0]["item"].startswith("item")


def test_connect(tmp_path, monkeypatch):
    monkeypatch.setenv("SQLFLOW_DATASOURCE", "from_environment.duckdb")
    for source, file in [(None, "from_environment.duckdb"), ("duckdb:///url.duckdb", "url.duckdb")]:
        with sqlrec.connect(source) as session:
            session.sql("CREATE TABLE t (a INT)")
        assert (tmp_path / file).exists()
    with pytest.raises(sqlrec.Error, match="closed"):
        session.sql("SELECT 1")
    with pytest.raises(sqlrec.Error, match="not supported") as caught:
        sqlrec.connect("alisa://user:hunter2@127.0.0.1/db")
    assert "hunter2" not in str(caught.value)
