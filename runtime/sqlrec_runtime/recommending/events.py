"""The log of events that a recommender learns from, and stores with its version.

An event is a user's interaction with an item. `Events` are a query's rows, sorted by time. An
`EventLog` numbers their users and items, and groups the events into a history for each user.
`LoggedEvents` holds both, so that a part of the log can be rebuilt from its rows.

An event's *kind* is the value of the column FOR kind, such as 'view'. The *goal* is the kind that
lists aim for, and an *undo*, such as a refund, cancels a goal event. An event is *liked* if its
weight is above 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints, mixed
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.recommending.event_weights import (
    event_arrays,
    histories_of,
    row_weights,
    user_shares,
)
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.kinds import (
    GOAL,
    EventArrays,
    kind_numbers,
    pair_keys,
    roles_of,
    weighed_kinds,
)
from sqlrec_runtime.recommending.times import event_times, first_and_last
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.arrays import add_array, add_table, map_array, map_table
from sqlrec_runtime.store.stored import StoredModel
from sqlrec_runtime.store.upload import Upload

# Breaks ties by popularity: an item's scores get this times its share of the users.
TIE_BONUS = 1e-15

_HISTORY_FILES = ("starts", "items", "weights")  # The fields of Histories that every log saves


@dataclass(frozen=True)
class Events:
    """Rows that are events, oldest first. A row of weight 0 was seen but not liked."""

    rows: pa.Table
    weights: np.ndarray  # Not yet multiplied by the weights of their kinds
    places: np.ndarray  # Each row's position before the sorting by time
    times: np.ndarray | None = None
    day: float | None = None  # The length of a day in the times' units, if they are real times
    kinds: np.ndarray | None = None  # Positions in EventColumns.kinds, or -1 for an unknown kind

    @classmethod
    def read(cls, rows: pa.Table, columns: EventColumns, label: Label) -> "Events":
        """Reads rows as events, and sorts them by time.

        The rows may lack the time, kind, weight and label. By default they are goal events of
        weight 1, in the order in which they come.
        """
        names = ColumnNames(rows.column_names)
        kinds = None
        roles = np.full(len(rows), GOAL, np.int8)
        kind_column = names.find(columns.kind) if columns.kind else None
        if kind_column:
            kinds = kind_numbers(kind_column, rows[kind_column], columns.kinds)
            roles = roles_of(kinds, columns.kinds)
        weights = row_weights(rows, columns, label, roles)
        events = cls(rows, weights, np.arange(len(rows)), kinds=kinds)
        time_column = names.find(columns.time) if columns.time else None
        if not time_column:
            return events
        times, day = event_times(time_column, rows[time_column], columns.date_order)
        # Events at one time are ordered by a hash. Queries return rows in any order, and sorting
        # by id would give a model a false order to learn.
        ties = mixed(fingerprints(rows, columns.item, columns.id_rule), times.view(np.uint64))
        keys = [ties, times] if events.kinds is None else [events.kinds, ties, times]
        return replace(events, times=times, day=day).take(np.lexsort(keys))

    def take(self, rows: np.ndarray) -> "Events":
        return Events(
            self.rows.take(rows),
            self.weights[rows],
            self.places[rows],
            _taken(self.times, rows),
            self.day,
            _taken(self.kinds, rows),
        )

    def histories(
        self, users: np.ndarray, items: np.ndarray, count: int, columns: EventColumns
    ) -> Histories:
        """Returns `count` histories, given a number for each row's user and item.

        No undo is applied.
        """
        return histories_of(columns, users, items, count, self.weights, self.times, self.kinds)

    def arrays(self, users: np.ndarray, items: np.ndarray, columns: EventColumns) -> EventArrays:
        """Returns the events as flat arrays, given a number for each row's user and item."""
        return event_arrays(columns, users, items, self.weights, self.times, self.kinds)


