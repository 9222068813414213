"""The files under <name>/versions/, which say which versions of a model exist.

A manifest lists a version's files, and creating it commits the version. A tombstone is an empty
file that marks a version as dropped. A number is never used twice.

FORGET gives a version a new manifest, which is its next revision. Creating that file commits the
revision, so of two writers only one succeeds. The earlier manifests are then overwritten with bytes
that are the same for every writer, so a slow writer cannot undo a quicker one's work.
"""

import re
from typing import NamedTuple

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.manifest import DamagedError, Manifest

# Matches the key of a first manifest, a tombstone or a revision
_FILE = re.compile(
    r"/versions/(?P<version>[0-9]+)\.(?:json|(?P<dropped>dropped)|revision-(?P<revision>[0-9]+))$"
)
# Overwrites a manifest that a later revision has replaced. A release that knows no revisions reads
# it as a newer format, and asks for an upgrade.
_REWRITTEN = b'{"format": 3, "rewritten": true}'


class MissingModelError(Error):
    pass


class RewrittenError(MissingModelError):
    """The version has a newer manifest than the one that was opened."""


class Numbers(NamedTuple):
    """The version numbers of one model."""

    used: set[int]  # Including the dropped ones
    dropped: set[int]
    revisions: dict[int, int]  # The latest revision of each version that has been rewritten

    @property
    def live(self) -> list[int]:
        """The versions that have not been dropped, in rising order."""
        return sorted(self.used - self.dropped)

    def revision(self, version: int) -> int:
        return self.revisions.get(version, 0)


class Versions:
    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs = blobs
        self._name = name

    def numbers(self) -> Numbers:
        numbers = Numbers(set(), set(), {})
        for blob in self._blobs.blobs(f"{self._name}/versions/"):
            if match := _FILE.search(blob.key):
                version = int(match["version"])
                numbers.used.add(version)
                if match["dropped"]:
                    numbers.dropped.add(version)
                if match["revision"]:
                    revision = int(match["revision"])
                    numbers.revisions[version] = max(revision, numbers.revision(version))
        return numbers

    def manifest(self, version: int, revision: int = 0) -> tuple[Manifest, int]:
        """Returns the manifest and its revision: the given one, or a later one that replaced it."""
        data, revision = self._manifest_bytes(version, revision)
        if not data:
            self.require_not_dropped(version)
        title = f"{self._name}@{version} in {self._blobs.location}"
        return Manifest.from_bytes(data, title), revision

    def mentioned_keys(self, version: int, revision: int = 0) -> set[str]:
        """Returns the keys of the files that a manifest names, as far as it can still be read."""
        try:
            data, _ = self._manifest_bytes(version, revision)
        except DamagedError:
            return set()
        return _keys_in(data)

    def keys_of_first_manifest(self, version: int) -> set[str]:
        """Returns the keys that revision 0 names. There are none once it has been overwritten."""
        try:
            return _keys_in(self._blobs.get(self._key(version, revision=0)) or b"")
        except DamagedError:
            return set()

    def require_not_dropped(self, version: int) -> None:
        if self._blobs.get(self._tombstone(version)) is not None:
            raise MissingModelError(
                f"{self._name}@{version} in {self._blobs.location} has been dropped. Use another "
                "version; an alias keeps one from being dropped."
            )

    def is_rewritten(self, version: int, revision: int) -> bool:
        """Whether a later revision has been committed."""
        return self._blobs.get(self._key(version, revision + 1)) is not None

    def require_current(self, version: int, revision: int) -> None:
        """Raises unless the files of this revision are still the version's."""
        self.require_not_dropped(version)
        if self.is_rewritten(version, revision):
            raise RewrittenError(
                f"{self._name}@{version} in {self._blobs.location} has been rewritten by FORGET "
                "since it was opened. Run the statement again, or load the model again."
            )

    def create(self, version: int, manifest: Manifest, revision: int = 0) -> bool:
        """Commits a version or a revision. Returns False if another writer has taken it."""
        return self._blobs.create(self._key(version, revision), manifest.to_bytes())

    def mark_dropped(self, versions: list[int]) -> None:
        """Marks versions as dropped: writes their tombstones, and empties their manifests."""
        for version in versions:
            self._blobs.put(self._tombstone(version), b"")
            # The key stays taken, or a slow writer could commit under this number.
            self._blobs.put(self._key(version, revision=0), b"")
        if versions:
            self.blank_old_manifests()

    def blank_old_manifests(self) -> None:
        """Overwrites the manifests of dropped versions, and those that a later revision replaced."""
        numbers = self.numbers()
        for blob in self._blobs.blobs(f"{self._name}/versions/"):
            match = _FILE.search(blob.key)
            if not blob.size or not match or match["dropped"]:
                continue
            version = int(match["version"])
            revision = int(match["revision"] or 0)
            if version in numbers.dropped:
                self._blobs.put(blob.key, b"")
            elif revision < numbers.revision(version) and blob.size != len(_REWRITTEN):
                self._blobs.put(blob.key, _REWRITTEN)

    def _manifest_bytes(self, version: int, revision: int) -> tuple[bytes, int]:
        while (data := self._blobs.get(self._key(version, revision))) == _REWRITTEN:
            latest = self.numbers().revision(version)
            if latest <= revision:  # The later manifest is lost.
                return b"", revision
            revision = latest
        return data or b"", revision

    def _key(self, version: int, revision: int) -> str:
        ending = f"revision-{revision}" if revision else "json"
        return f"{self._name}/versions/{version:08}.{ending}"

    def _tombstone(self, version: int) -> str:
        return f"{self._name}/versions/{version:08}.dropped"


def _keys_in(manifest: bytes) -> set[str]:
    return set(re.findall(r'"(files/[^"]+)"', manifest.decode(errors="replace")))
