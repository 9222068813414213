"""Excel workbooks."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl

from sqlrec.files.cells import Cells, Reading
from sqlrec.files.delimited import read_delimited
from sqlrec.files.kinds import PADDING
from sqlrec.files.options import Unclear
from sqlrec_runtime.errors import Error, listing, suggest


def read_workbook(path: Path, reading: Reading) -> Cells:
    options = reading.options
    options.refuse("a workbook", "separator", "encoding")
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and drawings.
            ragged = list(_sheet_rows(path, options.sheet))
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise Error(f"{path} is not a readable workbook ({error}). Save it as .xlsx.") from None
    filled = (index for cells in ragged for index, cell in enumerate(cells) if cell)
    margin, width = min(filled, default=0), max((len(cells) for cells in ragged), default=0)
    rows = ((cells + [""] * width)[margin:width] for cells in ragged)
    lines = (",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows)
    # With a stand-in for line breaks, a line's number stays its row's.
    text = reading.written(re.sub(r"\r?\n|\r", "\x1e", line) + "\n" for line in lines)
    reading = replace(reading, options=replace(options, separator=","))
    return read_delimited(path, text, reading, {"\x1e": "\n"})


def _sheet_rows(path: Path, name: str | None) -> Iterator[list[str]]:
    with (
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as values,
        closing(openpyxl.load_workbook(file, read_only=True)) as formulas,
    ):
        for sheet in (*values.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()  # Some programs record a wrong size.
        name = _choose_sheet(path, values, name)
        for pair in zip(values[name], formulas[name], strict=True):
            for cell, written in zip(*pair, strict=True):
                if written.data_type == "f" and cell.value is None and cell.data_type == "n":
                    raise Error(
                        f"{path}, cell {written.coordinate}: the formula {written.value} has no "
                        "saved result. Open the workbook in a spreadsheet, and save it."
                    )
            yield [_text(cell) for cell in pair[0]]


def _choose_sheet(path: Path, book: Any, name: str | None) -> str:
    names = [sheet.title for sheet in book.worksheets]
    if name is not None:
        if name not in names:
            raise Error(f"{path} has no sheet {name}.{suggest(name, names)}")
        return name
    filled = [
        sheet.title
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and any(value is not None for row in sheet.values for value in row)
    ]
    if len(filled) > 1:
        raise Unclear(f"{path} has several sheets: {listing(filled)}.", "--sheet NAME")
    return (filled or names)[0]


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if isinstance(value, float):  # A fourth decimal keeps 1.234 from looking like thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value))
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return str(value).strip(PADDING)
