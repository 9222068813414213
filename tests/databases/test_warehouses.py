"""What only Spark, Hive, ClickHouse and MaxCompute have: writes without transactions, and layouts."""

import signal
import time
from itertools import count
from pathlib import Path

import pytest

import sqlrec
from database_servers import PASSWORD
from database_traits import WAREHOUSES, interrupt
from database_writes import BY_DAY, RESULT, contents, days, names, restore, write
from servers import reserved_port
from sqlrec.database import sources
from sqlrec.database.base import Write
from sqlrec.database.hiveql import parse_description
from sqlrec.database.local_spark import LocalSpark
from sqlrec.database.writers import spares
from sqlrec_runtime import errors
from support import Killed

LONG = {kind: pytest.param(kind, marks=pytest.mark.long) for kind in ("spark", "hive")}
PARTITIONED = {
    "spark": "CREATE TABLE t (p DOUBLE, day INT) PARTITIONED BY (day)",
    "hive": "CREATE TABLE t (p DOUBLE, day INT) PARTITIONED BY (day)",
    "clickhouse": "CREATE TABLE t (p Float64, day Int32 NOT NULL) ORDER BY day PARTITION BY day",
    "maxcompute": "CREATE TABLE t (p DOUBLE) PARTITIONED BY (day INT)",
}


def intercept(db, monkeypatch, before):
    """Calls `before` with each statement of sqlrec's own that changes something."""
    run = db.database.run

    def watched(sql):
        if not sql.startswith(("SELECT", "SHOW", "DESCRIBE")):
            before(sql)
        return run(sql)

    monkeypatch.setattr(db.database, "run", watched)


@pytest.mark.parametrize("how", [RESULT, BY_DAY], ids=["replace", "partition"])
@pytest.mark.parametrize("kind", ["clickhouse", "maxcompute", *LONG.values()])
def test_a_kill_before_any_statement_of_a_write_leaves_a_whole_table(
    open_db, kind, how, monkeypatch
):
    """The server sees only statements, so a kill is this: from one of them on, none arrives."""
    db, old = open_db(kind), {(1, 7): 1, (2, 8): 1}
    new = {(1, 0.5): 1} | ({(2, 8): 1} if how.partition_by else {})
    db.sql("CREATE TABLE t (day INT, p DOUBLE); INSERT INTO t VALUES (1, 7), (2, 8)")
    monkeypatch.setattr(spares, "ABANDONED_SECONDS", -1)
    for step in range(30):
        statements = count()

        def kill(_, step=step, statements=statements):
            if next(statements) >= step:
                raise Killed

        with monkeypatch.context() as patch:
            intercept(db, patch, kill)
            try:
                write(db, days(1), how)
                break
            except Killed:
                pass
        assert db.database.table_columns(("t",)), "one that was between two names comes back"
        assert contents(db) in (old, new)
        db.database._call(spares.Spares(db.database, db.database._locate(("t",))).recover)
        assert any((1, 7) in contents(db, name) for name in names(db)), "the old rows are kept"
    assert 1 < step < 29 and contents(db) == new
    assert all(name[0] == "t" for name in names(db)), "leftovers are cleared"


