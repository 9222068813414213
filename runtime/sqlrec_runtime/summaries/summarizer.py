"""The process that adds up the live store. It shares no lock or interpreter with any list."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import msgspec

from sqlrec_runtime.errors import RequestError, redact
from sqlrec_runtime.live.database import LiveStoreError
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.scratch import says_disk_is_full
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.summaries.catalogue import Catalogues
from sqlrec_runtime.summaries.live_copy import BLOCK_ROWS, LiveCopy
from sqlrec_runtime.summaries.looks import Looks
from sqlrec_runtime.summaries.questions import Places, Question, TrafficQuestion, Update
from sqlrec_runtime.summaries.traffic import summarize_traffic
from sqlrec_runtime.summaries.yielding import Rests, lower_priority

# A small store is added up in a moment, which the lowest priority would only drag out.
_ROWS_OF_A_SMALL_STORE = 20 * BLOCK_ROWS
_LEAST_UPKEEP_PAUSE = 30.0
_MOST_UPKEEP_PAUSE = 300.0
_UPKEEP_REST_FACTOR = 100


@dataclass
class _Job:
    question: Question
    steps: Iterator[float | msgspec.Struct]
    seconds: float = 0.0


def summarize(places: Places, server: Connection, load: Connection) -> None:
    """Answers the questions that come from `server`, until it closes. `load` tells how busy it is."""

    def replying_seconds() -> float:
        load.send(None)
        return float(load.recv())

    with suppress(EOFError, ConnectionError):
        _Summarizer(places, server).run(Rests(replying_seconds))


class _Summarizer:
    def __init__(self, places: Places, server: Connection) -> None:
        self._server = server
        self._copy = LiveCopy(LiveStore(places.live_store), places.folder)
        self._catalogues = Catalogues(places)
        self._looks = Looks(self._copy)
        self._jobs: list[_Job] = []
        self._last_fault = ""

    def run(self, rests: Rests) -> None:
        upkeep = self._upkeep()
        next_upkeep = time.monotonic()
        while True:
            lower_priority(to_the_lowest=self._copy.most_rows > _ROWS_OF_A_SMALL_STORE)
            pause = 0 if self._jobs else max(0, next_upkeep - time.monotonic())
            if self._server.poll(pause):
                self._add_job(self._server.recv())
            elif self._jobs:
                # So a long job never holds up a short one.
                self._advance(min(self._jobs, key=lambda job: job.seconds))
            else:
                next_upkeep = time.monotonic() + next(upkeep)
            rests.take()

    def _add_job(self, question: Question) -> None:
        if isinstance(question, TrafficQuestion):
            job = _Job(question, summarize_traffic(question, self._copy, self._catalogues))
        else:
            job = _Job(question, self._looks.summarize(question))
        self._jobs.append(job)

    def _advance(self, job: _Job) -> None:
        started = time.monotonic()
        try:
            step = next(job.steps, None)
        except Exception as error:  # One summary's fault must not end the others.
            update = Update(job.question, error=self._explained(error), is_last=True)
        else:
            if isinstance(step, float):
                update = Update(job.question, progress=step)
            elif step is None:
                update = Update(job.question, is_last=True)
                self._last_fault = ""
            else:
                update = Update(job.question, summary=msgspec.json.encode(step))
        job.seconds += time.monotonic() - started
        if update.is_last:
            self._jobs.remove(job)
        self._server.send(update._replace(seconds=job.seconds))

    def _upkeep(self) -> Iterator[float]:
        """Keeps the whole copy up to date between summaries. Yields the pause before its next step.

        So the morning's first look is quick, and erased rows do not stay in the copy.
        """
        while True:
            started = time.monotonic()
            with suppress(Exception):  # A summary will meet the same fault, and report it.
                for _ in self._copy.update(since=0, looks_at_all=True):
                    yield 0
            rest = _UPKEEP_REST_FACTOR * (time.monotonic() - started)
            yield min(max(rest, _LEAST_UPKEEP_PAUSE), _MOST_UPKEEP_PAUSE)

    def _explained(self, error: Exception) -> str:
        """Only the log gets the cause, which may name the store or quote a row."""
        if isinstance(error, RequestError):
            return str(error)
        if (fault := redact(str(error))) != self._last_fault:
            self._last_fault = fault
            with suppress(OSError):  # The log may lie on the same full disk.
                emit(Notice(f"A summary for the console has failed. {fault}", warning=True))
        if isinstance(error, LiveStoreError):
            return "The live store cannot be read, and the server's log says why."
        if says_disk_is_full(str(error)):
            return (
                "The server's TMPDIR is full, and the summaries need room there. Free some space."
            )
        return "The live store could not be added up, and the server's log says why."
