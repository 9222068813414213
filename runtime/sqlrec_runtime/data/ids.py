"""The one rule for when two values are the same id or category.

An id is its text as written, apart from its spaces: '10.1' is not '10.10', and 'Yes' is not 'True'.
A value of another type is first spelled as text, so 3, 3.0 and '3' are one id.

An id that is not known gets a second try by its loose form: see `second_try.py`. Models of formats
1 and 2 took more values for one id, and keep their own rule: see `old_ids.py`.
"""

from collections.abc import Callable
from decimal import Decimal

import farmhash
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import SPACES, plain

Spelling = Callable[[pa.Array], pa.Array]  # Converts values to the texts that ids are compared by

_INT64_RANGE = 2.0**63  # A whole float below this in size fits into an int64.
_DAY = r"\d{4}-\d\d-\d\d"  # 2026-01-31
_CLOCK = r"\d\d:\d\d"  # 09:30
_ZERO_WIDTH = r"[\x{200b}\x{feff}]"  # The zero-width space and the byte order mark
# A rewrite is a pattern and its replacement. All are in RE2's syntax, so that exported models can
# apply the same ones. These leave one plain space between words, and none around them.
SPACE_REWRITES = ((_ZERO_WIDTH, ""), (f"{SPACES}+", " "), ("^ | $", ""))
# A quick test that matches every text which SPACE_REWRITES change, and some that they do not
MAY_BE_UNTIDY = r"^ | $|  |[^ -~]"
# These give the *canonical form*, which all spellings of one number, boolean or time share.
REWRITES = (
    (r"^(?i:true|yes)$", "1"),
    (r"^(?i:false|no|-0\.0+)$", "0"),
    # 3.0 becomes 3.
    (r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1"),
    # 31.01.2026 and 2026/01/31 become 2026-01-31.
    (r"^(\d\d)\.(\d\d)\.(\d{4})($| )", r"\3-\2-\1\4"),
    (r"^(\d{4})/(\d\d)/(\d\d)($| )", r"\1-\2-\3\4"),
    # A timestamp loses its T and a zone of UTC.
    (rf"^({_DAY})[T ]({_CLOCK}[:.\d]*?)(?: ?(?:Z|UTC|\+00(?::?00)?))?$", r"\1 \2"),
    # Missing seconds are added. A fraction's trailing zeros and a time of midnight are dropped.
    (rf"^({_DAY} {_CLOCK})$", r"\1:00"),
    (rf"^((?:{_DAY} )?{_CLOCK}:\d\d)(?:(\.\d*[1-9])0*|\.0+)$", r"\1\2"),
    (rf"^({_DAY}) 00:00:00$", r"\1"),
)
# These give the *loose form*, which also ignores a decimal's trailing zeros. It is used only for
# hashed ids and for ids that are not known as written, since '1.10' may be a version and not 1.1.
LOOSE_REWRITES = ((r"^\s+|\s+$", ""), *REWRITES, (r"^(-?\d+\.\d*[1-9])0+$", r"\1"))
# A quick test that matches every text which REWRITES or LOOSE_REWRITES change
MAY_CHANGE = (
    rf"^(?:(?i:true|false|yes|no)$|-?\d+\.\d*0$|{_DAY}[T ]|{_CLOCK}:|\d\d\.\d\d\.|\d{{4}}/|\s)|\s$"
)


def spelled_ids(array: pa.Array) -> pa.Array:
    """Converts each value to text. Bytes that are not printable text become hexadecimal."""
    return spelled_with(array, _bytes_as_text)


def written_ids(array: pa.Array) -> pa.Array:
    """Converts each value to the text that identifies it: its spelling, with its spaces tidied."""
    texts = spelled_ids(array)
    if pa.types.is_primitive(array.type):
        return texts
    return rewritten(texts, SPACE_REWRITES, MAY_BE_UNTIDY)


def loose_forms(texts: pa.Array) -> pa.Array:
    return rewritten(texts, LOOSE_REWRITES)


def canonical_ids(array: pa.Array) -> pa.Array:
    """Converts each value to its canonical form, so that 'yes', 'true' and 1 all become '1'.

    Values that are different ids as written may thus get the same text.
    """
    is_settled = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
    return spelled_ids(array) if is_settled else rewritten(spelled_ids(array), REWRITES)


def rewritten(
    texts: pa.Array, rewrites: tuple[tuple[str, str], ...], may_change: str = MAY_CHANGE
) -> pa.Array:
    """Applies the rewrites to the texts that match `may_change`. If none does, returns `texts` itself."""
    chosen = pc.match_substring_regex(texts, may_change).fill_null(False)
    if not chosen.true_count:
        return texts
    changed = texts.filter(chosen)
    for pattern, replacement in rewrites:
        changed = pc.replace_substring_regex(changed, pattern, replacement)
    return pc.replace_with_mask(texts, chosen, changed)


def distinct_ids(array: pa.Array, spell: Spelling = canonical_ids) -> tuple[np.ndarray, pa.Array]:
    """Returns each row's index into the distinct values, and those values as `spell` writes them.

    NULL is among the values. Two distinct values may get the same text.
    """
    if isinstance(array, pa.DictionaryArray) and len(array.dictionary) <= len(array):
        ids = pa.concat_arrays([spell(plain(array.dictionary)), pa.nulls(1, pa.string())])
        return array.indices.cast(pa.int32()).fill_null(len(ids) - 1).to_numpy(), ids
    encoded = pc.dictionary_encode(plain(array), null_encoding="encode")
    return encoded.indices.to_numpy(), spell(encoded.dictionary)


def hash_buckets(ids: pa.Array, count: int) -> np.ndarray:
    """Hashes each id into one of `count` buckets. The bucket of NULL has no meaning.

    The hash is TensorFlow's to_hash_bucket_fast, so that an exported model agrees.
    """
    texts = ids.fill_null("").cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(farmhash.Fingerprint64, texts), np.uint64, len(texts))
    return (hashes % np.uint64(count)).astype(np.int64)


def spelled_with(array: pa.Array, bytes_text: Callable[[bytes], str]) -> pa.Array:
    """Converts each value to text, with `bytes_text` for bytes. Booleans become 1 and 0."""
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
    elif is_bytes(kind):
        return pa.array([v if v is None else bytes_text(v) for v in array.to_pylist()], pa.string())
    return array.cast(pa.string())


def is_bytes(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def _bytes_as_text(value: bytes) -> str:
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else value.hex()


def _float_text(array: pa.Array) -> pa.Array:
    """Writes floats as text. A whole number gets no decimal point, and NaN becomes NULL."""
    values = array.to_numpy(zero_copy_only=False)
    whole = (np.abs(values) < _INT64_RANGE) & (values == np.floor(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(whole, integers, pa.array(values, mask=np.isnan(values)).cast(pa.string()))


def _decimal_text(value: Decimal | None) -> str | None:
    if value is None:
        return None
    text = format(value, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text
