"""An fsspec file system through which Arrow and DuckDB read Parquet files in a bucket.

The files are the parts of a query's stored result (its *stage*). They are read by byte ranges, with
the same client and credentials as the model store.
"""

from datetime import UTC, datetime
from functools import lru_cache
from urllib.parse import quote, unquote

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from sqlrec_runtime.store.locations import open_blobs, store_variables
from sqlrec_runtime.store.remote import RemoteBlobs

_READ_AHEAD_BYTES = 2**18


class BucketFiles(AbstractFileSystem):
    """A read-only file system for the addresses that `address_of` makes."""

    protocol = "sqlrec-stage"

    def info(self, path: str, **_: object) -> dict[str, object]:
        path = self._strip_protocol(path)
        return {"name": path, "size": int(path.partition("/")[0]), "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # A part is written once.

    def _open(self, path: str, *_: object, **__: object) -> AbstractBufferedFile:
        return _File(self, path, block_size=_READ_AHEAD_BYTES)


class _File(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        folder, _, name = unquote(self.path.partition("/")[2]).rpartition("/")
        end = min(end, self.size)
        return _folder(folder).get_range(name, start, end) if start < end else b""


def address_of(url: str, size: int) -> str:
    """A file's address in BucketFiles. It includes the size, so that opening it takes no request."""
    return f"{BucketFiles.protocol}://{size}/{quote(url, safe='')}"


def sizes_in(folder: str) -> dict[str, int]:
    """The size in bytes of each file in a bucket's folder, by URL."""
    return {f"{folder}/{blob.key}": blob.size for blob in _folder(folder).blobs("")}


def _folder(url: str) -> RemoteBlobs:
    return _cached_client(url, frozenset(store_variables().items()))


@lru_cache(maxsize=4)
def _cached_client(url: str, credentials: object) -> RemoteBlobs:
    """`credentials` are only part of the cache's key, so that changed ones get a new client."""
    blobs = open_blobs(url, "the stage")
    assert isinstance(blobs, RemoteBlobs)
    return blobs
