"""How a list of ids is written as text. The patterns are RE2's, so exports apply the very same."""

import re

Rewrites = tuple[tuple[str, str], ...]

ITEM_MARK = "\x00"  # Put between the items, which are then split at it

_QUOTED = r"""(?s:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf))"
_NULL = "(?:null|NULL|None)"
_INSIDE = rf"(?:{_QUOTED}|[^\[\]{{}}])*"
CODE = rf"(?:{_NUMBER}|True|False|{_NULL}|[A-Za-z_]*\d\w*|[^\s,]+:{_NUMBER})"

# A list as JSON, Python, NumPy, DuckDB or PostgreSQL writes it, or a map
IN_BRACKETS = rf"^\s*(?:\[{_INSIDE}\]|\{{{_INSIDE}\}})\s*$"
IN_BRACES = r"^\s*\{"
# The same without JSON's objects and stray quotes: it is surely a list of ids.
QUOTED_LIST = (
    rf"""^\s*(?:\[(?:{_QUOTED}|[^\[\]{{}}"'])*\]|\{{(?:{_QUOTED}|[^\[\]{{}}"':])*\}})\s*$"""
)
BRACKETS = r"^\s*[\[{]|[\]}]\s*$"
# Spaces part numbers and codes, as in "3 27" and "t3 t4". "new york" is one id.
SPACED_CODES = rf"^\s*{CODE}(?:\s+{CODE})+\s*$"
COMMA_OR_QUOTE = """[,"']"""
# Ends each item of the text inside the brackets with the mark. A quoted key keeps its weight.
END_EACH_ITEM = (rf"\s*({_QUOTED}(?:\s*[:=][^,]*)?)(?:\s*,|\s+|$)|([^,]*),?", rf"\1\2{ITEM_MARK}")

NULL_ITEM = f"^(?:{_NULL}|nan|NaN)$"
QUOTED_ITEM = f"^{_QUOTED}$"
ESCAPE = r"(?s)\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)"
ESCAPED_LETTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def entries_as_pairs(pairs: str) -> Rewrites:
    """Rewrites a map's marked entries, such as "news": 2 and news=2, as items of id and weight."""
    mark = pairs.replace("\\", "\\\\")
    weight = rf"\s*({_NUMBER}|{_NULL})\s*\x00"
    return (
        (rf"""(["'])\s*[:=]{weight}""", rf"{mark}\2\1{ITEM_MARK}"),
        (f"={weight}", rf"{mark}\1{ITEM_MARK}"),
    )


def likely_delimiter(values: list[str]) -> str | None:
    """A mark between the items of many values. Prose puts a space after its commas."""
    for mark in "|;,":
        between = re.compile(rf"\S{re.escape(mark)}" + (r"\S" if mark == "," else ""))
        if sum(bool(between.search(value)) for value in values) > len(values) / 4:
            return mark
    return None
