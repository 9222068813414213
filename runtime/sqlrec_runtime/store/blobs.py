"""What a model store needs of the place that holds its bytes."""

from typing import NamedTuple, Protocol

from sqlrec_runtime.errors import Error


class FullError(Error):
    """The store has no room for a write."""


class UnavailableError(Error):
    """The store does not answer, or is too busy. That may pass."""


class Blob(NamedTuple):
    key: str
    modified: float
    size: int = 0


class Blobs(Protocol):
    """Keys are paths with slashes. A write appears whole or not at all."""

    @property
    def location(self) -> str:
        """The full address, as messages and generated programs give it. It holds no secret."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes | memoryview) -> None: ...

    def create(self, key: str, data: bytes) -> bool:
        """Write only if the key is new. Of racing writers, exactly one gets True."""

    def delete(self, key: str) -> None: ...

    def blobs(self, prefix: str) -> list[Blob]:
        """Everything under a prefix that ends in a slash."""

    def folders(self) -> list[str]:
        """The first parts of all keys."""

    def discard_unfinished(self, prefix: str) -> None:
        """Remove what interrupted writes left under a prefix. Writes in progress there may fail."""
