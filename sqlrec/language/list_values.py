"""Reads the items of a variable that holds a list, and finds the places where SQL expects one."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence, Sized
from enum import Enum, auto

from sqlrec.language.dialect import SqlToken
from sqlrec.language.lexer import NUMBER
from sqlrec.language.source import Span

# A string has no backslash, since databases disagree on what that means.
_LITERAL = rf"{NUMBER}|'(?:[^'\\]|'')*+'"
_LITERALS = re.compile(rf"(?:{_LITERAL})(?:\s*+,\s*+(?:{_LITERAL}))*+\s*+,?")
_MAY_MEAN_SEVERAL = re.compile(r""",|^\s*(?:['"(\[]|SELECT\s)""", re.IGNORECASE)


class Number(str):
    """A number as it was written."""


class ListPlace(Enum):
    AFTER_IN = auto()  # x IN {{list}}
    IN_BRACKETS = auto()  # x IN ({{list}}), x IN (1, {{list}}) or [{{list}}]


def items_of_collection(value: object) -> list[object] | None:
    """The items of a list, a tuple, a set, an array or a series. None for any other value."""
    if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) != 1:
        return None
    if hasattr(value, "to_pylist"):  # Arrow's own items do not say whether they are text.
        return list(value.to_pylist())
    if isinstance(value, set | frozenset):  # The statement must read the same in every run.
        return sorted(value, key=str)
    return list(value) if isinstance(value, Sized) and isinstance(value, Iterable) else None


def items_of_text(text: str) -> list[object] | None:
    """The items of a text such as 'a', 'b' or [1, 2]. None if it holds anything but literals."""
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


def texts_in(value: object) -> list[str]:
    """A value's text, and that of each of its items."""
    items = items_of_collection(value) or items_of_text(str(value)) or []
    return [str(value), *map(str, items)]


def may_mean_several(text: str) -> bool:
    return bool(_MAY_MEAN_SEVERAL.search(text))


def list_place(tokens: Sequence[SqlToken], variable: Span) -> ListPlace | None:
    """None unless the SQL around a variable expects a list."""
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
    """IN is also a part of POSITION(a IN b), and of [x FOR x IN b]."""
    bracket = _open_bracket(tokens, index)
    is_loop = _word(tokens, bracket) == "[" and _word(tokens, index - 2) == "FOR"
    return not is_loop and _word(tokens, bracket - 1) != "POSITION"


def _open_bracket(tokens: Sequence[SqlToken], index: int) -> int:
    """The index of the innermost bracket around a token, or -1."""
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
