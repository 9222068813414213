"""What a pod runs. It fetches the job's folder, plays its part, and reports back.

    python -m sqlrec_runtime.cluster.pod NAME [ROLE] [--shape WORKERS SERVERS EVALUATORS]

NAME is that of one start of the cluster. Kubernetes' pods are told their ROLE, and PAI's read it
from TF_CONFIG. A pod shares only SQLREC_JOB_PLACE with the front:

folder/index.json       the files of the job's folder, and the number of parts of each
folder/<n>/<part>       the bytes of its nth file
reports/NAME/<n>        the chief's events, in order
reports/NAME/failure    why any member gave up
reports/NAME/warnings/  those of the other members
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
CODE_FOLDER = "code"
_INDEX = "folder/index.json"
_PART_BYTES = 16 * 2**20
_PROGRESS_SECONDS = 5.0


def put_folder(place: Blobs, files: dict[str, Path]) -> None:
    """`files` are keyed by their paths in the pod."""
    counts = dict.fromkeys(files, 0)
    for number, (name, path) in enumerate(files.items()):
        with path.open("rb") as file:
            while part := file.read(_PART_BYTES):
                place.put(f"folder/{number}/{counts[name]}", part)
                counts[name] += 1
    place.put(_INDEX, json.dumps({"version": __version__, "files": counts}).encode())


def fetch_folder(place: Blobs, folder: Path, with_rows: bool) -> None:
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
        if with_rows or not name.partition("/")[0].endswith(".parquet"):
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
    """A listener. It writes at once, since a member that loses a peer exits without warning."""

    def __init__(self, place: Blobs, name: str, is_chief: bool) -> None:
        self._place = place
        self._name = name
        self._is_chief = is_chief
        self._lock = threading.Lock()
        self._unsent: deque[events.Update] = deque()
        self._sent = 0
        self._progress_at = -_PROGRESS_SECONDS

    def __call__(self, event: events.Update) -> None:
        if isinstance(event, events.Failed):
            if event.may_pass:
                _end(event.message, STORE_LOST)
            with suppress(Error):
                self._place.put(report_key(self._name, "failure"), event.message.encode())
            _end(event.message)
        if isinstance(event, events.Progress):
            if time.monotonic() - self._progress_at < _PROGRESS_SECONDS:
                return
            self._progress_at = time.monotonic()
        print(events.to_json(event), flush=True)
        if self._is_chief:
            self._send(event)
        elif isinstance(event, events.Notice) and event.warning:
            text = event.text.encode()  # Named by its words, so that many alike are one.
            with suppress(Error):
                key = report_key(self._name, f"warnings/{hashlib.sha256(text).hexdigest()}")
                self._place.put(key, text)

    def _send(self, event: events.Update) -> None:
        # What cannot be sent now goes with the next event.
        with self._lock, suppress(Error):
            self._unsent.append(event)
            while self._unsent:
                data = events.to_json(self._unsent[0]).encode()
                self._place.put(report_key(self._name, self._sent), data)
                self._unsent.popleft()
                self._sent += 1


def _end(message: str, code: int = GAVE_UP) -> NoReturn:
    # The platform keeps the end of the log, which reaches the front even if the store does not.
    print(" ".join(message.split()), file=sys.stderr, flush=True)
    os._exit(code)


def _play(name: str, role: str | None, shape: Shape | None) -> None:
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
    parser.add_argument("role", nargs="?", choices=Shape(1, 1, 1).counts)
    parser.add_argument("--shape", type=int, nargs=3, help="Without it, the pod trains alone.")
    flags = parser.parse_args()
    # A container's first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        _play(flags.name, flags.role, flags.shape and Shape(*flags.shape))
    except UnavailableError as error:
        _end(str(error), STORE_LOST)
    except Error as error:
        _end(str(error))
    except OSError as error:
        _end(f"The pod cannot write the job's folder to its disk: {error}")
    except SystemExit as ending:
        if ending.code:
            raise
    os._exit(0)  # An orderly exit would wait for peers that are gone.


if __name__ == "__main__":
    main()
