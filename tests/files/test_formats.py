"""JSON, workbooks, Parquet and patterns."""

from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest

from sqlrec_runtime.errors import Error


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines(files, encoding):
    text = (
        '{"id": 123456789012345678901234567890, "code": "007", "x": 1, "day": "2024-01-31", "l": [1]}\n'
        '\n{"id": 2, "code": 8, "x": 1.234, "l": []}\n'
    )
    assert files.read(text.encode(encoding), "f.jsonl") == [
        ("123456789012345678901234567890", "007", 1, date(2024, 1, 31), [1]),
        ("2", "8", 1.234, None, []),
    ]


@pytest.mark.parametrize(
    ("text", "record"),
    [
        ('{"a": 1}\n{"a": \n{"a": 3}\n', 2),
        ('# export\n{"a": 1}\n', 1),
        ('{"a": 1}\n{"a": 2}\n{"a": 3, "b', 3),
        ('[{"a": 1},\n{"a": 2}, {a: 3}]', 3),
    ],
)
def test_broken_json_names_its_record(files, text, record):
    with pytest.raises(Error, match=rf"f\.jsonl, record {record}, is not JSON"):
        files.read(text, "f.jsonl")


def test_a_workbook(files):
    book = openpyxl.Workbook()
    for row in (
        ["Sales"],
        [],
        ["id", "zip", "day", "price"],
        ["9007199254740993", 501, datetime(2024, 1, 31), 1.234],
        [2, 90210, datetime(2024, 2, 1)],
    ):
        book.active.append(row)
    book.active["B4"].number_format = "00000"
    book.save("f.xlsx")
    assert files.rows("FROM 'f.xlsx'") == [
        (9007199254740993, "00501", date(2024, 1, 31), 1.234),
        (2, "90210", date(2024, 2, 1), None),
    ]
    book.active["D5"] = "=D4*2"
    book.save("f.xlsx")
    with pytest.raises(Error, match=r"D5.*no saved result"):
        files.rows("FROM 'f.xlsx'")
    book.create_sheet("Other").append(["a"])
    book.save("f.xlsx")
    with pytest.raises(Error, match=r"Sheet, Other.*--sheet"):
        files.rows("FROM 'f.xlsx'")
    with pytest.raises(Error, match="not a readable workbook"):
        files.read("a,b\n", "f.xlsx")


def test_a_pattern_is_typed_as_one_table(files):
    for day, text in (("2024-01-01", "id,x\n7,1\n"), ("2024-01-02", "x;id\n1,5;007\n")):
        Path(f"day={day}").mkdir()
        Path(f"day={day}/f.csv").write_text(text)
    assert files.rows("FROM '*/f.csv'") == [
        ("7", 1, date(2024, 1, 1)),
        ("007", 1.5, date(2024, 1, 2)),
    ]
    Path("day=2024-01-02/f.csv").write_text("id,y\n1,2\n")
    with pytest.raises(Error, match="differ in the columns x, y"):
        files.rows("FROM '*/f.csv'")


def test_parquet_files_are_not_cast_to_the_first(files):
    files.database.execute(
        "COPY (SELECT 1 x) TO 'a.parquet'; COPY (SELECT 1.6::DOUBLE x) TO 'b.parquet'"
    )
    assert files.rows("FROM '*.parquet'") == [(1,), (1.6,)]
