"""Finds a file's layout: its header, if it has one, below any title rows, and the first row of data.

It looks only at the *head*, the file's first rows. A row is a pair of its line number and its cells.
A cell is a *value* if it looks like a number, a date or a time (see `kinds.py`), and a column is
*typed* if its first cells are more often values than text.
"""

import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from sqlrec.files.cells import Reading, Row
from sqlrec.files.kinds import VALUES, kind_of
from sqlrec.files.options import Empty, Unclear, shown
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.values.sql import distinct_names

_TITLE_ROWS = 30  # The header is looked for among this many rows.
_SAMPLE_ROWS = 20  # This many rows show whether a column is typed.
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")  # Ends each name in RecBole's files
_ID = re.compile(r"(?=(.*\d){3})[A-Z\d-]{8,}|(?=.*\d)[a-f\d-]{8,}")  # A product code, or a hash
_HEADER_FLAGS = "--header-row N (0 for none), and --first-row N if the data starts further down"


class Layout(NamedTuple):
    names: list[str]  # The columns' final names
    header: list[str]  # The header's cells as written, or empty if there is none
    first_line: int  # The number of the line on which the data starts
    typed: list[int]  # The indexes of the columns that start with numbers or dates

    def is_header(self, cells: list[str]) -> bool:
        """Whether a row repeats the header, as where files were joined end to end."""
        return bool(self.typed) and cells[: len(self.names)] == self.header


def find_layout(path: Path, head: list[Row], reading: Reading) -> Layout:
    """Finds the layout, or takes it from --header-row and --first-row. Raises Empty without a row."""
    rows = [(number, cells) for number, cells in head if any(cells)]
    options = reading.options
    if not rows:
        raise Empty
    if options.header_row is None:
        header = _find_header(path, rows, reading)
    else:
        header = next((row for row in rows if row[0] == options.header_row), None)
        if options.header_row and not header:
            raise Error(f"{path} has no names on line {options.header_row}. Check --header-row.")
    header_line, header_cells = header or (0, [])
    first_line = options.first_row or header_line + 1
    if header and first_line <= header_line:
        raise Error(f"--first-row must be below the header of {path}, on line {header_line}.")
    body = [(number, cells) for number, cells in rows if number >= first_line]
    headings = _trimmed(header_cells)
    if header:
        # A last column may have values but no name.
        filled_widths = [min(len(_trimmed(cells)), len(header_cells)) for _, cells in body]
        width = max([len(headings), *filled_widths])
    else:
        width = _usual_length(body or rows)
    headings += [""] * (width - len(headings))
    return Layout(_names(headings), headings if header else [], first_line, _typed(body, width))


def _names(headings: list[str]) -> list[str]:
    """Returns tidy and distinct names for the header's cells. An empty cell gets one such as column2."""
    if all(map(_RECBOLE_TYPE.search, headings)):
        headings = [_RECBOLE_TYPE.sub("", heading) for heading in headings]
    digits = len(str(len(headings) - 1))
    tidy = (unicodedata.normalize("NFC", " ".join(heading.split())) for heading in headings)
    return distinct_names([name or f"column{index:0{digits}}" for index, name in enumerate(tidy)])


def _find_header(path: Path, rows: list[Row], reading: Reading) -> Row | None:
    """Returns the row that names the columns, or None if the file starts with data."""
    length = _usual_length(rows)
    width = max(len(_trimmed(cells)) for _, cells in rows if len(cells) == length)
    start = _table_start(path, rows, width)
    number, cells = rows[start]
    below = rows[start + 1 :]
    # \N is how Hive and MySQL write NULL, which no header has.
    if "\\N" in cells or _looks_like_data(cells, below, width):
        if start:
            title_line, title_cells = rows[start - 1]
            raise Unclear(
                f"{path}, line {title_line}: {listed(title_cells)} does not name "
                f"the {width} columns below it.",
                f"--separator, or {_HEADER_FLAGS}",
            )
        reading.warn(
            f"{path} starts with values, {listed(cells)}, not names. --header-row 1 overrules."
        )
        return None
    if len(below) > 1 and not reading.options.first_row and below[0][1] != cells:
        _refuse_second_header(path, below, width)
    if start:
        reading.warn(
            f"{path}: took line {number} for the header, and left out "
            f"{count_of(start, 'title row')} from {listed(rows[0][1])} on. "
            "--header-row names another."
        )
    return rows[start]


