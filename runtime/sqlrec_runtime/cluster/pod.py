"""The main program of a training pod: fetches the job's folder, runs its program, and reports back.

    python -m sqlrec_runtime.cluster.pod NAME [ROLE] [--shape WORKERS SERVERS EVALUATORS]

NAME identifies one start of the cluster. Kubernetes' pods are given their ROLE, and PAI's read it
from TF_CONFIG. The chief is the one pod that reports progress and saves the model.

A pod and the front (the process that launched it) share only the job's *place*: a folder or a
bucket's prefix, named by SQLREC_JOB_PLACE. It holds:

folder/index.json       the files of the job's folder, and the number of parts of each
folder/<n>/<part>       the bytes of the folder's nth file
reports/NAME/<n>        the chief's progress updates, in order
reports/NAME/failure    why any pod gave up
reports/NAME/warnings/  the warnings of the other pods
"""

import argparse
import hashlib
import json
import os
import signal
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sqlrec_runtime import __version__
from sqlrec_runtime.cluster.peers import Peers
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.cluster import PLACE_VARIABLE, STORE_LOST, Shape
from sqlrec_runtime.store.blobs import Blobs, UnavailableError
from sqlrec_runtime.store.locations import open_blobs

GAVE_UP = 78  # The exit code for a fault that a restart would only repeat
CODE_FOLDER = "code"  # Within the job's folder: the user's own modules
_INDEX = "folder/index.json"
_PART_BYTES = 16 * 2**20  # A file is uploaded in parts of this size.
_PROGRESS_SECONDS = 5.0  # The least time between two reports of progress


def put_folder(place: Blobs, files: dict[str, Path]) -> None:
    """Uploads the job's folder for the pods to fetch. `files` is keyed by the paths in the pod."""
    counts = dict.fromkeys(files, 0)
    for number, (name, path) in enumerate(files.items()):
        with path.open("rb") as file:
            while part := file.read(_PART_BYTES):
                place.put(f"folder/{number}/{counts[name]}", part)
                counts[name] += 1
    place.put(_INDEX, json.dumps({"version": __version__, "files": counts}).encode())


def fetch_folder(place: Blobs, folder: Path, with_rows: bool) -> None:
    """Downloads what `put_folder` uploaded. The Parquet files are left out unless `with_rows`."""
    index = json.loads(_required(place, _INDEX))
    if index["version"] != __version__:
        raise Error(
            f"The image has sqlrec {__version__}, and the job was written by {index['version']}. "
            "Build the image from the version that submits."
        )
    for number, (name, count) in enumerate(index["files"].items()):
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise Error(f"The job's folder in {place.location} is damaged. Resume the job.")
        holds_rows = name.partition("/")[0].endswith(".parquet")
        if with_rows or not holds_rows:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                for part in range(count):
                    file.write(_required(place, f"folder/{number}/{part}"))


def report_key(name: str, entry: int | str) -> str:
    return f"reports/{name}/{entry}"


def _required(place: Blobs, key: str) -> bytes:
    if (data := place.get(key)) is None:
        raise Error(
            f"The pod finds no {key} in {place.location}. "
            "Check that the pod's variables name the store that the job was submitted to."
        )
    return data


class _Reporter:
    """Listens to the program's updates, and prints them to the pod's log.

    The chief's updates, and any pod's warnings and failure, also go to the job's place.

    It writes each update at once and not in the background, since a pod that loses a peer exits
    without warning.
    """

    def __init__(self, place: Blobs, name: str, is_chief: bool) -> None:
        self._place = place
        self._name = name
        self._is_chief = is_chief
        self._lock = threading.Lock()
        self._unsent: deque[events.Update] = deque()
        self._sent = 0
        self._progress_at = -_PROGRESS_SECONDS

    def __call__(self, update: events.Update) -> None:
        if isinstance(update, events.Failed):
            if update.may_pass:
                _exit_with(update.message, STORE_LOST)
            with suppress(Error):
                self._place.put(report_key(self._name, "failure"), update.message.encode())
            _exit_with(update.message)
        if isinstance(update, events.Progress):
            if time.monotonic() - self._progress_at < _PROGRESS_SECONDS:
                return
            self._progress_at = time.monotonic()
        print(events.to_json(update), flush=True)
        if self._is_chief:
            self._send(update)
        elif isinstance(update, events.Notice) and update.warning:
            text = update.text.encode()  # The key is its hash, so equal warnings are stored once.
            with suppress(Error):
                key = report_key(self._name, f"warnings/{hashlib.sha256(text).hexdigest()}")
                self._place.put(key, text)

    def _send(self, update: events.Update) -> None:
        # An update that cannot be sent now goes with the next one.
        with self._lock, suppress(Error):
            self._unsent.append(update)
            while self._unsent:
                data = events.to_json(self._unsent[0]).encode()
                self._place.put(report_key(self._name, self._sent), data)
                self._unsent.popleft()
                self._sent += 1


def _exit_with(message: str, code: int = GAVE_UP) -> NoReturn:
    # The platform keeps the end of the log, which reaches the front even if the store does not.
    print(" ".join(message.split()), file=sys.stderr, flush=True)
    os._exit(code)


def _run_job(name: str, role: str | None, shape: Shape | None) -> None:
    peers = None
    if shape is not None:
        peers = Peers.of_indexed_job(name, role, shape) if role else Peers.of_tf_config(shape)
    place = open_blobs(os.environ[PLACE_VARIABLE], "the job's folder")
    folder = Path.cwd()
    is_chief = peers is None or peers.is_chief
    only_serves = peers is not None and peers.only_serves
    fetch_folder(place, folder, with_rows=not only_serves)
    (folder / CODE_FOLDER).mkdir(exist_ok=True)
    os.environ.pop("TF_CONFIG", None)
    if peers is not None:
        os.environ["TF_CONFIG"] = peers.tf_config()
        peers.await_names()
    from sqlrec_runtime.worker import run_program, warm_up

    warm_up()
    run_program(str(folder / "program.py"), _Reporter(place, name, is_chief), CODE_FOLDER)


def main() -> None:
    parser = argparse.ArgumentParser("sqlrec_runtime.cluster.pod")
    parser.add_argument("name")
    parser.add_argument("role", nargs="?", choices=Shape(workers=1, servers=1, evaluators=1).counts)
    parser.add_argument("--shape", type=int, nargs=3, help="Without it, the pod trains alone.")
    flags = parser.parse_args()
    # A container's first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))  # As shells report it
    try:
        _run_job(flags.name, flags.role, flags.shape and Shape(*flags.shape))
    except UnavailableError as error:
        _exit_with(str(error), STORE_LOST)
    except Error as error:
        _exit_with(str(error))
    except OSError as error:
        _exit_with(f"The pod cannot write the job's folder to its disk: {error}")
    except SystemExit as ending:
        if ending.code:
            raise
    os._exit(0)  # An orderly exit would wait for peers that are gone.


if __name__ == "__main__":
    main()
