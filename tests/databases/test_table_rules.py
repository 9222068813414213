"""A replaced table keeps its indexes, constraints, defaults and triggers where their columns stay."""

from contextlib import suppress

import pytest

import sqlrec
from database_writes import RESULT, contents, days, names, restore, write
from sqlrec.database.base import Write
from sqlrec.database.writers.table_rules import TableRules

KINDS = ["duckdb", "sqlite", "postgres", "mariadb", "mysql"]
NO_COPY = Write(verb="PREDICT", replace=True)
WAYS = pytest.mark.parametrize("how", [RESULT, NO_COPY], ids=["copy", "no copy"])
# The columns of a result, and then others
SHAPES = pytest.mark.parametrize(
    "rest", ["p {double}", "p DECIMAL(4, 2), note INT"], ids=["alike", "other"]
)


def create(db, columns):
    double = "REAL" if db.kind == "sqlite" else "DOUBLE PRECISION"
    db.sql(
        f"CREATE TABLE t ({columns.format(double=double)}); INSERT INTO t (day, p) VALUES (1, 0)"
    )


@pytest.mark.parametrize("kind", [*KINDS, "generic"])
@WAYS
@SHAPES
@pytest.mark.parametrize("key", ["index", "primary key"])
def test_a_unique_key_stays_and_refuses_rows_that_break_it(open_db, kind, how, rest, key):
    db = open_db(kind)
    create(db, f"day INTEGER, {rest}" + (", PRIMARY KEY (day)" if key == "primary key" else ""))
    if key == "index":
        db.sql("CREATE UNIQUE INDEX one_a_day ON t (day)")
    before = contents(db)
    with pytest.raises(sqlrec.Error, match="do not fit an index, a constraint or a default of t"):
        write(db, days(7, 7), how)
    assert contents(db) == before and names(db) == ["t"] and not db.events.notices
    write(db, days(7, 8), how)
    db.error("INSERT INTO t (day, p) VALUES (7, 1)")
    assert contents(db) == {(7, 0.5): 1, (8, 0.5): 1}


@pytest.mark.parametrize("kind", KINDS)
@WAYS
@SHAPES
def test_checks_defaults_and_not_null_stay(open_db, kind, how, rest):
    db = open_db(kind)
    create(db, f"day INTEGER DEFAULT 5 NOT NULL, {rest}, CONSTRAINT early CHECK (day < 32)")
    for _ in range(2):
        write(db, days(7), how)
    db.error("INSERT INTO t (day, p) VALUES (32, 0)")
    db.error("INSERT INTO t (day, p) VALUES (NULL, 0)")
    db.sql("INSERT INTO t (p) VALUES (1)")
    assert contents(db) == {(7, 0.5): 1, (5, 1): 1}


@pytest.mark.parametrize("kind", KINDS)
def test_the_rules_of_a_column_that_goes_come_back_with_the_copy(open_db, kind):
    db = open_db(kind)
    create(db, "day INTEGER, p {double}, note INT DEFAULT 9, CHECK (day < note), UNIQUE (p, note)")
    db.sql("CREATE UNIQUE INDEX pairs ON t (day, note)")
    notices = write(db, days(70, 70))
    assert contents(db) == {(70, 0.5): 2}
    restore(db, notices)
    for row in ("70, 1", "1, 1", "2, 0"):
        db.error(f"INSERT INTO t (day, p) VALUES ({row})")
    assert contents(db) == {(1, 0, 9): 1}


@pytest.mark.parametrize("kind", KINDS)
@WAYS
def test_a_foreign_key_stays(open_db, kind, how):
    db = open_db(kind)
    if kind == "sqlite":
        db.sql("PRAGMA foreign_keys = ON")
    db.sql("CREATE TABLE known (day INTEGER PRIMARY KEY); INSERT INTO known VALUES (1), (7)")
    create(db, "day INTEGER, p FLOAT, FOREIGN KEY (day) REFERENCES known (day)")
    with pytest.raises(sqlrec.Error, match="do not fit"):
        write(db, days(8), how)
    write(db, days(7), how)
    db.error("INSERT INTO t VALUES (8, 0)")
    assert contents(db) == {(7, 0.5): 1}
    with pytest.raises(sqlrec.Error):
        write(db, "SELECT 7 AS day", how, "known")
    assert contents(db, "known") == {(1,): 1, (7,): 1}


