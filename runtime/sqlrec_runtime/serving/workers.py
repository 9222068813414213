"""The processes that answer on one socket, until a signal ends them."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from sqlrec_runtime.errors import Error
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.serving.settings import ServeSettings
from sqlrec_runtime.spec.events import Notice

_FINISH_SECONDS = 25  # Kubernetes waits for 30.


def serve(
    settings: ServeSettings, listener: socket.socket, count: int, ready: Callable[[], None]
) -> None:
    if count == 1:
        _answer(settings, listener, ready)
        return
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(settings.folder)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    workers: list[BaseProcess] = []
    try:
        _start(workers, count, settings, listener)
        ready()
        while not stop.is_set():
            wait([each.sentinel for each in workers], 0.2)
            for ended in [each for each in workers if not each.is_alive() and not stop.is_set()]:
                workers.remove(ended)
                _replace(ended, workers, settings, listener)
    finally:
        listener.close()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _start(
    workers: list[BaseProcess], count: int, settings: ServeSettings, listener: socket.socket
) -> None:
    """Returns once they have loaded their models."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for _ in range(count):
        ours, theirs = context.Pipe(duplex=False)
        workers.append(context.Process(target=_work, args=(settings, listener, theirs)))
        workers[-1].start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        try:
            fault = pipe.recv()
        except EOFError:
            fault = "A worker ended as it started. Is there enough memory for --workers?"
        if fault:
            raise Error(fault)


def _replace(
    ended: BaseProcess, workers: list[BaseProcess], settings: ServeSettings, listener: socket.socket
) -> None:
    from prometheus_client.multiprocess import mark_process_dead

    mark_process_dead(ended.pid)  # type: ignore[no-untyped-call]
    emit(
        Notice(f"A worker ended with the code {ended.exitcode}, and another starts.", warning=True)
    )
    try:
        _start(workers, 1, settings, listener)
    except Error as error:  # The others go on with what they hold, and this one is tried again.
        emit(Notice(str(error), warning=True))
        time.sleep(1)


def _work(settings: ServeSettings, listener: socket.socket, parent: Connection) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        _answer(settings, listener, lambda: parent.send(""))
    except (Error, OSError) as error:
        parent.send(str(error))
        sys.exit(1)


def _answer(settings: ServeSettings, listener: socket.socket, ready: Callable[[], None]) -> None:
    import uvicorn
    from threadpoolctl import threadpool_limits

    from sqlrec_runtime.serving.app import application
    from sqlrec_runtime.serving.metrics import Metrics
    from sqlrec_runtime.serving.registry import Registry

    registry = Registry(settings, metrics := Metrics())
    threadpool_limits(1, "blas")  # Requests run side by side instead.
    config = uvicorn.Config(
        application(settings, registry, metrics),
        log_level="error",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_FINISH_SECONDS,
    )
    server, parent = uvicorn.Server(config), multiprocessing.parent_process()

    def follow() -> None:
        while parent is None or parent.is_alive():
            time.sleep(settings.poll_seconds)
            registry.refresh()
        server.should_exit = True

    # Uvicorn passes a signal on once it has finished its requests.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    threading.Thread(target=follow, daemon=True).start()
    ready()
    server.run([listener])
