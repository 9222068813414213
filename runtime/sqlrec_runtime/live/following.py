"""Counts that a server keeps up to date by reading the live store's new rows.

The live store holds users' events and the log of the lists that were shown. Its rows have a rising
`number`, by which a reader remembers how far it has come. `LiveTrends` counts events into a model's
signals of what sells now. `ShownCounts` counts how often each item was listed, so that exploration
can favour the rarely shown. Times are microseconds since 1970.
"""

import threading
import time
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from sqlrec_runtime.live.database import Row
from sqlrec_runtime.live.history import IGNORED_KIND, LiveHistory
from sqlrec_runtime.live.ids import ids_table
from sqlrec_runtime.live.schema import EVENTS, LISTS
from sqlrec_runtime.live.store import LiveStore
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.models import ListModel
from sqlrec_runtime.spec.values.moments import DAY, wall_clock

if TYPE_CHECKING:
    from sqlrec_runtime.recommending.signals.items import ItemSignals

# The shortest pauses between two reads
_TREND_SECONDS = 5.0
_EXPOSURE_SECONDS = 1.0
# The pause grows by this many times the CPU time of recomputing the signals, so that a large
# catalogue takes at most a fiftieth of a core.
_REST_FACTOR = 50
_EVENTS_AT_A_TIME = 2000
_LISTS_AT_A_TIME = 500
# The most lists that one read counts. It is also the counts' half-life, in lists.
_REMEMBERED_LISTS = 10_000
_REMEMBERED_EVENTS = 50_000  # A repeat is recognized among at least this many latest events.


class Follower(ABC):
    """Reads the store's new rows now and then, in one thread at a time."""

    def __init__(self, pause_seconds: float) -> None:
        self._pause_seconds = pause_seconds
        self._due = 0.0
        self._reading = threading.Lock()

    @property
    def is_due(self) -> bool:
        """Whether the pause since the last read is over, and no thread is reading now."""
        return time.monotonic() >= self._due and not self._reading.locked()

    def catch_up(self, store: LiveStore) -> None:
        """Reads the store's new rows now, and sets when the next read is due."""
        with self._reading:
            self._due = time.monotonic() + self._pause_seconds
            self._read_new_rows(store)

    @abstractmethod
    def _read_new_rows(self, store: LiveStore) -> None:
        """Takes in the rows that the store has gained since the last read."""


