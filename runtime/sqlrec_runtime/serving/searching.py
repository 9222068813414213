"""Finds items or users by the text that a person types, for `LoadedModel.search` and the console.

There is no index: each search scans the id and the text columns of a table. A row matches if it has
all the words. Matches are ranked by where the words are, with a whole id or title first.
"""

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
# The typed text is cut to this many words and characters.
_MAX_WORDS = 12
_MAX_CHARACTERS = 200
_SAMPLED_ITEMS = 1000  # About how many rows are read to guess the title's column
_SAMPLED_FOR_IMAGES = 20  # The rows that are read to tell whether a column holds images
_NOT_A_LETTER = r"[^\pL\pN]"  # Neither a letter nor a digit, in Arrow's syntax
_ADDRESS = r"^\s*(https?:|data:|//)"  # The start of a web address
_NAMES_A_TITLE = re.compile(r"((item|product|article|movie|display)[ _]?)?(title|name)", re.I)
_MAY_NAME_A_TITLE = re.compile("title|name|headline", re.I)

# The classes of matches, from the best
_WHOLE_ID = 0
_WHOLE_TITLE = 1  # The title has these words and no others, except for any in parentheses.
_WORDS_OF_TITLE = 2
_STARTS_IN_TITLE = 3  # Each word is the start of one in the title.
_START_OF_ID = 4
_WORDS = 5  # The words are whole ones, in any columns.
_ANYWHERE = 6


def title_column(items: pa.Table, ids: Sequence[str]) -> str | None:
    """Guesses the column that a person would call an item by, or returns None.

    The best is named like "title" or "product_name". Failing that, its values must mostly differ,
    unlike a brand's, and it has such a word in its name or several words in most values. A column
    of web addresses is never a title.
    """
    sample = items.take(np.arange(0, len(items), max(1, len(items) // _SAMPLED_ITEMS)))
    merits = {}  # By column: the strength of the evidence, and the share of distinct values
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
    """Returns the numbers of up to `count` rows that have all words of the text, best first.

    The words may be in any order, case and column. `ids` are the id's columns, `title` is the
    title's, and `popularity` has a value for each row. An empty text gives the first rows.
    """
    folded_text = _folded(pa.array([text.strip()[:_MAX_CHARACTERS]]))[0].as_py()
    words = (re.findall(r"[^\W_]+", folded_text) or folded_text.split())[:_MAX_WORDS]
    if not words:
        return np.arange(min(count, len(rows)))
    search = _Search(folded_text, words, ids, title, popularity)
    matches = search.best_in(rows, count, joins_words=False)
    if len(matches):
        return matches
    return search.best_in(rows, count, joins_words=True)


@dataclass(frozen=True)
class _Search:
    text: str  # In lower case and without accents, as the words are
    words: list[str]
    ids: Sequence[str]
    title: str | None
    popularity: np.ndarray | None

    def best_in(self, rows: pa.Table, count: int, joins_words: bool) -> np.ndarray:
        """Returns the numbers of the best `count` matching rows.

        With `joins_words`, which takes longer, punctuation is ignored: spiderman finds Spider-Man.
        """
        names = [name for name in rows.column_names if name in self.ids or _holds_words(rows[name])]
        # A column for each of the best matches so far: three sort keys, and its row
        best = np.zeros((4, 0))
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            give_way()
            part = rows.slice(start, _ROWS_AT_A_TIME)
            columns = {name: _folded(spelled_ids(plain(part[name]))) for name in names}
            row_texts = pc.binary_join_element_wise(*columns.values(), " ")
            if joins_words:
                row_texts = pc.replace_substring_regex(row_texts, r"\pP", "")
            has_words = reduce(
                pc.and_, (pc.match_substring(row_texts, word) for word in self.words)
            )
            matches = pc.indices_nonzero(has_words).to_numpy().astype(np.int64)
            if len(matches):
                matching = {name: column.take(matches) for name, column in columns.items()}
                keys = self._sort_keys(matching, row_texts.take(matches), start + matches)
                best = np.hstack([best, keys])
                best = best[:, np.lexsort(best[::-1])[:count]]
        return best[-1].astype(np.int64)

    def _sort_keys(
        self, columns: dict[str, pa.Array], row_texts: pa.Array, rows: np.ndarray
    ) -> list[np.ndarray]:
        """Returns the sort keys of matching rows, the most important first, and then their numbers.

        Matches go by their class. Within it, matches in the title go by popularity and then by the
        title's length, and matches at the start of the id go by the id's length.
        """
        ids = pc.binary_join_element_wise(*(columns[name] for name in self.ids), " ")
        titles = columns.get(self.title or "", ids)
        word_end = f"($|{_NOT_A_LETTER})"
        has_whole_words = _has_all(titles, self.words, word_end)
        letters = pc.replace_substring_regex(titles, rf"\(.*\)|{_NOT_A_LETTER}", "")
        has_no_others = pc.less_equal(pc.utf8_length(letters), sum(map(len, self.words)))
        conditions = {
            _WHOLE_ID: pc.equal(ids, self.text),
            _WHOLE_TITLE: pc.and_(has_whole_words, has_no_others),
            _WORDS_OF_TITLE: has_whole_words,
            _STARTS_IN_TITLE: _has_all(titles, self.words, ""),
            _START_OF_ID: pc.starts_with(ids, self.text),
            _WORDS: _has_all(row_texts, self.words, word_end),
        }
        masks = [condition.to_numpy(zero_copy_only=False) for condition in conditions.values()]
        classes = np.select(masks, list(conditions), _ANYWHERE)
        is_in_title = classes < _START_OF_ID
        popularity = np.zeros(len(rows))
        if self.popularity is not None and self.title is not None:
            popularity = np.where(is_in_title, self.popularity[rows], 0)
        lengths = np.select(
            [is_in_title, classes == _START_OF_ID],
            [pc.utf8_length(titles).to_numpy(), pc.utf8_length(ids).to_numpy()],
        )
        return [classes, -popularity, lengths, rows]


def _has_all(texts: pa.Array, words: list[str], ending: str) -> pa.Array:
    """Whether each word starts a word of the text, and is followed by the pattern `ending`."""
    patterns = (f"(^|{_NOT_A_LETTER}){re.escape(word)}{ending}" for word in words)
    return reduce(pc.and_, (pc.match_substring_regex(texts, pattern) for pattern in patterns))


def _folded(texts: pa.Array) -> pa.Array:
    """Returns the texts in lower case and without accents. NULL becomes an empty text."""
    texts = texts.cast(pa.string()).fill_null("")
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return pc.ascii_lower(texts)
    return pc.utf8_lower(
        pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), r"\p{Mn}", "")
    )


def _holds_words(column: pa.ChunkedArray) -> bool:
    """Whether a column is worth searching: it holds text, and not images as data: addresses.

    Such an image would match any short text by chance.
    """
    return (
        holds_text(column) and _share_matching(plain(column[:_SAMPLED_FOR_IMAGES]), "^data:") < 0.5
    )


def _share_matching(texts: pa.Array, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(texts.cast(pa.string()), pattern)).as_py() or 0)
