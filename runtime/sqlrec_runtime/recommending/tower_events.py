"""Builds the log of events that a model of two towers stores beside its weights.

The towers learn from rows, but their lists must leave out the items that a user already has, and
the log says which those are. It grows with each warm start and each slice of online training, so
most of this file merges new events into an earlier log.

An event's *kind* is the value of the column FOR kind, and the *goal* is the kind that lists aim
for, such as a purchase. A *slice* is one portion of an online training's rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import IdTable, fingerprints, holds_text, mixed
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.labels import Targets, item_labels
from sqlrec_runtime.data.second_try import continuing
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.errors import listing
from sqlrec_runtime.recommending.event_reading import training_events
from sqlrec_runtime.recommending.events import EventLog, Events, LoggedEvents
from sqlrec_runtime.recommending.kinds import GOAL
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.columns import Feature, Label, columns_of
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import EventColumns, side_columns
from sqlrec_runtime.spec.lists.event_options import KindOptions
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames


@dataclass(frozen=True)
class TowerEvents:
    """The rows of one training data set, read as events."""

    logged: LoggedEvents
    features: Sequence[Feature]
    columns: EventColumns  # It has all id columns. The log may keep only one for users or items.

    @classmethod
    def read(
        cls,
        dataset: Dataset,
        columns: EventColumns,
        features: Sequence[Feature],
        label: Label,
        kinds: KindOptions,
    ) -> "TowerEvents":
        rows = dataset.table([*columns_of(features), *columns.describing, *label.columns])
        events, columns = training_events(rows, columns, label, kinds)
        return cls(_logged(events, columns, features), features, columns)

    def log_after(self, earlier: EventLog | None, is_kept: np.ndarray | None = None) -> EventLog:
        """Returns the `earlier` log with these events added, or only those that `is_kept` marks.

        An event that comes again replaces its earlier copies, so a rerun adds nothing.
        """
        if earlier is None:
            return self.logged.log if is_kept is None else self.logged.part(is_kept)
        new = self.logged.events
        old = _not_among(earlier.as_events(), new, self.columns)
        if is_kept is not None:
            new = new.take(np.sort(self.logged.rows[is_kept]))
        events = _joined(old, new, self.columns, columns_of(self.features))
        columns = self.columns.model_copy(
            update={"day": events.day, "now": self._now_after(earlier)}
        )
        return _logged(events, columns, self.features).log

    def _now_after(self, earlier: EventLog) -> float | None:
        """Returns the later of the two logs' last times, or None if their times are in different units."""
        if earlier.columns.day != self.columns.day:
            return None
        return max(filter(None, [earlier.columns.now, self.columns.now]), default=None)

    def dataset_rows(self, is_chosen: np.ndarray) -> np.ndarray:
        """Returns the data set's row numbers of the events that a mask over their log chooses."""
        return self.logged.events.places[self.logged.rows[is_chosen]]

    def weighed(self, targets: Targets, is_kept: np.ndarray | None = None) -> Targets:
        """Multiplies each row's weight by that of its kind, which is estimated from the kept events
        alone.

        Dislikes, undone events and the events that are not kept do not count as positives.
        """
        assert targets.items is not None
        log = self.logged.log
        if is_kept is None:
            is_kept = np.ones(len(self.logged.rows), bool)
        kept_events = log.filter(is_kept).histories
        rows = self.dataset_rows(is_kept)
        weights = np.zeros(len(targets.labels), np.float32)
        weights[rows] = kept_events.weights
        # Whether a row is a goal event, which keeps its item off its user's list in validation
        is_barring = np.zeros(len(weights), bool)
        is_barring[rows] = kept_events.roles == GOAL
        labels = item_labels(targets.items, weights > 0)
        return replace(targets, labels=labels, weights=weights, is_barring=is_barring)


def report_joint_ids(log: EventLog) -> None:
    """Notes that users are identified by several columns, if they are.

    A column of context among them, such as a device, would split one user into several.
    """
    names = log.users.names
    if len(names) > 1:
        text = (
            f"A user is each combination of {listing(names)}, and a list leaves out only the items "
            "of that combination. If one of these columns is context, such as a device, leave it "
            "out, or name the seen pairs in EXCEPT."
        )
        emit(Notice(text))


def _logged(events: Events, columns: EventColumns, features: Sequence[Feature]) -> LoggedEvents:
    ids = {
        side: _identifying_columns(events.rows, columns.of(side), columns.id_rule)
        for side in ("user", "item")
    }
    about_users = side_columns(features, "user")
    about_items = side_columns(features, "item")
    return LoggedEvents.of(events, columns.model_copy(update=ids), about_users, about_items)


