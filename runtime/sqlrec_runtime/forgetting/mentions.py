"""Masks ids where a statement, a program or a log quotes them."""

import json
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.ids import written_ids
from sqlrec_runtime.data.values import plain

_LITERAL = r"'(?:[^']|'')*'|(?<![\w.])-?\d+(?:\.\d+)?(?![\w.])"
_LITERALS = rf"(?:{_LITERAL})(?:\s*,\s*(?:{_LITERAL}))*"
_COMPARISON = r"(?:==?|<>|!=|IS\s+(?:NOT\s+)?DISTINCT\s+FROM)"
# The ids in the query of a FORGET: those that it selects as constants
_SELECTED = re.compile(
    rf"(?:SELECT|VALUES|unnest|\)\s*,)[\s(\[]*(?P<ids>{_LITERALS})", re.IGNORECASE
)
_FORGET = re.compile(r"\bFORGET\s*\((?:'(?:[^']|'')*'|[^;'])*", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LONG_ID = 12
_LONG_MIXED_ID = 8


class Mentions:
    """Only what is surely an id is masked, so a user 7 leaves LIMIT 7 alone.

    That is a long id wherever it stands, and any id that is compared with a column of users. A mask
    has the length of what it hides, so a log can be changed in place.
    """

    def __init__(self, columns: Iterable[str], ids: Iterable[pa.ChunkedArray]) -> None:
        self._ids: set[str] = set()
        for column in ids:
            self._ids.update(written_ids(plain(column)).drop_null().to_pylist())
        self._long_ids = [form for each in self._ids if _is_long(each) for form in _forms(each)]
        self.columns = {name.casefold() for name in columns}
        column = rf"(?<!\w)(?:{'|'.join(map(re.escape, self.columns))})(?!\w)[\"`]?"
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
        """A mask of the texts that mention an id."""
        masked = self.masked("\0".join(texts))
        ends = np.cumsum([len(text) + 1 for text in texts]).tolist()
        pairs = zip(texts, ends, strict=True)
        return np.array([masked[end - 1 - len(t) : end - 1] != t for t, end in pairs], bool)

    def masked(self, text: str) -> str:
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
    """Whether it can hardly be anything but the id: a word, a small number or a date may be."""
    if _DATE.match(text):
        return False
    is_mixed = bool(re.search(r"[^\W\d_]", text) and re.search(r"[\d@]", text))
    return len(text) >= (_LONG_MIXED_ID if is_mixed else _LONG_ID)


def _forms(text: str) -> set[str]:
    """As it is, in SQL's quotes, and as a job's log writes either: in JSON that is within JSON."""
    forms = {text, text.replace("'", "''")}
    if text.isascii() and text.isprintable() and not {'"', "\\"} & set(text):
        return forms
    for _ in range(2):
        forms |= {json.dumps(each)[1:-1] for each in forms}
    return forms
