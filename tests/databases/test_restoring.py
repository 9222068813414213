"""The advice on restoring a table comes only with a copy that lasts, and is safe without one."""

from contextlib import suppress

import pytest

import sqlrec
from database_writes import BY_DAY, RESULT, contents, days, names, restore, write

WITH_TRANSACTIONS = ["duckdb", "sqlite", "postgres"]
RUN = """SELECT 1 AS x, 2 AS y UNION ALL SELECT 3, 4
    TO RUN local CMD 'two_dim_binning.py', '--columns=x,y', '--bin_num=2,2' INTO t, b, c"""


@pytest.mark.parametrize("kind", [*WITH_TRANSACTIONS, "mariadb"])
def test_several_tables_give_advice_only_for_a_copy_that_lasts(open_db, kind):
    db = open_db(kind)
    share = db.database.spelled("0")  # A column of the second result, whose shares are positive
    db.sql(f"""CREATE TABLE t (day INT); INSERT INTO t VALUES (1);
        CREATE TABLE b ({share} REAL CHECK ({share} < 0))""")
    db.error(RUN)
    if kind == "mariadb":  # It cannot undo the first write, so that copy lasts.
        restore(db, db.events.notices)
    else:
        assert "To restore" not in db.events.notices and "t was undone" in db.events.notices
    assert contents(db) == {(1,): 1} and names(db) == ["b", "t"]
    db.events.clear()
    db.sql(f"DROP TABLE b; {RUN}")
    assert db.events.notices.count("To restore") == 1
    restore(db, db.events.notices)
    assert contents(db) == {(1,): 1}


@pytest.mark.parametrize(
    ("kind", "how"),
    [*((kind, RESULT) for kind in WITH_TRANSACTIONS), ("duckdb", BY_DAY), ("mysql", BY_DAY)],
)
def test_in_a_users_transaction_the_advice_waits_for_the_commit(open_db, kind, how):
    db = open_db(kind)
    db.sql("CREATE TABLE t (day INT, p FLOAT, note INT); INSERT INTO t VALUES (1, 0, 9); BEGIN")
    write(db, days(1), how)
    db.sql("SELECT 1; ROLLBACK; BEGIN")
    assert db.events.notices == ""
    assert write(db, days(1), how) == ""
    db.sql("COMMIT; SELECT 1")
    assert db.events.notices.count("To restore") == 1
    restore(db, db.events.notices)
    assert contents(db) == {(1, 0, 9): 1}


@pytest.mark.parametrize("kind", [*WITH_TRANSACTIONS, "mysql", "generic", "clickhouse"])
@pytest.mark.parametrize(
    "columns", ["day INTEGER, p DOUBLE PRECISION", "day INTEGER, note INTEGER"]
)
def test_advice_that_is_followed_without_its_copy_loses_nothing(open_db, kind, columns):
    db = open_db(kind)
    db.sql(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES (1, 9)")
    notices = write(db, days(7))
    restore(db, notices)
    db.sql("DROP TABLE IF EXISTS t_replaced")
    with pytest.raises(sqlrec.Error, match="t_replaced"):
        restore(db, notices)
    if kind in ("postgres", "mysql"):  # Their own clients go on after an error.
        for statement in notices.rpartition("To restore it: ")[2].split(";"):
            with suppress(sqlrec.Error):
                db.sql(statement)
    assert contents(db) == {(1, 9): 1}
