"""Points in time as the live store of events keeps them: microseconds since 1970, in UTC."""

import threading
import time
from datetime import UTC, datetime, timedelta

from sqlrec_runtime.spec.values.durations import DAY_SECONDS, UNIX_SECONDS, UNIX_UNITS

SECOND = 1_000_000  # In microseconds, as is DAY
DAY = DAY_SECONDS * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ADVICE = "give a time such as 2026-03-14T20:00:00Z, or a Unix time"


def wall_clock() -> int:
    """The current time, in microseconds since 1970."""
    return time.time_ns() // 1000


def microseconds_of(moment: str | float) -> int:
    """Converts ISO 8601 text or a Unix time to microseconds since 1970.

    Text without a zone is in UTC. The unit of a Unix time, from seconds to nanoseconds, is inferred
    from its size. Anything else raises a ValueError.
    """
    if isinstance(moment, str):
        return _of_text(moment.strip().removesuffix(" UTC"))
    earliest, latest = UNIX_SECONDS
    for per_second in UNIX_UNITS:
        if earliest * per_second <= moment <= latest * per_second:
            if isinstance(moment, int):
                return moment * SECOND // per_second
            return round(moment * (SECOND / per_second))
    raise ValueError(_ADVICE)


def _of_text(text: str) -> int:
    if text.isascii() and text.isdecimal() and len(text) < 20:
        return microseconds_of(int(text))
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(_ADVICE) from None
    return (moment - _EPOCH) // timedelta(microseconds=1)


class ArrivalClock:
    """Gives each event a later time than the one before, even if the wall clock steps back."""

    def __init__(self) -> None:
        self._next = 0
        self._lock = threading.Lock()

    def times_for(self, count: int) -> range:
        """Reserves `count` consecutive times, in microseconds, from now on."""
        with self._lock:
            first = max(wall_clock(), self._next)
            self._next = first + count
        return range(first, first + count)
