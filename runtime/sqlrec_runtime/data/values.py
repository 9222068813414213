"""Reads an Arrow column as numbers, timestamps or lists, whatever type it arrives in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dates import DateError, read_dates
from sqlrec_runtime.data.mixed import is_mixed, parts_of_mixed
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import BRACKETED, ISO_DAY, Number
from sqlrec_runtime.spec.values.list_patterns import ITEM_MARK

# Words that stand for a number or a missing value. All patterns here are in RE2's syntax, so that
# exported models can apply the same ones.
NUMBER_WORDS = (
    ("^(?i:true|yes)$", "1"),
    ("^(?i:false|no)$", "0"),
    (r"^(?i:n/?a|null|none|[-?])$", "nan"),
)
SPACES = r"[\s\v\x{1c}-\x{1f}\x{85}\p{Z}]"  # What Arrow trims
# In a list that is written as text: each outer bracket, with the quote next to it
BRACKETS_AND_QUOTES = r"""^\s*[\[{]\s*["']?|["']?\s*[\]}]\s*$"""
# What separates two items there: a comma or a pair of quotes, with any quotes and spaces around
BETWEEN_ITEMS = r"""["']\s*,?\s*["']|["']?\s*,\s*["']?"""


@contextmanager
def reading(column: str, array: pa.Array, wanted: str) -> Iterator[None]:
    """Turns an Arrow error in the block into an Error which says that `column` must hold `wanted`."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        example = re.search(r"Failed to parse [\w ]+: ('.*') as a scalar", str(error))
        detail = ""
        if example:
            detail = f", such as {example[1][:60]}"
        elif isinstance(error, pa.ArrowInvalid):
            detail = f" ({error})"
        raise Error(
            f"The column {column} must hold {wanted}, but it is {_type_name(array.type)}"
            f"{detail}. Cast or clean it first."
        ) from None


def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _type_name(kind.value_type)
    if is_mixed(kind):
        return "a list or a map in some rows"
    if pa.types.is_map(kind):
        return "a map"
    if is_list(kind):
        return f"a list of {_type_name(kind.value_type)}"
    return "text" if is_text(kind) else str(kind)


def is_list(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def is_text(kind: pa.DataType) -> bool:
    types = pa.types
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def valid_text(text: str) -> str:
    """Repairs surrogates, so that the text can be encoded as UTF-8.

    JSON writes a character beyond U+FFFF as two surrogates. Such pairs are joined, and a surrogate
    that stands alone becomes U+FFFD.
    """
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def plain(array: pa.Array) -> pa.Array:
    """The same values as one array of an ordinary type: no chunks, dictionary or extension type."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if isinstance(array.type, pa.UuidType):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.string())
    if isinstance(array.type, pa.BaseExtensionType):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_null(array.type) or pa.types.is_string_view(array.type):
        return array.cast(pa.string())
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array


def arrays_in(table: pa.Table) -> dict[str, pa.Array]:
    return {name: table[name].combine_chunks() for name in table.column_names}


def floats(array: pa.Array) -> np.ndarray:
    """Reads a column as float64, with NaN for NULL. A date or timestamp becomes seconds since 1970."""
    array = plain(array)
    if is_text(array.type):
        with suppress(pa.ArrowInvalid):
            return _blank_as_null(array).cast(pa.float64()).to_numpy(zero_copy_only=False)
        for word, number in NUMBER_WORDS:
            array = pc.replace_substring_regex(_blank_as_null(array), word, number)
    elif pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return floats(moments(array).cast(pa.int64())) / 1e6
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def read_matrix(feature: Number, array: pa.Array) -> np.ndarray:
    """Reads a numeric feature as float64 of shape (rows, size). A NULL or empty vector is all NaN."""
    if is_mixed(array.type):
        matrix = np.empty((len(array), feature.size))
        for rows, part in parts_of_mixed(array):
            matrix[rows] = read_matrix(feature, part)
        return matrix
    # A vector that was trained as a list may come as text.
    items, lengths = flatten(array, feature.delimiter or ("," if feature.size > 1 else None))
    values = floats(items) if feature.size > 1 else _numbers_or_seconds(items)
    if (lengths == feature.size).all():
        return values.reshape(len(array), feature.size)
    is_full = lengths == feature.size
    number_counts = np.bincount(
        np.repeat(np.arange(len(array)), lengths), ~np.isnan(values), len(array)
    )
    is_wrong = ~is_full & (number_counts > 0)
    if is_wrong.any():
        raise Error(
            f"The column {feature.column} must hold {feature.size} numbers in each row, but a row "
            f"has {lengths[is_wrong][0]}. Mend the rows, or correct the shape given to DENSE."
        )
    matrix = np.full((len(array), feature.size), np.nan)
    matrix[is_full] = values[np.repeat(is_full, lengths)].reshape(-1, feature.size)
    return matrix


def _numbers_or_seconds(array: pa.Array) -> np.ndarray:
    """Like `floats`, but also reads timestamps in ISO text, which is how JSON has to send them."""
    try:
        return floats(array)
    except pa.ArrowInvalid:
        if not is_text(array.type):
            raise
    is_moment = (
        pc.match_substring_regex(array, ISO_DAY).fill_null(False).to_numpy(zero_copy_only=False)
    )
    values = np.empty(len(array))
    values[~is_moment] = floats(array.filter(~is_moment))
    values[is_moment] = floats(moments(array.filter(is_moment)))
    return values


def moments(array: pa.Array) -> pa.Array:
    """Reads a column as timestamps in UTC, without a zone. A column of times of day stays as it is.

    A text date must be unambiguous by itself, so 05/02/2026 is refused.
    """
    array = plain(array)
    if pa.types.is_time(array.type):
        return array
    if array.is_null(nan_is_null=True).false_count == 0:  # pandas makes such a column float.
        return pa.nulls(len(array), pa.timestamp("us"))
    if is_text(array.type):
        array = _blank_as_null(array)
        # A time of day without a date is put on the first day of 1970.
        array = pc.replace_substring_regex(array, r"^(\d\d:\d\d(:|$))", r"1970-01-01 \1")
        try:
            return read_dates(array)
        except DateError as error:
            raise pa.ArrowInvalid(f"{error}; a date like 2026-01-31 is clear") from None
    if not (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)):
        raise pa.ArrowTypeError("not a date or time")
    return array.cast(pa.timestamp("us"), safe=False)


def flatten(array: pa.Array, delimiter: str | None) -> tuple[pa.Array, np.ndarray]:
    """Returns the items of all rows' lists in one array, and each row's count of items.

    A NULL row counts as one NULL item, and a value that is not a list as one item. Text is split at
    `delimiter`. Text in brackets is split at every comma, which suits numbers. For lists of ids,
    see lists.py.
    """
    array = plain(array)
    if is_text(array.type):
        is_bracketed = pc.match_substring_regex(array, BRACKETED)
        if is_bracketed.true_count:
            marked = pc.if_else(is_bracketed, _unbracketed(array), _marked(array, delimiter))
            return split_text(marked, ITEM_MARK)
        if delimiter is not None:
            return split_text(array, delimiter)
    if not is_list(array.type):
        return array, np.ones(len(array), np.int64)
    lengths = pc.list_value_length(array).fill_null(1).to_numpy().astype(np.int64)
    items = plain(array.flatten())
    if array.null_count:
        absent = np.repeat(array.is_null().to_numpy(zero_copy_only=False), lengths)
        items = items.take(pa.array(np.cumsum(~absent) - 1, mask=absent))
    return items, lengths


def _marked(text: pa.Array, delimiter: str | None) -> pa.Array:
    return text if delimiter is None else pc.replace_substring(text, delimiter, ITEM_MARK)


def _unbracketed(text: pa.Array) -> pa.Array:
    """Removes a list's brackets and puts ITEM_MARK between its items.

    In a list without commas or quotes, spaces separate the items.
    """
    bare = pc.replace_substring_regex(text, BRACKETS_AND_QUOTES, "")
    return pc.if_else(
        pc.match_substring_regex(text, """[,"']"""),
        pc.replace_substring_regex(bare, BETWEEN_ITEMS, ITEM_MARK),
        pc.replace_substring_regex(bare, r"\s+", ITEM_MARK),
    )


def split_text(text: pa.Array, delimiter: str) -> tuple[pa.Array, np.ndarray]:
    """Splits text into items, with results like `flatten`'s. It trims items and drops empty ones."""
    items, lengths = flatten(pc.split_pattern(text, delimiter), delimiter=None)
    items = pc.utf8_trim_whitespace(items)
    is_kept = pc.not_equal(items, "").fill_null(True).to_numpy(zero_copy_only=False)
    rows = np.repeat(np.arange(len(text)), lengths)
    return items.filter(is_kept), np.bincount(rows[is_kept], minlength=len(text))


def _blank_as_null(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)
