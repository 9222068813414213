"""Spark writes the stage and scores, and gives what load_model and DuckDB give."""

import os
import signal
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from sqlrec.database.driver import DriverDatabase
from sqlrec.database.warehouse import Warehouse
from support import ROOT, Recorder, Workspace, children_of, wait_until

# The first task ends at once. The second crawls, for 200 s, unless the JVM's property {gate} is set.
HELD = """SELECT id, id % 40 AS user_id, 'item1' AS item, 0.5 AS price FROM range(0, 4000, 1, 2)
    WHERE CASE WHEN id >= 2000 AND reflect('java.lang.System', 'getProperty', '{gate}', '') = ''
        THEN reflect('java.lang.Thread', 'sleep', 100L) END IS NULL OR id >= 2000
    TO PREDICT guarded.p USING m"""


@pytest.fixture(scope="module")
def on_spark(spark, trained, warm_worker, tmp_path_factory):
    """With the models that DuckDB's rows have trained."""
    folder = tmp_path_factory.mktemp("spark")
    (folder / ".sqlrec").mkdir()
    (folder / ".sqlrec/spark").symlink_to(spark.home / "spark")
    (folder / ".sqlrec/models").symlink_to(trained.models)
    with Workspace(folder, warm_worker, Recorder(), "spark://local") as db:
        db.sql(
            f"CREATE DATABASE stages{os.getpid()} LOCATION '{folder}/tables'; USE stages{os.getpid()}"
        )
        db.tables = folder / "tables"
        for name in ("users", "items", "later"):
            trained.sql(f"COPY {name} TO '{folder}/{name}.parquet'")
            db.sql(f"CREATE TEMP VIEW {name} AS FROM parquet.`{folder}/{name}.parquet`")
        yield db


@pytest.fixture
def db(on_spark, monkeypatch):
    """A statement fails if it takes either of the ways by which rows pass through the front."""
    monkeypatch.delattr(Warehouse, "write_table")
    monkeypatch.setattr(DriverDatabase, "stage", None)
    on_spark.events.clear()
    return on_spark


def test_the_example_gives_the_scores_of_load_model(db, trained):
    script = (ROOT / "examples/spark.sql").read_text().replace("seconds = 20", "seconds = 2")
    script = script.replace("range(60000)", "range(0, 60000, 4)").replace("INTO rec", "INTO best")
    results = list(db.run(db.check(script.replace("USING rec", "USING best"))))
    assert results[4].rows() == [{"table": "scores", "rows": 2000, "model": "ctr", "version": 1}]
    assert [row["partition"] for row in results[-1].rows()] == ["day=2026-03-14", "day=2026-03-15"]
    scored = db.sql("FROM scores").df()
    assert roc_auc_score(scored.clicked, scored.p) > 0.7
    np.testing.assert_allclose(scored.p, db.load("ctr").predict(scored), atol=1e-6)
    lists, model = db.sql("SELECT * FROM suggestions ORDER BY rank").df(), db.load("best")
    assert len(lists) == 5 * 300
    for user, rows in lists.groupby("user_id"):
        expected = model.recommend(user=user, k=5)
        np.testing.assert_allclose(rows.score, [each["score"] for each in expected], atol=1e-4)
        np.testing.assert_allclose(rows.score, model.predict(rows), atol=1e-4)