def _table_start(path: Path, rows: list[Row], width: int) -> int:
    """Returns the index of the table's first row. Any rows before it are titles."""

    def is_wide(cells: list[str]) -> bool:
        filled = len(cells) - cells.count("")
        if width == 2 and not cells[0]:  # As in a header that has no name for an index column
            filled += 1
        is_sparse_data = kind_of(cells[0]) in VALUES and filled > 1
        return len(cells) >= width and (filled > width / 2 or is_sparse_data)

    wide = [index for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]) if is_wide(cells)]
    start = wide[0] if wide else 0
    # Details of an export can be as wide as a narrow table, but a blank row sets them apart. So a
    # later row of text is the real header, if a blank row is above it and values are below it.
    for index in wide[1:]:
        number, cells = rows[index]
        follows_blank_row = number != rows[index - 1][0] + 1
        if not follows_blank_row or any(kind_of(cell) != "text" for cell in cells[:width]):
            continue
        if typed := _typed(rows[index + 1 :], width):
            if set(typed) <= set(_typed(rows[start + 1 : index], width)):
                raise Unclear(
                    f"{path}, line {number}: {listed(cells)} may be a header or data.",
                    f"{_HEADER_FLAGS}, or --last-row N",
                )
            return index
    return start


def _refuse_second_header(path: Path, below: list[Row], width: int) -> None:
    """Raises if the first row `below` the header has no values, and has words in a typed column."""
    number, cells = below[0]
    kinds = [kind_of(cell) for cell in cells] + ["missing"] * width
    has_words = any(kinds[index] == "text" for index in _typed(below[1:], width))
    if has_words and not VALUES.intersection(kinds):
        raise Unclear(
            f"{path}, line {number}: {listed(cells)} looks like a second header or a row of units.",
            _HEADER_FLAGS,
        )


def _looks_like_data(cells: list[str], below: list[Row], width: int) -> bool:
    """Whether a row is data like the rows below it, and so no header.

    A row with a value is data unless it has a word above a typed column. A row without values is
    data if each of its texts is an id, or recurs in its column.
    """
    other_rows = [row for _, row in below if row != cells and len(row) >= width]

    def is_id(index: int, cell: str) -> bool:
        stem = re.sub(r"\d+", "0", cell)
        is_numbered = "0" in stem and any(
            re.sub(r"\d+", "0", row[index]) == stem for row in other_rows
        )
        return is_numbered or bool(_ID.fullmatch(cell) and other_rows)

    kinds = [kind_of(cell) for cell in cells[:width]]
    words = {
        index
        for index, kind in enumerate(kinds)
        if kind == "text" and not is_id(index, cells[index])
    }
    if VALUES.intersection(kinds):
        return words.isdisjoint(_typed(below, width))
    recur = all(any(row[index] == cells[index] for row in other_rows) for index in words)
    return recur and "text" in kinds


def _typed(rows: list[Row], width: int) -> list[int]:
    """Returns the indexes of the columns whose first cells are more often values than text."""

    def is_typed(index: int) -> bool:
        kinds = [kind_of(cells[index]) for _, cells in rows[:_SAMPLE_ROWS] if index < len(cells)]
        return sum(kind in VALUES for kind in kinds) > kinds.count("text")

    return list(filter(is_typed, range(width)))


def _usual_length(rows: list[Row]) -> int:
    """Returns the most common number of cells in a row."""
    counts = Counter(len(cells) for _, cells in rows)
    # Lines of one cell are titles and notes, unless they are over 90% of the rows, or over half
    # and include the last.
    ends_with_one_cell = len(rows[-1][1]) == 1
    max_share = 0.5 if ends_with_one_cell else 0.9
    if counts[1] <= len(rows) * max_share:
        del counts[1]
    return max(counts, key=counts.__getitem__)


def misfit(path: Path, number: int, cells: list[str], width: int) -> Unclear:
    """Returns the error for a row that has another number of cells than the table."""
    return Unclear(
        f"{path}, line {number}: {listed(cells)} has {count_of(len(cells), 'cell')}, but the "
        f"table has {width}. A cell that holds the separator needs quotes.",
        "--separator, --header-row N or --last-row N",
    )


def _trimmed(cells: list[str]) -> list[str]:
    """Returns the cells without the empty ones at the end."""
    return cells[: max((index for index, cell in enumerate(cells, 1) if cell), default=0)]


def listed(cells: list[str]) -> str:
    """Returns a row's filled cells as one short text for a message."""
    return shown(", ".join(filter(None, cells)))
