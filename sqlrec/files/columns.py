"""Chooses the type of each column of a file, from every row, and writes the SQL that reads it.

A sample proposes a plain type, and one cheap scan proves it for all columns at once. Only the
columns that fail are looked at closely. Then each cell gets a *kind*, such as "integer" or "year
first" (see `kinds.py`), and the kinds give the column a *family*: number, date, time, boolean or
text. A *mark* is a decimal mark, "point" or "comma".

Most dicts here are keyed by `Column.cell`, the column's name in the table of text cells.
"""

import re
from collections import Counter
from itertools import dropwhile, islice

from sqlrec.files.cells import Cells, Column, Reading
from sqlrec.files.dates import date_sql, possible_orders
from sqlrec.files.kinds import DATES, NUMBERS, VALUES, kind_of, matches
from sqlrec.files.names import names_dates
from sqlrec.files.numbers import number_sql, proven_marks
from sqlrec.files.options import Options
from sqlrec.files.spelling import must_stay_as_written
from sqlrec_runtime.errors import Error, count_of, listing, suggest
from sqlrec_runtime.spec.values.sql import quote_name

_SAMPLE_ROWS = 200  # The first rows, from which a type is proposed
# The kinds of cell in each family
_FAMILIES = {"number": NUMBERS, "date": DATES, "time": {"time"}, "boolean": {"boolean"}}
# If every cell is proven to be plain, these types print each value as it was written.
_KEEP_THEIR_SPELLING = ("BIGINT", "DATE")
_PLAIN_FLOAT = r"-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d\d?)?"  # Such as -12.5 or 1e-05
_UNNAMED = re.compile(r"column\d+")  # The name that a column without a heading gets
_SERIAL_DAY = re.compile(r"[34]\d{4}([.,]\d+)?")  # A spreadsheet's number for a day of 1982 to 2036
# If this share of a column is dates or fractions, a stray word is an error, and does not make it text.
_CLEAR_MAJORITY = 0.75


def typed_query(files: list[Cells], source: str, reading: Reading) -> str:
    """Returns a query of the typed and named columns. `source` is SQL for the cells of all files."""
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
        columns = list(dropwhile(_is_margin, columns))
    selected = ", ".join(
        f"{chosen[column.cell]} AS {quote_name(column.name)}" for column in columns
    )
    return f"SELECT {selected} FROM {source}"


def _is_margin(column: Column) -> bool:
    """Whether a column has neither a name nor a value."""
    return bool(_UNNAMED.fullmatch(column.name)) and not column.counts


def _check_named_columns(file: Cells, options: Options) -> None:
    """Refuses --text or --number if it names a missing column, or if both name the same one."""
    for flag, names in (("--text", options.text), ("--number", options.number)):
        for name in names:
            if name.lower() not in map(str.lower, file.names):
                hint = suggest(name, file.names)
                raise Error(f"{flag}: {file.path} has no column {name}.{hint}")
    if both := {name.lower() for name in options.text} & {name.lower() for name in options.number}:
        raise Error(f"Both --text and --number name {listing(sorted(both))}. Leave one out.")


def _typed(columns: list[Column], samples: dict[str, list[str]]) -> dict[str, str]:
    """Returns the SQL that reads each column. `samples` has each column's first filled cells."""
    if not columns:
        return {}
    proposed = {column.cell: _propose(column, samples[column.cell]) for column in columns}
    proven = _prove(columns, proposed)
    chosen: dict[str, str] = {}
    marks: set[str] = set()
    for column in columns:
        sql_type = proposed[column.cell]
        sample = samples[column.cell]
        is_proven = column.cell in proven
        cast = f"CAST({column.cell} AS {sql_type})"
        if sql_type == "VARCHAR":
            chosen[column.cell] = cast if is_proven else column.text
            continue
        _warn_of_serial_days(column, sample)
        if is_proven and sql_type in _KEEP_THEIR_SPELLING:
            chosen[column.cell] = cast
        elif must_stay_as_written(column, sql_type if is_proven else None):
            chosen[column.cell] = column.text
        elif is_proven:
            chosen[column.cell] = cast
            if sql_type == "DOUBLE":
                marks.add("point")
    return chosen | _examine([column for column in columns if column.cell not in chosen], marks)


def _warn_of_serial_days(column: Column, sample: list[str]) -> None:
    if sample and names_dates(column.name) and all(map(_SERIAL_DAY.fullmatch, sample)):
        column.reading.warn(
            f"{column.cite(value=sample[0])} may be a spreadsheet's number for a date, and "
            "stays a number. For the date, add it to DATE '1899-12-30'."
        )


