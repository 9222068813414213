"""Parses CSV, TSV and similar files into a DuckDB table of text cells.

Python reads the *head*, the file's first rows, to find its dialect and its layout (the header and
the first row of data). DuckDB then parses the whole file once. Comments and footers are deleted
from the table afterwards. A table's *width* is its number of columns.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode

import duckdb

from sqlrec.files.backslashes import escapes_quotes, without_escapes
from sqlrec.files.cells import Cells, Reading, Row, path_literal
from sqlrec.files.dialect import MAX_LINE, UNIT_SEPARATOR, Dialect, mend_quotes
from sqlrec.files.footers import LastRow, is_total_sql, judge_last_row
from sqlrec.files.layout import Layout, find_layout, listed, misfit
from sqlrec.files.options import Unclear
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.values.sql import quote_text

_HEAD_ROWS = 200  # The rows of the head, beyond any --header-row or --first-row
_FOOTER_ROWS = 10  # How many of the last rows may be footers
_QUOTE_CHECK_COLUMNS = 400  # How many columns are searched for stray quotes
_SPARE_CELLS = 4  # A row may have this many empty cells beyond the header's.
_RECBOLE_LIST = re.compile(r":(token|float)_seq$")  # Ends a list column's name in RecBole's files
_SPARSE_LINE = re.compile(r"[-+]?[\d.]+( +(\w+:)?\w+:[-+.\deE]+)+ *(#.*)?\s*")  # libsvm, libffm


def read_delimited(path: Path, text: Path, reading: Reading, stand_ins: dict[str, str]) -> Cells:
    """Parses `text`, a UTF-8 copy of the user's file `path`.

    `stand_ins` maps any placeholder characters in `text` to what they stand for.
    """
    options = reading.options
    length = max(options.header_row or 0, options.first_row or 0) + _HEAD_ROWS
    head = list(islice(_lines(text), length))
    sparse_lines = sum(1 for line in head if _SPARSE_LINE.fullmatch(line))
    if not options.separator and sparse_lines > len(head) / 2:
        raise Error(
            f"{path} has the lines of libsvm or libffm. Read it as SELECT split_part(x, ' ', 1)::"
            f"DOUBLE AS label, x[instr(x, ' '):] AS features FROM read_csv({quote_text(str(path))}, "
            "columns = {x: TEXT}, header = false), and train with COLUMN SPARSE(features)."
        )
    dialect = Dialect.of(head[(options.header_row or 1) - 1 :], options.separator)
    width = mode(line.count(dialect.separator) + 1 for line in head)
    separator = dialect.separator
    if len(separator) > 1 or not separator.isascii():  # DuckDB gets a separator of one byte.
        text = reading.write_file(line.replace(separator, UNIT_SEPARATOR) for line in _lines(text))
        dialect = dialect._replace(separator=UNIT_SEPARATOR)
        stand_ins = stand_ins | {UNIT_SEPARATOR: separator}
    file = _File(path, text, dialect, stand_ins, length, reading)
    if dialect.quote == '"' and escapes_quotes(text, dialect.separator):
        return file.unescaped().read(width)
    try:
        return file.read(width)
    except Error:
        # Without an escaped quote, only rows that do not fit show that a\,b is one cell.
        if dialect.quote == '"' and any(f"\\{dialect.separator}" in line for line in _lines(text)):
            with suppress(Error, duckdb.InvalidInputException):
                return file.unescaped().read(width)
        raise


@dataclass
class _File:
    """A file with its dialect. Each way of repairing the text gives a new one."""

    path: Path  # The user's file, for messages
    text: Path  # The UTF-8 copy that is parsed
    dialect: Dialect
    stand_ins: dict[str, str]
    head_length: int
    reading: Reading

    def unescaped(self) -> "_File":
        plain = without_escapes(self.text.read_text("utf-8"), self.dialect.separator)
        return replace(self, text=self.reading.write_file([plain]))

    def read(self, width: int) -> Cells:
        """Parses the text as it is, or else with its quotes mended."""
        with suppress(Unclear, duckdb.InvalidInputException):
            return self._attempt(is_mended=False)
        mended = mend_quotes(self.path, self.text.read_text("utf-8"), self.dialect.separator, width)
        return replace(self, text=self.reading.write_file(mended))._attempt(is_mended=True)

    def _attempt(self, is_mended: bool) -> Cells:
        """Parses the text, and keeps the warnings only if that succeeds."""
        trial = replace(self.reading, warnings=[])
        cells = replace(self, reading=trial)._parse(is_mended)
        self.reading.warnings += trial.warnings
        return cells

    def _parse(self, is_mended: bool) -> Cells:
        path = self.path
        reading = self.reading
        separator = self.dialect.separator
        separator = self.stand_ins.get(separator, separator)
        head = list(islice(self.dialect.rows(_lines(self.text)), self.head_length))
        layout = find_layout(path, head, reading)
        width = len(layout.names)
        cells = [f"c{index}" for index in range(width)]
        try:
            table = self._load(head, layout)
        except duckdb.InvalidInputException:
            self._raise_first_misfit(layout, is_mended)
            raise
        self._drop_notes(table, layout)
        is_misfit = f"size != {width}"
        if not is_mended:
            checked = cells[:_QUOTE_CHECK_COLUMNS]
            doubts = [_has_stray_quote(cell, separator, width) for cell in checked]
            is_misfit = " OR ".join([is_misfit, *doubts])
        if reading.run(f"SELECT 1 FROM {table} WHERE {is_misfit} LIMIT 1"):
            self._raise_first_misfit(layout, is_mended)
            raise Unclear(f"{path} has rows of different lengths.", "--separator")
        source = f"(SELECT {', '.join(cells)} FROM {table})"
        # These columns hold lists, so they count as settled and stay text.
        lists = frozenset(
            name
            for name, heading in zip(layout.names, layout.header, strict=False)
            if _RECBOLE_LIST.search(heading)
        )
        rows = partial(self._rows, layout)
        # Files with semicolons come from locales that write a decimal comma.
        point_is_usual = self.dialect.separator != ";"
        return Cells(path, layout.names, source, rows, lists, point_is_usual)

    def _raise_first_misfit(self, layout: Layout, is_mended: bool) -> None:
        """Raises an error that names the first row of another width, once quotes have been mended."""
        if is_mended:  # The search is slow, and mending may yet make every row fit.
            for _ in self._rows(layout, strict=True):
                pass

    def _rows(self, layout: Layout, strict: bool = False) -> Iterator[Row]:
        """Yields the rows of data, parsed in Python. With `strict`, a row of another width raises."""
        width = len(layout.names)
        for number, cells in self.dialect.rows(_lines(self.text)):
            if number >= layout.first_line and any(cells) and not layout.is_header(cells):
                if len(cells) >= width and not any(cells[width:]):
                    yield number, cells[:width]
                elif strict and not cells[0].startswith("#"):
                    raise misfit(self.path, number, cells, width)

    def _load(self, head: list[Row], layout: Layout) -> str:
        """Parses the file into a new table, and returns its name.

        The table has the cells c0, c1, … and `size`: how many cells the row has, not counting empty
        ones beyond the header's. Blank rows and repeated headers are left out.
        """
        width = len(layout.names)
        separator = quote_text(self.dialect.separator)
        quote = quote_text(self.dialect.quote)
        raw_width = max(width, *(len(row) for _, row in head)) + _SPARE_CELLS
        raw = [f"r{index}" for index in range(raw_width)]
        values = raw[:width]
        for stand_in, meaning in self.stand_ins.items():
            values = [f"replace({value}, '{stand_in}', {quote_text(meaning)})" for value in values]
        cells = [
            f"nullif(nullif(trim({value}), ''), '\\N') AS c{index}"
            for index, value in enumerate(values)
        ]
        size = (
            f"CASE WHEN trim(concat({', '.join(raw[width:])})) != '' THEN {width + 1} WHEN "
            f"{raw[width - 1]} NOTNULL THEN {width} ELSE list_count([{', '.join(raw)}]) END AS size"
        )
        raw_columns = ", ".join(f"{name}: TEXT" for name in raw)
        skipped_rows = sum(number < layout.first_line for number, _ in head)
        first_filled_cell = f"coalesce({', '.join(f'c{index}' for index in range(width))})"
        query = (
            f"FROM (SELECT {', '.join(cells)}, {size} FROM read_csv({path_literal(self.text)}, "
            f"columns = {{{raw_columns}}}, delim = {separator}, "
            f"quote = {quote}, escape = {quote}, skip = {skipped_rows}, "
            "auto_detect = false, header = false, hive_partitioning = false, compression = none, "
            f"null_padding = true, nullstr = chr(0), max_line_size = {MAX_LINE}, parallel = true)) "
            f"WHERE ({first_filled_cell} NOTNULL OR size > {width}) "
            f"AND ({_repeats_header(layout)}) IS NOT true"
        )
        with suppress(duckdb.Error):  # Only one thread can pad rows and follow a quote over lines.
            return self.reading.new_table(query)
        return self.reading.new_table(query.replace(", parallel = true)", ", parallel = false)"))

    def _drop_notes(self, table: str, layout: Layout) -> None:
        """Deletes footers, and lines that start with # and do not have the table's width."""
        reading = self.reading
        width = len(layout.names)
        if not reading.options.last_row:
            self._drop_footers(table, layout)
        ((count,),) = reading.run(f"DELETE FROM {table} WHERE size != {width} AND c0 LIKE '#%'")
        if count:
            reading.warn(f"{self.path}: left out {count_of(count, 'line')} of comments.")

    def _drop_footers(self, table: str, layout: Layout) -> None:
        """Deletes totals and notes from the end of the table, up to its last row of data."""
        reading = self.reading
        width = len(layout.names)
        has_subtotals = False
        last_rows = reading.run(
            f"SELECT rowid, * FROM {table} ORDER BY 1 DESC LIMIT {_FOOTER_ROWS}"
        )
        for from_end, (rowid, *values, size) in enumerate(last_rows, 1):
            if size > width:
                break
            row = [value or "" for value in values[:size]]
            verdict = judge_last_row(row, f"(FROM {table} WHERE rowid < {rowid})", layout, reading)
            if verdict is LastRow.DATA:
                break
            line = f"{self.path}, line {_number_of_filled_line(self.text, from_end)}"
            if verdict is LastRow.DATA_NAMED_TOTAL:
                reading.warn(
                    f"{line}: kept {listed(row)}, which does not sum up the rows above it. "
                    "--last-row leaves it out."
                )
                break
            has_subtotals |= verdict is LastRow.SUM_OF_SUBTOTALS
            reading.warn(f"{line}: left out the footer {listed(row)}. --last-row keeps it.")
            reading.run(f"DELETE FROM {table} WHERE rowid = {rowid}")
        is_subtotal = " OR ".join(is_total_sql(f"c{index}") for index in range(width))
        if has_subtotals and reading.run(f"SELECT 1 FROM {table} WHERE {is_subtotal} LIMIT 1"):
            raise Unclear(
                f"{self.path} has rows of subtotals among its data, which would count twice.",
                "--last-row N to keep them",
            )


