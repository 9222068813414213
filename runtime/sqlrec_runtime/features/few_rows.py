"""Encodes a few rows of Python's values. Arrow's cost for each column would outweigh the work."""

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

_LARGEST_DICT = 2_000_000
_NUMBERS = {int, float, bool, type(None)}
_UNKNOWN = -1
_ALL_UNKNOWN = repeat(_UNKNOWN)
_NUMBER = r"^-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|inf)$"
# Text that tidying its spaces or a second try may change
_MAY_CHANGE = re.compile(rf"{MAY_CHANGE}|{WITH_EXPONENT}|[^\S ]|  |[\u200b\ufeff]").search


class FewRowsEncoder:
    """Gives what the encoder gives. Any value that is not plain goes through the encoder itself."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        places = {name: place for place, name in enumerate(encoder.columns)}
        self._number_columns = [places[source.column] for source in encoder.scalars.sources]
        self._fields = [each for each in encoder.single if _fits_a_dict(each)]
        self._id_columns = [places[each.feature.column] for each in self._fields]
        self._id_places = np.array([encoder.single.index(each) for each in self._fields], int)
        self._indexes = [_as_dict(each.source.indexer) for each in self._fields]
        self._has_floats = [pa.types.is_floating(_trained_type(each)) for each in self._fields]
        direct = {*encoder.scalars.keys, *self._fields}
        self._others = [key for key in encoder.reads if key not in direct]

    def encode(self, columns: Sequence[list[object]], tally: Tally) -> Batch:
        """`columns` are in the order of the encoder's."""
        encoder = self._encoder
        others = list(self._others)
        found = self._looked_up([columns[place] for place in self._id_columns], len(columns[0]))
        is_final = (found != _UNKNOWN).all(axis=1)
        others += [self._fields[place] for place in np.flatnonzero(~is_final)]
        numbers = [columns[place] for place in self._number_columns]
        matrix = _matrix(numbers)
        names = {name for key in others for name in encoder.reads[key]}
        names |= {each.column for each in encoder.scalars.sources} if matrix is None else set()
        arrays = {name: array_of(name, columns[encoder.columns.index(name)]) for name in names}

        parts = encoder.parts(arrays, tally, others)
        batch = encoder.assemble(parts, len(columns[0]))
        batch.ids.single[:, self._id_places[is_final]] = found[is_final].T
        if matrix is None:
            encoder.scalars.fill(batch, arrays, tally)
        elif numbers:
            encoder.scalars.write(batch, matrix)
        return batch

    def _looked_up(self, columns: list[list[object]], count: int) -> np.ndarray:
        """(fields, rows). _UNKNOWN stays where a value's spelling is not plainly final."""
        found = np.full((len(columns), count), _UNKNOWN, np.int32)
        is_readable = np.zeros((len(columns), 1), bool)
        for place, (indexes, values) in enumerate(zip(self._indexes, columns, strict=True)):
            if type(values) is list:
                try:
                    found[place] = list(map(indexes.get, values, _ALL_UNKNOWN))
                except TypeError:  # A list, where one id should be
                    continue
                is_readable[place] = True
        fields, rows = ((found == _UNKNOWN) & is_readable).nonzero()
        found[fields, rows] = [
            self._of_unknown(field, columns[field][row])
            for field, row in zip(fields.tolist(), rows.tolist(), strict=True)
        ]
        return found

    def _of_unknown(self, field: int, value: object) -> int:
        if type(value) is str:
            # Of words without spaces or signs, only a flag and a number can be spelled otherwise.
            if len(value) > len("false") and value.isalnum() and not self._has_floats[field]:
                return RARE
            return _UNKNOWN if _MAY_CHANGE(value) else RARE
        if type(value) is float:
            return RARE if value == value else NULL
        if type(value) is int:  # It may be too long for a float.
            return self._indexes[field].get(str(value), RARE)
        return _UNKNOWN

    def mostly_unseen(self, batch: Batch) -> set[str]:
        """The columns that may deserve a warning. One or two rows never do."""
        if len(batch.numbers) < 20:
            return set()
        shares = (batch.ids.single[:, self._id_places] == RARE).mean(axis=0)
        return {self._fields[place].feature.column for place in np.flatnonzero(shares >= 0.9)}


def _matrix(columns: list[list[object]]) -> np.ndarray | None:
    """None unless all are plain numbers."""
    if all(type(each) is list for each in columns) and _NUMBERS.issuperset(
        map(type, chain(*columns))
    ):
        with suppress(OverflowError):
            return np.array(columns, np.float64)
    return None


def _trained_type(each: Field) -> pa.DataType:
    return each.source.indexer.trained_types.get(each.feature.column, pa.null())


def _fits_a_dict(each: Field) -> bool:
    ids = each.source.indexer
    if _trained_type(each) == pa.float32():
        return False  # Python's floats have to be narrowed first.
    is_plain = isinstance(ids, Vocabulary) and ids.fixed == RARE + 1 and not each.source.holds_hex
    return is_plain and ids.size <= _LARGEST_DICT


def _as_dict(vocabulary: Indexer) -> dict[object, int]:
    """The indexes by text. An id that is a number's spelling is also under that number."""
    assert isinstance(vocabulary, Vocabulary)
    live = np.flatnonzero(vocabulary.admitted.counts)
    aliases = {form: number for form, number in vocabulary.aliases.items() if number != ABSENT}
    own = vocabulary.admitted.texts.take(live)
    texts = pa.concat_arrays([pa.array(aliases, own.type), own])
    indexes = np.append(np.array([*aliases.values()], int), live) + vocabulary.fixed
    keys = texts.to_numpy(zero_copy_only=False)
    places = np.flatnonzero(pc.match_substring_regex(texts, _NUMBER))
    numbers = keys[places].astype(np.float64)
    is_exact = spelled_ids(pa.array(numbers)).to_numpy(zero_copy_only=False) == keys[places]
    found = dict(zip([None, *keys], [NULL, *indexes.tolist()], strict=True))
    found.update(zip(numbers[is_exact].tolist(), indexes[places[is_exact]].tolist(), strict=True))
    return found