@pytest.mark.parametrize("kind", ["spark", "hive", "maxcompute"])
@pytest.mark.long
def test_a_table_outlasts_whatever_falls_between_its_two_renames(open_db, kind, monkeypatch):
    db, mishaps = open_db(kind), []

    def between(sql):
        if mishaps and sql.endswith("`t`") and " RENAME TO " in sql:
            mishaps.pop()()

    def refuse():
        raise sqlrec.Error("no luck")

    def kill():
        raise Killed

    def ctrl_c():
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.3)

    db.sql("CREATE TABLE t (day INT, p DOUBLE); INSERT INTO t VALUES (1, 7)")
    intercept(db, monkeypatch, between)
    mishaps.append(refuse)
    with pytest.raises(sqlrec.Error, match="no luck"):
        write(db, days(2))
    assert contents(db) == {(1, 7): 1} and names(db) == ["t"]

    mishaps.append(kill)
    with pytest.raises(Killed):
        write(db, days(2))
    assert "It is back" in write(db, days(3), Write(append=True))

    mishaps.append(ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        write(db, days(4))
    assert contents(db) == {(4, 0.5): 1} and names(db) == ["t", "t_replaced"]
    assert contents(db, "t_replaced") == {(1, 7): 1, (3, 0.5): 1}


def test_the_spare_of_a_write_in_progress_is_left_alone(open_db):
    db = open_db("clickhouse")
    spare = spares.Spares(db.database, db.database._call(lambda: db.database._locate(("t",)))).new()
    db.sql(f"CREATE TABLE {spare.name} (a INT)")
    write(db, days(1))
    assert names(db) == [spare.name, "t"]


@pytest.mark.parametrize("kind", WAREHOUSES)
def test_a_partitioned_table_is_written_in_place(open_db, kind, monkeypatch):
    db, sent = open_db(kind), []
    into = "TABLE t PARTITION (day)" if kind == "maxcompute" else "t"
    db.sql(f"{PARTITIONED[kind]}; INSERT INTO {into} VALUES (7, 1), (8, 2)")
    intercept(db, monkeypatch, sent.append)
    notices = write(db, days(2, 3), BY_DAY)
    assert contents(db) == {(7, 1): 1, (0.5, 2): 1, (0.5, 3): 1}
    assert contents(db, "t_replaced") == {(8, 2): 1}
    assert not [sql for sql in sent if "`t` RENAME" in sql or sql.startswith("EXCHANGE")]
    if kind in ("spark", "hive"):
        assert db.row("SET spark.sql.sources.partitionOverwriteMode")["value"] == "STATIC"
    restore(db, notices)
    assert contents(db) == {(7, 1): 1, (8, 2): 1, (0.5, 3): 1}


def test_a_write_that_would_undo_another_is_refused(open_db, monkeypatch):
    db = open_db("clickhouse")
    write(db, days(1), BY_DAY)

    def meanwhile(sql):
        if "MODIFY COMMENT" in sql:
            with sqlrec.connect(db.address) as other:
                other.sql("INSERT INTO t VALUES (9, 9)")

    intercept(db, monkeypatch, meanwhile)
    with pytest.raises(sqlrec.Error, match="changed during this write"):
        write(db, days(2), BY_DAY)
    assert contents(db) == {(1, 0.5): 1, (9, 9): 1} and names(db) == ["t"]


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        *((kind, "SELECT sum(id % 7) FROM range(0, 9000000000000, 1, 2)") for kind in LONG),
        ("clickhouse", "SELECT sum(number % 7) FROM numbers(9000000000000)"),
        ("maxcompute", "SELECT sum(n % 7) FROM range(9000000000000) t(n)"),
    ],
)
def test_ctrl_c_stops_the_servers_work(open_db, kind, query):
    """Spark has two cores, and a ClickHouse session runs one query, so the next would not run."""
    db = open_db(kind)
    db.sql("SET max_threads = 1")
    interrupt(db, query, 1.5)
    rows = "numbers(5)" if kind == "clickhouse" else "range(5)"
    assert db.value(f"SELECT count(*) FROM {rows}") == 5
    if kind == "clickhouse":
        assert db.value("SELECT count(*) FROM system.processes") == 1
    if kind != "maxcompute":
        long = f"SELECT * FROM {rows.replace('5', '9000000000000')}"
        (result,) = db.run(db.check(long), max_rows=3)
        assert result.truncated and len(result.rows()) == 3


@pytest.mark.parametrize("kind", ["spark", "hive", "clickhouse"])
def test_a_session_that_the_server_ended_comes_back_without_its_temporary_tables(open_db, kind):
    db = open_db(kind)
    temporary = "TABLE" if kind == "clickhouse" else "VIEW"
    db.sql(f"""CREATE VIEW kept AS SELECT 4 AS a; CREATE VIEW hidden AS SELECT 1 AS a;
        CREATE TEMPORARY {temporary} hidden AS SELECT 2 AS a; SET max_threads = 3""")
    assert db.value("SELECT a FROM hidden") == 2
    if kind == "spark":
        db.database._spark.client.release_session()
    elif kind == "hive":
        db.database._cursor.session.close()
    else:
        db.database._client.command("SYSTEM END SESSIONS")
    assert db.value("SELECT a FROM kept") == 4 and "Connecting again" in db.events.notices
    assert "temporary table hidden was lost" in db.error("SELECT * FROM hidden")
    asked = (
        "SELECT getSetting('max_threads') AS value" if kind == "clickhouse" else "SET max_threads"
    )
    assert int(db.row(asked)["value"]) == 3


