"""Finds each user's events, and turns users into the Queries that a pipeline answers.

Events are stored with the model, or given by the statement or request, or both. Their items are
translated in two ways. The model reads its own *numbers* of the items. What a list must leave out
is named by *places* in the ItemIndex, which holds the items that may be listed.

An event on an item that the model does not know is replaced by events on similar known items, its
stand-ins. A basket is a user's events at one time, and an undo, such as a refund, cancels an earlier
event. A time column is a clock if it holds real dates, and `day` is then a day's length in it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints, first_rows_of
from sqlrec_runtime.recommending.adding import dated_after, follows, in_time_order
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.items import ItemIndex
from sqlrec_runtime.recommending.kinds import GOAL
from sqlrec_runtime.recommending.lookalikes import Lookalikes, NewItems
from sqlrec_runtime.recommending.sources import Queries
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.options.verbs import Repeat
from sqlrec_runtime.spec.values.durations import DAY_SECONDS

_STAND_INS = 5  # The most known items that stand in for a new one in a history


class UsersEvents(NamedTuple):
    """The events of some users. Each event's item is a row number of `items`."""

    histories: Histories
    items: pa.Table
    is_found: (
        np.ndarray
    )  # For each user, whether the source of the events knows them, even with none


class AddedEvents(NamedTuple):
    """Events that come on top of some users' stored ones. No undo among them is applied yet."""

    histories: Histories
    items: pa.Table
    # For each event, whether its time is missing or cannot be put on the model's clock. Such a time
    # only tells which events form a basket.
    is_undated: np.ndarray


@dataclass(frozen=True)
class EventTable:
    """Events by user: those that a model keeps, or the rows of GIVEN."""

    histories: Histories
    items: pa.Table
    find_users: Callable[[pa.Table], np.ndarray]  # Gives each user's row of `histories`, or -1
    is_undated: bool = False  # Whether the times only tell which events form a basket

    @classmethod
    def of_log(cls, log: EventLog) -> "EventTable":
        return cls(log.histories, log.items.table, log.users.numbers)

    @classmethod
    def of_events(cls, events: Events, columns: EventColumns, log: EventLog | None) -> "EventTable":
        """Makes a table of events that replace the stored ones, for `of_users`."""
        table = cls._as_given(events, columns, log)
        histories = _on_the_models_clock(table.histories.after_undoing(), events.day, columns)
        return replace(table, histories=histories)

    @classmethod
    def to_add(cls, events: Events, columns: EventColumns, log: EventLog | None) -> "EventTable":
        """Makes a table of events that are added to the stored ones, for `added_for`."""
        table = cls._as_given(events, columns, log)
        histories = table.histories
        if histories.times is None or (events.day is None) != (columns.day is None):
            histories = replace(histories, times=_basket_times(histories).astype(np.float64))
            return replace(table, histories=histories, is_undated=True)
        return replace(table, histories=_on_the_models_clock(histories, events.day, columns))

    @classmethod
    def _as_given(cls, events: Events, columns: EventColumns, log: EventLog | None) -> "EventTable":
        users, numbers = IdTable.of(events.rows, columns.user, id_rule=columns.id_rule)
        items = np.arange(len(numbers))
        # An undo must find its goal event, so all events on an item get that item's first row.
        if events.kinds is not None:
            firsts, codes = first_rows_of(fingerprints(events.rows, columns.item, columns.id_rule))
            items = np.where(events.kinds < 0, -1, firsts[codes])  # An unknown kind is left out.
        histories = events.histories(numbers, items, len(users), columns)
        known = None if log is None else log.users
        return cls(
            histories, events.rows, lambda asking: users.numbers_in_partial_table(asking, known)
        )

    def of_users(self, users: pa.Table) -> UsersEvents:
        numbers = self.find_users(users)
        return UsersEvents(self.histories.take(numbers), self.items, numbers >= 0)

    def added_for(self, users: pa.Table) -> AddedEvents:
        histories = self.of_users(users).histories
        return AddedEvents(histories, self.items, np.full(len(histories.items), self.is_undated))


def listed_history(items: pa.Table) -> UsersEvents:
    """Returns one user's events, from a request's list of items, oldest first."""
    count = len(items)
    history = Histories(
        np.array([0, count]), np.arange(count, dtype=np.int32), np.ones(count, np.float32)
    )
    return UsersEvents(history, items, np.ones(1, bool))


