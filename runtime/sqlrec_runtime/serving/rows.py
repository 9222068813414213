"""Rows that are given as dicts, where each row may have other keys."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlrec_runtime.errors import RequestError, closest, listing
from sqlrec_runtime.features.cross_size import most_crossed_ids
from sqlrec_runtime.spec.columns import Crossed

Row = Mapping[str, Any]

MAX_ROW_VALUES = 50_000
_CHARACTERS_PER_VALUE = 8  # Of the texts in a list, which cost about that much to look up
_TEXT_TYPES = {str, bytes}
_LIST_TYPES = {list, dict}
_KEYS_TO_COMPARE = 50  # Looking for the likeliest typo among more would be slow.


def check_keys(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """A row may leave a column out to mean NULL, or have further keys, but both at once is a typo."""
    wanted = set(columns)
    by_folded = {column.casefold(): column for column in columns}
    given: set[str] = set()
    for number, row in enumerate(rows, 1):
        if row.keys() >= wanted:
            given = wanted
            continue
        own = {key if key in wanted else by_folded.get(str(key).casefold()) for key in row}
        unread = [str(key) for key in row if str(key).casefold() not in by_folded]
        if unread and (missing := [column for column in columns if column not in own]):
            raise misspelt_key(f"row {number:,}", unread, missing)
        if given is not wanted:
            given.update(column for column in own if column is not None)
    if rows and (missing := [column for column in columns if column not in given]):
        what = "a column" if len(missing) == 1 else "columns"
        raise RequestError(f"The input lacks {what} that the model needs: {listing(missing)}.")


def with_columns(row: Row, columns: Sequence[str]) -> Row:
    """The row with exactly these keys. Case does not matter, and what it leaves out is NULL."""
    if all(map(row.__contains__, columns)):
        return {column: row[column] for column in columns}
    by_folded = {str(key).casefold(): value for key, value in row.items()}
    return {column: row.get(column, by_folded.get(column.casefold())) for column in columns}


def misspelt_key(place: str, unread: Sequence[str], missing: Sequence[str]) -> RequestError:
    for key in islice(unread, _KEYS_TO_COMPARE):
        if meant := closest(key, missing):
            return RequestError(f"Nothing reads {key[:60]} in {place}. Did you mean {meant}?")
    return RequestError(
        f"Nothing reads {unread[0][:60]} in {place}, which lacks {listing(missing)}. "
        "Correct that key, or leave it out."
    )


def count_values(row: Row, crosses: Sequence[Crossed], place: str) -> int:
    """About how many values scoring will hold for the row. It refuses too many."""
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
