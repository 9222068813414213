"""Ids keep their spelling, and amounts stay numbers."""

import json
from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest

import sqlrec
from sqlrec.files import reader
from sqlrec.files.names import names_ids
from sqlrec.files.uses import Use, Uses, reading_for, uses_behind
from sqlrec.shell.cli import cli
from sqlrec_runtime.errors import Error


def table(name, cells):
    return f"n|{name}\n" + "".join(f"{n}|{cell}\n" for n, cell in enumerate(cells))


def values(files, name, cells):
    return [value for _, value in files.read(table(name, cells))]


def imported(*arguments, source="i.duckdb"):
    cli.main(["import", "f.csv", "t", "-d", source, *arguments], standalone_mode=False)
    with sqlrec.connect(source) as session:
        return [[*row.values()][1] for row in session.sql("SELECT * FROM t").rows()]


@pytest.mark.parametrize(
    "cells",
    [
        ["10.1", "10.10", "10.100"],
        ["0.1", "0.10", "0.2", "0.20", "1.1"],
        ["1", "1.0", "1.00"],
        ["1e3", "1000"],
        [*["1.5"] * 300, "1.50"],
        ["Yes", "True", "1"],
        ["Yes", "True"],
    ],
    ids=lambda cells: " ".join(cells[-3:]),
)
def test_cells_that_a_type_would_merge_stay_text_under_any_name(files, cells):
    assert values(files, "x", cells) == cells
    assert len(files.warnings) == 1


@pytest.mark.parametrize(
    "cells",
    [
        ["10.10", "10.20"],
        ["0.1", "0.10"],
        ["1.234", "2,5", "1 000"],
        ["yes", "Yes", "no", "No"],
        ["1", "1.0", "2", "3", "4"],
        ["+5", "5"],
        ["1", "2", "NA", "null", "None", "-"],
        ["01/02/2026", "03/04/2026"],
        ["2026-01-31", "2026/01/31"],
        ["1.5", "2.5", "3.5", "A7"],
        ["3,27", "5"],
    ],
    ids=" ".join,
)
def test_a_column_named_like_an_id_is_read_as_written(files, cells):
    assert values(files, "sku", cells) == cells
    assert files.warnings == []


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", ["10.10", "10.50", "3"], [10.1, 10.5, 3]),
        ("ph", ["7", "7.0", "6.5"], [7, 7, 6.5]),
        ("gpa", ["3.5", "3.50", "4"], [3.5, 3.5, 4]),
        ("stars", ["1", "2", "1.0", "2.0"], [1, 2, 1, 2]),
        ("change", ["+1", "1"], [1, 1]),
        ("population", ["250,000", "310,500", "1,000,000"], [250000, 310500, 10**6]),
        ("clicked", ["yes", "no", "true", "false"], [True, False, True, False]),
        ("news", ["69.20", "45.10"], [69.2, 45.1]),
        ("video", ["1,827.89", "12.00"], [1827.89, 12]),
        ("item_ref", ["2.5", "3.5"], [2.5, 3.5]),
        ("member", ["True", "False"], [True, False]),
        ("promo_code", ["yes", "no"], [True, False]),
        ("date_key", ["31/01/2026"], [date(2026, 1, 31)]),
        ("DateId", ["31.01.2026"], [date(2026, 1, 31)]),
        ("session_id", ["2026-01-31 10:00:00"], [datetime(2026, 1, 31, 10)]),
        ("ctr_by_item_id", ["0.120", "0.031"], [0.12, 0.031]),
        ("item", ["1.25", "-2.5"], [1.25, -2.5]),
        ("user_id", ["1.0", "3.0", "4"], [1, 3, 4]),
        ("user_id", ["99999", "1e+05"], [99999, 100000]),
        ("item_id", ["5", "6", "null", "NaN"], [5, 6, None, None]),
        ("x", ["2.5", "2.50", "-1"], [2.5, 2.5, -1]),
        ("x", ["0", "0.0", "2.5"], [0, 0, 2.5]),
        ("x", ["2,5", "2,50", "0,5"], [2.5, 2.5, 0.5]),
        ("x", ["1,234,567", "101,205"], [1234567, 101205]),
        ("x", ["9007199254740992", "9007199254740993", "n/a"], [2**53, 2**53 + 1, None]),
        ("x", ["TRUE", "true", "False"], [True, True, False]),
        ("clicks_per_item", ["1.50", "2.25"], [1.5, 2.25]),
        ("user_id", ["1", "-1", "NA"], [1, -1, None]),
        ("user_id", ["1.0", "", "2.0"], [1, None, 2]),
        ("version", ["2026-01-31"], [date(2026, 1, 31)]),
    ],
)
def test_other_columns_get_their_types(files, name, cells, expected):
    assert values(files, name, cells) == expected


