"""What a write may replace, and what it must keep."""

import random
from collections import Counter
from itertools import product
from pathlib import Path

import pytest

import sqlrec
from database_servers import administer
from database_traits import WAREHOUSES, change_rows, import_file, lacks, needs
from database_writes import BY_DAY, RESULT, contents, days, names, restore, write
from sqlrec.database.base import Write
from sqlrec.database.writers import generic, outgoing
from sqlrec.database.writers.safeguard import Safeguard
from sqlrec_runtime.spec.values.sql import quiet_duckdb
from support import Recorder

READER = quiet_duckdb(enable_external_file_cache=False)
USERS = """CREATE TABLE users (user_id INT PRIMARY KEY, name VARCHAR(9) DEFAULT 'x', p FLOAT);
    INSERT INTO users VALUES (1, 'ann', 0.5), (2, 'bo', NULL), (3, NULL, 1)"""


@pytest.fixture(autouse=True)
def one_reader_of_stages(monkeypatch):
    """Opening a DuckDB to read the new rows is half of a small write, and here are thousands."""
    monkeypatch.setattr(outgoing, "quiet_duckdb", lambda **_: READER.cursor())


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1 AS user_id TO PREDICT users.p USING {m}",
        "SELECT 1 AS user_id, 1 AS y TO EVALUATE {m} INTO users",
        "SELECT 1 AS user_id, 1 AS y UNION ALL SELECT 2, 0 TO EXPLAIN {m} INTO users",
        "SELECT 1 AS user_id TO RECOMMEND 1 FROM (SELECT 1 AS i UNION ALL SELECT 2) USING {m} INTO users",
        "SHOW EMBEDDINGS {m} COLUMN user_id INTO users",
    ],
    ids=["predict", "evaluate", "explain", "recommend", "embeddings"],
)
def test_writing_over_a_users_table_keeps_a_copy_and_says_how_to_restore_it(db, model, statement):
    db.sql(USERS)
    before = db.rows("SELECT * FROM users ORDER BY 1")
    db.sql(statement.format(m=model))
    notices = db.events.notices
    assert "kept its 3 rows in users_replaced" in notices
    assert db.rows("SELECT * FROM users_replaced ORDER BY 1") == before
    assert db.rows("SELECT * FROM users ORDER BY 1") != before
    db.sql(statement.format(m=model))
    assert names(db) == ["users", "users_replaced"], "its own result needs no copy"
    restore(db, notices)
    assert db.rows("SELECT * FROM users ORDER BY 1") == before
    if db.kind != "generic" and not lacks(db, "unique keys"):
        db.error("INSERT INTO users VALUES (1, 'again', 0)")  # It has its key still.


def test_a_table_of_the_same_shape_under_a_view_is_restored(db):
    db.sql("""CREATE TABLE t (day INTEGER, p DOUBLE PRECISION); INSERT INTO t VALUES (1, 0), (2, 1);
        CREATE VIEW v AS SELECT day FROM t""")
    notices = write(db, days(7))
    assert contents(db, "v") == {(7,): 1}
    restore(db, notices)
    assert contents(db) == {(1, 0): 1, (2, 1): 1} and len(contents(db, "v")) == 2


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "mysql", *WAREHOUSES])
def test_a_table_of_another_shape_under_a_view_is_restored(open_db, kind):
    db = open_db(kind)
    db.sql("""CREATE TABLE t (day INTEGER, note TEXT); INSERT INTO t VALUES (1, 'a');
        CREATE VIEW v AS SELECT day FROM t""")
    if not lacks(db, "indexes"):
        db.sql("CREATE INDEX by_day ON t (day)")
    notices = write(db, days(7))
    assert contents(db, "v") == {(7,): 1}
    restore(db, notices)
    assert contents(db) == {(1, "a"): 1} and contents(db, "v") == {(1,): 1}


def test_a_verbs_own_result_is_replaced_without_a_word(db):
    for day in (1, 2):
        assert write(db, days(day)) == "" and names(db) == ["t"]
    assert contents(db) == {(2, 0.5): 1}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda db: write(db, days(3), Write(verb="EVALUATE")), "was written by TO EVALUATE"),
        (lambda db: write(db, days(3), Write(replace=True)), "is not marked"),
        (lambda db: write(db, days(3), Write(verb="PREDICT", append=True)), "has changed"),
        (lambda db: write(db, days(3), BY_DAY), "in parts"),
        (lambda db: db.sql("INSERT INTO t VALUES (9, 0)"), "has changed"),
        (lambda db: change_rows(db, "day = 1"), "has changed"),
        (lambda db: db.sql("ALTER TABLE t ADD COLUMN note INT"), "has changed"),
    ],
    ids=["verb", "import", "append", "partition", "insert", "delete", "column"],
)
def test_only_a_verbs_own_whole_result_goes_without_a_copy(db, change, reason):
    assert write(db, days(1, 2)) == ""
    change(db)
    before, known = contents(db), names(db)
    assert reason in write(db, days(5))
    (copy,) = set(names(db)) - set(known)
    assert copy == ("t_replaced_2" if known[1:] else "t_replaced")
    assert contents(db, copy) == before and contents(db) == {(5, 0.5): 1}


