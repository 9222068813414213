"""Decodes and checks the JSON body of an HTTP request, in time and memory in step with its size.

The body's type comes from `schemas.py`. Beyond JSON, it may have what TensorFlow Serving's API
allows: the bare words NaN and Infinity, and bytes spelled as {"b64": "…"}.
"""

import math
import re
import sys
from typing import Any, TypeVar

import msgspec

from sqlrec_runtime.errors import RequestError
from sqlrec_runtime.pacing import give_way
from sqlrec_runtime.serving import schemas
from sqlrec_runtime.serving.rows import Row

Body = TypeVar("Body", bound=msgspec.Struct)

# The most [ and { in a body. Python needs up to 30 times the bytes of its JSON for a small list or
# object, so a limit on bytes alone is not enough.
MAX_BRACKETS = 500_000
_LONGEST_MESSAGE = 300  # The most characters of msgspec's error that a reply repeats
_ADVICE_ON_VALUES = "Every key's value must be a single one, a flat list, or an object of numbers."
# TensorFlow Serving allows these words, and JSON does not. NaN becomes null. The largest float
# stands for infinity until `plain_row` restores it.
_STAND_INS = {b"NaN": b"null", b"Infinity": repr(sys.float_info.max).encode()}
_INFINITE = {sys.float_info.max, -sys.float_info.max}
_SINGLE_TYPES = {str, int, float, bool, type(None)}
# Skips whole strings and other text, up to the next NaN or Infinity outside a string
_UP_TO_A_BARE_WORD = re.compile(rb'(?:[^"NI]++|"(?:[^"\\]++|\\.)*+")*+(NaN|Infinity)', re.DOTALL)


class NotJsonError(RequestError):
    """The body is not JSON at all."""


def decode(data: bytes | bytearray, kind: type[Body]) -> Body:
    """Returns the body as the struct `kind`. Raises a RequestError at its first fault."""
    if len(data) > MAX_BRACKETS and data.count(b"[") + data.count(b"{") > MAX_BRACKETS:
        raise RequestError(
            f"A request holds at most {MAX_BRACKETS:,} lists and objects. Send fewer rows."
        )
    if any(word in data for word in _STAND_INS):
        data = _without_bare_words(data)
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise RequestError(f"{_shortened(error)}. {_advice_on(error, kind)}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise NotJsonError(f"The body is not JSON in UTF-8: {_shortened(error)}.") from None


def _advice_on(error: msgspec.ValidationError, kind: type) -> str:
    if "[...]" in str(error):  # msgspec writes this for any key of a row or a context.
        return _ADVICE_ON_VALUES
    if kind is schemas.EventsRequest and "$.events" not in str(error):
        return 'Send the events in a list, as in {"events": [{"user": 7, "item": 31}]}.'
    return "/openapi.json has the fields."


def plain_row(row: Row) -> Row:
    """Returns a decoded row or context with Python's own bytes and infinities for their stand-ins."""
    values = row.values()
    if _SINGLE_TYPES.issuperset(map(type, values)) and _INFINITE.isdisjoint(values):
        return row
    return {name: _plain_value(value) for name, value in row.items()}


def _plain_value(value: Any) -> object:
    kind = type(value)
    if kind is float and value in _INFINITE:
        return math.copysign(math.inf, value)
    if kind is list:
        return [_plain_value(element) for element in value]
    if kind is schemas.Binary:
        return value.b64
    if is_base64(value):
        try:
            return msgspec.convert(value, schemas.Binary).b64
        except msgspec.ValidationError as error:
            raise RequestError(f'Bytes are {{"b64": "…"}}. {_shortened(error)}.') from None
    if kind is dict:
        return {key: _plain_value(weight) for key, weight in value.items()}
    return value


def is_base64(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("b64"), str)


def _without_bare_words(data: bytes | bytearray) -> bytearray:
    """Returns the same JSON with stand-ins for NaN and Infinity, except inside strings."""
    rewritten = bytearray()
    position = 0
    while match := _UP_TO_A_BARE_WORD.match(data, position):
        give_way()
        rewritten += data[position : match.start(1)]
        rewritten += _STAND_INS[bytes(match[1])]
        position = match.end()
    rewritten += data[position:]
    return rewritten


def _shortened(error: Exception) -> str:
    """Returns the error's message with its middle cut out, since it may quote a key of any length."""
    text = str(error)
    if len(text) <= _LONGEST_MESSAGE:
        return text
    return f"{text[: _LONGEST_MESSAGE // 2]}…{text[-_LONGEST_MESSAGE // 2 :]}"
