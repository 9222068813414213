"""Values as text: exact for files, and safe and short for people."""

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

# Control characters but the line feed, and the marks that reorder text
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def exact_text(value: object) -> str:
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
            return f"{value[0]} months {value[1]} days {Decimal(value[2]) / 10**9:f} seconds"
        case list() | dict() | tuple():
            return json_text(value)
    return str(value)


def json_text(value: object) -> str:
    """JSON in which a decimal keeps every digit. NaN and infinity become null."""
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
    return zip(*map(python_values, table.columns), strict=True)
