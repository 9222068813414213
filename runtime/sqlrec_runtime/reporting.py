"""Sends the runtime's progress updates to the current listener, or prints them if there is none.

The worker process, which runs generated programs for a session, sets a listener that writes to its
pipe. A generated program that is run by hand has none.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlrec_runtime.spec.events import Finished, Listener, Notice, Progress, Started, Update

_PROGRESS_SECONDS = 0.1  # The least time between two of a Meter's updates, but for its last
_listener: Listener | None = None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block, `emit` sends updates to `listener`."""
    global _listener
    previous = _listener
    _listener = listener
    try:
        yield
    finally:
        _listener = previous


@contextmanager
def filtering(transform: Callable[[Update], Update | None]) -> Iterator[None]:
    """Within the block, each update is replaced by `transform(update)`, or dropped if that is None."""
    outer = _print if _listener is None else _listener

    def listener(update: Update) -> None:
        if (changed := transform(update)) is not None:
            outer(changed)

    with listening(listener):
        yield


def has_listener() -> bool:
    return _listener is not None


def emit(update: Update) -> None:
    (_print if _listener is None else _listener)(update)


def tell_budget(seconds: float) -> None:
    """Announces a training's default time limit, which the user may not expect."""
    emit(Notice(f"This may take up to {seconds:,.0f} s. train.seconds sets another limit."))


def _print(update: Update) -> None:
    if isinstance(update, Notice):
        print(("Warning: " if update.warning else "") + update.text, file=sys.stderr)
    elif isinstance(update, Started):
        print(f"{update.phase}…", file=sys.stderr)
    elif isinstance(update, Finished):
        for row in update.result.get("results", [update.result]):
            print(", ".join(f"{name}: {value}" for name, value in row.items()))


class Meter:
    """Reports a phase's progress in rows, a few times a second and at its end.

    If `repeats`, then `total` is the rows of one epoch, and the number of epochs is not known.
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
        # The first training step also compiles the model, so the rate is measured from its end.
        if step is not None and not self._reported:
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
