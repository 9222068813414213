"""Finds items or users by what a person types, best matches first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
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

# How well a row matches, from the best. A whole title may also have something in brackets.
_WHOLE_ID, _WHOLE_TITLE, _WORDS_OF_TITLE, _STARTS_IN_TITLE, _START_OF_ID, _WORDS, _ANYWHERE = range(
    7
)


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
    rows: pa.Table,
    ids: Sequence[str],
    title: str | None,
    text: str,
    count: int,
    popularity: np.ndarray | None = None,
) -> np.ndarray:
    """The numbers of rows that have all words of the text, in any order, case and column."""
    wanted = _folded(pa.array([text.strip()[:_MAX_CHARACTERS]]))[0].as_py()
    words = (re.findall(r"[^\W_]+", wanted) or wanted.split())[:_MAX_WORDS]
    if not words:
        return np.arange(min(count, len(rows)))
    search = _Search(wanted, words, ids, title, popularity)
    if len(matches := search.best_in(rows, count, joins_words=False)):
        return matches
    return search.best_in(rows, count, joins_words=True)


@dataclass(frozen=True)
class _Search:
    wanted: str
    words: list[str]
    ids: Sequence[str]
    title: str | None
    popularity: np.ndarray | None

    def best_in(self, rows: pa.Table, count: int, joins_words: bool) -> np.ndarray:
        """With `joins_words`, which takes longer, spiderman finds Spider-Man."""
        names = [name for name in rows.column_names if name in self.ids or _holds_words(rows[name])]
        best = np.zeros((4, 0))  # For each match: three keys to order by, and its row
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            give_way()
            part = rows.slice(start, _ROWS_AT_A_TIME)
            columns = {name: _folded(spelled_ids(plain(part[name]))) for name in names}
            whole = pc.binary_join_element_wise(*columns.values(), " ")
            if joins_words:
                whole = pc.replace_substring_regex(whole, r"\pP", "")
            has_words = reduce(pc.and_, (pc.match_substring(whole, word) for word in self.words))
            if len(matches := pc.indices_nonzero(has_words).to_numpy().astype(np.int64)):
                matching = {name: column.take(matches) for name, column in columns.items()}
                keys = self._order(matching, whole.take(matches), start + matches)
                best = np.hstack([best, keys])
                best = best[:, np.lexsort(best[::-1])[:count]]
        return best[-1].astype(np.int64)

    def _order(
        self, columns: dict[str, pa.Array], whole: pa.Array, rows: np.ndarray
    ) -> list[np.ndarray]:
        """By their class. Then matches of titles go by popularity, and those and ids by length."""
        ids = pc.binary_join_element_wise(*(columns[name] for name in self.ids), " ")
        titles = columns.get(self.title or "", ids)
        word_end = f"($|{_NOT_A_LETTER})"
        has_whole_words = _has_all(titles, self.words, word_end)
        letters = pc.replace_substring_regex(titles, rf"\(.*\)|{_NOT_A_LETTER}", "")
        has_no_others = pc.less_equal(pc.utf8_length(letters), sum(map(len, self.words)))
        conditions = {
            _WHOLE_ID: pc.equal(ids, self.wanted),
            _WHOLE_TITLE: pc.and_(has_whole_words, has_no_others),
            _WORDS_OF_TITLE: has_whole_words,
            _STARTS_IN_TITLE: _has_all(titles, self.words, ""),
            _START_OF_ID: pc.starts_with(ids, self.wanted),
            _WORDS: _has_all(whole, self.words, word_end),
        }
        masks = [each.to_numpy(zero_copy_only=False) for each in conditions.values()]
        classes = np.select(masks, list(conditions), _ANYWHERE)
        is_of_title = classes < _START_OF_ID
        popularity = np.zeros(len(rows))
        if self.popularity is not None and self.title is not None:
            popularity = np.where(is_of_title, self.popularity[rows], 0)
        lengths = np.select(
            [is_of_title, classes == _START_OF_ID],
            [pc.utf8_length(titles).to_numpy(), pc.utf8_length(ids).to_numpy()],
        )
        return [classes, -popularity, lengths, rows]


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
