"""Forks the processes (members) of a training cluster on this machine, and restarts lost ones.

Each member runs the same generated program in its own role, and writes progress updates to a pipe.
The updates of the chief, the member that reports and saves the model, are passed on. The members
inherit a TensorFlow that is loaded already, so a restart is quick.

A task is a member's role and its index. The cluster's shape says how many members each role has.
"""

import json
import os
import selectors
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TextIO, TypedDict

from sqlrec_runtime.cluster.isolation import die_with_parent
from sqlrec_runtime.cluster.roles import MAX_REPLACEMENTS, Task, is_dispensable, title_of
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.cluster import PEER_LOST, RESHAPE, STATUS_FILE, Shape
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.worker import run_program


@dataclass
class _Child:
    task: Task
    pid: int
    unread: bytes = b""  # The start of a line whose end has not arrived


class Orders(TypedDict):
    """What the launcher asks the supervisor to run."""

    program: str  # The path of the generated program, in the job's folder
    shape: dict[str, int]  # The fields of a `Shape`
    max_restarts: int


class Supervisor:
    def __init__(self, orders: Orders, pipe: TextIO) -> None:
        self._orders = orders
        self._pipe = pipe
        self._folder = open_blobs(str(Path(orders["program"]).parent))
        self._selector = selectors.DefaultSelector()
        self._selector.register(sys.stdin, selectors.EVENT_READ)
        self._children: dict[int, _Child] = {}  # By the descriptors of their pipes
        self._restarts = 0  # Of the whole cluster
        self._replacements = 0  # Of single members

    def run(self) -> None:
        """Runs the cluster until the program ends or stdin closes."""
        try:
            self._start_all()
            while True:
                key, _ = self._selector.select()[0]
                has_stdin_closed = key.fd not in self._children
                if has_stdin_closed or self._read_updates(key.fd):
                    return
        finally:
            self._stop_all()

    def _warn(self, text: str) -> None:
        self._send(events.Notice(text, warning=True))

    def _send(self, update: events.Update) -> None:
        self._pipe.write(events.to_json(update) + "\n")

    def _read_updates(self, pipe: int) -> bool:
        """Handles what a member has written, or its exit.

        Returns True once the program has ended.
        """
        child = self._children[pipe]
        data = os.read(pipe, 1 << 16)
        if not data:  # The member has exited.
            return not self._replace(child.task, self._reap(pipe))
        *lines, child.unread = (child.unread + data).split(b"\n")
        is_chief = child.task == self._shape.chief
        for update in map(events.from_json, lines):
            if isinstance(update, events.Failed) or (
                is_chief and isinstance(update, events.Finished)
            ):
                self._stop_all()
                self._send(update)
                return True
            if is_chief:
                self._send(update)
        return False

    def _replace(self, task: Task, code: int) -> bool:
        """Restarts a member that has exited, or the whole cluster. Returns False if it gives up.

        A member other than the chief that exits with code 0 is done, and is not restarted.
        """
        if code == 0 and task != self._shape.chief:
            return True
        endings = {-signal.SIGKILL: "was killed", PEER_LOST: "lost a peer"}
        loss = f"{title_of(task)} {endings.get(code, f'ended with code {code}')}"
        if is_dispensable(task[0], self._shape) and self._replacements < MAX_REPLACEMENTS:
            self._replacements += 1
            self._warn(f"{loss}. It starts again, and training goes on.")
            self._start(task)
            return True
        self._stop_all()
        if code != RESHAPE:  # A restart with another shape is no failure.
            self._restarts += 1
            limit = self._orders["max_restarts"]
            if self._restarts > limit:
                advice = "If memory ran out, lower the batch size. SQLREC_DEBUG=1 shows the logs."
                text = f"{loss}, and train.max_restarts = {limit} is used up. {advice}"
                self._send(events.Failed(text))
                return False
            self._warn(f"{loss}. The cluster starts again ({self._restarts} of {limit}).")
        self._start_all()
        return True

    def _start_all(self) -> None:
        self._shape: Shape = Shape(**self._orders["shape"]).as_asked(self._folder.get)
        tasks = [(role, i) for role, count in self._shape.counts.items() for i in range(count)]
        # All probes stay open together, so that the system gives each member another free port.
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in tasks]
            self._ports = {
                task: probe.getsockname()[1] for task, probe in zip(tasks, probes, strict=True)
            }
        self._send(events.Notice(f"Starting {self._shape} on this machine."))
        for task in tasks:
            self._start(task)

    def _start(self, task: Task) -> None:
        reading, writing = os.pipe()
        pid = os.fork()
        if pid == 0:
            try:
                for descriptor in (reading, self._pipe.fileno(), *self._children):
                    os.close(descriptor)
                self._run_member(task, writing)
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        self._children[reading] = _Child(task, pid)
        self._selector.register(reading, selectors.EVENT_READ)
        pids = {"{}-{}".format(*child.task): child.pid for child in self._children.values()}
        status = {"shape": asdict(self._shape), "processes": pids}
        self._folder.put(STATUS_FILE, json.dumps(status).encode())

    def _run_member(self, task: Task, pipe: int) -> None:
        """Runs the program as this task. It is called in the forked child."""
        die_with_parent("sqlrec-{}-{}".format(*task).replace("evaluator", "eval"))
        os.environ["TF_CONFIG"] = self._shape.tf_config(
            lambda *peer: f"127.0.0.1:{self._ports[peer]}", *task
        )
        os.environ.setdefault(
            "TF_NUM_INTRAOP_THREADS", str(max((os.cpu_count() or 1) // self._shape.workers, 1))
        )
        with os.fdopen(pipe, "w", buffering=1, closefd=False) as stream:
            run_program(
                self._orders["program"], lambda update: print(events.to_json(update), file=stream)
            )

    def _reap(self, pipe: int) -> int:
        """Waits for the member on this pipe to exit, and returns its exit code."""
        self._selector.unregister(pipe)
        os.close(pipe)
        return os.waitstatus_to_exitcode(os.waitpid(self._children.pop(pipe).pid, 0)[1])

    def _stop_all(self) -> None:
        for child in self._children.values():
            os.kill(child.pid, signal.SIGKILL)
        for pipe in list(self._children):
            self._reap(pipe)