@dataclass(frozen=True)
class EventLog:
    """Users, items and events. A user's or an item's number is its position in its IdTable."""

    columns: EventColumns
    users: IdTable
    items: IdTable
    histories: Histories  # A row for each user
    shares: np.ndarray  # For each item, the share of users who like it, even if no events are kept
    # These have a value for each event of `histories`. The last two exist only with FOR kind.
    times: np.ndarray | None = None
    kinds: np.ndarray | None = None  # Positions in `columns.kinds`
    confidences: np.ndarray | None = None  # The weights, not yet multiplied by those of their kinds

    @property
    def keeps_events(self) -> bool:
        return len(self.users) > 0

    @cached_property
    def liked(self) -> Histories:
        return self.histories.liked()

    @cached_property
    def is_met(self) -> np.ndarray:
        """For each item, whether it has an event. An item whose events are held out has none."""
        return np.bincount(self.histories.items, minlength=len(self.items)) > 0

    @cached_property
    def tie_bonus(self) -> np.ndarray:
        """Breaks ties by popularity: each item gets a tiny bonus in step with its share of the users."""
        return TIE_BONUS * self.shares

    @cached_property
    def user_counts(self) -> np.ndarray:
        """About how many users each item has. It needs no events, and FORGET does not change it."""
        # The item with the smallest share is taken to have one user.
        return self.shares / np.min(self.shares, where=self.shares > 0, initial=1)

    @cached_property
    def item_fingerprints(self) -> np.ndarray:
        """The hash of each item's id, by the item's number."""
        keys, numbers = self.items.index
        return keys[np.argsort(numbers)]

    @cached_property
    def first_and_now(self) -> tuple[float, float]:
        """The times of the earliest and the latest event, not counting outliers."""
        return first_and_last(np.zeros(0) if self.times is None else self.times, self.columns.day)

    @property
    def arrays(self) -> EventArrays:
        events = self.histories
        return event_arrays(
            self.columns, events.rows, events.items, self._row_weights, self.times, self.kinds
        )

    def with_events(
        self,
        users: np.ndarray,
        items: np.ndarray,
        weights: np.ndarray,
        times: np.ndarray | None = None,
        kinds: np.ndarray | None = None,
    ) -> "EventLog":
        """Returns a log with the same ids and these events, which are sorted by user and then by time.

        The weight of each kind is estimated again, from these events alone.
        """
        columns = self.columns
        if kinds is not None:
            weighed = weighed_kinds(
                columns.kinds, kinds, pair_keys(users, items), times, weights > 0
            )
            columns = columns.model_copy(update={"kinds": weighed})
        histories = histories_of(columns, users, items, len(self.users), weights, times, kinds)
        histories = histories.after_undoing()
        shares = user_shares(histories, len(self.items))
        confidences = None if kinds is None else weights
        return EventLog(
            columns, self.users, self.items, histories, shares, times, kinds, confidences
        )

    def filter(self, is_kept: np.ndarray) -> "EventLog":
        """Returns a log with the same ids, as if the events outside the mask had never happened."""
        events = self.histories
        return self.renumbered(is_kept, events.rows[is_kept], events.items[is_kept])

    def renumbered(self, is_kept: np.ndarray, users: np.ndarray, items: np.ndarray) -> "EventLog":
        """Does what `filter` does, with these numbers for the kept events' users and items."""
        return self.with_events(
            users,
            items,
            self._row_weights[is_kept],
            _taken(self.times, is_kept),
            _taken(self.kinds, is_kept),
        )

    def histories_for(
        self,
        other: "EventLog",
        is_kept: np.ndarray,
        users: np.ndarray,
        items: np.ndarray,
        count: int,
    ) -> Histories:
        """Returns the kept events as `count` histories, weighed as a model of the `other` log would.

        `users` and `items` map this log's numbers to the new ones.
        """
        return histories_of(
            other.columns,
            users[self.histories.rows[is_kept]],
            items[self.histories.items[is_kept]],
            count,
            self._row_weights[is_kept],
            _taken(self.times, is_kept),
            _taken(self.kinds, is_kept),
        ).after_undoing()

    def without_events(self) -> "EventLog":
        """Returns a log of the items alone, with nothing about any user."""
        return EventLog(
            self.columns, self.users.emptied(), self.items, Histories.empty(0), self.shares
        )

    def as_events(self) -> Events:
        """Turns the log back into rows.

        Items without an event come first, each in a row with no user.
        """
        idle = np.flatnonzero(~self.is_met)

        # Puts a filler for each item without an event in front of the events' values.
        def after_idle(filler: float, values: np.ndarray) -> np.ndarray:
            return np.concatenate([np.full(len(idle), filler, values.dtype), values])

        user_numbers = after_idle(-1, self.histories.rows)
        users = self.users.table.take(pa.array(user_numbers, mask=user_numbers < 0))
        items = self.items.table.take(np.concatenate([idle, self.histories.items]))
        columns = dict(zip(users.column_names, users.columns, strict=True))
        columns |= dict(zip(items.column_names, items.columns, strict=True))
        return Events(
            pa.table(columns),
            after_idle(0, self._row_weights),
            np.arange(len(user_numbers)),
            None if self.times is None else after_idle(-np.inf, self.times),
            self.columns.day,
            None if self.kinds is None else after_idle(-1, self.kinds),
        )

    @property
    def _row_weights(self) -> np.ndarray:
        return self.histories.weights if self.confidences is None else self.confidences

    def save(self, upload: Upload) -> None:
        for name, ids in (("users", self.users), ("items", self.items)):
            add_table(upload, f"events/{name}.arrow", ids.table)
            add_array(upload, f"events/{name}_index.npy", ids.index)
        for name in _HISTORY_FILES:
            add_array(upload, f"events/history_{name}.npy", getattr(self.histories, name))
        add_array(upload, "events/shares.npy", self.shares)
        optional = {
            "times": self.times,
            "kinds": self.kinds,
            "confidences": self.confidences,
            "roles": self.histories.roles,
        }
        for name, values in optional.items():
            if values is not None:
                add_array(upload, f"events/{name}.npy", values)

    @classmethod
    def load(cls, stored: StoredModel) -> "EventLog | None":
        if (columns := stored.metadata.events) is None:
            return None
        users, items = (
            IdTable(
                map_table(stored, f"events/{side}s.arrow"),
                columns.of(side),
                map_array(stored, f"events/{side}s_index.npy"),
                columns.id_rule,
            )
            for side in ("user", "item")
        )
        times = _optional_array(stored, "times")
        kinds = _optional_array(stored, "kinds")
        confidences = _optional_array(stored, "confidences")
        roles = _optional_array(stored, "roles")
        starts, numbers, weights = (
            map_array(stored, f"events/history_{name}.npy") for name in _HISTORY_FILES
        )
        histories = Histories(
            starts, numbers, weights, times if columns.has_baskets else None, roles, kinds
        )
        shares = map_array(stored, "events/shares.npy")
        return cls(columns, users, items, histories, shares, times, kinds, confidences)


