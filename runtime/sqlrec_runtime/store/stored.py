"""Reads the files of one saved model version, from a folder or through the cache of a remote store."""

import hashlib
import json
import mmap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.models.names import is_import_path
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.cache import Cache
from sqlrec_runtime.store.copies import Copies
from sqlrec_runtime.store.manifest import DamagedError, Manifest, StoredFile
from sqlrec_runtime.store.versions import Versions

_WORTH_A_COPY_BYTES = 2**18  # Smaller files stay in memory, since each mapping holds a descriptor.


@dataclass(frozen=True)
class StoredModel:
    """One version of a model. Every read is checked against the checksums in its manifest."""

    blobs: Blobs
    name: str
    manifest: Manifest
    copies: Copies | None = None  # If set, `map` maps private copies of the files.
    revision: int = 0  # How often its manifest had been replaced when it was opened

    @property
    def metadata(self) -> ModelMetadata:
        return self.manifest.metadata

    def __str__(self) -> str:
        return f"{self.name}@{self.metadata.version}" if self.metadata.version else self.name

    @property
    def is_remote(self) -> bool:
        return "://" in self.blobs.location

    @property
    def runs_own_code(self) -> bool:
        """Whether the model's type is a user's Python code, which loading imports."""
        return is_import_path(self.metadata.type)

    def require_trust(self, trusted: bool) -> None:
        """Raises if the model would run code that a remote store names, unless it is `trusted`.

        Whoever can write to that store could name any installed function as the model.
        """
        if self.runs_own_code and self.is_remote and not trusted:
            raise Error(
                f"{self} in {self.blobs.location} is a {self.metadata.type}: loading it imports "
                "and runs that code. If you trust the store, add --trust-code, or trust_code=True."
            )

    def is_rewritten(self) -> bool:
        """Whether FORGET has changed the version since it was opened."""
        return Versions(self.blobs, self.name).is_rewritten(self.metadata.version, self.revision)

    def files(self, prefix: str) -> list[str]:
        """Returns the names of the version's files that start with `prefix`."""
        return [file for file in self.manifest.files if file.startswith(prefix)]

    def read(self, file: str) -> bytes:
        stored = self.manifest.files[file]
        cache = Cache.from_environment() if self.is_remote else None
        if cache is None:
            return self._fetch(stored)
        if (data := cache.get(stored.sha256)) is None:
            data = self._fetch(stored)
            cache.put(stored.sha256, data)
        return data

    def json(self, file: str) -> Any:
        # Format 1 keeps in encoder.json what later ones have in files of their own.
        return json.loads(self.read(file if file in self.manifest.files else "encoder.json"))

    def map(self, file: str) -> bytes | mmap.mmap:
        """Returns the file memory-mapped, so that processes share its pages, or else its bytes."""
        stored = self.manifest.files[file]
        if self.copies is not None:
            if stored.size < _WORTH_A_COPY_BYTES:
                return self.read(file)
            return self.copies.map(stored.sha256, lambda: self.read(file))
        if not self.is_remote:
            mapped = _mapped(Path(self.blobs.location, self.name, stored.key), stored.sha256)
            return mapped or self.read(file)
        # The checksum comes from a manifest and becomes a path, so it may hold no / or dot.
        if (cache := Cache.from_environment()) is None or not stored.sha256.isalnum():
            return self.read(file)
        if mapped := _mapped(cache.path(stored.sha256), stored.sha256):
            with suppress(OSError):
                cache.path(stored.sha256).touch()
            return mapped
        data = self.read(file)
        return _mapped(cache.path(stored.sha256), stored.sha256) or data

    def _fetch(self, stored: StoredFile) -> bytes:
        """Reads a file from the store itself, and checks its checksum."""
        key = f"{self.name}/{stored.key}"
        data = None if ".." in key.split("/") else self.blobs.get(key)
        if data is None:
            Versions(self.blobs, self.name).require_current(self.metadata.version, self.revision)
        if data is None or hashlib.sha256(data).hexdigest() != stored.sha256:
            fault = "is missing" if data is None else "does not match its checksum"
            raise DamagedError(
                f"{self} is damaged: {key} in {self.blobs.location} {fault}. "
                "Restore it from a backup, or use another version."
            )
        return data


def _mapped(path: Path, checksum: str) -> mmap.mmap | None:
    """Maps a file, or returns None if it is missing or damaged. The mapping survives a deletion."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == checksum:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None
