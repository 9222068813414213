"""Formats a result as lines of text for a terminal: as a grid, or as a block for each row."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Protocol

import click
import pyarrow as pa
from rich.cells import cell_len, set_cell_size

from sqlrec.display.cells import display_text, printable, python_rows
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.spec.values.printed import python_values

PREVIEW_ROWS = 40  # How many rows of a result the REPL and a notebook show by default
_MIN_TEXT_WIDTH = 12  # No column of text is cut to fewer terminal cells than this.


class DisplayedResult(Protocol):
    """The part of `sqlrec.Result` that is needed to display one."""

    truncated: bool  # Whether the query had more rows than were fetched
    main_columns: int | None  # If set, columns after this many may be hidden on a narrow screen.

    def arrow(self) -> pa.Table:
        """Returns the fetched rows as an Arrow table."""


def table_lines(
    result: DisplayedResult,
    max_rows: int | None = None,
    width: int | None = None,
    styled: bool = False,
) -> Iterator[str]:
    """Yields the lines of a result's grid. `styled` adds the terminal's bold and dim codes.

    With `width`, long text is cut to fit, and then columns that are not main ones are hidden. If
    the grid is still too wide, or its only row would be cut, the rows are shown by `record_lines`.
    """
    table = result.arrow().slice(0, max_rows)
    names = _headings(table)
    columns = [[display_text(value) for value in python_values(column)] for column in table.columns]
    numeric = [is_numeric(column.type) for column in table.columns]
    widths = [_width([name, *cells]) for name, cells in zip(names, columns, strict=True)]
    if width is not None and len(table):
        while (fitted := _fitted_widths(widths, numeric, names, width)) is None:
            if len(table) == 1 or len(names) <= (result.main_columns or len(names)):
                break
            del names[-1], columns[-1], numeric[-1], widths[-1]
        if fitted is None or (len(table) == 1 and fitted != widths):
            yield from record_lines(result, max_rows, styled)
            return
        widths = fitted
    yield from _grid_lines(names, list(zip(*columns, strict=True)), widths, numeric, styled)
    if not is_single_row(result):
        footer = row_count_text(result, len(table))
        if hidden := table.num_columns - len(names):
            footer += f". \\x or --format csv shows {count_of(hidden, 'more column')}."
        yield _style(footer, styled, dim=True)


def _grid_lines(
    names: Sequence[str],
    rows: Sequence[Sequence[str]],
    widths: Sequence[int],
    numeric: Sequence[bool],
    styled: bool,
) -> Iterator[str]:
    bar = _style("│", styled, dim=True)

    def rule(left: str, middle: str, right: str) -> str:
        return _style(left + middle.join("─" * (w + 2) for w in widths) + right, styled, dim=True)

    def line(cells: Sequence[str], **style: bool) -> str:
        padded = map(_padded, cells, widths, numeric)
        shown = (_style(cell, styled, **style) if style else cell for cell in padded)
        return f"{bar} " + f" {bar} ".join(shown) + f" {bar}"

    yield rule("┌", "┬", "┐")
    yield line(names, bold=True)
    if rows:
        yield rule("├", "┼", "┤")
    for row in rows:
        yield from map(line, zip_longest(*(cell.split("\n") for cell in row), fillvalue=""))
    yield rule("└", "┴", "┘")


def record_lines(
    result: DisplayedResult, max_rows: int | None = None, styled: bool = False
) -> Iterator[str]:
    """Yields each row as a block of names and values, as psql's \\x shows it."""
    table = result.arrow().slice(0, max_rows)
    names = _headings(table)
    width = _width(names)
    bar = _style("│", styled, dim=True)
    for number, row in enumerate(python_rows(table)):
        yield _style(f"─ row {number + 1} ".ljust(width + 12, "─"), styled, dim=True)
        for name, value in zip(names, row, strict=True):
            for label, text in zip_longest([name], display_text(value).split("\n"), fillvalue=""):
                yield f"{_style(_padded(label, width, right=False), styled, bold=True)} {bar} {text}"
    if not is_single_row(result):
        yield _style(row_count_text(result, len(table)), styled, dim=True)


def is_single_row(result: DisplayedResult) -> bool:
    """Whether the result is exactly one row, which needs no row count under it."""
    return len(result.arrow()) == 1 and not result.truncated


def row_count_text(result: DisplayedResult, shown: int) -> str:
    """Returns the footer of a table that shows `shown` of the result's rows."""
    total = len(result.arrow())
    if result.truncated:
        return f"The first {count_of(shown, 'row')}; there are more."
    return f"The first {shown:,} of {total:,} rows" if shown < total else count_of(total, "row")


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _headings(table: pa.Table) -> list[str]:
    return [printable(name).replace("\n", " ") for name in table.column_names]


def _width(cells: list[str]) -> int:
    return max((cell_len(line) for cell in cells for line in cell.split("\n")), default=0)


def _fitted_widths(
    widths: list[int], numeric: list[bool], names: list[str], room: int
) -> list[int] | None:
    """Returns column widths that fit a line of `room` cells, or None if there are none.

    The widest text columns are narrowed first. Numbers and column names are never cut.
    """
    # The limits to try on a text column's width, from the widest down. There is always one.
    caps = range(min(max(widths), room), _MIN_TEXT_WIDTH - 1, -1) or [_MIN_TEXT_WIDTH]
    borders = 3 * len(widths) + 1  # "│ " before each cell, " " after it, and the last "│"
    for cap in caps:
        fitted = [
            width if is_number else min(width, max(cap, cell_len(name)))
            for width, is_number, name in zip(widths, numeric, names, strict=True)
        ]
        if sum(fitted) + borders <= room:
            return fitted
    return None


def _padded(text: str, width: int, right: bool) -> str:
    """Pads or cuts text to `width` terminal cells. `right` aligns it to the right."""
    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…"
    return " " * spare + text if right else text + " " * spare


def _style(text: str, styled: bool, dim: bool | None = None, bold: bool | None = None) -> str:
    return click.style(text, dim=dim, bold=bold) if styled else text
