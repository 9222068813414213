"""Notices that a process has stalled, as it does when a peer stops answering."""

import _thread
import signal
import threading
import time
from collections.abc import Callable

# A process that uses less than this share of a core is idle. gRPC's threads never rest altogether.
_IDLE_SHARE = 0.05
_LONGEST_PAUSE_SECONDS = 5.0  # Between two pings
# No signal is ever sent. The number only names the handler that the main thread is asked to run.
_PING = signal.SIGUSR2


class Watchdog:
    """Calls `on_stall` once the main thread has sat in one call, in an idle process, for `seconds`.

    It asks the main thread to run a signal handler, which Python does only between two instructions.
    It must not look at that thread's frames instead: `sys._current_frames` can deadlock the
    interpreter if a garbage collection starts inside it.
    """

    def __init__(self, seconds: float, on_stall: Callable[[], object]) -> None:
        self._seconds = seconds
        self._on_stall = on_stall
        self._stopped = threading.Event()
        self._has_answered = False

    def start(self) -> None:
        """Call it from the main thread."""
        signal.signal(_PING, self._answer)
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _answer(self, *_: object) -> None:
        self._has_answered = True

    def _watch(self) -> None:
        pause = min(self._seconds / 10, _LONGEST_PAUSE_SECONDS)
        active_at = time.monotonic()
        while True:
            self._has_answered = False
            cpu_before = time.process_time()
            _thread.interrupt_main(_PING)
            if self._stopped.wait(pause):
                return
            is_computing = time.process_time() - cpu_before > _IDLE_SHARE * pause
            if self._has_answered or is_computing:
                active_at = time.monotonic()
            elif time.monotonic() - active_at > self._seconds:
                self._on_stall()
                return
