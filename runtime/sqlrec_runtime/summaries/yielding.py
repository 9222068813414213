"""Keeps the summarizer out of the way of the server's replies."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

_LOW_PRIORITY = 5
_LOWEST_PRIORITY = 19
_REST_FACTOR = 15  # While the server replies without a pause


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
        self._start_again()

    def take(self) -> None:
        """Rests for the work since the last call, in step with how busy the server was meanwhile."""
        replying = self._replying_seconds() - self._replying_at_start
        busy_share = min(1.0, replying / (time.perf_counter() - self._started))
        time.sleep(_REST_FACTOR * busy_share * (time.process_time() - self._work_at_start))
        self._start_again()

    def _start_again(self) -> None:
        self._started = time.perf_counter()
        self._replying_at_start = self._replying_seconds()
        self._work_at_start = time.process_time()
