"""Reads rows as events (users' interactions with items), and checks them for common mistakes.

A training's rows settle what kinds of event there are, and whether the time column is a clock, that
is, holds real dates. Rows that come later, such as those of GIVEN, are read by what the training
settled. A stray time is one too far from all others to be believed. Its event counts as the oldest.

The *kind* of an event, such as 'view' or 'purchase', has a role. The goal is the kind that lists
aim for, and evidence is a lesser kind that may lead to it.
"""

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
from sqlrec_runtime.spec.values.sql import name_as_typed

# A column's name that is this similar (0 to 1) to an expected one is taken for a typo.
_MISSPELT = 0.85
# A user is outsized who has more than _OUTSIZED_ITEMS items, and also more than _OUTSIZED_FACTOR
# times as many as a busy user, who is the one at the 99th percentile.
_OUTSIZED_ITEMS = 2000
_OUTSIZED_FACTOR = 20
# Training keeps as many events of an outsized user as a busy user has items, and at least this many.
_LEAST_KEPT = 100
FAR_YEARS = 10  # A given time more than this many years after the training's last is a stray.
_SAMPLED_ROWS = 1000  # The rows that are read to tell whether a column holds kinds of event


def training_events(
    rows: pa.Table, columns: EventColumns, label: Label, options: KindOptions
) -> tuple[Events, EventColumns]:
    """Returns a training's events, and `columns` completed with the clock and the kinds that they show.

    Kinds that `columns` already has keep their numbers.
    """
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
    """Reads events that come after the training. Only a time many years later counts as a stray."""
    events = Events.read(rows, columns, label)
    return _with_strays_as_oldest(events, _are_far_ahead(events, columns))


def warn_of_odd_rows(rows: pa.Table, columns: EventColumns, title: str) -> None:
    """Warns of stray times and unknown kinds. `title` is what the message calls the rows."""
    events = Events.read(rows, columns.model_copy(update={"weight": None}), Label("", "retrieval"))
    if strays := int(_are_far_ahead(events, columns).sum()):
        text = (
            f"In {count_of(strays, 'row')} of {title}, {columns.time} lies over {FAR_YEARS} years "
            "after the training's events. Such stray times count as the oldest."
        )
        emit(Notice(text, warning=True))
    unknown = 0 if events.kinds is None else int((events.kinds < 0).sum())
    if unknown:
        text = (
            f"In {count_of(unknown, 'row')} of {title}, {columns.kind} is none of the model's kinds, "
            f"which are {listing(kind.name for kind in columns.kinds)}. Those rows are ignored."
        )
        emit(Notice(text, warning=True))


def liked_goals(rows: pa.Table, columns: EventColumns, label: Label) -> np.ndarray:
    """Returns a mask of the rows that are liked events of the goal's kind, such as purchases.

    A row does not count if its user or item is NULL, or if a later event, such as a refund, undoes
    it.
    """
    can_undo = any(kind.role == "undo" for kind in columns.kinds)
    columns = columns.model_copy(
        update={"time": columns.time if can_undo else None, "weight": None}
    )
    events = Events.read(rows, columns, label)
    users = fingerprints(events.rows, columns.user, columns.id_rule)
    items = fingerprints(events.rows, columns.item, columns.id_rule)
    is_goal = (events.weights > 0) & (users != 0) & (items != 0)
    if events.kinds is not None:
        roles = roles_of(events.kinds, columns.kinds)
        pairs = fingerprints(events.rows, [*columns.user, *columns.item], columns.id_rule)
        is_goal &= standing_goals(pairs, events.times, roles)
    return is_goal[np.argsort(events.places)]  # Back in the order of `rows`


