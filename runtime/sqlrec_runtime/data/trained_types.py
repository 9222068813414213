"""Respells ids that arrive without their type, as in JSON, to match the type that training had.

Only timestamps and floats need this, since one such value has several spellings.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dates import TextDates
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import is_list, is_text, plain

# A timestamp with an offset from UTC, such as 2026-01-31T09:30+01:00
_WITH_OFFSET = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d[:.\d]* ?[+-]\d\d(:?\d\d)?$"
WITH_EXPONENT = r"^-?\d+(?:\.\d+)?[eE][-+]?\d{1,3}$"  # Such as 7e-07
_FRACTION = r"^-?\d+\.\d+$"  # Such as 0.25


def respell_as_trained(ids: pa.Array, column_type: pa.DataType) -> pa.Array:
    """Respells `ids` as a training column of `column_type` would have spelled them."""
    trained = _id_type(column_type)
    if not (pa.types.is_timestamp(trained) or pa.types.is_floating(trained)):
        return ids
    ids = plain(ids)
    if pa.types.is_timestamp(trained) and is_text(ids.type):
        return _respelled(ids, _WITH_OFFSET, _in_utc)
    if pa.types.is_float32(trained) and (is_text(ids.type) or pa.types.is_float64(ids.type)):
        return _respelled(spelled_ids(ids), f"{_FRACTION}|{WITH_EXPONENT}", _narrowed)
    if pa.types.is_float64(trained) and is_text(ids.type):
        # Each language has its own way with exponents: 7e-07 or 7E-7.
        return _respelled(ids, WITH_EXPONENT, _as_float64)
    return ids


def _id_type(column_type: pa.DataType) -> pa.DataType:
    """The type of the ids in a column of single ids, of lists or of maps."""
    if pa.types.is_map(column_type):
        return column_type.key_type
    return column_type.value_type if is_list(column_type) else column_type


def _respelled(texts: pa.Array, pattern: str, spell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Applies `spell` to the texts that match the pattern. A text that it cannot read stays as it is."""
    is_chosen = pc.match_substring_regex(texts, pattern).fill_null(False)
    if not is_chosen.true_count:
        return texts
    texts = texts.cast(pa.string())
    chosen = texts.filter(is_chosen)
    return pc.replace_with_mask(texts, is_chosen, pc.coalesce(spell(chosen), chosen))


def _in_utc(texts: pa.Array) -> pa.Array:
    """Spells timestamps in UTC, so that one moment is one id in whichever zone it is written."""
    return spelled_ids(pa.array(TextDates(texts).under("ymd"), from_pandas=True))


def _as_float64(texts: pa.Array) -> pa.Array:
    return spelled_ids(texts.cast(pa.float64()))


def _narrowed(texts: pa.Array) -> pa.Array:
    """Spells each number as a float32 if it is exactly one.

    Python and JSON have no float32, so they write its 0.1 as 0.10000000149011612.
    """
    wide = texts.cast(pa.float64()).to_numpy()
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
    return pc.if_else(narrow == wide, spelled_ids(pa.array(narrow)), _as_float64(texts))
