"""Converts users' and items' ids to the text that the live store keeps, and back.

All spellings of an id give one text, so that 7 and "7" are one user. `data/ids.py` has that rule.

The live store is the database in which a server keeps users' events and the lists that it showed.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.data.ids import MAY_BE_UNTIDY, written_ids
from sqlrec_runtime.data.values import plain

MAX_TEXT_BYTES = 1000  # The longest id that is stored. PostgreSQL cannot index much longer texts.
# Matches the texts that the rule might spell differently. Any other text skips the slow conversion.
_MAY_BE_UNTIDY = re.compile(MAY_BE_UNTIDY)


def id_text(value: object) -> str:
    """Returns the id's text, empty for None. An id of several columns is a JSON array of texts."""
    if not isinstance(value, list | tuple):
        return _part_text(value) or ""
    return _joined([_part_text(part) for part in value])


def id_texts(ids: pa.Table) -> list[str]:
    """Returns `id_text` for each row of a table that has just the id's columns."""
    columns = [written_ids(plain(column)).to_pylist() for column in ids.columns]
    return [_joined(list(parts)) for parts in zip(*columns, strict=True)]


def ids_table(names: Sequence[str], texts: Sequence[str]) -> pa.Table:
    """Turns id texts back into a table with a text column for each of `names`.

    An id with another number of parts becomes a row of NULLs.
    """
    if len(names) == 1:
        return pa.Table.from_arrays([pa.array(texts, pa.string())], list(names))
    rows = [_parts_of(text, len(names)) for text in texts]
    columns = [
        pa.array([row[position] for row in rows], pa.string()) for position in range(len(names))
    ]
    return pa.Table.from_arrays(columns, list(names))


def is_integer(value: object) -> bool:
    """Whether a BIGINT column can give the id back as it was sent."""
    return type(value) is int and -(2**63) <= value < 2**63


def is_storable(text: str) -> bool:
    """Whether both SQLite and PostgreSQL can store and index this text as an id."""
    return 0 < len(text.encode()) <= MAX_TEXT_BYTES and "\0" not in text


def _part_text(value: object) -> str | None:
    if type(value) is int:
        return str(value)
    if isinstance(value, str) and not _MAY_BE_UNTIDY.search(value):
        return value
    text: str | None = written_ids(plain(array_of("id", [value])))[0].as_py()
    return text


def _joined(parts: list[str | None]) -> str:
    """Joins the texts of an id's parts. An id whose parts are all empty gives an empty text."""
    if len(parts) == 1 or not any(parts):
        return next(filter(None, parts), "")
    return json.dumps(parts, ensure_ascii=False)


def _parts_of(text: str, count: int) -> list[str | None]:
    """Splits a JSON array into `count` parts. Any other text gives `count` times None."""
    with suppress(ValueError):
        parts = json.loads(text)
        is_id = isinstance(parts, list) and all(isinstance(part, str | None) for part in parts)
        if is_id and len(parts) == count:
            return list(parts)
    return [None] * count
