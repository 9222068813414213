"""Where the reader steps into a query, and where it does not."""

from pathlib import Path

import pytest

from sqlrec.files import reader
from sqlrec_runtime.errors import Error


@pytest.fixture(autouse=True)
def prices():
    Path("prices.csv").write_text("Prices;\nid;price\n1;2,5\n")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT prices.price FROM 'prices.csv'",
        "SELECT prices.price FROM prices.csv WHERE true",
        'select p.price from /* x */ "prices.csv" p',
        "SELECT price FROM range(1), 'prices.csv'",
        "SELECT price FROM (SELECT 1 id) JOIN './prices.csv' USING (id)",
        "WITH p AS (FROM 'prices.csv') SELECT price FROM p",
    ],
)
def test_every_way_to_name_a_file(files, query):
    assert files.rows(query) == [(2.5,)]
    assert files.database.tables() == []


def test_a_stored_view_follows_the_file(files):
    files.database.execute("CREATE VIEW a AS SELECT prices.* FROM 'prices.csv'")
    files.database.execute("CREATE VIEW b AS SELECT price FROM a")
    assert files.rows("FROM b") == [(2.5,)]
    Path("prices.csv").write_text("Prices;\nid;price\n1;3,5\n")
    assert files.database.stage("FROM main.b", Path("stage.parquet")).rows == 1
    assert files.rows("FROM 'stage.parquet'") == [(3.5,)]


def test_duckdbs_own_readers_are_left_alone(files):
    Path("f.csv").write_text('a,b\n1,"1,234"\n')
    assert files.rows("SELECT b, 'f.csv' FROM read_csv('f.csv')") == [("1,234", "f.csv")]
    files.database.execute("CREATE TABLE t (a INT, b TEXT)")
    files.database.execute("COPY t FROM 'f.csv'")
    assert files.rows("FROM t WHERE b IS DISTINCT FROM 'f.csv'") == [(1, "1,234")]


def test_a_failed_transaction_leaves_no_view(files):
    files.database.execute("BEGIN")
    with pytest.raises(Error, match="boom"):
        files.rows("SELECT error('boom') FROM 'prices.csv'")
    files.database.execute("ROLLBACK")
    assert files.rows("FROM 'prices.csv'") == [(1, 2.5)]


def test_a_file_is_examined_once_and_quietly_for_completion(files, monkeypatch):
    with files.database.browsing():
        assert files.database.query_columns("FROM 'prices.csv'") == ["id", "price"]
    assert files.warnings == []
    monkeypatch.setattr(reader, "read_files", None)
    assert files.rows("FROM 'prices.csv'") == [(1, 2.5)]
    assert len(files.warnings) == 1
