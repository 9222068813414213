"""Replacing, appending and partitions on every database, also when a write fails or is killed."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from database_traits import lacks
from database_writes import DAYS, NUMBERS, create_clicks, time_literal
from sqlrec.database import duckdb_stage, postgres, staging
from sqlrec.database.writers import outgoing
from support import variants


def test_a_table_is_replaced_under_a_view(db, model):
    create_clicks(db)
    db.sql(f"""SELECT user_id, item FROM clicks TO PREDICT scored.p USING {model};
        CREATE VIEW best AS SELECT user_id, p FROM scored;
        SELECT user_id, item FROM clicks LIMIT 5 TO PREDICT Scored.p USING {model}""")
    assert db.value("SELECT count(*) FROM best") == 5
    assert "The query reads scored" in db.error(
        f"SELECT * FROM best TO PREDICT scored.p USING {model}"
    )
    assert "is a view" in db.error(f"SELECT * FROM clicks TO PREDICT best.p USING {model}")
    assert "other data" in db.error(f"SELECT * FROM best TO PREDICT clicks.p USING {model}")
    if db.kind != "generic":
        db.sql(f"SELECT user_id, day FROM clicks LIMIT 7 TO PREDICT scored.p USING {model}")
        assert db.value("SELECT count(*) FROM best") == 7
        assert set(db.sql("SELECT * FROM scored").columns) == {"user_id", "day", "p"}


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres"])
def test_a_temporary_view_counts_as_a_view(open_db, kind, model):
    db = open_db(kind)
    db.sql("CREATE TABLE t (user_id INT); CREATE TEMPORARY VIEW v AS SELECT * FROM t")
    assert "The query reads t" in db.error(f"SELECT * FROM v TO PREDICT t.p USING {model}")
    assert "v is a view" in db.error(f"SELECT 1 AS user_id TO PREDICT v.p USING {model}")


def test_a_partition_can_be_written_again(db, model):
    def score(condition, option="predict.partition_by = DAY", columns="user_id, day"):
        db.sql(
            f"SELECT {columns} FROM clicks WHERE {condition} TO PREDICT scored.p WITH {option} USING {model}"
        )
        rows = db.rows("SELECT day, count(*) AS n FROM scored GROUP BY day")
        return {str(row["day"]): row["n"] for row in rows}

    create_clicks(db)
    db.sql("INSERT INTO clicks (user_id) VALUES (1)")
    assert score(f"day < '{DAYS[2]}' OR day IS NULL") == {DAYS[0]: 200, DAYS[1]: 200, "None": 1}
    if not lacks(db, "indexes"):
        db.sql("CREATE INDEX by_day ON scored (day)")
    if db.kind == "postgres":
        db.sql("GRANT SELECT ON scored TO PUBLIC")
    expected = {DAYS[0]: 200, DAYS[1]: 10, DAYS[2]: 10, "None": 1}
    for _ in range(2):
        assert score(f"user_id = 1 AND (day > '{DAYS[0]}' OR day IS NULL)") == expected
    assert score("day IS NULL", "predict.mode = append", "day, user_id") == expected | {"None": 2}
    assert "has no column item" in db.error(
        f"SELECT * FROM clicks TO PREDICT scored.p WITH predict.mode = append USING {model}"
    )
    if not lacks(db, "indexes"):
        db.sql("DROP INDEX by_day" + " ON scored" * (db.kind == "mysql"))
    if db.kind == "postgres":
        assert db.value("SELECT has_table_privilege('public', 'scored', 'SELECT')")


@pytest.mark.parametrize("option", ["predict.partition_by = day", "predict.mode = append"])
def test_a_write_that_fails_halfway_changes_nothing(db, model, option, monkeypatch):
    monkeypatch.setattr(outgoing, "BATCH_CELLS", 30)
    create_clicks(db)
    limited = "INT, CONSTRAINT small CHECK (user_id < 128)" if db.kind == "clickhouse" else None
    limited = limited or ("TINYINT" if lacks(db, "constraints") else "INT CHECK (user_id < 128)")
    db.sql(f"""CREATE TABLE scored (day DATE, p REAL, user_id {limited});
        INSERT INTO scored VALUES ({time_literal(db, "DATE", DAYS[0])}, 0.5, 1)""")
    rows = "SELECT user_id * 8 AS user_id, day FROM clicks ORDER BY 1"
    db.error(f"{rows} TO PREDICT scored.p WITH {option} USING {model}")
    assert db.value("SELECT p FROM scored") == 0.5


@pytest.mark.parametrize(
    "option", variants(["batch_size = 50", "partition_by = day"], quick=["partition_by = day"])
)
def test_rows_in_many_parts_keep_their_own_scores(db, model, option, monkeypatch):
    for module, limit in (
        (staging, "BATCH_CELLS"),
        (staging, "_GROUP_ROWS"),
        (postgres, "_CHUNK_BYTES"),
    ):
        monkeypatch.setattr(module, limit, 100)
    monkeypatch.setattr(duckdb_stage, "_STAGED_CELLS", 1)
    create_clicks(db)
    query = "SELECT c.user_id, c.day FROM clicks c, (SELECT DISTINCT item FROM clicks) i"
    for _ in range(2):
        db.sql(f"{query} TO PREDICT s.p WITH predict.{option} USING {model}")
    rows = db.sql("SELECT * FROM s").arrow()
    assert len(rows) == 4200
    np.testing.assert_allclose(rows["p"], db.load(model.strip("'")).predict(rows), atol=1e-6)


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_fault_in_a_late_part_undoes_the_load(open_db, kind, monkeypatch):
    monkeypatch.setattr(staging, "_GROUP_ROWS", 50)
    monkeypatch.setattr(staging, "BATCH_CELLS", 100)
    monkeypatch.setattr(postgres, "_CHUNK_BYTES", 100)
    db, rows = open_db(kind), f"{NUMBERS} CASE WHEN n = 999 THEN {{}} ELSE '1' END AS x FROM r"
    db.sql(f"{NUMBERS} n / 7.0 AS x, n AS y FROM r TO TRAIN XGBRegressor LABEL y INTO m")
    db.sql(rows.format("'2'") + " TO PREDICT s.p USING m")
    assert "must hold numbers" in db.error(rows.format("'two'") + " TO PREDICT s.p USING m")
    assert db.value("SELECT count(*) FROM s") == 999 and len(db.database.tables()) == 1


WRITER = """
import os, signal, sys, pathlib, threading, sqlrec
from sqlrec.database.base import Write

