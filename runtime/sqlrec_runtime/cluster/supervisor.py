"""Runs a program as a cluster on this machine, and starts again what it loses.

    python -m sqlrec_runtime.cluster.supervisor EVENTS_FD

Its orders are one line of stdin. When stdin closes, it ends, and its members with it. It loads
TensorFlow once and forks them, so that a restart takes no time.
"""

import json
import os
import selectors
import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from sqlrec_runtime.cluster.isolation import die_with_parent, enter_private_network
from sqlrec_runtime.spec import events

if TYPE_CHECKING:
    pass

Task = tuple[str, int]
_MAX_WORKER_RESTARTS = 20


@dataclass
class _Child:
    task: Task
    pid: int
    unread: bytes = field(default=b"")


class _Supervisor:
    def __init__(self, orders: dict[str, Any], pipe: TextIO) -> None:
        self._orders = orders
        self._pipe = pipe
        self._folder = Path(orders["program"]).parent
        self._selector = selectors.DefaultSelector()
        self._selector.register(sys.stdin, selectors.EVENT_READ)
        self._children: dict[int, _Child] = {}  # By their pipes
        self._restarts = self._worker_restarts = 0

    def run(self) -> None:
        try:
            self._start_all()
            while True:
                key, _ = self._selector.select()[0]
                if key.fd not in self._children or self._hear(key.fd):
                    return
        finally:
            self._stop_all()

    def send(self, event: events.Event) -> None:
        self._pipe.write(events.to_json(event) + "\n")

    def _hear(self, pipe: int) -> bool:
        """True once the program has ended."""
        child = self._children[pipe]
        if not (data := os.read(pipe, 1 << 16)):
            return self._mourn(child, self._reap(pipe))
        *lines, child.unread = (child.unread + data).split(b"\n")
        for event in map(events.from_json, lines):
            is_chief = child.task == self._shape.chief
            if isinstance(event, events.Failed) or (
                is_chief and isinstance(event, events.Finished)
            ):
                self._stop_all()
                self.send(event)
                return True
            if is_chief:
                self.send(event)
        return False

    def _mourn(self, child: _Child, code: int) -> bool:
        from sqlrec_runtime.spec.cluster import PEER_LOST, RESHAPE

        role, index = child.task
        if code == 0 and child.task != self._shape.chief:
            return False
        how = (
            "was killed"
            if code == -signal.SIGKILL
            else "lost a peer"
            if code == PEER_LOST
            else f"ended with code {code}"
        )
        what = f"The {'server' if role == 'ps' else role}{f' {index}' * (role in ('ps', 'worker'))} {how}"
        is_dispensable = role == "evaluator" or (role == "worker" and self._shape.servers > 0)
        if is_dispensable and self._worker_restarts < _MAX_WORKER_RESTARTS:
            self._worker_restarts += 1
            self.send(
                events.Notice(f"{what}. It starts again, and training goes on.", warning=True)
            )
            self._start(child.task)
            return False
        self._stop_all()
        if code != RESHAPE:
            self._restarts, limit = self._restarts + 1, self._orders["max_restarts"]
            if self._restarts > limit:
                advice = "If memory ran out, lower the batch size. SQLREC_DEBUG=1 shows the logs."
                self.send(
                    events.Failed(f"{what}, and train.max_restarts = {limit} is used up. {advice}")
                )
                return True
            self.send(
                events.Notice(
                    f"{what}. The cluster starts again ({self._restarts} of {limit}).", warning=True
                )
            )
        self._start_all()
        return False

    def _start_all(self) -> None:
        from sqlrec_runtime.spec.cluster import Shape
        from sqlrec_runtime.store.locations import open_blobs

        self._shape: Shape = Shape(**self._orders["shape"]).as_asked(open_blobs(str(self._folder)))
        tasks = [(role, i) for role, count in self._shape.counts.items() for i in range(count)]
        with ExitStack() as held:
            probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in tasks]
            self._ports = {
                task: probe.getsockname()[1] for task, probe in zip(tasks, probes, strict=True)
            }
        self.send(events.Notice(f"Starting {self._shape} on this machine."))
        for task in tasks:
            self._start(task)

    def _start(self, task: Task) -> None:
        from sqlrec_runtime.spec.cluster import STATUS_FILE
        from sqlrec_runtime.store.locations import open_blobs

        reading, writing = os.pipe()
        if (pid := os.fork()) == 0:
            try:
                for descriptor in (reading, self._pipe.fileno(), *self._children):
                    os.close(descriptor)
                self._become(task, writing)
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        self._children[reading] = _Child(task, pid)
        self._selector.register(reading, selectors.EVENT_READ)
        pids = {"{}-{}".format(*child.task): child.pid for child in self._children.values()}
        status = {"shape": asdict(self._shape), "processes": pids}
        open_blobs(str(self._folder)).put(STATUS_FILE, json.dumps(status).encode())

    def _become(self, task: Task, pipe: int) -> None:
        from sqlrec_runtime.worker import run_program

        die_with_parent("sqlrec-{}-{}".format(*task).replace("evaluator", "eval"))
        os.environ["TF_CONFIG"] = self._shape.tf_config(
            lambda *each: f"127.0.0.1:{self._ports[each]}", *task
        )
        os.environ.setdefault(
            "TF_NUM_INTRAOP_THREADS", str(max((os.cpu_count() or 1) // self._shape.workers, 1))
        )
        with os.fdopen(pipe, "w", buffering=1, closefd=False) as stream:
            run_program(
                self._orders["program"], lambda event: print(events.to_json(event), file=stream)
            )

    def _reap(self, pipe: int) -> int:
        self._selector.unregister(pipe)
        os.close(pipe)
        return os.waitstatus_to_exitcode(os.waitpid(self._children.pop(pipe).pid, 0)[1])

    def _stop_all(self) -> None:
        for child in self._children.values():
            os.kill(child.pid, signal.SIGKILL)
        for pipe in list(self._children):
            self._reap(pipe)


def main() -> None:
    is_private = enter_private_network()  # Before any import starts a thread
    from sqlrec_runtime.worker import warm_up

    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as pipe:
        supervisor = _Supervisor(json.loads(sys.stdin.readline()), pipe)
        if not is_private:
            text = (
                "This system allows no private network namespace, so the cluster's ports are open "
                "on every interface. They ask for no credentials: whoever reaches them can run code."
            )
            supervisor.send(events.Notice(text, warning=True))
        warm_up()
        supervisor.run()
    os._exit(0)


if __name__ == "__main__":
    main()
