"""The `Blobs` of a model store in an object store, such as S3 or OSS.

This adds what is the same for every service to the single requests of a `Bucket`: retries,
checksums, multipart uploads, paged listings and error messages.

A *key* names an object, and is not to be confused with the *access keys* that sign a request. A
*create-only* write succeeds only if its key is new.
"""

import hashlib
import random
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blob, UnavailableError
from sqlrec_runtime.store.bucket import CORRUPTED, ELSEWHERE, UNREACHABLE, Bucket, Fault, Page
from sqlrec_runtime.store.manifest import DamagedError

T = TypeVar("T")

PART_BYTES = 16 * 2**20  # A larger object is uploaded in parts of at least this size.
PAUSES = (0.2, 0.4, 0.8, 1.6, 3.2, 6.4)  # The most seconds before each further attempt
_MAX_PARTS = 10_000  # The most parts that S3 and OSS allow in one upload
_THREADS = 4  # How many parts are sent at a time
_PROBE = ".create-only"  # The key on which create-only writes are tried out
# The error codes for access keys that are wrong or have expired
_BAD_KEYS = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidSecurityToken",
    "InvalidToken",
    "SecurityTokenExpired",
    "SignatureDoesNotMatch",
}
_patience = 0.0  # For how many seconds a request is retried during an outage; see `retry_timeout`


@contextmanager
def retry_timeout(seconds: float) -> Iterator[None]:
    """Within the block, every request of this process is retried this long during an outage."""
    global _patience
    before = _patience
    _patience = seconds
    try:
        yield
    finally:
        _patience = before