def _propose(column: Column, values: list[str]) -> str:
    """Returns the type that a sample suggests, or an empty text if the column needs a close look."""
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
    """Returns the columns in which every cell is the plain spelling of the proposed type."""
    tests = {cell: _is_plain(cell, sql_type) for cell, sql_type in proposed.items() if sql_type}
    # count(*) keeps the query valid if there is no test. A test of only empty cells is NULL, and passes.
    proofs = ", ".join(["count(*)", *(f"bool_and({test})" for test in tests.values())])
    _, *passed = columns[0].reading.run(f"SELECT {proofs} FROM {columns[0].source}")[0]
    return {cell for cell, is_plain in zip(tests, passed, strict=True) if is_plain is not False}


def _is_plain(cell: str, sql_type: str) -> str:
    """Returns the SQL condition that a cell can be cast to `sql_type` without any cleaning."""
    if sql_type == "VARCHAR":
        # Plain text is ASCII on one line, with no space or control character at its ends.
        ends = f"ends_with({cell}, ' ') OR ends_with({cell}, chr(9)) OR contains({cell}, chr(10))"
        return f"NOT ({cell} < '!' OR {ends} OR strlen({cell}) != length({cell}))"
    if sql_type == "DOUBLE":
        # A double has at most 17 digits, and the point makes 18 characters.
        digits = f"strlen(ltrim(split_part({cell}, 'e', 1), '-0.'))"
        short = f"CASE WHEN strlen({cell}) <= 18 THEN true ELSE {digits} <= 18 END"
        return f"{matches(cell, _PLAIN_FLOAT)} AND {short}"
    return f"CAST(TRY_CAST({cell} AS {sql_type}) AS VARCHAR) IS NOT DISTINCT FROM {cell}"


def _examine(columns: list[Column], marks: set[str]) -> dict[str, str]:
    """Looks at the kinds of all cells of these columns, and returns the SQL that reads each column.

    A file has one locale. So a column that proves a decimal mark, or an order of day and month,
    settles it for the others. `marks` are those that other columns have proven already.
    """
    families = {column.cell: _family(column) for column in columns}
    numbers = [column for column in columns if families[column.cell] == "number"]
    marks = marks.union(*map(proven_marks, numbers))
    orders = {
        column.cell: possible_orders(column)
        for column in columns
        if families[column.cell] == "date"
    }
    shared_orders = {"dmy", "mdy", "ymd"}.intersection(*orders.values())
    chosen = {}
    for column in columns:
        family = families[column.cell]
        if family == "text":
            chosen[column.cell] = column.text
            continue
        if family == "number":
            chosen[column.cell] = number_sql(column, marks)
        elif family == "date":
            chosen[column.cell] = date_sql(column, orders[column.cell], shared_orders)
        else:
            chosen[column.cell] = f"CAST({column.value} AS {family})"
        if missing := column.counts.get("missing"):
            cells = count_of(missing, "such cell")
            column.reading.warn(f"{column.cite({'missing'})} was read as NULL ({cells}).")
    return chosen


def _family(column: Column) -> str:
    """Returns the family that all of a column's cells belong to, or else "text".

    If only a few cells are out of place, it warns or raises.
    """
    counts = {kind: count for kind, count in column.counts.items() if kind != "missing"}
    sizes = {name: sum(counts.get(kind, 0) for kind in kinds) for name, kinds in _FAMILIES.items()}
    family = max(sizes, key=sizes.__getitem__)
    total = sum(counts.values())
    if column.name.lower() in map(str.lower, column.reading.options.number):
        if non_numbers := counts.keys() - NUMBERS:
            raise Error(
                f"{column.cite(non_numbers)} is not a number. Correct it, or leave --number out."
            )
        return "number"
    strays = counts.keys() - _FAMILIES[family]
    are_codes_among_values = "code" in strays and counts.keys() <= VALUES  # As 007 among 123
    if total and not strays:
        return family
    if counts.get("amount", 0) > total / 2:
        column.reading.warn(
            f"{column.cite({'amount'})} has a unit, so the column is text. For numbers, move the "
            "unit to the header."
        )
    elif sizes[family] >= total / 2 > 0 and not are_codes_among_values:
        problem = f"{column.cite(strays)} is not a {family} like the others"
        # Whole numbers among words are ids as often as not; fractions and dates are never ids.
        has_fractions = bool(counts.keys() & (NUMBERS - {"integer", "float"}))
        is_measure = family == "date" or has_fractions
        if is_measure and sizes[family] >= _CLEAR_MAJORITY * total:
            raise column.unclear(f"{problem}.")
        column.reading.warn(f"{problem}, so the column is text.")
    return "text"
