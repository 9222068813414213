"""Replaces files of committed model versions, and deletes every earlier copy of them.

Only FORGET does this, to erase a user's data. A changed version keeps its number and gets a new
manifest, called a revision (versions.py). The new files are written under a lease (lease.py), and
the sweeper deletes the old ones. Other processes may save or drop versions meanwhile, so the work
goes in passes until no unseen version is left.
"""

import hashlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.cache import Cache
from sqlrec_runtime.store.lease import RENEW_SECONDS, REWRITER
from sqlrec_runtime.store.manifest import DamagedError, Manifest, StoredFile
from sqlrec_runtime.store.store import ModelStore
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.sweeper import Sweeper
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.store.versions import MissingModelError, Numbers, Versions

SILENT_SECONDS = 3 * RENEW_SECONDS  # A save that has missed three renewals is taken for dead.
_MOST_PASSES = 20  # If new versions still appear after this many, the model is reported as busy.


class Rewrite(Upload):
    """An upload of the replacement files of one version after another.

    Versions that shared a file also share its replacement.
    """

    def __init__(self, blobs: Blobs, name: str) -> None:
        super().__init__(blobs, name, REWRITER)
        self._by_checksum: dict[str, StoredFile] = {}
        # By the checksum of the original file, and the change that was made to it
        self._by_recipe: dict[Hashable, StoredFile] = {}

    def begin(self, stored: StoredModel) -> None:
        """Starts with the files of this version. Each stays unless it is replaced or removed."""
        self.files = dict(stored.manifest.files)

    def add(self, file: str, data: bytes | memoryview) -> None:
        checksum = hashlib.sha256(data).hexdigest()
        if file in self.files and self.files[file].sha256 == checksum:
            return
        if checksum not in self._by_checksum:
            key = f"files/{self.lease.id}/{len(self._by_checksum)}/{file}"
            self._blobs.put(f"{self._name}/{key}", data)
            size = memoryview(data).nbytes
            self._by_checksum[checksum] = StoredFile(key=key, size=size, sha256=checksum)
        self.files[file] = self._by_checksum[checksum]

    def change_once(self, file: str, change: Hashable, add_changed: Callable[[], None]) -> None:
        """Calls `add_changed` to replace a file, unless an earlier version's result can be reused.

        That is so if a file with the same content has had an equal `change`.
        """
        before = self.files[file]
        recipe = before.sha256, change
        if recipe in self._by_recipe:
            self.files[file] = self._by_recipe[recipe]
            return
        add_changed()
        if self.files[file] != before:
            self._by_recipe[recipe] = self.files[file]

    def so_far(self, stored: StoredModel) -> StoredModel:
        """Returns the version as it stands with the new files, so that one can be changed further."""
        return replace(stored, manifest=stored.manifest.model_copy(update={"files": self.files}))

    def remove(self, file: str) -> None:
        del self.files[file]


# Changes the files of a version, and returns its new metadata. It may be called again for a version.
Edit = Callable[[StoredModel, Rewrite], ModelMetadata]


@dataclass
class Rewritten:
    """The outcome of `rewrite_versions`."""

    versions: set[int] = field(default_factory=set)  # The versions that have changed
    damage: dict[int, str] = field(default_factory=dict)  # By version: why it could not be read
    is_busy: bool = False  # Whether another writer may still hold or save what was erased


class _StoppedError(Error):
    """Another process has taken this rewrite for dead, and may delete its new files."""


def rewrite_versions(store: ModelStore, name: str, edit: Edit) -> Rewritten:
    """Edits every version of a model, including those that are saved meanwhile.

    If the process is killed, calling this again finishes the work.
    """
    return _Rewriter(store, name, edit).run()


