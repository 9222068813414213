"""One suite for DuckDB, SQLite, PostgreSQL, PgBouncer, MariaDB, MySQL and the generic path."""

import signal
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from database_servers import PASSWORD, administer
from sqlrec.database import duckdb, postgres, staging
from sqlrec.database.base import Write
from sqlrec.database.writers import outgoing
from support import QUICK, cli, wait_until

DAYS = ["2026-01-01", "2026-01-02", "2026-01-03"]
NUMBERS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 999) SELECT"
HUGE = f"{NUMBERS} a.n FROM r a, r b, r c, r d"


def fill(db):
    values = ", ".join(
        f"({n % 20 - 3}, 'i{n % 7}', {n * 37 % 101 / 4 if n % 9 else 'NULL'}, {n % 3 == 0}, "
        f"'{DAYS[n % 3]} {n % 24:02}:00:00', '{DAYS[n % 3]}', {(n % 2 == 0) != (n % 13 == 0)})"
        for n in range(600)
    )
    moment = "DATETIME" if db.kind == "mysql" else "TIMESTAMP"
    db.sql(f"""CREATE TABLE clicks (user_id INT, item VARCHAR(9), price DECIMAL(6, 2), is_new BOOLEAN,
        seen {moment}, day DATE, clicked BOOLEAN); INSERT INTO clicks VALUES {values}""")


def test_the_same_script_gives_the_same_scores(open_db):
    found = {}
    for kind in ("duckdb", "sqlite", "postgres", "mariadb", "generic"):
        db = open_db(kind)
        fill(db)
        loss = db.row(f"""SELECT * FROM clicks TO TRAIN DeepFM WITH {QUICK}, validation.split = 0.2
            LABEL clicked INTO m;
            SELECT * FROM clicks TO PREDICT scored.p USING m;
            SELECT * FROM clicks TO EVALUATE m INTO report; SELECT * FROM report""")["loss"]
        found[kind] = [loss, *db.sql("SELECT p FROM scored ORDER BY p").df()["p"]]
        np.testing.assert_allclose(found[kind], found["duckdb"], atol=1e-6, err_msg=kind)


def test_sql_arrives_unchanged(db):
    assert db.rows("SELECT 'O''Neil 5% :x {\"k\":1} 点击' AS a, 2 AS a") == [
        {"a": 'O\'Neil 5% :x {"k":1} 点击', "a_1": 2}
    ]
    assert db.database.query_columns("SELECT 1 AS a, 2 AS a -- it's") == ["a", "a_1"]
    assert (
        db.sql("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2)").message
        == "2 rows inserted."
    )
    assert db.sql("SELECT * FROM t WHERE a > 2").columns == ["a"]
    assert db.sql("EXPLAIN SELECT * FROM t").returns_rows
    assert "nothing" in db.error("SELECT * FROM nothing")
    assert [(table.name, list(table.columns)) for table in db.database.tables()] == [("t", ["a"])]