@dataclass(frozen=True)
class HistoryReader:
    """Turns users into queries. Given events take the place of a user's stored ones."""

    items: ItemIndex
    log: EventLog | None  # The model's log, which numbers the items
    repeat: Repeat  # Whether lists may hold the user's own items: true, false or "only"
    stored: EventTable | None = None
    lookalikes: Lookalikes | None = None
    new_items: NewItems | None = None
    now: float | None = None  # The present on the model's clock, if live events have moved it on

    def queries(self, users: pa.Table, given: UsersEvents | None = None) -> Queries:
        """Returns the users' queries. A user who is found in `given` gets those events alone."""
        is_given = np.zeros(len(users), bool) if given is None else given.is_found
        numbered_parts = []
        placed_parts = []
        new_items = None
        for events in self._events_of(users, given):
            numbered, placed, new_items_of_part = self._translated(events)
            numbered_parts.append(numbered)
            placed_parts.append(placed)
            if new_items_of_part is not None:
                new_items = new_items_of_part
        histories = joined(numbered_parts, len(users))
        placed = joined(placed_parts, len(users))
        return self.queries_of(users, histories, placed, is_given, new_items)

    def stored_of(self, users: pa.Table) -> UsersEvents | None:
        """Returns these users' stored events, or None if there is no table of stored events."""
        return None if self.stored is None else self.stored.of_users(users)

    def queries_adding(
        self, users: pa.Table, stored: UsersEvents | None, added: AddedEvents
    ) -> Queries:
        """Returns the queries of users who have both `stored` events, from `stored_of`, and `added` ones."""
        count = len(users)
        old = placed_old = Histories.empty(count)
        if stored is not None:
            old, placed_old, _ = self._translated(stored)
        events = self._dated(added, old)
        new, placed_new, new_items = self._translated(
            UsersEvents(events, added.items, np.ones(count, bool))
        )
        # In a model without times, `_expanded` makes some up, to keep an event's stand-ins in one
        # basket. They count from 0, and are moved past the stored events.
        if events.times is None and new.times is not None:
            new = replace(new, times=new.times + len(old.items))
        histories = joined([old, new], count)
        if self.log is not None and events.times is not None and not follows(new, old):
            histories = in_time_order(histories, self.log, new_items)
        # `_translated` returns one object for both if places are numbers, which saves a second join.
        histories = placed = histories.after_undoing()
        if placed_old is not old or placed_new is not new:
            placed = joined([placed_old, placed_new], count).after_undoing()
        # With is_given, two towers work a user's vector out from the events. If none are stored,
        # the trained vector knows more of the user than a few new events do.
        is_given = (new.lengths > 0) & (stored is not None)
        return self.queries_of(users, histories, placed, is_given, new_items)

    def _dated(self, added: AddedEvents, stored: Histories) -> Histories:
        """Returns the added events with a time for each, or with none if the model has no times."""
        columns = None if self.log is None else self.log.columns
        if columns is None or columns.time is None or not columns.has_baskets:
            return replace(added.histories, times=None)
        now = self.now or columns.now
        return dated_after(added.histories, added.is_undated, stored, columns.day, now)

    def queries_of(
        self,
        users: pa.Table,
        histories: Histories,
        placed: Histories,
        is_given: np.ndarray,
        new_items: pa.Table | None = None,
    ) -> Queries:
        """Makes queries from the same events by item number (`histories`) and by place (`placed`)."""
        left_out = placed.barred(with_own=self.repeat is False)
        only = placed.own() if self.repeat == "only" else None
        return Queries(users, users, histories, is_given, left_out, only, new_items, placed)

    def _events_of(self, users: pa.Table, given: UsersEvents | None) -> list[UsersEvents]:
        """Returns the given and the stored events, such that no user has events in both."""
        if self.stored is None:
            return [] if given is None else [given]
        if given is not None and np.count_nonzero(given.is_found) == len(users):
            return [given]
        stored = self.stored.of_users(users)
        if given is None:
            return [stored]
        histories = stored.histories.filter(~given.is_found[stored.histories.rows])
        return [given, stored._replace(histories=histories)]

    def _translated(self, events: UsersEvents) -> tuple[Histories, Histories, pa.Table | None]:
        """Returns the events by the model's numbers of their items, and by their places in the index.

        If there are stand-ins, the third result has the items that they stand for.
        """
        histories = events.histories
        if self.log is not None and events.items is self.log.items.table:
            # These are the model's stored events, which have its numbers already.
            places = self.items.places_of_numbers(histories.items)
            return histories, _with_items(histories, places), None
        if histories.kinds is None and self.log is not None and self.log.columns.kinds:
            # Events that name no kind are goal events, also to a model that counts each kind apart.
            kinds = np.full(len(histories.items), self.log.columns.goal_number, np.int16)
            histories = replace(histories, kinds=kinds)
        items = events.items
        item_rows = histories.items
        if len(item_rows) < len(items):  # Only the rows that these users have are looked up.
            used, item_rows = np.unique(item_rows, return_inverse=True)
            items = items.take(used)
        places = self.items.places(items)
        placed = _with_items(histories, places.take(item_rows))
        if (
            self.items.numbers is None
            and len(placed.items) == len(item_rows)
            and self.log is not None
        ):
            return placed, placed, None  # All are known, and their places are their numbers.
        if self.log is None:
            return Histories.empty(len(histories)), placed, None
        numbers = places if self.items.numbers is None else self.log.items.numbers(items)
        stand_ins = None if (numbers >= 0).all() else self._stand_ins(items, numbers)
        if stand_ins is None:
            return _with_items(histories, numbers[item_rows]), placed, None
        if histories.times is None:
            histories = _as_just_now(histories, self.log.columns, self.now)
        new_rows = np.where(numbers[item_rows] < 0, item_rows, -1)
        return _expanded(histories, stand_ins.take(item_rows), new_rows), placed, items

    def _stand_ins(self, items: pa.Table, numbers: np.ndarray) -> Histories | None:
        """Returns, for each row of `items`, its own number or, if it is new, its weighted stand-ins.

        It returns None if no new item has any.
        """
        new = np.flatnonzero(numbers < 0)
        nearest = Histories.empty(len(new))
        if self.lookalikes is not None and self.lookalikes.can_place(items):
            nearest = self.lookalikes.nearest(items.take(new))
        # An event may name only the id of a new item, which the table of items then describes.
        if self.new_items is not None:
            by_table = self.new_items.nearest_to(items.take(new))
            by_table = by_table.filter(nearest.lengths[by_table.rows] == 0)
            nearest = joined([nearest, by_table], len(new))
        if not len(nearest.items):
            return None
        nearest = nearest.filter(nearest.steps_back < _STAND_INS)
        totals = np.bincount(nearest.rows, nearest.weights, len(nearest))
        return Histories.of(
            np.append(np.arange(len(numbers)), new[nearest.rows]),
            np.append(numbers, nearest.items),
            len(numbers),
            np.append(np.ones(len(numbers)), nearest.weights / totals[nearest.rows]),
        )


