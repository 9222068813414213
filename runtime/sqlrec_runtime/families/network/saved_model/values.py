"""Repeats data/values.py in TensorFlow: reads an input tensor of a SavedModel as ids, numbers or dates.

`items_of` flattens a column, whether it holds single values, padded lists, or lists written as
text. The other functions convert those items. signature.py defines the marks for NULL and for
padding.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from sqlrec_runtime.data import values as rules
from sqlrec_runtime.families.network.saved_model import list_text
from sqlrec_runtime.families.network.saved_model.signature import MARKS, Input
from sqlrec_runtime.spec.columns import BRACKETED, MAP_PAIRS, Ids
from sqlrec_runtime.spec.values.list_patterns import IN_BRACKETS, ITEM_MARK
from sqlrec_runtime.spec.values.words import WORD_REWRITES

_DAY = 86_400 * 10**6  # In microseconds
_MAX_DECIMALS = 22  # The most decimals with which a float id is written


class Items(NamedTuple):
    """A column's values, with all lists laid end to end. Each tensor has an entry for each item."""

    values: tf.Tensor
    is_null: tf.Tensor
    rows: tf.Tensor  # Each item's row, rising
    weights: tf.Tensor
    meaning: str = ""  # As in `Input`, such as "timestamp"


def items_of(column: Input, tensor: tf.Tensor, layout: Ids) -> Items:
    """Flattens a column into items, and splits any id:weight pairs.

    `layout` says how the column's lists are written, also where they hold numbers.
    """
    null, padding = (tf.constant(mark, tensor.dtype) for mark in MARKS[column.dtype])
    if column.is_list:
        places = tf.where(tensor != padding)
        values = tf.gather_nd(tensor, places)
        rows = places[:, 0]
    elif layout.pooled and column.dtype == "string":
        values, rows = _items_in_text(tensor, layout, null)
    else:
        values = tensor
        rows = tf.range(tf.size(tensor, tf.int64))
    is_null = tf.math.is_nan(values) if values.dtype.is_floating else values == null
    weights = tf.ones_like(rows, tf.float64)
    pairs = MAP_PAIRS if column.meaning == "map" else layout.pairs
    if pairs is not None and column.dtype == "string":
        pattern = "(?s)^(.*)" + _literal(pairs) + "(.*)$"
        has_weight = tf.strings.regex_full_match(values, pattern)
        written_weights = _parsed(
            tf.where(has_weight, tf.strings.regex_replace(values, pattern, r"\2"), "")
        )
        weights = tf.where(tf.math.is_nan(written_weights), weights, written_weights)
        values = _trimmed(tf.strings.regex_replace(values, pattern, r"\1"))
    return Items(values, is_null, rows, weights, column.meaning)


def numbers(items: Items) -> tf.Tensor:
    """Returns the items as float64, with NaN for NULL. A timestamp is in seconds."""
    if items.values.dtype == tf.string:
        return _parsed(tf.where(items.is_null, "", items.values))
    values = tf.cast(items.values, tf.float64) / (1e6 if items.meaning == "timestamp" else 1)
    return tf.where(items.is_null, tf.constant(np.nan, tf.float64), values)


def matrix(items: Items, count: tf.Tensor, size: int) -> tf.Tensor:
    """Returns the items as (count, size) numbers.

    A NULL or empty vector is a row of NaN. A vector of another length is an error.
    """
    values = numbers(items)
    lists = tf.RaggedTensor.from_value_rowids(values, items.rows, count, validate=False)
    known = tf.reduce_any(~tf.math.is_nan(lists), axis=1)
    check = tf.debugging.Assert(
        tf.reduce_all(~known | (lists.row_lengths() == size)), [f"Expected {size} numbers in a row"]
    )
    with tf.control_dependencies([check]):
        return tf.ensure_shape(lists.to_tensor(np.nan, shape=[None, size]), [None, size])


def texts(items: Items) -> tf.Tensor:
    """Returns the text of each id, as the encoder would write it."""
    values = items.values
    if values.dtype == tf.string:
        return values
    if items.meaning in ("time", "timestamp"):
        return _moment_texts(tf.where(items.is_null, tf.zeros_like(values), values), items.meaning)
    if values.dtype == tf.int64:
        return tf.strings.as_string(values)
    # A float is written with the fewest decimals that give the same number back.
    shortest = tf.strings.as_string(values, precision=_MAX_DECIMALS)
    for decimals in range(_MAX_DECIMALS - 1, 0, -1):
        shorter = tf.strings.as_string(values, precision=decimals)
        shortest = tf.where(
            tf.strings.to_number(shorter, values.dtype) == values, shorter, shortest
        )
    is_whole = (values == tf.floor(values)) & (tf.abs(values) < 2.0**63)
    return tf.where(is_whole, tf.strings.as_string(tf.cast(values, tf.int64)), shortest)


