"""Queries, connections and imports, on every database.

`database_traits` says what some cannot do, and why.
"""

from pathlib import Path

import numpy as np
import pytest

from database_servers import PASSWORD
from database_traits import WAREHOUSES, cli_here, cut_off, import_file, interrupt, lacks
from database_writes import NUMBERS, create_clicks
from support import cli, wait_until

HUGE = f"{NUMBERS} a.n FROM r a, r b, r c, r d"


@pytest.mark.parametrize(
    "kinds",
    [
        ("sqlite", "postgres", "mariadb", "generic", "clickhouse", "maxcompute"),
        pytest.param(("spark", "hive"), marks=pytest.mark.long),
    ],
    ids=["quick", "jvm"],
)
def test_the_same_script_gives_the_same_scores(open_db, kinds):
    found, features = {}, {}
    for kind in ("duckdb", *kinds):
        db = open_db(kind)
        create_clicks(db)
        loss = db.row("""SELECT * FROM clicks TO TRAIN XGBClassifier WITH validation.split = 0.2
            LABEL clicked INTO m;
            SELECT * FROM clicks TO PREDICT scored.p WITH predict.output = probability USING m;
            SELECT * FROM clicks TO EVALUATE m INTO report; SELECT * FROM report""")["loss"]
        features[kind] = db.features()
        assert features[kind] == features["duckdb"], kind
        found[kind] = [loss, *db.sql("SELECT p FROM scored ORDER BY p").df()["p"]]
        assert len(set(found[kind])) > 10
        np.testing.assert_allclose(found[kind], found["duckdb"], atol=1e-6, err_msg=kind)


def test_sql_arrives_unchanged(db):
    twin = "a_1" if lacks(db, "two columns of one name") else "a"
    quote = "\\'" if db.kind in WAREHOUSES else "''"
    assert db.rows(f"SELECT 'O{quote}Neil 5% :x {{\"k\":1}} 点击' AS a, 2 AS {twin}") == [
        {"a": 'O\'Neil 5% :x {"k":1} 点击', "a_1": 2}
    ]
    assert db.database.query_columns(f"SELECT 1 AS a, 2 AS {twin} -- it's") == ["a", "a_1"]
    message = db.sql("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2)").message
    assert message == ("Done." if lacks(db, "a count of changed rows") else "2 rows inserted.")
    assert db.sql("SELECT * FROM t WHERE a > 2").columns == ["a"]
    assert db.sql("EXPLAIN SELECT * FROM t").returns_rows
    assert "nothing" in db.error("SELECT * FROM nothing")
    assert [(table.name, list(table.columns)) for table in db.database.tables()] == [("t", ["a"])]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "mysql"])
def test_a_long_query_is_cut_or_stopped_and_the_session_goes_on(open_db, kind):
    db = open_db(kind)
    if kind == "mysql":  # Its hash join would give no row before it had them all.
        db.sql("SET optimizer_switch = 'block_nested_loop=off'")
    db.sql("CREATE TEMPORARY TABLE kept (a INT); INSERT INTO kept VALUES (5)")
    (result,) = db.run(db.check(HUGE), max_rows=3)
    assert result.truncated and len(result.rows()) == 3
    interrupt(db, f"SELECT sum(n) FROM ({HUGE}) q", 0.5)
    assert db.value("SELECT a FROM kept") == 5


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql"])
def test_use_outlasts_a_dropped_connection(open_db, kind):
    first, other = open_db(kind), open_db(kind)
    other.sql("CREATE TABLE t (a INT); INSERT INTO t VALUES (4)")
    first.sql(f"USE {other.address.rpartition('/')[2]}")
    cut_off(first)
    assert first.value("SELECT a FROM t") == 4 and "Connecting again" in first.events.notices


def test_sqlflows_url(open_db):
    db = open_db("mariadb")
    host, name = db.address.partition("@")[2].split("/")
    url = f"mysql://tester:{PASSWORD}@tcp({host})/?maxAllowedPacket=0"
    done = cli_here("-d", url, "--format", "csv", "-e", f"USE {name}; SELECT DATABASE() AS d")
    assert done.stdout.split() == ["d", name], done.stderr


@pytest.mark.parametrize("kind", ["postgres", "mysql", "clickhouse"])
def test_a_password_appears_nowhere(open_db, kind, tmp_path):
    db = open_db(kind)
    create_clicks(db)
    wrong = cli("-d", db.address.replace(PASSWORD, f"{PASSWORD} '@/x"), "-e", "SELECT 1")
    assert wrong.returncode == 1 and "Cannot connect to" in wrong.stderr
    script = (
        "SELECT * FROM clicks TO TRAIN XGBClassifier LABEL clicked INTO m; SELECT * FROM nothing"
    )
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
    outputs = [wrong, cli_here("logs", job), cli_here("jobs"), cli("resume", job)]
    texts = [(done.stdout + done.stderr).encode() for done in outputs]
    assert all(texts)
    files = [file.read_bytes() for file in Path(".sqlrec").rglob("*") if file.is_file()]
    assert not [each for each in (*texts, *files, *seen) if PASSWORD.encode() in each]


def test_a_file_is_imported(db):
    Path("orders.csv").write_text("Orders\n\nid;price;day\n007;1,50;31.01.2026\n010;;28.02.2026\n")
    import_file(db, "orders.csv", "orders")
    rows = db.rows("SELECT * FROM orders ORDER BY id")
    assert [(row["id"], row["price"], str(row["day"])) for row in rows] == [
        ("007", 1.5, "2026-01-31"),
        ("010", None, "2026-02-28"),
    ]


def test_an_imported_table_keeps_the_case_of_a_quoted_name(open_db):
    db = open_db("postgres")
    Path("orders.csv").write_text("id\n7\n")
    for name in ('"Orders"', "Returns"):
        import_file(db, "orders.csv", name)
        assert db.value(f"SELECT id FROM {name}") == 7
