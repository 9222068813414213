"""Separated text, as people save it."""

import gzip
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from sqlrec_runtime.errors import Error

HEADER = "id,zip,name,price\n"
BODY = '9007199254740993,01234,"Núñez, J",1234.5\n2,90210,"B ""o"" b",-0.75\n'
CLEAN = HEADER + BODY
ROWS = [(9007199254740993, "01234", "Núñez, J", 1234.5), (2, "90210", 'B "o" b', -0.75)]
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed ends": CLEAN.replace("5\n", "5\r\n", 1),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "a stray NUL": CLEAN.replace("90210", "902\x0010") + "\0" * 40,
    "decomposed": CLEAN.replace("ñ", "n\u0303"),
    "title": "Sales, March\n\n" + CLEAN,
    "padded title": "Sales,,,\nBy,Ann,,\n" + CLEAN,
    "total": CLEAN + "Total,,,1233.75\n",
    "note": CLEAN + "\n(2 rows)\n",
    "blank rows": CLEAN.replace("\n2,", "\n\n,,,\n2,"),
    "header again": CLEAN.replace("\n2,", f"\n{HEADER}2,"),
    "padding": CLEAN.replace(',"B', ',  "B').replace("2,9", " 2 , 9"),
    "last separator": CLEAN.replace("\n", ",\n"),
    "german": 'sep=;\nid;zip;name;price\n9007199254740993;01234;Núñez, J;1.234,5\n2;90210;B "o" b;0,75-',
    "tabs": 'id\tzip\tname\tprice\n9007199254740993\t01234\tNúñez, J\t1,234.5\n2\t90210\tB "o" b\t(0.75)',
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_rows(files, form):
    assert files.read(SAVED[form]) == ROWS
    assert files.database.query_columns("FROM 'f.csv'") == ["id", "zip", "name", "price"]
    assert bool(files.warnings) == (form in ("cp1252", "title", "padded title", "total", "note"))


