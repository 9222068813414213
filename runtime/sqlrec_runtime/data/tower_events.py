"""The events that a model of two towers keeps, which grow with each warm start and slice."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dataset import Dataset
from sqlrec_runtime.data.events import EventLog, Events
from sqlrec_runtime.data.id_table import fingerprints
from sqlrec_runtime.data.ids import spelled_ids
from sqlrec_runtime.data.values import plain
from sqlrec_runtime.spec.columns import Feature, Label, columns_of
from sqlrec_runtime.spec.event_columns import EventColumns, side_columns
from sqlrec_runtime.spec.names import ColumnNames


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
        events = _joined(
            earlier.as_events(), events, [*columns.user, *columns.item], columns_of(features)
        )
    keys = {side: _telling(events.rows, columns.of(side)) for side in ("user", "item")}
    about = (side_columns(features, side) for side in keys)
    return EventLog.of(events, columns.model_copy(update=keys), *about)


def _telling(rows: pa.Table, names: list[str]) -> list[str]:
    """The first column alone, if it settles the others, as an item's id settles its category."""
    if len(names) == 1:
        return names
    first, whole = (len(np.unique(fingerprints(rows, each))) for each in (names[:1], names))
    return names[:1] if first == whole else names


def _joined(old: Events, new: Events, pair: list[str], names: list[str]) -> Events:
    old = old.filter(~np.isin(fingerprints(old.rows, pair), fingerprints(new.rows, pair)))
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


def _of_one_type(old: pa.Array, new: pa.Array, is_id: bool) -> tuple[pa.Array, pa.Array]:
    try:
        cast = old.cast(new.type)
        if not is_id or spelled_ids(cast).equals(spelled_ids(old)):
            return cast, new
    except pa.ArrowException:
        pass
    return (spelled_ids(old), spelled_ids(new)) if is_id else (pa.nulls(len(old), new.type), new)
