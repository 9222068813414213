"""Keeps the summarizer from slowing the server's replies, by a low priority and by rests.

The summarizer is the background process that computes the console's figures.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

_LOW_PRIORITY = 5  # Both are values of nice, where a higher one means a lower priority.
_LOWEST_PRIORITY = 19
_REST_FACTOR = 15  # Seconds of rest for each second of work, while the server is fully busy
# The longest single sleep, so that a long rest ends soon after the server has become idle
_LONGEST_SLEEP_SECONDS = 0.5
_SHORTEST_SLEEP_SECONDS = 0.001  # A shorter sleep is skipped.


def lower_priority(to_the_lowest: bool) -> None:
    """Lowers this process's CPU priority. It never raises it again."""
    niceness = _LOWEST_PRIORITY if to_the_lowest else _LOW_PRIORITY
    os.nice(max(0, niceness - os.nice(0)))
    if to_the_lowest and hasattr(os, "SCHED_IDLE"):
        # At any nice value, Linux would let this process end its time slice while a request waits.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class Throttle:
    """Makes this process sleep between steps of work, the longer the busier the server is.

    Even at the lowest priority, work slows the other cores and uses up a container's CPU time.
    """

    def __init__(self, replying_seconds: Callable[[], float]) -> None:
        """`replying_seconds` returns the total duration of all the server's replies so far."""
        self._replying_seconds = replying_seconds
        self._last_total = replying_seconds()
        self._last_asked_at = time.perf_counter()
        self._cpu_at_last_rest = time.process_time()

    def rest(self) -> None:
        """Sleeps in proportion to the work since the last call, and to how busy the server is."""
        longest = _REST_FACTOR * (time.process_time() - self._cpu_at_last_rest)
        rested = 0.0
        while True:
            seconds = min(longest * self._busy_share() - rested, _LONGEST_SLEEP_SECONDS)
            if seconds <= _SHORTEST_SLEEP_SECONDS:
                break
            time.sleep(seconds)
            rested += seconds
        self._cpu_at_last_rest = time.process_time()

    def _busy_share(self) -> float:
        """Returns the share of the time since the last call that the server spent on replies."""
        replying = self._replying_seconds()
        now = time.perf_counter()
        share = (replying - self._last_total) / (now - self._last_asked_at)
        self._last_total = replying
        self._last_asked_at = now
        return min(1.0, share)
