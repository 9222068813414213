"""Splits text such as '["a", "b"]', 'a,b' or a sentence into a list of ids.

Each split function returns the items of all rows in one array, and each row's count of items. Its
`ids` argument is the feature's description, which names any delimiter.

ITEM_MARK is a control character that is put between the items, so that one split finds them.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import split_text, valid_text
from sqlrec_runtime.spec.columns import Ids
from sqlrec_runtime.spec.values import list_patterns as patterns
from sqlrec_runtime.spec.values.list_patterns import ITEM_MARK
from sqlrec_runtime.spec.values.words import WORD_REWRITES


def is_in_brackets(texts: pa.Array) -> np.ndarray:
    return _matches(texts, patterns.IN_BRACKETS)


def split_bare(texts: pa.Array, ids: Ids) -> tuple[pa.Array, np.ndarray]:
    """Splits lists that are written without brackets."""
    if ids.delimiter is not None:
        return split_text(texts, ids.delimiter)
    if not ids.pooled:
        return texts, np.ones(len(texts), np.int64)
    is_spaced = _matches(texts, patterns.SPACED_CODES)
    return split_text(_rewritten(texts, is_spaced, r"\s+", ","), ",")


def split_bracketed(texts: pa.Array, ids: Ids) -> tuple[pa.Array, np.ndarray]:
    """Splits lists in brackets. Quotes keep an item whole, and an unquoted null is NULL."""
    items, lengths = split_text(_with_marks(texts, ids), ITEM_MARK)
    items = pc.if_else(_matches(items, patterns.NULL_ITEM), None, items)
    is_quoted = _matches(items, patterns.QUOTED_ITEM)
    items = pc.if_else(is_quoted, pc.utf8_slice_codeunits(items, start=1, stop=-1), items)
    has_escapes = is_quoted & _matches(items, r"\\")
    if has_escapes.any():
        unescaped = map(_unescaped, items.filter(has_escapes).to_pylist())
        items = pc.replace_with_mask(items, has_escapes, pa.array(unescaped, items.type))
    return items, lengths


def split_words(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Splits free text into its words, in lower case."""
    texts = pc.utf8_lower(texts)
    for pattern, replacement in WORD_REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return split_text(texts, " ")


def _with_marks(texts: pa.Array, ids: Ids) -> pa.Array:
    """Removes each list's brackets, and separates its items with ITEM_MARK."""
    inside = pc.replace_substring_regex(texts, patterns.BRACKETS, "")
    if ids.delimiter == " ":
        is_spaced = ~_matches(inside, patterns.COMMA_OR_QUOTE)
    else:
        is_spaced = _matches(inside, patterns.SPACED_CODES)
    inside = _rewritten(inside, is_spaced, r"\s+", ",")
    # Without quotes, every comma ends an item, and that is much quicker to do.
    has_quotes = _matches(inside, "[\"']")
    marked = _rewritten(inside, has_quotes, *patterns.END_EACH_ITEM)
    marked = pc.if_else(has_quotes, marked, pc.replace_substring(inside, ",", ITEM_MARK))
    if ids.pairs is not None:
        is_map = _matches(texts, patterns.IN_BRACES)
        marked = _rewritten(marked, is_map, "$", ITEM_MARK)
        for pattern, replacement in patterns.entries_as_pairs(ids.pairs):
            marked = _rewritten(marked, is_map, pattern, replacement)
    return marked


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _rewritten(texts: pa.Array, chosen: np.ndarray, pattern: str, replacement: str) -> pa.Array:
    """Replaces the pattern in only those texts that the mask `chosen` marks."""
    if not chosen.any():
        return texts
    changed = pc.replace_substring_regex(texts.filter(chosen), pattern, replacement)
    return pc.replace_with_mask(texts, chosen, changed)


def _unescaped(text: str) -> str:
    return valid_text(re.sub(patterns.ESCAPE, _escaped_character, text))


def _escaped_character(match: re.Match[str]) -> str:
    letter = match[0][1]
    digits = match[0][2:]
    return chr(int(digits, 16)) if digits else patterns.ESCAPED_LETTERS.get(letter, letter)
