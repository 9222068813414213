"""The values that each item has in a column, where a list counts under each of its values."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.id_table import fingerprints, first_rows_of, holds_text
from sqlrec_runtime.data.lists import weighted_items
from sqlrec_runtime.data.values import plain, reading
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.spec.columns import Feature, Ids, Number
from sqlrec_runtime.spec.values.list_patterns import likely_delimiter

_BYTES_AT_A_TIME = 2**20
_SAMPLED_TEXTS = 1000
_LONGEST_LIST = 200  # Bytes


class ColumnValues:
    """One column of the items. `features` may say how its lists are written."""

    def __init__(
        self, column: str, values: pa.ChunkedArray, features: list[Feature], id_rule: int
    ) -> None:
        self._column = column
        self._values = values
        self._id_rule = id_rule
        # A piece at a time, since a request may name a column of long texts.
        step = max(1, len(values) * _BYTES_AT_A_TIME // max(values.nbytes, _BYTES_AT_A_TIME))
        self._pieces = [values.slice(start, step) for start in range(0, max(len(values), 1), step)]
        self._ids = _as_trained(column, features) or _as_written(column, self._pieces)

    @cached_property
    def numbered(self) -> Histories:
        """For each row, a number for each of its distinct values."""
        keys, lengths = map(np.concatenate, zip(*map(self._keys_in, self._pieces), strict=True))
        numbers = np.where(keys == 0, -1, first_rows_of(keys)[1])
        rows = np.arange(len(self._values)).repeat(lengths)
        rows, numbers = np.unique(np.stack([rows, numbers]), axis=1)
        return Histories.of(rows, numbers, len(self._values))

    def keys_of(self, rows: np.ndarray) -> list[frozenset[int]]:
        """These rows' values. Unlike the numbers, a key means the same for another model's items."""
        keys, lengths = self._keys_in(self._values.take(rows))
        parts = np.split(keys, np.cumsum(lengths))[:-1]
        return [frozenset(part.tolist()) - {0} for part in parts]

    def _keys_in(self, piece: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
        """The keys of all its values, where NULL is 0, and how many each row has."""
        with reading(self._column, piece, "values or lists of them"):
            lists = weighted_items(piece, self._ids)
            items = pa.table({self._column: lists.items})
            return fingerprints(items, [self._column], self._id_rule), lists.lengths


def _as_trained(column: str, features: list[Feature]) -> Ids | None:
    for feature in features:
        ids = None if isinstance(feature, Number) else feature.category
        if isinstance(ids, Ids) and ids.pooled and ids.column.lower() == column.lower():
            return Ids(column) if ids.words else ids  # A title is one value, not a list of them.
    return None


def _as_written(column: str, pieces: list[pa.ChunkedArray]) -> Ids:
    """Text such as Action|Comedy is a list, whether or not it was an attribute in training."""
    delimiter = _delimiter(pieces) if holds_text(pieces[0]) else None
    return Ids(column, pooled=delimiter is not None, delimiter=delimiter, quotes=True)


def _delimiter(pieces: list[pa.ChunkedArray]) -> str | None:
    """One text is enough to show a list, so that the rule does not turn on the other items at hand."""
    # Unlike a comma, a bar is no part of a name.
    if any(pc.match_substring(plain(piece), "|").true_count for piece in pieces):
        return "|"
    for mark in ";,":
        if _joins_two_words(pieces, mark) or _has_a_part_that_stands_alone(pieces, mark):
            return mark
    return likely_delimiter(plain(pieces[0][:_SAMPLED_TEXTS]).drop_null().to_pylist())


def _joins_two_words(pieces: list[pa.ChunkedArray], mark: str) -> bool:
    """A name has a space after such a mark."""
    pattern = rf"\pL{mark}\pL"
    return any(pc.match_substring_regex(each, pattern).true_count for each in _short_texts(pieces))


def _has_a_part_that_stands_alone(pieces: list[pa.ChunkedArray], mark: str) -> bool:
    """'Action, Comedy' is a list if another item has 'Action'. 'Dell, Inc.' is one name."""
    with_mark: set[str] = set()
    for texts in _short_texts(pieces):
        room = _SAMPLED_TEXTS - len(with_mark)
        with_mark.update(texts.filter(pc.match_substring(texts, mark))[:room].to_pylist())
    parts = pa.array({part.strip() for text in with_mark for part in text.split(mark)}, pa.string())
    return any(pc.is_in(texts, parts).true_count for texts in _short_texts(pieces))


def _short_texts(pieces: list[pa.ChunkedArray]) -> Iterator[pa.Array]:
    """The distinct ones of each piece in turn, so that the column is never copied whole."""
    for piece in map(plain, pieces):
        yield pc.unique(piece.filter(pc.less(pc.binary_length(piece), _LONGEST_LIST)))