def test_an_id_that_a_spreadsheet_has_rounded_is_refused(files):
    with pytest.raises(Error, match=r"line 3: '1\.23457E\+15'.*rounded.*--text"):
        values(files, "order_id", ["7", "1.23457E+15"])


def test_what_names_say():
    ids = ["sku", "User", "itemID", "userid", "id_cliente", "zip_code", "price_id", "itemIDs"]
    others = ["paid", "x1", "is_new_user", "user_id_mean", "order", "date_key", "version", "2026"]
    assert [name for name in ids + others if names_ids(name)] == ids


def test_thousands_that_all_have_three_digits_are_numbers(files):
    rows = files.read('mileage,area\n"120,000",1.5\n"101,300",2.5\n')
    assert rows == [(120000, 1.5), (101300, 2.5)]


def test_json_says_itself_what_is_a_number(files):
    rows = [
        {"x": 3, "sku": "+5", "code": "10:30", "item_ids": [10**19 + 1, 1.5]},
        {"x": 3.0, "sku": "5", "code": "10:30:00", "item_ids": [10**19 + 2]},
    ]
    assert files.read("\n".join(map(json.dumps, rows)), "f.jsonl") == [
        (3, "+5", "10:30", ["10000000000000000001", "1.5"]),
        (3, "5", "10:30:00", ["10000000000000000002"]),
    ]


def test_a_workbooks_number_among_text_gains_no_digit(files):
    book = openpyxl.Workbook()
    for row in (["sku", "n"], [1.234, 1], ["A7", 2]):
        book.active.append(row)
    book.save("f.xlsx")
    assert files.rows("SELECT sku FROM 'f.xlsx'") == [("1.234",), ("A7",)]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_ids_in_the_names_of_folders(files, ending):
    for skus in (["10.1", "10.10"], ["007", "7"], ["1.0", "2.5"]):
        for sku in skus:
            Path(folder := f"{skus[0]}/sku={sku}").mkdir(parents=True)
            files.database.execute(f"COPY (SELECT 1 AS n) TO '{folder}/f.{ending}'")
        found = files.rows(f"SELECT sku FROM '{skus[0]}/*/f.{ending}' ORDER BY 1")
        assert found == [(sku,) for sku in skus]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("FROM 'f.csv' WHERE x != 'a' ORDER BY x", {"x"}),
        ("SELECT b AS x FROM (SELECT t.A AS b FROM 'f.csv' t)", {"x", "b", "a"}),
        ("SELECT a::TEXT AS x FROM 'f.csv'", {"x", "a"}),
        ("SELECT strftime(x, '%a') AS x FROM 'f.csv'", set()),
        ("FROM 'f.csv' WHERE x > 10", set()),
    ],
)
def test_an_id_is_followed_through_the_query(query, expected):
    with reading_for(lambda: Uses({"x": Use.ID})):
        uses = uses_behind(query)
    assert {name for name in "abx" if uses.of(name.upper())} == expected


def test_a_file_is_read_again_only_if_the_statements_ids_change_a_type(files, monkeypatch):
    assert values(files, "x", ["10.10", "10.20"]) == [10.1, 10.2]
    with reading_for(lambda: Uses({"x": Use.ID})):
        assert files.rows("SELECT x FROM 'f.csv'") == [("10.10",), ("10.20",)]
    monkeypatch.setattr(reader, "read_files", None)
    with reading_for(lambda: Uses({"n": Use.ID})):
        assert files.rows("SELECT x FROM 'f.csv'") == [(10.1,), (10.2,)]


@pytest.mark.parametrize("source", ["i.duckdb", "i.sqlite"])
def test_rows_that_join_a_text_column_keep_their_spelling(source):
    Path("f.csv").write_text(table("x", ["10.1", "10.10"]))
    imported(source=source)
    Path("f.csv").write_text(table("x", ["10.100", "10.20"]))
    assert imported("--append", source=source) == ["10.1", "10.10", "10.100", "10.20"]


def test_a_flag_makes_a_column_numbers():
    Path("f.csv").write_text(table("sku", ["10.1", "10.10"]))
    assert imported("--number", "SKU") == [10.1, 10.1]
    with pytest.raises(Error, match="Both --text and --number"):
        imported("--replace", "--number", "sku", "--text", "sku")
    Path("f.csv").write_text(table("sku", ["10.1", "x"]))
    with pytest.raises(Error, match=r"line 3: 'x'.*not a number"):
        imported("--replace", "--number", "sku")
