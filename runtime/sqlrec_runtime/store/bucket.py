"""The interface that `RemoteBlobs` (remote.py) needs of an object store's SDK.

s3.py and oss.py implement it. Each method makes one attempt, and `RemoteBlobs` does the retrying.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from sqlrec_runtime.store.blobs import Blob

CONNECT_SECONDS = 10  # The timeouts of one request: for connecting, and then for each read
READ_SECONDS = 60
# Codes of a `Fault` that mean the same for every service
UNREACHABLE = "Unreachable"
CORRUPTED = "Corrupted"
ELSEWHERE = "PermanentRedirect"  # The bucket is in another region.
# Codes that are worth a retry, whatever the HTTP status. A conflict means that two create-only puts
# are in flight, of which either may yet fail.
_TRANSIENT = {
    UNREACHABLE,
    CORRUPTED,
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "OperationAborted",
    "RequestTimeout",
}


class Fault(Exception):
    """A failed request, with its error code and HTTP status.

    The server's message is left out, because it may quote an access key.
    """

    def __init__(self, code: str, status: int = 0) -> None:
        """For a reply that cannot be parsed, `code` is a phrase to follow "the server answered 200"."""
        super().__init__(code, status)
        self.code = code
        self.status = status

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        # 408 is a timeout and 429 too many requests. 501 (not implemented) is permanent.
        busy = self.status in (408, 429) or (self.status >= 500 and self.status != 501)
        return busy or self.code in _TRANSIENT


class Page(NamedTuple):
    """One page of a listing."""

    blobs: list[Blob]
    folders: list[str]
    next: str | None  # The token of the next page, or None on the last page


class Advice(NamedTuple):
    """Phrases for error messages, which name the service's own settings."""

    keys: str  # The variables that hold the access keys
    endpoint: str  # The variables that give the server's address
    overwrites: str  # What to do if the server ignores create-only writes


class Bucket(Protocol):
    """One bucket. Keys are full paths from its root. A failed request raises `Fault`."""

    advice: Advice

    def get(self, key: str) -> tuple[bytes, Mapping[str, str]]:
        """Returns the object's bytes and its tags (user-defined metadata)."""

    def get_range(self, key: str, start: int, end: int) -> bytes:
        """Returns the bytes from `start` to just before `end`. They must all lie within the object."""

    def tags(self, key: str) -> Mapping[str, str]:
        """Returns the object's tags (user-defined metadata), without its bytes."""

    def put(self, key: str, data: bytes, tags: Mapping[str, str], only_new: bool) -> bool:
        """Writes the object. Returns False if `only_new` is set and the key exists."""

    def delete(self, key: str) -> None: ...

    def page(self, prefix: str, delimiter: str, token: str) -> Page:
        """Lists one page. `token` is empty for the first page."""

    def begin(self, key: str, tags: Mapping[str, str]) -> str:
        """Starts a multipart upload, and returns its id."""

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> object:
        """Uploads one part, and returns the receipt that `complete` needs."""

    def complete(self, key: str, upload: str, parts: list[object]) -> None:
        """Ends a multipart upload, which creates the object. `parts` are the parts' receipts."""

    def abort(self, key: str, upload: str) -> None:
        """Gives up a multipart upload, and discards its parts."""

    def unfinished(self, prefix: str) -> list[tuple[str, str]]:
        """Returns the key and id of each multipart upload in progress."""