def test_a_corrected_value_is_kept(db):
    write(db, days(1, 2))
    change_rows(db, "day = 2", p=1)
    assert "has changed" in write(db, days(1, 2))
    assert contents(db, "t_replaced") == {(1, 0.5): 1, (2, 1): 1}


@pytest.mark.parametrize("kind", ["mariadb", "mysql"])
def test_a_row_that_comes_between_the_check_and_the_swap_is_kept(open_db, kind, monkeypatch):
    db = open_db(kind)
    write(db, days(1))
    comment_after = Safeguard.comment_after

    def after_another_writer(guard, table):
        administer(db.address, "INSERT INTO t VALUES (9, 1)")
        return comment_after(guard, table)

    monkeypatch.setattr(Safeguard, "comment_after", after_another_writer)
    notices = write(db, days(2))
    assert "changed during this write" in notices and contents(db) == {(2, 0.5): 1}
    restore(db, notices)
    assert contents(db) == {(1, 0.5): 1, (9, 1): 1}


@pytest.mark.parametrize("how", [RESULT, Write(verb="PREDICT", replace=True), Write(replace=True)])
def test_an_empty_result_keeps_the_old_rows(db, how):
    write(db, days(1, 2))
    assert "There are no rows" in write(db, f"{days(1)} LIMIT 0", how)
    assert not contents(db) and len(contents(db, "t_replaced")) == 2
    assert write(db, f"{days(1)} LIMIT 0", how) == write(db, days(1), how) == ""


def test_an_explicit_replace_needs_no_copy(db, model):
    db.sql(USERS)
    db.sql(f"SELECT 1 AS user_id TO PREDICT users.p WITH predict.mode = replace USING {model}")
    assert names(db) == ["users"] and "which also had name" in db.events.notices


def test_an_import_keeps_copies_as_a_statement_does(db, model):
    Path("full.csv").write_text("user_id,y\n1,0\n2,1\n")
    Path("header.csv").write_text("user_id,y\n")
    for _ in range(2):
        import_file(db, "full.csv", "t", "--replace")
    db.sql(f"SELECT 1 AS user_id, 1 AS y TO EVALUATE {model} INTO t")
    assert "t_replaced_2" in import_file(db, "header.csv", "t", "--replace")
    assert [len(contents(db, name)) for name in names(db)] == [0, 2, 1]


def test_partitions_are_replaced_freely_only_if_they_are_ours(db):
    db.sql("CREATE TABLE t (day INT, p FLOAT); INSERT INTO t VALUES (1, 0), (2, 0), (NULL, 0)")
    for p in (0.25, 0.5):
        assert write(db, days(3, 4, p=p), BY_DAY) == ""
    change_rows(db, "day = 3")
    assert write(db, days(4, 5), BY_DAY) == ""
    before = contents(db)
    notices = write(db, f"{days(2)} UNION ALL SELECT NULL, 1", BY_DAY)
    assert contents(db, "t_replaced") == {(2, 0): 1, (None, 0): 1}
    assert write(db, days(2, 5), BY_DAY) == ""
    restore(db, notices)
    assert contents(db) == before
    assert write(db, days(1), Write(verb="PREDICT", partition_by="day", replace=True)) == ""


@pytest.mark.parametrize("users_own", [False, True])
def test_very_many_partitions_leave_one_copy_at_most(db, users_own):
    write(db, days(*range(300)), Write() if users_own else RESULT)
    for start in (0, 150, 900, 100):
        write(db, days(*range(start, start + 200), p=start), BY_DAY)
    assert write(db, days(1), BY_DAY) == ""
    assert names(db) == ["t", "t_replaced"][: 1 + users_own]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "mysql"])
