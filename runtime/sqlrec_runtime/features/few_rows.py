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
        direct = {*encoder.scalars.keys, *self._fields}
        self._others = [key for key in encoder.reads if key not in direct]

    def encode(self, columns: Sequence[list[object]], tally: Tally) -> Batch:
        """`columns` are in the order of the encoder's."""
        encoder, others = self._encoder, list(self._others)
        found = []
        for each, indexes, column in zip(
            self._fields, self._indexes, self._id_columns, strict=True
        ):
            own = _looked_up(indexes, columns[column])
            if own is None:
                others.append(each)
            found.append(own or [NULL] * len(columns[0]))
        numbers = [columns[place] for place in self._number_columns]
        matrix = _matrix(numbers)
        names = {name for key in others for name in encoder.reads[key]}
        names |= {each.column for each in encoder.scalars.sources} if matrix is None else set()
        arrays = {name: array_of(name, columns[encoder.columns.index(name)]) for name in names}

        parts = encoder.parts(arrays, tally, others)
        batch = encoder.assemble(parts, len(columns[0]))
        if found:
            direct = (
                [n for n, each in enumerate(self._fields) if each not in parts] if parts else ...
            )
            batch.ids.single[:, self._id_places[direct]] = np.array(found, np.int32)[direct].T
        if matrix is None:
            encoder.scalars.fill(batch, arrays, tally)
        elif numbers:
            encoder.scalars.write(batch, matrix)
        return batch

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


def _fits_a_dict(each: Field) -> bool:
    ids = each.source.indexer
    if ids.trained_types.get(each.feature.column) == pa.float32():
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


def _looked_up(indexes: dict[object, int], values: list[object]) -> list[int] | None:
    """None if a value is unknown, and its spelling is not plainly final."""
    if type(values) is not list:
        return None
    try:
        found = list(map(indexes.get, values, repeat(_UNKNOWN)))
    except TypeError:  # A list, where one id should be
        return None
    place = -1
    for _ in range(found.count(_UNKNOWN)):
        place = found.index(_UNKNOWN, place + 1)
        value = values[place]
        if type(value) is float:
            found[place] = RARE if value == value else NULL
        elif type(value) is int:  # It may be too long for a float.
            found[place] = indexes.get(str(value), RARE)
        elif type(value) is str and not _MAY_CHANGE(value):
            found[place] = RARE
        else:
            return None
    return found
