"""The events that a model of two towers keeps, which grow with each warm start and slice."""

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
    """The rows of one data set as events."""

    logged: LoggedEvents
    features: Sequence[Feature]
    columns: EventColumns  # With all id columns, of which the log may need only the first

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
        """The `earlier` log with these events, or with those that a mask over their log keeps.

        An event that comes again takes the place of its earlier copies, so a rerun adds nothing.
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
        if earlier.columns.day != self.columns.day:
            return None
        return max(filter(None, [earlier.columns.now, self.columns.now]), default=None)

    def dataset_rows(self, is_chosen: np.ndarray) -> np.ndarray:
        """The places in the data set of the events that a mask over their log chooses."""
        return self.logged.events.places[self.logged.rows[is_chosen]]

    def weighed(self, targets: Targets, is_kept: np.ndarray | None = None) -> Targets:
        """Multiplies each row's weight by that of its kind, which only the kept events decide.

        Dislikes, undone events and the events that are not kept are no positives.
        """
        assert targets.items is not None
        log = self.logged.log
        if is_kept is None:
            is_kept = np.ones(len(self.logged.rows), bool)
        kept = log.filter(is_kept).histories
        rows = self.dataset_rows(is_kept)
        weights = np.zeros(len(targets.labels), np.float32)
        weights[rows] = kept.weights
        is_barring = np.zeros(len(weights), bool)
        is_barring[rows] = kept.roles == GOAL
        labels = item_labels(targets.items, weights > 0)
        return replace(targets, labels=labels, weights=weights, is_barring=is_barring)


def report_joint_ids(log: EventLog) -> None:
    """A column of context, such as a device, makes several users of one."""
    if len(names := log.users.names) > 1:
        text = (
            f"A user is each combination of {listing(names)}, and has own items of their own. If "
            "one of these is context, such as a device, leave it out, or name the seen pairs in EXCEPT."
        )
        emit(Notice(text))


def _logged(events: Events, columns: EventColumns, features: Sequence[Feature]) -> LoggedEvents:
    ids = {
        side: _telling(events.rows, columns.of(side), columns.id_rule) for side in ("user", "item")
    }
    about = (side_columns(features, side) for side in ids)
    return LoggedEvents.of(events, columns.model_copy(update=ids), *about)


def _telling(rows: pa.Table, names: list[str], id_rule: int) -> list[str]:
    """The first column that settles the others, as an item's id settles its category, or else all."""
    if len(names) == 1:
        return names
    id_count = len(np.unique(fingerprints(rows, names, id_rule)))
    for name in names:
        if len(np.unique(fingerprints(rows, [name], id_rule))) == id_count:
            return [name]
    return names


def _not_among(old: Events, new: Events, ids: EventColumns) -> Events:
    """An event comes again with its user, item and kind and, if both are on one clock, its time."""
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
    return old.day is not None and old.day == new.day


def _joined(old: Events, new: Events, ids: EventColumns, names: list[str]) -> Events:
    """Unless they are on one clock, the new events simply follow the old."""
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
    """The `old` rows with the new spelling of each id that the source has come to write otherwise."""
    for name, new_name in ColumnNames(new.column_names).bind_all(names).items():
        known, numbers = IdTable.of(old, [name])
        distinct = IdTable.of(new, [name])[0].table
        found = known.numbers(distinct)
        goes_on = continuing(known.exact_numbers(distinct), found, not holds_text(new[new_name]))
        if goes_on.any():
            places = np.full(len(known) + 1, -1)
            places[found[goes_on]] = np.flatnonzero(goes_on)
            changed = pa.array(places[numbers], mask=places[numbers] < 0)
            spellings = spelled_ids(plain(distinct[name])).take(changed)
            column = pc.coalesce(spellings, spelled_ids(plain(old[name])))
            old = old.set_column(old.column_names.index(name), name, column)
    return old


def _of_one_type(old: pa.Array, new: pa.Array, is_id: bool) -> tuple[pa.Array, pa.Array]:
    try:
        cast = old.cast(new.type)
        if not is_id or spelled_ids(cast).equals(spelled_ids(old)):
            return cast, new
    except pa.ArrowException:
        pass
    return (spelled_ids(old), spelled_ids(new)) if is_id else (pa.nulls(len(old), new.type), new)
