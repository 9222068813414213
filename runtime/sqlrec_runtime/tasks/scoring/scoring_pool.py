"""predict.num_workers: processes that each load the model, and take the next piece of the rows.

    python -m sqlrec_runtime.tasks.scoring.scoring_pool SOCKET_FD

They are not multiprocessing's, which would run the generated program again in each, or else fork a
process that has threads. When stdin closes, their parent is gone, and they exit at once.
"""

import os
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Generic, Protocol, Self, TypeVar

from sqlrec_runtime.errors import Error
from sqlrec_runtime.parallel import CORES, in_order
from sqlrec_runtime.reporting import emit, listening
from sqlrec_runtime.scoring.findings import Findings
from sqlrec_runtime.spec.events import Notice, Started, Update
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.store import open_store


class Scoring(Protocol):
    """A statement's model, loaded in one of the processes that share its rows."""

    def findings(self) -> Findings:
        """What it has met since it was last asked."""

    def report(self, found: Findings) -> None:
        """Tells the user of what all have met."""


Task = TypeVar("Task", bound=Scoring)
Item = TypeVar("Item")
Output = TypeVar("Output")
_Reply = tuple[Output, Findings, list[Notice]]


class ScoringPool(Generic[Task]):
    """A pool of one is this process. For more, `load` and the methods must be picklable."""

    def __init__(self, load: Callable[[], Task], size: int) -> None:
        self._load, self._size, self._found = load, size, Findings()
        emit(Started("Loading the model"))
        self._own = load() if size == 1 else None
        self._children: list[_Child] = []
        self._idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()
        self._told: set[Notice] = set()

    def __enter__(self) -> Self:
        if self._own is None:
            for _ in range(min(self._size, CORES)):  # Any more start when there is work for them.
                self._idle.put(self._new_child())
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.stop()

    def call(self, method: Callable[..., Output], *arguments: object) -> Output:
        if self._own is not None:
            return method(self._own, *arguments)
        return self._heard(self._ask(method, arguments))

    def map(
        self, method: Callable[[Task, Item], Output], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Output]]:
        """Each item with its output, in order."""
        if self._own is not None:
            return ((item, self.call(method, item)) for item in items)
        replies = in_order(lambda item: (item, self._ask(method, (item,))), items, self._size)
        return ((item, self._heard(reply)) for item, reply in replies)

    def report(self) -> None:
        self.call(_report, self._found if self._own is None else self._own.findings())

    def _new_child(self) -> "_Child":
        self._children.append(child := _Child(self._load, max(1, CORES // self._size)))
        return child

    def _ask(self, method: Callable[..., Output], arguments: tuple[object, ...]) -> _Reply[Output]:
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            child = self._new_child()
        try:
            return child.ask((method, arguments))
        finally:
            self._idle.put(child)

    def _heard(self, reply: _Reply[Output]) -> Output:
        output, found, notices = reply
        self._found.add(found)
        for notice in (each for each in notices if each not in self._told):
            self._told.add(notice)
            emit(notice)
        return output


def _report(task: Scoring, found: Findings) -> None:
    task.report(found)


class _Child:
    def __init__(self, load: Callable[[], Scoring], threads: int) -> None:
        self._pipe, theirs = Pipe()
        self._unsent = [load]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": str(threads), **os.environ},
                start_new_session=True,
            )

    def ask(self, request: tuple[Callable[..., Output], tuple[object, ...]]) -> _Reply[Output]:
        try:
            while self._unsent:
                self._pipe.send(self._unsent.pop())
            self._pipe.send(request)
            reply = self._pipe.recv()
        except (EOFError, OSError):
            raise Error(
                f"A scoring process ended with code {self._process.wait()}. If nobody stopped it, "
                "the system may have run out of memory: lower predict.num_workers."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop(self) -> None:
        with self._process, self._pipe:
            self._process.kill()


def _serve(pipe: Connection) -> None:
    load = pipe.recv()
    task = None
    while True:
        (method, arguments), events = pipe.recv(), list[Update]()
        try:
            with listening(events.append):
                task = task or load()
                output = method(task, *arguments)
            reply: object = output, task.findings(), [e for e in events if isinstance(e, Notice)]
        except Error as error:
            reply = Error(str(error))
        except (OSError, MemoryError) as error:
            reply = error
        except Exception as error:
            traceback.print_exc()
            reply = Error(f"A scoring process failed with {type(error).__name__}: {error}"[:2000])
        pipe.send(reply)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))


def pinned(store: str, model: str) -> str:
    """The model's name with its present version, so that all processes load the same."""
    return str(open_store(store).open(ModelRef.parse(model)))
