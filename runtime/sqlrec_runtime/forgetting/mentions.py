"""For FORGET: masks users' ids with asterisks in statements, programs and jobs' logs."""

import json
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.ids import written_ids
from sqlrec_runtime.data.values import plain

_LITERAL = r"'(?:[^']|'')*'|(?<![\w.])-?\d+(?:\.\d+)?(?![\w.])"  # A quoted text or a number in SQL
_LITERALS = rf"(?:{_LITERAL})(?:\s*,\s*(?:{_LITERAL}))*"  # One or more, with commas between
_COMPARISON = r"(?:==?|<>|!=|IS\s+(?:NOT\s+)?DISTINCT\s+FROM)"
# The ids in the query of a FORGET: those that it selects as constants
_SELECTED = re.compile(
    rf"(?:SELECT|VALUES|unnest|\)\s*,)[\s(\[]*(?P<ids>{_LITERALS})", re.IGNORECASE
)
# The text from FORGET ( to the end of its statement
_FORGET = re.compile(r"\bFORGET\s*\((?:'(?:[^']|'')*'|[^;'])*", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# From this many characters on, an id is masked wherever it stands, unless it starts like a date.
_LONG_ID = 12
_LONG_MIXED_ID = 8  # For an id that has letters, and also digits or an @


class Mentions:
    """Finds and masks the mentions of some users' ids in text.

    Only what is surely an id is masked, so forgetting user 7 leaves LIMIT 7 alone. That is a long
    id wherever it stands, any id that is compared with one of the users' `columns`, and any id that
    a FORGET selects. A mask has the length of what it hides, so a log can be changed in place.
    """

    def __init__(self, columns: Iterable[str], ids: Iterable[pa.ChunkedArray]) -> None:
        self._ids: set[str] = set()
        for column in ids:
            self._ids.update(written_ids(plain(column)).drop_null().to_pylist())
        self._long_ids = [form for text in self._ids if _is_long(text) for form in _forms(text)]
        self.columns = {name.casefold() for name in columns}
        column = rf"(?<!\w)(?:{'|'.join(map(re.escape, self.columns))})(?!\w)[\"`]?"
        # These match `column = 7`, `column IN (7, 8)`, and `7 = column` or `7 AS column`.
        self._comparisons = [
            re.compile(pattern, re.IGNORECASE)
            for pattern in (
                rf"{column}\s*{_COMPARISON}\s*(?P<ids>{_LITERAL})",
                rf"{column}\s+(?:NOT\s+)?IN\s*[(\[]\s*(?P<ids>{_LITERALS})",
                rf"(?P<ids>{_LITERAL})\s*(?:{_COMPARISON}|AS)\s*(?:\w+\.)?[\"`]?{column}",
            )
        ]

    def is_id(self, text: str) -> bool:
        return text in self._ids

    def are_in(self, texts: list[str]) -> np.ndarray:
        """Returns a mask of the texts that mention an id."""
        # Masking keeps lengths, so all texts are masked in one call and then cut apart again.
        masked = self.masked("\0".join(texts))
        has_mention = []
        start = 0
        for text in texts:
            has_mention.append(masked[start : start + len(text)] != text)
            start += len(text) + 1
        return np.array(has_mention, bool)

    def masked(self, text: str) -> str:
        """Returns the text with each mention of an id replaced by as many asterisks."""
        for pattern in self._comparisons:
            text = pattern.sub(self._masked_literals, text)
        text = _FORGET.sub(lambda query: _SELECTED.sub(self._masked_literals, query[0]), text)
        for form in self._long_ids:
            if form in text:
                # JSON writes a line break before the id as \n, which is no part of a longer word.
                whole = rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(form)}(?![^\W_])"
                text = re.sub(whole, "*" * len(form), text)
        return text

    def _masked_literals(self, match: re.Match[str]) -> str:
        start = match.start("ids") - match.start()
        end = match.end("ids") - match.start()
        literals = re.sub(_LITERAL, self._masked_literal, match["ids"])
        return match[0][:start] + literals + match[0][end:]

    def _masked_literal(self, match: re.Match[str]) -> str:
        literal = match[0]
        if not literal.startswith("'"):
            return "*" * len(literal) if literal in self._ids else literal
        body = literal[1:-1]
        return f"'{'*' * len(body)}'" if body.replace("''", "'") in self._ids else literal


def _is_long(text: str) -> bool:
    """Whether the text can hardly be anything but the id, unlike a word, a small number or a date."""
    if _DATE.match(text):
        return False
    has_a_letter = re.search(r"[^\W\d_]", text)
    is_mixed = bool(has_a_letter and re.search(r"[\d@]", text))
    return len(text) >= (_LONG_MIXED_ID if is_mixed else _LONG_ID)


def _forms(text: str) -> set[str]:
    """Returns the ways in which an id may be written.

    They are the id itself, the id in SQL's quotes, and either as a job's log escapes it: in JSON,
    or in JSON within JSON.
    """
    forms = {text, text.replace("'", "''")}
    if text.isascii() and text.isprintable() and not {'"', "\\"} & set(text):
        return forms
    for _ in range(2):
        forms |= {json.dumps(form)[1:-1] for form in forms}
    return forms
