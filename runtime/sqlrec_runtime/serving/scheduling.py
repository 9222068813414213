"""Shares the cores among a worker's requests, so that quick ones need not wait for heavy ones.

A request has a thread, but only the first few in a lane may run. A request starts in the quick
lane, where it takes turns with the others. When it has used its share of CPU time there, it moves
to the slow lane, which finishes one request after another. A request is dropped if its client
leaves or its time runs out. All this is cooperative: it happens when the work calls
`pacing.give_way()`.

Handing a request to a thread costs about as much as a quick list, so such a list is made on the
event loop instead, with an `InlineTurn`.
"""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from sqlrec_runtime.pacing import paced_by
from sqlrec_runtime.parallel import THREADS

Output = TypeVar("Output")

# These two are CPU time, so a busy machine does not make a quick request count as heavy.
_TURN_SECONDS = 0.02  # After this, a request goes to the back of the quick lane.
_QUICK_SECONDS = 0.1  # After this much in all, it moves to the slow lane.
# The most time for a request on the event loop, which answers no other meanwhile
_INLINE_SECONDS = 0.003
_REMEMBERED_ROUTES = 1000  # `QuickRoutes` forgets all routes when it has this many.


class Dropped(Exception):
    """The request's work has ended early. It is no `Error`, so that scoring code never catches it."""


class Abandoned(Dropped):
    """The client has left."""


class OutOfTime(Dropped):
    """The request has taken --max-seconds."""


class NeedsThread(Dropped):
    """Work that began on the event loop takes long or has to wait, and must start again."""


class Lane:
    """A line of requests, in order of arrival. The first `places` of them may run."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._line: list[Turn] = []
        self._lock = threading.Lock()

    def join(self, turn: "Turn") -> None:
        with self._lock:
            self._line.append(turn)

    def may_run(self, turn: "Turn") -> bool:
        with self._lock:
            return turn in self._line[: self._places]

    def leave(self, turn: "Turn") -> None:
        """Takes a request out of the line, and wakes the one that may have moved up to run."""
        with self._lock:
            self._line.remove(turn)
            if len(self._line) >= self._places:
                self._line[self._places - 1].wake()


class Lanes:
    def __init__(self) -> None:
        self.quick = Lane(THREADS)
        self.slow = Lane(max(1, THREADS // 2))


class Turn:
    """One request's way through the lanes, which may take `seconds` in all.

    Other threads may call only `abandon` and `wake`.
    """

    def __init__(self, lanes: Lanes, seconds: float) -> None:
        self._lanes = lanes
        self._deadline = time.monotonic() + seconds
        self._lane: Lane | None = None
        self._cpu_at_entry = 0.0
        self._cpu_used = 0.0
        self._is_abandoned = False
        self._woken = threading.Event()
        self.was_slow = False  # Whether it has reached the slow lane
        self.has_waited = False  # Whether it has used `aside`

    def abandon(self) -> None:
        self._is_abandoned = True
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    def run(self, work: Callable[[], Output], is_large: bool) -> Output:
        """Runs `work` on this thread whenever its lane allows, and returns its result.

        A large body takes much memory to decode, so with `is_large` it starts in the slow lane.
        """
        try:
            self._enter(self._lanes.slow if is_large else self._lanes.quick)
            with paced_by(self._give_way):
                return work()
        finally:
            self._leave()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Leaves the lane for the block, which waits for a store.

        The wait does not count towards the request's time limit.
        """
        lane = self._lane
        assert lane is not None
        self._leave()
        self.has_waited = True
        started = time.monotonic()
        try:
            with paced_by(pacer=None):
                yield
        finally:  # A request may go on after a failure, as when an experiment's treatment fails.
            self._deadline += time.monotonic() - started
            self._enter(lane)

    def _give_way(self) -> None:
        """Raises if the request is dropped. If its turn is used up, waits for the next one."""
        self._raise_if_dropped()
        if self.was_slow:
            return
        used = time.thread_time() - self._cpu_at_entry
        if used < _TURN_SECONDS:
            return
        self._cpu_used += used
        self._leave()
        self._enter(self._lanes.quick if self._cpu_used < _QUICK_SECONDS else self._lanes.slow)

    def _enter(self, lane: Lane) -> None:
        """Joins the lane, and waits until the request may run."""
        self._lane = lane
        self.was_slow = lane is self._lanes.slow
        lane.join(self)
        self._raise_if_dropped()
        while not lane.may_run(self):
            self._woken.wait(self._deadline - time.monotonic())
            self._woken.clear()
            self._raise_if_dropped()
        self._cpu_at_entry = time.thread_time()

    def _leave(self) -> None:
        if self._lane is not None:
            self._lane.leave(self)
            self._lane = None

    def _raise_if_dropped(self) -> None:
        if self._is_abandoned:
            raise Abandoned
        if time.monotonic() > self._deadline:
            raise OutOfTime


class InlineTurn:
    """Stands in for a `Turn` on the event loop. Raises NeedsThread if the work is slow or must wait."""

    was_slow = False
    has_waited = False

    def run(self, work: Callable[[], Output], is_large: bool) -> Output:
        deadline = time.monotonic() + _INLINE_SECONDS

        def give_way() -> None:
            if time.monotonic() > deadline:
                raise NeedsThread

        with paced_by(give_way):
            return work()

    def aside(self) -> AbstractContextManager[None]:
        raise NeedsThread


class QuickRoutes:
    """The routes whose last plain request was quick, so that their next may run on the event loop.

    A route is an endpoint with a model's name. A plain request asks for a short list, with no
    options, context or ranker.
    """

    def __init__(self) -> None:
        self._routes: set[Hashable] = set()

    def __contains__(self, route: Hashable) -> bool:
        return route in self._routes

    def note(self, route: Hashable, seconds: float) -> None:
        """Records how long a request took. Give infinity for one that had to wait."""
        if len(self._routes) >= _REMEMBERED_ROUTES:
            self._routes.clear()
        if seconds <= _INLINE_SECONDS:
            self._routes.add(route)
        else:
            self._routes.discard(route)
