"""The state of the command line and the REPL: a session, its variables and display settings.

A `Console` runs SQL in its session. Results go to standard output, and progress to standard error.
"""

import sys
import time
from typing import TYPE_CHECKING, Self

import click

from sqlrec.display.cells import printable
from sqlrec.result import Result
from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec.shell.flags import Flags
from sqlrec_runtime.spec.events import Update

if TYPE_CHECKING:
    from sqlrec.shell.progress import ProgressDisplay


class _LazyDisplay:
    """Creates the progress display only when the first update arrives.

    Most plain SQL sends no update, and Rich is slow to import.
    """

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._display: ProgressDisplay | None = None

    def __call__(self, update: Update) -> None:
        if self._display is None:
            from sqlrec.shell import progress

            self._display = progress.ProgressDisplay(self._stream)
        self._display(update)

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
        self.expanded = False  # \x: each row is shown as a block.
        self.timing = False
        self.last_sql = ""
        self.next_input = ""  # What the next prompt starts with
        self.included: list[str] = []  # The files that \i is running

    def connect(self, settings: Settings) -> None:
        """Switches to a new session. The old one is closed only once the new one has opened."""
        session = Session.opened(settings, self.display)
        session.confirm = self.session.confirm
        self.session.close()
        self.session = session

    def show(self, result: Result) -> None:
        self.display.clear()
        if result.returns_rows:
            from sqlrec.shell.formats import write_result

            write_result(result, self.format, sys.stdout, self.display, self.expanded)
        elif self.interactive:
            self.say(result.message)

    def say(self, text: str) -> None:
        """Prints a dimmed remark to standard error."""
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

    def run_sql(self, script: str) -> None:
        """Checks all statements of a script, and then runs them and shows each one's result."""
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
