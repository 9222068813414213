"""TO RUN, TO MAXIMIZE and TO COMPARE work through each kind of database."""

from dataclasses import replace

import pytest

from sqlrec import Error

PROGRAM = "TO RUN local CMD 'two_dim_binning.py', '--columns=a,b', '--bin_num=2' INTO s, p, c"


@pytest.mark.parametrize("kind", ["duckdb", "sqlite", "postgres", "mariadb"])
def test_several_tables_are_written_together_where_that_can_be(open_db, kind):
    db = open_db(kind)
    db.sql("CREATE TABLE c (mine INT); INSERT INTO c VALUES (7)")
    query = "SELECT 1 AS a, 2.5 AS b UNION ALL SELECT 3, 4.5"
    db.confirm = lambda question: False
    with pytest.raises(Error, match="c is as it was"):
        db.sql(f"{query} {PROGRAM}")
    is_undone = db.database.table_columns(("s",)) is None
    assert is_undone == (kind != "mariadb")
    assert (
        "s, p was undone" if is_undone else "cannot undo the writing of s, p"
    ) in db.events.notices
    db.confirm = None
    db.sql(f"{query} {PROGRAM}")
    assert db.rows("SELECT * FROM p") == [{"0": 0.5, "1": 0}, {"0": 0, "1": 0.5}]
    drift = db.rows("SELECT * FROM s TO RUN local CMD 'psi.py', '--refer_stats_table=s'")
    assert [row["psi"] for row in drift] == [0, 0]
    db.sql(f"""{query} TO MAXIMIZE SUM(x) CONSTRAINT x <= b
        WITH variables = 'x(a)', var_type = Integers INTO plan""")
    assert db.rows("SELECT * FROM plan ORDER BY a") == [{"a": 1, "x": 2}, {"a": 3, "x": 4}]


@pytest.mark.parametrize(
    "kind",
    [
        "clickhouse",
        *(pytest.param(k, marks=pytest.mark.long) for k in ("maxcompute", "hive", "spark")),
    ],
)
def test_from_a_warehouse_through_a_stage(open_db, kind, tmp_path):
    db = open_db(kind)
    db.settings = replace(db.settings, stage=str(tmp_path / "stage"))
    query = "SELECT 1 AS a, 2.5 AS b UNION ALL SELECT 3 AS a, 4.5 AS b"
    db.sql(f"{query} TO RUN local CMD 'binning.py', '--columns=b', '--bin_num=2' INTO s")
    assert db.rows("SELECT name, mean FROM s") == [{"name": "b", "mean": 3.5}]
    db.sql(f"""{query} TO MAXIMIZE SUM(x) CONSTRAINT x <= b
        WITH variables = 'x(a)', var_type = Integers INTO plan""")
    assert db.rows("SELECT * FROM plan ORDER BY a") == [{"a": 1, "x": 2}, {"a": 3, "x": 4}]
    assert not list((tmp_path / "stage").iterdir())


@pytest.mark.parametrize(
    "kind",
    [
        *("sqlite", "postgres", "mariadb", "clickhouse"),
        *(
            pytest.param(k, marks=pytest.mark.long)
            for k in ("generic", "maxcompute", "hive", "spark")
        ),
    ],
)
def test_to_compare_gives_what_it_gives_on_duckdb(open_db, kind):
    # To MySQL, these arms would be one, and so would these users.
    rows = " UNION ALL ".join(
        f"SELECT '{'aA'[n % 2]}' AS arm, '{'uU'[n % 2]}{n % 10 // 2}' AS who, {n % 3} > 0 AS bought, "
        f"{n * n % 7 if n else 'NULL'} AS clicks, {n % 4}.25 AS spend, {n % 10 * 3 % 7} AS past"
        for n in range(20)
    )
    db, reference = open_db(kind), open_db("duckdb")
    for options in ("compare.final = true", "compare.unit = who, compare.per = spend"):
        statement = f"{rows} TO COMPARE arm WITH {options}, compare.before = past"
        expected = [pytest.approx(row) for row in reference.rows(statement)]
        assert db.rows(f"{statement} INTO report") == expected
    assert db.value("SELECT count(*) FROM report") == 4


def test_to_compare_with_more_sums_than_postgres_can_return(open_db):
    metrics = ", ".join(f"nullif(n * {n} % 11, 0) AS y{n}" for n in range(1, 31))
    earlier = [f"x{n}" for n in range(10)]
    columns = ", ".join(f"n * n % {7 + n} AS {name}" for n, name in enumerate(earlier))
    statement = f"""SELECT n % 2 AS arm, {metrics}, {columns} FROM generate_series(1, 400) AS t(n)
        TO COMPARE arm WITH compare.before = [{", ".join(earlier)}]"""
    expected = [pytest.approx(row) for row in open_db("duckdb").rows(statement)]
    assert open_db("postgres").rows(statement) == expected
