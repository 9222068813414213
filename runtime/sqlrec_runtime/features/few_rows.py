"""A fast path that encodes a few rows of Python values, as a scoring request has them.

For so few rows, Arrow's fixed cost for each column would outweigh the work. So ids are looked up in
Python dicts, and all numbers are scaled in one call. A field is a categorical feature, and its
index is the number that it gives to a value: NULL for None, and RARE for an id that the model does
not know.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.frames import array_of
from sqlrec_runtime.data.ids import MAY_CHANGE, spelled_ids
from sqlrec_runtime.data.trained_types import WITH_EXPONENT
from sqlrec_runtime.features.encoded import Batch, Tally
from sqlrec_runtime.features.encoder import Encoder
from sqlrec_runtime.features.fields import Field
from sqlrec_runtime.features.id_set import ABSENT
from sqlrec_runtime.features.kinds.base import NULL, Indexer
from sqlrec_runtime.features.kinds.vocabulary import RARE, Vocabulary

_LARGEST_DICT = 2_000_000  # A vocabulary with more ids is not copied into a dict.
_NUMBERS = {int, float, bool, type(None)}  # The types that the fast path reads as numbers
_LEAST_ROWS_TO_WARN = 20  # `mostly_unseen` ignores a smaller batch.
_UNSEEN_SHARE_TO_WARN = 0.9  # It names a column with this share of unseen ids.
_UNKNOWN = -1  # In place of an index: only the full encoder can tell this value's.
_ALL_UNKNOWN = repeat(_UNKNOWN)
_NUMBER = r"^-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|inf)$"  # Text that may be the spelling of a float
# Finds text that the encoder may respell, by tidying its spaces or by reading it as another type
_MAY_CHANGE = re.compile(rf"{MAY_CHANGE}|{WITH_EXPONENT}|[^\S ]|  |[\u200b\ufeff]").search


class FewRowsEncoder:
    """Gives the same batches as `encoder`, and hands it any column that is not simple."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        places = {name: place for place, name in enumerate(encoder.columns)}
        self._number_columns = [places[source.column] for source in encoder.scalars.sources]
        # The fields that are looked up in dicts. The next four attributes have an entry for each.
        self._fields = [field for field in encoder.single if _fits_a_dict(field)]
        self._id_columns = [places[field.feature.column] for field in self._fields]
        self._id_places = np.array([encoder.single.index(field) for field in self._fields], int)
        self._indexes = [_as_dict(field.source.indexer) for field in self._fields]
        self._has_floats = [pa.types.is_floating(_trained_type(field)) for field in self._fields]
        fast_keys = {*encoder.scalars.keys, *self._fields}
        self._slow_keys = [key for key in encoder.reads if key not in fast_keys]

    def encode(self, columns: Sequence[list[object]], tally: Tally) -> Batch:
        """Encodes lists of values, one for each of the encoder's columns and in their order."""
        encoder = self._encoder
        slow_keys = list(self._slow_keys)
        indexes = self._looked_up([columns[place] for place in self._id_columns], len(columns[0]))
        is_final = (indexes != _UNKNOWN).all(axis=1)
        slow_keys += [self._fields[place] for place in np.flatnonzero(~is_final)]
        numbers = [columns[place] for place in self._number_columns]
        matrix = _matrix(numbers)
        names = {name for key in slow_keys for name in encoder.reads[key]}
        if matrix is None:
            names |= {source.column for source in encoder.scalars.sources}
        arrays = {name: array_of(name, columns[encoder.columns.index(name)]) for name in names}

        parts = encoder.parts(arrays, tally, slow_keys)
        batch = encoder.assemble(parts, len(columns[0]))
        batch.ids.single[:, self._id_places[is_final]] = indexes[is_final].T
        if matrix is None:
            encoder.scalars.fill(batch, arrays, tally)
        elif numbers:
            encoder.scalars.write(batch, matrix)
        return batch

    def _looked_up(self, columns: list[list[object]], count: int) -> np.ndarray:
        """Returns the indexes as (fields, rows), with _UNKNOWN where a dict cannot decide."""
        indexes = np.full((len(columns), count), _UNKNOWN, np.int32)
        is_readable = np.zeros((len(columns), 1), bool)
        for place, (index_by_id, values) in enumerate(zip(self._indexes, columns, strict=True)):
            if type(values) is list:
                try:
                    indexes[place] = list(map(index_by_id.get, values, _ALL_UNKNOWN))
                except TypeError:  # A list, where one id should be
                    continue
                is_readable[place] = True
        fields, rows = ((indexes == _UNKNOWN) & is_readable).nonzero()
        indexes[fields, rows] = [
            self._index_of_missing(field, columns[field][row])
            for field, row in zip(fields.tolist(), rows.tolist(), strict=True)
        ]
        return indexes

    def _index_of_missing(self, field: int, value: object) -> int:
        """Returns the index of a value that is not in the dict of the field at this position."""
        if type(value) is str:
            # Text of only letters and digits has another spelling only if it is a boolean, such as
            # "false", or a float. Ruling that out is quicker than the regular expression.
            if len(value) > len("false") and value.isalnum() and not self._has_floats[field]:
                return RARE
            return _UNKNOWN if _MAY_CHANGE(value) else RARE
        if type(value) is float:
            return RARE if value == value else NULL  # NaN is NULL.
        if type(value) is int:  # It may be too long for a float.
            return self._indexes[field].get(str(value), RARE)
        return _UNKNOWN

    def mostly_unseen(self, batch: Batch) -> set[str]:
        """Returns the columns whose ids are nearly all unseen. A handful of rows never counts."""
        if len(batch.numbers) < _LEAST_ROWS_TO_WARN:
            return set()
        shares = (batch.ids.single[:, self._id_places] == RARE).mean(axis=0)
        places = np.flatnonzero(shares >= _UNSEEN_SHARE_TO_WARN)
        return {self._fields[place].feature.column for place in places}


