"""Immutable, numbered versions of named models.

<name>/files/<upload>/…          a version's files
<name>/uploads/<upload>          marks an upload that is not committed yet
<name>/versions/00000003.json    the manifest; creating it commits the version
<name>/versions/00000003.dropped a tombstone
<name>/aliases/<alias>/…         see aliases.py
"""

import hashlib
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sqlrec_runtime.errors import Error, closest, listing
from sqlrec_runtime.models.catalog import find_model
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.folder import FolderBlobs
from sqlrec_runtime.store.manifest import DamagedError, Manifest, StoredFile
from sqlrec_runtime.store.references import ModelRef, is_name

ABANDONED_AFTER_SECONDS = 24 * 3600
_VERSION_FILE = re.compile(r"/versions/([0-9]+)\.(json|dropped)$")


class MissingModelError(Error):
    pass


def open_store(location: str) -> "ModelStore":
    if "://" not in location:
        return ModelStore(FolderBlobs(Path(location)))
    url = urlsplit(location)
    if url.scheme == "file":
        host = "" if url.netloc == "localhost" else url.netloc
        return ModelStore(FolderBlobs(Path(unquote(host + url.path))))
    raise Error(f"{url.scheme}:// model stores are not supported in this release. Use a folder.")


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
    def runs_own_code(self) -> bool:
        return find_model(self.metadata.type).is_own

    def require_trust(self, trusted: bool) -> None:
        """Whoever can write to a remote store could name any installed function as the model."""
        if self.runs_own_code and "://" in self.blobs.location and not trusted:
            raise Error(
                f"{self} in {self.blobs.location} is a {self.metadata.type}: loading it imports and "
                "runs that code. If you trust the store, add --trust-code, or trust_code=True."
            )

    def files(self, prefix: str) -> list[str]:
        return [file for file in self.manifest.files if file.startswith(prefix)]

    def read(self, file: str) -> bytes:
        stored = self.manifest.files[file]
        key = f"{self.name}/{stored.key}"
        data = None if ".." in key.split("/") else self.blobs.get(key)
        if data is None or hashlib.sha256(data).hexdigest() != stored.sha256:
            fault = "is missing" if data is None else "does not match its checksum"
            raise DamagedError(
                f"{self} is damaged: {key} in {self.blobs.location} {fault}. "
                "Restore it from a backup, or use another version."
            )
        return data


class Upload:
    """Files on their way to becoming a version."""

    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs = blobs
        self._name = name
        self.id = uuid.uuid4().hex
        self.files: dict[str, StoredFile] = {}

    def add(self, file: str, data: bytes | memoryview) -> None:
        key = f"files/{self.id}/{file}"
        self._blobs.put(f"{self._name}/{key}", data)
        checksum = hashlib.sha256(data).hexdigest()
        self.files[file] = StoredFile(key=key, size=len(data), sha256=checksum)


