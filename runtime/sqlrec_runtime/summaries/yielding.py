"""Keeps the summarizer out of the way of the server's replies."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

_LOW_PRIORITY = 5
_LOWEST_PRIORITY = 19
_REST_FACTOR = 15  # While the server replies without a pause
_LOOK_SECONDS = 0.5  # A long rest ends soon after the server has become idle.
_LEAST_SECONDS = 0.001


def lower_priority(to_the_lowest: bool) -> None:
    os.nice(max(0, (_LOWEST_PRIORITY if to_the_lowest else _LOW_PRIORITY) - os.nice(0)))
    if to_the_lowest and hasattr(os, "SCHED_IDLE"):
        # However nice it is, Linux would otherwise let it finish its turn while a list waits.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class Rests:
    """Even at the lowest priority, work slows the other cores and uses up a container's CPU time."""

    def __init__(self, replying_seconds: Callable[[], float]) -> None:
        """`replying_seconds` gives the sum of the times of all the server's replies."""
        self._replying_seconds = replying_seconds
        self._replying = replying_seconds()
        self._asked = time.perf_counter()
        self._work_done = time.process_time()

    def take(self) -> None:
        """Rests for the work since the last call, in step with how busy the server is meanwhile."""
        longest = _REST_FACTOR * (time.process_time() - self._work_done)
        rested = 0.0
        while (rest := min(longest * self._busy_share() - rested, _LOOK_SECONDS)) > _LEAST_SECONDS:
            time.sleep(rest)
            rested += rest
        self._work_done = time.process_time()

    def _busy_share(self) -> float:
        """Since the last call."""
        replying = self._replying_seconds()
        now = time.perf_counter()
        share = (replying - self._replying) / (now - self._asked)
        self._replying = replying
        self._asked = now
        return min(1.0, share)