TYPED = {
    "BIGINT": ["9223372036854775807", "-9007199254740993"],
    "DECIMAL(12, 4)": ["12345678.0001", "-0.5"],
    "DOUBLE PRECISION": ["0.1", "1.0000000000000002e300"],
    "VARCHAR(40)": ["''", "'\ufeff007, \"a\"\n点击 %s NULL'"],
    "DATE": ["'1999-12-31'", "'2026-01-01'"],
}
OWN_TYPES = {
    "duckdb": {
        "HUGEINT": [str(2**100), "0"],
        "TEXT[]": ["['a', NULL]", "[]"],
        "TIMESTAMPTZ": ["'2026-01-01 01:02:03.000004+08'", "'epoch'"],
    },
    "sqlite": {
        "TIMESTAMP": ["'2026-01-01T01:02'", "'2026-01-01 01:02:03.000004'"],
        "BLOB": ["x'00ff'", "x''"],
        "NUMERIC": ["1", "2.5"],
    },
    "generic": {
        "NUMERIC": ["1.25", "123456789012345678901"],
        "TIMESTAMP": ["'2026-01-01 01:02:03.000004'", "'epoch'"],
    },
    "mysql": {
        "BIGINT UNSIGNED": [str(2**64 - 1), "0"],
        "DECIMAL(60, 10)": [f"{10**45 + 1}.5", "0"],
        "DATETIME(6)": ["'2026-01-01 01:02:03.000004'", "'1000-01-01'"],
        "JSON": ["'[1, \"a\\\\\\\\\"]'", "'{}'"],
        "BLOB": ["x'00ff'", "''"],
        "TIME": ["'100:00:01'", "'-01:00'"],
        "FLOAT": ["0.1", "3"],
    },
    "postgres": {
        "NUMERIC": [f"{10**45 + 1}.5", "'NaN'"],
        "REAL": ["0.1", "'-Infinity'"],
        "TIMESTAMPTZ": ["'2026-01-01 01:02:03.000004+05:30'", "'infinity'"],
        "TIME": ["'01:02:03.5'", "'00:00'"],
        "BIGINT[]": ["'{9007199254740993,NULL}'", "'{}'"],
        "TEXT[]": ["ARRAY['a,b', 'NULL', NULL, '', '\"\\']", "ARRAY['x']"],
        "NUMERIC[]": ["'{1.50}'", "'{}'"],
        "BYTEA": ["'\\x00ff'", "''"],
        "UUID": ["gen_random_uuid()", "gen_random_uuid()"],
        "JSONB": ["'{\"k\": [1]}'", "'null'"],
        "INTERVAL": ["'1 mon 2 days'", "'-1 s'"],
    },
}


def test_values_come_back_as_they_went_in(db, model, monkeypatch):
    monkeypatch.setattr(staging, "BATCH_CELLS", 1)  # The first batch holds only NULLs.
    types = TYPED | OWN_TYPES[db.kind]
    names = [f"c{n}" for n in range(len(types))]
    columns = ", ".join(map(" ".join, zip(names, types, strict=True)))
    rows = [["NULL"] * len(types), *zip(*types.values(), strict=True)]
    db.sql(f"CREATE TABLE t (user_id INT, {columns})")
    for number, row in enumerate(rows):
        db.sql(f"INSERT INTO t VALUES ({number}, {', '.join(row)})")
    db.sql(f"SELECT * FROM t TO PREDICT scored.p USING {model}")
    same = {"sqlite": "IS", "mysql": "<=>"}.get(db.kind, "IS NOT DISTINCT FROM")
    for name, kind in zip(names, types, strict=True):
        query = (
            f"SELECT count(*) FROM t JOIN scored s USING (user_id) WHERE t.{name} {same} s.{name}"
        )
        assert db.value(query) == 3, kind
    if db.kind != "generic":
        tables = {table.name: table.columns for table in db.database.tables()}
        changed = {"BLOB", "JSON"} if db.kind == "mysql" else set()
        kept = [name for name, kind in zip(names, types, strict=True) if kind not in changed]
        scored = [tables["scored"][name].replace(" CHARACTER SET utf8mb4", "") for name in kept]
        assert scored == [tables["t"][name] for name in kept]
    found = db.rows("SELECT c0, c1, c3 FROM t ORDER BY user_id")
    assert [list(row.values()) for row in found[::2]] == [
        [None] * 3,
        [-9007199254740993, Decimal("-0.5"), '\ufeff007, "a"\n点击 %s NULL'],
    ]


