"""sqlrec import"""

from pathlib import Path

import click
import pytest

import sqlrec
from sqlrec.shell.cli import cli
from sqlrec_runtime.errors import Error


def run(*arguments, source="data.duckdb"):
    cli.main(["import", *arguments, "-d", source], standalone_mode=False)


def rows(query="SELECT * FROM t", source="data.duckdb"):
    with sqlrec.connect(source) as session:
        return [tuple(row.values()) for row in session.sql(query).arrow().to_pylist()]


@pytest.mark.parametrize("source", ["data.duckdb", "data.sqlite"])
def test_a_table_is_overwritten_only_on_request(source):
    Path("f [1].csv").write_text("id;zip;price\n9007199254740993;007;2,5\n")
    row = (9007199254740993, "007", 2.5)
    run("f [1].csv", "t", source=source)
    with pytest.raises(Error, match="--replace or --append"):
        run("f [1].csv", "t", source=source)
    run("f [1].csv", "t", "--append", source=source)
    assert rows(source=source) == [row, row]
    run("f [1].csv", "t", "--replace", source=source)
    assert rows(source=source) == [row]


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        (b"a;b\nx;1.234\n", "--decimal comma", [("x", "1234")]),
        (b"a;b\nx;1.234\n", "--decimal point", [("x", "1.234")]),
        (b"a;b\nx;1.230\n", "--text B", [("x", "1.230")]),
        (b"a\n01/02/03\n", "--date-order ymd", [("2001-02-03",)]),
        (b"a\n01/02/2003\n", "--date-order mdy", [("2003-01-02",)]),
        ("a\nЖизнь\n".encode("cp1251"), "--encoding cp1251", [("Жизнь",)]),
        (b"a:b\nx,y:z\n", "--separator :", [("x,y", "z")]),
        (b"a,b\nx,y\n", "--header-row 0", [("a", "b"), ("x", "y")]),
        (b"g,h\na,b\nkg,m\n1,2\n3,4\n", "--header-row 2 --first-row 4 --last-row 4", [("1", "2")]),
    ],
)
def test_flags_settle_a_file(content, flags, expected):
    Path("f.txt").write_bytes(content)
    run("f.txt", "t", *flags.split())
    assert rows("SELECT COLUMNS(*)::VARCHAR FROM t") == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f.csv t --sheet a", "--sheet does not apply"),
        ("f.csv t --text prize", "Did you mean price"),
        ("f.csv t --decimal comma", "line 2: '2.5'"),
        ("f.csv t --replace --append", "not both"),
        ("f.csv t --encoding zip", "unknown"),
        ("f.csv t..u", "schema.table"),
        ("g.csv t", "No file matches"),
    ],
)
def test_refusals(arguments, message):
    Path("f.csv").write_text("id,price\n1,2.5\n")
    with pytest.raises((Error, click.UsageError), match=message):
        run(*arguments.split())
    assert rows("SHOW TABLES") == []
