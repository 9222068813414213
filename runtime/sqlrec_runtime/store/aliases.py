"""A name's aliases are a numbered log of create-only entries, so a change is a compare-and-swap.

Each entry holds all the aliases. A drop is an entry too, so of a drop and a move to the same
version, one sees the other.
"""

from collections.abc import Callable
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.manifest import DamagedError
from sqlrec_runtime.store.references import ModelRef
from sqlrec_runtime.store.versions import MissingModelError, Versions


class _Entry(BaseModel):
    aliases: dict[str, int]
    dropping: list[int]  # Versions that are given up, and may not have their tombstones yet


class _SingleAlias(BaseModel):
    """An entry of aliases/<alias>/, which counts in a store that has no common log yet."""

    version: int | None


Record = TypeVar("Record", bound=BaseModel)


class Aliases:
    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs = blobs
        self._name = name
        self._prefix = f"{name}/aliases/"

    def current(self) -> dict[str, int]:
        """Each alias that is set, with its version."""
        return dict(sorted(self._head()[1].aliases.items()))

    def point(self, alias: str, version: int | None) -> None:
        """Move an alias, or with None remove it."""
        while not self.move(alias, version, self.current().get(alias)):
            pass

    def move(self, alias: str, version: int | None, expected: int | None) -> bool:
        """As `point`, but only if the alias now names `expected`, or with None is not set."""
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

    def give_up(self, choose: Callable[[list[int], dict[str, int]], list[int]]) -> list[int]:
        """Close versions to aliases for good, and remove those that they have.

        `choose` picks them, given the versions and the aliases. It runs again if an alias moves.
        """
        while True:
            number, entry, live = self._state()
            chosen = choose(live, entry.aliases)
            kept = {alias: at for alias, at in entry.aliases.items() if at not in chosen}
            dropping = sorted({*entry.dropping, *chosen})
            if not chosen or self._append(number, _Entry(aliases=kept, dropping=dropping)):
                return chosen

    def confirm(self, ref: ModelRef) -> None:
        """Raises unless `ref` names a version that is not given up.

        It appends an entry, so that a drop which is under way must choose its versions again.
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

    def start_anew(self) -> None:
        """Appends an entry with no aliases, whatever the damaged one held."""
        self._append(self._heads().get("", 0), _Entry(aliases={}, dropping=[]))

    def given_up(self) -> list[int]:
        """The versions that still need their tombstones."""
        return self._state()[1].dropping

    def _state(self) -> tuple[int, _Entry, list[int]]:
        # In this order: an entry forgets a dropped version only once its tombstone can be seen.
        number, entry = self._head()
        live = Versions(self._blobs, self._name).numbers().live
        entry.dropping = [version for version in entry.dropping if version in live]
        return number, entry, live

    def _heads(self) -> dict[str, int]:
        heads: dict[str, int] = {}
        for blob in self._blobs.blobs(self._prefix):
            alias, _, file = blob.key.removeprefix(self._prefix).rpartition("/")
            if (number := file.removesuffix(".json")).isdecimal():
                heads[alias] = max(heads.get(alias, 0), int(number))
        return heads

    def _head(self) -> tuple[int, _Entry]:
        if "" in (heads := self._heads()):
            return heads[""], self._read(f"{heads['']:08}.json", _Entry)
        singles = {
            a: self._read(f"{a}/{n:08}.json", _SingleAlias).version for a, n in heads.items()
        }
        return 0, _Entry(aliases={alias: at for alias, at in singles.items() if at}, dropping=[])

    def _read(self, file: str, kind: type[Record]) -> Record:
        try:
            return kind.model_validate_json(self._blobs.get(self._prefix + file) or b"")
        except (ValidationError, DamagedError):
            raise DamagedError(
                f"{self._prefix}{file} in {self._blobs.location} is damaged. Restore it, or delete "
                "it to get the aliases as they were before their last change."
            ) from None

    def _append(self, head: int, entry: _Entry) -> bool:
        key = f"{self._prefix}{head + 1:08}.json"
        return self._blobs.create(key, entry.model_dump_json().encode())
