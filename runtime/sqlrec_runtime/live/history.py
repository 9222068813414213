"""Reads a user's live events as one model does, and leaves out those that it was trained on."""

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

IGNORED_KIND = -1
_SAMPLED_TIMES = 1000
_REMEMBERED_ITEMS = 100_000
_LEAST_RESOLUTION = 2  # A float holds a time to within a microsecond.
_RESOLUTIONS = (DAY, 3600 * SECOND, 60 * SECOND, SECOND, SECOND // 1000)

NamedEvent = tuple[object, str | None]  # An item that a request names, with its kind


class LiveHistory:
    """For one version. Threads may share it."""

    def __init__(self, columns: EventColumns, log: EventLog | None, saved: datetime) -> None:
        self.saved = round(saved.timestamp() * SECOND)
        self._columns = columns
        self._log = log
        self._numbers_of_kinds = {kind.name: number for number, kind in enumerate(columns.kinds)}
        every_kind = np.arange(len(columns.kinds))
        self._roles = roles_of(every_kind, columns.kinds)
        self._weights = weights_of(every_kind, columns.kinds)
        self._item_numbers: dict[str, int] = {}
        self.kind_number = lru_cache(1024)(self._kind_number)

    def added(
        self, live: Sequence[UsersEvent], recent: Sequence[NamedEvent], stored: Histories | None
    ) -> AddedEvents | None:
        """`stored` has the user's row of the model's log."""
        events = self.unlearned(live, stored)
        recent = [(item, kind) for item, kind in recent if self.kind_number(kind) != IGNORED_KIND]
        if not (events or recent):
            return None
        texts = [event.item_id for event in events] + [id_text(item) for item, _ in recent]
        items, codes = self._items_of(texts)
        times, is_undated = self._times(events, len(recent))
        starts = np.array([0, len(texts)])
        if not self._columns.kinds:
            histories = Histories(starts, codes, np.ones(len(texts), np.float32), times)
            return AddedEvents(histories, items, is_undated)
        names = [event.kind for event in events] + [kind for _, kind in recent]
        kinds = np.array(list(map(self.kind_number, names)), np.int16)
        histories = Histories(starts, codes, self._weights[kinds], times, self._roles[kinds], kinds)
        return AddedEvents(histories, items, is_undated)

    def unlearned(self, live: Sequence[UsersEvent], stored: Histories | None) -> list[UsersEvent]:
        """The events of the model's kinds that are not among the user's stored ones, each once."""
        events = self._counted(live)
        if events and stored is not None and len(stored.items):
            return self._not_among(events, stored)
        return events

    def can_read_any(self, live: Sequence[UsersEvent]) -> bool:
        """Whether one of them has a kind and an item that the model knows."""
        if not (events := self._counted(live)) or self._log is None:
            return bool(events)
        return max(self._numbers_of([event.item_id for event in events])) >= 0

    def are_goals(self, kinds: np.ndarray) -> np.ndarray:
        return self._roles[kinds] == GOAL if self._columns.kinds else np.ones(len(kinds), bool)

    @cached_property
    def resolution(self) -> int:
        """How coarsely the training's times are cut, in microseconds. A DATE has that of a day."""
        times = np.zeros(0) if self._log is None or self._log.times is None else self._log.times
        sample = times[:: max(1, len(times) // _SAMPLED_TIMES)]
        sample = self.microseconds(sample[np.isfinite(sample)])
        for step in _RESOLUTIONS if len(sample) else ():
            if (np.abs(sample - np.rint(sample / step) * step) < _LEAST_RESOLUTION).all():
                return step
        return _LEAST_RESOLUTION

    def microseconds(self, times: np.ndarray) -> np.ndarray:
        """Of times on the model's clock."""
        assert self._columns.day is not None
        return np.rint(times * (DAY / self._columns.day))

    @cached_property
    def trained_until(self) -> int | None:
        """The time of the training's latest event, if it has a clock."""
        if self._columns.day is None or self._columns.now is None:
            return None
        return int(self.microseconds(np.array(self._columns.now)))

    def _kind_number(self, kind: str | None) -> int:
        """A model without kinds takes every event for a goal event, as it does in GIVEN."""
        if not self._columns.kinds:
            return 0
        if kind is None:
            return self._columns.goal_number
        return self._numbers_of_kinds.get(kind_name(kind), IGNORED_KIND)

    def _counted(self, events: Sequence[UsersEvent]) -> list[UsersEvent]:
        """Those of the model's kinds, each once."""
        kind_number = self.kind_number
        distinct = {(event.time, event.item_id, kind_number(event.kind)): event for event in events}
        return [event for (_, _, kind), event in distinct.items() if kind != IGNORED_KIND]

    def _not_among(self, events: list[UsersEvent], stored: Histories) -> list[UsersEvent]:
        """Each stored event stands for at most one live event, the earliest that equals it."""
        until = self.trained_until
        if self._log is None or (until is not None and events[0].time >= until + self.resolution):
            return events
        numbers = self._numbers_of([event.item_id for event in events])
        stored_times = self._stored_times(stored, numbers)
        if not stored_times:
            return events
        goals = np.flatnonzero(self._roles == GOAL).tolist() or [0]
        kept = []
        for event, number in zip(events, numbers, strict=True):
            kinds = goals if event.kind is None else [self.kind_number(event.kind)]
            if not any(self._takes(stored_times[number, kind], event.time) for kind in kinds):
                kept.append(event)
        return kept

    def _stored_times(
        self, stored: Histories, items: list[int]
    ) -> defaultdict[tuple[int, int], list[float]]:
        """The times of the stored events on these items, by item and kind."""
        wanted = set(items)
        places = [place for place, item in enumerate(stored.items.tolist()) if item in wanted]
        by_item_and_kind: defaultdict[tuple[int, int], list[float]] = defaultdict(list)
        if not places:
            return by_item_and_kind
        times = kinds = np.zeros(len(places), np.int64)
        if self.trained_until is not None and stored.times is not None:
            times = self.microseconds(stored.times[places])
        if stored.kinds is not None:
            kinds = stored.kinds[places]
        columns = (stored.items[places].tolist(), kinds.tolist(), times.tolist())
        for item, kind, time in zip(*columns, strict=True):
            by_item_and_kind[item, kind].append(time)
        return by_item_and_kind

    def _takes(self, stored_times: list[float], time: int) -> bool:
        """Removes the stored time that is this one, if there is any. Without a clock, any is."""
        if self.trained_until is None:
            has_one = bool(stored_times)
            del stored_times[:1]
            return has_one
        step = self.resolution
        # Databases cut a time short, but some round the parts of a second.
        earliest = -step / 2 - 1 if step <= SECOND else -1
        for place, stored_time in enumerate(stored_times):
            if earliest <= time - stored_time < step:
                del stored_times[place]
                return True
        return False

    def _items_of(self, texts: list[str]) -> tuple[pa.Table, np.ndarray]:
        """A table of items and each event's row in it. All events on one item have one row."""
        if self._log is not None and min(numbers := self._numbers_of(texts)) >= 0:
            return self._log.items.table, np.array(numbers, np.int32)
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        return self._ids(list(rows)), np.array([rows[text] for text in texts], np.int32)

    def _numbers_of(self, texts: list[str]) -> list[int]:
        """The model's numbers of these items. They are remembered, since each list asks again."""
        assert self._log is not None
        if len(self._item_numbers) > _REMEMBERED_ITEMS:
            self._item_numbers = {}
        known = self._item_numbers
        if new := [text for text in texts if text not in known]:
            known.update(zip(new, self._log.items.numbers(self._ids(new)).tolist(), strict=True))
        return [known[text] for text in texts]

    def _ids(self, texts: list[str]) -> pa.Table:
        return ids_table(self._columns.item, texts)

    def _times(self, events: list[UsersEvent], recent_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Times on the model's clock, and a mask of the undated events, which have just happened."""
        times = np.array(
            [event.time for event in events] + list(range(-recent_count, 0)), np.float64
        )
        is_undated = np.ones(len(times), bool)
        if not events or (until := self.trained_until) is None or self._columns.day is None:
            return times, is_undated
        # Such a gap says that the training's log is an old one, not that the user was away.
        dated = bisect_right(events, until + 365 * FAR_YEARS * DAY, key=lambda event: event.time)
        if until > self.saved:
            # The training's clock runs ahead, as a local time may. What came since is still later.
            since = bisect_right(events, self.saved, key=lambda event: event.time)
            if since < len(events) and events[since].time <= min(until, wall_clock()):
                dated = since
        is_undated[:dated] = False
        times[:dated] = _on_clock(times[:dated], self._columns.day)
        return times, is_undated


def _on_clock(microseconds: np.ndarray, day: float) -> np.ndarray:
    """It rounds as reading a column does, so that one moment is one basket, stored or live."""
    if day == 1:
        return microseconds / SECOND / DAY_SECONDS
    return microseconds / (DAY / day) if day <= DAY else microseconds * (day / DAY)
