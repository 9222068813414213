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
from sqlrec.files.names import names_days
from sqlrec.files.numbers import number_sql, proven_marks
from sqlrec.files.options import Options
from sqlrec.files.spelling import must_stay_as_written
from sqlrec_runtime.errors import Error, count_of, listing, suggest
from sqlrec_runtime.spec.values.sql import quote_name

_SAMPLE_ROWS = 200
_FAMILIES = {"number": NUMBERS, "date": DATES, "time": {"time"}, "boolean": {"boolean"}}
_KEEP_THEIR_SPELLING = ("BIGINT", "DATE")  # Once every cell is proven to be plain
_PLAIN_FLOAT = r"-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d\d?)?"
_UNNAMED = re.compile(r"column\d+")
_SERIAL_DAY = re.compile(r"[34]\d{4}([.,]\d+)?")


def typed_query(files: list[Cells], source: str, reading: Reading) -> str:
    first = files[0]
    columns = [Column(name, f"c{n}", source, files, reading) for n, name in enumerate(first.names)]
    _check_named_columns(first, reading.options)
    rows = [cells for _, cells in islice(first.rows(), _SAMPLE_ROWS)]
    samples = {
        column.cell: [cells[index] for cells in rows if cells[index]]
        for index, column in enumerate(columns)
    }
    chosen = {
        column.cell: column.cell
        for column in columns
        if all(column.name in file.settled for file in files)
    }
    chosen |= _typed([column for column in columns if column.cell not in chosen], samples)
    if not all(map(_UNNAMED.fullmatch, first.names)):  # Leave out a sheet's empty left margin.
        columns = [*dropwhile(lambda c: _UNNAMED.fullmatch(c.name) and not c.counts, columns)]
    selected = ", ".join(f"{chosen[each.cell]} AS {quote_name(each.name)}" for each in columns)
    return f"SELECT {selected} FROM {source}"


def _check_named_columns(file: Cells, options: Options) -> None:
    for flag, names in (("--text", options.text), ("--number", options.number)):
        for name in names:
            if name.lower() not in map(str.lower, file.names):
                hint = suggest(name, file.names)
                raise Error(f"{flag}: {file.path} has no column {name}.{hint}")
    if both := {name.lower() for name in options.text} & {name.lower() for name in options.number}:
        raise Error(f"Both --text and --number name {listing(sorted(both))}. Leave one out.")


def _typed(columns: list[Column], samples: dict[str, list[str]]) -> dict[str, str]:
    """The SQL that reads each column."""
    if not columns:
        return {}
    proposed = {column.cell: _propose(column, samples[column.cell]) for column in columns}
    proven = _prove(columns, proposed)
    chosen: dict[str, str] = {}
    marks: set[str] = set()
    for column in columns:
        kind = proposed[column.cell]
        sample = samples[column.cell]
        is_proven = column.cell in proven
        cast = f"CAST({column.cell} AS {kind})"
        if kind == "VARCHAR":
            chosen[column.cell] = cast if is_proven else column.text
            continue
        _warn_of_serial_days(column, sample)
        if is_proven and kind in _KEEP_THEIR_SPELLING:
            chosen[column.cell] = cast
        elif must_stay_as_written(column, kind if is_proven else None):
            chosen[column.cell] = column.text
        elif is_proven:
            chosen[column.cell] = cast
            if kind == "DOUBLE":
                marks.add("point")
    return chosen | _examine([column for column in columns if column.cell not in chosen], marks)


def _warn_of_serial_days(column: Column, sample: list[str]) -> None:
    if sample and names_days(column.name) and all(map(_SERIAL_DAY.fullmatch, sample)):
        column.reading.warn(
            f"{column.cite(value=sample[0])} may be a spreadsheet's number for a date, and "
            "stays a number. For the date, add it to DATE '1899-12-30'."
        )


def _propose(column: Column, values: list[str]) -> str:
    """A type, or nothing if the column needs a close look."""
    reading = column.reading
    if column.name.lower() in map(str.lower, reading.options.text):
        return "VARCHAR"
    if column.name.lower() in map(str.lower, reading.options.number):
        return ""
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
    family = max(sizes, key=sizes.__getitem__)
    total = sum(counts.values())
    if column.name.lower() in map(str.lower, column.reading.options.number):
        if others := counts.keys() - NUMBERS:
            raise Error(
                f"{column.cite(others)} is not a number. Correct it, or leave --number out."
            )
        return "number"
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
