"""The store's garbage collector: deletes a model's files that no version lists and no writer needs.

A writer is a save, a drop, or a rewrite by FORGET. Each holds a lease (lease.py), whose id is
called `upload` here because it also names the folder of the writer's files. A lease protects that
folder, and the files of earlier versions that the writer has pinned. There are no locks, so the
order of the reads and writes below is what keeps a sweep safe.
"""

import json
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.blobs import Blob, Blobs
from sqlrec_runtime.store.folder import DRAFT
from sqlrec_runtime.store.lease import REWRITER
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.versions import MissingModelError, Versions

ABANDONED_AFTER_SECONDS = 24 * 3600  # A lease that is not renewed for this long is ended.
_ATTEMPTS = 3  # How often a sweep tries, if the versions change while it reads them


class Sweeper:
    def __init__(self, blobs: Blobs, name: str, released: Set[str] = frozenset()) -> None:
        """`released` holds the keys of the files of versions that were just dropped or rewritten.

        While any manifest is damaged, a sweep deletes no file but these.
        """
        self.damage: list[str] = []  # A message for each damaged manifest that the last sweep met
        self._released = released
        self._blobs = blobs
        self._name = name
        self._versions = Versions(blobs, name)

    def clear_abandoned(self, own_lease: str) -> None:
        """Clears up after writers that have not renewed their leases for a day.

        The caller has just renewed `own_lease`, so its time stands for now.
        """
        leases = self._leases()
        last_seen = _last_seen(leases)
        # The store's clock, since this machine's may be wrong.
        cutoff = last_seen.pop(own_lease, 0.0) - ABANDONED_AFTER_SECONDS
        abandoned = [upload for upload, modified in last_seen.items() if modified < cutoff]
        if not abandoned:
            return
        self._end_leases(abandoned, leases)
        self._versions.mark_dropped(Aliases(self._blobs, self._name).versions_being_dropped())
        if not self.sweep():
            return
        for folder in ("versions", "aliases"):
            for blob in self._blobs.blobs(f"{self._name}/{folder}/"):
                if f"/{DRAFT}" in blob.key and blob.modified < cutoff:
                    self._blobs.delete(blob.key)
        self._delete_leftovers(abandoned)

    def clear_after_rewrite(self, own_lease: str, silent_seconds: float) -> bool:
        """Clears up after every other rewrite, and after saves that have ended or are silent.

        Returns False if a save or a drop is still at work. The caller has just renewed `own_lease`.
        """
        # Drafts are listed before the leases, since a writer takes its lease before it writes one.
        manifests = self._blobs.blobs(f"{self._name}/versions/")
        drafts = [blob.key for blob in manifests if f"/{DRAFT}" in blob.key]
        leases = self._leases()
        last_seen = _last_seen(
            {upload: blobs for upload, blobs in leases.items() if not upload.startswith(DRAFT)}
        )
        cutoff = last_seen.pop(own_lease, 0.0) - silent_seconds
        at_work = {
            upload
            for upload, modified in last_seen.items()
            if modified >= cutoff and self._is_held(upload, leases)
            if not upload.startswith(REWRITER)
        }
        ended = [upload for upload in last_seen if upload not in at_work]
        self._end_leases(ended, leases)
        if not at_work:
            for key in drafts:
                self._blobs.delete(key)
        if ended and self.sweep():
            self._delete_leftovers(ended)
        return not at_work

    def _end_leases(self, uploads: list[str], leases: dict[str, list[Blob]]) -> None:
        """Ends other writers' leases.

        Call it before a sweep, so a writer that wakes cannot commit.
        """
        held = [upload for upload in uploads if self._is_held(upload, leases)]
        if rewrites := [upload for upload in held if upload.startswith(REWRITER)]:
            self._stop_rewrites(rewrites)
        for upload in held:
            self._blobs.delete(f"{self._name}/uploads/{upload}")

    def _stop_rewrites(self, uploads: list[str]) -> None:
        """Makes sure that these rewrites commit nothing more, since their files will be swept.

        A rewrite reads a manifest, looks for its .stop file, and creates the next revision. To stop
        one that has looked already, that revision is taken by a copy of the present manifest.
        """
        for upload in uploads:
            self._blobs.put(f"{self._name}/uploads/{upload}.stop", b"")
        numbers = self._versions.numbers()
        for version in numbers.live:
            with suppress(MissingModelError, DamagedError):
                manifest, revision = self._versions.manifest(version, numbers.revision(version))
                self._versions.create(version, manifest, revision + 1)
        self._versions.blank_old_manifests()

    def _delete_leftovers(self, uploads: list[str]) -> None:
        """Deletes the unfinished writes and the lease files of writers that have ended."""
        leases = self._leases()
        for upload in uploads:
            if upload in leases and self._is_held(upload, leases):  # It has only just begun.
                continue
            self._blobs.discard_unfinished(f"{self._name}/files/{upload}/")
            for blob in leases.get(upload, []):
                self._blobs.delete(blob.key)

    def sweep(self) -> bool:
        """Deletes the unneeded files.

        Returns False if writers kept changing the versions, or a manifest is damaged.
        """
        for _ in range(_ATTEMPTS):
            if (unneeded := self._unneeded()) is not None:
                for key in unneeded:
                    self._blobs.delete(key)
                return not self.damage
        return False

    def _unneeded(self) -> list[str] | None:
        """Returns the keys to delete, or None if the versions changed while they were read."""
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
            revision = numbers.revision(version)
            if revision:  # Until its first manifest is overwritten, readers may still find that.
                needed |= self._versions.keys_of_first_manifest(version)
            try:
                manifest, _ = self._versions.manifest(version, revision)
                needed.update(file.key for file in manifest.files.values())
            except MissingModelError:
                return None
            except DamagedError as error:
                self.damage.append(str(error))
                needed |= self._versions.mentioned_keys(version, revision)
        keys = {blob.key.removeprefix(f"{self._name}/") for blob in files}
        if self.damage:  # Any file that no manifest names may be the damaged version's.
            keys &= self._released
        return [
            f"{self._name}/{key}"
            for key in sorted(keys)
            if key not in needed and key.split("/")[1] not in writing
        ]

    def _in_use(self) -> tuple[set[str], set[str]]:
        """Returns the uploads that hold a lease, and the keys that they have pinned."""
        writing = set()
        pinned = set()
        leases = self._leases()
        for upload, blobs in leases.items():
            if not self._is_held(upload, leases):
                continue
            writing.add(upload)
            for key in (blob.key for blob in blobs[1:] if not blob.key.endswith(".alive")):
                try:
                    pinned.update(json.loads(self._blobs.get(key) or b"[]"))
                except (ValueError, TypeError):
                    raise Error(f"{key} in {self._blobs.location} is damaged. Delete it.") from None
        return writing, pinned

    def _is_held(self, upload: str, leases: dict[str, list[Blob]]) -> bool:
        """Whether the lease file itself exists. It sorts before its .alive file and its pins."""
        return leases[upload][0].key == f"{self._name}/uploads/{upload}"

    def _leases(self) -> dict[str, list[Blob]]:
        """Returns the files under uploads/, sorted and grouped by the lease's id."""
        leases = defaultdict(list)
        for blob in self._blobs.blobs(f"{self._name}/uploads/"):
            file = blob.key.rpartition("/")[2]
            # A draft's name starts with a dot, so each draft forms a group under its whole name.
            leases[file.partition(".")[0] or file].append(blob)
        return leases


def _last_seen(leases: dict[str, list[Blob]]) -> dict[str, float]:
    return {upload: max(blob.modified for blob in blobs) for upload, blobs in leases.items()}
