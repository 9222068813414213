"""A process that keeps TensorFlow loaded and runs programs, one after another.

    python -m sqlrec_runtime.worker EVENTS_FD

Each line of stdin names a program. When stdin closes the front is gone, and the worker exits at
once, whatever it is doing.
"""

import gc
import json
import os
import queue
import runpy
import sys
import threading
import traceback
from typing import Any, TextIO

from sqlrec_runtime import reporting
from sqlrec_runtime.errors import Error, redact
from sqlrec_runtime.families.network.models import backend
from sqlrec_runtime.spec import events
from sqlrec_runtime.store.locations import store_variables

# Keras imports these if it can, for features that we do not use. That takes over a second.
_UNUSED_BY_KERAS = ("sklearn", "scipy", "matplotlib", "jax", "torch", "IPython")


def main() -> None:
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as pipe:
        warm_up()
        while True:
            _run(json.loads(requests.get()), pipe)
            _tidy_up()


def _read_requests(requests: "queue.SimpleQueue[str]") -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def warm_up() -> None:
    hidden = [name for name in _UNUSED_BY_KERAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        backend.load()
    finally:
        for name in hidden:
            del sys.modules[name]
    import sqlrec_runtime.tasks.train  # noqa: F401

    gc.freeze()


def _run(request: dict[str, Any], pipe: TextIO) -> None:
    def send(event: events.Event) -> None:
        pipe.write(events.to_json(event) + "\n")

    os.environ["SQLREC_JOB_ID"] = request["job"]
    os.environ["SQLREC_RESUMABLE"] = request["resumable"]
    for name in store_variables():
        del os.environ[name]
    os.environ.update(request["store_variables"])
    run_program(request["program"], send, request["directory"])


def run_program(program: str, send: events.Listener, directory: str = ".") -> None:
    """Its last event is Finished or Failed."""
    try:
        os.chdir(directory)
        with reporting.listening(send):
            runpy.run_path(program, run_name="__main__")
    except Error as error:
        send(events.Failed(str(error)))
    except OSError as error:
        send(events.Failed(f"The worker could not read or write its files: {error}"))
    except Exception as error:
        traceback.print_exc()
        summary = redact(f"{type(error).__name__}: {error}")[:2000]
        send(events.Failed(f"The program failed with {summary}"))


def _tidy_up() -> None:
    import keras

    keras.backend.clear_session(free_memory=True)
    backend.return_free_memory()


if __name__ == "__main__":
    main()
