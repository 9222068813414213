"""The hub holds what a server's worker processes share: the metrics, and the console's summaries.

A worker records facts, such as a reply and its duration, and asks questions, such as for the text
of /metrics. A server with one worker has the `LocalHub` in its own process. With several, their
parent process has it, and each worker's `HubClient` talks through a pipe to the `HubServer` there.

Prometheus's own way for several processes maps files, and a full disk would then kill a worker at
each new count.
"""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NamedTuple, Protocol

import msgspec

from sqlrec_runtime.serving.metrics import Fact, LoadedVersions, PrometheusMetrics, Replied
from sqlrec_runtime.serving.recent_replies import RecentReplies
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.summaries import questions
from sqlrec_runtime.summaries.board import Board
from sqlrec_runtime.summaries.periods import Period

_NEW_WORKER_SECONDS = 0.1  # How soon the parent starts listening to a new worker


class MetricsQuestion(NamedTuple):
    """Asks for the text for Prometheus. The answer to any other question is JSON."""


class HealthQuestion(NamedTuple):
    """Asks for the counts and times of the server's replies in a period."""

    period: Period


Question = MetricsQuestion | HealthQuestion | questions.Question


class Hub(Protocol):
    def record(self, fact: Fact) -> None:
        """Adds a fact, such as a reply and its duration, to what the workers share."""

    def ask(self, question: Question) -> bytes:
        """Returns the answer as a reply's body: Prometheus's text for the metrics, or else JSON."""


class LocalHub:
    """The hub itself, in this process."""

    def __init__(self, settings: ServeSettings) -> None:
        self._metrics = PrometheusMetrics()
        self._replies = RecentReplies()
        self._board = None  # The cache of the live store's summaries. It needs --live.
        if settings.live_store is not None:
            refs = map(ModelRef.parse, settings.models)
            locations = questions.Locations(
                live_store=settings.live_store,
                model_store=settings.store,
                other_stores={ref.name: ref.store for ref in refs if ref.store},
                items_file=settings.table_file("items") if "items" in settings.tables else None,
                folder=settings.folder / "summaries",
            )
            self._board = Board(locations)

    def record(self, fact: Fact, worker: int = 0) -> None:
        self._metrics.record(fact, worker)
        self._replies.record(fact)
        if self._board is not None and isinstance(fact, Replied):
            self._board.note_reply(fact.seconds)

    def ask(self, question: Question) -> bytes:
        if isinstance(question, MetricsQuestion):
            return self._metrics.text()
        if isinstance(question, HealthQuestion):
            return msgspec.json.encode(self._replies.health(question.period))
        assert self._board is not None
        return msgspec.json.encode(self._board.answer(question))

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


class HubClient:
    """A worker's stand-in for the hub, which sends everything through a pipe to the parent."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._sending = threading.Lock()
        self._asking = threading.Lock()  # One question at a time, so that each gets its own answer

    def record(self, fact: Fact) -> None:
        with suppress(OSError):  # The parent has ended, and this worker soon will.
            self._send(fact)

    def ask(self, question: Question) -> bytes:
        with self._asking:
            self._send(question)
            return self._parent.recv_bytes()

    def _send(self, message: Fact | Question) -> None:
        with self._sending:
            self._parent.send(message)


class HubServer:
    """A thread in the parent that passes the workers' facts and questions on to the hub."""

    def __init__(self, hub: LocalHub) -> None:
        self._hub = hub
        self._workers: list[Connection] = []
        threading.Thread(target=self._gather, daemon=True).start()

    def add(self, worker: Connection) -> None:
        self._workers.append(worker)

    def _gather(self) -> None:
        unanswered: dict[Connection, Question] = {}
        while True:
            workers = list(self._workers)
            ready = wait(workers, 0 if unanswered else _NEW_WORKER_SECONDS)
            for worker in workers:
                question = self._read(worker) if worker in ready else None
                if question is not None:
                    unanswered[worker] = question
            # An answer waits until the pipes are empty, so that it counts every earlier reply.
            while unanswered and not ready:
                worker, question = unanswered.popitem()
                with suppress(OSError):
                    worker.send_bytes(self._hub.ask(question))

    def _read(self, worker: Connection) -> Question | None:
        """Reads one message from a worker. Records it if it is a fact, and returns it if a question."""
        try:
            message = worker.recv()
        except (EOFError, OSError):  # The worker has ended, so it holds no models any more.
            self._hub.record(LoadedVersions(versions={}, models=0), worker.fileno())
            self._workers.remove(worker)
            worker.close()
            return None
        if isinstance(message, Question):
            return message
        self._hub.record(message, worker.fileno())
        return None
