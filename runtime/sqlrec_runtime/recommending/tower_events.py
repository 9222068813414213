"""The events that a model of two towers keeps, which grow with each warm start and slice."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.id_table import IdTable, fingerprints, holds_text
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.second_try import continuing
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.spec.columns import Feature, Label, columns_of
from sqlrec_runtime.spec.lists.event_columns import EventColumns, side_columns
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames


def extended_log(
    earlier: EventLog | None,
    dataset: Dataset,
    columns: EventColumns,
    features: Sequence[Feature],
    label: Label,
) -> EventLog:
    """A pair that comes again takes the place of its earlier events, so a rerun adds nothing."""
    rows = dataset.table(
        [*columns_of(features), *filter(None, (columns.time, columns.weight, label.column))]
    )
    events = Events.read(rows, columns, label)
    if earlier is not None:
        events = _joined(earlier.as_events(), events, columns, columns_of(features))
    keys = {
        side: _telling(events.rows, columns.of(side), columns.id_rule) for side in ("user", "item")
    }
    about = (side_columns(features, side) for side in keys)
    return EventLog.of(events, columns.model_copy(update=keys), *about)


def _telling(rows: pa.Table, names: list[str], id_rule: int) -> list[str]:
    """The first column alone, if it settles the others, as an item's id settles its category."""
    if len(names) == 1:
        return names
    first, whole = (
        len(np.unique(fingerprints(rows, each, id_rule))) for each in (names[:1], names)
    )
    return names[:1] if first == whole else names


def _joined(old: Events, new: Events, ids: EventColumns, names: list[str]) -> Events:
    pair = [*ids.user, *ids.item]
    if ids.id_rule == ID_RULE:
        old = old._replace(rows=_respelled(old.rows, new.rows, pair))
    old_pairs = fingerprints(old.rows, pair, ids.id_rule)
    old = old.filter(~np.isin(old_pairs, fingerprints(new.rows, pair, ids.id_rule)))
    columns = {}
    for name, spelling in ColumnNames(new.rows.column_names).bind_all(names).items():
        before, after = plain(old.rows[name]), plain(new.rows[spelling])
        if before.type != after.type:
            before, after = _of_one_type(before, after, name in pair)
        columns[name] = pa.concat_arrays([before, after])
    count = len(old.rows) + len(new.rows)
    return Events(
        pa.table(columns), np.concatenate([old.weights, new.weights]), np.arange(count * 1.0)
    )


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
