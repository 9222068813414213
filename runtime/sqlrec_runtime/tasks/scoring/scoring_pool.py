"""The pool of processes behind predict.num_workers. Each loads the model and scores some rows.

A child process runs this module:

    python -m sqlrec_runtime.tasks.scoring.scoring_pool SOCKET_FD

It receives a function that loads the model, and then calls to the loaded object's methods. Each
reply also carries its *findings*: counts, such as of unknown ids, from which warnings are made.

multiprocessing is not used, since it would either run the generated program again in each child, or
fork a process that has threads. A child exits as soon as its stdin closes, which means that its
parent is gone.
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
        """Returns and resets the findings since the last call."""

    def report(self, findings: Findings) -> None:
        """Emits the notices for the findings of all processes together."""


Loaded = TypeVar("Loaded", bound=Scoring)
Item = TypeVar("Item")
Output = TypeVar("Output")
_Reply = tuple[Output, Findings, list[Notice]]


class ScoringPool(Generic[Loaded]):
    """Calls the methods of the object that `load` returns, in `size` processes.

    A pool of size 1 uses this process alone. In a larger one, `load` and the methods must be
    picklable.
    """

    def __init__(self, load: Callable[[], Loaded], size: int) -> None:
        self._load = load
        self._size = size
        self._findings = Findings()
        emit(Started("Loading the model"))
        self._local_model = load() if size == 1 else None
        self._children: list[_Child] = []
        self._idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()
        self._emitted_notices: set[Notice] = set()

    def __enter__(self) -> Self:
        if self._local_model is None:
            for _ in range(min(self._size, CORES)):  # Any more start when there is work for them.
                self._idle.put(self._new_child())
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.stop()

    def call(self, method: Callable[..., Output], *arguments: object) -> Output:
        """Calls a method in any one process, and returns its result."""
        if self._local_model is not None:
            return method(self._local_model, *arguments)
        return self._unpack_reply(self._ask(method, arguments))

    def map(
        self, method: Callable[[Loaded, Item], Output], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Output]]:
        """Calls a method on each item in parallel, and yields each item with its result, in order."""
        if self._local_model is not None:
            return ((item, self.call(method, item)) for item in items)
        replies = in_order(lambda item: (item, self._ask(method, (item,))), items, self._size)
        return ((item, self._unpack_reply(reply)) for item, reply in replies)

    def report(self) -> None:
        """Has one process word the findings of all, and emits its notices."""
        self.call(
            _report, self._findings if self._local_model is None else self._local_model.findings()
        )

    def _new_child(self) -> "_Child":
        child = _Child(self._load, threads=max(1, CORES // self._size))
        self._children.append(child)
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

    def _unpack_reply(self, reply: _Reply[Output]) -> Output:
        """Collects a reply's findings, emits its new notices, and returns its result."""
        output, findings, notices = reply
        self._findings.add(findings)
        for notice in notices:
            if notice not in self._emitted_notices:
                self._emitted_notices.add(notice)
                emit(notice)
        return output


def _report(model: Scoring, findings: Findings) -> None:
    model.report(findings)


class _Child:
    """One child process, and the socket to it."""

    def __init__(self, load: Callable[[], Scoring], threads: int) -> None:
        self._pipe, child_end = Pipe()
        self._unsent = [load]  # It goes out with the first request, so starting never blocks.
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_end.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[child_end.fileno()],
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
    """The child's main loop: answers each request with a reply or an exception."""
    load = pipe.recv()
    model = None
    while True:
        method, arguments = pipe.recv()
        updates: list[Update] = []
        try:
            with listening(updates.append):
                model = model or load()
                output = method(model, *arguments)
            findings = model.findings()
            notices = [update for update in updates if isinstance(update, Notice)]
            reply: object = output, findings, notices
        except Error as error:
            reply = Error(str(error))
        except (OSError, MemoryError) as error:
            reply = error
        except Exception as error:
            traceback.print_exc()
            reply = Error(f"A scoring process failed with {type(error).__name__}: {error}"[:2000])
        pipe.send(reply)


def _exit_with_parent() -> None:
    os.read(0, 1)  # Nothing is ever written to stdin, so this returns only when it closes.
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))


def pinned_version(store: str, model: str) -> str:
    """The model's name with its current version number, so that all processes load the same one."""
    return str(open_store(store).open(ModelRef.parse(model)))
