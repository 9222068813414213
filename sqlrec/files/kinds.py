"""Classifies a cell of a file by what it looks like. The result is the cell's *kind*.

Each kind is a regular expression, which is used both in Python and in DuckDB's SQL. So each must
mean the same to Python and to DuckDB's RE2.
"""

import re

from sqlrec_runtime.spec.values.date_shapes import DAY_SHAPES, date_pattern
from sqlrec_runtime.spec.values.sql import quote_text

# The white space and invisible characters that are trimmed from a cell
PADDING = " \t\u00a0\u202f\u3000\ufeff\u200b\r\n"
GAPS = " '\u2019\u00a0\u202f\u2009"  # The spaces and apostrophes that may separate thousands
MINUS = "\u2212\u2013"  # The minus sign and the en dash
# The full-width digits, point, comma and minus of East Asian text
_WIDE_DIGITS = "".join(map(chr, range(0xFF10, 0xFF1A))) + "\uff0e\uff0c\uff0d"
_NARROW_DIGITS = "0123456789.,-"
_NARROW = str.maketrans(_WIDE_DIGITS, _NARROW_DIGITS)

_EXPONENT = r"(?:[eE][+-]?\d{1,3})"
_LEAD = r"[1-9]\d{0,2}"  # The digits before the first separator of thousands


def _signed(digits: str) -> str:
    """Returns a pattern that adds the ways to write a sign: -5, +5, (5) and 5-."""
    return rf"[-+{MINUS}]?(?:{digits})|\((?:{digits})\)|(?:{digits})-"


def _decimal(mark: str, group: str) -> str:
    """Returns a pattern for numbers with this decimal mark, and `group` between the thousands.

    The digits may also be grouped as in India: 12,34,567.
    """
    grouped = rf"{_LEAD}(?:[{group}{GAPS}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return _signed(rf"(?:0|[1-9]\d*)?[{mark}]\d+{_EXPONENT}?|(?:{grouped})(?:[{mark}]\d+)?")


# A cell has the first kind that matches, or else "text". A "code" has a leading zero or is a phone
# number, an "address" is an IP address, and an "amount" has a unit. "point" and "comma" are numbers
# that prove their decimal mark, unlike 1.234 and 1,234. A "float" is one such as 1e5 or inf.
_KINDS = {
    "missing": rf"(?i:n/?a|null|none|nan)|\\N|[-?{MINUS}]|#(?:N/A|DIV/0!|NAME\?|[A-Z]{{3,5}}!)",
    "code": r"0\d+(?:\.0)?|\+\d{7,}",
    "integer": _signed(rf"0|[1-9]\d*|{_LEAD}(?:[{GAPS}]\d{{3}})+"),
    "address": r"\d{1,3}(?:\.\d{1,3}){3}",
    "point or thousands": _signed(rf"{_LEAD}\.\d{{3}}"),
    "comma or thousands": _signed(rf"{_LEAD},\d{{3}}"),
    "point": _decimal(".", ","),
    "comma": _decimal(",", "."),
    "float": _signed(rf"\d{_EXPONENT}|(?i:inf|infinity)"),
    **{shape: date_pattern(shape) for shape in DAY_SHAPES},
    "time": r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?",
    "boolean": "(?i:true|false)|[Yy]es|[Nn]o",
    "amount": r"-?[$€£¥] ?-?\d[\d.,]*|-?\d[\d.,]*(?: ?[%$€£¥]| [^\d ]{1,5})",
}
_COMPILED = {kind: re.compile(pattern, re.ASCII) for kind, pattern in _KINDS.items()}

# The kinds that are numbers. DATES are those that are dates.
NUMBERS = {"integer", "point or thousands", "comma or thousands", "point", "comma", "float"}
DATES = set(DAY_SHAPES)
VALUES = NUMBERS | DATES | {"code", "time"}  # What a column's name is unlikely to look like


def kind_of(cell: str) -> str:
    if not cell:
        return "missing"
    cell = cell.translate(_NARROW)
    return next((kind for kind, pattern in _COMPILED.items() if pattern.fullmatch(cell)), "text")


def kind_sql(cell: str) -> str:
    """Returns the SQL that computes `kind_of` for a cell."""
    cases = " ".join(
        f"WHEN {matches(cell, pattern)} THEN '{kind}'" for kind, pattern in _KINDS.items()
    )
    return f"CASE {cases} ELSE 'text' END"


def matches(cell: str, pattern: str) -> str:
    """Returns the SQL condition that the whole of `cell`, which is SQL too, matches the pattern."""
    return f"regexp_full_match({cell}, {quote_text(pattern)})"


def narrowed(cell: str) -> str:
    """Returns SQL for a cell with its full-width digits turned into ASCII ones."""
    wide = f"translate({cell}, '{_WIDE_DIGITS}', '{_NARROW_DIGITS}')"
    return f"CASE WHEN strlen({cell}) = length({cell}) THEN {cell} ELSE {wide} END"


def unless_missing(cell: str) -> str:
    """Returns SQL for a cell, or for NULL if the cell is a word such as n/a."""
    return f"CASE WHEN NOT {matches(cell, _KINDS['missing'])} THEN {cell} END"
