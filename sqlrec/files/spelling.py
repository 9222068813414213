"""Decides which columns stay text although their cells look like numbers, dates or booleans.

A type forgets how a value was written: 10.10 becomes 10.1, and Yes becomes true. That is right for
a price, and wrong for an id.
"""

import re

from sqlrec.files.cells import Column
from sqlrec.files.kinds import MINUS, matches
from sqlrec.files.names import names_amounts, names_ids
from sqlrec.files.numbers import ROUNDED_ID

_PLAIN_INTEGER = r"0|-?[1-9]\d*"
_INTEGER_AS_FLOAT = r"-?(0|[1-9]\d{0,14})\.0"  # pandas writes these if a column has a gap.
# No id has a minus, a comma, a gap, a whole part of zero, or the many digits of a computed fraction.
_ONLY_AN_AMOUNT = rf".*[-{MINUS}(,' ].*|0?\.\d+|\d{{1,6}}\.\d{{7,}}"
_THREE_DIGIT_IDS = r"\d{3}([, ]\d{3})*"


def holds_ids(column: Column) -> bool:
    """Whether the statement or the column's name says so."""
    if column.is_declared_numeric:
        return False
    return column.reading.is_used_as_id(column.name) or names_ids(column.name)


def ids_need_text(column: Column) -> bool:
    """Whether a type would change how one of the column's ids is written."""
    are_integers, are_floats, rounded = column.measure(
        f"bool_and({matches('t', _PLAIN_INTEGER)})",
        f"bool_and({matches('t', _INTEGER_AS_FLOAT)})",
        f"min(t) FILTER ({matches('t', ROUNDED_ID)})",
    )
    if rounded:
        raise column.unclear(
            f"{column.cite(value=rounded)} is an id that a spreadsheet has rounded, so several "
            "ids may have become one."
        )
    if are_floats:
        return column.reading.is_used_as_id(column.name)
    return are_integers is False  # It is None if every cell is missing.


def may_be_ids(column: Column, sample: list[str]) -> bool:
    """False if the name or the first rows show that a column of numbers holds amounts."""
    if column.is_declared_numeric or names_amounts(column.name):
        return False
    return not any(re.fullmatch(_ONLY_AN_AMOUNT, cell) for cell in sample)


def has_twin_numbers(column: Column) -> bool:
    """Whether the column must be text, since cells such as 10.1 and 10.10 may be different ids."""
    (has_amounts,) = column.measure(f"bool_or({matches('v', _ONLY_AN_AMOUNT)})")
    if has_amounts:
        return False
    # Long integers are read exactly, so their digits count and not the nearest double.
    digits = r"regexp_replace(ltrim(v, '+'), '\.0+$', '')"
    is_whole = matches(digits, r"\d{16,}")
    number = f"CASE WHEN {is_whole} THEN {digits} ELSE TRY_CAST(v AS DOUBLE)::VARCHAR END"
    return _warns_of_twins(column, number, "t", "number")


def has_twin_booleans(column: Column) -> bool:
    """Whether the column must be text, since it has two words, such as Yes and True, for one value."""
    return _warns_of_twins(column, "v::BOOLEAN", "lower(t)", "boolean")


def may_be_lists(column: Column) -> bool:
    """Whether the column must be text, since 101,205 may be two ids.

    Among amounts, some would start with one or two digits.
    """
    if column.reading.options.decimal or not column.point_is_usual:
        return False
    if column.is_declared_numeric or names_amounts(column.name):
        return False
    all_fit, listed = column.measure(
        f"bool_and({matches('v', _THREE_DIGIT_IDS)})", "min(t) FILTER (length(v) > 3)"
    )
    if not (all_fit and listed):
        return False
    column.reading.warn(
        f"{column.cite(value=listed)} may be a list of ids or one number, so the column is text. "
        "--number reads it as numbers."
    )
    return True


def _warns_of_twins(column: Column, value: str, spelling: str, kind: str) -> bool:
    """Looks for two cells that have one `value`, and differ in their `spelling`."""
    twins = column.reading.ask(
        f"SELECT arg_min(t, {spelling}), arg_max(t, {spelling}) FROM ({column.distinct_values}) "
        f"WHERE {value} NOTNULL GROUP BY {value} HAVING min({spelling}) != max({spelling}) "
        "ORDER BY 1 LIMIT 1"
    )
    if not twins:
        return False
    first, second = twins[0]
    flag = " --number reads it as numbers." if kind == "number" else ""
    column.reading.warn(
        f"{column.cite(value=second)} is the same {kind} as {first!r}, but they may be different "
        f"ids, so the column is text. If they are not, cast it in the query.{flag}"
    )
    return True
