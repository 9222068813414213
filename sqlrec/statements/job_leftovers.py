"""Erases forgotten users from the files that jobs and killed statements have left.

This is the last step of ALTER MODEL … FORGET. A job is a script that `sqlrec submit` runs in the
background, and sqlrec/jobs/record.py describes its folder. Staged rows and checkpoints are deleted
whole. In scripts and logs the users' ids are masked, and saved results lose those users' rows.
"""

import ast
import fcntl
import json
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sqlrec.statements.stage_area import StageArea
from sqlrec_runtime.data.ids import written_ids
from sqlrec_runtime.data.values import is_text, plain
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.forgetting.mentions import Mentions
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.store.folder import FolderBlobs
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.store import ModelStore

_JOBS_FOLDER = ".jobs"  # In a store: what jobs in pods keep there
Record = dict[str, Any]  # The contents of job.json
# The arguments by which a generated program names a model, and its store
_PAIR_ARGUMENTS = {"others", "ranker", "rankers"}  # Each holds a model together with its store.
_MODEL_ARGUMENTS = {"into", "model", "warm_start", "candidate", "current", *_PAIR_ARGUMENTS}
_STORE_ARGUMENTS = {"store", "warm_start_store", *_PAIR_ARGUMENTS}
# Such a script's saved results may hold the users, even if it names no model.
_SHOWS_LIVE_ROWS = re.compile(r"\bSHOW\s+LIVE\b", re.IGNORECASE)
_AGAIN = "Run this statement again once it has ended."  # The advice that ends a warning


