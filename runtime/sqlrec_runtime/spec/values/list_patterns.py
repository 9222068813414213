"""Regular expressions for lists of ids that are written as text, such as '["a", "b"]' or '3 27'.

`data/list_text.py` splits text with them. They are in RE2's syntax, so that an exported TensorFlow
model can apply the same ones.

An *item* here is one element of such a list.
"""

import re

Rewrites = tuple[tuple[str, str], ...]  # Pairs of a pattern and its replacement, applied in order

ITEM_MARK = "\x00"  # Put between the items, which are then split at it

# A string in double or single quotes, with backslash escapes
_QUOTED = r"""(?s:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf))"
_NULL = "(?:null|NULL|None)"
# What stands between a list's brackets: any text without a further bracket outside quotes
_INSIDE = rf"(?:{_QUOTED}|[^\[\]{{}}])*"
# An item that is clearly not prose: a number, a constant, a word with a digit, or id:weight
CODE = rf"(?:{_NUMBER}|True|False|{_NULL}|[A-Za-z_]*\d\w*|[^\s,]+:{_NUMBER})"

# A list as JSON, Python, NumPy, DuckDB or PostgreSQL writes it, or a map
IN_BRACKETS = rf"^\s*(?:\[{_INSIDE}\]|\{{{_INSIDE}\}})\s*$"
IN_BRACES = r"^\s*\{"  # Text that starts with {, as a map does
# Like IN_BRACKETS, but without JSON objects or stray quotes, so a match is surely a list of ids
QUOTED_LIST = (
    rf"""^\s*(?:\[(?:{_QUOTED}|[^\[\]{{}}"'])*\]|\{{(?:{_QUOTED}|[^\[\]{{}}"':])*\}})\s*$"""
)
BRACKETS = r"^\s*[\[{]|[\]}]\s*$"  # The opening or the closing bracket, for removing both
# Spaces separate numbers and codes, as in "3 27" and "t3 t4". "new york" stays one id.
SPACED_CODES = rf"^\s*{CODE}(?:\s+{CODE})+\s*$"
COMMA_OR_QUOTE = """[,"']"""
# A rewrite that puts ITEM_MARK after each item inside the brackets. A quoted key keeps its weight.
END_EACH_ITEM = (rf"\s*({_QUOTED}(?:\s*[:=][^,]*)?)(?:\s*,|\s+|$)|([^,]*),?", rf"\1\2{ITEM_MARK}")

NULL_ITEM = f"^(?:{_NULL}|nan|NaN)$"
QUOTED_ITEM = f"^{_QUOTED}$"
ESCAPE = r"(?s)\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)"  # A backslash escape inside a quoted item
# What a backslash and each of these letters stand for
ESCAPED_LETTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def entries_as_pairs(pairs: str) -> Rewrites:
    """The rewrites that turn a map's entries, such as "news": 2 or news=2, into id, `pairs`, weight.

    Each entry must already end in ITEM_MARK.
    """
    mark = pairs.replace("\\", "\\\\")
    weight = rf"\s*({_NUMBER}|{_NULL})\s*\x00"
    return (
        (rf"""(["'])\s*[:=]{weight}""", rf"{mark}\2\1{ITEM_MARK}"),
        (f"={weight}", rf"{mark}\1{ITEM_MARK}"),
    )


def likely_delimiter(values: list[str]) -> str | None:
    """Guesses a text column's delimiter: the first of | ; , in more than a quarter of `values`.

    A comma counts only if no space follows it, since prose puts one there.
    """
    for mark in "|;,":
        between = re.compile(rf"\S{re.escape(mark)}" + (r"\S" if mark == "," else ""))
        if sum(bool(between.search(value)) for value in values) > len(values) / 4:
            return mark
    return None
