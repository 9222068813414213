"""CSV, TSV and their kin. DuckDB parses them once, into a table of text."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from statistics import mode

import duckdb

from sqlrec.files.backslashes import escapes_quotes, without_escapes
from sqlrec.files.cells import Cells, Reading, Row, path_literal
from sqlrec.files.dialect import MAX_LINE, Dialect, mend_quotes
from sqlrec.files.footers import LastRow, is_total_sql, judge_last_row
from sqlrec.files.layout import Layout, find_layout, listed, misfit
from sqlrec.files.options import Unclear
from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.spec.values.sql import quote_text

_HEAD_ROWS = 200
_FOOTER_ROWS = 10
_SPARE_CELLS = 4  # A row may have this many empty cells beyond the header's.
_RECBOLE_LIST = re.compile(r":(token|float)_seq$")
_SPARSE_LINE = re.compile(r"[-+]?[\d.]+( +(\w+:)?\w+:[-+.\deE]+)+ *(#.*)?\s*")


def read_delimited(path: Path, text: Path, reading: Reading, stand_ins: dict[str, str]) -> Cells:
    """`stand_ins` maps the placeholders in `text` to what they stand for."""
    options = reading.options
    length = max(options.header_row or 0, options.first_row or 0) + _HEAD_ROWS
    head = list(islice(_lines(text), length))
    if not options.separator and sum(map(bool, map(_SPARSE_LINE.fullmatch, head))) > len(head) / 2:
        raise Error(
            f"{path} has the lines of libsvm or libffm. Read it as SELECT split_part(x, ' ', 1)::"
            f"DOUBLE AS label, x[instr(x, ' '):] AS features FROM read_csv({quote_text(str(path))}, "
            "columns = {x: TEXT}, header = false), and train with COLUMN SPARSE(features)."
        )
    dialect = Dialect.of(head[(options.header_row or 1) - 1 :], options.separator)
    width = mode(line.count(dialect.separator) + 1 for line in head)
    if len(mark := dialect.separator) > 1 or not mark.isascii():
        text = reading.written(line.replace(mark, "\x1f") for line in _lines(text))
        dialect = dialect._replace(separator="\x1f")
        stand_ins = stand_ins | {"\x1f": mark}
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
    path: Path
    text: Path
    dialect: Dialect
    stand_ins: dict[str, str]
    head_length: int
    reading: Reading

    def unescaped(self) -> "_File":
        plain = without_escapes(self.text.read_text("utf-8"), self.dialect.separator)
        return replace(self, text=self.reading.written([plain]))

    def read(self, width: int) -> Cells:
        """Parses the text as it is, or else with its quotes mended."""
        with suppress(Unclear, duckdb.InvalidInputException):
            return self._attempt(is_mended=False)
        mended = mend_quotes(self.path, self.text.read_text("utf-8"), self.dialect.separator, width)
        return replace(self, text=self.reading.written(mended))._attempt(is_mended=True)

    def _attempt(self, is_mended: bool) -> Cells:
        """An attempt that fails leaves no warning."""
        own_reading = replace(self.reading, warnings=[])
        cells = replace(self, reading=own_reading)._parse(is_mended)
        self.reading.warnings += own_reading.warnings
        return cells

    def _parse(self, is_mended: bool) -> Cells:
        path = self.path
        reading = self.reading
        mark = self.dialect.separator
        mark = quote_text(self.stand_ins.get(mark, mark))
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
        # A quote that DuckDB has left in a cell, or that has taken in whole rows
        doubtful = " OR ".join(
            f"starts_with({c}, '\"') OR CASE WHEN contains({c}, chr(10)) THEN len(split({c}, {mark}))"
            f" - 1 = {width - 1} * (len(split({c}, chr(10))) - 1) END"
            for c in cells[:400]
        )
        found = f"size != {width}" if is_mended else f"size != {width} OR {doubtful}"
        if reading.ask(f"SELECT 1 FROM {table} WHERE {found} LIMIT 1"):
            self._raise_first_misfit(layout, is_mended)
            raise Unclear(f"{path} has rows of different lengths.", "--separator")
        source = f"(SELECT {', '.join(cells)} FROM {table})"
        lists = compress(layout.names, map(_RECBOLE_LIST.search, layout.header))
        rows = partial(self._rows, layout)
        is_usual = self.dialect.separator != ";"
        return Cells(path, layout.names, source, rows, frozenset(lists), is_usual)

    def _raise_first_misfit(self, layout: Layout, is_mended: bool) -> None:
        if is_mended:  # The search is slow, and mending may yet make every row fit.
            deque(self._rows(layout, strict=True), maxlen=0)

    def _rows(self, layout: Layout, strict: bool = False) -> Iterator[Row]:
        width = len(layout.names)
        for number, cells in self.dialect.rows(_lines(self.text)):
            if number >= layout.first_line and any(cells) and not layout.is_header(cells):
                if len(cells) >= width and not any(cells[width:]):
                    yield number, cells[:width]
                elif strict and not cells[0].startswith("#"):
                    raise misfit(self.path, number, cells, width)

    def _load(self, head: list[Row], layout: Layout) -> str:
        """`size` is how many cells a row has, without empty ones beyond the header's."""
        width, (mark, quote) = len(layout.names), map(quote_text, self.dialect)
        raw = [f"r{n}" for n in range(max(width, *(len(row) for _, row in head)) + _SPARE_CELLS)]
        values = raw[:width]
        for stand_in, meaning in self.stand_ins.items():
            values = [f"replace({v}, '{stand_in}', {quote_text(meaning)})" for v in values]
        cells = [f"nullif(nullif(trim({v}), ''), '\\N') AS c{n}" for n, v in enumerate(values)]
        size = (
            f"CASE WHEN trim(concat({', '.join(raw[width:])})) != '' THEN {width + 1} WHEN "
            f"{raw[width - 1]} NOTNULL THEN {width} ELSE list_count([{', '.join(raw)}]) END AS size"
        )
        names = [(n, quote_text(name)) for n, name in enumerate(layout.header) if name]
        again = " AND ".join(f"ends_with(c{n}, {name})" for n, name in names if layout.typed)
        query = (
            f"FROM (SELECT {', '.join(cells)}, {size} FROM read_csv({path_literal(self.text)}, "
            f"columns = {{{', '.join(f'{each}: TEXT' for each in raw)}}}, delim = {mark}, "
            f"quote = {quote}, escape = {quote}, skip = {sum(n < layout.first_line for n, _ in head)}"
            ", auto_detect = false, header = false, hive_partitioning = false, compression = none, "
            f"null_padding = true, nullstr = chr(0), max_line_size = {MAX_LINE}, parallel = true)) "
            f"WHERE (coalesce({', '.join(f'c{n}' for n in range(width))}) NOTNULL OR size > {width}) "
            f"AND ({again or 'false'}) IS NOT true"
        )
        with suppress(duckdb.Error):  # Only one thread can pad rows and follow a quote over lines.
            return self.reading.new_table(query)
        return self.reading.new_table(query.replace(", parallel = true)", ", parallel = false)"))

    def _drop_notes(self, table: str, layout: Layout) -> None:
        reading = self.reading
        width = len(layout.names)
        if not reading.options.last_row:
            self._drop_footers(table, layout)
        ((count,),) = reading.ask(f"DELETE FROM {table} WHERE size != {width} AND c0 LIKE '#%'")
        if count:
            reading.warn(f"{self.path}: left out {count_of(count, 'line')} of comments.")

    def _drop_footers(self, table: str, layout: Layout) -> None:
        reading = self.reading
        width = len(layout.names)
        has_subtotals = False
        last = reading.ask(f"SELECT rowid, * FROM {table} ORDER BY 1 DESC LIMIT {_FOOTER_ROWS}")
        for back, (place, *values, size) in enumerate(last, 1):
            if size > width:
                break
            row = [value or "" for value in values[:size]]
            verdict = judge_last_row(row, f"(FROM {table} WHERE rowid < {place})", layout, reading)
            if verdict is LastRow.DATA:
                break
            filled = (n for n, line in enumerate(_lines(self.text), 1) if re.search(r"\w", line))
            line = f"{self.path}, line {deque(filled, back)[0]}"
            if verdict is LastRow.DATA_NAMED_TOTAL:
                reading.warn(
                    f"{line}: kept {listed(row)}, which does not sum up the rows above it. "
                    "--last-row leaves it out."
                )
                break
            has_subtotals |= verdict is LastRow.SUM_OF_SUBTOTALS
            reading.warn(f"{line}: left out the footer {listed(row)}. --last-row keeps it.")
            reading.ask(f"DELETE FROM {table} WHERE rowid = {place}")
        is_subtotal = " OR ".join(is_total_sql(f"c{index}") for index in range(width))
        if has_subtotals and reading.ask(f"SELECT 1 FROM {table} WHERE {is_subtotal} LIMIT 1"):
            raise Unclear(
                f"{self.path} has rows of subtotals among its data, which would count twice.",
                "--last-row N to keep them",
            )


def _lines(text: Path) -> Iterator[str]:
    with text.open(encoding="utf-8", newline="\n") as file:
        yield from file
