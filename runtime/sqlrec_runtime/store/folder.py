"""The `Blobs` of a model store in a local folder: each key is a file's path under the root.

A write goes to a draft file first, which is then renamed or linked, so it appears whole or not at
all.
"""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path
from sqlrec_runtime.store.blobs import Blob, FullError

DRAFT = ".draft-"  # Begins the name of a draft file


class FolderBlobs:
    def __init__(self, root: Path, title: str = "the model store") -> None:
        """`title` is what error messages call the folder."""
        self._title = title
        self._root = full_path(root)

    @property
    def location(self) -> str:
        return str(self._root)

    def get(self, key: str) -> bytes | None:
        with self._explained("read"), suppress(FileNotFoundError):
            return (self._root / key).read_bytes()
        return None

    def put(self, key: str, data: bytes | memoryview) -> None:
        with self._draft(key, data) as draft:
            draft.replace(self._root / key)

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key, data) as draft:
            try:
                os.link(draft, self._root / key)
            except FileExistsError:
                return False
        return True

    def delete(self, key: str) -> None:
        path = self._root / key
        with self._explained("change"):
            path.unlink(missing_ok=True)
        # Removes the folders that this leaves empty, but only where no other writer will make a
        # file: <name>/files/<upload>/ and what is below it, or a folder that is named by a number.
        parts = key.split("/")
        depth = 0
        if parts[1:2] == ["files"]:
            depth = len(parts) - 3  # All parts but <name>, files and the file itself
        elif path.parent.name.isdecimal():
            depth = 1
        with suppress(OSError):
            for folder in path.parents[: max(depth, 0)]:
                folder.rmdir()

    def blobs(self, prefix: str) -> list[Blob]:
        blobs = []
        for folder, _, names in os.walk(self._root / prefix, onerror=self._listing_failed):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    key = path.relative_to(self._root).as_posix()
                    status = path.stat()
                    blobs.append(Blob(key, status.st_mtime, status.st_size))
        return sorted(blobs)

    def folders(self) -> list[str]:
        with self._explained("read"), suppress(FileNotFoundError):
            return sorted(path.name for path in self._root.iterdir() if path.is_dir())
        return []

    def discard_unfinished(self, prefix: str) -> None:
        for blob in self.blobs(prefix):
            if blob.key.rpartition("/")[2].startswith(DRAFT):
                self.delete(blob.key)

    @contextmanager
    def _draft(self, key: str, data: bytes | memoryview) -> Iterator[Path]:
        """Yields a complete, synced file in the key's folder, for the caller to give its final
        name.
        """
        folder = (self._root / key).parent
        draft = folder / f"{DRAFT}{uuid.uuid4().hex}"
        with self._explained("write to"):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                yield draft
            finally:
                draft.unlink(missing_ok=True)
            # Syncing the folder makes the new name survive a crash.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _listing_failed(self, error: OSError) -> None:
        with self._explained("read"), suppress(FileNotFoundError):
            raise error

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """Turns an OSError into an `Error` that says which action failed."""
        try:
            yield
        except OSError as error:
            kind = FullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else Error
            raise kind(
                f"Cannot {action} {self._title} {self._root}: {error.strerror}. "
                "Mend that, or choose another place for it."
            ) from None