def similar_queries(rows: pa.Table, items: ItemIndex) -> Queries:
    """Returns queries for the items most like those of `rows`. No item is listed as like itself."""
    itself = Histories.of(np.arange(len(rows)), items.places(rows), len(rows))
    return replace(Queries.without_events(rows), left_out=itself)


def joined(parts: list[Histories], count: int) -> Histories:
    """Concatenates each of `count` users' events from all parts, one part after another."""
    parts = [part for part in parts if len(part.items)]
    if len(parts) < 2:
        return parts[0] if parts else Histories.empty(count)
    times = None
    if any(part.times is not None for part in parts):
        times = np.concatenate([_basket_times(part) for part in parts])

    def concatenated(field: str, default: int) -> np.ndarray | None:
        arrays = [getattr(part, field) for part in parts]
        if all(array is None for array in arrays):
            return None
        return np.concatenate(
            [
                np.full(len(part.items), default) if array is None else array
                for part, array in zip(parts, arrays, strict=True)
            ]
        )

    items = np.concatenate([part.items for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    roles = concatenated("roles", default=GOAL)
    kinds = concatenated("kinds", default=-1)
    stands_for = concatenated("stands_for", default=-1)
    if count == 1:  # A request, whose events need no sorting into rows
        return Histories(np.array([0, len(items)]), items, weights, times, roles, kinds, stands_for)
    rows = np.concatenate([part.rows for part in parts])
    return Histories.of(rows, items, count, weights, times, roles, kinds, stands_for)


def _on_the_models_clock(histories: Histories, day: float | None, model: EventColumns) -> Histories:
    """Converts the events' times, in which a day has the length `day`, to the model's units."""
    if model.day is None or model.day == day or not model.has_baskets:
        return histories
    if day is None or histories.times is None:
        return _as_just_now(histories, model)
    return replace(histories, times=histories.times * (model.day / day))


def _as_just_now(histories: Histories, model: EventColumns, now: float | None = None) -> Histories:
    """Dates events that have no clock as having just happened, with baskets a millisecond apart."""
    if model.day is None or model.now is None:
        return histories
    millisecond = model.day / DAY_SECONDS / 1000
    return replace(histories, times=(now or model.now) - millisecond * histories.steps_back)


def _basket_times(histories: Histories) -> np.ndarray:
    """Returns the events' times or, if they have none, times that keep each in a basket of its own."""
    return np.arange(len(histories.items)) if histories.times is None else histories.times


def _with_items(histories: Histories, items: np.ndarray) -> Histories:
    """Returns the same events with other numbers for their items. Those below 0 are left out."""
    if items is histories.items:
        return histories
    renumbered = histories.with_items(items.astype(np.int32, copy=False))
    return renumbered.filter(items >= 0) if np.count_nonzero(items < 0) else renumbered


def _expanded(histories: Histories, stand_ins: Histories, new_rows: np.ndarray) -> Histories:
    """Replaces each event by its row of `stand_ins`, among which its weight is shared."""
    copies = stand_ins.lengths
    optional = (_basket_times(histories), histories.roles, histories.kinds, new_rows)
    return Histories(
        stand_ins.starts[histories.starts],
        stand_ins.items,
        histories.weights.repeat(copies) * stand_ins.weights,
        *(None if values is None else values.repeat(copies) for values in optional),
    )
