"""The server's replies over time, for the console. They are kept in memory, from its start on."""

import math
import threading
from collections import defaultdict

import numpy as np
from msgspec import Struct

from sqlrec_runtime.live.health import OPERATIONS, ListsDropped, LiveOutcome
from sqlrec_runtime.serving.metrics import Fact, Replied
from sqlrec_runtime.spec.values.moments import wall_clock
from sqlrec_runtime.summaries.periods import MINUTE, QUARTER_HOUR, Period, Window

# Each bin's times are a tenth longer than those of the one before, up to about a minute.
_SHORTEST_SECONDS = 0.00005
_BIN_GROWTH = 1.1
_TIME_BINS = 150
# A row of counts has those bins, and then these two.
_REFUSED = _TIME_BINS
_FAILED = _TIME_BINS + 1
_COLUMNS = _TIME_BINS + 2


class Replies(Struct):
    requests: int
    refused: int  # With a status from 400
    failed: int  # With a status from 500
    median_ms: float | None
    p99_ms: float | None


class Health(Struct):
    window: dict[str, int]
    started: int
    total: Replies
    steps: list[Replies]
    endpoints: dict[str, Replies]
    live_faults: list[str]  # What follows from each use of the live store that fails now
    lists_dropped: int


class _Ring:
    """A row of counts for each of the latest slots of time."""

    def __init__(self, slot_length: int, slots: int) -> None:
        self._slot_length = slot_length
        self._starts = np.zeros(slots, np.int64)
        self._counts = np.zeros((slots, _COLUMNS), np.uint32)

    def add(self, time: int, columns: list[int]) -> None:
        slot = time // self._slot_length % len(self._starts)
        if self._starts[slot] != (start := time - time % self._slot_length):
            self._starts[slot] = start
            self._counts[slot] = 0
        for column in columns:
            self._counts[slot, column] += 1

    def by_step(self, window: Window) -> np.ndarray:
        steps = (self._starts - window.since) // window.step
        return np.array([self._counts[steps == step].sum(axis=0) for step in range(window.steps)])


class RecentReplies:
    def __init__(self) -> None:
        self._started = wall_clock()
        # By endpoint
        self._minutes: dict[str, _Ring] = defaultdict(lambda: _Ring(MINUTE, 61))
        self._quarters: dict[str, _Ring] = defaultdict(lambda: _Ring(QUARTER_HOUR, 31 * 96))
        self._is_working: dict[str, bool] = {}
        self._lists_dropped = 0
        self._adding = threading.Lock()

    def record(self, fact: Fact) -> None:
        if isinstance(fact, Replied):
            self.add(wall_clock(), fact)
        elif isinstance(fact, LiveOutcome):
            self._is_working[fact.operation] = fact.worked
        elif isinstance(fact, ListsDropped):
            self._lists_dropped += fact.lists

    def add(self, time: int, reply: Replied) -> None:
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
                name: _replies_of(each.sum(axis=0)) for name, each in counts.items() if each.any()
            },
            live_faults=[
                effect for use, effect in OPERATIONS.items() if not self._is_working.get(use, True)
            ],
            lists_dropped=self._lists_dropped,
        )


def _replies_of(counts: np.ndarray) -> Replies:
    up_to_each_bin = counts[:_TIME_BINS].cumsum()
    requests = int(up_to_each_bin[-1])

    def milliseconds_within(share: float) -> float | None:
        time_bin = int(up_to_each_bin.searchsorted(share * requests))
        return 1000 * _SHORTEST_SECONDS * _BIN_GROWTH ** (time_bin + 0.5) if requests else None

    return Replies(
        requests=requests,
        refused=int(counts[_REFUSED]),
        failed=int(counts[_FAILED]),
        median_ms=milliseconds_within(0.5),
        p99_ms=milliseconds_within(0.99),
    )