def trace(frame, event, _):
    global left
    if event == "line" and frame.f_code.co_name in WRITING and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return trace if "sqlrec/database" in frame.f_code.co_filename else None

WRITING = {"write_table", "_replace", "_merge", "_load", "_make_room", "_set_aside", "_rebuild"}
WRITING |= {"_write_safely", "_clear_partitions", "_fill"}
query = "SELECT 1 AS day, n FROM range(50) t(n)"
with sqlrec.connect(":memory:") as local:
    stage = local.database.stage(query, pathlib.Path("new.parquet"))
with sqlrec.connect(sys.argv[1]) as session:  # So that no child has anything to import
    session.database.write_table(("warm",), [stage], Write())
    session.sql("DROP TABLE warm")
write = Write(partition_by=sys.argv[2] or None)
for step in range(999):
    if (child := os.fork()) == 0:
        left = step
        threading.settrace(trace), sys.settrace(trace)
        sqlrec.connect(sys.argv[1]).database.write_table(("t",), [stage], write)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, flush=True)
    if status != -signal.SIGKILL or not sys.stdin.readline():
        break
"""


@pytest.mark.parametrize(
    "partition", [pytest.param("", id="replace"), pytest.param("day", marks=pytest.mark.long)]
)
@pytest.mark.parametrize(
    "kind",
    variants(["duckdb", "sqlite", "postgres", "mariadb", "mysql"], quick=["duckdb", "mariadb"]),
)
def test_a_kill_at_any_line_of_a_write_leaves_a_whole_table(open_db, kind, partition):
    db = open_db(kind)
    db.sql("CREATE TABLE t (day INT, n BIGINT, old INT); INSERT INTO t VALUES (1, 7, 0), (1, 8, 0)")
    command, counts = [sys.executable, "-c", WRITER, db.address, partition], []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as writer:
        while (status := int(writer.stdout.readline())) == -signal.SIGKILL:
            counts.append(db.value("SELECT count(*) FROM t"))
            copies = [each.name for each in db.database.tables() if "_replaced" in each.name]
            old = [db.value(f"SELECT count(*) FROM {name}") for name in copies]
            assert counts[-1] == 2 or 2 in old, "the old rows are somewhere"
            writer.stdin.write("\n")
    assert status == 0 and len(counts) > 4 and counts[0] == 2 and set(counts) <= {2, 50}
    assert db.value("SELECT count(*) FROM t") == 50
    assert all(table.name[0] == "t" for table in db.database.tables()), "leftovers are cleared"


def test_leftovers_of_a_write_in_progress_are_left_alone(open_db, model):
    db, token = open_db("mariadb"), "_sqlrec_" + "a" * 32
    db.sql(f"DO GET_LOCK('{token}', 0); CREATE TABLE {token}_new (a INT)")
    db.sql(f"SELECT 1 AS user_id TO PREDICT t.p USING {model}")
    assert len(db.rows("SHOW TABLES")) == 2


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "mysql"])
def test_a_write_is_part_of_an_open_transaction(open_db, kind, model):
    db = open_db(kind)
    statement = f"SELECT 1 AS user_id TO PREDICT t.p WITH predict.mode = append USING {model}"
    db.sql(f"{statement}; BEGIN; {statement}")
    assert db.value("SELECT count(*) FROM t") == 2
    assert db.value("ROLLBACK; SELECT count(*) FROM t") == 1
    ending = "ABORT" if kind == "postgres" else "COMMIT"  # It must not end the compiler's own.
    inserting = f"BEGIN; {ending}; INSERT INTO t VALUES (2, 0)"
    db.compile(f"{inserting}; SELECT * FROM t TO PREDICT q USING {model}", "out")
    assert db.value("SELECT count(*) FROM t") == 1
