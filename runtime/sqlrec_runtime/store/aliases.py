"""The aliases of one model, such as the `prod` of ctr@prod.

They are kept as a numbered log, <name>/aliases/00000001.json and so on. Each entry holds all the
aliases, and the newest entry (the head) counts. An entry can be created only once, so a change is a
compare-and-swap: the writer that loses a race reads the log again and retries.

Dropping a version appends an entry too, before the version gets its tombstone (the file that marks
it as dropped). So when a drop races with an alias that moves to the same version, one sees the
other.

A *live* version is one that has been saved and has no tombstone.
"""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.versions import MissingModelError, Versions


class _Entry(BaseModel):
    aliases: dict[str, int]  # The version that each alias names
    dropping: list[int]  # Versions that are being dropped, and may not have their tombstones yet


class _SingleAlias(BaseModel):
    """An entry of aliases/<alias>/, where older releases kept a log for each alias.

    Those logs count until the common log has its first entry.
    """

    version: int | None


Record = TypeVar("Record", bound=BaseModel)


class Aliases:
    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs = blobs
        self._name = name
        self._prefix = f"{name}/aliases/"

    def current(self) -> dict[str, int]:
        """Returns the version of each alias that is set."""
        return dict(sorted(self._head()[1].aliases.items()))

    def point(self, alias: str, version: int | None) -> None:
        """Points an alias at a version, or removes the alias if `version` is None."""
        while not self.move(alias, version, self.current().get(alias)):
            pass

    def move(self, alias: str, version: int | None, expected: int | None) -> bool:
        """Like `point`, but only if the alias now names `expected` (None means that it is not set).

        Returns whether the alias was moved.

        Raises a MissingModelError if the version does not exist, or is being dropped.
        """
        while True:
            number, entry, live = self._state()
            if entry.aliases.pop(alias, None) != expected:
                return False
            if version is not None:
                if version not in live or version in entry.dropping:
                    raise MissingModelError(
                        f"There is no {self._name}@{version} in {self._blobs.location}, or it is "
                        f"being dropped. Give the alias {alias} to another version."
                    )
                entry.aliases[alias] = version
            if self._append(number, entry):
                return True

    def begin_drop(self, choose: Callable[[list[int], dict[str, int]], list[int]]) -> list[int]:
        """Marks versions as being dropped, removes their aliases, and returns those versions.

        No alias can move to them afterwards. `choose` picks them, given the live versions and the
        aliases. It runs again if another writer changes the log meanwhile.
        """
        while True:
            number, entry, live = self._state()
            chosen = choose(live, entry.aliases)
            remaining = {
                alias: version for alias, version in entry.aliases.items() if version not in chosen
            }
            dropping = sorted({*entry.dropping, *chosen})
            if not chosen or self._append(number, _Entry(aliases=remaining, dropping=dropping)):
                return chosen

    def confirm(self, ref: ModelRef) -> None:
        """Raises unless `ref` names a version that exists and is not being dropped.

        An entry is appended, so that a drop which is under way must choose its versions again.
        """
        while True:
            number, entry, live = self._state()
            version = entry.aliases.get(ref.alias) if ref.alias else ref.version
            if version not in live or version in entry.dropping:
                raise MissingModelError(
                    f"{ref} in {self._blobs.location} has just been dropped. Name another version."
                )
            if self._append(number, entry):
                return

    def reset(self) -> None:
        """Replaces a damaged newest entry by appending one with no aliases."""
        self._append(self._heads().get("", 0), _Entry(aliases={}, dropping=[]))

    def versions_being_dropped(self) -> list[int]:
        """Returns the versions that are being dropped and still need their tombstones."""
        return self._state()[1].dropping

    def _state(self) -> tuple[int, _Entry, list[int]]:
        """Returns the number of the newest entry, that entry, and the live versions."""
        # The entry is read first. A writer takes a version out of `dropping` only after its tombstone
        # exists, so the listing that follows cannot show that version as live.
        number, entry = self._head()
        live = Versions(self._blobs, self._name).numbers().live
        entry.dropping = [version for version in entry.dropping if version in live]
        return number, entry, live

    def _heads(self) -> dict[str, int]:
        """Returns the newest entry's number for each log: '' is the common log, others are aliases."""
        heads: dict[str, int] = {}
        for blob in self._blobs.blobs(self._prefix):
            alias, _, file = blob.key.removeprefix(self._prefix).rpartition("/")
            number = file.removesuffix(".json")
            if number.isdecimal():
                heads[alias] = max(heads.get(alias, 0), int(number))
        return heads

    def _head(self) -> tuple[int, _Entry]:
        """Returns the number of the newest entry, and that entry."""
        heads = self._heads()
        if "" in heads:
            return heads[""], self._read(f"{heads['']:08}.json", _Entry)
        aliases = {}
        for alias, number in heads.items():
            version = self._read(f"{alias}/{number:08}.json", _SingleAlias).version
            if version:
                aliases[alias] = version
        return 0, _Entry(aliases=aliases, dropping=[])

    def _read(self, file: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate_json(self._blobs.get(self._prefix + file) or b"")
        except (ValidationError, DamagedError):
            raise DamagedError(
                f"{self._prefix}{file} in {self._blobs.location} is damaged. Restore it, or delete "
                "it to get the aliases as they were before their last change."
            ) from None

    def _append(self, head: int, entry: _Entry) -> bool:
        """Writes the entry after number `head`. Returns False if another writer was first."""
        key = f"{self._prefix}{head + 1:08}.json"
        return self._blobs.create(key, entry.model_dump_json().encode())
