"""The front's handle on the worker, the child process that runs generated programs.

The front is the user's process. It writes requests to the worker's stdin, and reads progress
updates from a pipe. The other end is sqlrec_runtime/worker.py. The worker is kept between
statements, since its libraries take seconds to import.
"""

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

# The worker never opens a database, so it gets no address or password of one. TF_CONFIG would make
# it join a cluster.
_WITHHELD_VARIABLES = (
    *DATA_SOURCE_VARIABLES,
    "SQLREC_LIVE_STORE",
    "PGPASSWORD",
    "MYSQL_PWD",
    "TF_CONFIG",
)
# By default glibc gives each training step's tensors back to the system, and the next step faults
# them in. With these sizes in bytes it keeps freed memory, and uses huge pages.
GLIBC_TUNABLES = (
    f"glibc.malloc.mmap_threshold={32 * 2**20}:glibc.malloc.trim_threshold={128 * 2**20}:"
    f"glibc.malloc.top_pad={64 * 2**20}:glibc.malloc.hugetlb=1"
)
_READ_BYTES = 2**16  # How much is read from the pipe of updates at a time
_LOG_TAIL_BYTES = 2000  # How much of a dead worker's output is searched for its last line


class WorkerDiedError(Error):
    """The process ended in the middle of a program."""


class Worker:
    """The worker process, which starts on demand and stays loaded.

    Stopping a program kills the process, and the next program gets a new one.
    """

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
        """Starts a program and yields its handle. The program is killed if it outlasts the block.

        With a `job` id, the program keeps checkpoints, and a later run goes on from them. If
        `alone`, it shares its process with no other program.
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
            elif alone:  # Replace the process now, so that the next program finds one loaded.
                self.stop()
                self.start(next(iter(process.warmed), None))

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process = None


class Running:
    """A program in the worker. Its progress updates are passed on as they are read."""

    def __init__(self, process: "_Process", emit: events.Listener) -> None:
        self._process = process
        self._emit = emit
        self._outcome: events.Finished | events.Failed | None = None
        self._is_stoppable = False  # Whether Ctrl-C makes it save what it has, as a search does

    @property
    def has_ended(self) -> bool:
        return self._outcome is not None

    def poll(self, timeout: float | None = 0) -> None:
        """Reads the updates so far, and raises if the program has failed."""
        while self._outcome is None:
            update = self._process.next_update(timeout)
            if update is None:
                break
            if isinstance(update, events.Finished | events.Failed):
                self._outcome = update
            elif isinstance(update, events.Stoppable):
                self._is_stoppable = True
            else:
                self._emit(update)
        if isinstance(self._outcome, events.Failed):
            raise Error(self._outcome.message)

    def wait(self) -> object:
        """Waits for the program's result. At Ctrl-C, a search first saves its best model so far."""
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
        self.is_used = False  # Whether it has been given a program
        self.warmed: set[str] = set()  # The models whose libraries it was told to load
        reading, writing = os.pipe()
        self._updates = os.fdopen(reading, "rb", buffering=0)
        self._unread = b""
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        output = 2 if os.environ.get("SQLREC_DEBUG") else self._log  # 2 is our own stderr.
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
        self.kill = weakref.finalize(self, _kill, self._child, [self._updates, self._log])

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def interrupt(self) -> None:
        self._child.send_signal(signal.SIGINT)

    def send(self, request: Mapping[str, object]) -> None:
        assert self._child.stdin is not None
        with suppress(BrokenPipeError):
            self._child.stdin.write(json.dumps(request).encode() + b"\n")
            self._child.stdin.flush()

    def next_update(self, timeout: float | None) -> events.Update | None:
        """Returns the next update, or None after `timeout` seconds.

        Raises if the process has died.
        """
        while b"\n" not in self._unread:
            # Not select(), which refuses the high descriptors of a process with many open files.
            waiting = select.poll()
            waiting.register(self._updates, select.POLLIN)
            # This takes milliseconds, and waits for ever with None.
            if not waiting.poll(timeout and 1000 * timeout):
                return None
            data = self._updates.read(_READ_BYTES)
            if not data:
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
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        said = f" Its last output: {last_line}" if last_line else ""
        return f"The worker process ended with {how}. Set SQLREC_DEBUG=1 to see its log.{said}"


def _environment() -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if name not in _WITHHELD_VARIABLES
    }
    return {"GLIBC_TUNABLES": GLIBC_TUNABLES} | inherited


def _kill(child: "subprocess.Popen[bytes]", files: list[IO[bytes]]) -> None:
    child.kill()
    child.wait()
    for file in (child.stdin, *files):
        with suppress(OSError):
            assert file is not None
            file.close()