class LoggedEvents(NamedTuple):
    """A log, with the rows that it was made of."""

    log: EventLog
    events: Events
    rows: np.ndarray  # For each event of the log, its row in `events`

    @classmethod
    def of(
        cls,
        events: Events,
        columns: EventColumns,
        about_users: Sequence[str] = (),
        about_items: Sequence[str] = (),
    ) -> "LoggedEvents":
        """Builds the log, leaving out rows with a NULL id.

        `about_users` and `about_items` are further columns to keep, from each one's latest row.
        """
        users, user_numbers = IdTable.of(events.rows, columns.user, about_users, columns.id_rule)
        items, item_numbers = IdTable.of(events.rows, columns.item, about_items, columns.id_rule)
        rows = np.flatnonzero((user_numbers >= 0) & (item_numbers >= 0))
        # Without a time, the rows' order must change nothing.
        keys = user_numbers if events.times is not None else pair_keys(user_numbers, item_numbers)
        rows = rows[np.argsort(keys[rows], kind="stable")]
        log = EventLog(columns, users, items, Histories.empty(0), np.zeros(0)).with_events(
            user_numbers[rows],
            item_numbers[rows],
            events.weights[rows],
            _taken(events.times, rows),
            _taken(events.kinds, rows),
        )
        return cls(log, events, rows)

    def part(self, is_kept: np.ndarray) -> EventLog:
        """Returns the log of the kept events alone, as if the query had returned no others.

        It lacks the ids that only other events have, and describes the rest by their latest kept
        row.
        """
        log = self.log
        rows = self.rows[is_kept]
        users, user_numbers = _ids_among(
            log.users, log.histories.rows[is_kept], self.events.rows, rows
        )
        items, item_numbers = _ids_among(
            log.items, log.histories.items[is_kept], self.events.rows, rows
        )
        return replace(log, users=users, items=items).renumbered(
            is_kept, user_numbers, item_numbers
        )

    def filter(self, is_kept: np.ndarray) -> "LoggedEvents":
        return LoggedEvents(self.part(is_kept), self.events, self.rows[is_kept])


def _ids_among(
    ids: IdTable, numbers: np.ndarray, source: pa.Table, rows: np.ndarray
) -> tuple[IdTable, np.ndarray]:
    """Returns the table of the ids that occur in `numbers`, and `numbers` translated to that table.

    Each id's other columns come from its last row of `source`. `rows` has a row for each of
    `numbers`.
    """
    last_rows = np.full(len(ids), -1)
    np.maximum.at(last_rows, numbers, rows)
    is_kept = last_rows >= 0
    kept_ids, renumbered = ids.filter(is_kept)
    table = kept_ids.table
    described = [name for name in table.column_names if name not in ids.names]
    for name, spelling in ColumnNames(source.column_names).bind_all(described).items():
        values = plain(source[spelling].take(last_rows[is_kept]))
        table = table.set_column(table.column_names.index(name), name, values)
    return replace(kept_ids, table=table), renumbered[numbers]


def _optional_array(stored: StoredModel, name: str) -> np.ndarray | None:
    file = f"events/{name}.npy"
    return map_array(stored, file) if file in stored.manifest.files else None


def _taken(values: np.ndarray | None, chosen: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[chosen]