class JobLeftovers:
    """The leftovers of the model `name` in `store`. `mentions` recognizes the users' ids."""

    def __init__(
        self, jobs: Path, store: ModelStore, name: str, mentions: Mentions, emit: Listener
    ) -> None:
        self._jobs = jobs
        self._store = store
        self._name = name
        self._mentions = mentions
        self._emit = emit

    def erase(self) -> None:
        """Erases what it can, and warns of whatever must stay for now."""
        self._erase_scratch_folders()
        folders = sorted(file.parent for file in self._jobs.glob("*/job.json"))
        for folder in folders:
            try:
                self._erase_job(folder)
            except (Error, OSError, ValueError, KeyError) as error:
                if folder.exists():
                    self._warn(
                        f"Job {folder.name} may still hold these users: {error}. "
                        f"Remove it with `sqlrec remove {folder.name}`."
                    )
        self._warn_of_other_machines({folder.name for folder in folders})

    def _erase_scratch_folders(self) -> None:
        """Deletes the temporary folders of killed statements, whichever model they were for."""
        temporary = Path(tempfile.gettempdir()).glob("sqlrec-scratch-*")
        for folder in [*self._jobs.glob(".scratch/*"), *temporary]:
            # An empty one may be new, and not locked yet. Another user's cannot be read.
            with suppress(FileNotFoundError, PermissionError, NotADirectoryError):
                if not any(folder.iterdir()):
                    continue
                with _try_lock(folder, os.O_RDONLY) as has_lock:
                    if has_lock:
                        shutil.rmtree(folder)
                    elif self._program_names_model(folder):
                        self._warn(f"Another statement is using {self._name} on its rows. {_AGAIN}")

    def _erase_job(self, folder: Path) -> None:
        if not self._script_names_model(folder, _record_of(folder)):
            script = (folder / "script.sql").read_text("utf-8", errors="replace")
            if _SHOWS_LIVE_ROWS.search(script):
                self._erase_from_results(folder)
            return
        with _try_lock(folder / "lock", os.O_RDWR | os.O_CREAT) as has_lock:
            record = _record_of(folder)
            if has_lock:
                self._erase_work(folder, record)
            elif (record["host"], record["pid"]) != (socket.gethostname(), os.getpid()):
                # It is not the job that runs this very FORGET, so its driver may still write.
                self._warn(f"Job {folder.name} is running, and names {self._name}. {_AGAIN}")
                return
            self._mask_records(folder, record)

    def _erase_work(self, folder: Path, record: Record) -> None:
        """Deletes a job's staged rows and checkpoints, except those of other models' statements."""
        for work in sorted(folder.glob("work/*")):
            if (work / "program.py").exists() and not self._program_names_model(work):
                continue
            was_cancelled = (folder / "cancel").exists()
            if record.get("target") and record["state"] == "running" and not was_cancelled:
                self._warn(
                    f"The pods of job {folder.name} may still be training {self._name}. Run "
                    f"`sqlrec cancel {folder.name}`, and then this statement again."
                )
                continue
            # This goes first, so that a resumed job starts the statement anew whatever happens
            # next.
            (work / "prepared").unlink(missing_ok=True)
            if record.get("target"):
                _delete_all_at(f"{record['models']}/{_JOBS_FOLDER}/{folder.name}/{work.name}")
            if record.get("stage"):
                StageArea(record["stage"], f"{folder.name}-{work.name}", self._emit).clear()
            shutil.rmtree(work)
            text = f"Deleted the rows and checkpoints of job {folder.name}'s statement {work.name}."
            self._emit(Notice(f"{text} A resume starts that statement anew."))

    def _mask_records(self, folder: Path, record: Record) -> None:
        """Masks the users' ids in a job's script, variables, error and logs, and in its results."""
        blobs = FolderBlobs(folder, "the job folder")
        blobs.discard_unfinished("")
        masked = self._mentions.masked
        script = (folder / "script.sql").read_bytes().decode()
        variables = {name: masked(value) for name, value in record["variables"].items()}
        if masked(script) != script or variables != record["variables"]:
            blobs.put("forgotten", b"")  # With masks in it, the script means something else.
            blobs.put("script.sql", masked(script).encode())
        new_record = record | {"variables": variables, "error": masked(record["error"])}
        if new_record != record:
            blobs.put("job.json", json.dumps(new_record, indent=1).encode())
        for log in (folder / "log.jsonl", folder / "driver.log"):
            self._mask_in_place(log)
        self._erase_from_results(folder)

    def _erase_from_results(self, folder: Path) -> None:
        for file in folder.glob("result-*.arrow"):
            if (data := self._result_without_users(file)) is not None:
                FolderBlobs(folder, "the job folder").put(file.name, data)

    def _mask_in_place(self, log: Path) -> None:
        """Masks a log without replacing its file, so that a reader that follows it can go on."""
        with suppress(FileNotFoundError), log.open("r+b") as file:
            text = file.read().decode(errors="surrogateescape")
            if (masked := self._mentions.masked(text)) != text:
                file.seek(0)
                file.write(masked.encode(errors="surrogateescape"))
                file.truncate()

    def _result_without_users(self, file: Path) -> bytes | None:
        """Returns a saved result's bytes without the users' rows, or None if it has no such row."""
        try:
            table = pa.ipc.open_stream(file.read_bytes()).read_all()
        except (pa.ArrowInvalid, OSError):  # A kill has cut it short, and nothing can show it.
            return b""
        is_forgotten = np.zeros(len(table), bool)
        for name, column in zip(table.column_names, table.columns, strict=True):
            values = plain(column)
            is_user_column = name.casefold() in (*self._mentions.columns, "user")
            if is_user_column and not pa.types.is_nested(values.type):
                ids = written_ids(values).fill_null("").to_pylist()
                is_forgotten |= np.array([self._mentions.is_id(value) for value in ids], bool)
            if is_text(values.type) or pa.types.is_nested(values.type):
                is_forgotten |= self._mentions.are_in([str(value) for value in values.to_pylist()])
        if not is_forgotten.any():
            return None
        # The columns are decoded, since a dictionary would keep the values of the removed rows.
        columns = [plain(column).take(np.flatnonzero(~is_forgotten)) for column in table.columns]
        table = pa.table(columns, table.column_names)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return bytes(sink.getvalue().to_pybytes())

    def _warn_of_other_machines(self, known_jobs: set[str]) -> None:
        """Warns of jobs that keep files in the store, and were submitted on another machine.

        Only that machine can tell whether their pods have ended.
        """
        keys = (blob.key for blob in self._store.blobs.blobs(f"{_JOBS_FOLDER}/"))
        if foreign_jobs := sorted({key.split("/")[1] for key in keys} - known_jobs):
            self._warn(
                f"{self._store.location}/{_JOBS_FOLDER} has rows or checkpoints of jobs that were "
                f"submitted elsewhere: {listing(foreign_jobs)}. If one trains {self._name}, run this "
                "statement on its machine too."
            )

    def _script_names_model(self, folder: Path, record: Record) -> bool:
        """Whether a job's script or variables name this model, in this store."""
        script = (folder / "script.sql").read_text("utf-8", errors="replace")
        text = "\n".join([script, *record["variables"].values()])
        is_named = re.search(rf"(?<![\w.-]){re.escape(self._name)}(?![\w-])", text, re.IGNORECASE)
        return bool(is_named) and (self._store.location in text or self._is_store(record["models"]))

    def _is_store(self, location: str) -> bool:
        if "://" in location and not location.startswith("file://"):
            return location.rstrip("/") == self._store.location
        return open_blobs(location).location == self._store.location

    def _program_names_model(self, folder: Path) -> bool:
        """Whether the generated program in `folder` names this model, in this store."""
        try:
            tree = ast.parse((folder / "program.py").read_bytes())
        except (OSError, SyntaxError):
            return False
        models = _texts_of_arguments(tree, _MODEL_ARGUMENTS)
        names = {text.rpartition("/")[2].partition("@")[0] for text in models}
        stores = _texts_of_arguments(tree, _STORE_ARGUMENTS)
        return self._name in names and self._store.location in stores

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, warning=True))


def _record_of(folder: Path) -> Record:
    return dict(json.loads((folder / "job.json").read_bytes()))


def _texts_of_arguments(program: ast.AST, names: set[str]) -> set[str]:
    """Returns the constants in the values of these keyword arguments, anywhere in a program."""
    texts = set()
    for node in ast.walk(program):
        if isinstance(node, ast.keyword) and node.arg in names:
            constants = (part for part in ast.walk(node.value) if isinstance(part, ast.Constant))
            texts |= {str(constant.value) for constant in constants}
    return texts


def _delete_all_at(location: str) -> None:
    place = open_blobs(location, "the job's folder")
    for blob in place.blobs(""):
        place.delete(blob.key)
    place.discard_unfinished("")


@contextmanager
def _try_lock(lock: Path, flags: int) -> Iterator[bool]:
    """Takes a lock, so that no job is resumed meanwhile. Yields False if another process has it."""
    descriptor = os.open(lock, flags, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            has_lock = False
        else:
            has_lock = True
        yield has_lock
    finally:
        os.close(descriptor)