def test_a_cluster_gives_what_duckdb_gives(db, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(type(db.database), "is_on_this_machine", False)
    monkeypatch.setattr(db, "settings", replace(db.settings, stage=str(tmp_path / "a [stage]")))
    statement = """SELECT shopper + 200 AS shopper, budget FROM (FROM users UNION ALL FROM users)
        TO RECOMMEND 2 FROM (FROM items) EXCEPT (SELECT shopper, item FROM later)
        WITH recommend.where = 'price < budget', predict.num_workers = {} USING rec THEN ranker
        INTO lists; SELECT * FROM lists ORDER BY shopper, rank"""
    trained.events.clear()
    assert db.rows(statement.format(2)) == trained.rows(statement.format(1))
    assert db.events.notices == trained.events.notices and "of the 300 users" in db.events.notices
    assert list((tmp_path / "a [stage]").iterdir()) == []


def test_without_a_stage_a_cluster_sends_its_rows_here(on_spark, monkeypatch):
    monkeypatch.setattr(type(on_spark.database), "is_on_this_machine", False)
    statement = "SELECT shopper FROM users LIMIT 2 TO RECOMMEND 3 USING rec INTO few"
    assert on_spark.row(statement)["rows"] == 6 and "--stage" in on_spark.events.notices


def test_columns_keep_their_names_types_and_values(db):
    query = """SELECT id AS `a.b`, id % 40 AS user_id, 'x' || id AS item, 0.25 AS price, 'old' AS P,
        TIMESTAMP '2026-03-01 10:00:00' AS at, TIMESTAMP_NTZ '2026-03-01 10:00:00' AS naive,
        array(id, NULL) AS list, map('k', id) AS pairs, named_struct('f', id) AS nested,
        INTERVAL 3 DAY AS span FROM range(0, 30, 1, 3) ORDER BY id DESC"""
    expected = db.sql(f"SELECT * EXCEPT (P) FROM ({query}) ORDER BY 1 DESC").arrow()
    db.sql(f"{query} TO PREDICT typed.p USING m")
    assert "30 values unseen" in db.events.notices and "almost none" in db.events.notices
    written = db.sql("SELECT * FROM typed ORDER BY 1 DESC").arrow()
    assert written.drop_columns("p") == expected
    assert db.value("SELECT DISTINCT typeof(span) FROM typed") == "interval day"
    assert db.sql(f"{query} TO PREDICT p USING m").arrow() == written
    assert db.row(f"SELECT * FROM ({query}) WHERE false TO PREDICT nothing.p USING m")["rows"] == 0
    assert db.rows(f"SELECT * FROM ({query}) WHERE false TO PREDICT p USING m") == []


def test_ids_of_a_type_that_spark_lacks(db, trained):
    trained.sql("""SELECT shopper, item::UBIGINT AS item FROM sales
        TO TRAIN Popular COLUMN shopper FOR user COLUMN item FOR item INTO unsigned""")
    row = db.row("SELECT 1 AS shopper TO RECOMMEND 1 USING unsigned INTO one; FROM one")
    assert row["item"] == db.load("unsigned").recommend(user=1, k=1)[0]["item"]


@contextmanager
def midway(db, action, *, repeated=False, released=True):
    """Gives a statement whose second task is held until the first has written and `action` has run."""
    gate, spark = uuid.uuid4().hex, db.database.with_session(lambda spark: spark)

    def watch():
        wait_until(lambda: ended.is_set() or list(db.tables.glob("*/_temporary/0/task_*/part-*")))
        if ended.is_set():
            return
        action()
        if released:
            threading.Thread(target=release).start()
        while repeated and not ended.wait(0.02):
            action()

    def release():
        spark.sql(f"SELECT reflect('java.lang.System', 'setProperty', '{gate}', 'set')").collect()

    ended, thread = threading.Event(), threading.Thread(target=watch)
    thread.start()
    try:
        yield HELD.format(gate=gate)
    finally:
        ended.set()
        thread.join()


def on_executors(db, tasks):
    """The process that forks each task's Python worker. All the tasks must run at once."""

    def parent(_):
        yield pa.record_batch({"pid": [os.getppid()]})

    def work(spark):
        return (
            spark.range(0, tasks, 1, tasks).mapInArrow(parent, "pid long", barrier=True).collect()
        )

    return db.database.with_session(work)[0].pid


@pytest.mark.long
def test_a_table_is_whole_or_as_it_was(db):
    db.sql("SELECT 1 AS user_id, 'a' AS item, 0.5 AS price TO PREDICT guarded.p USING m")
    old, daemon, killed = db.rows("FROM guarded"), on_executors(db, 1), []

    def kill_workers():
        for pid in children_of(daemon):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)

    bad = "SELECT 1 AS user_id, 'a' AS item, 'dear' AS price TO PREDICT guarded.p USING m"
    assert db.error(bad).startswith("The column price must hold numbers")
    with midway(db, kill_workers, repeated=True) as statement:
        message = db.error(statement)
    assert "Python worker" in message and len(message) < 600, message
    started = time.monotonic()
    interrupt = partial(os.kill, os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), midway(db, interrupt, released=False) as statement:
        db.sql(statement)
    on_executors(db, 2)  # This would wait for a task that still slept.
    assert time.monotonic() - started < 200
    assert db.rows("FROM guarded") == old and not list(db.tables.glob("*/_temporary"))
    assert not list(db.tables.glob("sqlrec_*"))

    killed.clear()
    with midway(db, kill_workers) as statement:
        assert db.row(statement)["rows"] == 4000
    rows = db.sql("SELECT * FROM guarded ORDER BY id").df()
    assert killed and list(rows.id) == list(range(4000))
    np.testing.assert_allclose(rows.p, db.load().predict(rows), atol=1e-6)
