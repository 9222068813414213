"""Reads a training's events, which settle their clock and their kinds, and checks given ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, holds_text
from sqlrec_runtime.errors import Error, closest, count_of, listing
from sqlrec_runtime.recommending.events import EventLog, Events
from sqlrec_runtime.recommending.kinds import kind_names, kind_numbers, roles_of, standing_goals
from sqlrec_runtime.recommending.times import event_times, first_and_last, spelled_time
from sqlrec_runtime.reporting import emit, filtering
from sqlrec_runtime.spec.columns import Label
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.lists.event_columns import EventColumns, EventKind, kind_name
from sqlrec_runtime.spec.lists.event_options import KindOptions
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.values.names import ColumnNames

_MISSPELT = 0.85
_OUTSIZED_ITEMS = 2000  # A user with more, and many times as many as a busy user, is outsized.
_OUTSIZED_FACTOR = 20
_LEAST_KEPT = 100
FAR_YEARS = 10
_SAMPLED_ROWS = 1000


def training_events(
    rows: pa.Table, columns: EventColumns, label: Label, options: KindOptions
) -> tuple[Events, EventColumns]:
    """The events, and the columns with their clock and kinds. Kinds that it has keep their places."""
    if columns.kind is not None:
        column = ColumnNames(rows.column_names).bind(columns.kind)
        names = sorted(kind_names(column, rows[column])[0])
        kinds = _with_roles([*(kind.name for kind in columns.kinds), *names], options)
        columns = columns.model_copy(update={"kinds": kinds})
    events = _without_stray_times(Events.read(rows, columns, label), str(columns.time))
    now = None
    if events.times is not None and events.day is not None:
        _, now = first_and_last(events.times, events.day)
    return events, columns.model_copy(update={"day": events.day, "now": now, "has_baskets": True})


def given_events(rows: pa.Table, columns: EventColumns, label: Label) -> Events:
    """They may well be later than the training's, so only a time many years on is a stray."""
    events = Events.read(rows, columns, label)
    return _with_oldest(events, _are_far_ahead(events, columns))


def warn_of_odd_rows(rows: pa.Table, columns: EventColumns, title: str) -> None:
    events = Events.read(rows, columns.model_copy(update={"weight": None}), Label("", "retrieval"))
    if strays := int(_are_far_ahead(events, columns).sum()):
        text = (
            f"In {count_of(strays, 'row')} of {title}, {columns.time} lies over {FAR_YEARS} years "
            "after the training's events. Such stray times count as the oldest."
        )
        emit(Notice(text, warning=True))
    if events.kinds is not None and (unknown := int((events.kinds < 0).sum())):
        text = (
            f"In {count_of(unknown, 'row')} of {title}, {columns.kind} is none of the model's kinds, "
            f"which are {listing(kind.name for kind in columns.kinds)}. Those rows are ignored."
        )
        emit(Notice(text, warning=True))


def liked_goals(rows: pa.Table, columns: EventColumns, label: Label) -> np.ndarray:
    """A mask of the rows that name a user and an item, and are liked goal events that none undoes."""
    can_undo = any(kind.role == "undo" for kind in columns.kinds)
    columns = columns.model_copy(
        update={"time": columns.time if can_undo else None, "weight": None}
    )
    events = Events.read(rows, columns, label)
    users, items = (
        fingerprints(events.rows, ids, columns.id_rule) for ids in (columns.user, columns.item)
    )
    is_wanted = (events.weights > 0) & (users != 0) & (items != 0)
    if events.kinds is not None:
        roles = roles_of(events.kinds, columns.kinds)
        pairs = fingerprints(events.rows, [*columns.user, *columns.item], columns.id_rule)
        is_wanted &= standing_goals(pairs, events.times, roles)
    return is_wanted[np.argsort(events.places)]


def without_excess(log: EventLog) -> np.ndarray | None:
    """A mask that keeps only the latest events of outsized users, such as crawlers, if there are any."""
    events = log.histories
    if events.lengths.max(initial=0) <= _OUTSIZED_ITEMS:
        return None
    item_counts = np.diff(events.matrix(len(log.items)).indptr)
    busy = int(np.quantile(item_counts, 0.99, method="lower"))
    is_outsized = item_counts > max(_OUTSIZED_ITEMS, _OUTSIZED_FACTOR * busy)
    if not is_outsized.any():
        return None
    kept = max(busy, _LEAST_KEPT)
    emit(
        Notice(
            f"The events have {count_of(int(is_outsized.sum()), 'user')} with up to "
            f"{item_counts.max():,} items, where 99% have at most {busy:,}. The model learns from "
            f"only {kept:,} events of such a user, and keeps the rest as that user's own."
        )
    )
    return ~is_outsized[events.rows] | (events.events_back < kept)