def _matrix(columns: list[list[object]]) -> np.ndarray | None:
    """Returns the columns as (columns, rows), or None unless all values are numbers or None."""
    are_lists = all(type(column) is list for column in columns)
    if are_lists and _NUMBERS.issuperset(map(type, chain(*columns))):
        with suppress(OverflowError):
            return np.array(columns, np.float64)
    return None


def _trained_type(field: Field) -> pa.DataType:
    return field.source.indexer.trained_types.get(field.feature.column, pa.null())


def _fits_a_dict(field: Field) -> bool:
    """Whether the field has a vocabulary of moderate size, with one index for all rare ids."""
    indexer = field.source.indexer
    if _trained_type(field) == pa.float32():
        return False  # Python's floats have to be narrowed first.
    is_plain = (
        isinstance(indexer, Vocabulary) and indexer.fixed == RARE + 1 and not field.source.holds_hex
    )
    return is_plain and indexer.size <= _LARGEST_DICT


def _as_dict(vocabulary: Indexer) -> dict[object, int]:
    """Returns each id's index by its text. An id that spells a number is also under that number."""
    assert isinstance(vocabulary, Vocabulary)
    live = np.flatnonzero(vocabulary.admitted.counts)
    aliases = {form: number for form, number in vocabulary.aliases.items() if number != ABSENT}
    admitted_texts = vocabulary.admitted.texts.take(live)
    texts = pa.concat_arrays([pa.array(aliases, admitted_texts.type), admitted_texts])
    indexes = np.append(np.array([*aliases.values()], int), live) + vocabulary.fixed
    keys = texts.to_numpy(zero_copy_only=False)
    places = np.flatnonzero(pc.match_substring_regex(texts, _NUMBER))
    numbers = keys[places].astype(np.float64)
    is_exact = spelled_ids(pa.array(numbers)).to_numpy(zero_copy_only=False) == keys[places]
    index_by_id = dict(zip([None, *keys], [NULL, *indexes.tolist()], strict=True))
    index_by_id.update(
        zip(numbers[is_exact].tolist(), indexes[places[is_exact]].tolist(), strict=True)
    )
    return index_by_id
