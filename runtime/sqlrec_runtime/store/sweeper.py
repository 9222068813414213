"""Deletes the files of a name that no version lists and no writer needs."""

import json
from collections import defaultdict
from collections.abc import Set

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.blobs import Blob, Blobs
from sqlrec_runtime.store.folder import DRAFT
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.versions import MissingModelError, Versions

ABANDONED_AFTER_SECONDS = 24 * 3600
_ATTEMPTS = 3


class Sweeper:
    def __init__(self, blobs: Blobs, name: str, released: Set[str] = frozenset()) -> None:
        """`released` holds the keys of the versions that were just dropped."""
        self.damage: list[str] = []
        self._released = released
        self._blobs = blobs
        self._name = name
        self._versions = Versions(blobs, name)

    def clear_abandoned(self, own: str) -> None:
        """Clear up after writers that have long been silent. The lease `own` was just renewed."""
        leases = self._leases()
        seen = {upload: max(blob.modified for blob in blobs) for upload, blobs in leases.items()}
        # The store's clock, since this machine's may be wrong.
        cutoff = seen.pop(own, 0.0) - ABANDONED_AFTER_SECONDS
        abandoned = [upload for upload, modified in seen.items() if modified < cutoff]
        if not abandoned:
            return
        for upload in abandoned:  # First, so that a writer that wakes up cannot commit.
            self._blobs.delete(f"{self._name}/uploads/{upload}")
        for version in Aliases(self._blobs, self._name).given_up():
            self._versions.bury(version)
        if not self.sweep():
            return
        for folder in ("versions", "aliases"):
            for blob in self._blobs.blobs(f"{self._name}/{folder}/"):
                if f"/{DRAFT}" in blob.key and blob.modified < cutoff:
                    self._blobs.delete(blob.key)
        for upload in abandoned:
            self._blobs.discard_unfinished(f"{self._name}/files/{upload}/")
            for blob in leases[upload]:
                self._blobs.delete(blob.key)

    def sweep(self) -> bool:
        """Deletes the unneeded files. False if writers kept changing the versions, or one is damaged."""
        for _ in range(_ATTEMPTS):
            if (unneeded := self._unneeded()) is not None:
                for key in unneeded:
                    self._blobs.delete(key)
                return not self.damage
        return False

    def _unneeded(self) -> list[str] | None:
        # The order matters. A file is written after its lease, and a lease ends after its commit.
        # A pin counts only if it was written before its version's tombstone. So if the versions
        # are the same before and after the leases are read, every need has been seen.
        files = self._blobs.blobs(f"{self._name}/files/")
        numbers = self._versions.numbers()
        writing, needed = self._in_use()
        if self._versions.numbers() != numbers:
            return None
        self.damage = []
        for version in numbers.live:
            try:
                needed.update(file.key for file in self._versions.manifest(version).files.values())
            except MissingModelError:
                return None
            except DamagedError as error:
                self.damage.append(str(error))
                needed |= self._versions.mentioned_keys(version)
        keys = {blob.key.removeprefix(f"{self._name}/") for blob in files}
        if self.damage:  # Any file that no manifest names may be the damaged version's.
            keys &= self._released
        return [
            f"{self._name}/{key}"
            for key in sorted(keys)
            if key not in needed and key.split("/")[1] not in writing
        ]

    def _in_use(self) -> tuple[set[str], set[str]]:
        """The uploads that hold a lease, and the keys that they have pinned."""
        writing, pinned = set(), set()
        for upload, blobs in self._leases().items():
            if blobs[0].key != f"{self._name}/uploads/{upload}":
                continue
            writing.add(upload)
            for key in (blob.key for blob in blobs[1:] if not blob.key.endswith(".alive")):
                try:
                    pinned.update(json.loads(self._blobs.get(key) or b"[]"))
                except (ValueError, TypeError):
                    raise Error(f"{key} in {self._blobs.location} is damaged. Delete it.") from None
        return writing, pinned

    def _leases(self) -> dict[str, list[Blob]]:
        leases = defaultdict(list)
        for blob in self._blobs.blobs(f"{self._name}/uploads/"):
            file = blob.key.rpartition("/")[2]
            leases[file.partition(".")[0] or file].append(blob)
        return leases
