"""The numbered manifests and tombstones of one name."""

import re
from typing import NamedTuple

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.manifest import DamagedError, Manifest

_FILE = re.compile(r"/versions/([0-9]+)\.(json|dropped)$")


class MissingModelError(Error):
    pass


class Numbers(NamedTuple):
    used: set[int]
    dropped: set[int]

    @property
    def live(self) -> list[int]:
        return sorted(self.used - self.dropped)


class Versions:
    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs = blobs
        self._name = name

    def numbers(self) -> Numbers:
        keys = (blob.key for blob in self._blobs.blobs(f"{self._name}/versions/"))
        matches = [match for key in keys if (match := _FILE.search(key))]
        dropped = {int(match[1]) for match in matches if match[2] == "dropped"}
        return Numbers({int(match[1]) for match in matches}, dropped)

    def manifest(self, version: int) -> Manifest:
        data = self._blobs.get(self._key(version, "json"))
        if not data:
            self.require_not_dropped(version)
        return Manifest.from_bytes(data or b"", f"{self._name}@{version} in {self._blobs.location}")

    def mentioned_keys(self, version: int) -> set[str]:
        """The files that a manifest names, as far as it can still be read."""
        try:
            data = self._blobs.get(self._key(version, "json")) or b""
        except DamagedError:
            return set()
        return set(re.findall(r'"(files/[^"]+)"', data.decode(errors="replace")))

    def require_not_dropped(self, version: int) -> None:
        if self._blobs.get(self._key(version, "dropped")) is not None:
            raise MissingModelError(
                f"{self._name}@{version} in {self._blobs.location} has been dropped. Use another "
                "version; an alias keeps one from being dropped."
            )

    def create(self, version: int, manifest: Manifest) -> bool:
        return self._blobs.create(self._key(version, "json"), manifest.to_bytes())

    def bury(self, version: int) -> None:
        self._blobs.put(self._key(version, "dropped"), b"")
        # The key stays taken, or a slow writer could commit under this number.
        self._blobs.put(self._key(version, "json"), b"")

    def _key(self, version: int, ending: str) -> str:
        return f"{self._name}/versions/{version:08}.{ending}"
