"""Reads a file's columns of numbers, in any locale, into a type that keeps their digits.

A *mark* is the decimal mark, "point" or "comma". In the aggregates that `Column.aggregate` takes, t is
a cell as written, and v is that cell with ASCII digits.
"""

from sqlrec.files.cells import Column
from sqlrec.files.kinds import GAPS, MINUS, matches
from sqlrec_runtime.spec.values.sql import quote_text

_MARKS = {"point": ".", "comma": ","}
_DOUBLE_DIGITS = 17  # The most digits that printing a double takes
_EXACT_DIGITS = 15  # The most digits that a double always keeps
_DECIMAL_DIGITS = 38  # The most in DuckDB's DECIMAL
_DECIMAL_HINT = "--decimal point or --decimal comma"
ROUNDED_ID = r"\d[.,]\d+(E\+1[1-9]|e\+1[5-9])"  # Spreadsheets save a long id as 1.23457E+15.


def proven_marks(column: Column) -> set[str]:
    """Returns the decimal marks that some cell proves. 1,5 proves a comma, and 1,234 proves nothing."""
    return _MARKS.keys() & column.counts.keys()


def number_sql(column: Column, marks_of_file: set[str]) -> str:
    """Returns the SQL that reads a column as BIGINT, DECIMAL or DOUBLE.

    Integers that are too long for a BIGINT stay text. `marks_of_file` are the decimal marks that
    any of the file's columns has proven.

    Raises an Error if a long number would be rounded.
    """
    mark = _decimal_mark(column, marks_of_file)
    number = plain_number("v", mark)
    whole_digits = f"length(regexp_extract({number}, '[0-9]+'))"
    integral = matches(number, r"-?\d+(\.0+)?")
    significant = f"length(trim(replace(ltrim({number}, '-'), '.', ''), '0'))"
    rounded = matches(number, ROUNDED_ID)
    digits, scale, precision, all_integral, has_point, has_exponent, rounded_id = column.aggregate(
        f"max({whole_digits})",
        f"max(length(split_part({number}, '.', 2)))",
        f"max({significant})",
        f"bool_and({integral})",
        f"bool_or(contains({number}, '.'))",
        f"bool_or(regexp_matches({number}, '[a-zA-Z]'))",
        f"min(t) FILTER ({rounded})",
    )
    _warn_of_lists(column, mark)
    plain = plain_number(column.value, mark)
    if all_integral and (not has_point or digits > _EXACT_DIGITS):
        integer = f"split_part({plain}, '.', 1)"
        fits = f"bool_and(TRY_CAST(split_part({number}, '.', 1) AS BIGINT) NOTNULL)"
        return f"CAST({integer} AS BIGINT)" if column.aggregate(fits)[0] else integer
    if digits > _EXACT_DIGITS or precision > _DOUBLE_DIGITS:
        if not has_exponent and digits + scale <= _DECIMAL_DIGITS:
            return f"CAST({plain} AS DECIMAL({digits + scale}, {scale}))"
        (too_long,) = column.aggregate(f"min(t) FILTER ({whole_digits} > {_EXACT_DIGITS})")
        if too_long:
            raise column.unclear(
                f"{column.cite(value=too_long)} would be rounded, since other values there are floats."
            )
    if rounded_id:
        column.reading.warn(
            f"{column.cite(value=rounded_id)} may be an id that a spreadsheet has rounded. If so, "
            "export the column again as text."
        )
    return f"CAST({plain} AS DOUBLE)"


def _warn_of_lists(column: Column, mark: str) -> None:
    """Warns that 3,27 or 101,205 may be two ids, if every cell of the column could be such a list."""
    if column.reading.options.decimal or not column.point_is_usual or column.is_declared_numeric:
        return
    ids = r"[1-9]\d*(,[1-9]\d*)?" if mark == "comma" else r"\d{3}([, ]\d{3})*"
    all_fit, listed = column.aggregate(
        f"bool_and({matches('v', ids)})", f"min(t) FILTER ({matches('v', '.*[, ].*')})"
    )
    if all_fit and listed:
        text = f"{column.cite(value=listed)} was read as one number. --text keeps a list as it is."
        column.reading.warn(text)


def _decimal_mark(column: Column, marks_of_file: set[str]) -> str:
    """Returns the column's decimal mark, from --decimal, its cells or the file's other columns."""
    proven = proven_marks(column)
    chosen = column.reading.options.decimal
    if chosen and proven - {chosen}:
        raise column.unclear(f"{column.cite(proven - {chosen})} does not fit --decimal {chosen}.")
    if len(proven) > 1:
        raise column.unclear(
            f"{column.cite({'comma'})} has a decimal comma, but {column.cite({'point'})} a point."
        )
    if chosen or proven:
        return chosen or proven.pop()
    doubtful = {"point or thousands", "comma or thousands"} & column.counts.keys()
    if doubtful == {"point or thousands"} and column.point_is_usual:
        if "comma" not in marks_of_file:
            return "point"
    elif not doubtful:
        return "point"
    elif len(marks_of_file) == 1:
        return next(iter(marks_of_file))
    raise column.unclear(f"{column.cite(doubtful)} may be a fraction or thousands.", _DECIMAL_HINT)


def plain_number(value: str, mark: str) -> str:
    """Returns SQL that rewrites a number's text as SQL would write it: (1.234,5) becomes -1234.5."""
    # `translate` maps the mark to a point, each minus and ( to -, and drops the other characters.
    dropped = GAPS + ")" + ("," if mark == "point" else ".")
    old = _MARKS[mark] + MINUS + "(" + dropped
    new = "." + "-" * (len(MINUS) + 1)
    signed = f"ltrim(translate({value}, {quote_text(old)}, '{new}'), '+')"
    return rf"regexp_replace({signed}, '^(.*)-$', '-\1')"  # Moves a trailing minus to the front
