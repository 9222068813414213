"""The model store: saves, opens and drops the numbered versions of named models.

A saved version never changes, except through rewriting.py. There are no locks. A writer holds a
lease while it uploads files, and commits them by creating a manifest, which only one writer can do
for a number. The sweeper deletes the files that no manifest lists and no lease protects.

<name>/files/<upload>/…              a version's files
<name>/uploads/…                     leases; see lease.py
<name>/versions/00000003.json        the manifest; creating it commits the version
<name>/versions/00000003.dropped     a tombstone, which marks the version as dropped
<name>/versions/00000003.revision-1  a later manifest; see versions.py
<name>/aliases/…                     see aliases.py
.experiments/…                       see experiments.py
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from sqlrec_runtime.errors import Error, closest, listing
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.blobs import Blobs, FullError, UnavailableError
from sqlrec_runtime.store.experiments import Experiments
from sqlrec_runtime.store.lease import Lease
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.manifest import DamagedError, Manifest
from sqlrec_runtime.store.references import ModelRef, is_name
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.sweeper import Sweeper
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.store.versions import MissingModelError, RewrittenError, Versions

Loaded = TypeVar("Loaded")
# Picks the versions to drop, given the live versions and the aliases
Choice = Callable[[list[int], dict[str, int]], list[int]]


def open_store(location: str) -> "ModelStore":
    return ModelStore(open_blobs(location))


class ModelStore:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.location = blobs.location

    def names(self) -> list[str]:
        """Returns the models that have a live version: one that is saved and not dropped."""
        return [name for name in self.blobs.folders() if is_name(name) and self.versions(name)]

    def versions(self, name: str) -> list[int]:
        return Versions(self.blobs, name).numbers().live

    def aliases(self, name: str) -> Aliases:
        return Aliases(self.blobs, name)

    def experiments(self) -> Experiments:
        return Experiments(self.blobs)

    def resolve(self, ref: ModelRef) -> int:
        """Returns the number of the version that `ref` names."""
        return self.locate(ref)[0]

    def locate(self, ref: ModelRef) -> tuple[int, int]:
        """Returns the version that `ref` names, and its latest revision.

        Raises a MissingModelError if there is no such model or version.
        """
        # The aliases are read first, or one that just moved to a new version would seem to name
        # nothing.
        aliases = self.aliases(ref.name).current() if ref.alias else {}
        numbers = Versions(self.blobs, ref.name).numbers()
        versions = numbers.live
        if not versions:
            near = closest(ref.name, self.names())
            hint = f"Did you mean {near}?" if near else "SHOW MODELS lists what is there."
            raise MissingModelError(f"There is no model {ref.name} in {self.location}. {hint}")
        if ref.is_bare:
            return versions[-1], numbers.revision(versions[-1])
        version = aliases.get(ref.alias) if ref.alias else ref.version
        if version is None or version not in versions:
            choices = f"Its versions are {listing(reversed(versions))}."
            if ref.alias:
                choices = (
                    f"Its aliases are {listing(aliases)}." if aliases else "It has no aliases."
                )
            raise MissingModelError(f"There is no {ref} in {self.location}. {choices}")
        return version, numbers.revision(version)

    def open(self, ref: ModelRef) -> StoredModel:
        return self.load(ref, lambda stored: stored)

    def load(self, ref: ModelRef, read: Callable[[StoredModel], Loaded]) -> Loaded:
        """Opens a version, and returns the result of `read` on it.

        If the version is dropped or rewritten meanwhile, `ref` is resolved and read again.
        """
        while True:
            version, revision = self.locate(ref)
            try:
                return read(self.open_version(ref.name, version, revision))
            except RewrittenError:
                if self.locate(ref) == (version, revision):
                    raise
            except MissingModelError:
                if self.resolve(ref) == version:
                    raise

    def open_version(self, name: str, version: int, revision: int = 0) -> StoredModel:
        """Opens a version by number. `revision` is the latest that the caller knows of."""
        manifest, revision = Versions(self.blobs, name).manifest(version, revision)
        # The path overrides the manifest, so that a model's folder can be copied under another
        # name.
        metadata = manifest.metadata.model_copy(update={"name": name, "version": version})
        manifest = manifest.model_copy(update={"metadata": metadata})
        return StoredModel(self.blobs, name, manifest, revision=revision)

    def planned(self, metadata: ModelMetadata) -> StoredModel:
        """Returns a stand-in, with no files, for a version that is still to be trained."""
        return StoredModel(self.blobs, metadata.name, Manifest(job="", metadata=metadata, files={}))

    def check_writable(self, name: str) -> None:
        """Raises if the store cannot be written to, which is better known before a long training."""
        with self.upload(name):
            pass

    @contextmanager
    def upload(self, name: str) -> Iterator[Upload]:
        """Yields an upload to add files to. Files not committed when the block ends are removed."""
        upload = Upload(self.blobs, name)
        with upload.lease.kept_alive():
            try:
                yield upload
            except BaseException:
                # A manifest that got no answer may yet arrive. Then a later sweep decides.
                if not upload.in_doubt:
                    self._end_lease(name, upload.lease, Sweeper(self.blobs, name))
                raise
        uncommitted = bool(upload.files) and upload.version is None
        # A pin may have kept the files of a version that has been dropped meanwhile.
        needs_sweep = uncommitted or upload.lease.pinned
        self._end_lease(name, upload.lease, Sweeper(self.blobs, name) if needs_sweep else None)

    def commit(self, name: str, upload: Upload, metadata: ModelMetadata, job: str) -> int:
        """Makes the upload's files the next version of `name`, and returns its number."""
        versions = Versions(self.blobs, name)
        lease = upload.lease
        lease_lost = Error(
            f"The save of {name} stood still for over a day, or for half an hour before a FORGET, "
            f"so its files in {self.location} were cleared as abandoned. Run it again."
        )
        lease.renew()
        if not lease.is_held():
            raise lease_lost
        while upload.version is None:
            version = max(versions.numbers().used, default=0) + 1
            numbered = metadata.model_copy(update={"name": name, "version": version})
            upload.in_doubt = True
            if versions.create(version, Manifest(job=job, metadata=numbered, files=upload.files)):
                upload.version = version
            upload.in_doubt = False
        is_held = True
        with suppress(Error):  # The version stands, whether or not tidying up works.
            # A sweeper ends the lease and then reads the versions, so one side sees the other.
            is_held = lease.is_held()
            if is_held:
                Sweeper(self.blobs, name).clear_abandoned(lease.id)
        if not is_held:
            self.drop(ModelRef(name, upload.version), cascade=True)
            raise lease_lost
        return upload.version

    def drop(
        self, ref: ModelRef, cascade: bool, warn: Callable[[str], object] = lambda _: None
    ) -> list[int]:
        """Drops one version, or all of them if `ref` is a bare name, and returns their numbers.

        A version that has an alias is dropped only with `cascade`.
        """
        version = self.resolve(ref)

        def choose(versions: list[int], aliases: dict[str, int]) -> list[int]:
            chosen = versions if ref.is_bare else [version]
            for in_use, experiment in self.experiments().versions_in_use(ref.name, aliases).items():
                if in_use in chosen:
                    raise Error(
                        f"{ref.name}@{in_use} is in use in the experiment {experiment}. "
                        f"STOP EXPERIMENT {experiment} first."
                    )
            in_the_way = [
                f"{alias} (version {number})"
                for alias, number in aliases.items()
                if number in chosen
            ]
            if in_the_way and not cascade:
                raise Error(
                    f"{ref} is in use under an alias: {listing(sorted(in_the_way))}. "
                    "Move the alias first, or add CASCADE to drop it too."
                )
            return chosen

        try:
            return self._drop(ref.name, choose, warn)
        except (FullError, DamagedError):
            return self._drop_without_log(ref.name, choose, cascade, warn)

    def keep_newest(self, name: str, count: int) -> list[int]:
        """Drops all but the `count` newest versions and those in use.

        Returns the dropped numbers.
        """
        if count < 1:
            raise ValueError("count must be at least 1")

        def choose(versions: list[int], aliases: dict[str, int]) -> list[int]:
            in_use = {*aliases.values(), *self.experiments().versions_in_use(name, aliases)}
            return [version for version in versions[:-count] if version not in in_use]

        return self._drop(name, choose, lambda _: None)

    def _drop(self, name: str, choose: Choice, warn: Callable[[str], object]) -> list[int]:
        aliases = self.aliases(name)
        lease = Lease(self.blobs, name)
        if not choose(self.versions(name), aliases.current()):
            return []
        with lease.kept_alive():  # If the drop is cut short, this makes a later save finish it.
            try:
                chosen = aliases.begin_drop(choose)
            except UnavailableError:  # The drop may have begun, so the lease must stay.
                raise
            except Error:  # The drop was refused, or the disk is full, so it has not begun.
                self._end_lease(name, lease, sweeper=None)
                raise
            sweeper = self._mark_dropped(name, chosen)
            with suppress(Error):
                Sweeper(self.blobs, name).clear_abandoned(lease.id)
        self._end_lease(name, lease, sweeper)
        for text in sweeper.damage:
            warn(text)
        return chosen

    def _drop_without_log(
        self, name: str, choose: Choice, cascade: bool, warn: Callable[[str], object]
    ) -> list[int]:
        """Drops versions when the log of aliases is damaged, or the disk has no room for an entry.

        Tombstones are empty, and so need no room.
        """
        aliases = self.aliases(name)
        is_damaged = False
        try:
            current = aliases.current()
        except DamagedError as error:
            if not cascade:
                raise Error(
                    f"{error} Until then any version of {name} may have an alias, "
                    "so a drop needs CASCADE."
                ) from None
            current = {}
            is_damaged = True
            warn(str(error))
        chosen = choose(self.versions(name), current)
        sweeper = self._mark_dropped(name, chosen)
        sweeper.sweep()
        for text in sweeper.damage:
            warn(text)
        if not is_damaged:
            with suppress(FullError):
                aliases.begin_drop(lambda *_: chosen)
        elif not self.versions(name):
            aliases.reset()
        return chosen

    def _mark_dropped(self, name: str, chosen: list[int]) -> Sweeper:
        """Writes the versions' tombstones, and returns a sweeper for their files."""
        versions = Versions(self.blobs, name)
        released = set()
        for version in chosen:
            released |= versions.mentioned_keys(version)
        versions.mark_dropped(chosen)
        return Sweeper(self.blobs, name, released)

    def _end_lease(self, name: str, lease: Lease, sweeper: Sweeper | None) -> None:
        """Releases the lease, and sweeps if a sweeper is given.

        Errors are ignored: what cannot be cleared now is cleared later, as abandoned.
        """
        with suppress(Error):
            lease.release()
            if sweeper is None or sweeper.sweep():
                # Even a successful save leaves an unfinished multipart upload, if the reply that
                # began one was lost.
                self.blobs.discard_unfinished(f"{name}/files/{lease.id}/")
                lease.mark_cleared()