class _Rewriter:
    def __init__(self, store: ModelStore, name: str, edit: Edit) -> None:
        self._store = store
        self._blobs = store.blobs
        self._name = name
        self._edit = edit
        self._versions = Versions(store.blobs, name)
        self._seen: set[int] = set()
        self._replaced_keys: set[str] = set()
        self._outcome = Rewritten()

    def run(self) -> Rewritten:
        self._versions.mark_dropped(self._store.aliases(self._name).versions_being_dropped())
        for _ in range(_MOST_PASSES):
            is_clear = self._run_pass()
            # A save that had ended when the leases were read has its version by now.
            if not self._unseen_versions():
                self._outcome.is_busy = not is_clear
                break
        else:
            self._outcome.is_busy = True
        self._clear_cache()
        return self._outcome

    def _run_pass(self) -> bool:
        """Edits the versions not yet seen, and tidies up. Returns False if others still write."""
        rewrite = Rewrite(self._blobs, self._name)
        lease = rewrite.lease
        sweeper = Sweeper(self._blobs, self._name, self._replaced_keys)
        try:
            with lease.kept_alive():
                try:
                    numbers = self._versions.numbers()
                    for version in numbers.live:
                        if version not in self._seen:
                            self._rewrite(version, numbers, rewrite)
                except Error:  # If it was stopped, the next pass goes on under a new lease.
                    if not lease.is_stopped():
                        raise
                    return False
                lease.renew()
                is_alone = sweeper.clear_after_rewrite(lease.id, SILENT_SECONDS)
        finally:
            # A manifest that got no answer may yet arrive. Then a later rewrite decides.
            is_swept = not rewrite.in_doubt and self._finish_pass(rewrite, sweeper)
        return is_alone and (is_swept or bool(sweeper.damage))

    def _rewrite(self, version: int, numbers: Numbers, rewrite: Rewrite) -> None:
        """Edits one version, and starts over if it changes meanwhile.

        Damage is noted, not raised.
        """
        while version not in numbers.dropped:
            try:
                # It may be dropped or rewritten while it is read.
                with suppress(MissingModelError):
                    if self._try_edit(version, numbers.revision(version), rewrite):
                        break
            except DamagedError as error:
                self._outcome.damage[version] = str(error)
                break
            numbers = self._versions.numbers()
        self._seen.add(version)

    def _try_edit(self, version: int, revision: int, rewrite: Rewrite) -> bool:
        """Edits and commits a version. Returns False if another writer took the next revision."""
        stored = self._store.open_version(self._name, version, revision)
        rewrite.begin(stored)
        metadata = self._edit(stored, rewrite)
        if metadata is stored.metadata and rewrite.files == stored.manifest.files:
            return True
        manifest = Manifest(job=stored.manifest.job, metadata=metadata, files=rewrite.files)
        return self._commit(stored, manifest, rewrite)

    def _commit(self, stored: StoredModel, manifest: Manifest, rewrite: Rewrite) -> bool:
        # This comes after the manifest was read: see `Sweeper._stop_rewrites`.
        if rewrite.lease.is_stopped():
            raise _StoppedError(f"The rewrite of {stored} was stopped.")
        version = stored.metadata.version
        rewrite.in_doubt = True
        is_created = self._versions.create(version, manifest, stored.revision + 1)
        rewrite.in_doubt = False
        if is_created:
            self._outcome.versions.add(version)
            self._replaced_keys.update(file.key for file in stored.manifest.files.values())
        return is_created

    def _finish_pass(self, rewrite: Rewrite, sweeper: Sweeper) -> bool:
        """Releases the lease, and deletes old manifests and files.

        Returns False if some may be left.
        """
        self._versions.blank_old_manifests()
        rewrite.lease.release()
        if not sweeper.sweep():
            return False
        self._blobs.discard_unfinished(f"{self._name}/files/{rewrite.lease.id}/")
        rewrite.lease.mark_cleared()
        return True

    def _unseen_versions(self) -> list[int]:
        return [each for each in self._versions.numbers().live if each not in self._seen]

    def _clear_cache(self) -> None:
        """Clears the local cache of a remote store, which may hold the erased files.

        An entry does not say which model it is from, so all go except those that this model needs
        now.
        """
        if "://" not in self._blobs.location:
            return
        needed: set[str] = set()
        numbers = self._versions.numbers()
        for version in numbers.live:
            with suppress(MissingModelError, DamagedError):
                manifest, _ = self._versions.manifest(version, numbers.revision(version))
                needed.update(file.sha256 for file in manifest.files.values())
        Cache.clear_all_but(needed)
