"""From lines of separated text to rows of cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sqlrec.files.kinds import PADDING
from sqlrec.files.options import shown
from sqlrec_runtime.errors import Error

Row = tuple[int, list[str]]  # The number of its first line, and its cells

_SEPARATORS = "\t;,|"  # On a tie the earlier wins, since a comma may be a decimal mark.
_QUOTED = re.compile(r' *"((?:[^"]++|"")*+)" *')
_CLOSES = re.compile(r'(?:[^"]++|"")*+"')


def find_separator(path: Path, head: list[str]) -> str:
    """The one that gives the most rows of one width."""
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):
        return hint[1]

    def agreeing_rows(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(Error):  # The head may end inside a quoted cell.
            for _, cells in split_rows(path, head, separator):
                widths[len(cells)] += any(cells)
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    scores = {separator: agreeing_rows(separator) for separator in _SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def split_rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Python's csv module would either refuse a space after a quote or accept an unclosed one."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if number == 1 and re.fullmatch(r'"?sep=.?"?\s*', line):
            cells = []
        elif '"' in line:
            cells = _quoted_cells(path, number, line, separator, numbered)
        else:
            cells = line.split(separator)
        yield number, [cell.strip(PADDING) for cell in cells]


def _quoted_cells(
    path: Path, number: int, line: str, separator: str, rest: Iterator[tuple[int, str]]
) -> list[str]:
    cells, start = [], 0
    while start <= len(line):
        end = line.find(separator, start)
        end = len(line) if end < 0 else end
        cell = line[start:end]
        if cell.lstrip(" ").startswith('"'):
            if not _QUOTED.match(line, start):
                line += _through_closing_quote(rest)
            quoted = _QUOTED.match(line, start)
            after = quoted.end() - (separator == " " and quoted[0].endswith(" ")) if quoted else 0
            if quoted and line[after : after + 1] in ("", "\n", separator):
                cell, end = quoted[1].replace('""', '"'), after
            elif not quoted or "\n" in quoted[1] or separator in quoted[1]:
                raise Error(
                    f"{path}, line {number}: the quote that opens {shown(cell.strip())} does not "
                    'close at the end of a cell. Close it, and write a quote inside a cell as "".'
                )
        cells.append(cell)
        start = end + 1
    return cells


def _through_closing_quote(rest: Iterator[tuple[int, str]]) -> str:
    lines = []
    for _, line in rest:
        lines.append(line)
        if _CLOSES.match(line):
            break
    return "".join(lines)
