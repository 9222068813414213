"""Counts the server's replies and their durations over time, for the console's "Speed and errors".

The counts are kept in memory from the server's start on: by the minute for the last hour, and by
the quarter of an hour for the last month. Durations are counted in a histogram, from which the
median and the 99th percentile are read. Moments are microseconds since 1970.
"""

import math
import threading
from collections import defaultdict

import numpy as np
from msgspec import Struct

from sqlrec_runtime.live.health import OPERATIONS, ListsDropped, LiveOutcome
from sqlrec_runtime.serving.metrics import Fact, Replied
from sqlrec_runtime.spec.values.moments import wall_clock
from sqlrec_runtime.summaries.periods import MINUTE, QUARTER_HOUR, Period, Window

# The histogram's bins. Each one's durations are a tenth longer than the last's, up to about a
# minute.
_SHORTEST_SECONDS = 0.00005
_BIN_GROWTH = 1.1
_TIME_BINS = 150
# A row of counts has those bins, and then these two columns for the replies that were errors.
_REFUSED = _TIME_BINS
_FAILED = _TIME_BINS + 1
_COLUMNS = _TIME_BINS + 2

_MINUTE_SLOTS = 61  # An hour, and the minute that is going on
_QUARTER_SLOTS = 31 * 24 * 4  # 31 days


class Replies(Struct):
    requests: int
    refused: int  # With a status from 400 to 499
    failed: int  # With a status from 500
    median_ms: float | None
    p99_ms: float | None


class Health(Struct):
    """What the console's page gets for a period. `steps` are the bars of its charts."""

    window: dict[str, int]
    started: int
    total: Replies
    steps: list[Replies]
    endpoints: dict[str, Replies]
    live_faults: list[str]  # For each operation on the live store that fails now, what users notice
    lists_dropped: int


class _Ring:
    """A ring buffer with a row of counts for each of the latest slots of time."""

    def __init__(self, slot_length: int, slots: int) -> None:
        self._slot_length = slot_length
        self._starts = np.zeros(slots, np.int64)
        self._counts = np.zeros((slots, _COLUMNS), np.uint32)

    def add(self, time: int, columns: list[int]) -> None:
        slot = time // self._slot_length % len(self._starts)
        start = time - time % self._slot_length
        if self._starts[slot] != start:  # The row still has an older slot's counts.
            self._starts[slot] = start
            self._counts[slot] = 0
        for column in columns:
            self._counts[slot, column] += 1

    def by_step(self, window: Window) -> np.ndarray:
        """Returns the sums of the counts in each step of the window, as (steps, _COLUMNS)."""
        steps = (self._starts - window.since) // window.step
        return np.array([self._counts[steps == step].sum(axis=0) for step in range(window.steps)])


class RecentReplies:
    def __init__(self) -> None:
        self._started = wall_clock()
        # By endpoint
        self._minutes: dict[str, _Ring] = defaultdict(lambda: _Ring(MINUTE, _MINUTE_SLOTS))
        self._quarters: dict[str, _Ring] = defaultdict(lambda: _Ring(QUARTER_HOUR, _QUARTER_SLOTS))
        self._is_working: dict[str, bool] = {}  # By operation on the live store
        self._lists_dropped = 0
        self._adding = threading.Lock()

    def record(self, fact: Fact) -> None:
        """Takes note of a reply or of news of the live store. It ignores any other fact."""
        if isinstance(fact, Replied):
            self.add(wall_clock(), fact)
        elif isinstance(fact, LiveOutcome):
            self._is_working[fact.operation] = fact.worked
        elif isinstance(fact, ListsDropped):
            self._lists_dropped += fact.lists

    def add(self, time: int, reply: Replied) -> None:
        """Counts a reply that was sent at `time`."""
        time_bin = math.log(max(reply.seconds / _SHORTEST_SECONDS, 1), _BIN_GROWTH)
        columns = [min(int(time_bin), _TIME_BINS - 1)]
        if reply.status >= 400:
            columns.append(_FAILED if reply.status >= 500 else _REFUSED)
        with self._adding:
            self._minutes[reply.endpoint].add(time, columns)
            self._quarters[reply.endpoint].add(time, columns)

    def health(self, period: Period) -> Health:
        window = period.window_between(self._started, wall_clock())
        rings = self._minutes if window.step < QUARTER_HOUR else self._quarters
        counts = {endpoint: ring.by_step(window) for endpoint, ring in sorted(rings.items())}
        by_step = sum(counts.values(), np.zeros((window.steps, _COLUMNS), np.uint64))
        return Health(
            window=window._asdict(),
            started=self._started,
            total=_replies_of(by_step.sum(axis=0)),
            steps=list(map(_replies_of, by_step)),
            endpoints={
                name: _replies_of(step_counts.sum(axis=0))
                for name, step_counts in counts.items()
                if step_counts.any()
            },
            live_faults=[
                effect
                for operation, effect in OPERATIONS.items()
                if not self._is_working.get(operation, True)
            ],
            lists_dropped=self._lists_dropped,
        )


def _replies_of(counts: np.ndarray) -> Replies:
    """Reads the totals and the percentiles from one row of counts."""
    up_to_each_bin = counts[:_TIME_BINS].cumsum()
    requests = int(up_to_each_bin[-1])

    def milliseconds_within(share: float) -> float | None:
        time_bin = int(up_to_each_bin.searchsorted(share * requests))
        # The middle of the bin stands for all its durations.
        return 1000 * _SHORTEST_SECONDS * _BIN_GROWTH ** (time_bin + 0.5) if requests else None

    return Replies(
        requests=requests,
        refused=int(counts[_REFUSED]),
        failed=int(counts[_FAILED]),
        median_ms=milliseconds_within(share=0.5),
        p99_ms=milliseconds_within(share=0.99),
    )
