"""Formats results as HTML for notebooks. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from sqlrec.display.cells import display_text, printable, python_rows
from sqlrec.display.table import (
    PREVIEW_ROWS,
    DisplayedResult,
    is_numeric,
    is_single_row,
    row_count_text,
)

_LONGEST_CELL = 2000  # A cell's text is cut after this many characters.


def result_html(result: DisplayedResult, chart: str) -> str:
    """Returns a result's first rows as a table, followed by the row count and the SVG `chart`."""
    table = result.arrow().slice(0, PREVIEW_ROWS)
    rows = ([*map(_cell_text, row)] for row in python_rows(table))
    html = table_html(
        table.column_names, rows, [is_numeric(column.type) for column in table.columns]
    )
    if not is_single_row(result):
        html += remark(row_count_text(result, len(table)))
    return block(html + chart)


def table_html(names: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]) -> str:
    """Returns a table of text cells. `numeric` says which columns are aligned to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        styles = ("right" if is_number else "left;white-space:pre-wrap" for is_number in numeric)
        parts = (
            f'<{tag} style="text-align:{style}">{escape(cell)}</{tag}>'
            for cell, style in zip(cells, styles, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head = line("th", [*map(printable, names)])
    body = "".join(line("td", row) for row in rows)
    return f'<table style="margin:4px 0"><thead>{head}</thead><tbody>{body}</tbody></table>'


def remark(text: str, warning: bool = False) -> str:
    """Returns a line of text that is dimmed or, for a warning, marked with a colored bar."""
    style = "border-left:3px solid #e6a100;padding-left:6px" if warning else "opacity:0.7"
    return f'<div style="{style};white-space:pre-wrap">{escape(printable(text))}</div>'


def block(html: str) -> str:
    """Wraps HTML in a block that scrolls sideways.

    The block's classes keep MathJax from taking text between dollar signs for a formula.
    """
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">{html}</div>'


def _cell_text(value: object) -> str:
    text = display_text(value)
    return text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"
