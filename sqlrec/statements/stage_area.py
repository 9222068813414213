"""A statement's own corner of the folder or bucket of --stage, and the clearing of dead ones.

sqlrec-<id>/<name>/…    the parts of each of its stages
sqlrec-<id>/lease/…     rewritten while the statement runs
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

# How long each kind of lease may be silent. A job may yet be resumed.
PATIENCE_SECONDS = {"statement": 24 * 3600, "job": 7 * 24 * 3600}
_AREA = re.compile(r"sqlrec-(?:[0-9a-f]{32}|[a-z][a-z0-9]{7}-\d+)")
_TITLE = "the stage"


class StageArea:
    def __init__(self, stage: str, attempt: str | None, emit: Listener) -> None:
        """`attempt` is the id of a job's statement, by which a later attempt finds its rows."""
        self._blobs, self._emit = open_blobs(stage, _TITLE), emit
        self._name = f"sqlrec-{attempt or uuid.uuid4().hex}"
        self._is_of_job = attempt is not None

    def new_place(self, name: str, is_private: bool) -> str:
        """A private place is closed to other users, who may have no right to the query's rows."""
        if is_private and "://" not in self._blobs.location:
            with suppress(OSError):  # Some file systems fix all permissions when they are mounted.
                Path(self._blobs.location, self._name).chmod(0o700)
        return f"{self._blobs.location}/{self._name}/{name}-{uuid.uuid4().hex[:8]}"

    @contextmanager
    def held(self, jobs: Path, is_kept: Callable[[], bool]) -> Iterator["StageArea"]:
        """Clears dead statements' areas first, and this one at the end unless `is_kept()` then."""
        with ExitStack() as held:
            killed = _killed_here(jobs / ".stages", self._blobs.location)
            if not self._is_of_job:
                with suppress(OSError):  # Without a note, only its old lease shows that it died.
                    held.enter_context(_noted(jobs / ".stages" / self._name, self._blobs.location))
            self._renew()
            held.callback(lambda: None if is_kept() else self.clear())
            held.enter_context(renewing(self._renew))
            with self._warning_of_failure("Older rows in the stage were not cleared."):
                for note in killed:
                    _clear(self._blobs, note.name)
                    note.unlink(missing_ok=True)
                self._clear_expired()
            yield self

    def clear(self) -> None:
        with self._warning_of_failure(
            "The staged rows were not cleared. A later statement will try again."
        ):
            _clear(self._blobs, self._name)

    def _renew(self) -> None:
        self._blobs.put(f"{self._name}/lease/{'job' if self._is_of_job else 'statement'}", b"")

    def _clear_expired(self) -> None:
        # The stage's clock, since this machine's may be wrong.
        now = max((blob.modified for blob in self._blobs.blobs(f"{self._name}/lease/")), default=0)
        for name in filter(_AREA.fullmatch, self._blobs.folders()):
            if _belongs_to_another_user(self._blobs, name):
                continue
            # Spark may go on writing after its statement has been cleared.
            signs = self._blobs.blobs(f"{name}/lease/") or self._blobs.blobs(f"{name}/")
            kind = "job" if signs and signs[0].key.endswith("/lease/job") else "statement"
            if max((blob.modified for blob in signs), default=now) < now - PATIENCE_SECONDS[kind]:
                _clear(self._blobs, name)

    @contextmanager
    def _warning_of_failure(self, text: str) -> Iterator[None]:
        try:
            yield
        except (Error, OSError) as error:
            self._emit(Notice(f"{text} {error}", warning=True))


def _belongs_to_another_user(blobs: Blobs, name: str) -> bool:
    """Such a folder is left to its owner and to root."""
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
def _noted(note: Path, stage: str) -> Iterator[None]:
    """Keeps a locked note. A kill frees the lock, so the next statement here clears the rows."""
    note.parent.mkdir(parents=True, exist_ok=True)
    with note.open("w", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(stage)
        file.flush()
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


def _killed_here(notes: Path, stage: str) -> list[Path]:
    killed = []
    for note in notes.glob("sqlrec-*"):
        with suppress(OSError), note.open(encoding="utf-8") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if file.read() == stage and _AREA.fullmatch(note.name):
                killed.append(note)
    return killed