def _has_stray_quote(cell: str, separator: str, width: int) -> str:
    """Returns the SQL condition that a quote was left in a cell, or has taken in whole rows."""
    separators = f"len(split({cell}, {quote_text(separator)})) - 1"
    line_breaks = f"len(split({cell}, chr(10))) - 1"
    holds_rows = f"{separators} = {width - 1} * ({line_breaks})"
    return f"starts_with({cell}, '\"') OR CASE WHEN contains({cell}, chr(10)) THEN {holds_rows} END"


def _repeats_header(layout: Layout) -> str:
    """Returns the SQL condition for a row that repeats the header, as where files were joined."""
    if not layout.typed:  # In a table of text alone, such a row may be data.
        return "false"
    tests = [
        f"ends_with(c{index}, {quote_text(name)})"
        for index, name in enumerate(layout.header)
        if name
    ]
    return " AND ".join(tests) or "false"


def _number_of_filled_line(text: Path, from_end: int) -> int:
    """Returns the number of a line that has a letter or a digit. With `from_end` = 1 it is the last."""
    filled = (number for number, line in enumerate(_lines(text), 1) if re.search(r"\w", line))
    return deque(filled, maxlen=from_end)[0]


def _lines(text: Path) -> Iterator[str]:
    with text.open(encoding="utf-8", newline="\n") as file:
        yield from file
