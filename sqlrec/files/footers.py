"""Tells a *footer*, a row of totals or a note below a table, from the table's last row of data.

A row's *label* is its first filled cell, and its *figures* are the cells that hold numbers. A label
such as Total is not enough, since a product may have that name. So the figures are also compared
with the columns above them. Those rows are SQL with the text columns c0, c1 and so on.
"""

import math
import re
from collections.abc import Iterator
from enum import Enum, auto

from sqlrec.files.cells import Reading
from sqlrec.files.kinds import NUMBERS, VALUES, kind_of
from sqlrec.files.layout import Layout
from sqlrec.files.numbers import plain_number
from sqlrec_runtime.spec.values.sql import quote_text

# A word for a total, in several languages
_TOTAL = r"(?i)((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|suma|合计|总计|合計|итого):?"
_UNITS = "$€£¥%"  # These may stand beside a figure.
_MANY_TERMS = 3  # A cell seldom equals the sum of this many others by chance.
_MAX_ROUNDING = 0.05  # The share by which a sum may differ from that of its rounded terms


class LastRow(Enum):
    DATA = auto()
    DATA_NAMED_TOTAL = auto()  # Labelled as a total, but its figures do not sum up the rows above
    FOOTER = auto()
    SUM_OF_SUBTOTALS = auto()  # A footer that adds up only without the other totals above it


def judge_last_row(cells: list[str], above: str, layout: Layout, reading: Reading) -> LastRow:
    """Decides whether a row at a table's end is data or a footer. `above` is SQL for the rows above."""
    label, *later_cells = (cell for cell in cells if cell)
    label_index = cells.index(label)
    is_short = len(cells) < len(layout.names)
    is_out_of_place = label_index in layout.typed or is_short
    if not re.fullmatch(_TOTAL, label):
        is_note = is_out_of_place and not later_cells and _is_note(label, is_short)
        return LastRow.FOOTER if is_note and len(layout.names) > 1 else LastRow.DATA
    if is_short or _adds_up(cells, above, reading):
        return LastRow.FOOTER
    without_totals = f"(FROM {above} WHERE {is_total_sql(f'c{label_index}')} IS NOT true)"
    if _adds_up(cells, without_totals, reading):
        return LastRow.SUM_OF_SUBTOTALS
    if is_out_of_place and not all(cells):
        return LastRow.FOOTER
    if later_cells and all(map(_is_figure, later_cells)) and _holds_means(cells, above, reading):
        # A name that other rows have too is a product's.
        recurs = reading.run(
            f"SELECT 1 FROM {above} WHERE c{label_index} = {quote_text(label)} LIMIT 1"
        )
        if not recurs:
            return LastRow.FOOTER
    return LastRow.DATA_NAMED_TOTAL if any(map(_is_figure, later_cells)) else LastRow.DATA


def is_total_sql(cell: str) -> str:
    """Returns the SQL condition that a cell is a word for a total."""
    return f"regexp_full_match({cell}, {quote_text(_TOTAL)})"


def _is_note(text: str, is_short: bool) -> bool:
    if kind_of(text) in VALUES | {"missing"}:
        return False
    # One word is more likely an odd id: in a whole row, or with a digit in a row that was cut off.
    return " " in text or (is_short and not re.search(r"\d", text))


def _is_figure(cell: str) -> bool:
    return kind_of(cell.strip(_UNITS + " ")) in NUMBERS


def _adds_up(cells: list[str], above: str, reading: Reading) -> bool:
    """Whether the row sums up the rows above it.

    One figure must be its column's sum. If that sum could be a coincidence, each other figure must
    fit its own column too.
    """
    return any(
        _Fit.LONG_SUM in fits or (_Fit.SUM in fits and _Fit.NONE not in fits)
        for fits in _fits(cells, above, reading)
    )


def _holds_means(cells: list[str], above: str, reading: Reading) -> bool:
    return any(fits == {_Fit.MEAN} for fits in _fits(cells, above, reading))


class _Fit(Enum):
    """How a figure relates to the column above it."""

    LONG_SUM = auto()  # The sum of at least _MANY_TERMS terms, which rules out chance
    SUM = auto()
    MEAN = auto()  # A fraction near the column's mean, as a weighted mean is too
    SUMMARY = auto()  # It could be a ratio, or a count of rows or of distinct things.
    NONE = auto()


def _fits(cells: list[str], above: str, reading: Reading) -> Iterator[set[_Fit]]:
    """Yields the fits of the row's figures twice: read with a decimal point, then with a comma."""
    figures = {f"c{index}": cell for index, cell in enumerate(cells) if _is_figure(cell)}
    for mark in ("point", "comma"):
        yield {_fit_of(cell, column, mark, above, reading) for column, cell in figures.items()}


def _fit_of(cell: str, column: str, mark: str, above: str, reading: Reading) -> _Fit:
    """Compares the figure `cell` with the numbers of `column` in the rows above it."""

    def plain(text: str) -> str:
        return plain_number(f"trim({text}, {quote_text(_UNITS + ' ')})", mark)

    written = plain(quote_text(cell))
    numbers = f"SELECT TRY_CAST({plain(column)} AS DOUBLE) AS x FROM {above}"
    # Huge numbers are left out, since their squares would overflow in the standard deviation.
    ((figure, decimals, total, terms, count, lowest, highest, spread),) = reading.run(
        f"SELECT TRY_CAST({written} AS DOUBLE), length(split_part({written}, '.', 2)), sum(x), "
        f"count(*) FILTER (x != 0), count(x), min(x), max(x), stddev_samp(x) "
        f"FROM ({numbers}) WHERE abs(x) < 1e150"
    )
    if figure is None or total is None:
        return _Fit.NONE
    # The terms may have been rounded after they were added, and then their errors add up.
    half_last_digit = 0.5 * 10.0**-decimals
    slack = max(
        half_last_digit, min(half_last_digit * (1 + math.sqrt(terms)), _MAX_ROUNDING * abs(total))
    )
    is_lone_flag = count > 1 and terms == 1 and total == 1  # Any next row may hold a 1 too.
    if terms and not is_lone_flag and math.isclose(figure, total, rel_tol=1e-9, abs_tol=slack):
        is_sure = terms >= _MANY_TERMS and figure > highest
        return _Fit.LONG_SUM if is_sure else _Fit.SUM
    is_fraction = decimals or cell.endswith("%")
    if is_fraction and lowest < figure < highest and abs(figure - total / count) <= spread:
        return _Fit.MEAN
    is_within = lowest <= figure <= max(highest, total)
    return _Fit.SUMMARY if is_within or figure == count else _Fit.NONE
