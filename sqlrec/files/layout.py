"""Finds the table among a file's rows: below any titles, above any totals."""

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

_TITLE_ROWS = 30
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_ID = re.compile(r"(?=(.*\d){3})[A-Z\d-]{8,}|(?=.*\d)[a-f\d-]{8,}")
_HEADER_FLAGS = "--header-row N (0 for none), and --first-row N if the data starts further down"


class Layout(NamedTuple):
    names: list[str]
    header: list[str]  # As written; empty if there is none
    first_line: int
    typed: list[int]  # The columns that start with numbers or dates

    def is_header(self, cells: list[str]) -> bool:
        """Whether a row repeats the header, as where files were joined end to end."""
        return bool(self.typed) and cells[: len(self.names)] == self.header


def find_layout(path: Path, head: list[Row], reading: Reading) -> Layout:
    rows = [row for row in head if any(row[1])]
    options = reading.options
    if not rows:
        raise Empty
    if options.header_row is None:
        header = _find_header(path, rows, reading)
    else:
        header = next((row for row in rows if row[0] == options.header_row), None)
        if options.header_row and not header:
            raise Error(f"{path} has no names on line {options.header_row}. Check --header-row.")
    first_line = options.first_row or (header[0] + 1 if header else 1)
    if header and first_line <= header[0]:
        raise Error(f"--first-row must be below the header of {path}, on line {header[0]}.")
    body = [row for row in rows if row[0] >= first_line]
    cells = _trimmed(header[1]) if header else []
    width = len(cells) if header else _usual_length(body or rows)
    if header:  # A last column may have values but no name.
        width = max([width, *(min(len(_trimmed(row)), len(header[1])) for _, row in body)])
    cells += [""] * (width - len(cells))
    is_recbole = all(map(_RECBOLE_TYPE.search, cells))
    digits = len(str(width - 1))
    spelled = [_RECBOLE_TYPE.sub("", cell) for cell in cells] if is_recbole else cells
    tidy = (unicodedata.normalize("NFC", " ".join(cell.split())) for cell in spelled)
    names = [name or f"column{index:0{digits}}" for index, name in enumerate(tidy)]
    return Layout(distinct_names(names), cells if header else [], first_line, _typed(body, width))


def _find_header(path: Path, rows: list[Row], reading: Reading) -> Row | None:
    length = _usual_length(rows)
    warn = reading.warn
    width = max(len(_trimmed(cells)) for _, cells in rows if len(cells) == length)

    def is_wide(cells: list[str]) -> bool:
        filled = len(cells) - cells.count("") + (not cells[0] and width == 2)
        is_sparse_data = kind_of(cells[0]) in VALUES and filled > 1
        return len(cells) >= width and (filled > width / 2 or is_sparse_data)

    wide = [index for index, (_, cells) in enumerate(rows[:_TITLE_ROWS]) if is_wide(cells)]
    start = wide[0] if wide else 0
    # Details of an export can be as wide as a narrow table, but a blank row sets them apart.
    for index in wide[1:]:
        number, cells = rows[index]
        if number == rows[index - 1][0] + 1 or any(kind_of(c) != "text" for c in cells[:width]):
            continue
        if typed := _typed(rows[index + 1 :], width):
            if set(typed) <= set(_typed(rows[start + 1 : index], width)):
                raise Unclear(
                    f"{path}, line {number}: {listed(cells)} may be a header or data.",
                    f"{_HEADER_FLAGS}, or --last-row N",
                )
            start = index
            break
    (number, cells) = rows[start]
    below = rows[start + 1 :]
    if "\\N" in cells or _is_like_the_rest(cells, below, width):
        if start:
            raise Unclear(
                f"{path}, line {rows[start - 1][0]}: {listed(rows[start - 1][1])} does not name "
                f"the {width} columns below it.",
                f"--separator, or {_HEADER_FLAGS}",
            )
        warn(f"{path} starts with values, {listed(cells)}, not names. --header-row 1 overrules.")
        return None
    if len(below) > 1 and not reading.options.first_row and below[0][1] != cells:
        second = [kind_of(cell) for cell in below[0][1]] + ["missing"] * width
        words = [index for index in _typed(below[1:], width) if second[index] == "text"]
        if words and not VALUES.intersection(second):
            raise Unclear(
                f"{path}, line {below[0][0]}: {listed(below[0][1])} looks like a second header "
                "or a row of units.",
                _HEADER_FLAGS,
            )
    if start:
        warn(
            f"{path}: took line {number} for the header, and left out "
            f"{count_of(start, 'title row')} from {listed(rows[0][1])} on. "
            "--header-row names another."
        )
    return rows[start]


def _is_like_the_rest(cells: list[str], below: list[Row], width: int) -> bool:
    """Whether a row holds values, ids or words that recur below it, and no name above a number."""
    others = [row for _, row in below if row != cells and len(row) >= width]

    def is_id(index: int, cell: str) -> bool:
        stem = re.sub(r"\d+", "0", cell)
        is_numbered = "0" in stem and any(re.sub(r"\d+", "0", row[index]) == stem for row in others)
        return is_numbered or bool(_ID.fullmatch(cell) and others)

    kinds = [kind_of(cell) for cell in cells[:width]]
    words = {n for n, kind in enumerate(kinds) if kind == "text" and not is_id(n, cells[n])}
    if VALUES.intersection(kinds):
        return words.isdisjoint(_typed(below, width))
    recur = all(any(row[index] == cells[index] for row in others) for index in words)
    return recur and "text" in kinds


def _typed(rows: list[Row], width: int) -> list[int]:
    def is_typed(index: int) -> bool:
        kinds = [kind_of(cells[index]) for _, cells in rows[:20] if index < len(cells)]
        return sum(kind in VALUES for kind in kinds) > kinds.count("text")

    return list(filter(is_typed, range(width)))


def _usual_length(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    # Lines of one cell are titles and notes, unless they make up the file to its end.
    if counts[1] <= len(rows) * (0.5 if len(rows[-1][1]) == 1 else 0.9):
        del counts[1]
    return max(counts, key=counts.__getitem__)


def misfit(path: Path, number: int, cells: list[str], width: int) -> Unclear:
    return Unclear(
        f"{path}, line {number}: {listed(cells)} has {count_of(len(cells), 'cell')}, but the "
        f"table has {width}. A cell that holds the separator needs quotes.",
        "--separator, --header-row N or --last-row N",
    )


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((index for index, cell in enumerate(cells, 1) if cell), default=0)]


def listed(cells: list[str]) -> str:
    return shown(", ".join(filter(None, cells)))
