"""Detects a text file's dialect, which is its separator and its quote, and repairs stray quotes.

The *head* is the file's first lines, and a row's *width* is its number of cells. A cell is a
*value* if it looks like a number, a date or a time: see `kinds.py`.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sqlrec.files.cells import Row
from sqlrec.files.kinds import PADDING, VALUES, kind_of
from sqlrec.files.options import shown
from sqlrec_runtime.errors import Error

# On a tie the earlier separator wins, since a comma may be a decimal mark or a part of a title.
_SEPARATORS = ("\x01", "::", "\t", ";", ",", "|")
_IN_PROSE = ",; "  # The separators that also occur in ordinary text
_HINT = re.compile(r'"?sep=(.)"?\s*')  # Excel's first line that names the separator
_SAMPLE_ROWS = 9  # The number of rows whose values decide between a comma and a bar
UNIT_SEPARATOR = "\x1f"  # Stands in for a separator that a parser cannot take
# The longest line for DuckDB in bytes, and the longest cell for Python in characters
MAX_LINE = 16_000_000
csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'

    @classmethod
    def of(cls, head: list[str], separator: str | None) -> "Dialect":
        """Detects the dialect from a file's first lines. A given `separator` is taken as it is."""
        if not separator:
            hint = _HINT.fullmatch(head[0]) if head else None
            separator = hint[1] if hint else _likeliest_separator(head)
        single_quoted = re.compile("(^|{0})'[^']*'({0}|$)".format(re.escape(separator)))
        is_single = sum(bool(single_quoted.search(line)) for line in head) > len(head) / 2
        return cls(separator, "'" if is_single and '"' not in "".join(head) else '"')

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Parses lines in Python: a file's first ones, or to find a line. DuckDB parses the rest."""
        lines = (
            "" if _HINT.fullmatch(line) else line.replace(self.separator, UNIT_SEPARATOR)
            for line in lines
        )
        reader = csv.reader(
            lines, delimiter=UNIT_SEPARATOR, quotechar=self.quote, skipinitialspace=True
        )
        number = 1
        for cells in reader:
            restored = [cell.replace(UNIT_SEPARATOR, self.separator) for cell in cells]
            yield number, [cell.strip(PADDING) for cell in restored]
            number = reader.line_num + 1


def _likeliest_separator(head: list[str]) -> str:
    """Returns the separator that gives the most rows of one width.

    On a tie between a comma and a bar, the one that gives more values wins. If no separator splits
    the lines, the result is a space or, for a file of one column, a comma.
    """

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = [cells for _, cells in Dialect(separator).rows(head) if any(cells)]
        widths = Counter(map(len, rows))
        agreeing_rows = max((count for width, count in widths.items() if width > 1), default=0)
        if separator == "::" and agreeing_rows <= len(rows) / 2:  # It is only a part of some texts.
            agreeing_rows = 0
        # The boolean lets any other separator win a tie with a comma or a bar.
        if separator not in ",|":
            return agreeing_rows, True, 0
        return agreeing_rows, False, sum(map(_count_values, rows[:_SAMPLE_ROWS]))

    best = max(_SEPARATORS, key=merit)
    agreeing_rows, _, _ = merit(best)
    if agreeing_rows:
        return best
    return " " if _is_split_by_spaces(head) else ","


def _is_split_by_spaces(head: list[str]) -> bool:
    """Whether the lines are rows of values between spaces, and not one column of texts or timestamps."""
    rows = [line.split() for line in head[1:] if line.strip() and kind_of(line.strip()) == "text"]
    widths = {len(line.split()) for line in head}
    # One value in each row is enough if all lines have the same three or more words.
    min_values = 1 if len(widths) == 1 and min(widths) >= 3 else 2
    return len(rows) >= len(head) / 2 and all(_count_values(row) >= min_values for row in rows)


def _count_values(cells: list[str]) -> int:
    return sum(kind_of(cell) in VALUES for cell in cells)


def mend_quotes(path: Path, text: str, separator: str, width: int) -> Iterator[str]:
    """Yields the text in pieces, with its quotes as DuckDB needs them.

    Spaces around a quoted cell are removed. A quote that starts a cell but does not enclose it
    becomes a part of the cell's text, or raises an error if the cell's end is in doubt.
    """
    sep = re.escape(separator)
    quoted_cell = re.compile(rf' *"((?:[^"]++|"")*+)" *?(?={sep}|$)', re.S | re.M)
    # From a quote at the start of a cell to the next separator or line end
    opening_quote = re.compile(rf'(?:^|(?<={sep})) *("[^{sep}\n]*)', re.M)
    position = 0
    while opening := opening_quote.search(text, position):
        yield text[position : opening.start()]
        quoted = quoted_cell.match(text, opening.start())
        if quoted and not _takes_in_rows(quoted[1], separator, width):
            cell = quoted[1].replace('""', '"')
            position = quoted.end()
        elif opening[1].count('"') > 1 or separator not in _IN_PROSE:
            cell = opening[1]
            position = opening.end()
        else:
            line = text.count("\n", 0, opening.start()) + 1
            fault = "takes in whole rows" if quoted else "does not close at the end of a cell"
            other_fix = " If the cell is meant so, use read_csv(…)." if quoted else ""
            raise Error(
                f"{path}, line {line}: the quote that opens {shown(opening[1])} {fault}. "
                f'Close it, and write a quote inside a cell as "".{other_fix}'
            )
        yield '"' + cell.replace('"', '""') + '"'
    yield text[position:]


def _takes_in_rows(cell: str, separator: str, width: int) -> bool:
    """Whether what looks like one quoted cell is really several rows between two stray quotes."""
    lines = cell.split("\n")
    separators_of_rows = (len(lines) - 1) * (width - 1)
    if separators_of_rows <= 0 or cell.count(separator) != separators_of_rows:
        return False
    if separator not in _IN_PROSE:
        return True
    # An address may have that many commas too, but it has a space after them.
    if separator != " " and cell.count(separator + " ") == cell.count(separator):
        return False
    starts_with_value = kind_of(lines[1].partition(separator)[0]) in VALUES
    # Four or more such lines are no coincidence. Fewer must also start as a row of data would.
    return len(lines) > 3 or (starts_with_value and width > 2)
