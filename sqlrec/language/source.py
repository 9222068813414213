"""A statement's text, and errors that point into it."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlrec_runtime.errors import Error

_CONTEXT_CHARACTERS = 70
_ESCAPED = r"""['"`\\]"""


class Span(NamedTuple):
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
    """Text that starts at `line` and `column` of a script."""

    text: str
    line: int = 1
    column: int = 1
    masked: str = field(default="", compare=False)  # The text to keep, without secret variables
    secrets: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def hide_secrets(self, text: str) -> str:
        """Keeps the text's length. Very short secrets stay, or ordinary words would be blanked."""
        for secret in self.secrets:
            if len(secret) > 3:
                text = re.sub(_however_escaped(secret), lambda found: "*" * len(found[0]), text)
        return text

    def position(self, offset: int) -> tuple[int, int]:
        line_start = self.text.rfind("\n", 0, offset) + 1
        column = offset - line_start + (1 if line_start else self.column)
        return self.line + self.text.count("\n", 0, offset), column

    def error(self, message: str, span: Span) -> StatementError:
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


def _however_escaped(secret: str) -> str:
    """A pattern for a value in any depth of quotes, each of which adds quotes or backslashes."""
    return f"{_ESCAPED}+".join(map(re.escape, re.split(f"{_ESCAPED}+", secret)))


def _width(text: str) -> int:
    """Terminal cells: two for a wide character, none for an accent."""
    return sum(
        2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char)
        for char in text
    )
