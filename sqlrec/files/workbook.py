"""Reads Excel workbooks: chooses the sheet, and writes its cells as CSV for `delimited.py` to parse."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import openpyxl
from openpyxl.cell import Cell
from openpyxl.worksheet.worksheet import Worksheet

from sqlrec.files.cells import Cells, Reading
from sqlrec.files.delimited import read_delimited
from sqlrec.files.kinds import PADDING, VALUES, kind_of
from sqlrec.files.options import Unclear
from sqlrec_runtime.errors import Error, listing, suggest

# The title of a sheet that probably holds notes
_NOTES_TITLE = re.compile(
    r"\W*(read[ _-]?me|about|notes?|info(rmation)?|instructions?|help|cover|contents|legend|"
    r"licen[sc]e|metadata|description|(data[ _-]?)?dictionary)\W*",
    re.IGNORECASE,
)
_NOTES_ROWS = 100  # A longer sheet is data, whatever its title.
_SENTENCE_WORDS = 4  # A cell with this many words or more counts as a sentence.
_LINE_BREAK = "\x1e"  # Stands in for a line break inside a cell


def read_workbook(path: Path, reading: Reading) -> Cells:
    options = reading.options
    options.refuse("a workbook", "separator", "encoding")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and drawings.
            ragged = _as_text(list(_sheet_rows(path, reading)))
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise Error(f"{path} is not a readable workbook ({error}). Save it as .xlsx.") from None
    text = reading.write_file(_csv_lines(ragged))
    reading = replace(reading, options=replace(options, separator=","))
    return read_delimited(path, text, reading, {_LINE_BREAK: "\n"})


def _csv_lines(rows: list[list[str]]) -> Iterator[str]:
    """Yields one line for each row, padded to one width, and without the empty columns on the left."""
    filled = (index for cells in rows for index, cell in enumerate(cells) if cell)
    margin = min(filled, default=0)
    width = max(map(len, rows), default=0)
    for cells in rows:
        padded = (cells + [""] * width)[margin:width]
        line = ",".join('"' + cell.replace('"', '""') + '"' for cell in padded)
        # With a stand-in for line breaks, a line's number stays that of its row.
        yield re.sub(r"\r?\n|\r", _LINE_BREAK, line) + "\n"


def _sheet_rows(path: Path, reading: Reading) -> Iterator[list[str | float]]:
    """Yields the chosen sheet's rows. The book is opened twice, to find formulas without a result."""
    with (
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as values,
        closing(openpyxl.load_workbook(file, read_only=True)) as formulas,
    ):
        for sheet in (*values.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()  # Some programs record a wrong size.
        name = _choose_sheet(path, values, reading)
        for value_row, formula_row in zip(values[name], formulas[name], strict=True):
            for cell, written in zip(value_row, formula_row, strict=True):
                # The type f is a formula. Without a saved result, its cell reads as an empty number
                # (n).
                if written.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise Error(
                        f"{path}, cell {written.coordinate}: the formula {written.value} has no "
                        "saved result. Open the workbook in a spreadsheet, and save it."
                    )
            yield [_value(cell) for cell in value_row]


def _choose_sheet(path: Path, book: openpyxl.Workbook, reading: Reading) -> str:
    """Returns the sheet that --sheet names, or else the only visible one that holds a table."""
    names = [sheet.title for sheet in book.worksheets]
    name = reading.options.sheet
    if name is not None:
        if name not in names:
            raise Error(f"{path} has no sheet {name}.{suggest(name, names)}")
        return name
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    first_rows = {sheet.title: _first_rows(sheet) for sheet in visible}
    filled = {title: rows for title, rows in first_rows.items() if rows}
    if len(filled) <= 1:
        return next(iter(filled), names[0])
    tables = [title for title, rows in filled.items() if _holds_a_table(title, rows)]
    if len(tables) != 1:
        raise Unclear(f"{path} has several sheets: {listing(tables or filled)}.", "--sheet NAME")
    notes = listing(title for title in filled if title not in tables)
    reading.warn(
        f"{path}: read the sheet {tables[0]}, and left out the notes in {notes}. "
        "--sheet names another."
    )
    return tables[0]


def _first_rows(sheet: Worksheet) -> list[list[str]]:
    """Returns the filled cells of the first rows that have any."""
    rows = ([str(value) for value in row if value is not None] for row in sheet.values)
    return list(islice(filter(None, rows), _NOTES_ROWS + 1))


def _holds_a_table(title: str, rows: list[list[str]]) -> bool:
    """Whether a sheet holds data, and not notes about it. `rows` are its `_first_rows`."""
    if len(rows) > _NOTES_ROWS:
        return True
    wide_rows = [row for row in rows if len(row) > 1]
    if _NOTES_TITLE.fullmatch(title):
        # Notes may list the columns or the export's details, but few of their rows have figures.
        with_values = sum(any(kind_of(cell) in VALUES for cell in row) for row in wide_rows)
        return with_values > len(rows) / 2 and any(len(row) > 2 for row in rows)
    if len(wide_rows) > 1:
        return not all(row[0].endswith(":") for row in wide_rows)
    # A single column is a list of ids or names, unless it has sentences.
    return sum(len(row[0].split()) >= _SENTENCE_WORDS for row in rows) < len(rows) / 2


def _value(cell: Cell) -> str | float:
    """Returns a cell's text, or its number if that is a float which cannot be written as an integer."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    # A spreadsheet keeps 15 digits, so a longer number stays a float.
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if isinstance(value, float):
        return value
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # Shown with leading zeros
        return str(value).zfill(len(cell.number_format))
    return str(value).strip(PADDING)


def _as_text(rows: list[list[str | float]]) -> list[list[str]]:
    """Turns the floats among the cells into text, so that they cannot be taken for thousands."""
    texts = {cell for row in rows for cell in row if isinstance(cell, str) and "," in cell}
    has_decimal_commas = any(kind_of(text) == "comma" for text in texts)

    def text_of(cell: str | float) -> str:
        if isinstance(cell, float) and has_decimal_commas:
            # A fourth decimal keeps 1.234 from looking like thousands.
            return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell))
        return str(cell)

    return [[text_of(cell) for cell in row] for row in rows]
