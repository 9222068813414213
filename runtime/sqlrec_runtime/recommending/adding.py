"""Helps to merge new events into users' stored histories, in the order that training would give them.

`history.py` calls it when a request or the live store adds events to those that a model keeps. A
Histories has a row of events for each user, and a basket is a user's events at one time. An event
on an item that the model does not know has been replaced by events on similar known items, which
*stand in* for it.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import fingerprints, mixed
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.spec.values.durations import DAY_SECONDS


def dated_after(
    added: Histories,
    is_undated: np.ndarray,
    stored: Histories,
    day: float | None,
    now: float | None,
) -> Histories:
    """Gives the undated `added` events times after all their user's other events, keeping their baskets.

    Undated events must be the last of their rows. `day` is the length of a day in the times' units,
    or None if the times are no real clock. On a clock (real dates) the baskets lie a millisecond
    apart, and otherwise 1 apart. The last is at `now`, unless the other events are later.
    """
    if not is_undated.any():
        return added
    times = np.zeros(len(added.items)) if added.times is None else added.times
    step = 1.0 if day is None else day / DAY_SECONDS / 1000
    undated = added.filter(is_undated)
    steps_back = undated.steps_back
    basket_counts = np.bincount(undated.rows, undated.opens_basket, len(added))
    latest = np.zeros(len(added))
    for dated in (stored, added.filter(~is_undated)):
        if dated.times is not None:
            np.maximum.at(latest, dated.rows, dated.times)
    last_times = np.maximum(latest + step * basket_counts, now or 0)
    times = times.copy()
    times[is_undated] = last_times[undated.rows] - step * steps_back
    return replace(added, times=times)


def follows(added: Histories, stored: Histories) -> bool:
    """Whether `added` needs no sorting: it is one user's, and each event is later than all before it."""
    if len(added) != 1 or added.times is None or stored.times is None:
        return False
    times = np.concatenate([stored.times[-1:], added.times])
    return bool((times[1:] > times[:-1]).all())


def in_time_order(events: Histories, log: EventLog, new_items: pa.Table | None) -> Histories:
    """Sorts each user's events as `Events.read` does, so that it does not matter where one came from.

    Events at one time are ordered by a hash of their item's id. An event whose item only stands in
    for a new one takes the id of that new item, from `new_items`.
    """
    if events.times is None:
        return events
    if events.stands_for is None or new_items is None:
        ids = log.item_fingerprints[events.items]
    else:
        new_ids = fingerprints(new_items, log.items.names, log.items.id_rule)
        ids = np.where(
            events.stands_for < 0, log.item_fingerprints[events.items], new_ids[events.stands_for]
        )
    tie_breakers = mixed(ids, events.times.view(np.uint64))
    keys = [tie_breakers, events.times, events.rows]  # The last key sorts first.
    if events.kinds is not None:
        keys.insert(0, events.kinds)
    return events.reordered(np.lexsort(keys))
