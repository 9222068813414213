"""What `RemoteBlobs` needs of an object store's SDK. Each method is one attempt."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from sqlrec_runtime.store.blobs import Blob

CONNECT_SECONDS = 10
READ_SECONDS = 60
UNREACHABLE = "Unreachable"
CORRUPTED = "Corrupted"
ELSEWHERE = "PermanentRedirect"
# Besides 5xx. A conflict is two create-only puts in flight, of which either may yet fail.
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
    """A failed request. It leaves out the server's words, which may quote a key."""

    def __init__(self, code: str, status: int = 0) -> None:
        super().__init__(code, status)
        self.code = code
        self.status = status

    @property
    def is_transient(self) -> bool:
        busy = self.status in (408, 429) or (self.status >= 500 and self.status != 501)
        return busy or self.code in _TRANSIENT


class Page(NamedTuple):
    blobs: list[Blob]
    folders: list[str]
    next: str | None


class Advice(NamedTuple):
    """What to check, in the service's own terms."""

    keys: str
    endpoint: str
    overwrites: str


class Bucket(Protocol):
    """Keys are whole, from the bucket's root. Failures are `Fault`s."""

    advice: Advice

    def get(self, key: str) -> tuple[bytes, Mapping[str, str]]:
        """The bytes and their tags."""

    def get_range(self, key: str, start: int, end: int) -> bytes:
        """The bytes from `start` up to `end`, both of which lie within the object."""

    def tags(self, key: str) -> Mapping[str, str]: ...

    def put(self, key: str, data: bytes, tags: Mapping[str, str], only_new: bool) -> bool:
        """False if `only_new` and the key is taken."""

    def delete(self, key: str) -> None: ...

    def page(self, prefix: str, delimiter: str, token: str) -> Page: ...

    def begin(self, key: str, tags: Mapping[str, str]) -> str:
        """Start a multipart upload, and return its id."""

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> object:
        """Returns the receipt that `complete` needs."""

    def complete(self, key: str, upload: str, parts: list[object]) -> None: ...

    def abort(self, key: str, upload: str) -> None: ...

    def unfinished(self, prefix: str) -> list[tuple[str, str]]:
        """The key and id of each multipart upload in progress."""