def refuse_misnamed_columns(
    rows: pa.Table, columns: EventColumns, model: ModelMetadata, title: str
) -> None:
    """Rows may lack the time, kind, weight and label, but must not hold one under another name."""
    optional = [*columns.describing, *model.label.columns]
    read = ColumnNames([*columns.user, *columns.item, *optional, *model.columns])
    others = [name for name in rows.column_names if not read.find(name)]
    for name in optional:
        if ColumnNames(rows.column_names).find(name):
            continue
        meant = closest(name, others, cutoff=_MISSPELT)
        if meant is None and name == columns.time:
            meant = next((each for each in others if _runs_back(rows, each, columns)), None)
        elif meant is None and name == columns.kind:
            meant = next((each for each in others if _holds_kinds(rows, each, columns)), None)
        elif meant is None and name == model.label.column:
            meant = next((each for each in others if name.lower() in each.lower().split("_")), None)
        if meant is not None:
            raise Error(
                f"{title} has {meant}, where the model reads {name}. Write {meant} AS {name} or, if "
                f"it means something else, leave {meant} out."
            )


def _runs_back(rows: pa.Table, name: str, columns: EventColumns) -> bool:
    """Whether the column is a clock by which some user's rows are not oldest first."""
    if pa.types.is_nested(rows[name].type) or name.lower().endswith("id"):
        return False
    try:
        with filtering(lambda _: None):
            times, day = event_times(name, rows[name], columns.date_order)
    except Error:
        return False
    if day is None:
        return False
    users = fingerprints(rows, columns.user, columns.id_rule)
    order = np.argsort(users, kind="stable")
    is_earlier = times[order][1:] < times[order][:-1]
    return bool((is_earlier & (np.diff(users[order]) == 0)).any())


def _holds_kinds(rows: pa.Table, name: str, columns: EventColumns) -> bool:
    """Whether most of the column's texts are the model's kinds. Codes could be any small numbers."""
    if not len(rows) or not holds_text(rows[name]):
        return False
    sample = rows[name][:_SAMPLED_ROWS]
    return bool((kind_numbers(name, sample, columns.kinds) >= 0).mean() > 0.5)


def _with_roles(names: list[str], options: KindOptions) -> list[EventKind]:
    """A kind that an option names has its role later on, even if no event has it yet."""
    roles = {kind_name(each): role for role, kinds in options.by_role.items() for each in kinds}
    return [
        EventKind(name=name, role=roles.get(name, "evidence"), weight=roles.get(name) == "goal")
        for name in dict.fromkeys([*names, *roles])
    ]


def _without_stray_times(events: Events, column: str) -> Events:
    """An event long after all others has no credible time, so it counts as one without a time."""
    if events.times is None:
        return events
    if missing := int(np.isinf(events.times).sum()):
        text = f"{column} is NULL in {count_of(missing, 'row')}. They count as the oldest events."
        emit(Notice(text, warning=True))
    if events.day is None:
        return events
    _, now = first_and_last(events.times, events.day)
    is_stray = events.times > now
    if not is_stray.any():
        return events
    emit(
        Notice(
            f"The events end on {spelled_time(now, events.day)}, and {column} lies far beyond that "
            f"in {count_of(int(is_stray.sum()), 'row')}. Such stray times count as unknown, and "
            "their events as the oldest.",
            warning=True,
        )
    )
    return _with_oldest(events, is_stray)


def _are_far_ahead(events: Events, columns: EventColumns) -> np.ndarray:
    if events.times is None or events.day is None or columns.now is None or columns.day is None:
        return np.zeros(len(events.rows), bool)
    return events.times / events.day > columns.now / columns.day + 365 * FAR_YEARS


def _with_oldest(events: Events, is_stray: np.ndarray) -> Events:
    if events.times is None or not is_stray.any():
        return events
    times = np.where(is_stray, -np.inf, events.times)
    return replace(events, times=times).take(np.argsort(times, kind="stable"))
