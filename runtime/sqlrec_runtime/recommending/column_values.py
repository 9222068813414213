"""Reads one column of the items as sets of values, for recommend.max_per and recommend.diversity.

A cell may hold a list, such as the genres 'Action|Comedy'. The item then counts under each of its
values. If the model was not trained on the column as a list, the delimiter is guessed from the
texts.
"""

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

_BYTES_AT_A_TIME = 2**20  # About the size of each piece in which the column is read
_SAMPLED_TEXTS = 1000  # The most texts that the costlier guesses at a delimiter look at
_LONGEST_LIST = 200  # In bytes. Longer texts are not searched for commas and semicolons.


class ColumnValues:
    """The values of each row in one column.

    The model's `features` may say how its lists are written.
    """

    def __init__(
        self, column: str, values: pa.ChunkedArray, features: list[Feature], id_rule: int
    ) -> None:
        self._column = column
        self._values = values
        self._id_rule = id_rule
        # The column is read a piece at a time, since a request may name one of long texts.
        step = max(1, len(values) * _BYTES_AT_A_TIME // max(values.nbytes, _BYTES_AT_A_TIME))
        self._pieces = [values.slice(start, step) for start in range(0, max(len(values), 1), step)]
        self._ids = _as_trained(column, features) or _as_written(column, self._pieces)

    @cached_property
    def numbered(self) -> Histories:
        """Each row's distinct values, numbered from 0, as the `items` of a row of Histories."""
        keys, lengths = map(np.concatenate, zip(*map(self._keys_in, self._pieces), strict=True))
        numbers = np.where(keys == 0, -1, first_rows_of(keys)[1])
        rows = np.arange(len(self._values)).repeat(lengths)
        rows, numbers = np.unique(np.stack([rows, numbers]), axis=1)
        return Histories.of(rows, numbers, len(self._values))

    def keys_of(self, rows: np.ndarray) -> list[frozenset[int]]:
        """Returns the hashes of these rows' values.

        Unlike numbers, they can be compared across models.
        """
        keys, lengths = self._keys_in(self._values.take(rows))
        parts = np.split(keys, np.cumsum(lengths))[:-1]
        return [frozenset(part.tolist()) - {0} for part in parts]

    def _keys_in(self, piece: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hashes of all values in the piece, where NULL is 0, and how many each row has."""
        with reading(self._column, piece, "values or lists of them"):
            lists = weighted_items(piece, self._ids)
            items = pa.table({self._column: lists.items})
            return fingerprints(items, [self._column], self._id_rule), lists.lengths


def _as_trained(column: str, features: list[Feature]) -> Ids | None:
    """Returns how the model reads the column as a list, or None if it does not."""
    for feature in features:
        ids = None if isinstance(feature, Number) else feature.category
        if isinstance(ids, Ids) and ids.pooled and ids.column.lower() == column.lower():
            return Ids(column) if ids.words else ids  # A title is one value, not a list of them.
    return None


def _as_written(column: str, pieces: list[pa.ChunkedArray]) -> Ids:
    """Guesses how to read the column.

    Text such as Action|Comedy is a list, even if training never saw it.
    """
    delimiter = _delimiter(pieces) if holds_text(pieces[0]) else None
    return Ids(column, pooled=delimiter is not None, delimiter=delimiter, quotes=True)


def _delimiter(pieces: list[pa.ChunkedArray]) -> str | None:
    """Returns the delimiter of the column's lists, or None if it holds single values.

    One text is enough to show a list, so that the answer depends little on which other items there
    are.
    """
    # Unlike a comma, a bar is no part of a name.
    if any(pc.match_substring(plain(piece), "|").true_count for piece in pieces):
        return "|"
    for mark in ";,":
        if _joins_two_words(pieces, mark) or _has_a_part_that_stands_alone(pieces, mark):
            return mark
    return likely_delimiter(plain(pieces[0][:_SAMPLED_TEXTS]).drop_null().to_pylist())


def _joins_two_words(pieces: list[pa.ChunkedArray], mark: str) -> bool:
    """Whether some text has the mark directly between two letters. In a name, a space would follow."""
    pattern = rf"\pL{mark}\pL"  # \pL is any letter.
    return any(
        pc.match_substring_regex(texts, pattern).true_count for texts in _short_texts(pieces)
    )


def _has_a_part_that_stands_alone(pieces: list[pa.ChunkedArray], mark: str) -> bool:
    """Whether a part of some text with the mark is also a whole text. 'Action, Comedy' is a list if
    another item has 'Action', whereas 'Dell, Inc.' is one name.
    """
    with_mark: set[str] = set()
    for texts in _short_texts(pieces):
        room = _SAMPLED_TEXTS - len(with_mark)
        with_mark.update(texts.filter(pc.match_substring(texts, mark))[:room].to_pylist())
    parts = pa.array({part.strip() for text in with_mark for part in text.split(mark)}, pa.string())
    return any(pc.is_in(texts, parts).true_count for texts in _short_texts(pieces))


def _short_texts(pieces: list[pa.ChunkedArray]) -> Iterator[pa.Array]:
    """Yields the distinct short texts of each piece in turn, so that the column is never copied whole."""
    for piece in map(plain, pieces):
        yield pc.unique(piece.filter(pc.less(pc.binary_length(piece), _LONGEST_LIST)))
