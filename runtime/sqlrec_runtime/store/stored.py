"""One version of a model, for reading."""

import hashlib
from dataclasses import dataclass

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.catalog import find_model
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.cache import Cache
from sqlrec_runtime.store.manifest import DamagedError, Manifest, StoredFile
from sqlrec_runtime.store.versions import Versions


@dataclass(frozen=True)
class StoredModel:
    """One version. Every read is checked against the manifest."""

    blobs: Blobs
    name: str
    manifest: Manifest

    @property
    def metadata(self) -> ModelMetadata:
        return self.manifest.metadata

    def __str__(self) -> str:
        return f"{self.name}@{self.metadata.version}"

    @property
    def is_remote(self) -> bool:
        return "://" in self.blobs.location

    @property
    def runs_own_code(self) -> bool:
        return find_model(self.metadata.type).is_own

    def require_trust(self, trusted: bool) -> None:
        """Whoever can write to a remote store could name any installed function as the model."""
        if self.runs_own_code and self.is_remote and not trusted:
            raise Error(
                f"{self} in {self.blobs.location} is a {self.metadata.type}: loading it imports "
                "and runs that code. If you trust the store, add --trust-code, or trust_code=True."
            )

    def files(self, prefix: str) -> list[str]:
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

    def _fetch(self, stored: StoredFile) -> bytes:
        key = f"{self.name}/{stored.key}"
        data = None if ".." in key.split("/") else self.blobs.get(key)
        if data is None:
            Versions(self.blobs, self.name).require_not_dropped(self.metadata.version)
        if data is None or hashlib.sha256(data).hexdigest() != stored.sha256:
            fault = "is missing" if data is None else "does not match its checksum"
            raise DamagedError(
                f"{self} is damaged: {key} in {self.blobs.location} {fault}. "
                "Restore it from a backup, or use another version."
            )
        return data
