"""Runs one statement's training in pods, and starts its cluster again when it is lost.

The launcher runs in the job's driver, on the user's machine (the front). It shares only the *place*
with the pods: a prefix in the model store, to which it uploads the program and its rows, and in
which the pods leave reports and checkpoints (see sqlrec_runtime/cluster/pod.py). Each *start* of
the cluster has a new name, and goes on from the last checkpoint. The shape is the number of pods in
each role.
"""

import json
import secrets
import time
from dataclasses import asdict
from pathlib import Path

from sqlrec.launch.attempt import REMOTE_CHECKPOINTS, is_checkpoint
from sqlrec.launch.code import files_in
from sqlrec.launch.pods.names import place_of
from sqlrec.launch.pods.platform import Platform, Start
from sqlrec.launch.pods.training import Training
from sqlrec_runtime.cluster.pod import CODE_FOLDER, put_folder, report_key
from sqlrec_runtime.data.stage import files_to_send, has_index
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec import events
from sqlrec_runtime.spec.cluster import SCALE_FILE, SERVERS_FILE, STATUS_FILE, Shape
from sqlrec_runtime.spec.options.search import RETRAIN_FILE
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.folder import FolderBlobs
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.remote import retry_timeout

_OUTCOME = "outcome.json"  # The file in the work folder that keeps a finished training's result
_POLL_SECONDS = 1.0  # The pause between two checks of the pods
_TITLE = "the job's folder"  # How error messages name the work folder and the place


def launch(
    platform: Platform, training: Training, folder: Path, code: Path, emit: events.Listener
) -> object:
    """Runs the program that is prepared in `folder`, and returns its result."""
    return _Launcher(platform, training, folder, emit).run(code)


def withdraw(platform: Platform, models: str, job: str, keep_checkpoints: bool) -> None:
    """Removes what a job has on the platform and in the store."""
    platform.remove(job)
    _clear(open_blobs(place_of(models, job), _TITLE), keep_checkpoints)


def files_for_pods(folder: Path, code: Path) -> dict[str, Path]:
    """Returns the program, its rows and the user's code, by their paths in a pod."""
    files = {
        path.name: path
        for path in files_in(folder)
        if path.parent == folder
        and (path.suffix in (".py", ".sql", ".parquet") or path.name == RETRAIN_FILE)
    }
    for stage in filter(has_index, folder.glob("*.parquet")):
        files |= {f"{stage.name}/{name}": path for name, path in files_to_send(stage).items()}
    return files | {f"{CODE_FOLDER}/{path.relative_to(code)}": path for path in files_in(code)}


def _clear(place: Blobs, keep_checkpoints: bool) -> bool:
    """Deletes a job's files, except any checkpoints to keep. Returns whether it has kept one."""
    keys = {blob.key for blob in place.blobs("")}
    keys_to_keep = {key for key in keys if keep_checkpoints and "checkpoints" in key.split("/")}
    if not any(map(is_checkpoint, keys_to_keep)):
        keys_to_keep = set()
    for key in keys - keys_to_keep:
        place.delete(key)
    place.discard_unfinished("")
    return bool(keys_to_keep)


def _copy(file: str, source: Blobs, target: Blobs) -> None:
    if (data := source.get(file)) is not None:
        target.put(file, data)


