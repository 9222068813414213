"""Turns a result's values into text: exactly for files, and short and safe for a screen."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING

from sqlrec_runtime.spec.values.printed import python_values

if TYPE_CHECKING:
    import pyarrow as pa

# All control characters except the line feed, and the Unicode marks that reorder text
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def exact_text(value: object) -> str:
    """Returns a value as text without rounding or escaping it, as a CSV file needs."""
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case Decimal():
            return format(value, "f")
        case bytes():
            return "\\x" + value.hex()
        case tuple() if hasattr(value, "nanoseconds"):  # Arrow's interval
            months, days, nanoseconds = value
            return f"{months} months {days} days {Decimal(nanoseconds) / 10**9:f} seconds"
        case list() | dict() | tuple():
            return json_text(value)
    return str(value)


def json_text(value: object) -> str:
    """Returns a value as JSON. A decimal keeps every digit, and NaN and infinity become null."""
    match value:
        case float() if not math.isfinite(value):
            return "null"
        case None | bool() | int() | float() | str():
            return json.dumps(value, ensure_ascii=False)
        case Decimal():
            return exact_text(value)
        case dict():
            pairs = (f"{json_text(str(key))}: {json_text(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        case list() | tuple() if not hasattr(value, "nanoseconds"):
            return "[" + ", ".join(map(json_text, value)) + "]"
        case datetime() | date() | time():
            return json_text(value.isoformat())
    return json_text(exact_text(value))


def display_text(value: object) -> str:
    """Returns a value as people see it: floats are rounded, and control characters escaped."""
    if value is None:
        return "NULL"
    if isinstance(value, float) and value and math.isfinite(value):
        # Six significant digits, and never fewer than four decimals
        return repr(round(value, max(4, 5 - math.floor(math.log10(abs(value))))))
    return printable(exact_text(value).replace("\r\n", "\n"))


def printable(text: str) -> str:
    """Escapes control characters, so that a value cannot send commands to the terminal."""
    return _UNSAFE.sub(lambda match: repr(match[0])[1:-1], text)


def python_rows(table: pa.Table | pa.RecordBatch) -> Iterator[tuple[object, ...]]:
    """Yields each row of an Arrow table as a tuple of Python values."""
    return zip(*map(python_values, table.columns), strict=True)
