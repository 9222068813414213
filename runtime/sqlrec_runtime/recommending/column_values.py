"""The values that each item has in a column, where a list counts under each of its values."""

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
# A bar is no part of a name. Nor is a semicolon or a comma between two words, with no space.
_SURE_SIGNS = {"|": r"\|", ";": r"\pL;\pL", ",": r"\pL,\pL"}


def values_in(
    column: str, values: pa.ChunkedArray, features: list[Feature], id_rule: int
) -> Histories:
    """A row of numbers for each of `values`. `features` may say how the column's lists are written."""
    # A piece at a time, since a request may name a column of long texts.
    step = max(1, len(values) * _BYTES_AT_A_TIME // max(values.nbytes, _BYTES_AT_A_TIME))
    pieces = [values.slice(start, step) for start in range(0, max(len(values), 1), step)]
    ids = _as_trained(column, features) or _as_written(column, pieces)
    keys = []
    lengths = []
    with reading(column, values, "values or lists of them"):
        for piece in pieces:
            lists = weighted_items(piece, ids)
            keys.append(fingerprints(pa.table({column: lists.items}), [column], id_rule))
            lengths.append(lists.lengths)
    all_keys = np.concatenate(keys)
    numbers = np.where(all_keys == 0, -1, first_rows_of(all_keys)[1])
    rows = np.arange(len(values)).repeat(np.concatenate(lengths))
    rows, numbers = np.unique(np.stack([rows, numbers]), axis=1)
    return Histories.of(rows, numbers, len(values))


def _as_trained(column: str, features: list[Feature]) -> Ids | None:
    for feature in features:
        ids = None if isinstance(feature, Number) else feature.category
        if isinstance(ids, Ids) and ids.pooled and ids.column.lower() == column.lower():
            return ids
    return None


def _as_written(column: str, pieces: list[pa.ChunkedArray]) -> Ids:
    """Text such as Action|Comedy is a list, whether or not it was an attribute in training."""
    delimiter = _delimiter([plain(piece) for piece in pieces]) if holds_text(pieces[0]) else None
    return Ids(column, pooled=delimiter is not None, delimiter=delimiter, quotes=True)


def _delimiter(pieces: list[pa.Array]) -> str | None:
    """One text is enough to show a list, so that the rule does not turn on the other items at hand."""
    for mark, pattern in _SURE_SIGNS.items():
        if any(pc.match_substring_regex(piece, pattern).true_count for piece in pieces):
            return mark
    for mark in ";,":
        if _has_a_part_that_stands_alone(pieces, mark):
            return mark
    return likely_delimiter(pieces[0][:_SAMPLED_TEXTS].drop_null().to_pylist())


def _has_a_part_that_stands_alone(pieces: list[pa.Array], mark: str) -> bool:
    """'Action, Comedy' is a list if another item has 'Action'. 'Dell, Inc.' is one name."""
    short = [piece.filter(pc.less(pc.binary_length(piece), _LONGEST_LIST)) for piece in pieces]
    texts = pc.unique(pa.chunked_array(short))
    with_mark = texts.filter(pc.match_substring(texts, mark))
    parts = pc.utf8_trim_whitespace(pc.split_pattern(with_mark, mark).flatten())
    return pc.is_in(parts, texts).true_count > 0
