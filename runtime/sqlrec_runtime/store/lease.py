"""A lease tells the sweeper (sweeper.py) that a writer's files are in use.

No manifest lists the files of a save until it commits, so they would otherwise look like garbage. A
lease is made of these files under the model's name:

uploads/<id>           the lease itself; written once, so that losing it is final
uploads/<id>.alive     rewritten while the writer lives; it stays until the leftovers are gone
uploads/<id>.<version> a pin: the keys of an earlier version, whose files the writer reuses
uploads/<id>.stop      tells a writer that rewrites versions to commit nothing more
"""

import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from sqlrec_runtime.errors import Error
from sqlrec_runtime.store.blobs import Blobs

RENEW_SECONDS = 600.0
REWRITER = "rewrite-"  # Begins the id of a writer that rewrites versions


@contextmanager
def renewing(renew: Callable[[], None]) -> Iterator[None]:
    """Calls `renew` every RENEW_SECONDS until the block ends. A call that fails is skipped."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(Error):
                renew()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


class Lease:
    def __init__(self, blobs: Blobs, name: str, prefix: str = "") -> None:
        self.id = prefix + uuid.uuid4().hex
        self.pinned: set[int] = set()  # The earlier versions whose files this writer reuses
        self._blobs = blobs
        self._key = f"{name}/uploads/{self.id}"

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Takes the lease, and renews it until the block ends. The caller must release it."""
        # Create-only, so that a store that cannot do that is refused before any work is done.
        self._blobs.create(self._key, b"")
        self.renew()
        with renewing(self.renew):
            yield

    def renew(self) -> None:
        self._blobs.put(f"{self._key}.alive", b"")

    def pin(self, version: int, keys: Iterable[str]) -> None:
        """Keeps these files of an earlier version from being swept while the lease is held."""
        self._blobs.put(f"{self._key}.{version}", json.dumps(sorted(keys)).encode())
        self.pinned.add(version)

    def is_held(self) -> bool:
        return self._blobs.get(self._key) is not None

    def is_stopped(self) -> bool:
        """Whether another process has told this writer to stop, or has ended its lease."""
        # In this order, since the .stop file is deleted after the lease.
        return self._blobs.get(f"{self._key}.stop") is not None or not self.is_held()

    def release(self) -> None:
        self._blobs.delete(self._key)
        for version in self.pinned:
            self._blobs.delete(f"{self._key}.{version}")

    def mark_cleared(self) -> None:
        """Deletes the .alive file. Its absence tells sweepers that this writer left nothing to clear."""
        self._blobs.delete(f"{self._key}.alive")
