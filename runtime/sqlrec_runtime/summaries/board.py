"""The server's cache of the console's summaries, and its link to the process that computes them.

A summary is the JSON answer to a question about the live store, such as a week's traffic or an
experiment's result. Computing one may take long, so a separate process does it: the summarizer of
`summarizer.py`. The board answers at once with the latest summary that it has, and asks the
summarizer for a newer one.
"""

import multiprocessing
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import msgspec

from sqlrec_runtime.summaries.questions import Locations, Question, SummaryUpdate

_MAX_KEPT = 100  # Questions whose latest summaries are cached
# The most questions that the summarizer has at once. A further one must be asked again.
_MAX_IN_PROGRESS = 12
# A summary is made again only on request, and after a pause this many times as long as it took.
_REST_FACTOR = 4
_LEAST_REST_SECONDS = 2.0
_MOST_REST_SECONDS = 60.0
_OUTDATED_SECONDS = 600.0  # An older summary is dropped, so that nobody takes it for a current one.
_ENDED = "The process that adds up the live store has ended. Is there enough memory?"


class Answer(msgspec.Struct):
    """What the console's page gets for a question."""

    summary: msgspec.Raw
    progress: float | None  # None unless a newer summary is being made
    error: str | None  # Why the last try failed. The summary is then an earlier one, or null.


@dataclass
class _Entry:
    """The state of one question. Its times are those of `time.monotonic()`."""

    summary: bytes = b"null"
    error: str | None = None
    progress: float | None = None  # From 0 to 1 while the summarizer works on the question
    ended: float = 0.0  # When the summarizer last finished it
    due: float = 0.0  # When it may be computed again


class Board:
    """The latest summary for each question. Threads may share it.

    The summarizer is started by the first question.
    """

    def __init__(self, locations: Locations) -> None:
        self._locations = locations
        self._entries: dict[Question, _Entry] = {}  # The least recently asked comes first.
        self._summarizer: tuple[BaseProcess, Connection] | None = None
        self._lock = threading.Lock()
        self._replying_seconds = 0.0

    def note_reply(self, seconds: float) -> None:
        """Adds a reply's duration to the total by which the summarizer sees how busy the server is."""
        self._replying_seconds += seconds

    def answer(self, question: Question) -> Answer:
        """Returns the latest summary without waiting, and orders a newer one if that is due."""
        with self._lock:
            now = time.monotonic()
            entry = self._entries.pop(question, None) or _Entry()
            if entry.progress is None and now > entry.ended + _OUTDATED_SECONDS:
                entry = _Entry()
            self._entries[question] = entry
            idle = [key for key, other in self._entries.items() if other.progress is None]
            has_room = len(self._entries) - len(idle) < _MAX_IN_PROGRESS
            if len(self._entries) > _MAX_KEPT:
                del self._entries[idle[0]]
            if entry.progress is None and now >= entry.due and has_room:
                entry.progress = 0.0
                self._send(question)
            return Answer(msgspec.Raw(entry.summary), entry.progress, entry.error)

    def close(self) -> None:
        summarizer = self._summarizer
        if summarizer is not None:
            process, _ = summarizer
            process.terminate()
            process.join()

    def _send(self, question: Question) -> None:
        try:
            self._summarizer = self._summarizer or self._start()
            _, pipe = self._summarizer
            pipe.send(question)
        except OSError:
            self._apply_update(SummaryUpdate(question, error=_ENDED, is_last=True))

    def _start(self) -> tuple[BaseProcess, Connection]:
        """Starts the summarizer. Returns its process, and the pipe for questions and updates."""
        context = multiprocessing.get_context("spawn")
        our_pipe, their_pipe = context.Pipe()
        our_load_pipe, their_load_pipe = context.Pipe()
        arguments = (self._locations, their_pipe, their_load_pipe)
        process = context.Process(target=_summarize, args=arguments, daemon=True)
        # The terminal's signals are for the server. A new process inherits which ones are blocked.
        resource_tracker.ensure_running()  # Its start would unblock them.
        blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        their_pipe.close()
        their_load_pipe.close()
        threading.Thread(target=self._report_load, args=(our_load_pipe,), daemon=True).start()
        threading.Thread(target=self._listen, args=(our_pipe,), daemon=True).start()
        return process, our_pipe

    def _report_load(self, summarizer: Connection) -> None:
        """Answers each of the summarizer's polls with the total duration of the server's replies."""
        with summarizer, suppress(EOFError, OSError):
            while summarizer.recv() is None:
                summarizer.send(self._replying_seconds)

    def _listen(self, summarizer: Connection) -> None:
        """Applies the summarizer's updates. When it ends, the unfinished questions get an error."""
        with summarizer:
            with suppress(EOFError, OSError):
                while update := summarizer.recv():
                    with self._lock:
                        self._apply_update(update)
            with self._lock:
                self._summarizer = None
                for question, entry in self._entries.items():
                    if entry.progress is not None:
                        self._apply_update(SummaryUpdate(question, error=_ENDED, is_last=True))

    def _apply_update(self, update: SummaryUpdate) -> None:
        entry = self._entries[update.question]
        entry.progress = update.progress
        if update.summary is not None:
            entry.summary = update.summary
            entry.error = None
        if update.is_last:
            entry.error = update.error
            entry.progress = None
            entry.ended = time.monotonic()
            rest = _REST_FACTOR * update.seconds
            entry.due = entry.ended + min(max(rest, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)


def _summarize(locations: Locations, server: Connection, load: Connection) -> None:
    # The import is here, since only the summarizer's process needs DuckDB and SciPy.
    from sqlrec_runtime.summaries.summarizer import summarize

    summarize(locations, server, load)
