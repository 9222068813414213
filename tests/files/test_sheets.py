"""Which sheet of a workbook is read."""

import openpyxl
import pytest

from sqlrec_runtime.errors import Error

TABLE = [["item", "sold"], ["Tea", 2], ["Jam", 5]]


def read(files, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("f.xlsx")
    return files.rows("FROM 'f.xlsx'")


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("Read me", [["Sales"], ["Ask Ann."]]),
        ("README", [["Column", "Meaning"], ["item", "The product"], ["sold", "Units"]]),
        ("Hinweise", [["Export"], [], ["Diese Datei enthält die Verkäufe."]]),
        ("Export", [["Made by:", "Ann"], ["Rows:", 2]]),
    ],
)
def test_the_one_sheet_with_a_table_is_read(files, title, rows):
    for sheets in ({title: rows, "Data": TABLE}, {"Data": TABLE, title: rows}):
        assert read(files, sheets) == [("Tea", 2), ("Jam", 5)]
        assert f"read the sheet Data, and left out the notes in {title}" in files.warnings[-1]


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("April", TABLE),
        ("Users", [["user"], ["Ann"], ["Bo"]]),
        ("Notes", [["user", "day", "note"], [1, "2026-01-31", "Late"], [2, "2026-02-01", "Lost"]]),
    ],
)
def test_two_tables_are_refused(files, title, rows):
    with pytest.raises(Error, match=rf"several sheets: Data, {title}\..*--sheet"):
        read(files, {"Read me": [["Sales"]], "Data": TABLE, title: rows})
