"""Writes a result to a stream in the format that --format names: table, csv, excel or json.

The format `excel` is CSV in which a cell that a spreadsheet would run as a formula is kept as text.
"""

import os
import re
import shutil
from collections.abc import Iterator
from typing import TextIO

import pyarrow as pa

from sqlrec.display.cells import exact_text, json_text, printable, python_rows
from sqlrec.display.table import record_lines, table_lines
from sqlrec.result import Result
from sqlrec_runtime.spec.events import Listener, Notice

_BATCH_ROWS = 10_000  # How many rows are turned into Python values at a time
# A cell with a quote, a comma or a line break, with a space at an end, or with no text
_NEEDS_QUOTES = re.compile(r'[",\r\n]|^\s|\s$|^$')
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")  # The start of a cell that a spreadsheet would run
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_result(
    result: Result, format_name: str, stream: TextIO, emit: Listener, expanded: bool = False
) -> None:
    pieces: Iterator[str]
    if format_name == "table":
        width = shutil.get_terminal_size().columns if stream.isatty() else None
        styled = supports_colour(stream)
        lines = (
            record_lines(result, max_rows=None, styled=styled)
            if expanded
            else table_lines(result, max_rows=None, width=width, styled=styled)
        )
        pieces = (line + "\n" for line in lines)
    elif format_name == "json":
        pieces = _json(result.arrow())
    else:
        pieces = _Csv(for_excel=format_name == "excel", emit=emit).lines(result.arrow())
    # Files and pipes get the exact text. On a terminal, control characters must be escaped.
    is_data_on_terminal = format_name != "table" and stream.isatty()
    stream.writelines(map(printable, pieces) if is_data_on_terminal else pieces)
    stream.flush()


def supports_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    for batch in table.to_batches(_BATCH_ROWS):
        yield from python_rows(batch)


def _json(table: pa.Table) -> Iterator[str]:
    """Yields the pieces of one JSON array, with an object for each row."""
    keys = [json_text(name) + ": " for name in table.column_names]
    yield "["
    for index, row in enumerate(_rows(table)):
        pairs = ", ".join(key + json_text(value) for key, value in zip(keys, row, strict=True))
        yield f"{', ' if index else ''}{{{pairs}}}"
    yield "]\n"


class _Csv:
    """Writes CSV, in which NULL is an empty cell and the empty string is two quotes."""

    def __init__(self, for_excel: bool, emit: Listener) -> None:
        self._for_excel = for_excel
        self._emit = emit
        self._warned = False

    def lines(self, table: pa.Table) -> Iterator[str]:
        yield ",".join(map(self._cell, table.column_names)) + "\n"
        for row in _rows(table):
            yield ",".join(map(self._cell, row)) + "\n"

    def _cell(self, value: object) -> str:
        if value is None:
            return ""
        if type(value) in (int, float):
            return str(value)
        text = exact_text(value)
        if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            if self._for_excel:
                text = "'" + text
            elif not self._warned:
                self._warned = True
                warning = (
                    f"A spreadsheet would run the cell {text[:40]!r} as a formula. "
                    "With --format excel, such cells stay text."
                )
                self._emit(Notice(warning, warning=True))
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
