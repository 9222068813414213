"""Writes a reply's values as JSON that every language reads back exactly.

Integers that JavaScript would round become text, and bytes become hexadecimal.
"""

from datetime import datetime
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import is_list, plain

# JavaScript reads every number as a double, which rounds the whole numbers beyond this one.
_LARGEST_EXACT = 2**53 - 1


class LargeIntegers(NamedTuple):
    """Where a model has integers that JavaScript would round.

    Replies then give all the ids, or all of that column's integers, as text, so that a client always
    sees one type there.
    """

    in_ids: bool  # In any id of a user or an item
    columns: frozenset[str]  # The names of such item columns


def encode(reply: object) -> bytes:
    return msgspec.json.encode(reply, enc_hook=_as_text)


def json_value(value: object, integers_as_text: bool) -> object:
    """Returns a stored value as a reply gives it. `integers_as_text` also converts small integers."""
    if type(value) is int:
        return str(value) if integers_as_text or is_too_large(value) else value
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, list | tuple):
        return [json_value(element, integers_as_text) for element in value]
    if isinstance(value, dict):
        return {key: json_value(element, integers_as_text) for key, element in value.items()}
    return value


def is_too_large(value: object) -> bool:
    return type(value) is int and abs(value) > _LARGEST_EXACT


def holds_large_integers(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_integer(_single_values(column[:0]).type):
        return False
    return any(map(is_too_large, pc.min_max(_single_values(column)).as_py().values()))


def _single_values(column: pa.ChunkedArray) -> pa.Array:
    """Returns the column's values, with lists of any depth flattened."""
    values = plain(column)
    while is_list(values.type):
        values = plain(values.flatten())
    return values


def _as_text(value: object) -> str:
    """Encodes the values that msgspec has no form for."""
    # Times in nanoseconds come as pandas's own subclass, which msgspec does not know.
    return value.isoformat() if isinstance(value, datetime) else str(value)
