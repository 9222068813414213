"""The interface between the model store and the storage that holds its bytes.

A blob is a file or an object, named by a key. folder.py implements the interface for a local
folder, and remote.py for S3 and OSS.
"""

from typing import NamedTuple, Protocol

from sqlrec_runtime.errors import Error


class FullError(Error):
    """The store has no room for a write."""


class UnavailableError(Error):
    """The store does not answer, or is too busy. A later attempt may succeed."""


class Blob(NamedTuple):
    """One entry of a listing."""

    key: str
    modified: float  # Seconds since 1970, by the store's clock
    size: int = 0  # Bytes


class Blobs(Protocol):
    """Bytes stored by key. Keys are paths with slashes. A write appears whole or not at all."""

    @property
    def location(self) -> str:
        """The full address, as messages and generated programs give it. It holds no secret."""

    def get(self, key: str) -> bytes | None:
        """Returns the bytes, or None if the key does not exist."""

    def put(self, key: str, data: bytes | memoryview) -> None:
        """Writes the blob, in place of any that has this key."""

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is new. Of racing writers, exactly one gets True."""

    def delete(self, key: str) -> None:
        """Removes the blob. A key that does not exist is no error."""

    def blobs(self, prefix: str) -> list[Blob]:
        """Lists all blobs under a prefix that ends in a slash, sorted by key."""

    def folders(self) -> list[str]:
        """Lists the top-level folders, which are the first segments of the keys."""

    def discard_unfinished(self, prefix: str) -> None:
        """Removes what interrupted writes left under a prefix.

        Writes in progress there may fail.
        """