@pytest.mark.parametrize("kind", ["clickhouse", "maxcompute"])
def test_use_names_and_compiling(open_db, kind, model):
    db, other = open_db(kind), open_db(kind)
    there = other.database._call(lambda: other.database._current).schema
    db.sql(f"SELECT 1 AS user_id TO PREDICT {there}.t.p USING {model}")
    assert names(db) == [] and db.value(f"USE {there}; SELECT user_id FROM t") == 1
    assert "There is no " in db.error(f"SELECT 1 AS user_id TO PREDICT a.b.t.p USING {model}")
    assert db.compile(f"SELECT * FROM t TO PREDICT q USING {model}", "out")
    with pytest.raises(sqlrec.Error, match="cannot undo DROP"):
        db.compile(f"DROP TABLE t; SELECT 1 AS user_id TO PREDICT q USING {model}", "other")
    with db.database.browsing():
        assert [list(table.columns) for table in db.database.tables()] == [["user_id", "p"]]
    assert [db.database.spelled(name) for name in ("a", "order", "a b")] == [
        "a",
        "`order`",
        "`a b`",
    ]


def test_spark_writes_a_frame_by_the_same_rule(open_db):
    db = open_db("spark")
    db.sql(
        """CREATE TABLE t AS SELECT 7 AS id; CREATE TEMPORARY VIEW v AS SELECT * FROM t;
        CREATE TABLE outside (day INT, p DOUBLE) LOCATION '{}'""".format(Path("out").absolute())
    )
    assert db.database.reads("SELECT * FROM v", ("t",))
    failing = "SELECT if(id = 2, raise_error('no luck'), id) AS id FROM range(3)"
    with pytest.raises(sqlrec.Error, match="no luck") as caught:
        db.database.write_frame(("t",), lambda spark: spark.sql(failing), RESULT)
    assert "\tat " not in str(caught.value) and contents(db) == {(7,): 1}
    assert db.database.write_frame(("t",), lambda spark: spark.range(2), RESULT) == 2
    assert contents(db) == {(0,): 1, (1,): 1} and contents(db, "t_replaced") == {(7,): 1}
    with pytest.raises(sqlrec.Error, match="outside is an external table"):
        write(db, days(1), table="outside")
    assert names(db) == ["outside", "t", "t_replaced"]


def test_hives_names_lists_and_settings(open_db):
    db = open_db("hive")
    row = db.row("SELECT 1 AS `t.a`, array(1, NULL) AS ids, array('x') AS tags")
    assert row == {"a": 1, "ids": [1, None], "tags": ["x"]}
    assert db.error("SELECT * FROM nothing").count("[TABLE_OR_VIEW_NOT_FOUND]") == 1
    with sqlrec.connect(f"{db.address}?auth=PLAIN&session.set:hiveconf:mine=5") as session:
        assert session.sql("SELECT '${mine}' AS a").rows() == [{"a": "5"}]


def test_hives_driver_names_what_it_lacks(open_db, monkeypatch):
    db = open_db("hive")
    assert "Cast it to STRING" in db.error("SELECT INTERVAL '1' DAY AS wait")
    assert "1" in db.value("SELECT CAST(INTERVAL '1' DAY AS STRING)")
    monkeypatch.setattr("sqlrec.database.hive.find_spec", lambda _: None)
    with pytest.raises(sqlrec.Error, match=r"pip install 'impyla\[kerberos\]'"):
        sqlrec.connect(f"{db.address}?auth=GSSAPI").sql("SELECT 1")


def test_hives_own_description_is_read():
    """Laid out as Hive's formatter does it, which is not as Spark's."""
    blank, header = ("", None, None), ("# col_name  ", "data_type  ", "comment  ")
    rows = [
        header, blank, ("p  ", "double  ", ""), blank,
        ("# Partition Information", None, None), header, blank, ("dt  ", "string  ", ""), blank,
        ("# Detailed Table Information", None, None), ("Table Type:  ", "EXTERNAL_TABLE  ", None),
        ("Table Parameters:", None, None), ("", "comment  ", "Ours.  "),
    ]  # fmt: skip
    found = parse_description(rows)
    assert (found.columns, found.partitioned_by) == ({"p": "double", "dt": "string"}, ("dt",))
    assert (found.comment, found.is_view, found.why_irreplaceable) == (
        "Ours.",
        False,
        "is an external table",
    )
    assert not parse_description([*rows, ("", "TRANSLATED_TO_EXTERNAL", "TRUE")]).why_irreplaceable


