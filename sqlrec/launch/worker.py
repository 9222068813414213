"""The front's handle on a worker process."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from sqlrec.settings import DATA_SOURCE_VARIABLES
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.store.locations import store_variables

_WITHHELD_VARIABLES = (
    *DATA_SOURCE_VARIABLES,
    "SQLREC_LIVE_STORE",
    "PGPASSWORD",
    "MYSQL_PWD",
    "TF_CONFIG",
)
# By default glibc gives each step's tensors back to the system, and the next step faults them in.
GLIBC_TUNABLES = (
    f"glibc.malloc.mmap_threshold={32 * 2**20}:glibc.malloc.trim_threshold={128 * 2**20}:"
    f"glibc.malloc.top_pad={64 * 2**20}:glibc.malloc.hugetlb=1"
)


class WorkerDiedError(Error):
    """The process ended in the middle of a program."""


class Worker:
    """Starts on demand and stays warm. Stopping a program ends the process: the next is new."""

    def __init__(self) -> None:
        self._process: _Process | None = None

    def start(self, model: str | None = None) -> None:
        """Begins to load what programs need, and what trains `model`, without waiting for it."""
        if self._process is None or not self._process.is_alive():
            self.stop()
            self._process = _Process()
        if model is not None and model not in self._process.warmed:
            self._process.warmed.add(model)
            self._process.send({"model": model})

    @contextmanager
    def running(
        self, program: Path, job: str | None, emit: events.Listener, alone: bool = False
    ) -> Iterator["Running"]:
        """With a `job` id, the program keeps checkpoints, and a later run goes on from them.

        If `alone`, it shares its process with no other program. It is stopped when the block ends.
        """
        if alone and self._process is not None and self._process.is_used:
            self.stop()
        request = {
            "program": str(program),
            "job": job or uuid.uuid4().hex,
            "resumable": "1" if job else "0",
            "directory": str(Path.cwd()),
            # They may have changed since the process started.
            "store_variables": store_variables(),
        }
        self.start()
        assert self._process is not None
        process = self._process
        running = Running(self._process, emit)
        try:
            process.is_used = True
            process.send(request)
            yield running
        finally:
            if not running.has_ended:
                self.stop()
            elif alone:
                self.stop()
                self.start(next(iter(process.warmed), None))

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None


class Running:
    """A program in the worker. Its events are passed on as they are read."""

    def __init__(self, process: "_Process", emit: events.Listener) -> None:
        self._process = process
        self._emit = emit
        self._outcome: events.Finished | events.Failed | None = None
        self._is_stoppable = False  # Whether Ctrl-C makes it save what it has, as a search does

    @property
    def has_ended(self) -> bool:
        return self._outcome is not None

    def poll(self, timeout: float | None = 0) -> None:
        """Reads the events so far, and raises if the program has failed."""
        while self._outcome is None and (event := self._process.next_event(timeout)):
            if isinstance(event, events.Finished | events.Failed):
                self._outcome = event
            elif isinstance(event, events.Stoppable):
                self._is_stoppable = True
            else:
                self._emit(event)
        if isinstance(self._outcome, events.Failed):
            raise Error(self._outcome.message)

    def wait(self) -> object:
        try:
            self.poll(timeout=None)
        except KeyboardInterrupt:
            if self._is_stoppable and not self.has_ended:
                self._process.interrupt()
                self._emit(events.Notice("Saving the best so far. Ctrl-C again gives it up."))
                saved = self._finished().result["results"][0]
                self._emit(events.Notice(f"Saved {saved['model']}@{saved['version']}."))
            raise
        return self._finished().result

    def _finished(self) -> events.Finished:
        self.poll(timeout=None)
        assert isinstance(self._outcome, events.Finished)
        return self._outcome


class _Process:
    def __init__(self) -> None:
        self.is_used = False
        self.warmed: set[str] = set()
        reading, writing = os.pipe()
        self._events = os.fdopen(reading, "rb", buffering=0)
        self._unread = b""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        output = 2 if os.environ.get("SQLREC_DEBUG") else self._log
        try:
            # -P keeps a user's own keras.py from shadowing a library. In a session of its own,
            # the worker does not get the terminal's Ctrl-C.
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "sqlrec_runtime.worker", str(writing)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[writing],
                env=_environment(),
                start_new_session=True,
            )
        finally:
            os.close(writing)
        self.kill = weakref.finalize(self, _kill, self._child, [self._events, self._log])

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def interrupt(self) -> None:
        self._child.send_signal(signal.SIGINT)

    def send(self, request: Mapping[str, object]) -> None:
        assert self._child.stdin is not None
        with suppress(BrokenPipeError):
            self._child.stdin.write(json.dumps(request).encode() + b"\n")
            self._child.stdin.flush()

    def next_event(self, timeout: float | None) -> events.Update | None:
        while b"\n" not in self._unread:
            # Not select(), which refuses the high descriptors of a process with many open files.
            waiting = select.poll()
            waiting.register(self._events, select.POLLIN)
            if not waiting.poll(timeout and 1000 * timeout):
                return None
            if not (data := self._events.read(1 << 16)):
                raise WorkerDiedError(self._cause_of_death())
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return events.from_json(line)

    def _cause_of_death(self) -> str:
        code = self._child.wait()
        if code == -signal.SIGKILL:
            return (
                "The worker process was killed. If nobody did that, the system ran out of memory: "
                "select fewer rows, or for a network lower embedding.dim or raise embedding.min_count."
            )
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        said = f" Its last output: {last_line}" if last_line else ""
        return f"The worker process ended with {how}. Set SQLREC_DEBUG=1 to see its log.{said}"


def _environment() -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if k not in _WITHHELD_VARIABLES}
    return {"GLIBC_TUNABLES": GLIBC_TUNABLES} | inherited


def _kill(child: "subprocess.Popen[bytes]", files: list[IO[bytes]]) -> None:
    child.kill()
    child.wait()
    for file in (child.stdin, *files):
        with suppress(OSError):
            assert file is not None
            file.close()
