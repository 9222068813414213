"""The processes that answer on one socket, until a signal ends them."""

import multiprocessing
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from sqlrec_runtime.errors import Error
from sqlrec_runtime.memory import use_one_heap
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving.hub import Gatherer, Hub, OwnHub, ParentsHub
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice

_FINISH_SECONDS = 25  # Kubernetes waits for 30.


def serve(
    settings: ServeSettings, listener: socket.socket, count: int, ready: Callable[[], None]
) -> None:
    with closing(OwnHub(settings)) as hub:
        if count == 1:
            _answer(settings, listener, hub, ready)
        else:
            _keep_workers(_Workers(settings, listener, hub), listener, count, ready)


def _keep_workers(
    workers: "_Workers", listener: socket.socket, count: int, ready: Callable[[], None]
) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    try:
        workers.start(count)
        ready()
        while not stop.is_set():
            for ended in workers.ended(wait_seconds=0.2):
                if not stop.is_set():
                    workers.replace(ended)
    finally:
        listener.close()
        workers.end()


class _Workers:
    def __init__(self, settings: ServeSettings, listener: socket.socket, hub: OwnHub) -> None:
        self._settings = settings
        self._listener = listener
        self._gatherer = Gatherer(hub)
        self._processes: list[BaseProcess] = []

    def start(self, count: int) -> None:
        """Returns once they have loaded their models."""
        for pipe in [self._start_one() for _ in range(count)]:
            try:
                fault = pipe.recv()
            except EOFError:
                fault = "A worker ended as it started. Is there enough memory for --workers?"
            if fault:
                raise Error(fault)

    def ended(self, wait_seconds: float) -> list[BaseProcess]:
        wait([each.sentinel for each in self._processes], wait_seconds)
        return [each for each in self._processes if not each.is_alive()]

    def replace(self, ended: BaseProcess) -> None:
        self._processes.remove(ended)
        text = f"A worker ended with the code {ended.exitcode}, and another starts."
        emit(Notice(text, warning=True))
        try:
            self.start(1)
        except Error as error:  # The others go on with what they hold, and this one is tried again.
            emit(Notice(str(error), warning=True))
            time.sleep(1)

    def end(self) -> None:
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join()

    def _start_one(self) -> Connection:
        """Returns the pipe on which the worker sends why it could not start, or an empty text."""
        context = multiprocessing.get_context("spawn")
        our_start, their_start = context.Pipe(duplex=False)
        our_hub_end, their_hub_end = context.Pipe()
        arguments = (self._settings, self._listener, their_start, their_hub_end)
        process = context.Process(target=_work, args=arguments)
        process.start()
        self._processes.append(process)
        their_start.close()
        their_hub_end.close()
        self._gatherer.add(our_hub_end)
        return our_start


def _work(
    settings: ServeSettings, listener: socket.socket, parent: Connection, hub: Connection
) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        _answer(settings, listener, ParentsHub(hub), lambda: parent.send(""))
    except (Error, OSError) as error:
        parent.send(str(error))
        sys.exit(1)


def _answer(
    settings: ServeSettings, listener: socket.socket, hub: Hub, ready: Callable[[], None]
) -> None:
    import uvicorn
    from threadpoolctl import threadpool_limits

    from sqlrec_runtime.live.live import Live
    from sqlrec_runtime.serving.app import application
    from sqlrec_runtime.serving.connections import LimitedConnection
    from sqlrec_runtime.serving.experiments import ExperimentFollower
    from sqlrec_runtime.serving.registry import Registry

    use_one_heap()
    live = None
    if settings.live_store is not None:
        live = Live(settings.live_store, settings.follows_trends, hub.record)
    registry = Registry(settings, hub)
    experiments = ExperimentFollower(settings, registry, hub, live)
    if live is not None:  # Only now, since the experiments say which old rows must stay.
        live.start_upkeep(settings.live_days)
    threadpool_limits(1, "blas")  # Requests run side by side instead.
    config = uvicorn.Config(
        application(settings, registry, experiments, hub, live),
        http=LimitedConnection,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_FINISH_SECONDS,
    )
    server = uvicorn.Server(config)
    parent = multiprocessing.parent_process()

    def follow() -> None:
        while parent is None or parent.is_alive():
            if live is not None:
                live.follow_trends_of(model.list_model for model in registry.models())
            time.sleep(settings.poll_seconds)
            registry.refresh()
            experiments.refresh()
        server.should_exit = True

    # Uvicorn passes a signal on once it has finished its requests.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=follow, daemon=True).start()
    ready()
    try:
        server.run([listener])
    finally:
        if live is not None:
            live.close()