def test_a_copy_is_part_of_an_open_transaction(open_db, kind):
    db = open_db(kind)
    db.sql("CREATE TABLE t (day INT, p FLOAT); INSERT INTO t VALUES (1, 0); BEGIN")
    write(db, days(1), BY_DAY)
    db.sql("ROLLBACK; BEGIN")
    assert contents(db) == {(1, 0): 1}
    write(db, days(1), BY_DAY)
    db.sql("COMMIT")
    assert write(db, days(1), BY_DAY) == ""
    assert sum((contents(db, name) for name in names(db)[1:]), Counter()) == {(1, 0): 1}


def test_declining_to_replace_leaves_the_table_as_it_was(db):
    db.sql(USERS)
    asked = []
    db.confirm = lambda question: asked.append(question) or len(asked) > 1
    with pytest.raises(sqlrec.Error, match="Nothing was written"):
        write(db, days(1), table="users")
    assert names(db) == ["users"] and len(contents(db, "users")) == 3
    for _ in range(2):
        write(db, days(1), table="users")
    assert len(asked) == 2 and "keep its 3 rows in users_replaced?" in asked[0]


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "mariadb", "mysql"])
def test_indexes_stay_when_the_result_gains_a_column(open_db, kind):
    db = open_db(kind)
    write(db, days(1))
    db.sql("CREATE INDEX by_day ON t (day)")
    if kind == "postgres":
        db.sql("GRANT SELECT ON t TO PUBLIC; COMMENT ON TABLE t IS 'Ours. '")
        assert "t_replaced" in write(db, days(1)), "a new comment takes the mark's place"
    assert write(db, "SELECT 2 AS day, 'a' AS more, 0.5::DOUBLE AS p") == ""
    assert db.sql("SELECT * FROM t").columns == ["day", "more", "p"]
    db.sql("DROP INDEX by_day" + " ON t" * (db.kind == "mysql"))
    if kind == "postgres":
        assert db.value("SELECT has_table_privilege('public', 't', 'SELECT')")
        assert db.value("SELECT obj_description('t'::regclass)").startswith("Ours.")


@pytest.mark.parametrize("kind", ["INT", "BOOLEAN", "DECIMAL(9, 0)"])
@pytest.mark.parametrize("how", [Write(verb="PREDICT", append=True), BY_DAY])
def test_a_probability_is_never_rounded(db, kind, how):
    db.sql(f"CREATE TABLE t (day BIGINT, p {kind})")
    if db.kind != "sqlite":
        with pytest.raises(sqlrec.Error, match=r"p of t is .* cannot hold the DOUBLE 0\.25"):
            write(db, days(1, p=0.25), how)
        how = RESULT
    write(db, days(1, p=0.25), how)
    assert contents(db) == {(1, 0.25): 1}


def test_a_query_may_not_read_its_target_through_a_partition(open_db, model):
    db = open_db("postgres")
    db.sql("""CREATE TABLE ev (user_id INT, p FLOAT) PARTITION BY RANGE (user_id);
        CREATE TABLE ev_new PARTITION OF ev FOR VALUES FROM (0) TO (5);
        CREATE TABLE ev_old PARTITION OF ev DEFAULT; INSERT INTO ev VALUES (1, 0), (7, 0)""")
    for source, target in (("ev_new", "ev"), ("ev", "ev_new")):
        error = db.error(f"SELECT * FROM {source} TO PREDICT {target}.p USING {model}")
        assert f"The query reads {target}" in error
    assert len(contents(db, "ev")) == 2


def test_a_user_who_does_not_own_the_table_is_told_how_to_avoid_copies(open_db):
    owner, other = open_db("postgres"), open_db("postgres")
    role = owner.address[-20:]
    owner.sql(f"""CREATE TABLE t (day INT, p DOUBLE PRECISION); CREATE ROLE r{role};
        GRANT ALL ON t TO r{role}; GRANT ALL ON SCHEMA public TO r{role}""")
    other.sql(f"USE {owner.address.rpartition('/')[2]}; SET ROLE r{role}")
    write(other, days(1))
    assert "predict.mode = replace" in write(other, days(2))


def test_without_transactions_nothing_is_dropped_before_its_replacement_is_whole(open_db):
    db = open_db("generic")
    db.sql(USERS)
    administer(
        db.address,
        """CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS
           $$ BEGIN RAISE 'a table needs an engine'; END $$""",
        "CREATE EVENT TRIGGER r ON ddl_command_start WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION refuse()",
    )
    db.database.connection.opened.execution_options(isolation_level="AUTOCOMMIT")
    db.database.connection.engine.dialect.supports_server_side_cursors = False
    with pytest.raises(sqlrec.Error, match="needs an engine"):
        write(db, days(1), Write(replace=True), "users")
    assert len(contents(db, "users")) == 3


