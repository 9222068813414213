"""Private copies of a model version's files, for a process that keeps the model loaded for long.

A memory-mapped file shows whatever is later written to it. If that were the store's own file,
restoring a backup would change the scores, or end the process with SIGBUS. So a server, or a
program that calls `load_model`, maps a copy. Where the disk has no room for one, the bytes stay in
memory.
"""

import fcntl
import hashlib
import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

Read = Callable[[], bytes]  # Gives a file's bytes, checked against its checksum


class Copies(Protocol):
    def map(self, checksum: str, read: Read) -> bytes | mmap.mmap:
        """Returns a mapped copy of the file with this checksum, or its bytes if copying fails."""


class UnnamedCopies:
    """Copies in temporary files with no name, which vanish when their mappings are closed."""

    def map(self, checksum: str, read: Read) -> bytes | mmap.mmap:
        data = read()
        with suppress(OSError), tempfile.TemporaryFile() as file:
            return _write_and_map(file, data)
        return data


class SharedCopies:
    """Files in a server's own folder, so that its workers share one copy.

    A mapping holds a shared lock on its file, which tells `remove_unused` to leave it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def map(self, checksum: str, read: Read) -> bytes | mmap.mmap:
        # The checksum comes from a manifest, so it is not trusted as a file's name.
        path = self._folder / f"{hashlib.sha256(checksum.encode()).hexdigest()}.copy"
        with suppress(OSError), self._folder_lock():
            return _existing_copy(path, checksum) or _new_copy(path, read())
        return read()

    def remove_unused(self) -> None:
        """Deletes the copies that no process has mapped. Does nothing if the folder is locked."""
        with suppress(OSError), self._folder_lock(wait=False):
            for path in self._folder.glob("*.copy"):
                with suppress(OSError), path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()

    @contextmanager
    def _folder_lock(self, wait: bool = True) -> Iterator[None]:
        """Keeps the other workers out of the folder."""
        with (self._folder / "copies.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield


def _existing_copy(path: Path, checksum: str) -> mmap.mmap | None:
    """Maps the copy at `path`. Returns None if it is missing or incomplete."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == checksum:
            fcntl.flock(file, fcntl.LOCK_SH)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        path.unlink()  # A worker was killed as it wrote this.
    return None


def _new_copy(path: Path, data: bytes) -> mmap.mmap:
    try:
        with path.open("x+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return _write_and_map(file, data)
    except OSError:
        path.unlink(missing_ok=True)  # The disk is full, and this part of a copy only adds to that.
        raise


def _write_and_map(file: IO[bytes], data: bytes) -> mmap.mmap:
    file.write(data)
    file.flush()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
