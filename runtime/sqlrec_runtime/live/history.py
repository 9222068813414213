"""Turns a user's live events into additions to the history that one model version has stored.

A version stores the events that it was trained on in its `EventLog`. Live events come from the live
store, where a server puts them as they happen, and some of them may be in the log too. This module
drops those duplicates, and translates the rest into the model's terms:

- Items and kinds (view, purchase, ...) become the model's numbers. The goal is the kind that the
  model predicts, and an event without a kind is a goal event.
- Times, which are microseconds since 1970, are put on the model's clock. That is the unit of its
  time column, in which a day is `columns.day` long. A model without real times has no clock. A
  basket is a user's events at one time.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from sqlrec_runtime.live.ids import id_text, ids_table
from sqlrec_runtime.live.store import UsersEvent
from sqlrec_runtime.recommending.event_reading import FAR_YEARS
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.history import AddedEvents
from sqlrec_runtime.recommending.kinds import GOAL, roles_of, weights_of
from sqlrec_runtime.spec.lists.event_columns import EventColumns, kind_name
from sqlrec_runtime.spec.values.durations import DAY_SECONDS
from sqlrec_runtime.spec.values.moments import DAY, SECOND, wall_clock

IGNORED_KIND = -1  # The number of a kind that the model does not know
_SAMPLED_TIMES = 1000  # About how many of the training's times are checked for their resolution
_REMEMBERED_ITEMS = 100_000  # The cache of items' numbers is emptied beyond this size.
_LEAST_RESOLUTION = 2  # In microseconds. A float holds a time to within one.
# The steps to which a time column may be cut, in microseconds, from the coarsest
_RESOLUTIONS = (DAY, 3600 * SECOND, 60 * SECOND, SECOND, SECOND // 1000)

NamedEvent = tuple[object, str | None]  # An item that a request names, with its kind


class LiveHistory:
    """Reads live events for one model version. Threads may share it."""

    def __init__(self, columns: EventColumns, log: EventLog | None, saved: datetime) -> None:
        self.saved = round(saved.timestamp() * SECOND)  # When the version was saved
        self._columns = columns
        self._log = log
        self._numbers_of_kinds = {kind.name: number for number, kind in enumerate(columns.kinds)}
        every_kind = np.arange(len(columns.kinds))
        self._roles = roles_of(every_kind, columns.kinds)
        self._weights = weights_of(every_kind, columns.kinds)
        self._item_numbers: dict[str, int] = {}
        self.kind_number = lru_cache(maxsize=1024)(self._kind_number)

    def added(
        self, live: Sequence[UsersEvent], recent: Sequence[NamedEvent], stored: Histories | None
    ) -> AddedEvents | None:
        """Returns the events to add to one user's stored history, or None if there are none.

        `live` are the user's events in the live store, and `recent` are those that the request
        names, which come last. `stored` is the user's history in the model's log.
        """
        events = self.unlearned(live, stored)
        recent = [(item, kind) for item, kind in recent if self.kind_number(kind) != IGNORED_KIND]
        if not (events or recent):
            return None
        item_ids = [event.item_id for event in events] + [id_text(item) for item, _ in recent]
        items, item_rows = self._items_of(item_ids)
        times, is_undated = self._times(events, len(recent))
        starts = np.array([0, len(item_ids)])
        if not self._columns.kinds:
            histories = Histories(starts, item_rows, np.ones(len(item_ids), np.float32), times)
            return AddedEvents(histories, items, is_undated)
        kind_names = [event.kind for event in events] + [kind for _, kind in recent]
        kinds = np.array(list(map(self.kind_number, kind_names)), np.int16)
        histories = Histories(
            starts, item_rows, self._weights[kinds], times, self._roles[kinds], kinds
        )
        return AddedEvents(histories, items, is_undated)

    def unlearned(self, live: Sequence[UsersEvent], stored: Histories | None) -> list[UsersEvent]:
        """Returns the distinct live events of known kinds that are not in the user's stored history."""
        events = self._distinct_of_known_kinds(live)
        if events and stored is not None and len(stored.items):
            return self._without_stored(events, stored)
        return events

    def can_read_any(self, live: Sequence[UsersEvent]) -> bool:
        """Whether any of the live events has a kind and an item that the model knows."""
        events = self._distinct_of_known_kinds(live)
        if not events or self._log is None:
            return bool(events)
        return max(self._numbers_of([event.item_id for event in events])) >= 0

    def are_goals(self, kinds: np.ndarray) -> np.ndarray:
        """Returns a mask of the kind numbers that are goals."""
        return self._roles[kinds] == GOAL if self._columns.kinds else np.ones(len(kinds), bool)

    @cached_property
    def resolution(self) -> int:
        """How coarsely the training's times are cut, in microseconds. A DATE has that of a day."""
        times = np.zeros(0) if self._log is None or self._log.times is None else self._log.times
        sample = times[:: max(1, len(times) // _SAMPLED_TIMES)]
        sample = self.microseconds(sample[np.isfinite(sample)])
        if not len(sample):
            return _LEAST_RESOLUTION
        for step in _RESOLUTIONS:
            if (np.abs(sample - np.rint(sample / step) * step) < _LEAST_RESOLUTION).all():
                return step
        return _LEAST_RESOLUTION

    def microseconds(self, times: np.ndarray) -> np.ndarray:
        """Converts times on the model's clock to microseconds since 1970."""
        assert self._columns.day is not None
        return np.rint(times * (DAY / self._columns.day))

    @cached_property
    def trained_until(self) -> int | None:
        """The time of the training's latest event in microseconds, or None without a clock."""
        if self._columns.day is None or self._columns.now is None:
            return None
        return int(self.microseconds(np.array(self._columns.now)))

    def _kind_number(self, kind: str | None) -> int:
        """Returns the model's number for a kind, or IGNORED_KIND.

        A model without kinds takes every event for a goal event, as it does in GIVEN.
        """
        if not self._columns.kinds:
            return 0
        if kind is None:
            return self._columns.goal_number
        return self._numbers_of_kinds.get(kind_name(kind), IGNORED_KIND)

    def _distinct_of_known_kinds(self, events: Sequence[UsersEvent]) -> list[UsersEvent]:
        """Drops repeated events, and events of a kind that the model does not know."""
        kind_number = self.kind_number
        distinct = {(event.time, event.item_id, kind_number(event.kind)): event for event in events}
        return [event for (_, _, kind), event in distinct.items() if kind != IGNORED_KIND]

    def _without_stored(self, events: list[UsersEvent], stored: Histories) -> list[UsersEvent]:
        """Drops the live events that are in the stored history too. `events` are oldest first.

        Each stored event cancels at most one live event: the earliest with its item, kind and time.
        """
        until = self.trained_until
        if self._log is None or (until is not None and events[0].time >= until + self.resolution):
            return events
        item_numbers = self._numbers_of([event.item_id for event in events])
        stored_times = self._stored_times(stored, item_numbers)
        if not stored_times:
            return events
        # An event without a kind may match any goal kind. In a model without kinds, all have kind 0.
        goals = np.flatnonzero(self._roles == GOAL).tolist() or [0]
        new_events = []
        for event, item in zip(events, item_numbers, strict=True):
            kinds = goals if event.kind is None else [self.kind_number(event.kind)]
            if not any(
                self._remove_matching_time(stored_times[item, kind], event.time) for kind in kinds
            ):
                new_events.append(event)
        return new_events

    def _stored_times(
        self, stored: Histories, items: list[int]
    ) -> defaultdict[tuple[int, int], list[float]]:
        """Returns the times of the stored events on `items`, by item number and kind number."""
        item_set = set(items)
        positions = [
            position for position, item in enumerate(stored.items.tolist()) if item in item_set
        ]
        by_item_and_kind: defaultdict[tuple[int, int], list[float]] = defaultdict(list)
        if not positions:
            return by_item_and_kind
        times = kinds = np.zeros(len(positions), np.int64)
        if self.trained_until is not None and stored.times is not None:
            times = self.microseconds(stored.times[positions])
        if stored.kinds is not None:
            kinds = stored.kinds[positions]
        columns = (stored.items[positions].tolist(), kinds.tolist(), times.tolist())
        for item, kind, time in zip(*columns, strict=True):
            by_item_and_kind[item, kind].append(time)
        return by_item_and_kind

    def _remove_matching_time(self, stored_times: list[float], time: int) -> bool:
        """Removes the first stored time that matches `time`, and returns whether there was one.

        Without a clock, any stored time matches.
        """
        if self.trained_until is None:
            has_one = bool(stored_times)
            del stored_times[:1]
            return has_one
        step = self.resolution
        # A stored time was usually cut short, and so lies up to a step before the live one. Some
        # databases round the parts of a second instead, which may put it half a step after.
        least_gap = -step / 2 - 1 if step <= SECOND else -1
        for position, stored_time in enumerate(stored_times):
            if least_gap <= time - stored_time < step:
                del stored_times[position]
                return True
        return False

    def _items_of(self, texts: list[str]) -> tuple[pa.Table, np.ndarray]:
        """Returns a table of items, and each event's row in it. Events on one item share a row.

        The table is the model's own if the model knows all the items.
        """
        if self._log is not None:
            numbers = self._numbers_of(texts)
            if min(numbers) >= 0:
                return self._log.items.table, np.array(numbers, np.int32)
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        return self._ids(list(rows)), np.array([rows[text] for text in texts], np.int32)

    def _numbers_of(self, texts: list[str]) -> list[int]:
        """Returns the model's number for each item id, negative for an unknown item.

        The numbers are cached, since each of a user's lists asks for them again.
        """
        assert self._log is not None
        if len(self._item_numbers) > _REMEMBERED_ITEMS:
            self._item_numbers = {}
        cache = self._item_numbers
        if uncached := [text for text in texts if text not in cache]:
            cache.update(
                zip(uncached, self._log.items.numbers(self._ids(uncached)).tolist(), strict=True)
            )
        return [cache[text] for text in texts]

    def _ids(self, texts: list[str]) -> pa.Table:
        return ids_table(self._columns.item, texts)

    def _times(self, events: list[UsersEvent], recent_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the times of the live events and then the recent ones, and a mask of the undated.

        A dated event's time is on the model's clock. An undated event counts as having just
        happened, and its time only tells which events happened together.
        """
        # The recent events get distinct negative times, which keep each in a basket of its own.
        times = np.array(
            [event.time for event in events] + list(range(-recent_count, 0)), np.float64
        )
        is_undated = np.ones(len(times), bool)
        until = self.trained_until
        if not events or until is None or self._columns.day is None:
            return times, is_undated
        # Events over FAR_YEARS after the training stay undated. Such a gap says that the training's
        # log is an old one, not that the user was away.
        dated_count = bisect_right(
            events, until + 365 * FAR_YEARS * DAY, key=lambda event: event.time
        )
        if until > self.saved:
            # The training's clock runs ahead, as a local time may. Events since the version was
            # saved must still come after the stored ones, so they stay undated.
            first_since_saving = bisect_right(events, self.saved, key=lambda event: event.time)
            if first_since_saving < len(events) and events[first_since_saving].time <= min(
                until, wall_clock()
            ):
                dated_count = first_since_saving
        is_undated[:dated_count] = False
        times[:dated_count] = _on_clock(times[:dated_count], self._columns.day)
        return times, is_undated


def _on_clock(microseconds: np.ndarray, day: float) -> np.ndarray:
    """Converts microseconds to the model's clock, on which a day is `day` long.

    It rounds as reading a time column does, so that stored and live events of one moment get equal
    times, and fall into one basket.
    """
    if day == 1:  # The clock counts days.
        return microseconds / SECOND / DAY_SECONDS
    return microseconds / (DAY / day) if day <= DAY else microseconds * (day / DAY)
