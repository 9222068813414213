"""Runs the worker processes of `sqlrec serve`, which answer on one socket until a signal ends them.

Each worker loads its own models and runs its own Uvicorn. A single worker runs in the calling
process. With several, that process becomes their parent: it replaces any that ends, and keeps the
hub, where they share their metrics and the console's summaries.
"""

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
from sqlrec_runtime.serving.hub import Hub, HubClient, HubServer, LocalHub
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice

_FINISH_SECONDS = 25  # For the open requests after SIGTERM. Kubernetes kills after 30.


def serve(
    settings: ServeSettings, listener: socket.socket, count: int, ready: Callable[[], None]
) -> None:
    """Serves with `count` workers until SIGTERM or SIGINT. Calls `ready` once the models are loaded."""
    with closing(LocalHub(settings)) as hub:
        if count == 1:
            _run_worker(settings, listener, hub, ready)
        else:
            _supervise(_Workers(settings, listener, hub), listener, count, ready)


def _supervise(
    workers: "_Workers", listener: socket.socket, count: int, ready: Callable[[], None]
) -> None:
    """Starts the workers, and replaces each that ends, until a signal comes."""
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
    """The parent's handle on its worker processes."""

    def __init__(self, settings: ServeSettings, listener: socket.socket, hub: LocalHub) -> None:
        self._settings = settings
        self._listener = listener
        self._hub_server = HubServer(hub)
        self._processes: list[BaseProcess] = []

    def start(self, count: int) -> None:
        """Starts workers, and returns once they have loaded their models. Raises if one could not."""
        pipes = [self._start_one() for _ in range(count)]  # All load side by side.
        for pipe in pipes:
            try:
                fault = pipe.recv()
            except EOFError:
                fault = "A worker ended as it started. Is there enough memory for --workers?"
            if fault:
                raise Error(fault)

    def ended(self, wait_seconds: float) -> list[BaseProcess]:
        """Waits up to `wait_seconds` for a worker to end, and returns all that have ended."""
        wait([process.sentinel for process in self._processes], wait_seconds)
        return [process for process in self._processes if not process.is_alive()]

    def replace(self, ended: BaseProcess) -> None:
        self._processes.remove(ended)
        text = f"A worker ended with the code {ended.exitcode}, and another starts."
        emit(Notice(text, warning=True))
        try:
            self.start(count=1)
        except Error as error:  # The others go on. The new worker ends, and is replaced in turn.
            emit(Notice(str(error), warning=True))
            time.sleep(1)

    def end(self) -> None:
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join()

    def _start_one(self) -> Connection:
        """Starts a worker, and returns the pipe on which it reports its start.

        The worker sends an empty text once it is ready, or else why it could not start.
        """
        context = multiprocessing.get_context("spawn")
        our_status_end, their_status_end = context.Pipe(duplex=False)
        our_hub_end, their_hub_end = context.Pipe()
        arguments = (self._settings, self._listener, their_status_end, their_hub_end)
        process = context.Process(target=_worker_main, args=arguments)
        process.start()
        self._processes.append(process)
        their_status_end.close()
        their_hub_end.close()
        self._hub_server.add(our_hub_end)
        return our_status_end


def _worker_main(
    settings: ServeSettings, listener: socket.socket, parent: Connection, hub: Connection
) -> None:
    """The main function of a worker process. The terminal's signals are left to the parent."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        _run_worker(settings, listener, HubClient(hub), lambda: parent.send(""))
    except (Error, OSError) as error:
        parent.send(str(error))
        sys.exit(1)


def _run_worker(
    settings: ServeSettings, listener: socket.socket, hub: Hub, ready: Callable[[], None]
) -> None:
    """Loads the models, calls `ready`, and answers requests until a signal comes or the parent ends."""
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
    threadpool_limits(limits=1, user_api="blas")  # Requests run side by side instead.
    config = uvicorn.Config(
        application(settings, registry, experiments, hub, live),
        http=LimitedConnection,
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Seconds for which an idle connection stays open
        timeout_graceful_shutdown=_FINISH_SECONDS,
    )
    server = uvicorn.Server(config)
    parent = multiprocessing.parent_process()

    def follow() -> None:
        """Polls for new versions, tables and experiments, as long as the parent lives."""
        while parent is None or parent.is_alive():
            if live is not None:
                live.follow_trends_of(model.list_model for model in registry.models())
            time.sleep(settings.poll_seconds)
            registry.refresh()
            experiments.refresh()
        server.should_exit = True

    # Uvicorn raises a signal again once it has finished its requests. With these handlers, that
    # does not kill the process before the live store is closed.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=follow, daemon=True).start()
    ready()
    try:
        server.run([listener])
    finally:
        if live is not None:
            live.close()
