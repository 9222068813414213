"""A statement's own area in the folder or bucket that --stage names.

A stage is a query's result as Parquet files. With --stage, many statements and machines write
theirs to one shared place, so each statement takes an area there:

    sqlrec-<id>/<name>/…    the files of each of its stages
    sqlrec-<id>/lease/…     rewritten again and again while the statement runs

A statement deletes its area when it ends. A killed one cannot, so a later statement does: at once
on the same machine, where a lock file shows the death, and elsewhere once the lease has expired.
"""

import fcntl
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sqlrec_runtime.errors import Error
from sqlrec_runtime.parallel import in_order
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.lease import renewing
from sqlrec_runtime.store.locations import open_blobs

# How long after its last renewal each kind of lease expires. A job may yet be resumed.
PATIENCE_SECONDS = {"statement": 24 * 3600, "job": 7 * 24 * 3600}
# Matches an area's name: a random id, or a job's id with its statement's number
_AREA = re.compile(r"sqlrec-(?:[0-9a-f]{32}|[a-z][a-z0-9]{7}-\d+)")
_TITLE = "the stage"  # What error messages call the --stage location


class StageArea:
    def __init__(self, stage: str, attempt: str | None, emit: Listener) -> None:
        """`stage` is the location that --stage names.

        `attempt` identifies a job's statement, so that a resumed job finds the same area.
        """
        self._blobs = open_blobs(stage, _TITLE)
        self._emit = emit
        self._name = f"sqlrec-{attempt or uuid.uuid4().hex}"
        self._belongs_to_job = attempt is not None

    def new_place(self, name: str, is_private: bool) -> str:
        """Returns a new location within the area, for one stage or one model.

        `is_private` closes the area to other users, who may have no right to the query's rows.
        """
        if is_private and "://" not in self._blobs.location:
            with suppress(OSError):  # Some file systems fix all permissions when they are mounted.
                Path(self._blobs.location, self._name).chmod(0o700)
        return f"{self._blobs.location}/{self._name}/{name}-{uuid.uuid4().hex[:8]}"

    @contextmanager
    def held(self, jobs: Path, is_kept: Callable[[], bool]) -> Iterator["StageArea"]:
        """Holds the area's lease for the block, and deletes the area afterwards unless `is_kept()`.

        It first deletes the areas of dead statements. `jobs` is this machine's folder of jobs.
        """
        with ExitStack() as stack:
            killed = _lock_files_of_killed(jobs / ".stages", self._blobs.location)
            if not self._belongs_to_job:
                with suppress(OSError):  # Without a lock file, only its lease will show a death.
                    stack.enter_context(
                        _lock_file(jobs / ".stages" / self._name, self._blobs.location)
                    )
            self._renew()
            stack.callback(lambda: None if is_kept() else self.clear())
            stack.enter_context(renewing(self._renew))
            with self._warning_of_failure("Older rows in the stage were not cleared."):
                for lock_file in killed:
                    _clear(self._blobs, lock_file.name)
                    lock_file.unlink(missing_ok=True)
                self._clear_expired()
            yield self

    def clear(self) -> None:
        with self._warning_of_failure(
            "The staged rows were not cleared. A later statement will try again."
        ):
            _clear(self._blobs, self._name)

    def _renew(self) -> None:
        self._blobs.put(f"{self._name}/lease/{'job' if self._belongs_to_job else 'statement'}", b"")

    def _clear_expired(self) -> None:
        """Deletes the areas whose leases have expired."""
        # The time of our own new lease is used as "now", since this machine's clock may be wrong.
        now = max((blob.modified for blob in self._blobs.blobs(f"{self._name}/lease/")), default=0)
        for name in filter(_AREA.fullmatch, self._blobs.folders()):
            if _belongs_to_another_user(self._blobs, name):
                continue
            # Spark may go on writing after its statement was cleared, which leaves files but no
            # lease.
            blobs = self._blobs.blobs(f"{name}/lease/") or self._blobs.blobs(f"{name}/")
            kind = "job" if blobs and blobs[0].key.endswith("/lease/job") else "statement"
            if max((blob.modified for blob in blobs), default=now) < now - PATIENCE_SECONDS[kind]:
                _clear(self._blobs, name)

    @contextmanager
    def _warning_of_failure(self, text: str) -> Iterator[None]:
        """Turns a failure of the block into a warning that starts with `text`."""
        try:
            yield
        except (Error, OSError) as error:
            self._emit(Notice(f"{text} {error}", warning=True))


def _belongs_to_another_user(blobs: Blobs, name: str) -> bool:
    """Whether another user owns the area. Only its owner and root may delete it."""
    if "://" in blobs.location or os.geteuid() == 0:
        return False
    try:
        return Path(blobs.location, name).stat().st_uid != os.geteuid()
    except FileNotFoundError:  # Its statement has just ended.
        return False


def _clear(blobs: Blobs, name: str) -> None:
    if "://" not in blobs.location:
        folder = Path(blobs.location, name)
        shutil.rmtree(folder, ignore_errors=True)  # A cancelled Spark job is deleting there too.
        if folder.exists():
            shutil.rmtree(folder)
        return
    blobs.discard_unfinished(f"{name}/")
    list(in_order(blobs.delete, [blob.key for blob in blobs.blobs(f"{name}/")], threads=8))


@contextmanager
def _lock_file(path: Path, stage: str) -> Iterator[None]:
    """Holds a locked file that names the stage, and deletes the file afterwards.

    A kill frees the lock but leaves the file, which tells the next statement to clear the area.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(stage)
        file.flush()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _lock_files_of_killed(folder: Path, stage: str) -> list[Path]:
    """Returns the lock files for this stage that no process holds. Each is named after its area."""
    killed = []
    for path in folder.glob("sqlrec-*"):
        with suppress(OSError), path.open(encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if file.read() == stage and _AREA.fullmatch(path.name):
                killed.append(path)
    return killed
