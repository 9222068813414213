"""The server's end of the summarizer: the latest answer to each question, which nobody waits for."""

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

from sqlrec_runtime.summaries.questions import Places, Question, Update

_MAX_KEPT = 100
_MAX_IN_PROGRESS = 12
# A summary is made again only on request, and after a pause this many times as long as it took.
_REST_FACTOR = 4
_LEAST_REST_SECONDS = 2.0
_MOST_REST_SECONDS = 60.0
_OUTDATED_SECONDS = 600.0  # Yesterday's figures must not be taken for today's.
_ENDED = "The process that adds up the live store has ended. Is there enough memory?"


class Answer(msgspec.Struct):
    summary: msgspec.Raw
    progress: float | None  # None unless a newer summary is being made
    error: str | None  # Why the last try failed. The summary is then an earlier one, or null.


@dataclass
class _Entry:
    summary: bytes = b"null"
    error: str | None = None
    progress: float | None = None
    ended: float = 0.0
    due: float = 0.0


class Board:
    """Threads may share it. The summarizer starts with the first question."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._entries: dict[Question, _Entry] = {}
        self._summarizer: tuple[BaseProcess, Connection] | None = None
        self._lock = threading.Lock()
        self._replying_seconds = 0.0

    def note_reply(self, seconds: float) -> None:
        self._replying_seconds += seconds

    def answer(self, question: Question) -> Answer:
        with self._lock:
            now = time.monotonic()
            entry = self._entries.pop(question, None) or _Entry()
            if entry.progress is None and now > entry.ended + _OUTDATED_SECONDS:
                entry = _Entry()
            self._entries[question] = entry
            resting = [key for key, each in self._entries.items() if each.progress is None]
            has_room = len(self._entries) - len(resting) < _MAX_IN_PROGRESS
            if len(self._entries) > _MAX_KEPT:
                del self._entries[resting[0]]
            if entry.progress is None and now >= entry.due and has_room:
                entry.progress = 0.0
                self._send(question)
            return Answer(msgspec.Raw(entry.summary), entry.progress, entry.error)

    def close(self) -> None:
        if (summarizer := self._summarizer) is not None:
            summarizer[0].terminate()
            summarizer[0].join()

    def _send(self, question: Question) -> None:
        try:
            self._summarizer = self._summarizer or self._start()
            self._summarizer[1].send(question)
        except OSError:
            self._note(Update(question, error=_ENDED, is_last=True))

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        our_load, their_load = context.Pipe()
        arguments = (self._places, theirs, their_load)
        process = context.Process(target=_summarize, args=arguments, daemon=True)
        # The terminal's signals are for the server. A new process inherits which ones are blocked.
        resource_tracker.ensure_running()  # Its start would unblock them.
        blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        theirs.close()
        their_load.close()
        threading.Thread(target=self._tell_load, args=(our_load,), daemon=True).start()
        threading.Thread(target=self._listen, args=(ours,), daemon=True).start()
        return process, ours

    def _tell_load(self, summarizer: Connection) -> None:
        with summarizer, suppress(EOFError, OSError):
            while summarizer.recv() is None:
                summarizer.send(self._replying_seconds)

    def _listen(self, summarizer: Connection) -> None:
        with summarizer:
            with suppress(EOFError, OSError):
                while update := summarizer.recv():
                    with self._lock:
                        self._note(update)
            with self._lock:
                self._summarizer = None
                for question, entry in self._entries.items():
                    if entry.progress is not None:
                        self._note(Update(question, error=_ENDED, is_last=True))

    def _note(self, update: Update) -> None:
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


def _summarize(places: Places, server: Connection, load: Connection) -> None:
    # Only that process needs DuckDB and SciPy.
    from sqlrec_runtime.summaries.summarizer import summarize

    summarize(places, server, load)
