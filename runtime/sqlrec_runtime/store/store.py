"""Numbered versions of named models. Only rewriting.py ever changes one.

<name>/files/<upload>/…          a version's files
<name>/uploads/…                 see lease.py
<name>/versions/00000003.json    the manifest; creating it commits the version
<name>/versions/00000003.dropped a tombstone
<name>/versions/00000003.revision-1  see versions.py
<name>/aliases/…                 see aliases.py
.experiments/…                   see experiments.py
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from sqlrec_runtime.errors import Error, closest, listing
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.store.aliases import Aliases
from sqlrec_runtime.store.blobs import Blobs, FullError
from sqlrec_runtime.store.experiments import Experiments
from sqlrec_runtime.store.lease import Lease
from sqlrec_runtime.store.locations import open_blobs
from sqlrec_runtime.store.manifest import DamagedError, Manifest
from sqlrec_runtime.store.references import ModelRef, is_name
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.sweeper import Sweeper
from sqlrec_runtime.store.upload import Upload
from sqlrec_runtime.store.versions import MissingModelError, RewrittenError, Versions

__all__ = ["MissingModelError", "ModelStore", "StoredModel", "Upload", "open_blobs", "open_store"]

Loaded = TypeVar("Loaded")
Choice = Callable[[list[int], dict[str, int]], list[int]]  # From the versions and the aliases


def open_store(location: str) -> "ModelStore":
    return ModelStore(open_blobs(location))


class ModelStore:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.location = blobs.location

    def names(self) -> list[str]:
        return [name for name in self.blobs.folders() if is_name(name) and self.versions(name)]

    def versions(self, name: str) -> list[int]:
        return Versions(self.blobs, name).numbers().live

    def aliases(self, name: str) -> Aliases:
        return Aliases(self.blobs, name)

    def experiments(self) -> Experiments:
        return Experiments(self.blobs)

    def resolve(self, ref: ModelRef) -> int:
        return self.locate(ref)[0]

    def locate(self, ref: ModelRef) -> tuple[int, int]:
        """The version that `ref` names, and its latest revision."""
        # Before the versions, or an alias just moved to a new one would seem to name nothing.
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
        """What `read` makes of a version. If that is dropped or rewritten meanwhile, it starts again."""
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
        """`revision` is the latest that the caller knows of."""
        manifest, revision = Versions(self.blobs, name).manifest(version, revision)
        # The keys decide, so that a model's folder can be copied under another name.
        metadata = manifest.metadata.model_copy(update={"name": name, "version": version})
        manifest = manifest.model_copy(update={"metadata": metadata})
        return StoredModel(self.blobs, name, manifest, revision=revision)

    def planned(self, metadata: ModelMetadata) -> StoredModel:
        """A version that is still to be trained, and so has no files."""
        return StoredModel(self.blobs, metadata.name, Manifest(job="", metadata=metadata, files={}))

    def check_writable(self, name: str) -> None:
        """Fail now, rather than after a long training."""
        with self.upload(name):
            pass

    @contextmanager
    def upload(self, name: str) -> Iterator[Upload]:
        """Whatever is not committed when the block ends is removed."""
        upload = Upload(self.blobs, name)
        with upload.lease.kept_alive():
            try:
                yield upload
            except BaseException:
                # A manifest that got no answer may yet arrive. Then a later sweep decides.
                if not upload.in_doubt:
                    self._end(name, upload.lease, Sweeper(self.blobs, name))
                raise
        uncommitted = bool(upload.files) and upload.version is None
        needs_sweep = uncommitted or upload.lease.pinned
        self._end(name, upload.lease, Sweeper(self.blobs, name) if needs_sweep else None)

    def commit(self, name: str, upload: Upload, metadata: ModelMetadata, job: str) -> int:
        versions = Versions(self.blobs, name)
        lease = upload.lease
        lost = Error(
            f"The save of {name} stood still for over a day, or for half an hour before a FORGET, "
            f"so its files in {self.location} were cleared as abandoned. Run it again."
        )
        lease.renew()
        if not lease.is_held():
            raise lost
        while upload.version is None:
            version = max(versions.numbers().used, default=0) + 1
            numbered = metadata.model_copy(update={"name": name, "version": version})
            upload.in_doubt = True
            if versions.create(version, Manifest(job=job, metadata=numbered, files=upload.files)):
                upload.version = version
            upload.in_doubt = False
        held = True
        with suppress(Error):  # The version stands, whether or not tidying up works.
            # A sweeper ends the lease and then reads the versions, so one side sees the other.
            if held := lease.is_held():
                Sweeper(self.blobs, name).clear_abandoned(lease.id)
        if not held:
            self.drop(ModelRef(name, upload.version), cascade=True)
            raise lost
        return upload.version

    def drop(
        self, ref: ModelRef, cascade: bool, warn: Callable[[str], object] = lambda _: None
    ) -> list[int]:
        """Drop one version, or with a bare name all of them."""
        version = self.resolve(ref)

        def choose(versions: list[int], aliases: dict[str, int]) -> list[int]:
            chosen = versions if ref.is_bare else [version]
            for in_use, experiment in self.experiments().versions_in_use(ref.name, aliases).items():
                if in_use in chosen:
                    raise Error(
                        f"{ref.name}@{in_use} is in use in the experiment {experiment}. "
                        f"STOP EXPERIMENT {experiment} first."
                    )
            held = [f"{alias} (version {at})" for alias, at in aliases.items() if at in chosen]
            if held and not cascade:
                raise Error(
                    f"{ref} is in use under an alias: {listing(sorted(held))}. "
                    "Move the alias first, or add CASCADE to drop it too."
                )
            return chosen

        try:
            return self._drop(ref.name, choose, warn)
        except (FullError, DamagedError):
            return self._drop_without_log(ref.name, choose, cascade, warn)

    def keep_newest(self, name: str, count: int) -> list[int]:
        """Drops all but the `count` newest versions and those in use. Returns the dropped."""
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
                chosen = aliases.give_up(choose)
            except FullError:
                self._end(name, lease, None)
                raise
            sweeper = self._bury(name, chosen)
            with suppress(Error):
                Sweeper(self.blobs, name).clear_abandoned(lease.id)
        self._end(name, lease, sweeper)
        for text in sweeper.damage:
            warn(text)
        return chosen

    def _drop_without_log(
        self, name: str, choose: Choice, cascade: bool, warn: Callable[[str], object]
    ) -> list[int]:
        """For a full disk or a damaged log of aliases. Tombstones are empty, and so need no room."""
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
        sweeper = self._bury(name, chosen)
        sweeper.sweep()
        for text in sweeper.damage:
            warn(text)
        if not is_damaged:
            with suppress(FullError):
                aliases.give_up(lambda *_: chosen)
        elif not self.versions(name):
            aliases.start_anew()
        return chosen

    def _bury(self, name: str, chosen: list[int]) -> Sweeper:
        versions = Versions(self.blobs, name)
        released = set()
        for version in chosen:
            released |= versions.mentioned_keys(version)
        versions.bury(chosen)
        return Sweeper(self.blobs, name, released)

    def _end(self, name: str, lease: Lease, sweeper: Sweeper | None) -> None:
        """What cannot be cleared now is cleared later, as abandoned."""
        with suppress(Error):
            lease.release()
            if sweeper is None or sweeper.sweep():
                # Even a save that went well leaves one, if the reply that began it was lost.
                self.blobs.discard_unfinished(f"{name}/files/{lease.id}/")
                lease.forget()
