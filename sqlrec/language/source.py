"""A statement's text, and errors that quote it with a caret under the mistake."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlrec_runtime.errors import Error

# The most of a line that an error shows before the mistake, and from it on
_CONTEXT_CHARACTERS = 70
_QUOTE_OR_BACKSLASH = r"""['"`\\]"""


class Span(NamedTuple):
    """A range of offsets in a text. `end` is not included."""

    start: int
    end: int


class StatementError(Error):
    """An error at a known place in a script. Lines and columns count from 1."""

    def __init__(self, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


@dataclass(frozen=True)
class Source:
    """The text of a statement, which starts at `line` and `column` of its script."""

    text: str
    line: int = 1
    column: int = 1
    # The same text with *** for the values of secret variables. This is what gets stored.
    masked: str = field(default="", compare=False)
    # The values of the secret variables, and the items of any that are lists
    secrets: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def hide_secrets(self, text: str) -> str:
        """Replaces each secret in `text` by as many stars, so that offsets stay valid.

        Secrets of up to three characters are left, or ordinary words would be blanked too.
        """
        for secret in self.secrets:
            if len(secret) > 3:
                text = re.sub(secret_pattern(secret), lambda match: "*" * len(match[0]), text)
        return text

    def position(self, offset: int) -> tuple[int, int]:
        """Returns the line and the column in the script of an offset in this text."""
        line_start = self.text.rfind("\n", 0, offset) + 1
        column = offset - line_start + (1 if line_start else self.column)
        return self.line + self.text.count("\n", 0, offset), column

    def error(self, message: str, span: Span) -> StatementError:
        """Returns an error that shows the line of `span`, with carets under the span."""
        line, column = self.position(span.start)
        text = self.hide_secrets(self.text)
        message = self.hide_secrets(message)
        before = text[text.rfind("\n", 0, span.start) + 1 : span.start]
        rest = text[span.start :].partition("\n")[0].rstrip("\r")
        if len(before) > _CONTEXT_CHARACTERS:
            before = "…" + before[-_CONTEXT_CHARACTERS:]
        if len(rest) > _CONTEXT_CHARACTERS:
            rest = rest[:_CONTEXT_CHARACTERS] + "…"
        caret = " " * _width(before) + "^" * max(1, _width(rest[: span.end - span.start]))
        shown = "".join(char if char.isprintable() else " " for char in before + rest)
        return StatementError(
            f"line {line}, column {column}: {message}\n  {shown}\n  {caret}", line, column
        )


def secret_pattern(secret: str) -> str:
    """Returns a pattern that matches a secret however often it was quoted and escaped."""
    return f"{_QUOTE_OR_BACKSLASH}+".join(
        map(re.escape, re.split(f"{_QUOTE_OR_BACKSLASH}+", secret))
    )


def _width(text: str) -> int:
    """Returns the terminal cells that text takes: two for a wide character, none for an accent."""
    width = 0
    for char in text:
        if unicodedata.east_asian_width(char) in "WF":
            width += 2
        elif not unicodedata.combining(char):
            width += 1
    return width
