"""Finds items or users by what a person types, best matches first."""

import re
import string
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.id_table import holds_text
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.pacing import give_way

_ROWS_AT_A_TIME = 8192
_MAX_WORDS = 12
_MAX_CHARACTERS = 200
_SAMPLED_ITEMS = 1000
_NOT_A_LETTER = r"[^\pL\pN]"
_ADDRESS = r"^\s*(https?:|data:|//)"
_NAMES_A_TITLE = re.compile(r"((item|product|article|movie|display)[ _]?)?(title|name)", re.I)
_MAY_NAME_A_TITLE = re.compile("title|name|headline", re.I)

# How well a row matches, from the best. Within the first four, the shorter text comes first.
_WHOLE_ID, _WORDS_OF_TITLE, _STARTS_OF_WORDS_OF_TITLE, _START_OF_ID, _WORDS, _ANYWHERE = range(6)


def title_column(items: pa.Table, ids: Sequence[str]) -> str | None:
    """The column that a person would call an item by. Unlike a brand's name, it tells items apart."""
    sample = items.take(np.arange(0, len(items), max(1, len(items) // _SAMPLED_ITEMS)))
    merits = {}
    for name in sample.column_names:
        if name in ids or not holds_text(sample[name]):
            continue
        texts = plain(sample[name]).drop_null()
        if not len(texts) or _share_matching(texts, _ADDRESS) > 0.5:
            continue
        variety = len(texts.unique()) / len(texts)
        if _NAMES_A_TITLE.fullmatch(name):
            merits[name] = 3, variety
        elif variety > 0.5 and _MAY_NAME_A_TITLE.search(name):
            merits[name] = 2, variety
        elif variety > 0.5 and _share_matching(texts, r"\S\s+\S") > 0.5:
            merits[name] = 1, variety
    return max(merits, key=merits.__getitem__, default=None)


def best_matches(
    rows: pa.Table, ids: Sequence[str], title: str | None, text: str, count: int
) -> np.ndarray:
    """The numbers of rows that have all words of the text, in any order, case and column."""
    wanted = _folded(pa.array([text.strip()[:_MAX_CHARACTERS]]))[0].as_py()
    words = [word.strip(string.punctuation) or word for word in wanted.split()[:_MAX_WORDS]]
    if not words:
        return np.arange(min(count, len(rows)))
    names = [name for name in rows.column_names if name in ids or _holds_words(rows[name])]
    best = np.zeros((3, 0), np.int64)  # For each match: its class, its length and its row
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        give_way()
        part = rows.slice(start, _ROWS_AT_A_TIME)
        columns = {name: _folded(spelled_ids(plain(part[name]))) for name in names}
        whole = pc.binary_join_element_wise(*columns.values(), " ")
        has_words = reduce(pc.and_, (pc.match_substring(whole, word) for word in words))
        if not len(matches := pc.indices_nonzero(has_words).to_numpy()):
            continue
        id_texts = pc.binary_join_element_wise(*(columns[name].take(matches) for name in ids), " ")
        titles = id_texts if title not in columns else columns[title].take(matches)
        merits = _merits(wanted, words, id_texts, titles, whole.take(matches))
        best = np.hstack([best, [*merits, start + matches.astype(np.int64)]])
        best = best[:, np.lexsort(best[::-1])[:count]]
    return best[2]


def _merits(
    wanted: str, words: list[str], ids: pa.Array, titles: pa.Array, whole: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    """The class of each match, and the length that orders it within that."""
    word_end = f"($|{_NOT_A_LETTER})"
    conditions = {
        _WHOLE_ID: pc.equal(ids, wanted),
        _WORDS_OF_TITLE: _has_all(titles, words, word_end),
        _STARTS_OF_WORDS_OF_TITLE: _has_all(titles, words, ""),
        _START_OF_ID: pc.starts_with(ids, wanted),
        _WORDS: _has_all(whole, words, word_end),
    }
    masks = [each.to_numpy(zero_copy_only=False) for each in conditions.values()]
    classes = np.select(masks, list(conditions), _ANYWHERE)
    lengths = np.select(
        [classes < _START_OF_ID, classes == _START_OF_ID],
        [pc.utf8_length(titles).to_numpy(), pc.utf8_length(ids).to_numpy()],
    )
    return classes, lengths


def _has_all(texts: pa.Array, words: list[str], ending: str) -> pa.Array:
    """Whether each of the words stands at the start of a word of the text."""
    patterns = (f"(^|{_NOT_A_LETTER}){re.escape(word)}{ending}" for word in words)
    return reduce(pc.and_, (pc.match_substring_regex(texts, pattern) for pattern in patterns))


def _folded(texts: pa.Array) -> pa.Array:
    """In lower case and without accents."""
    texts = texts.cast(pa.string()).fill_null("")
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return pc.ascii_lower(texts)
    return pc.utf8_lower(
        pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"\p{Mn}", "")
    )


def _holds_words(column: pa.ChunkedArray) -> bool:
    """An image that is written into its address would match any short text by chance."""
    return holds_text(column) and _share_matching(plain(column[:20]), "^data:") < 0.5


def _share_matching(texts: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(texts.cast(pa.string()), pattern)).as_py() or 0)
