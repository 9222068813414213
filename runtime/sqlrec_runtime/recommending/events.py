"""A log of who did what: its users, its items, and each user's events in time order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable, fingerprints, mixed
from sqlrec_runtime.data.labels import encode_label
from sqlrec_runtime.data.time_order import time_values
from sqlrec_runtime.data.values import floats, plain, reading
from sqlrec_runtime.errors import Error
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.lists.event_columns import EventColumns
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.store.arrays import add_array, add_table, map_array, map_table
from sqlrec_runtime.store.store import StoredModel, Upload

_RANDOM_SHARE = 0.2
_TIMES = "events/times.npy"
_HISTORY_FILES = ("starts", "items", "weights")


class Events(NamedTuple):
    """Rows, oldest first. A row of weight 0 was seen but not liked."""

    rows: pa.Table
    weights: np.ndarray
    times: np.ndarray | None = None  # Days, or the column's own numbers. NULL is -inf.

    @classmethod
    def read(cls, rows: pa.Table, columns: EventColumns, label: Label) -> "Events":
        """Rows may lack the time, the weight and the label. They then count in their order, as 1."""
        names, weights = ColumnNames(rows.column_names), np.ones(len(rows), np.float32)
        if name := columns.weight and names.find(columns.weight):
            with reading(name, rows[name], "numbers"):
                weights = floats(rows[name]).astype(np.float32)
            if not (np.isfinite(weights) & (weights >= 0)).all():
                raise Error(
                    f"The weight {name} must be a number of 0 or more in every row. Use coalesce "
                    "or a filter in the query."
                )
        if name := label.column and names.find(label.column):
            with reading(name, rows[name], "labels"):
                weights = weights * (encode_label(label, plain(rows[name])) == 1)
        if not (name := columns.time and names.find(columns.time)):
            return cls(rows, weights)
        times = time_values(name, rows[name], columns.date_order)
        times = np.where(np.isnan(times), -np.inf, times)
        # Queries return rows in any order, and the ids' own order would be one to learn.
        ties = mixed(fingerprints(rows, columns.item, columns.id_rule), times.view(np.uint64))
        order = np.lexsort((ties, times))
        return cls(rows.take(order), weights[order], times[order])

    def filter(self, kept: np.ndarray) -> "Events":
        times = None if self.times is None else self.times[kept]
        return Events(self.rows.filter(kept), self.weights[kept], times)


@dataclass(frozen=True)
class EventLog:
    columns: EventColumns
    users: IdTable
    items: IdTable
    histories: Histories  # A row for each user
    shares: np.ndarray  # Of the users who like each item, also where the events are not kept
    times: np.ndarray | None = None  # Beside the histories' events

    @classmethod
    def of(
        cls,
        events: Events,
        columns: EventColumns,
        about_users: Sequence[str] = (),
        about_items: Sequence[str] = (),
    ) -> "EventLog":
        """Rows with a NULL id are left out. A user or an item is described by its latest row."""
        (users, who), (items, what) = (
            IdTable.of(events.rows, ids, others, columns.id_rule)
            for ids, others in ((columns.user, about_users), (columns.item, about_items))
        )
        order = np.flatnonzero((who >= 0) & (what >= 0))
        # Without a time, the rows' order must change nothing.
        keys = (who[order],) if events.times is not None else (what[order], who[order])
        order = order[np.lexsort(keys)]
        histories = Histories.of(who[order], what[order], len(users), events.weights[order])
        times = None if events.times is None else events.times[order]
        return cls(columns, users, items, histories, _shares(histories, len(items)), times)

    @property
    def keeps_events(self) -> bool:
        return len(self.users) > 0

    @cached_property
    def liked(self) -> Histories:
        return self.histories.liked()

    @cached_property
    def is_met(self) -> np.ndarray:
        """For each item, whether it has an event. One that is held out may have none."""
        return np.bincount(self.histories.items, minlength=len(self.items)) > 0

    def without_events(self) -> "EventLog":
        """The items alone, with nothing about any user."""
        return replace(self, users=self.users.emptied(), histories=Histories.empty(0), times=None)

    def as_events(self) -> Events:
        """Items without a kept event come first, each in a row with no user."""
        events, idle = self.histories, np.flatnonzero(~self.is_met)
        who = np.concatenate([np.full(len(idle), -1), events.rows])
        users = self.users.table.take(pa.array(who, mask=who < 0))
        items = self.items.table.take(np.concatenate([idle, events.items]))
        columns = dict(zip(users.column_names, users.columns, strict=True))
        columns |= dict(zip(items.column_names, items.columns, strict=True))
        return Events(pa.table(columns), np.concatenate([np.zeros(len(idle)), events.weights]))

    def hold_out(
        self, seed: int, share: float | None = None, max_users: int | None = None
    ) -> tuple["EventLog", Histories]:
        """The log to train on, and for each user the liked events that it lacks.

        With a time, those are the latest new items, and what came after them goes too. A user keeps
        one item to be scored by. Of more users than `max_users`, a sample gives events.
        """
        random, events = np.random.default_rng(seed), self.histories
        rows, is_liked = events.rows, events.weights > 0
        pairs = rows * np.int64(len(self.items)) + events.items
        if self.times is not None:  # A repeat is the user's own item by then, which no list holds.
            is_first = np.zeros(len(rows), bool)
            is_first[np.unique(pairs, return_index=True)[1]] = True
            is_liked &= is_first
        liked = events.filter(is_liked).matrix(len(self.items))
        counts = np.diff(liked.indptr)
        giving = random.permutation(np.flatnonzero(counts > 1))[:max_users]
        share = share or (0 if self.times is not None else _RANDOM_SHARE)
        wanted = np.zeros(len(events), np.int64)
        wanted[giving] = np.clip(np.rint(share * counts[giving]), 1, counts[giving] - 1)
        if self.times is not None:
            cuts = events.starts[1:].copy()
            cuts[giving] = np.flatnonzero(is_liked)[(liked.indptr[1:] - wanted)[giving]]
            is_held = np.arange(len(rows)) >= cuts[rows]
        else:
            owners = np.repeat(np.arange(len(events)), counts)
            shuffled = np.argsort(owners + random.random(len(owners)), kind="stable")
            chosen = shuffled[np.arange(len(owners)) - liked.indptr[owners] < wanted[owners]]
            # All events of a pair go together, or a repeat would give the answer away.
            is_held = np.isin(
                pairs, owners[chosen] * np.int64(len(self.items)) + liked.indices[chosen]
            )
        return self._filter(~is_held), events.filter(is_held & is_liked)

    def without(self, places: np.ndarray) -> "EventLog":
        """The log without the user-item pairs at these places, nor, with a time, what followed them."""
        events = self.histories
        rows = events.rows
        if self.times is None:
            pairs = rows * np.int64(len(self.items)) + events.items
            return self._filter(~np.isin(pairs, pairs[places]))
        cuts = events.starts[1:].copy()
        np.minimum.at(cuts, rows[places], places)
        return self._filter(np.arange(len(rows)) < cuts[rows])

    def with_events(self, events: Histories, times: np.ndarray | None) -> "EventLog":
        return replace(self, histories=events, shares=_shares(events, len(self.items)), times=times)

    def _filter(self, kept: np.ndarray) -> "EventLog":
        return self.with_events(
            self.histories.filter(kept), None if self.times is None else self.times[kept]
        )

    def save(self, upload: Upload) -> None:
        for name, ids in (("users", self.users), ("items", self.items)):
            add_table(upload, f"events/{name}.arrow", ids.table)
            add_array(upload, f"events/{name}_index.npy", ids.index)
        for name in _HISTORY_FILES:
            add_array(upload, f"events/history_{name}.npy", getattr(self.histories, name))
        add_array(upload, "events/shares.npy", self.shares)
        if self.times is not None:
            add_array(upload, _TIMES, self.times)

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
        histories = Histories(
            *(map_array(stored, f"events/history_{n}.npy") for n in _HISTORY_FILES)
        )
        times = map_array(stored, _TIMES) if _TIMES in stored.manifest.files else None
        return cls(columns, users, items, histories, map_array(stored, "events/shares.npy"), times)


def _shares(histories: Histories, item_count: int) -> np.ndarray:
    users = np.bincount(histories.matrix(item_count).indices, minlength=item_count)
    return (users / max(len(histories), 1)).astype(np.float32)
