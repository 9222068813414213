"""Helps `variables.py` to fill in a {{variable}} that holds a list, as in `id IN {{ids}}`.

The list may be a Python collection, or text from the command line such as `'a', 'b'`. This module
reads its items, and tells whether the SQL around the variable expects a list.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence, Sized
from enum import Enum, auto

from sqlrec.language.dialect import SqlToken
from sqlrec.language.lexer import NUMBER
from sqlrec.language.source import Span

# A string may hold no backslash, since databases disagree on what a backslash means.
_LITERAL = rf"{NUMBER}|'(?:[^'\\]|'')*+'"
# One or more literals with commas between them
_LITERALS = re.compile(rf"(?:{_LITERAL})(?:\s*+,\s*+(?:{_LITERAL}))*+\s*+,?")
_MAY_MEAN_SEVERAL = re.compile(r""",|^\s*(?:['"(\[]|SELECT\s)""", re.IGNORECASE)


class Number(str):
    """A number as it was written. Unlike other text, it goes into SQL without quotes."""


class ListPlace(Enum):
    """A place in SQL where a list is expected."""

    AFTER_IN = auto()  # x IN {{list}}
    IN_BRACKETS = auto()  # x IN ({{list}}), x IN (1, {{list}}) or [{{list}}]


def items_of_collection(value: object) -> list[object] | None:
    """Returns the items of a list, tuple, set, array or series, and None for any other value."""
    if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) != 1:
        return None
    if hasattr(value, "to_pylist"):  # Arrow's own items do not say whether they are text.
        return list(value.to_pylist())
    if isinstance(value, set | frozenset):  # The statement must read the same in every run.
        return sorted(value, key=str)
    return list(value) if isinstance(value, Sized) and isinstance(value, Iterable) else None


def items_of_text(text: str) -> list[object] | None:
    """Returns the items of a text such as 'a', 'b' or [1, 2], or None unless all are literals."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
        if not text:
            return []
    if not _LITERALS.fullmatch(text):
        return None
    return [
        literal[1:-1].replace("''", "'") if literal[0] == "'" else Number(literal)
        for literal in re.findall(_LITERAL, text)
    ]


def value_and_item_texts(value: object) -> list[str]:
    """Returns the text of a value and of each of its items, so that a secret can be hidden."""
    items = items_of_collection(value) or items_of_text(str(value)) or []
    return [str(value), *map(str, items)]


def may_mean_several(text: str) -> bool:
    """Whether text might be meant as several values: it has a comma, or starts like SQL."""
    return bool(_MAY_MEAN_SEVERAL.search(text))


def list_place(tokens: Sequence[SqlToken], variable: Span) -> ListPlace | None:
    """Returns how the SQL around a variable expects a list, or None if it expects none."""
    first = bisect_left(tokens, variable.start, key=lambda token: token.span.start)
    after = bisect_left(tokens, variable.end, key=lambda token: token.span.start)
    previous = _word(tokens, first - 1)
    following = _word(tokens, after)
    if previous == "IN":
        is_list = following != "::" and _tests_membership(tokens, first - 1)
        return ListPlace.AFTER_IN if is_list else None
    if (previous, following) == ("[", "]"):
        return ListPlace.IN_BRACKETS
    if previous in ("(", ",") and following in (")", ","):
        bracket = _open_bracket(tokens, first)
        is_subquery = _word(tokens, bracket + 1) in ("SELECT", "FROM", "WITH")
        if _word(tokens, bracket - 1) == "IN" and not is_subquery:
            return ListPlace.IN_BRACKETS
    return None


def _tests_membership(tokens: Sequence[SqlToken], index: int) -> bool:
    """Whether the IN at `index` tests membership, unlike POSITION(a IN b) or [x FOR x IN b]."""
    bracket = _open_bracket(tokens, index)
    is_loop = _word(tokens, bracket) == "[" and _word(tokens, index - 2) == "FOR"
    return not is_loop and _word(tokens, bracket - 1) != "POSITION"


def _open_bracket(tokens: Sequence[SqlToken], index: int) -> int:
    """Returns the index of the innermost opening bracket around a token, or -1."""
    depth = 0
    for earlier in range(index - 1, -1, -1):
        if tokens[earlier].text in (")", "]"):
            depth += 1
        elif tokens[earlier].text in ("(", "["):
            if depth == 0:
                return earlier
            depth -= 1
    return -1


def _word(tokens: Sequence[SqlToken], index: int) -> str:
    return tokens[index].text.upper() if 0 <= index < len(tokens) else ""