def test_rows_from_elsewhere_get_fitting_types(db, open_db):
    query = """SELECT 9007199254740993 AS "big %s", 1.25 AS "点 ""击",
        DATE '2026-01-31' AS day, [1, NULL] AS ids,
        TIMESTAMPTZ '2026-01-01 08:00:00+08' AS seen, TIME '01:02:03' AS clock, true AS flag"""
    stage = open_db("duckdb").database.stage(query, Path("rows.parquet").absolute())
    db.database.write_table(("t",), [stage], Write())
    row = db.row("SELECT * FROM t")
    assert (row["big %s"], row['点 "击'], row["flag"]) == (9007199254740993, 1.25, True)
    assert row["day"] in (date(2026, 1, 31), "2026-01-31") and row["ids"] in (
        [1, None],
        "[1,null]",
        "[1, null]",
    )
    assert row["seen"] in (
        datetime(2026, 1, 1, tzinfo=UTC),
        datetime(2026, 1, 1),
        "2026-01-01 00:00:00",
    )
    assert row["clock"] in (time(1, 2, 3), "01:02:03", "01:02:03.000000")


def test_a_table_is_replaced_under_a_view(db, model):
    fill(db)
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


def test_a_partition_can_be_written_again(db, model):
    def score(condition, option="predict.partition_by = DAY", columns="user_id, day"):
        db.sql(
            f"SELECT {columns} FROM clicks WHERE {condition} TO PREDICT scored.p WITH {option} USING {model}"
        )
        rows = db.rows("SELECT day, count(*) AS n FROM scored GROUP BY day")
        return {str(row["day"]): row["n"] for row in rows}

    fill(db)
    db.sql("INSERT INTO clicks (user_id) VALUES (1)")
    assert score(f"day < '{DAYS[2]}' OR day IS NULL") == {DAYS[0]: 200, DAYS[1]: 200, "None": 1}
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
    db.sql("DROP INDEX by_day" + " ON scored" * (db.kind == "mysql"))
    if db.kind == "postgres":
        assert db.value("SELECT has_table_privilege('public', 'scored', 'SELECT')")


@pytest.mark.parametrize("option", ["predict.partition_by = day", "predict.mode = append"])
def test_a_write_that_fails_halfway_changes_nothing(db, model, option, monkeypatch):
    monkeypatch.setattr(outgoing, "BATCH_CELLS", 30)
    fill(db)
    db.sql(f"""CREATE TABLE scored (user_id INT CHECK (user_id < 16), day DATE, p REAL);
        INSERT INTO scored VALUES (1, '{DAYS[0]}', 0.5)""")
    db.error(
        f"SELECT user_id, day FROM clicks ORDER BY 1 TO PREDICT scored.p WITH {option} USING {model}"
    )
    assert db.value("SELECT p FROM scored") == 0.5


@pytest.mark.parametrize("option", ["batch_size = 50", "partition_by = day"])
def test_rows_in_many_parts_keep_their_own_scores(db, model, option, monkeypatch):
    for module, limit in (
        (staging, "BATCH_CELLS"),
        (staging, "_GROUP_ROWS"),
        (postgres, "_CHUNK_BYTES"),
    ):
        monkeypatch.setattr(module, limit, 100)
    monkeypatch.setattr(duckdb, "_STAGED_CELLS", 1)
    fill(db)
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
    monkeypatch.setattr("sqlrec.database.mysql.BATCH_CELLS", 100)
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
WRITING |= {"_clear_partitions", "_fill"}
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


