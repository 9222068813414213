"""Checks rows that are given as dicts, in a request's body or to `LoadedModel.predict`.

The rows need not all have the same keys. This module matches the keys with a model's columns,
catches typos among them, and limits the size of a request's rows.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlrec_runtime.errors import RequestError, closest, listing
from sqlrec_runtime.features.cross_size import most_crossed_ids
from sqlrec_runtime.spec.columns import Crossed

Row = Mapping[str, Any]

MAX_ROW_VALUES = 50_000  # The most values in one row of a request, as `count_values` counts them
# A text in a list counts as one more value for every 8 characters, which cost about as much to look
# up as an id does.
_CHARACTERS_PER_VALUE = 8
_TEXT_TYPES = {str, bytes}
_LIST_TYPES = {list, dict}
_MAX_QUOTED_CHARACTERS = 60  # Of a key that an error repeats
_KEYS_TO_COMPARE = 50  # Looking for the likeliest typo among more would be slow.


def check_keys(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Raises a RequestError if a row seems to misspell a column, or a column is in no row.

    A row may leave a column out to mean NULL, or have further keys. Both at once is taken for a typo.
    """
    needed = set(columns)
    by_folded_name = {column.casefold(): column for column in columns}
    in_any_row: set[str] = set()
    for number, row in enumerate(rows, 1):
        if row.keys() >= needed:
            in_any_row = needed
            continue
        in_row = {key if key in needed else by_folded_name.get(str(key).casefold()) for key in row}
        unread = [str(key) for key in row if str(key).casefold() not in by_folded_name]
        if unread:
            missing = [column for column in columns if column not in in_row]
            if missing:
                raise misspelt_key(f"row {number:,}", unread, missing)
        if in_any_row is not needed:
            in_any_row.update(column for column in in_row if column is not None)
    missing = [column for column in columns if column not in in_any_row]
    if rows and missing:
        what = "a column" if len(missing) == 1 else "columns"
        raise RequestError(f"The input lacks {what} that the model needs: {listing(missing)}.")


def with_columns(row: Row, columns: Sequence[str]) -> Row:
    """Returns the row with exactly these keys. Case does not matter, and a missing key is None."""
    if all(map(row.__contains__, columns)):
        return {column: row[column] for column in columns}
    by_folded = {str(key).casefold(): value for key, value in row.items()}
    return {column: row.get(column, by_folded.get(column.casefold())) for column in columns}


def misspelt_key(place: str, unread: Sequence[str], missing: Sequence[str]) -> RequestError:
    """Returns the error for keys that nothing reads while columns are missing, with a guess if any.

    `place` says where the keys are, such as "row 3".
    """
    for key in islice(unread, _KEYS_TO_COMPARE):
        if meant := closest(key, missing):
            shown = key[:_MAX_QUOTED_CHARACTERS]
            return RequestError(f"Nothing reads {shown} in {place}. Did you mean {meant}?")
    shown = unread[0][:_MAX_QUOTED_CHARACTERS]
    return RequestError(
        f"Nothing reads {shown} in {place}, which lacks {listing(missing)}. "
        "Correct that key, or leave it out."
    )


def count_values(row: Row, crosses: Sequence[Crossed], place: str) -> int:
    """Returns about how many values scoring the row takes. Raises a RequestError for too many.

    `crosses` are the model's features that combine lists, and `place` names the row in the error.
    """
    texts = [value for value in row.values() if type(value) in _TEXT_TYPES]
    lists = [value for value in row.values() if type(value) in _LIST_TYPES]
    # Text may spell a list, with a value for every two characters.
    count = len(row) + sum(map(len, texts)) // 2 + sum(map(_list_size, lists))
    count += most_crossed_ids(crosses, row)
    if count > MAX_ROW_VALUES:
        raise RequestError(
            f"{place} holds more than {MAX_ROW_VALUES:,} values, where long texts "
            "count as many, and crossed lists multiply. Shorten its lists and texts."
        )
    return count


def _list_size(items: Collection[Any]) -> int:
    characters = sum(len(item) for item in items if type(item) in _TEXT_TYPES)
    return len(items) + characters // _CHARACTERS_PER_VALUE
