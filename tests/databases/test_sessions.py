"""Connections that are lost, pooled or shared, and the ways in which people name them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa

import sqlrec
from database_servers import PASSWORD
from database_traits import cut_off
from support import cli


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "mysql", "generic"])
def test_a_lost_temporary_table_does_not_expose_the_real_one(open_db, kind, model):
    db = open_db(kind)
    db.sql("""CREATE TABLE keep (user_id INT, p FLOAT); INSERT INTO keep VALUES (1, 0);
        CREATE TEMPORARY TABLE keep (user_id INT, p FLOAT); CREATE TABLE other (keep INT)""")
    cut_off(db)
    for statement in (
        "DELETE FROM keep",
        "delete from KEEP",
        "DROP TABLE keep",
        "TRUNCATE keep",
        f"SELECT * FROM keep TO PREDICT p USING {model}",
        f"SELECT 1 AS user_id TO PREDICT keep.p WITH predict.mode = replace USING {model}",
    ):
        assert "temporary table keep was lost" in db.error(statement)
    assert db.rows("SELECT keep FROM other") == []
    db.sql("CREATE TEMPORARY TABLE keep (a INT); DELETE FROM keep; DROP TABLE keep")
    cut_off(db)
    assert db.value("SELECT count(*) FROM keep") == 1


def test_a_pooler_with_other_clients_mixes_nothing_up(open_db, model):
    db, stop = open_db("pgbouncer"), threading.Event()

    def chatter(number):
        with sqlrec.connect(db.address) as other:
            while not stop.is_set():
                assert other.sql(f"SELECT 'x' AS c{number}").columns == [f"c{number}"]

    with ThreadPoolExecutor(3) as pool:
        others = [pool.submit(chatter, number) for number in range(3)]
        try:
            for n in range(100):
                assert db.rows(f"SELECT {n} AS mine") == [{"mine": n}]
            for option in ["mode = append"] * 5 + ["partition_by = user_id"] * 5:
                user = 1 + ("partition" in option)
                db.sql(
                    f"SELECT {user} AS user_id TO PREDICT t.p WITH predict.{option} USING {model}"
                )
        finally:
            stop.set()
    assert [other.result() for other in others] == [None] * 3
    assert db.value("SELECT count(*) FROM t") == 6


@pytest.mark.parametrize("kind", ["duckdb", "postgres"])
def test_threads_take_turns(open_db, kind, model):
    db = open_db(kind)

    def own_number(n):
        verb = f" TO PREDICT p USING {model}" * (n % 2)
        return db.row(f"SELECT {n} AS user_id{verb}")["user_id"]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(own_number, range(18))) == list(range(18))


def test_libpqs_keywords_are_understood(open_db):
    url = sa.make_url(open_db("postgres").address)
    words = (
        f"host={url.host} port = {url.port} user=tester password='{PASSWORD}' dbname={url.database}"
    )
    done = cli("-d", words, "--format", "csv", "-e", "SELECT current_database() AS d")
    assert done.stdout.split() == ["d", url.database], done.stderr
    wrong = cli("-d", words.replace("user=tester", "user=nobody"), "-e", "SELECT 1")
    assert "Cannot connect" in wrong.stderr and PASSWORD not in wrong.stderr


@pytest.mark.parametrize("argument", ["data_source", "models"])
@pytest.mark.parametrize(
    "address",
    [
        "postgresql:/u:{}@h/db",
        "postgresql//u:{}@h/db",
        "mysql:u:{}@h/db",
        "u:{}@h/db",
        "u:{}@tcp(h:3306)/db",
        "u/{}@h:1521/db",
        "Server=h;User Id=u;Password={};",
        "s3:/key:{}@bucket",
        " postgresql://u:{}@h/db",
    ],
)
def test_a_mistyped_address_is_no_file_name(address, argument):
    with pytest.raises(sqlrec.Error, match="mistyped address") as caught:
        sqlrec.connect(**{argument: address.format(PASSWORD)}).sql("SELECT 1")
    assert PASSWORD not in str(caught.value) and not list(Path().iterdir())


@pytest.mark.parametrize("path", ["day=1/a.duckdb", "./a:b@c.duckdb", "me@work/12:30.duckdb"])
def test_an_unusual_path_is_still_a_path(path):
    with sqlrec.connect(path) as session:
        session.sql("CREATE TABLE t (a INT)")
    assert Path(path).exists()


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_a_result_joins_its_source_whatever_the_collations(open_db, kind, model):
    db = open_db(kind)
    db.sql("""ALTER DATABASE COLLATE utf8mb4_unicode_ci;
        CREATE TABLE t (user_id INT, a VARCHAR(9), b TEXT COLLATE utf8mb4_spanish_ci,
                        c VARCHAR(9) COLLATE utf8mb4_general_ci, d VARCHAR(9) CHARACTER SET latin1);
        INSERT INTO t VALUES (1, 'é', 'é', 'é', 'é')""")
    db.sql(f"SELECT *, 'é' AS e, concat(b, '') AS f FROM t TO PREDICT s.p USING {model}")
    join = "SELECT count(*) FROM t JOIN s USING (a, b, c, d) WHERE s.e = t.a AND s.f = t.b"
    assert db.value(join) == 1


def test_a_server_that_requires_primary_keys_takes_results(open_db, model):
    db = open_db("mysql")
    db.sql("SET sql_require_primary_key = ON")
    for option in ("batch_size = 9", "batch_size = 9", "partition_by = user_id", "mode = append"):
        db.sql(f"SELECT 1 AS user_id TO PREDICT t.p WITH predict.{option} USING {model}")
    assert db.sql("SELECT * FROM t").columns == ["user_id", "p"]
    assert db.value("SELECT count(*) FROM t") == 2
    assert [(each.name, list(each.columns)) for each in db.database.tables()] == [
        ("t", ["user_id", "p"])
    ]