def trim_outsized_users(log: EventLog) -> np.ndarray | None:
    """Returns a mask that keeps only the latest events of outsized users, such as crawlers.

    It returns None if there are no such users.
    """
    events = log.histories
    if events.lengths.max(initial=0) <= _OUTSIZED_ITEMS:
        return None
    item_counts = np.diff(events.matrix(len(log.items)).indptr)
    busy = int(np.quantile(item_counts, 0.99, method="lower"))
    is_outsized = item_counts > max(_OUTSIZED_ITEMS, _OUTSIZED_FACTOR * busy)
    if not is_outsized.any():
        return None
    kept_count = max(busy, _LEAST_KEPT)
    emit(
        Notice(
            f"The events have {count_of(int(is_outsized.sum()), 'user')} with up to "
            f"{item_counts.max():,} items, where 99% have at most {busy:,}. The model learns from "
            f"only {kept_count:,} events of such a user. The other events are still stored, and "
            "their items count as ones that the user has."
        )
    )
    return ~is_outsized[events.rows] | (events.events_back < kept_count)


def refuse_misnamed_columns(
    rows: pa.Table, columns: EventColumns, model: ModelMetadata, title: str
) -> None:
    """Raises an error if the rows seem to hold the time, kind, weight or label under another name.

    Rows may lack those columns, so a wrong name would otherwise go unnoticed.
    """
    optional = [*columns.describing, *model.label.columns]
    expected = ColumnNames([*columns.user, *columns.item, *optional, *model.columns])
    extra = [name for name in rows.column_names if not expected.find(name)]
    for name in optional:
        if ColumnNames(rows.column_names).find(name):
            continue
        meant = closest(name, extra, cutoff=_MISSPELT)
        if meant is None and name == columns.time:
            meant = next(
                (other for other in extra if _looks_like_the_time(rows, other, columns)), None
            )
        elif meant is None and name == columns.kind:
            meant = next((other for other in extra if _holds_kinds(rows, other, columns)), None)
        elif meant is None and name == model.label.column:
            meant = next(
                (other for other in extra if name.lower() in other.lower().split("_")), None
            )
        if meant is not None:
            renaming = f"{name_as_typed(meant)} AS {name_as_typed(name)}"
            raise Error(
                f"{title} has {meant}, where the model reads {name}. Write {renaming} or, if "
                f"it means something else, leave {meant} out."
            )


def _looks_like_the_time(rows: pa.Table, name: str, columns: EventColumns) -> bool:
    """Whether the column holds real times, by which some user's rows are not oldest first.

    If they all are, then leaving the column unread does no harm.
    """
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
    """Whether most of the column's texts are the model's kinds. Numeric codes would prove nothing."""
    if not len(rows) or not holds_text(rows[name]):
        return False
    sample = rows[name][:_SAMPLED_ROWS]
    return bool((kind_numbers(name, sample, columns.kinds) >= 0).mean() > 0.5)


def _with_roles(names: list[str], options: KindOptions) -> list[EventKind]:
    """Gives each kind its role from the options, or else the role of evidence.

    A kind that an option names is added even if no event has it yet, so that later events get its
    role.
    """
    roles = {}
    for role, values in options.by_role.items():
        for value in values:
            roles[kind_name(value)] = role
    kinds = []
    for name in dict.fromkeys([*names, *roles]):
        role = roles.get(name, "evidence")
        kinds.append(EventKind(name=name, role=role, weight=1.0 if role == "goal" else 0.0))
    return kinds


def _without_stray_times(events: Events, column: str) -> Events:
    """Treats the times that lie long after all others as missing, and warns of those and of NULLs."""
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
    return _with_strays_as_oldest(events, is_stray)


def _are_far_ahead(events: Events, columns: EventColumns) -> np.ndarray:
    """Returns a mask of the events that lie over FAR_YEARS after the training's last one."""
    if events.times is None or events.day is None or columns.now is None or columns.day is None:
        return np.zeros(len(events.rows), bool)
    return events.times / events.day > columns.now / columns.day + 365 * FAR_YEARS


def _with_strays_as_oldest(events: Events, is_stray: np.ndarray) -> Events:
    if events.times is None or not is_stray.any():
        return events
    times = np.where(is_stray, -np.inf, events.times)
    return replace(events, times=times).take(np.argsort(times, kind="stable"))
