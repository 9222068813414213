"""Compares the output that the manual shows with what a command really printed.

Spacing never counts, and neither does what changes with every run, such as a request's id.
An ellipsis at the end of the shown output stands for the rest of it.
"""

import math
import re

ELLIPSIS = "…"

# Processors round in their own ways, so decimals need only be close.
_RELATIVE_TOLERANCE = 0.02
_ABSOLUTE_TOLERANCE = 0.002
_COLUMNS_OF_THE_MOMENT = {"seconds", "bytes"}
_TEXT_OF_THE_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[+-]\d\d:\d\d)"  # An instant, unlike the data's own times
    r"|\b[0-9a-f]{32}\b"  # A request's id
    r"|(?<=127\.0\.0\.1:)\d+"
)
_NUMBER = r"[-+]?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?(?:e[-+]?\d+)?"
_TOKEN = re.compile(rf"{_NUMBER}|\w+|\S")
_JSON_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"(\s*:)?|\b(?:true|false|null)\b')


def is_same_output(shown, printed, varies=False):
    """If it `varies`, tables must keep their columns and length, and JSON its keys and lengths."""
    shown_tokens = _tokens(shown, varies)
    printed_tokens = _tokens(printed, varies)
    if shown_tokens[-1:] == [ELLIPSIS]:
        shown_tokens.pop()
        printed_tokens = printed_tokens[: len(shown_tokens)]
    if len(shown_tokens) != len(printed_tokens):
        return False
    pairs = zip(shown_tokens, printed_tokens, strict=True)
    return all(_is_same_token(ours, theirs, varies) for ours, theirs in pairs)


def missing_messages(shown, printed):
    """The shown lines that were not printed. Numbers may differ, and an ellipsis is any text."""
    printed = _without_numbers(printed)
    missing = []
    for line in shown.splitlines():
        pieces = [_without_numbers(piece) for piece in line.split(ELLIPSIS)]
        pattern = ".*".join(map(re.escape, pieces))
        if not re.search(rf"(?<!\S){pattern}(?!\S)", printed):
            missing.append(line)
    return missing


def _without_numbers(text):
    return " ".join(re.sub(_NUMBER, "0", text).split())


def _tokens(output, varies):
    text = "\n".join(_comparable_lines(output, varies))
    text = _TEXT_OF_THE_MOMENT.sub("0", text)
    if varies:
        # A string that a colon follows is a key.
        text = _JSON_VALUE.sub(lambda match: match[0] if match[1] else "0", text)
    return _TOKEN.findall(text)


def _comparable_lines(output, varies):
    """Drops the borders of tables, and empties the cells that need not be equal."""
    header = None
    for line in output.splitlines():
        if line.startswith(("┌", "└")):
            header = None
        elif not line.startswith(("│", "├")):
            yield line
        elif header is None:
            header = [cell.strip() for cell in line.split("│")]
            yield line
        elif line.startswith("│"):
            cells = zip(header, line.split("│"), strict=True)
            yield "│".join(cell if _is_checked(name, varies) else "" for name, cell in cells)


def _is_checked(column, varies):
    # A page's text draws its conclusion from a verdict, so that must hold even if the figures vary.
    return column == "verdict" if varies else column not in _COLUMNS_OF_THE_MOMENT


def _is_same_token(shown, printed, varies):
    are_numbers = all(re.fullmatch(_NUMBER, token) for token in (shown, printed))
    if are_numbers and varies:
        return True
    if are_numbers and "." in shown + printed:
        numbers = [float(token.replace(",", "")) for token in (shown, printed)]
        return math.isclose(*numbers, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return shown == printed
