"""Ids that came without their type, as JSON's do, spelled as the type that training had."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dates import TextDates
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import is_list, is_text, plain

_WITH_OFFSET = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d[:.\d]* ?[+-]\d\d(:?\d\d)?$"
_FRACTION = r"^-?\d+\.\d+(e-\d{1,2})?$"


def as_trained(ids: pa.Array, column_type: pa.DataType) -> pa.Array:
    trained = _id_type(column_type)
    if not (pa.types.is_timestamp(trained) or pa.types.is_float32(trained)):
        return ids
    ids = plain(ids)
    if pa.types.is_timestamp(trained) and is_text(ids.type):
        return _in_utc(ids.cast(pa.string()))
    if pa.types.is_float32(trained) and (is_text(ids.type) or pa.types.is_float64(ids.type)):
        return _narrowed(spelled_ids(ids))
    return ids


def _id_type(column_type: pa.DataType) -> pa.DataType:
    """The type of the ids in a column of single ids, of lists or of maps."""
    if pa.types.is_map(column_type):
        return column_type.key_type
    return column_type.value_type if is_list(column_type) else column_type


def _in_utc(texts: pa.Array) -> pa.Array:
    """One moment is one id, in whichever zone it is written."""
    has_offset = pc.match_substring_regex(texts, _WITH_OFFSET).fill_null(False)
    if not has_offset.true_count:
        return texts
    written = texts.filter(has_offset)
    times = pa.array(TextDates(written).under("ymd"), from_pandas=True)
    return pc.replace_with_mask(texts, has_offset, pc.coalesce(spelled_ids(times), written))


def _narrowed(texts: pa.Array) -> pa.Array:
    """Python and JSON have no float32, so they write its 0.1 as 0.10000000149011612."""
    is_fraction = pc.match_substring_regex(texts, _FRACTION).fill_null(False)
    written = texts.filter(is_fraction)
    wide = written.cast(pa.float64()).to_numpy()
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
    respelled = pc.if_else(narrow == wide, spelled_ids(pa.array(narrow)), written)
    return pc.replace_with_mask(texts, is_fraction, respelled)