class _Launcher:
    def __init__(
        self, platform: Platform, training: Training, folder: Path, emit: events.Listener
    ) -> None:
        self._training = training
        self._folder = folder
        self._emit = emit
        self._platform = platform
        self._local = FolderBlobs(folder, _TITLE)
        self._place = open_blobs(training.place, _TITLE)
        self._name = ""  # The name of the current start
        self._updates_read = 0
        self._warned: set[str] = set()  # The texts and the keys of this start's warnings so far
        # The seconds for which a failing store or platform is tried again
        self._patience = training.options.peer_timeout_secs

    def run(self, code: Path) -> object:
        self._platform.remove(self._training.job)  # A front that died has left its pods running.
        self._local.put(REMOTE_CHECKPOINTS, b"")
        try:
            # An earlier driver may have died after the training had finished.
            if (outcome := self._local.get(_OUTCOME)) is not None:
                return json.loads(outcome)
            self._upload(code)
            return self._train()
        finally:
            self._tidy_up()

    def _upload(self, code: Path) -> None:
        self._emit(events.Started("Uploading the job's folder"))
        with retry_timeout(self._patience):
            put_folder(self._place, files_for_pods(self._folder, code))

    def _train(self) -> object:
        """Starts the cluster as often as it takes, and returns the program's result."""
        restarts = 0
        limit = self._training.options.max_restarts
        while True:
            shape = self._asked_shape()
            start = self._start(shape)
            ending = self._follow(start, shape)
            if isinstance(ending, events.Finished):
                # Kept here, since tidying up deletes the store's copy.
                self._local.put(_OUTCOME, json.dumps(ending.result).encode())
                start.await_end()
                return ending.result
            with retry_timeout(self._patience):
                _copy(SERVERS_FILE, self._place, self._local)
            if self._asked_shape() == shape:  # A restart with another shape is no failure.
                restarts += 1
                if restarts > limit:
                    raise Error(f"{ending}, and train.max_restarts = {limit} is used up.")
                text = f"{ending}. The cluster starts again ({restarts} of {limit})."
                self._emit(events.Notice(text, warning=True))
            self._platform.remove(self._training.job)

    def _asked_shape(self) -> Shape:
        return Shape.of(self._training.options).as_asked(self._local.get)

    def _start(self, shape: Shape) -> Start:
        self._name = self._training.name(secrets.token_hex(nbytes=2))
        self._updates_read = 0
        self._warned.clear()
        with retry_timeout(self._patience):
            for file in (SCALE_FILE, SERVERS_FILE):
                _copy(file, self._local, self._place)
        start = self._platform.start(self._training, self._name, shape, self._emit)
        if Shape.of(self._training.options).is_cluster:
            self._local.put(STATUS_FILE, json.dumps({"shape": asdict(shape)}).encode())
        self._emit(events.Notice(f"Starting {shape} on {start.where}."))
        return start

    def _follow(self, start: Start, shape: Shape) -> events.Finished | str:
        """Waits for the program's end, or returns the reason for a new start."""
        relayed = shape  # The latest request of `sqlrec scale` that the pods were sent
        answered_at = time.monotonic()
        is_cut_off = False
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                # The pods' state is read first, so that all that an ended pod reported is sure to
                # be read.
                start.refresh()
                if finished := self._read_updates():
                    return finished
                failure = self._place.get(report_key(self._name, "failure"))
                asked = self._asked_shape()
                if asked != relayed:
                    _copy(SCALE_FILE, self._local, self._place)
                    relayed = asked
            except Error as error:  # The pods train on without the front.
                if time.monotonic() - answered_at > self._patience:
                    raise
                if not is_cut_off:
                    self._emit(events.Notice(f"{error} Trying again.", warning=True))
                is_cut_off = True
                continue
            answered_at = time.monotonic()
            is_cut_off = False
            if failure is not None:
                raise Error(failure.decode())
            if loss := start.loss():
                return loss
            if asked != shape and not start.has_started:  # There is no training to lose.
                return "Another shape was asked for"

    def _read_updates(self) -> events.Finished | None:
        """Passes on the pods' reports since the last call. Returns Finished once that has come."""
        for key, *_ in self._place.blobs(report_key(self._name, "warnings/")):
            if key not in self._warned and (text := self._place.get(key)):
                self._warned.add(key)
                self._pass_on(events.Notice(text.decode(), warning=True))
        while True:
            key = report_key(self._name, self._updates_read)
            line = self._place.get(key)
            if line is None:
                return None
            update = events.from_json(line)
            if isinstance(update, events.Finished):
                return update
            self._pass_on(update)
            self._updates_read += 1
            self._place.delete(key)

    def _pass_on(self, update: events.Update) -> None:
        """Emits an update, but each warning only once, since all workers may give the same ones."""
        if isinstance(update, events.Notice) and update.warning:
            if update.text in self._warned:
                return
            self._warned.add(update.text)
        self._emit(update)

    def _tidy_up(self) -> None:
        """Removes the pods and the uploaded files.

        Checkpoints stay unless the training finished.
        """
        self._local.delete(STATUS_FILE)
        try:
            self._platform.remove(self._training.job)
            if not _clear(self._place, keep_checkpoints=self._local.get(_OUTCOME) is None):
                self._local.delete(REMOTE_CHECKPOINTS)
        except Error as error:
            advice = f"`sqlrec cancel {self._training.job}` tries again."
            text = f"The job's pods or staged rows are not all removed. {error} {advice}"
            self._emit(events.Notice(text, warning=True))
