"""Repeats data/list_text.py in TensorFlow: reads the ids of a list that is written as text in brackets.

A SavedModel needs this for text such as ["a", "b"] or {1,2}. Regular expressions put ITEM_MARK
after each item, values.py splits at those marks, and `unquoted` then removes the quotes and
escapes.
"""

import numpy as np
import tensorflow as tf

from sqlrec_runtime.spec.columns import Ids
from sqlrec_runtime.spec.values import list_patterns as patterns
from sqlrec_runtime.spec.values.list_patterns import ITEM_MARK

_CODE_UNIT = r"\\u[0-9a-fA-F]{4}"  # JSON's escape for one 16-bit unit of UTF-16


def matches(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    """Whether the pattern is found anywhere in each text."""
    return tf.strings.regex_full_match(texts, f"(?s:.*)(?:{pattern})(?s:.*)")


def bracketed_with_marks(texts: tf.Tensor, ids: Ids) -> tf.Tensor:
    """Returns each list without its brackets, and with ITEM_MARK after each item."""
    inside = tf.strings.regex_replace(texts, patterns.BRACKETS, "")
    if ids.delimiter == " ":
        is_spaced = ~matches(inside, patterns.COMMA_OR_QUOTE)
    else:
        is_spaced = matches(inside, patterns.SPACED_CODES)
    inside = tf.where(is_spaced, tf.strings.regex_replace(inside, r"\s+", ","), inside)
    marked = tf.strings.regex_replace(inside, *patterns.END_EACH_ITEM)
    if ids.pairs is None:
        return marked
    entries = marked
    for pattern, replacement in patterns.entries_as_pairs(ids.pairs):
        entries = tf.strings.regex_replace(entries, pattern, replacement)
    return tf.where(matches(texts, patterns.IN_BRACES), entries, marked)


def unquoted(items: tf.Tensor, null: tf.Tensor) -> tf.Tensor:
    """Returns the id that each item stands for. An item that spells NULL becomes `null`."""
    inside = tf.strings.regex_replace(items, r"(?s)^.(.*).$", r"\1")
    bare = tf.where(matches(items, patterns.NULL_ITEM), null, items)
    return tf.where(matches(items, patterns.QUOTED_ITEM), _unescaped(inside), bare)


def _unescaped(texts: tf.Tensor) -> tf.Tensor:
    """Replaces backslash escapes by the characters that they stand for.

    The text is split at its escapes, and joined again in UTF-16, in which JSON's escapes are
    written.
    """
    apart = tf.strings.regex_replace(texts, patterns.ESCAPE, rf"{ITEM_MARK}\0{ITEM_MARK}")
    split = tf.strings.split(apart, ITEM_MARK)
    pieces = tf.strings.regex_replace(split.flat_values, r"^\\x(..)$", r"\\u00\1")
    for letter, character in patterns.ESCAPED_LETTERS.items():
        pieces = tf.strings.regex_replace(pieces, rf"^\\{letter}$", character)
    is_code = tf.strings.regex_full_match(pieces, _CODE_UNIT)
    codes = _code_units(tf.where(is_code, pieces, r"\u0000"))
    pieces = tf.strings.regex_replace(pieces, r"^\\", "")
    pieces = tf.where(is_code, codes, tf.strings.unicode_transcode(pieces, "UTF-8", "UTF-16-BE"))
    joined = tf.strings.unsorted_segment_join(pieces, split.value_rowids(), tf.size(texts))
    return tf.strings.unicode_transcode(joined, "UTF-16-BE", "UTF-8")


def _code_units(escapes: tf.Tensor) -> tf.Tensor:
    r"""Returns the two bytes that each \uXXXX stands for."""
    letters = tf.io.decode_raw(tf.strings.lower(escapes), tf.uint8, fixed_length=6)[:, 2:]
    letters = tf.cast(letters, tf.int32)
    digits = tf.where(letters >= ord("a"), letters - ord("a") + 10, letters - ord("0"))
    every_byte = tf.constant(np.array([bytes([byte]) for byte in range(256)], object))
    both = tf.gather(every_byte, 16 * digits[:, 0::2] + digits[:, 1::2])
    return tf.strings.reduce_join(both, axis=1)