class LiveTrends(Follower):
    """One model version's signals of what sells, updated with everyone's live events.

    `signals` is None until an event has come that the version was not trained on.
    """

    def __init__(self, model: ListModel) -> None:
        from sqlrec_runtime.recommending.signals.trends import Trends

        super().__init__(_TREND_SECONDS)
        assert model.log is not None
        self.signals: ItemSignals | None = None
        self._items = model.log.items
        self._history = LiveHistory(model.log.columns, model.log, model.stored.metadata.created)
        self._trained_until = self._history.trained_until or 0
        # Events before this are not read. The training's last time may lie ahead of the wall clock.
        self._earliest = min(self._trained_until, self._history.saved)
        self._seen: dict[int, None] = {}  # Hashes of the latest events, oldest first
        self._trends = Trends(model.signals.items)
        self._next_number: int | None = None
        self._is_changed = False

    def _read_new_rows(self, store: LiveStore) -> None:
        numbers = store.numbers_in(EVENTS)
        # Start afresh on the first read, or if the numbers fell because the store was replaced.
        if self._next_number is None or self._next_number > numbers.stop > 0:
            self._next_number = self._first_after_training(store, numbers)
        query = f"""SELECT user_id, item_id, kind, time, arrived, number FROM {EVENTS}
            WHERE number BETWEEN ? AND ? AND time >= ? ORDER BY number"""
        unread = range(max(self._next_number, numbers.start), numbers.stop)
        for rows in store.pages(query, unread, _EVENTS_AT_A_TIME, [self._earliest]):
            if new_rows := self._unseen(rows):
                self._count(new_rows)
            last_number = rows[-1][-1]
            self._next_number = last_number + 1
        self._next_number = max(self._next_number, numbers.stop)
        if self._is_changed:
            started = time.thread_time()
            signals = self._trends.signals()
            signals.best_selling(count=1)  # This sorts the items, so that no request waits for it.
            self.signals = signals
            self._is_changed = False
            self._due += _REST_FACTOR * (time.thread_time() - started)

    def _first_after_training(self, store: LiveStore, numbers: range) -> int:
        """Returns the number of the first row to read, found by bisection.

        That skips the events that arrived over a day before the training's last one happened.
        """
        query = f"SELECT arrived FROM {EVENTS} WHERE number >= ? ORDER BY number LIMIT 1"

        def arrival(number: int) -> int:
            rows = store.database.rows(query, [number])
            return int(rows[0][0]) if rows else wall_clock()

        return numbers.start + bisect_left(numbers, self._earliest - DAY, key=arrival)

    def _unseen(self, rows: list[Row]) -> list[Row]:
        """Drops repeated events, so that a client that sends one again and again makes no trend."""
        unseen = []
        for row in rows:
            key = hash(tuple(row[:4]))  # The user, item, kind and time
            if key not in self._seen:
                self._seen[key] = None
                unseen.append(row)
        if len(self._seen) > 2 * _REMEMBERED_EVENTS:
            self._seen = dict.fromkeys(list(self._seen)[-_REMEMBERED_EVENTS:])
        return unseen

    def _count(self, rows: list[Row]) -> None:
        """Adds to the trends the events that are new to the model and have an item and kind it knows."""
        _, item_ids, kind_names, times, arrivals, _ = zip(*rows, strict=True)
        items = self._items.numbers(ids_table(self._items.names, item_ids))
        kinds = np.array(list(map(self._history.kind_number, kind_names)))
        happened = np.array(times)
        arrived = np.array(arrivals)
        is_after_training = happened >= self._trained_until + self._history.resolution
        is_new = is_after_training | (arrived > self._history.saved)
        # A clock that runs ahead, the client's or the training's, must not make events look old.
        happened = np.maximum(np.minimum(happened, arrived), self._trained_until)
        is_counted = is_new & (items >= 0) & (kinds != IGNORED_KIND)
        if is_counted.any():
            is_goal = self._history.are_goals(kinds[is_counted])
            self._trends.add(items[is_counted], happened[is_counted] / DAY, is_goal)
            self._is_changed = True


class ShownCounts(Follower):
    """How often each item was in the logged lists. Older lists count less and less.

    `counts` has an entry for each place (position) of the `ItemIndex`. The array is replaced and
    never modified, so a caller can tell new counts by their identity.
    """

    def __init__(self, items: ItemIndex) -> None:
        super().__init__(_EXPOSURE_SECONDS)
        self.counts = np.zeros(len(items))
        self._items: ItemIndex = weakref.proxy(items)  # So that the counts go when the index does
        self._next_number = 0

    def _read_new_rows(self, store: LiveStore) -> None:
        numbers = store.numbers_in(LISTS)[-_REMEMBERED_LISTS:]
        unread = range(max(self._next_number, numbers.start), numbers.stop)
        shown: Counter[str] = Counter()
        query = f"SELECT items FROM {LISTS} WHERE number BETWEEN ? AND ?"
        for rows in store.pages(query, unread, _LISTS_AT_A_TIME):
            for (items_json,) in rows:
                shown.update(msgspec.json.decode(items_json))
        self._next_number = numbers.stop
        if not shown:
            return
        places = self._items.places(ids_table(self._items.id_columns, list(shown)))
        times_shown = np.array(list(shown.values()))[places >= 0]
        faded = self.counts * 0.5 ** (len(unread) / _REMEMBERED_LISTS)
        self.counts = faded + np.bincount(places[places >= 0], times_shown, len(faded))
