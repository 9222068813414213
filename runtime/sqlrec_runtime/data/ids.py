"""The one rule for when two values are the same id."""

from decimal import Decimal

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import plain

_INT64_RANGE = 2.0**63


def distinct_ids(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The distinct values as canonical text, NULL included, and each row's index into them."""
    if isinstance(array, pa.DictionaryArray) and len(array.dictionary) <= len(array):
        ids = pa.concat_arrays([id_text(plain(array.dictionary)), pa.nulls(1, pa.string())])
        return array.indices.cast(pa.int32()).fill_null(len(ids) - 1).to_numpy(), ids
    encoded = pc.dictionary_encode(plain(array), null_encoding="encode")
    return encoded.indices.to_numpy(), id_text(encoded.dictionary)


def hash_buckets(ids: pa.Array, count: int) -> np.ndarray:
    """As TensorFlow's to_hash_bucket_fast, which an exported model uses. NULL's has no meaning."""
    texts = ids.fill_null("").cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(farmhash.fingerprint64, texts), np.uint64, len(texts))
    return (hashes % np.uint64(count)).astype(np.int64)


def id_text(array: pa.Array) -> pa.Array:
    """One text for each id across types: 17, 17.0 and '17' are the same id, and '017' is not."""
    kind = array.type
    if pa.types.is_boolean(kind):
        array = array.cast(pa.int8())
    elif pa.types.is_floating(kind):
        return _float_text(array)
    elif pa.types.is_decimal(kind) and kind.scale:
        return pa.array([_decimal_text(value) for value in array.to_pylist()], pa.string())
    elif pa.types.is_timestamp(kind):
        text = array.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(text, r"( 00:00:00)?\.000000$", "")
    elif pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        texts = [None if value is None else value.hex() for value in array.to_pylist()]
        return pa.array(texts, pa.string())
    return array.cast(pa.string())


def _float_text(array: pa.Array) -> pa.Array:
    values = array.to_numpy(zero_copy_only=False)
    whole = (np.abs(values) < _INT64_RANGE) & (values == np.floor(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(whole, integers, pa.array(values, mask=np.isnan(values)).cast(pa.string()))


def _decimal_text(value: Decimal | None) -> str | None:
    if value is None:
        return None
    text = format(value, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text
