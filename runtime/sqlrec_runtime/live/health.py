"""Reports failures of the live store, and keeps requests from waiting for a store that hangs.

The live store is the database of users' events and logged lists. Its three operations are watched
apart: reading for a list, writing events, and writing the log of lists. A fact is a small record
that a server turns into metrics.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlrec_runtime.live.database import LiveStoreError
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_SLOW_SECONDS = 0.5  # A failure that took longer than this opens the breaker.
_PROBE_PAUSE_SECONDS = 0.2
# For each operation, what a user notices while it fails
OPERATIONS = {
    "reading": "Lists come from the stored history alone.",
    "events": "Events are refused.",
    "lists": "The log of lists waits in memory.",
}


class LiveOutcome(NamedTuple):
    """Whether an operation works. It is reported at the start, on each failure, and on recovery."""

    operation: str
    worked: bool


class EventsAccepted(NamedTuple):
    events: int


class ListsDropped(NamedTuple):
    """Lists were not logged, because too many already waited in memory."""

    lists: int


LiveFact = LiveOutcome | EventsAccepted | ListsDropped
Report = Callable[[LiveFact], None]


class Health:
    """A circuit breaker for one operation on the live store.

    After a quick failure each request tries again, since that costs little. After a slow one, all
    requests fail at once until `probe`, which a background thread keeps calling, has worked.
    """

    def __init__(self, operation: str, probe: Callable[[], object], report: Report) -> None:
        self._operation = operation
        self._probe = probe
        self._report = report
        self._fault: str | None = None  # The last error's message, or None while the store works
        self._probing = threading.Lock()  # Held while the breaker is open
        report(LiveOutcome(operation, worked=True))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Wraps one use of the store, and records its outcome. Raises at once while the store hangs."""
        started = time.monotonic()
        try:
            if self._probing.locked():
                raise LiveStoreError(self._fault or "The live store does not answer.")
            yield
        except LiveStoreError as error:
            self.note_failure(error, was_slow=time.monotonic() - started > _SLOW_SECONDS)
            raise
        if self._fault is not None:
            self._fault = None
            self._report(LiveOutcome(self._operation, worked=True))
            emit(Notice(f"The live store works again, for {self._operation}."))

    def note_failure(self, error: LiveStoreError, was_slow: bool) -> None:
        """Reports a failure, and opens the breaker if it was slow. A run of them is logged once."""
        self._report(LiveOutcome(self._operation, worked=False))
        is_first_failure = self._fault is None
        self._fault = str(error)
        if was_slow and self._probing.acquire(blocking=False):
            threading.Thread(target=self._probe_until_it_works, daemon=True).start()
        if is_first_failure:
            with suppress(OSError):  # The log may lie on the same full disk.
                emit(Notice(f"{error} {OPERATIONS[self._operation]}", warning=True))

    def _probe_until_it_works(self) -> None:
        while True:
            with suppress(LiveStoreError):
                self._probe()
                self._probing.release()
                return
            time.sleep(_PROBE_PAUSE_SECONDS)