def test_clickhouses_generic_path_stays(monkeypatch):
    assert sources.DataSource.parse("clickhouse+native://h/db").kind is sources.GENERIC
    for module in (sources, errors):
        monkeypatch.setattr(module, "find_spec", lambda _: None)
    assert sources.DataSource.parse("clickhouse://h/db").kind is sources.GENERIC
    for scheme, extra in {"sc": "spark", **{kind: kind for kind in WAREHOUSES[1:]}}.items():
        with pytest.raises(sqlrec.Error, match=rf"pip install 'sqlrec\[{extra}\]'"):
            sqlrec.connect(f"{scheme}://127.0.0.1:{reserved_port()}/").sql("SELECT 1")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("sc://localhost:{port}/;token={secret}", "Cannot connect to sc://localhost"),
        ("spark://127.0.0.1:{port}", "sc://host:15002"),
        ("spark://local?memory=1", "memory is none of them"),
        ("hive://u:{secret}@127.0.0.1:{port}/db", "Cannot connect to hive://u:***@"),
        ("hive://u:{secret}@127.0.0.1:{port}/?auht=PLAIN", "Did you mean auth?"),
        ("hive://u:{secret}@127.0.0.1:port/", "port is not a number"),
        ("clickhouse://u:{secret}@127.0.0.1:{port}/db", "Cannot connect to clickhouse://u:***@"),
        ("clickhouse://u:{secret}/x#@127.0.0.1:{port}/db", "Cannot connect to clickhouse://u:***@"),
        ("maxcompute://u:{secret}@127.0.0.1:{port}/api", "curr_project=name"),
    ],
)
def test_a_wrong_address_is_explained_without_its_secret(address, message, capfd, recwarn):
    with pytest.raises(sqlrec.Error) as caught:
        sqlrec.connect(address.format(port=reserved_port(), secret=PASSWORD)).sql("SELECT 1")
    assert message in str(caught.value) and PASSWORD not in str(caught.value)
    assert capfd.readouterr().err == ""
    assert not [each.message for each in recwarn if each.category is UserWarning]


def test_a_statement_says_that_it_starts_spark_and_completion_starts_none(monkeypatch, capfd):
    monkeypatch.setenv("JAVA_HOME", "unused")
    monkeypatch.setattr(LocalSpark, "host", ("false",))
    with sqlrec.connect("spark://local") as session:
        with pytest.raises(sqlrec.Error, match="too long"), session.database.browsing():
            session.database.tables()
        assert capfd.readouterr().err == ""
        with pytest.raises(sqlrec.Error, match="Spark did not start"):
            session.sql("SELECT 1")
    assert capfd.readouterr().err.startswith("Starting Spark")


@pytest.mark.parametrize(
    "address",
    [
        "spark://local?spark.hadoop.fs.s3a.secret.key={}&spark.driver.memory=8g",
        "spark://local?spark.hadoop.fs.oss.accessKeySecret={}",
        "spark://local?spark.hadoop.fs.azure.account.key.shop.dfs.core.windows.net={}",
        "spark://local?spark.hadoop.javax.jdo.option.ConnectionPassword={}",
        "sc://host:443/;use_ssl=true;token={};user_id=ann",
        "hive://ann@host/shop?session.fs.s3a.session.token={}&auth=PLAIN",
        "clickhouse://host/shop?user=ann&password={}",
        "maxcompute://id:{}@endpoint/api?curr_project=shop",
    ],
)
def test_only_the_secret_of_an_address_is_hidden(address):
    """This is what jobs keep, and what the shells show."""
    assert errors.redact(address.format(PASSWORD)) == address.format("***")


@pytest.mark.parametrize("kind", ["clickhouse", "maxcompute"])
def test_a_wrong_login_is_explained(open_db, kind):
    with pytest.raises(sqlrec.Error, match=r"Cannot connect.*(failed|not known)") as caught:
        sqlrec.connect(open_db(kind).address.replace("tester", "nobody")).sql("SELECT 1")
    assert PASSWORD not in str(caught.value)