def column(*cells):
    return "key|v\n" + "".join(f"k|{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["18446744073709551615", "1"], ["18446744073709551615", "1"]),
        (["9007199254740993.0", "1.0"], [9007199254740993, 1]),
        (["12345678901234567.89", "0.5"], [Decimal("12345678901234567.89"), Decimal("0.5")]),
        (["0.30000000000000004", "1e-07", "\u22122"], [0.30000000000000004, 1e-7, -2]),
        (["1.234", "2"], [1.234, 2]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1", "n/a", ""], [1, None, None]),
        (["NA", "DE", "FR"], ["NA", "DE", "FR"]),
        (["192.168.100.200", "192.168.100.201"], ["192.168.100.200", "192.168.100.201"]),
        (["TRUE", "false"], [True, False]),
        (["10:30:00"], [time(10, 30)]),
        (['"a\r\nb"', "c"], ["a\nb", "c"]),
        (["31/01/2024", "1/2/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (["3-Feb-24", "March 4, 2024"], [date(2024, 2, 3), date(2024, 3, 4)]),
        (["1/31/24 12:05 AM", "2/1/24 1:00 pm"], [datetime(2024, 1, 31, 0, 5), datetime(2024, 2, 1, 13)]),
        (["2024-01-31T10:00:00.5+02:00"], [datetime(2024, 1, 31, 8, 0, 0, 500000, UTC)]),
    ],
)  # fmt: skip
def test_values(files, cells, values):
    assert [value for _, value in files.read(column(*cells))] == values


@pytest.mark.parametrize(
    ("late", "first", "last"), [("1.6", 1, 1.6), ("007", "1", "007"), ("x", "1", "x")]
)
def test_a_type_that_changes_late(files, late, first, last):
    rows = files.read(column(*["1"] * 25_000, late))
    assert (rows[0][1], rows[-1][1], len(rows)) == (first, last, 25_001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (column("7", "1,234"), r"line 3: '1,234'.*sqlrec import 'f.csv' TABLE.*--decimal"),
        ("a;b\nx;1.234\n", r"line 2: '1.234'.*--decimal"),
        (column("1.5", "2,5"), r"line 3: '2,5'.*line 2: '1.5'"),
        (column("01/02/2024"), r"line 2: '01/02/2024'.*--date-order"),
        (column("2024-01-31", "2024-02-30"), r"line 3: '2024-02-30'.*not a date"),
        (column("2024-01-31 10:00Z", "2024-01-31 10:00"), "line 3.*no time zone"),
        (column("1.5", "2.5", "3.5", "about 4"), r"line 5: 'about 4'.*--text 'v'"),
        (column("9007199254740993", "1.2E+15"), "line 2.*would be rounded"),
        (CLEAN + "3,12345\n", "line 4.*has 2 cells"),
        (CLEAN + "3,12345,a,b,1.5\n" + BODY, "line 4.*has 5 cells"),
        (CLEAN + '3,12345,"a,1.5\n' + BODY, "line 4.*quote"),
        (HEADER + "-,-,-,EUR\n" + BODY, "line 2.*units.*--first-row"),
        ("id,name\n1,Москва\n".encode("cp1251"), "1,Ìîñêâà.*--encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        ("\n", "is empty"),
        ("title\nA, B\nC\nD\n", "line 2.*has 2 cells"),
        ("id,t\n1,a\n2,b\n\nA3,c\n4,d\n", "line 5.*header or data"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "bytes",
)
def test_what_is_unclear_is_an_error(files, content, message):
    with pytest.raises(Error, match=message):
        files.read(content)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (column("101 205", "307"), "one number"),
        (column("$1.5", "$2"), "has a unit"),
        (column("1.23457E+15"), "rounded"),
        (column("1", "2", "x"), "line 4: 'x'"),
        ("id,day\n1,45306\n", "number for a date"),
        ("1,2\n3,4\n", "starts with values"),
    ],
)
def test_a_guess_is_told_once(files, content, warning):
    assert files.read(content) == files.rows("FROM 'f.csv'")
    assert [warning in text for text in files.warnings] == [True]


def test_an_odd_last_id_is_no_footer(files):
    assert files.read("id,v\n1,a\n2,b\nA3,\n") == [("1", "a"), ("2", "b"), ("A3", None)]


def test_details_as_wide_as_the_table(files):
    assert files.read("Report,Sales\nBy,Ann\n\nid,v\n1,a\n") == [(1, "a")]


def test_one_column_settles_another(files):
    rows = files.read("a;b;c;d\n1.234;2,5;01/02/2024;13/02/2024\n")
    assert rows == [(1234, 2.5, date(2024, 2, 1), date(2024, 2, 13))]


@pytest.mark.parametrize("cells", [["£5", "£6"], ["São Paulo", "Ação", "Nº 5"], ["25°", "½", "±3"]])
def test_short_cells_in_cp1252(files, cells):
    assert [value for _, value in files.read(column(*cells).encode("cp1252"))] == cells


@pytest.mark.parametrize(
    ("content", "name", "rows"),
    [
        (
            "1|Doe, J|Rome|4\n2|Roe, A|Oslo|5\n",
            "f",
            [(1, "Doe, J", "Rome", 4), (2, "Roe, A", "Oslo", 5)],
        ),
        ("1,a|b|c\n2,d|e|f\n", "f", [(1, "a|b|c"), (2, "d|e|f")]),
        ("user item rating\nu1 i1 5\nu2 i7 4\n", "f", [("u1", "i1", 5), ("u2", "i7", 4)]),
        ("d\tw\t\\N\ne\tv\t\\N\n", "f", [("d", "w", None), ("e", "v", None)]),
        ("u:token\tseen:token_seq\n1\t12 345\n2\t7\n", "f.inter", [(1, "12 345"), (2, "7")]),
        (
            '{"id":1,"x":"a"}\n{"ID":2.5,"X":3}\n',
            "f.jsonl",
            [(1, "a", None, None), (None, None, 2.5, 3)],
        ),
    ],
)
def test_layouts_that_could_be_taken_for_others(files, content, name, rows):
    assert files.read(content, name) == rows
