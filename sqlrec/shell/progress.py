"""Shows a statement's progress updates: as a live bar on a terminal, and else as plain lines."""

import time
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from sqlrec.shell import wording
from sqlrec_runtime.spec import events

_LOG_SECONDS = 10.0  # Without a terminal, progress is printed at most this often.


class ProgressDisplay:
    """A listener for a session's updates. Call `clear` before writing to the same terminal."""

    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, force_terminal=stream.isatty(), highlight=False)
        self._animated = self._console.is_terminal and not self._console.is_dumb_terminal
        if not stream.isatty():
            self._console.width = 200
        self._live: Live | None = None
        self._logged_at = time.monotonic()
        self._last_validation: events.Validated | None = None

    def __call__(self, update: events.Update) -> None:
        match update:
            case events.Notice():
                self._say(wording.notice_text(update), "yellow" if update.warning else "")
            case events.Features():
                self._show_features(update)
            case events.Chart():
                self._say(update.measure, "bold")
                room = self._console.width - 42  # The names and the values take the rest.
                for name, bar, value in wording.chart_cells(update, min(max(room, 10), 40)):
                    self._console.print(Text.assemble(name, " ", (bar, "cyan"), " ", value))
            case events.Started() if self._animated:
                self._last_validation = None
                self._show_live(Spinner("dots", Text(update.phase), style="cyan"))
            case events.Progress() if self._animated:
                self._show_live(self._bar(update))
            case events.Progress() if self._log_is_due():
                self._say(wording.log_text(update))
            case events.Validated() if self._animated:
                self._last_validation = update
            case events.Validated() if self._log_is_due():
                self._say(wording.validation_text(update))

    def clear(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None
        self._logged_at = time.monotonic()

    def _say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style), soft_wrap=True)

    def _log_is_due(self) -> bool:
        """Whether it is time for another line of progress. If so, the wait starts again."""
        if time.monotonic() - self._logged_at < _LOG_SECONDS:
            return False
        self._logged_at = time.monotonic()
        return True

    def _show_live(self, view: RenderableType) -> None:
        if self._live is None:
            self._live = Live(
                view,
                console=self._console,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(view, refresh=True)

    def _bar(self, progress: events.Progress) -> RenderableType:
        room = self._console.width - 68  # The text around the bar takes the rest.
        width = max(10, min(30, room))
        bar = ProgressBar(progress.total, progress.done, width, complete_style="cyan")
        share = f"{progress.done / max(progress.total, 1):4.0%}"
        line = Table.grid(padding=(0, 1))
        line.add_row(
            progress.phase, bar, share, Text(wording.progress_text(progress), no_wrap=True)
        )
        if self._last_validation is None:
            return line
        return Group(line, Text(wording.validation_text(self._last_validation), "dim"))

    def _show_features(self, features: events.Features) -> None:
        names, rows, remark = wording.feature_cells(features.rows)
        table = Table(box=None, header_style="bold", pad_edge=False)
        for name in names:
            table.add_column(
                name, justify="right" if name in wording.NUMERIC_FEATURE_CELLS else "left"
            )
        for row in rows:
            table.add_row(*map(Text, row))
        self._console.print(table)
        if remark:
            self._say(remark, "dim")
