"""A session at a terminal or in a pipe: runs SQL and psql's commands, and prints the results."""

import re
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import click

from sqlrec.display.cells import printable
from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec.shell.flags import Flags

if TYPE_CHECKING:
    from sqlrec.result import Result
    from sqlrec.shell.progress import ProgressDisplay
    from sqlrec_runtime.spec.events import Event

COMMAND = re.compile(r"[ \t]*([\\.][a-z?].*?|(?:exit|quit|help)[ \t]*;?)\s*$", re.I | re.M)


class Quit(Exception):
    """Raised by \\q."""


class _LazyDisplay:
    """Makes the display at the first event, since most plain SQL has none and Rich loads slowly."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._display: ProgressDisplay | None = None

    def __call__(self, event: "Event") -> None:
        if self._display is None:
            from sqlrec.shell import progress

            self._display = progress.ProgressDisplay(self._stream)
        self._display(event)

    def clear(self) -> None:
        if self._display is not None:
            self._display.clear()


class Console:
    def __init__(self, flags: Flags, interactive: bool = False) -> None:
        self.display = _LazyDisplay()
        self.session = Session(flags.settings, self.display)
        self.session.confirm = self._confirm if interactive else None
        self.variables = dict(flags.variables)
        self.interactive = interactive
        self.format = flags.format
        self.max_rows: int | None = None
        self.expanded = False
        self.timing = False
        self.last_sql = ""
        self.next_input = ""  # What the next prompt starts with
        self.included: list[str] = []  # The files that \i is running

    def run(self, text: str) -> None:
        """Run statements and commands, up to the first error."""
        for part, is_command in self._parts(text):
            if is_command:
                from sqlrec.shell.commands import run_command

                run_command(self, part)
            else:
                self._run_sql(part)

    def connect(self, settings: Settings) -> None:
        """The old session ends only once the new one works."""
        session = Session.opened(settings, self.display)
        session.confirm = self.session.confirm
        self.session.close()
        self.session = session

    def show(self, result: "Result") -> None:
        self.display.clear()
        if result.returns_rows:
            from sqlrec.shell.formats import write_result

            write_result(result, self.format, sys.stdout, self.display, self.expanded)
        elif self.interactive:
            self.say(result.message)

    def say(self, text: str) -> None:
        click.secho(printable(text), dim=True, err=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()
        self.display.clear()

    def _confirm(self, question: str) -> bool:
        self.display.clear()
        try:
            return click.confirm(printable(question), err=True)
        except click.Abort:
            return False

    def _run_sql(self, script: str) -> None:
        self.last_sql = script.strip() or self.last_sql
        statements = self.session.check(script, self.variables)
        started = time.monotonic()
        try:
            for result in self.session.run(statements, self.max_rows):
                seconds = time.monotonic() - started
                self.show(result)
                if self.timing:
                    self.say(f"Time: {seconds:.3f} s")
                started = time.monotonic()
        finally:
            self.display.clear()

    def _parts(self, text: str) -> Iterator[tuple[str, bool]]:
        """A command is a line of its own between statements. SQL keeps its line numbers."""
        start = 0
        for line in re.finditer(r"^[ \t]*[\\.eEqQhH].*", text, re.M):
            command, before = COMMAND.match(line[0]), text[start : line.start()]
            if command and self.session.is_finished(before):
                if before.strip():
                    yield "\n" * text.count("\n", 0, start) + before, False
                yield command[1], True
                start = line.end()
        if text[start:].strip():
            yield "\n" * text.count("\n", 0, start) + text[start:], False
