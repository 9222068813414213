"""A local cache of the files of remote model stores, in which each is named by its SHA-256.

There are no locks: an entry is written as a draft and then renamed, and each read checks it.
"""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from sqlrec_runtime.errors import Error
from sqlrec_runtime.paths import full_path

_DEFAULT_MIB = 4096  # The cache's size, unless SQLREC_CACHE_MB sets it
_DRAFT_SECONDS = 3600  # An older draft was left by a process that died.
_CHECKSUM = re.compile(r"[0-9a-f]{64}")
_DRAFT = re.compile(r"[0-9a-f]{32}\.draft")


class Cache:
    """A folder of at most `limit` bytes. A failure to read or write it only costs a download."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit

    @classmethod
    def from_environment(cls) -> "Cache | None":
        """Returns the cache that the environment sets up, or None if caching is off.

        Raises an Error if SQLREC_CACHE_MB is not a whole number.
        """
        size = os.environ.get("SQLREC_CACHE_MB") or str(_DEFAULT_MIB)
        if not size.isdecimal():
            raise Error(f"SQLREC_CACHE_MB is {size!r}. Give a whole number, or 0 for no cache.")
        folder = _cache_folder()
        return cls(folder, int(size) * 2**20) if folder and int(size) else None

    @staticmethod
    def clear_all_but(checksums: Set[str]) -> None:
        """Removes all drafts, and the entries with other checksums, even if caching is now off."""
        if (folder := _cache_folder()) is None:
            return
        try:
            if not folder.is_dir():
                return
            for path in folder.iterdir():
                is_cache_file = _CHECKSUM.fullmatch(path.name) or _DRAFT.fullmatch(path.name)
                if is_cache_file and path.name not in checksums:
                    path.unlink(missing_ok=True)
        except OSError as error:
            raise Error(
                f"Cannot clear the cache {folder}: {error.strerror}. Delete that folder, and run "
                "the statement again."
            ) from None

    def path(self, checksum: str) -> Path:
        """The entry's file, which may be missing. The caller must verify its checksum."""
        return self._folder / checksum

    def get(self, checksum: str) -> bytes | None:
        """Returns the entry's bytes, or None if it is missing or damaged."""
        if not _CHECKSUM.fullmatch(checksum):  # It comes from a manifest, and becomes a path.
            return None
        try:
            data = (self._folder / checksum).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(data).hexdigest() != checksum:
            return None
        with suppress(OSError):
            os.utime(self._folder / checksum)  # Marks the entry as recently used
        return data

    def put(self, checksum: str, data: bytes) -> None:
        """Stores an entry. The caller has checked that `checksum` is that of `data`."""
        if len(data) > self._limit:
            return
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                draft.replace(self._folder / checksum)
            finally:
                draft.unlink(missing_ok=True)
            self._evict()

    def _evict(self) -> None:
        """Removes stale drafts and the least recently used entries. Unrelated files are left."""
        entries = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                if _CHECKSUM.fullmatch(path.name):
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif _DRAFT.fullmatch(path.name) and time.time() - status.st_mtime > _DRAFT_SECONDS:
                    path.unlink()
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._limit:
                path.unlink(missing_ok=True)


def _cache_folder() -> Path | None:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "sqlrec")
    folder = full_path(os.environ.get("SQLREC_CACHE") or usual)
    # The ~ stays unexpanded for a user without a home, as in some containers.
    return None if "~" in folder.parts else folder / "files"