@pytest.mark.parametrize("partition", ["", "day"], ids=["replace", "partition"])
@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "mariadb", "mysql"])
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
def test_a_long_query_is_cut_or_stopped_and_the_session_goes_on(open_db, kind):
    db = open_db(kind)
    if kind == "mysql":  # Its hash join would give no row before it had them all.
        db.sql("SET optimizer_switch = 'block_nested_loop=off'")
    db.sql("CREATE TEMPORARY TABLE kept (a INT); INSERT INTO kept VALUES (5)")
    (result,) = db.run(db.check(HUGE), max_rows=3)
    assert result.truncated and len(result.rows()) == 3
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(f"SELECT sum(n) FROM ({HUGE}) q")
    assert db.value("SELECT a FROM kept") == 5


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "mysql"])
def test_a_write_is_part_of_an_open_transaction(open_db, kind, model):
    db = open_db(kind)
    statement = f"SELECT 1 AS user_id TO PREDICT t.p WITH predict.mode = append USING {model}"
    db.sql(f"{statement}; BEGIN; {statement}")
    assert db.value("SELECT count(*) FROM t") == 2
    assert db.value("ROLLBACK; SELECT count(*) FROM t") == 1
    db.compile(f"INSERT INTO t VALUES (2, 0); SELECT * FROM t TO PREDICT q USING {model}", "out")
    assert db.value("SELECT count(*) FROM t") == 1


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
def test_use_outlasts_a_dropped_connection(open_db, kind):
    first, other = open_db(kind), open_db(kind)
    other.sql("CREATE TABLE t (a INT); INSERT INTO t VALUES (4)")
    first.sql(f"USE {other.address.rpartition('/')[2]}")
    if kind == "postgres":
        administer(
            other.address,
            f"SELECT pg_terminate_backend({first.value('SELECT pg_backend_pid()')}, 5000)",
        )
    else:
        administer(other.address, f"KILL {first.value('SELECT CONNECTION_ID()')}")
    assert first.value("SELECT a FROM t") == 4 and "Connecting again" in first.events.notices


def test_sqlflows_url(open_db):
    db = open_db("mariadb")
    host, name = db.address.partition("@")[2].split("/")
    url = f"mysql://tester:{PASSWORD}@tcp({host})/?maxAllowedPacket=0"
    done = cli("-d", url, "--format", "csv", "-e", f"USE {name}; SELECT DATABASE() AS d")
    assert done.stdout.split() == ["d", name], done.stderr


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
def test_a_password_appears_nowhere(open_db, kind, tmp_path):
    db = open_db(kind)
    fill(db)
    wrong = cli("-d", db.address.replace(PASSWORD, f"{PASSWORD} '@/x"), "-e", "SELECT 1")
    assert wrong.returncode == 1 and "Cannot connect to" in wrong.stderr
    script = f"SELECT * FROM clicks TO TRAIN DeepFM WITH {QUICK} LABEL clicked INTO m; SELECT * FROM nothing"
    job, seen = cli("submit", "-d", db.address, "-e", script).stdout.strip(), set()

    def has_ended():
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if (file.parent / "cwd").resolve() == tmp_path:
                    seen.add(file.read_bytes())
            except OSError:
                continue
        return '"running"' not in Path(".sqlrec/jobs", job, "job.json").read_text()

    wait_until(has_ended)
    assert any(b"sqlrec_runtime.worker" in each for each in seen) and db.rows("SHOW VERSIONS m")
    outputs = [wrong, cli("logs", job), cli("jobs"), cli("resume", job)]
    texts = [(done.stdout + done.stderr).encode() for done in outputs]
    files = [file.read_bytes() for file in Path(".sqlrec").rglob("*") if file.is_file()]
    assert not [each for each in (*texts, *files, *seen) if PASSWORD.encode() in each]


def test_a_file_is_imported(db):
    Path("orders.csv").write_text("Orders\n\nid;price;day\n007;1,50;31.01.2026\n010;;28.02.2026\n")
    done = cli("import", "orders.csv", "orders", "-d", db.address)
    assert done.returncode == 0, done.stderr
    rows = db.rows("SELECT * FROM orders ORDER BY id")
    assert [(row["id"], row["price"], str(row["day"])) for row in rows] == [
        ("007", 1.5, "2026-01-31"),
        ("010", None, "2026-02-28"),
    ]


def test_an_imported_table_keeps_the_case_of_a_quoted_name(open_db):
    db = open_db("postgres")
    Path("orders.csv").write_text("id\n7\n")
    for name in ('"Orders"', "Returns"):
        assert cli("import", "orders.csv", name, "-d", db.address).returncode == 0
        assert db.value(f"SELECT id FROM {name}") == 7
