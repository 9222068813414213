"""A submitted job's folder, and the record of its state.

The driver is the background process that runs the job's script. The folder holds:

job.json      the record: what was submitted, and how far it has come
script.sql    the script
lock          held by the driver while it lives, so the system frees it at any death
code/         a copy of --code
log.jsonl     see log.py
driver.log    the driver's own output, should it crash
cancel        exists once `sqlrec cancel` has asked
forgotten     exists once FORGET has masked ids in the script or its variables
work/<n>/     the staged rows, program and checkpoints of statement n, until it is done
"""

import fcntl
import json
import os
import secrets
import shutil
import string
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from sqlrec.launch.targets import Target, read_target
from sqlrec_runtime.errors import Error, closest
from sqlrec_runtime.spec.events import Listener
from sqlrec_runtime.store.folder import FolderBlobs

State = Literal["running", "succeeded", "failed", "cancelled"]
DIED = "The job's process died: it was killed, or the machine went down."


@dataclass
class Record:
    """The contents of job.json. No field holds a secret: those reach the driver through a pipe."""

    script: str  # The script's name, for display
    statements: int  # How many the script has
    directory: str  # The working directory in which it runs
    data_source: str  # With any password hidden
    models: str  # The location of the model store
    trust_code: bool = False
    stage: str | None = None  # The folder or bucket of --stage
    live_store: str | None = None  # The live store's address, if it is not the usual file
    variables: dict[str, str] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)  # The names of secret variables
    script_is_redacted: bool = False  # Whether secrets were masked in script.sql
    target: Target | None = None  # Where its pods run, if it trains in pods
    submitted: float = field(default_factory=time.time)  # This and `ended` are Unix times.
    state: State = "running"
    done: int = 0  # The number of statements that have succeeded
    # The number, from 1, of the latest statement that was begun and must not run twice. Until it is
    # done, it is in doubt.
    unrepeatable: int | None = None
    ended: float | None = None
    error: str = ""
    host: str = ""  # The driver's machine. `pid` is its process there.
    pid: int = 0

    @property
    def is_in_doubt(self) -> bool:
        """Whether the job ended in a statement that may or may not have changed its rows."""
        return self.unrepeatable == self.done + 1


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.log = path / "log.jsonl"
        self.script = path / "script.sql"
        self.code = path / "code"
        self.cancel_request = path / "cancel"
        self.forgotten = path / "forgotten"

    @classmethod
    def create(cls, jobs: Path) -> "JobFolder":
        # An id starts with a letter, so that it suits a host name and never reads as a number.
        # It has eight characters in all.
        tail = (secrets.choice(string.ascii_lowercase + string.digits) for _ in range(7))
        path = jobs / (secrets.choice(string.ascii_lowercase) + "".join(tail))
        try:
            path.mkdir(mode=0o700, parents=True)
        except OSError as error:
            raise Error(
                f"Cannot create a job in {jobs}: {error.strerror}. "
                "Set SQLREC_HOME to a folder that you can write to."
            ) from None
        return cls(path)

    @classmethod
    def all(cls, jobs: Path) -> list["JobFolder"]:
        return [cls(file.parent) for file in jobs.glob("*/job.json")]

    @classmethod
    def find(cls, jobs: Path, job_id: str) -> "JobFolder":
        """Returns the folder of the job with this id. Raises an Error if there is no such job."""
        known = {job.id: job for job in cls.all(jobs)}
        if job_id not in known:
            near = closest(job_id, known)
            hint = f"Did you mean {near}?" if near else "`sqlrec jobs` lists what is there."
            raise Error(f"There is no job {job_id} in {jobs}. {hint}")
        return known[job_id]

    def work(self, statement: int) -> Path:
        return self.path / "work" / str(statement)

    def discard(self, record: Record, statement: int, emit: Listener) -> None:
        """Deletes a statement's work folder and staged rows, so that it would start anew."""
        if record.stage is not None and self.work(statement).exists():
            from sqlrec.statements.stage_area import StageArea

            StageArea(record.stage, f"{self.id}-{statement}", emit).clear()
        shutil.rmtree(self.work(statement), ignore_errors=True)

    def clear_work(self) -> None:
        shutil.rmtree(self.path / "work", ignore_errors=True)

    def write(self, record: Record) -> None:
        blobs = FolderBlobs(self.path, "the job folder")
        blobs.put("job.json", json.dumps(asdict(record), indent=1).encode())

    def read(self) -> Record:
        """Returns the record as written. `status` also checks whether the driver still lives."""
        try:
            fields = json.loads((self.path / "job.json").read_bytes())
            target = fields.pop("target", None)
            return Record(**fields, target=target and read_target(target))
        except (OSError, ValueError, TypeError, AttributeError):
            raise Error(f"The record of job {self.id} is damaged. Remove {self.path}.") from None

    def status(self) -> Record:
        """Returns the record, with its state corrected by whether a driver holds the lock."""
        descriptor = self._try_lock(fcntl.LOCK_SH)
        try:
            record = self.read()
        finally:
            if descriptor is not None:
                os.close(descriptor)
        if descriptor is None:
            record.state = "running"
        elif record.state == "running":
            if self.cancel_request.exists():
                record.state = "cancelled"
                record.error = ""
            else:
                record.state = "failed"
                record.error = DIED
            record.ended = (self.log if self.log.exists() else self.path).stat().st_mtime
        return record

    @contextmanager
    def locked(self) -> Iterator[int]:
        """Locks the job, and yields the descriptor. A process that inherits it keeps the lock."""
        descriptor = self._await_lock()
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _await_lock(self) -> int:
        for _ in range(25):  # Half a second is enough, as `status` holds the lock only briefly.
            descriptor = self._try_lock(fcntl.LOCK_EX)
            if descriptor is not None:
                return descriptor
            time.sleep(0.02)
        raise Error(f"Job {self.id} is running. Wait for it, or cancel it first.")

    def _try_lock(self, kind: int) -> int | None:
        """Returns a descriptor that holds the lock, or None if another process has it."""
        descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor
