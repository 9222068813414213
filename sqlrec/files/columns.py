"""Gives each column its type, from every row.

A sample proposes a plain type, and one cheap scan proves it for all columns at once. Only the
columns that fail are looked at closely.
"""

import re
from collections import Counter
from itertools import dropwhile, islice

from sqlrec.files.cells import Cells, Column, Reading
from sqlrec.files.dates import date_sql, possible_orders
from sqlrec.files.kinds import DATES, NUMBERS, VALUES, kind_of, matches
from sqlrec.files.numbers import number_sql, proven_marks
from sqlrec_runtime.errors import Error, count_of, suggest
from sqlrec_runtime.spec.sql import quote_name

_SAMPLE_ROWS = 200
_FAMILIES = {"number": NUMBERS, "date": DATES, "time": {"time"}, "boolean": {"boolean"}}
_PLAIN_FLOAT = r"-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d\d?)?"
_DAY_NAME = re.compile(r"(^|[\W_])(date|day|datum|dt|time|timestamp|at)($|[\W_])", re.I)
_UNNAMED = re.compile(r"column\d+")
_SERIAL_DAY = re.compile(r"[34]\d{4}([.,]\d+)?")


def typed_query(files: list[Cells], source: str, reading: Reading) -> str:
    first = files[0]
    columns = [Column(name, f"c{n}", source, files, reading) for n, name in enumerate(first.names)]
    as_text = {name.lower() for name in reading.options.text}
    for name in reading.options.text:
        if name.lower() not in map(str.lower, first.names):
            raise Error(f"--text: {first.path} has no column {name}.{suggest(name, first.names)}")
    sample = [cells for _, cells in islice(first.rows(), _SAMPLE_ROWS)]
    chosen, proposed = {}, {}
    for index, column in enumerate(columns):
        if all(column.name in file.settled for file in files):
            chosen[column.cell] = column.cell
        elif column.name.lower() in as_text:
            proposed[column.cell] = "VARCHAR"
        else:
            values = [cells[index] for cells in sample if cells[index]]
            proposed[column.cell] = _propose(values, reading)
            if values and _DAY_NAME.search(column.name) and all(map(_SERIAL_DAY.fullmatch, values)):
                reading.warn(
                    f"{column.cite(value=values[0])} may be a spreadsheet's number for a date, and "
                    "stays a number. For the date, add it to DATE '1899-12-30'."
                )
    proven = _prove(columns, proposed)
    for column in columns:
        if column.cell in proven:
            chosen[column.cell] = f"CAST({column.cell} AS {proposed[column.cell]})"
        elif proposed.get(column.cell) == "VARCHAR":
            chosen[column.cell] = column.text
    marks = {"point" for cell in proven if proposed[cell] == "DOUBLE"}
    chosen |= _examine([column for column in columns if column.cell not in chosen], marks)
    if not all(map(_UNNAMED.fullmatch, first.names)):  # Leave out a sheet's empty left margin.
        columns = [*dropwhile(lambda c: _UNNAMED.fullmatch(c.name) and not c.counts, columns)]
    selected = ", ".join(f"{chosen[each.cell]} AS {quote_name(each.name)}" for each in columns)
    return f"SELECT {selected} FROM {source}"


def _propose(values: list[str], reading: Reading) -> str:
    """A type, or nothing if the column needs a close look."""
    kinds = Counter(map(kind_of, values))
    words = kinds["text"] + kinds["address"]
    if words > len(values) / 2:
        return "VARCHAR"
    if kinds.keys() == {"integer"}:
        return "BIGINT"
    if "point" in kinds and kinds.keys() <= NUMBERS and reading.options.decimal != "comma":
        # 1,234.5 is of that kind too, but then `_prove` fails.
        return "DOUBLE"
    if kinds.keys() == {"year first"}:
        return "DATE" if len(values[0]) <= len("2024-01-31") else "TIMESTAMP"
    return ""


def _prove(columns: list[Column], proposed: dict[str, str]) -> set[str]:
    """The columns in which every cell is the plain spelling of the proposed type."""
    tests = {cell: _is_plain(cell, kind) for cell, kind in proposed.items() if kind}
    proofs = ", ".join(["count(*)", *(f"bool_and({test})" for test in tests.values())])
    _, *passed = columns[0].reading.ask(f"SELECT {proofs} FROM {columns[0].source}")[0]
    return {cell for cell, is_plain in zip(tests, passed, strict=True) if is_plain is not False}


def _is_plain(cell: str, kind: str) -> str:
    if kind == "VARCHAR":
        ends = f"ends_with({cell}, ' ') OR ends_with({cell}, chr(9)) OR contains({cell}, chr(10))"
        return f"NOT ({cell} < '!' OR {ends} OR strlen({cell}) != length({cell}))"
    if kind == "DOUBLE":
        # A double has at most 17 digits, and the point makes 18 characters.
        digits = f"strlen(ltrim(split_part({cell}, 'e', 1), '-0.'))"
        short = f"CASE WHEN strlen({cell}) <= 18 THEN true ELSE {digits} <= 18 END"
        return f"{matches(cell, _PLAIN_FLOAT)} AND {short}"
    return f"CAST(TRY_CAST({cell} AS {kind}) AS VARCHAR) IS NOT DISTINCT FROM {cell}"


def _examine(columns: list[Column], marks: set[str]) -> dict[str, str]:
    """A file has one locale, so a column that proves a spelling settles it for the others."""
    families = {column.cell: _family(column) for column in columns}
    numbers = [column for column in columns if families[column.cell] == "number"]
    marks = marks.union(*map(proven_marks, numbers))
    orders = {each.cell: possible_orders(each) for each in columns if families[each.cell] == "date"}
    shared = {"dmy", "mdy", "ymd"}.intersection(*orders.values())
    chosen = {}
    for column in columns:
        family = families[column.cell]
        if family == "text":
            chosen[column.cell] = column.text
            continue
        if family == "number":
            chosen[column.cell] = number_sql(column, marks)
        elif family == "date":
            chosen[column.cell] = date_sql(column, orders[column.cell], shared)
        else:
            chosen[column.cell] = f"CAST({column.value} AS {family})"
        if missing := column.counts.get("missing"):
            cells = count_of(missing, "such cell")
            column.reading.warn(f"{column.cite({'missing'})} was read as NULL ({cells}).")
    return chosen


def _family(column: Column) -> str:
    counts = {kind: count for kind, count in column.counts.items() if kind != "missing"}
    sizes = {name: sum(counts.get(kind, 0) for kind in kinds) for name, kinds in _FAMILIES.items()}
    family, total = max(sizes, key=sizes.__getitem__), sum(counts.values())
    strays = counts.keys() - _FAMILIES[family]
    if total and not strays:
        return family
    if counts.get("amount", 0) > total / 2:
        column.reading.warn(
            f"{column.cite({'amount'})} has a unit, so the column is text. For numbers, move the "
            "unit to the header."
        )
    elif sizes[family] >= total / 2 > 0 and not ("code" in strays and counts.keys() <= VALUES):
        problem = f"{column.cite(strays)} is not a {family} like the others"
        # Whole numbers among words are ids as often as not; fractions and dates are never ids.
        is_measure = family == "date" or counts.keys() & NUMBERS - {"integer", "float"}
        if is_measure and sizes[family] >= 0.75 * total:
            raise column.unclear(f"{problem}.")
        column.reading.warn(f"{problem}, so the column is text.")
    return "text"