def test_the_generic_path_sends_what_warehouses_accept(open_db):
    db, sent = open_db("generic"), []
    write(db, days(1))
    generic.sa.event.listen(
        db.database.connection.opened,
        "before_cursor_execute",
        lambda _, __, sql, ___, ____, many: sent.append((sql, many)),
    )
    write(db, "SELECT n::INT AS day, 0.5::DOUBLE AS p FROM range(2500) t(n)")
    assert [many for sql, many in sent if sql.startswith("INSERT")] == [False] * 4
    assert [sql for sql, _ in sent if sql.startswith("DELETE")] == [
        "DELETE FROM public.t WHERE true"
    ]


class Fault(Exception):
    pass


def fail(*_, **__):
    raise Fault


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        *product(["duckdb", "sqlite", "postgres", "mysql"], range(1)),
        *(
            pytest.param(*each, marks=pytest.mark.long)
            for each in product(["duckdb", "sqlite", "postgres", "mysql"], (1, 2))
        ),
        # The warehouses share the steps of a write, and these two take them quickly.
        pytest.param("clickhouse", 0, marks=pytest.mark.long),
        pytest.param("maxcompute", 0, marks=pytest.mark.long),
    ],
)
def test_no_sequence_of_writes_loses_a_users_row(open_db, kind, seed, monkeypatch):
    """Each row has an id of its own in p. Those of the user are negative."""
    db, chance, users = open_db(kind), random.Random(seed), set()

    def everything():
        return {name: contents(db, name) for name in names(db)}

    def ids(table):
        return {row["p"] for row in db.rows(f"SELECT p FROM {table}")}

    for step in range(1, 31):
        table, verb = chance.choice("ab"), chance.choice(["PREDICT"] * 4 + ["EVALUATE", None])
        exists, action = table in names(db), chance.random()
        if action < 0.3:
            db.sql(f"CREATE TABLE IF NOT EXISTS {table} (day INTEGER, p DOUBLE PRECISION)")
            if action < 0.1:
                change_rows(db, "p > 0 AND day = 1", table, p=-step)
            else:
                db.sql(f"INSERT INTO {table} (day, p) VALUES ({chance.randrange(3)}, {-step})")
            users |= {-step} & ids(table)
            continue
        mode = chance.choice(["whole", "whole", "replace", "append", "partition"])
        how = Write(
            verb=verb,
            replace=mode == "replace",
            append=mode == "append",
            partition_by="day" if mode == "partition" and verb else None,
        )
        extra = ", 1 AS more" * (not how.keeps_rows and chance.random() < 0.3)
        query = days(*chance.sample(range(4), 2), p=step if verb else -step) + extra
        query += " LIMIT 0" * (is_empty := chance.random() < 0.2)
        if chance.random() < 0.2 and not how.append:
            before = everything()
            with monkeypatch.context() as patch:  # After the copy and the new rows are in place
                patch.setattr(Safeguard, "comment_after", fail)
                with pytest.raises(Fault):
                    write(db, query, how, table)
            assert everything() == before
            continue
        if how.replace and not is_empty and exists:
            users -= ids(table)
        write(db, query, how, table)
        if not verb:
            users |= {-step} & ids(table)
        known = names(db)
        everywhere = " UNION ALL ".join(f"SELECT p FROM {name}" for name in known)
        assert users <= ids(f"({everywhere}) a"), (step, how)
        if verb:
            write(db, query, how, table)
            assert names(db) == known, "the same statement again makes no copy"


def test_a_temporary_table_keeps_its_rows(db):
    needs(db, "temporary tables")
    if db.kind in ("spark", "hive"):
        db.sql("CREATE TEMPORARY VIEW t AS SELECT 7 AS a")
    else:
        db.sql("CREATE TEMPORARY TABLE t (a INT); INSERT INTO t VALUES (7)")
    try:
        restore(db, write(db, days(1)))
    except sqlrec.Error as error:
        assert "temporary" in str(error).lower()
    assert contents(db) == {(7,): 1}


def test_an_append_ignores_sqlites_on_conflict_replace():
    with sqlrec.connect("own.sqlite") as db:
        db.events = Recorder()
        db.sql(
            "CREATE TABLE t (day INT PRIMARY KEY ON CONFLICT REPLACE, p REAL); INSERT INTO t VALUES (1, 9)"
        )
        with pytest.raises(sqlrec.Error, match="UNIQUE"):
            write(db, days(1), Write(verb="PREDICT", append=True))
        assert db.sql("SELECT p FROM t").rows() == [{"p": 9}]