class RemoteBlobs:
    """The blobs under `prefix` in a bucket. Error messages call them `title` and `location`."""

    def __init__(self, bucket: Bucket, prefix: str, location: str, title: str) -> None:
        self._bucket = bucket
        self._prefix = prefix
        self._title = title
        self._refuses_overwrites = False
        self.location = location

    def get(self, key: str) -> bytes | None:
        def checked() -> bytes:
            data, tags = self._bucket.get(self._prefix + key)
            # A tool that copied the object may have left its tags behind.
            if "sha256" in tags and tags["sha256"] != hashlib.sha256(data).hexdigest():
                raise Fault(CORRUPTED)
            return data

        with self._explained("read"), _ignoring("NoSuchKey"):
            try:
                return _retried(checked)
            except Fault as fault:
                if fault.code != CORRUPTED:
                    raise
                raise DamagedError(
                    f"{key} in {self.location} is damaged: it does not match its checksum. "
                    "Restore it from a backup."
                ) from None
        return None

    def get_range(self, key: str, start: int, end: int) -> bytes:
        """Returns a part of a file that is too large to fetch whole. Only its length is checked."""

        def checked_range() -> bytes:
            data = self._bucket.get_range(self._prefix + key, start, end)
            if len(data) != end - start:
                raise Fault(CORRUPTED)
            return data

        with self._explained("read"):
            return _retried(checked_range)

    def put(self, key: str, data: bytes | memoryview) -> None:
        key = self._prefix + key
        tags = _tags(data)
        with self._explained("write to"):
            if memoryview(data).nbytes > PART_BYTES:
                self._put_in_parts(key, memoryview(data).cast("B"), tags)
            else:
                _retried(partial(self._bucket.put, only_new=False), key, bytes(data), tags)

    def create(self, key: str, data: bytes) -> bool:
        key = self._prefix + key
        tags = _tags(data)
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            return self._bucket.put(key, data, tags, only_new=True)

        with self._explained("write to"):
            self._require_create_only()
            # An attempt whose reply was lost may itself be what took the key.
            return _retried(attempt) or (attempts > 1 and self._was_written_with(key, tags))

    def delete(self, key: str) -> None:
        with self._explained("delete from"), _ignoring("NoSuchKey"):
            _retried(self._bucket.delete, self._prefix + key)

    def blobs(self, prefix: str) -> list[Blob]:
        listed = (blob for page in self._pages(prefix, "") for blob in page.blobs)
        # Consoles make an empty object for each folder.
        return sorted(
            blob._replace(key=blob.key.removeprefix(self._prefix))
            for blob in listed
            if not blob.key.endswith("/") and blob.key != self._prefix + _PROBE
        )

    def folders(self) -> list[str]:
        listed = (folder for page in self._pages("", "/") for folder in page.folders)
        return sorted({folder.removeprefix(self._prefix).removesuffix("/") for folder in listed})

    def discard_unfinished(self, prefix: str) -> None:
        with self._explained("delete from"):
            for key, upload in _retried(self._bucket.unfinished, self._prefix + prefix):
                with _ignoring("NoSuchUpload"):
                    _retried(self._bucket.abort, key, upload)

    def _pages(self, prefix: str, delimiter: str) -> Iterator[Page]:
        token: str | None = ""
        while token is not None:
            with self._explained("list"):
                page = _retried(self._bucket.page, self._prefix + prefix, delimiter, token)
            yield page
            token = page.next

    def _put_in_parts(self, key: str, data: memoryview, tags: dict[str, str]) -> None:
        size = max(PART_BYTES, -(-len(data) // _MAX_PARTS))  # The division rounds up.
        upload = _retried(self._bucket.begin, key, tags)

        def send(start: int) -> object:
            part = bytes(data[start : start + size])
            return _retried(self._bucket.put_part, key, upload, start // size + 1, part)

        try:
            with ThreadPoolExecutor(_THREADS) as pool:
                parts = list(pool.map(send, range(0, len(data), size)))
            try:
                _retried(self._bucket.complete, key, upload, parts)
            except Fault as fault:  # An attempt whose reply was lost has used up the id.
                if fault.code != "NoSuchUpload" or not self._was_written_with(key, tags):
                    raise
        except BaseException:
            with suppress(Fault):
                self._bucket.abort(key, upload)
            raise

    def _was_written_with(self, key: str, tags: dict[str, str]) -> bool:
        """Whether the object came from the write that had these tags.

        The write's random id decides, since another writer may send the same bytes.
        """
        with _ignoring("NoSuchKey"):
            return _retried(self._bucket.tags, key).get("write") == tags["write"]
        return False

    def _require_create_only(self) -> None:
        """Raises if the server lets a create-only write overwrite an object.

        Trying it out needs no further permission, and works on every compatible server.
        """
        if self._refuses_overwrites:
            return
        create_probe = partial(self._bucket.put, self._prefix + _PROBE, b"", {}, only_new=True)
        # The probe exists after the first write, so the second must be refused.
        if all(_retried(create_probe) for _ in range(2)):
            raise Error(
                f"Cannot write to {self._title} {self.location}: it lets a create-only write "
                f"overwrite, so two writers could lose each other's work. "
                f"{self._bucket.advice.overwrites}"
            )
        self._refuses_overwrites = True

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """Turns a `Fault` into an `Error` that names the action, the cause and the fix."""
        try:
            yield
        except Fault as fault:
            error_class = UnavailableError if _is_outage(fault) else Error
            raise error_class(
                f"Cannot {action} {self._title} {self.location}: {self._cause(fault)}"
            ) from None

    def _cause(self, fault: Fault) -> str:
        advice = self._bucket.advice
        tries = f"{len(PAUSES) + 1} attempts"
        if _patience and _is_outage(fault):
            tries = f"{_patience:g} s"
        if fault.code == UNREACHABLE:
            return f"no answer in {tries}. Check the network, and {advice.endpoint}."
        if fault.code == CORRUPTED:
            return f"the data did not match its checksum in {tries}. Check the network."
        if fault.code == "NoSuchBucket":
            return f"the bucket does not exist. Create it, or check its name and {advice.endpoint}."
        if fault.code == ELSEWHERE:
            return f"the bucket is in another region. Check {advice.endpoint}."
        if fault.code == "PublicEndpointForbidden":
            return (
                "this account may not use OSS's public endpoint. Bind a custom domain to the "
                "bucket, put it in OSS_ENDPOINT and set OSS_CNAME=true, or use the internal endpoint."
            )
        if fault.code in _BAD_KEYS:
            return f"the keys are wrong or have expired ({fault.code}). Check {advice.keys}."
        if fault.code == "RequestTimeTooSkewed":
            return "this machine's clock is too far from the server's. Set the clock."
        if fault.status in (401, 403):
            return (
                f"permission denied ({fault.code}). Let the keys list, read, write and delete "
                f"under that prefix, or check {advice.keys}."
            )
        answer = f"the server answered {fault.status} {fault.code}".strip()
        if fault.is_transient:
            return f"{answer}, after {tries}. Try again later."
        return f"{answer}. Check {advice.endpoint}."


def _tags(data: bytes | memoryview) -> dict[str, str]:
    """Returns the tags of one write: the data's checksum, and a random id."""
    return {"sha256": hashlib.sha256(data).hexdigest(), "write": uuid.uuid4().hex}


def _is_outage(fault: Fault) -> bool:
    return fault.is_transient and fault.code != CORRUPTED


def _retried(request: Callable[..., T], *arguments: object) -> T:
    """Calls `request`, and retries transient faults: once for each pause, or until the timeout."""
    deadline = time.monotonic() + _patience
    pauses = list(PAUSES)
    while True:
        try:
            return request(*arguments)
        except Fault as fault:
            waits_on = _is_outage(fault) and time.monotonic() < deadline
            if not fault.is_transient or not (pauses or waits_on):
                raise
        pause = pauses.pop(0) if pauses else PAUSES[-1]
        # The system's source, so that a retry does not shift a seeded run's random numbers.
        time.sleep(random.SystemRandom().uniform(pause / 2, pause))


@contextmanager
def _ignoring(code: str) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        if fault.code != code:
            raise