class ModelStore:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self.location = blobs.location

    def names(self) -> list[str]:
        return [name for name in self._blobs.folders() if is_name(name) and self.versions(name)]

    def versions(self, name: str) -> list[int]:
        used, dropped = self._numbers(name)
        return sorted(used - dropped)

    def aliases(self, name: str) -> Aliases:
        return Aliases(self._blobs, name)

    def resolve(self, ref: ModelRef) -> int:
        versions = self.versions(ref.name)
        if not versions:
            near = closest(ref.name, self.names())
            hint = f"Did you mean {near}?" if near else "SHOW MODELS lists what is there."
            raise MissingModelError(f"There is no model {ref.name} in {self.location}. {hint}")
        if ref.is_bare:
            return versions[-1]
        aliases = self.aliases(ref.name).current() if ref.alias else {}
        version = aliases.get(ref.alias) if ref.alias else ref.version
        if version not in versions:
            choices = f"Its versions are {listing(reversed(versions))}."
            if ref.alias:
                choices = (
                    f"Its aliases are {listing(aliases)}." if aliases else "It has no aliases."
                )
            raise MissingModelError(f"There is no {ref} in {self.location}. {choices}")
        return int(version or 0)

    def open(self, ref: ModelRef) -> StoredModel:
        return self.open_version(ref.name, self.resolve(ref))

    def open_version(self, name: str, version: int) -> StoredModel:
        data = self._blobs.get(_version_key(name, version, "json")) or b""
        manifest = Manifest.from_bytes(data, f"{name}@{version} in {self.location}")
        # The keys decide, so that a model's folder can be copied under another name.
        metadata = manifest.metadata.model_copy(update={"name": name, "version": version})
        return StoredModel(self._blobs, name, manifest.model_copy(update={"metadata": metadata}))

    def check_writable(self, name: str) -> None:
        """Fail now, rather than after a long training."""
        with self.upload(name):
            pass

    @contextmanager
    def upload(self, name: str) -> Iterator[Upload]:
        """Whatever is not committed when the block ends is removed."""
        upload = Upload(self._blobs, name)
        self._blobs.put(f"{name}/uploads/{upload.id}", b"")
        try:
            yield upload
        except BaseException:
            with suppress(Error):
                self._clear_upload(name, upload.id)
            raise
        self._blobs.delete(f"{name}/uploads/{upload.id}")

    def commit(self, name: str, upload: Upload, metadata: ModelMetadata, job: str) -> int:
        while True:
            version = max(self._numbers(name)[0], default=0) + 1
            numbered = metadata.model_copy(update={"name": name, "version": version})
            manifest = Manifest(job=job, metadata=numbered, files=upload.files)
            if self._blobs.create(_version_key(name, version, "json"), manifest.to_bytes()):
                break
        with suppress(Error):  # The version stands, whether or not tidying up works.
            self._clear_abandoned_uploads(name)
        return version

    def drop(self, ref: ModelRef, cascade: bool) -> list[int]:
        """Drop one version, or with a bare name all of them."""
        name, version = ref.name, self.resolve(ref)
        versions = self.versions(name) if ref.is_bare else [version]
        aliases = self.aliases(name)
        held = {alias: target for alias, target in aliases.current().items() if target in versions}
        if held and not cascade:
            users = listing(f"{alias} (version {target})" for alias, target in held.items())
            raise Error(
                f"{ref} is in use under an alias: {users}. "
                "Move the alias first, or add CASCADE to drop it too."
            )
        for alias in held:
            aliases.point(alias, None)
        keys: set[str] = set()
        for version in versions:
            with suppress(DamagedError):
                keys |= self._keys_of(name, [version])
            self._blobs.put(_version_key(name, version, "dropped"), b"")
            # The key stays taken, or a slow writer could commit under this number.
            self._blobs.put(_version_key(name, version, "json"), b"")
        self._delete_unreachable(name, keys)
        return versions

    def _numbers(self, name: str) -> tuple[set[int], set[int]]:
        """Every version number ever used, and those that were dropped."""
        keys = (blob.key for blob in self._blobs.blobs(f"{name}/versions/"))
        matches = [match for key in keys if (match := _VERSION_FILE.search(key))]
        dropped = {int(match[1]) for match in matches if match[2] == "dropped"}
        return {int(match[1]) for match in matches}, dropped

    def _keys_of(self, name: str, versions: Iterable[int]) -> set[str]:
        manifests = (self.open_version(name, version).manifest for version in versions)
        return {f"{name}/{file.key}" for each in manifests for file in each.files.values()}

    def _delete_unreachable(self, name: str, keys: set[str]) -> None:
        try:
            reachable = self._keys_of(name, self.versions(name))
        except Error:  # A manifest that cannot be read may need any of them.
            return
        stored = {blob.key for blob in self._blobs.blobs(f"{name}/files/")}
        for key in (keys & stored) - reachable:
            self._blobs.delete(key)

    def _clear_upload(self, name: str, upload: str) -> None:
        keys = {blob.key for blob in self._blobs.blobs(f"{name}/files/{upload}/")}
        self._delete_unreachable(name, keys)
        self._blobs.delete(f"{name}/uploads/{upload}")

    def _clear_abandoned_uploads(self, name: str) -> None:
        for marker in self._blobs.blobs(f"{name}/uploads/"):
            if time.time() - marker.modified > ABANDONED_AFTER_SECONDS:
                self._clear_upload(name, marker.key.rpartition("/")[2])


def _version_key(name: str, version: int, ending: str) -> str:
    return f"{name}/versions/{version:08}.{ending}"
