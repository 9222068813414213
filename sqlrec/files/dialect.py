"""What separates and quotes the cells of a text file."""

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

# On a tie the earlier wins, since a comma may be a decimal mark, or a part of a film's title.
_SEPARATORS = ("\x01", "::", "\t", ";", ",", "|")
_IN_PROSE = ",; "
_HINT = re.compile(r'"?sep=(.)"?\s*')
MAX_LINE = 16_000_000
csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'

    @classmethod
    def of(cls, head: list[str], separator: str | None) -> "Dialect":
        hint = _HINT.fullmatch(head[0]) if head else None
        separator = separator or (hint[1] if hint else _likeliest(head))
        quoted = re.compile("(^|{0})'[^']*'({0}|$)".format(re.escape(separator)))
        is_single = sum(bool(quoted.search(line)) for line in head) > len(head) / 2
        return cls(separator, "'" if is_single and '"' not in "".join(head) else '"')

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """For a file's first lines, and to find a line. DuckDB parses the rest."""
        lines = ("" if _HINT.fullmatch(x) else x.replace(self.separator, "\x1f") for x in lines)
        reader = csv.reader(lines, delimiter="\x1f", quotechar=self.quote, skipinitialspace=True)
        number = 1
        for cells in reader:
            yield number, [cell.replace("\x1f", self.separator).strip(PADDING) for cell in cells]
            number = reader.line_num + 1


def _likeliest(head: list[str]) -> str:
    """The separator that gives the most rows of one width. Of a comma and a bar, the most values."""

    def merit(separator: str) -> tuple[int, bool, int]:
        rows = [cells for _, cells in Dialect(separator).rows(head) if any(cells)]
        found = max((n for width, n in Counter(map(len, rows)).items() if width > 1), default=0)
        values = sum(kind_of(cell) in VALUES for cells in rows[:9] for cell in cells)
        is_stray = separator == "::" and found <= len(rows) / 2
        return found * (not is_stray), separator not in ",|", values * (separator in ",|")

    if merit(best := max(_SEPARATORS, key=merit))[0]:
        return best
    rows = [line.split() for line in head[1:] if line.strip() and kind_of(line.strip()) == "text"]
    widths = {len(line.split()) for line in head}
    least = 1 if len(widths) == 1 and min(widths) >= 3 else 2
    are_values = all(sum(kind_of(cell) in VALUES for cell in cells) >= least for cells in rows)
    return " " if len(rows) >= len(head) / 2 and are_values else ","


def mend_quotes(path: Path, text: str, separator: str, width: int) -> Iterator[str]:
    """Quotes as DuckDB wants them, from padding and from quotes that are only text."""
    mark = re.escape(separator)
    quoted = re.compile(rf' *"((?:[^"]++|"")*+)" *?(?={mark}|$)', re.S | re.M)
    opening = re.compile(rf'(?:^|(?<={mark})) *("[^{mark}\n]*)', re.M)
    done = 0
    while found := opening.search(text, done):
        yield text[done : found.start()]
        whole = quoted.match(text, found.start())
        if whole and not _takes_in_rows(whole[1], separator, width):
            cell = whole[1].replace('""', '"')
            done = whole.end()
        elif found[1].count('"') > 1 or separator not in _IN_PROSE:
            cell = found[1]
            done = found.end()
        else:
            line = text.count("\n", 0, found.start()) + 1
            fault = "takes in whole rows" if whole else "does not close at the end of a cell"
            other_fix = " If the cell is meant so, use read_csv(…)." if whole else ""
            raise Error(
                f"{path}, line {line}: the quote that opens {shown(found[1])} {fault}. "
                f'Close it, and write a quote inside a cell as "".{other_fix}'
            )
        yield '"' + cell.replace('"', '""') + '"'
    yield text[done:]


def _takes_in_rows(cell: str, separator: str, width: int) -> bool:
    """Whether a quoted cell is rather the rows between two stray quotes."""
    lines = cell.split("\n")
    if not cell.count(separator) == (len(lines) - 1) * (width - 1) > 0:
        return False
    if separator not in _IN_PROSE:
        return True
    # An address may have that many commas too, but it has a space after them.
    if separator != " " and cell.count(separator + " ") == cell.count(separator):
        return False
    starts_with_value = kind_of(lines[1].partition(separator)[0]) in VALUES
    return len(lines) > 3 or (starts_with_value and width > 2)