def calendar(microseconds: tf.Tensor) -> dict[str, tf.Tensor]:
    """Returns the year, month, day, weekday (Monday is 0) and hour of microseconds since 1970.

    This is Howard Hinnant's civil_from_days, which counts in eras of 400 years (146,097 days) that
    start in March. 719,468 days lie between 0000-03-01 and 1970-01-01.
    """
    days = microseconds // _DAY
    era = (days + 719_468) // 146_097
    day_of_era = (days + 719_468) % 146_097
    year = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_of_year = day_of_era - (365 * year + year // 4 - year // 100)
    from_march = (5 * day_of_year + 2) // 153
    return {
        "year": era * 400 + year + from_march // 10,
        "month": (from_march + 2) % 12 + 1,
        "day": day_of_year - (153 * from_march + 2) // 5 + 1,
        "weekday": (days + 3) % 7,  # 1970-01-01 was a Thursday.
        "hour": microseconds % _DAY // (3600 * 10**6),
    }


def _moment_texts(microseconds: tf.Tensor, meaning: str) -> tf.Tensor:
    """Writes times or timestamps as text.

    A timestamp on a whole second has no fraction, and one at midnight is only its date.
    """

    def joined(separator: str, *parts: tuple[tf.Tensor, int]) -> tf.Tensor:
        return tf.strings.join(
            [tf.strings.as_string(value, width=width, fill="0") for value, width in parts],
            separator,
        )

    parts = calendar(microseconds)
    seconds = microseconds // 10**6
    clock = joined(":", (parts["hour"], 2), (seconds // 60 % 60, 2), (seconds % 60, 2))
    clock += "." + joined("", (microseconds % 10**6, 6))
    if meaning == "time":
        return clock
    date = joined("-", (parts["year"], 4), (parts["month"], 2), (parts["day"], 2))
    return tf.strings.regex_replace(date + " " + clock, r"( 00:00:00)?\.000000$", "")


def _parsed(text: tf.Tensor) -> tf.Tensor:
    """Parses text as float64. Empty text is NaN."""
    text = rewritten(_trimmed(text), rules.NUMBER_WORDS)
    return tf.strings.to_number(tf.where(text == "", "nan", text), tf.float64)


def rewritten(text: tf.Tensor, rewrites: tuple[tuple[str, str], ...]) -> tf.Tensor:
    """Applies each (regular expression, replacement) in turn."""
    for pattern, replacement in rewrites:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text


def _items_in_text(texts: tf.Tensor, layout: Ids, null: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Splits lists that are written as text, and returns the items and each one's row."""
    if layout.words:
        spaced = rewritten(tf.strings.lower(texts, "utf-8"), WORD_REWRITES)
        return _split(tf.where(texts == null, texts, _delimited(spaced, " ")))
    if not layout.quotes:
        return _split(_marked(texts, layout.delimiter))
    is_bracketed = list_text.matches(texts, IN_BRACKETS)
    bracketed = list_text.bracketed_with_marks(texts, layout)
    items, rows = _split(tf.where(is_bracketed, bracketed, _delimited(texts, layout.delimiter)))
    return tf.where(tf.gather(is_bracketed, rows), list_text.unquoted(items, null), items), rows


def _split(marked: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Splits at ITEM_MARK, and returns the trimmed items that are not empty, and their rows."""
    split = tf.strings.split(marked, ITEM_MARK)
    items = _trimmed(split.flat_values)
    return items[items != ""], split.value_rowids()[items != ""]


def _delimited(text: tf.Tensor, delimiter: str | None) -> tf.Tensor:
    """Replaces each delimiter by ITEM_MARK."""
    if delimiter is None:
        return text
    return tf.strings.regex_replace(text, _literal(delimiter), ITEM_MARK)


def _marked(text: tf.Tensor, delimiter: str | None) -> tf.Tensor:
    """Puts ITEM_MARK between the items of each list, which is either in brackets or delimited."""
    replace = tf.strings.regex_replace
    mark = ITEM_MARK
    bare = replace(text, rules.BRACKETS_AND_QUOTES, "")
    has_commas_or_quotes = tf.strings.regex_full_match(text, """(?s).*[,"'].*""")
    items = tf.where(
        has_commas_or_quotes, replace(bare, rules.BETWEEN_ITEMS, mark), replace(bare, r"\s+", mark)
    )
    return tf.where(
        tf.strings.regex_full_match(text, BRACKETED), items, _delimited(text, delimiter)
    )


def _trimmed(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(text, f"^{rules.SPACES}+|{rules.SPACES}+$", "")


def _literal(text: str) -> str:
    """Returns a regular expression that matches exactly this text."""
    return "".join(f"\\x{{{ord(char):x}}}" for char in text)
