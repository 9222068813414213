"""The main loop of the summarizer, the process that computes the console's figures.

`board.py` starts it, and sends it questions about the live store: the database of users' events and
logged lists. It is a process of its own, so it shares no lock or interpreter with any request. Each
question is a job, written as a generator, and the jobs advance in turns. Between jobs, the upkeep
refreshes the Parquet copy of the store that they read.
"""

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
from sqlrec_runtime.summaries.questions import Locations, Question, SummaryUpdate, TrafficQuestion
from sqlrec_runtime.summaries.traffic import summarize_traffic
from sqlrec_runtime.summaries.yielding import Throttle, lower_priority

# A small store is added up in a moment, which the lowest priority would only drag out.
_ROWS_OF_A_SMALL_STORE = 20 * BLOCK_ROWS
# The pause between two rounds of upkeep is a multiple of a round's duration, within these seconds.
_LEAST_UPKEEP_PAUSE = 30.0
_MOST_UPKEEP_PAUSE = 300.0
_UPKEEP_REST_FACTOR = 100


@dataclass
class _Job:
    question: Question
    steps: Iterator[float | msgspec.Struct]  # Each yields the progress from 0 to 1, or a summary.
    seconds: float = 0.0  # The time that its steps have taken so far


def summarize(locations: Locations, server: Connection, load: Connection) -> None:
    """Answers the questions that come through the pipe `server`, until it closes.

    The pipe `load` answers each poll with the total duration of the server's replies.
    """

    def replying_seconds() -> float:
        load.send(None)
        return float(load.recv())

    with suppress(EOFError, ConnectionError):
        _Summarizer(locations, server).run(Throttle(replying_seconds))


class _Summarizer:
    def __init__(self, locations: Locations, server: Connection) -> None:
        self._server = server
        self._copy = LiveCopy(LiveStore(locations.live_store), locations.folder)
        self._catalogues = Catalogues(locations)
        self._looks = Looks(self._copy)
        self._jobs: list[_Job] = []
        self._last_fault = ""

    def run(self, throttle: Throttle) -> None:
        upkeep = self._upkeep()
        next_upkeep = time.monotonic()
        while True:
            lower_priority(to_the_lowest=self._copy.most_rows > _ROWS_OF_A_SMALL_STORE)
            pause = 0 if self._jobs else max(0, next_upkeep - time.monotonic())
            if self._server.poll(pause):
                self._add_job(self._server.recv())
            elif self._jobs:
                # The job that has had the least time goes next, so a short one does not wait for a
                # long one to finish.
                self._advance(min(self._jobs, key=lambda job: job.seconds))
            else:
                next_upkeep = time.monotonic() + next(upkeep)
            throttle.rest()

    def _add_job(self, question: Question) -> None:
        if isinstance(question, TrafficQuestion):
            job = _Job(question, summarize_traffic(question, self._copy, self._catalogues))
        else:
            job = _Job(question, self._looks.summarize(question))
        self._jobs.append(job)

    def _advance(self, job: _Job) -> None:
        """Runs one step of the job, and sends the server an update."""
        started = time.monotonic()
        try:
            step = next(job.steps, None)
        except Exception as error:  # One summary's fault must not end the others.
            update = SummaryUpdate(job.question, error=self._public_message(error), is_last=True)
        else:
            if isinstance(step, float):
                update = SummaryUpdate(job.question, progress=step)
            elif step is None:
                update = SummaryUpdate(job.question, is_last=True)
                self._last_fault = ""
            else:
                update = SummaryUpdate(job.question, summary=msgspec.json.encode(step))
        job.seconds += time.monotonic() - started
        if update.is_last:
            self._jobs.remove(job)
        self._server.send(update._replace(seconds=job.seconds))

    def _upkeep(self) -> Iterator[float]:
        """Keeps the whole copy up to date between summaries. Yields the pause before its next step.

        So the first summary after an idle time is quick, and erased rows do not stay in the copy.
        """
        while True:
            started = time.monotonic()
            with suppress(Exception):  # A summary will meet the same fault, and report it.
                for _ in self._copy.update(since=0, checks_all=True):
                    yield 0
            rest = _UPKEEP_REST_FACTOR * (time.monotonic() - started)
            yield min(max(rest, _LEAST_UPKEEP_PAUSE), _MOST_UPKEEP_PAUSE)

    def _public_message(self, error: Exception) -> str:
        """Logs a job's error, and returns a message that is safe to show in the console.

        Only the log gets the cause, which may name the store or quote a row.
        """
        if isinstance(error, RequestError):
            return str(error)
        fault = redact(str(error))
        if fault != self._last_fault:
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
