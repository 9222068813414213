"""Tells the log and the metrics when the live store fails, and keeps requests from a store that hangs."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sqlrec_runtime.live.database import LiveStoreError
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_SLOW_SECONDS = 0.5
_PROBE_PAUSE_SECONDS = 0.2
OPERATIONS = {
    "reading": "Lists come from the stored history alone.",
    "events": "Events are refused.",
    "lists": "The log of lists waits in memory.",
}


class LiveOutcome(NamedTuple):
    """It is reported at the start, for each failure, and for the first success after one."""

    operation: str
    worked: bool


class EventsAccepted(NamedTuple):
    events: int


class ListsDropped(NamedTuple):
    lists: int


LiveFact = LiveOutcome | EventsAccepted | ListsDropped
Report = Callable[[LiveFact], None]


class Health:
    """Of one operation. After a quick failure each request tries again, since that costs little.

    After a slow one, all fail at once until `probe` has worked in the background.
    """

    def __init__(self, operation: str, probe: Callable[[], object], report: Report) -> None:
        self._operation = operation
        self._probe = probe
        self._report = report
        self._fault: str | None = None
        self._probing = threading.Lock()
        report(LiveOutcome(operation, worked=True))

    @contextmanager
    def watching(self) -> Iterator[None]:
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
        self._report(LiveOutcome(self._operation, worked=False))
        is_news = self._fault is None
        self._fault = str(error)
        if was_slow and self._probing.acquire(blocking=False):
            threading.Thread(target=self._probe_until_it_works, daemon=True).start()
        if is_news:
            with suppress(OSError):  # The log may lie on the same full disk.
                emit(Notice(f"{error} {OPERATIONS[self._operation]}", warning=True))

    def _probe_until_it_works(self) -> None:
        while True:
            with suppress(LiveStoreError):
                self._probe()
                self._probing.release()
                return
            time.sleep(_PROBE_PAUSE_SECONDS)
