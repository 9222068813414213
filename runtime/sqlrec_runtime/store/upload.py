"""Writes the files of a new model version, which `ModelStore.commit` then makes visible.

A *lease* (lease.py) tells the store's garbage collector that a writer's files are in use. A *pin*
extends the lease to the files of an earlier version.
"""

import hashlib

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.lease import Lease
from sqlrec_runtime.store.manifest import StoredFile
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.versions import Versions


class Upload:
    """The files of one save. Its lease keeps them from being swept until they are committed."""

    def __init__(self, blobs: Blobs, name: str, lease_prefix: str = "") -> None:
        self._blobs = blobs
        self._name = name
        self._pinned_versions: set[int] = set()
        self.lease = Lease(blobs, name, lease_prefix)
        self.files: dict[str, StoredFile] = {}
        self.version: int | None = None  # Once it is committed
        self.in_doubt = False  # A manifest was sent, and no answer has come.

    def add(self, file: str, data: bytes | memoryview) -> None:
        key = f"files/{self.lease.id}/{file}"
        self._blobs.put(f"{self._name}/{key}", data)
        checksum = hashlib.sha256(data).hexdigest()
        self.files[file] = StoredFile(key=key, size=memoryview(data).nbytes, sha256=checksum)

    def reuse(self, file: str, stored_model: StoredModel, earlier_file: str) -> None:
        """Lists `earlier_file` of an earlier version as `file` of this one, without copying it.

        From here on, a drop of that version leaves the file. If the version has been dropped or
        rewritten since it was opened, this fails.
        """
        if (stored_model.name, stored_model.blobs.location) != (self._name, self._blobs.location):
            raise Error(
                f"{self._name} in {self._blobs.location} cannot share files with {stored_model} in "
                f"{stored_model.blobs.location}. Start from a version of the same name and store."
            )
        version = stored_model.metadata.version
        files = stored_model.manifest.files
        if version not in self._pinned_versions:
            # A drop or a rewrite commits and then reads the pins, so one side sees the other.
            self.lease.pin(version, (entry.key for entry in files.values()))
            Versions(self._blobs, self._name).require_current(version, stored_model.revision)
            self._pinned_versions.add(version)
        self.files[file] = files[earlier_file]
