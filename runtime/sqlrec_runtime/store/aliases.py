"""An alias is a numbered log of create-only entries, so moving one is a compare-and-swap."""

import json

from sqlrec_runtime.store.blobs import Blobs
from sqlrec_runtime.store.manifest import DamagedError


class Aliases:
    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs = blobs
        self._prefix = f"{name}/aliases/"

    def current(self) -> dict[str, int]:
        """Each alias that is set, with its version."""
        targets = {alias: self._read(alias, entry) for alias, entry in self._heads().items()}
        return {alias: version for alias, version in targets.items() if version is not None}

    def point(self, alias: str, version: int | None) -> None:
        """Move an alias, or with None remove it."""
        entry = json.dumps({"version": version}).encode()
        while not self._blobs.create(self._key(alias, self._heads().get(alias, 0) + 1), entry):
            pass

    def _heads(self) -> dict[str, int]:
        heads: dict[str, int] = {}
        for blob in self._blobs.blobs(self._prefix):
            alias, _, file = blob.key.removeprefix(self._prefix).partition("/")
            if (number := file.removesuffix(".json")).isdecimal():
                heads[alias] = max(heads.get(alias, 0), int(number))
        return heads

    def _read(self, alias: str, entry: int) -> int | None:
        key = self._key(alias, entry)
        try:
            return json.loads(self._blobs.get(key) or b"")["version"]
        except (ValueError, KeyError, TypeError):
            raise DamagedError(
                f"{key} in {self._blobs.location} is damaged. Set the alias {alias} again."
            ) from None

    def _key(self, alias: str, entry: int) -> str:
        return f"{self._prefix}{alias}/{entry:08}.json"