def create_trigger(db):
    db.sql("CREATE TABLE seen (day INT)")
    step = "INSERT INTO seen VALUES (NEW.day);"
    add_trigger(db, "UPDATE", step)


def add_trigger(db, event, step, each="ROW", name="watch"):
    action = step.rstrip(";") if db.kind == "duckdb" else f"BEGIN {step} END"
    if db.kind == "postgres":
        body = f"BEGIN {step} RETURN NEW; END"
        db.sql(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
        action = f"EXECUTE FUNCTION {name}()"
    db.sql(f"CREATE TRIGGER {name} AFTER {event} ON t FOR EACH {each} {action}")


@pytest.mark.parametrize("kind", KINDS[1:])
@WAYS
def test_a_trigger_stays(open_db, kind, how):
    db = open_db(kind)
    create(db, "day INTEGER, p DECIMAL(4, 2)")
    create_trigger(db)
    write(db, days(7), how)
    notices = db.events.notices
    assert write(db, days(7)) == "", "the table has its mark"
    db.sql("UPDATE t SET p = 1")
    assert contents(db, "seen") == {(7,): 1}
    if how is RESULT:
        restore(db, notices)
        db.sql("UPDATE t SET p = 1")
        assert contents(db, "seen") == {(7,): 1, (1,): 1}


@pytest.mark.parametrize("kind", KINDS[1:])
def test_no_trigger_is_left_to_read_a_column_that_went(open_db, kind):
    db = open_db(kind)
    create(db, "day INTEGER, p {double}")
    create_trigger(db)
    if db.kind == "mysql":
        with pytest.raises(sqlrec.Error, match="would lack its trigger watch"):
            write(db, "SELECT 0.5 AS p")
        return
    write(db, "SELECT 0.5 AS p")
    db.sql("UPDATE t SET p = 1")
    assert contents(db) == {(1,): 1} and not contents(db, "seen")


@pytest.mark.parametrize("kind", KINDS)
@WAYS
@SHAPES
def test_emptying_a_table_deletes_no_rows_elsewhere(open_db, kind, how, rest):
    db = open_db(kind)
    create(db, f"day INTEGER, {rest}")
    db.sql("CREATE TABLE notes (day INT); INSERT INTO notes VALUES (1), (7)")
    add_trigger(db, "DELETE", "DELETE FROM notes WHERE day = OLD.day;")
    if db.kind == "mysql":
        with pytest.raises(sqlrec.Error, match="would fire its trigger watch"):
            write(db, days(7), how)
    else:
        notices = write(db, days(7), how)
        write(db, days(7), how)
        if how is RESULT:
            restore(db, notices)
    assert contents(db, "notes") == {(1,): 1, (7,): 1}
    db.sql("DELETE FROM t")
    assert len(contents(db, "notes")) == 1, "the trigger still works"


def test_a_temporary_trigger_does_not_fire_either(open_db):
    db = open_db("sqlite")
    create(db, "day INTEGER, p REAL")
    db.sql("""CREATE TABLE notes (day INT); INSERT INTO notes VALUES (1), (7);
        CREATE TEMP TRIGGER watch AFTER DELETE ON t BEGIN DELETE FROM notes WHERE day = OLD.day; END""")
    write(db, days(7))
    db.sql("DELETE FROM t")
    assert contents(db, "notes") == {(1,): 1}


def test_postgres_refuses_to_fire_a_truncate_trigger(open_db):
    db = open_db("postgres")
    create(db, "day INTEGER, p {double}")
    db.sql("CREATE TABLE notes AS SELECT 1 AS day")
    add_trigger(db, "TRUNCATE", "DELETE FROM notes;", each="STATEMENT")
    with pytest.raises(sqlrec.Error, match="would fire its trigger watch"):
        write(db, days(7))
    assert contents(db, "notes") == {(1,): 1} and contents(db) == {(1, 0): 1}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@WAYS
@pytest.mark.parametrize(
    "step", ["UPDATE t SET note = 5 WHERE day = NEW.day;", "INSERT INTO seen SELECT note FROM t;"]
)
def test_only_the_trigger_whose_body_needs_a_lost_column_goes(open_db, kind, how, step):
    db = open_db(kind)
    create(db, "day INTEGER, p {double}, note INT")
    db.sql("CREATE TABLE seen (note INT)")
    add_trigger(db, "INSERT", step, name="broken")
    add_trigger(db, "UPDATE", "INSERT INTO seen (note) VALUES (NEW.day);")
    for _ in range(2):
        write(db, days(7), how)
    db.sql("INSERT INTO t VALUES (8, 0); UPDATE t SET p = 1")
    assert contents(db, "seen") == {(7,): 1, (8,): 1}


@pytest.mark.parametrize("start", ["SELECT 1", "BEGIN"])
def test_duckdb_refuses_a_result_that_a_trigger_does_not_fit(open_db, start):
    db = open_db("duckdb")
    create(db, "day INTEGER, p {double}")
    db.sql("CREATE TABLE notes (day INT)")
    add_trigger(db, "DELETE", "DELETE FROM notes WHERE notes.day = OLD.day;")
    db.sql(start)
    with pytest.raises(sqlrec.Error, match="A trigger of t does not fit"):
        write(db, "SELECT 0.5 AS p", NO_COPY)
    if start == "BEGIN":
        with suppress(sqlrec.Error):
            db.sql("COMMIT")
    assert contents(db) == {(1, 0): 1}


@pytest.mark.parametrize("new_type", ["INT", "DOUBLE", "TEXT"])
def test_a_foreign_key_on_duckdb_keeps_its_type(open_db, new_type):
    db = open_db("duckdb")
    db.sql("CREATE TABLE known (day BIGINT PRIMARY KEY); INSERT INTO known VALUES (1), (7)")
    create(db, "day BIGINT REFERENCES known (day), p FLOAT")
    for changed in ("7.2", "'007'", "'x'"):
        with pytest.raises(sqlrec.Error, match="needs day as BIGINT"):
            write(db, f"SELECT {changed} AS day, 0.5 AS p")
    write(db, f"SELECT 7::{new_type} AS day, 0.5 AS p")
    db.error("INSERT INTO t VALUES (8, 0)")
    assert contents(db) == {(7, 0.5): 1}


def test_a_table_that_duckdb_restores_is_known_to_its_parent(open_db):
    db = open_db("duckdb")
    db.sql("CREATE TABLE known (day INT PRIMARY KEY); INSERT INTO known VALUES (1), (3), (7)")
    create(db, "day INT REFERENCES known (day), twice INT AS (day * 2), p FLOAT")
    db.sql("CREATE UNIQUE INDEX by_p ON t (p); COMMENT ON TABLE t IS 'Ann''s'")
    restore(db, write(db, days(7)))
    db.sql("DELETE FROM known WHERE day = 7")
    assert "foreign key" in db.error("DELETE FROM known WHERE day = 1")
    assert "Duplicate" in db.error("INSERT INTO t VALUES (3, 0)")
    assert contents(db) == {(1, 2, 0): 1}
    assert db.value("SELECT comment FROM duckdb_tables() WHERE table_name = 't'") == "Ann's"


def test_rules_for_text_on_duckdb_when_a_column_becomes_a_number(open_db):
    db = open_db("duckdb")
    create(db, "day TEXT COLLATE NOCASE NOT NULL, p FLOAT, tag TEXT COLLATE NOCASE")
    write(db, "SELECT 7 AS day, 'A' AS tag")
    assert db.value("SELECT day FROM t WHERE tag = 'a'") == 7
    db.error("INSERT INTO t (day) VALUES (NULL)")
    db.sql("DROP TABLE t")
    create(db, "day TEXT CHECK (day LIKE '1%'), p FLOAT")
    with pytest.raises(sqlrec.Error, match="drop that from the table"):
        write(db, days(1))
    assert contents(db) == {("1", 0): 1}


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_mysql_keeps_a_key_on_text_and_a_default_time(open_db, kind):
    db = open_db(kind)
    db.sql("""CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, sku VARCHAR(9) UNIQUE, more JSON,
        kind ENUM('a', 'b') DEFAULT 'a', made DATETIME DEFAULT CURRENT_TIMESTAMP)""")
    write(db, "SELECT 0 AS id, 'x' AS sku, 'y' AS more, 'b' AS kind, now()::TIMESTAMP AS made")
    assert "Duplicate" in db.error("INSERT INTO t (id, sku) VALUES (1, 'x')")
    db.sql("INSERT INTO t (id, sku) VALUES (1, 'z')")
    assert contents(db, "(SELECT id, kind, made IS NULL FROM t) q") == {
        (0, "b", 0): 1,
        (1, "a", 0): 1,
    }


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_mysql_keeps_a_time_that_is_set_on_update(open_db, kind):
    db = open_db(kind)
    db.sql("CREATE TABLE t (id INT, changed DATETIME DEFAULT NULL ON UPDATE CURRENT_TIMESTAMP)")
    write(db, "SELECT 0 AS id, NULL::TIMESTAMP AS changed, 1 AS another")
    db.sql("UPDATE t SET id = 1")
    assert db.value("SELECT count(changed) FROM t") == 1


def test_sqlite_makes_up_no_value_for_a_key(open_db):
    db = open_db("sqlite")
    create(db, "day TEXT PRIMARY KEY, p REAL")
    write(db, "SELECT NULL::INT AS day, 0.5::DOUBLE AS p")
    assert contents(db) == {(None, 0.5): 1}


def test_postgres_keeps_row_security_and_lets_go_of_the_copy(open_db):
    db = open_db("postgres")
    create(db, "day SERIAL PRIMARY KEY, p REAL, note INT")
    write(db, days(7))
    db.sql("DROP TABLE t_replaced; ALTER TABLE t ADD note INT, ENABLE ROW LEVEL SECURITY")
    write(db, days(8))
    assert db.value("SELECT relrowsecurity FROM pg_class WHERE relname = 't'")


def test_rules_are_read_past_odd_names_comments_and_brackets():
    sql = """CREATE TABLE "a (b" ("check" DECIMAL(4, 2) NOT NULL DEFAULT 'gone, (', -- a, b
        key TEXT CONSTRAINT c CHECK (key != gone) COLLATE NOCASE CHECK (lower(key) != 'gone'),
        twice INT GENERATED ALWAYS AS (gone * 2) STORED, gone INT UNIQUE, lower INT,
        UNIQUE (key, "Gone"), FOREIGN KEY (key) REFERENCES other (gone)) WITHOUT ROWID"""
    assert TableRules.read(sql, "sqlite", ["Check", "key", "twice", "new"]) == TableRules(
        {
            "check": ["NOT NULL", "DEFAULT 'gone, ('"],
            "key": ["COLLATE NOCASE", "CHECK (lower(key) != 'gone')"],
            "twice": [],
        },
        ["FOREIGN KEY (key) REFERENCES other (gone)"],
    )


@pytest.mark.parametrize("kind", ["duckdb", "sqlite"])
def test_a_temporary_table_keeps_its_keys(open_db, kind):
    db = open_db(kind)
    db.sql("""CREATE TEMPORARY TABLE t (day INT PRIMARY KEY, p FLOAT, note INT);
        CREATE UNIQUE INDEX by_p ON t (p); INSERT INTO t VALUES (1, 0, 9)""")
    notices = write(db, "SELECT 7 AS day, 0.5::DOUBLE AS p, [{'a': 'b'::ENUM('b')}] AS more")
    for row in ("7, 1", "8, 0.5"):
        db.error(f"INSERT INTO t (day, p) VALUES ({row})")
    restore(db, notices)
    db.error("INSERT INTO t (day, p) VALUES (2, 0)")
    assert contents(db) == {(1, 0, 9): 1}
