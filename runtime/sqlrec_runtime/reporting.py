"""Where the runtime's events go: to the worker's pipe, or in a program run alone to stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlrec_runtime.spec.events import Finished, Listener, Notice, Progress, Started, Update

_PROGRESS_SECONDS = 0.1
_listener: Listener | None = None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    global _listener
    previous = _listener
    _listener = listener
    try:
        yield
    finally:
        _listener = previous


@contextmanager
def filtering(shown: Callable[[Update], Update | None]) -> Iterator[None]:
    """Within the block, only what `shown` makes of an event goes on."""
    outer = _print if _listener is None else _listener

    def listener(event: Update) -> None:
        if (changed := shown(event)) is not None:
            outer(changed)

    with listening(listener):
        yield


def has_listener() -> bool:
    return _listener is not None


def emit(event: Update) -> None:
    (_print if _listener is None else _listener)(event)


def tell_budget(seconds: float) -> None:
    """For a training that takes a default time, which the user may not expect."""
    emit(Notice(f"This may take up to {seconds:,.0f} s. train.seconds sets another limit."))


def _print(event: Update) -> None:
    if isinstance(event, Notice):
        print(("Warning: " if event.warning else "") + event.text, file=sys.stderr)
    elif isinstance(event, Started):
        print(f"{event.phase}…", file=sys.stderr)
    elif isinstance(event, Finished):
        for row in event.result.get("results", [event.result]):
            print(", ".join(f"{name}: {value}" for name, value in row.items()))


class Meter:
    """Reports a phase's progress, a few times a second and at its end.

    If `repeats`, `total` is one epoch of an unknown number.
    """

    def __init__(self, phase: str, total: int, done: int = 0, repeats: bool = False) -> None:
        emit(Started(phase))
        self._phase = phase
        self._total = total
        self._repeats = repeats
        self._done = self._done_at_start = done
        self._started = time.monotonic()
        self._reported = 0.0

    def advance(self, rows: int, loss: float | None = None, step: int | None = None) -> None:
        self._done += rows
        now = time.monotonic()
        done = self._done
        epoch = None
        if step is not None and not self._reported:  # The first step also compiles.
            self._started = now
            self._done_at_start = done
        if now - self._reported < _PROGRESS_SECONDS and done != self._total:
            return
        self._reported = now
        rate = (done - self._done_at_start) / max(now - self._started, 1e-9)
        if self._repeats:
            epoch = (done - 1) // self._total + 1
            done = (done - 1) % self._total + 1
        emit(Progress(self._phase, done, self._total, rate, loss, step, epoch))
