"""The worker: a process that keeps its libraries loaded and runs generated programs, one at a time.

    python -m sqlrec_runtime.worker EVENTS_FD

The front (the user's process) starts it. Each line of stdin is a JSON request, which names a program
to run, or a model whose libraries to load ahead. Progress updates are written as JSON lines to the
file descriptor EVENTS_FD. When stdin closes the front is gone, and the worker exits at once,
whatever it is doing.
"""

import gc
import json
import os
import queue
import runpy
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, TextIO

from sqlrec_runtime import reporting
from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error, redact
from sqlrec_runtime.memory import return_free_memory
from sqlrec_runtime.spec import events
from sqlrec_runtime.store.blobs import UnavailableError
from sqlrec_runtime.store.locations import store_variables


def main() -> None:
    # A search handles SIGINT while it runs. One that arrives after the search has ended is ignored.
    signal.signal(signal.SIGINT, lambda *_: None)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as pipe:
        import sqlrec_runtime.tasks.scoring.predict  # noqa: F401  (Ahead of the first request)

        while True:
            request = json.loads(requests.get())
            if "program" in request:
                _run(request, pipe)
                _tidy_up()
            else:
                with suppress(Error):  # The program will say what is wrong.
                    warm_up(request["model"])


def _read_requests(requests: "queue.SimpleQueue[str]") -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def warm_up(model: str = "DeepFM") -> None:
    """Imports the libraries that training this type of model needs."""
    # The code for training takes a while to import, and a worker that only scores never needs it.
    import sqlrec_runtime.tasks.training.train  # noqa: F401
    from sqlrec_runtime.catalog.loading import family_of

    with reporting.listening(lambda _: None):
        family_of(find_model(model)).warm_up()
    gc.freeze()  # The garbage collector need not walk the libraries' objects again.


def _run(request: dict[str, Any], pipe: TextIO) -> None:
    def send(update: events.Update) -> None:
        pipe.write(events.to_json(update) + "\n")

    os.environ["SQLREC_JOB_ID"] = request["job"]
    os.environ["SQLREC_RESUMABLE"] = request["resumable"]
    # The front's current variables replace those of an earlier request.
    for name in store_variables():
        del os.environ[name]
    os.environ.update(request["store_variables"])
    run_program(request["program"], send, request["directory"])


def run_program(program: str, send: events.Listener, directory: str = ".") -> None:
    """Runs a generated program. The last update that is sent is Finished or Failed."""
    try:
        os.chdir(directory)
        with reporting.listening(send):
            runpy.run_path(program, run_name="__main__")
    except Error as error:
        send(events.Failed(str(error), may_pass=isinstance(error, UnavailableError)))
    except OSError as error:
        send(events.Failed(f"The worker could not read or write its files: {redact(str(error))}"))
    except Exception as error:
        traceback.print_exc()
        summary = redact(f"{type(error).__name__}: {error}")[:2000]
        send(events.Failed(f"The program failed with {summary}"))


def _tidy_up() -> None:
    if keras := sys.modules.get("keras"):
        keras.backend.clear_session(free_memory=True)
    return_free_memory()


if __name__ == "__main__":
    main()