def _identifying_columns(rows: pa.Table, names: list[str], id_rule: int) -> list[str]:
    """Returns the first column that determines the others, as an item's id does its category, or else all."""
    if len(names) == 1:
        return names
    id_count = len(np.unique(fingerprints(rows, names, id_rule)))
    for name in names:
        if len(np.unique(fingerprints(rows, [name], id_rule))) == id_count:
            return [name]
    return names


def _not_among(old: Events, new: Events, ids: EventColumns) -> Events:
    """Returns the old events that do not come again among the new.

    Two events are the same if they have the same user, item and kind and, if their times can be
    compared, the same time.
    """
    pair = [*ids.user, *ids.item]
    if ids.id_rule == ID_RULE:
        old = replace(old, rows=_respelled(old.rows, new.rows, pair))
    if old.kinds is None and new.kinds is not None:  # Without a kind, they were goal events.
        goal = next(number for number, kind in enumerate(ids.kinds) if kind.role == "goal")
        old = replace(old, kinds=np.full(len(old.rows), goal, np.int16))

    def keys_of(events: Events) -> np.ndarray:
        keys = fingerprints(events.rows, pair, ids.id_rule)
        if events.kinds is not None:
            keys = mixed(keys, events.kinds.astype(np.uint64))
        if events.times is not None and _share_a_clock(old, new):
            keys = mixed(keys, events.times.view(np.uint64))
        return keys

    return old.take(np.flatnonzero(~np.isin(keys_of(old), keys_of(new))))


def _share_a_clock(old: Events, new: Events) -> bool:
    """Whether both have real times, in the same units."""
    return old.day is not None and old.day == new.day


def _joined(old: Events, new: Events, ids: EventColumns, names: list[str]) -> Events:
    """Merges two sets of events by time. If their times cannot be compared, the new follow the old."""
    columns = {}
    for name, spelling in ColumnNames(new.rows.column_names).bind_all(names).items():
        before = plain(old.rows[name])
        after = plain(new.rows[spelling])
        if before.type != after.type:
            before, after = _of_one_type(before, after, name in (*ids.user, *ids.item))
        columns[name] = pa.concat_arrays([before, after])
    places = np.arange(len(old.rows) + len(new.rows))
    weights = np.concatenate([old.weights, new.weights])
    events = Events(pa.table(columns), weights, places, times=places.astype(np.float64))
    if old.kinds is not None and new.kinds is not None:
        events = replace(events, kinds=np.concatenate([old.kinds, new.kinds]))
    if old.times is None or new.times is None or not _share_a_clock(old, new):
        return events
    times = np.concatenate([old.times, new.times])
    return replace(events, times=times, day=new.day).take(np.argsort(times, kind="stable"))


def _respelled(old: pa.Table, new: pa.Table, names: list[str]) -> pa.Table:
    """Returns the `old` rows with the new spelling of each id that the new rows write differently."""
    for name, new_name in ColumnNames(new.column_names).bind_all(names).items():
        known, numbers = IdTable.of(old, [name])
        distinct = IdTable.of(new, [name])[0].table
        old_numbers = known.numbers(distinct)
        is_respelled = continuing(
            known.exact_numbers(distinct), old_numbers, not holds_text(new[new_name])
        )
        if is_respelled.any():
            new_positions = np.full(len(known) + 1, -1)
            new_positions[old_numbers[is_respelled]] = np.flatnonzero(is_respelled)
            changed = pa.array(new_positions[numbers], mask=new_positions[numbers] < 0)
            spellings = spelled_ids(plain(distinct[name])).take(changed)
            column = pc.coalesce(spellings, spelled_ids(plain(old[name])))
            old = old.set_column(old.column_names.index(name), name, column)
    return old


def _of_one_type(old: pa.Array, new: pa.Array, is_id: bool) -> tuple[pa.Array, pa.Array]:
    """Converts a column's old and new values to one type.

    If the old cannot be cast to the new type, ids become text, and other old values become NULL.
    """
    try:
        cast = old.cast(new.type)
        if not is_id or spelled_ids(cast).equals(spelled_ids(old)):
            return cast, new
    except pa.ArrowException:
        pass
    if is_id:
        return spelled_ids(old), spelled_ids(new)
    return pa.nulls(len(old), new.type), new
