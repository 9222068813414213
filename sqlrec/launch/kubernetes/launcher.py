"""Runs one statement's program on Kubernetes, and starts its cluster again when it is lost."""

import json
import secrets
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlrec.launch.attempt import REMOTE_CHECKPOINTS
from sqlrec.launch.code import files_in
from sqlrec.launch.kubernetes.api import Api
from sqlrec.launch.kubernetes.health import Health
from sqlrec.launch.kubernetes.manifests import START_LABEL, Manifest, Training
from sqlrec.launch.kubernetes.target import Target, place_of
from sqlrec_runtime.cluster.pod import CODE_FOLDER, put_folder, report_key
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.cluster import SCALE_FILE, STATUS_FILE, Shape
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.folder import FolderBlobs
from sqlrec_runtime.store.locations import open_blobs

_OUTCOME = "outcome.json"
_POLL_SECONDS = 1.0
_TITLE = "the job's folder"


def launch(training: Training, folder: Path, code: Path, emit: events.Listener) -> dict[str, Any]:
    """Returns the program's result."""
    return _Launcher(training, folder, emit).run(code)


def withdraw(target: Target, models: str, job: str, keep_checkpoints: bool) -> None:
    """Removes what a job has in the cluster and in the store."""
    Api(target).remove(job)
    _clear(open_blobs(place_of(models, job), _TITLE), keep_checkpoints)


def _clear(place: Blobs, keep_checkpoints: bool) -> bool:
    """Whether any checkpoint is left."""
    keys = {blob.key for blob in place.blobs("")}
    kept = {key for key in keys if keep_checkpoints and "checkpoints" in key.split("/")}
    if not any(key.endswith("/state.json") for key in kept):
        kept = set()
    for key in keys - kept:
        place.delete(key)
    place.discard_unfinished("")
    return bool(kept)


class _Launcher:
    def __init__(self, training: Training, folder: Path, emit: events.Listener) -> None:
        self._training = training
        self._folder = folder
        self._emit = emit
        self._api = Api(training.target)
        self._here = FolderBlobs(folder, _TITLE)
        self._place = open_blobs(training.place, _TITLE)
        self._name = ""
        self._heard = 0

    def run(self, code: Path) -> dict[str, Any]:
        self._api.remove(self._training.job)  # A front that died has left its pods running.
        self._here.put(REMOTE_CHECKPOINTS, b"")
        try:
            if (outcome := self._here.get(_OUTCOME)) is None:
                self._upload(code)
                outcome = json.dumps(self._train()).encode()
                self._here.put(_OUTCOME, outcome)  # The store is about to forget it.
            return json.loads(outcome)
        finally:
            self._tidy_up()

    def _upload(self, code: Path) -> None:
        self._emit(events.Started("Uploading the job's folder"))
        names = (path for path in files_in(self._folder) if path.parent == self._folder)
        files = {path.name: path for path in names if path.suffix in (".py", ".sql", ".parquet")}
        files |= {f"{CODE_FOLDER}/{path.relative_to(code)}": path for path in files_in(code)}
        put_folder(self._place, files)

    def _train(self) -> dict[str, Any]:
        restarts, limit = 0, self._training.options.max_restarts
        while True:
            shape = self._asked()
            self._start(shape)
            if isinstance(ending := self._follow(shape), events.Finished):
                return ending.result
            if self._asked() == shape:
                if (restarts := restarts + 1) > limit:
                    raise Error(f"{ending}, and train.max_restarts = {limit} is used up.")
                text = f"{ending}. The cluster starts again ({restarts} of {limit})."
                self._emit(events.Notice(text, warning=True))
            self._api.remove(self._training.job)

    def _asked(self) -> Shape:
        return Shape.of(self._training.options).as_asked(self._here.get)

    def _ask_for(self, shape: Shape) -> None:
        self._place.put(SCALE_FILE, json.dumps(asdict(shape)).encode())

    def _start(self, shape: Shape) -> None:
        self._name, self._heard = self._training.name(secrets.token_hex(2)), 0
        self._ask_for(shape)
        for manifest in self._training.manifests(self._name, shape):
            self._api.create(manifest)
        if Shape.of(self._training.options).is_cluster:
            self._here.put(STATUS_FILE, json.dumps({"shape": asdict(shape)}).encode())
        where = f"{self._api.target.namespace}/{self._name}"
        self._emit(events.Notice(f"Starting {shape} on Kubernetes, as {where}."))

    def _follow(self, shape: Shape) -> events.Finished | str:
        """Until the program ends, or else what has cut it short."""
        patience = self._training.options.peer_timeout_secs
        health = Health(shape, patience, self._emit, self._api.last_warning)
        relayed, answered_at, is_cut_off = shape, time.monotonic(), False
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                # The pods come first: what one has said before its end is then sure to be read.
                jobs, pods = self._find("Job"), self._find("Pod")
                if finished := self._hear():
                    return finished
                failure = self._place.get(report_key(self._name, "failure"))
                if (asked := self._asked()) != relayed:
                    self._ask_for(asked)
                    relayed = asked
            except Error as error:  # The pods train on without the front.
                if time.monotonic() - answered_at > patience:
                    raise
                if not is_cut_off:
                    self._emit(events.Notice(f"{error} Trying again.", warning=True))
                is_cut_off = True
                continue
            answered_at, is_cut_off = time.monotonic(), False
            if failure is not None:
                raise Error(failure.decode())
            if loss := health.loss(jobs, pods):
                return loss
            if asked != shape and not health.has_started:  # There is no training to lose.
                return "Another shape was asked for"

    def _find(self, kind: str) -> list[Manifest]:
        return self._api.find(kind, START_LABEL, self._name)

    def _hear(self) -> events.Finished | None:
        while (line := self._place.get(key := report_key(self._name, self._heard))) is not None:
            if isinstance(event := events.from_json(line), events.Finished):
                return event
            self._emit(event)
            self._heard += 1
            self._place.delete(key)
        return None

    def _tidy_up(self) -> None:
        self._here.delete(STATUS_FILE)
        try:
            self._api.remove(self._training.job)
            if not _clear(self._place, keep_checkpoints=self._here.get(_OUTCOME) is None):
                self._here.delete(REMOTE_CHECKPOINTS)
        except Error as error:
            advice = f"`sqlrec cancel {self._training.job}` tries again."
            text = f"The job's pods or staged rows are not all removed. {error} {advice}"
            self._emit(events.Notice(text, warning=True))
