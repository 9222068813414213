"""Adds events to users' stored ones, so that the whole is what training on both would have kept."""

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
    """Gives the undated events times after all of their user's others, and keeps their baskets.

    They are the last of their rows. On a clock they have just happened, a millisecond apart.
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
    ends = np.maximum(latest + step * basket_counts, now or 0)
    times = times.copy()
    times[is_undated] = ends[undated.rows] - step * steps_back
    return replace(added, times=times)


def follows(added: Histories, stored: Histories) -> bool:
    """Whether they are one user's, each later than all before it, and so need no sorting."""
    if len(added) != 1 or added.times is None or stored.times is None:
        return False
    times = np.concatenate([stored.times[-1:], added.times])
    return bool((times[1:] > times[:-1]).all())


def in_time_order(events: Histories, log: EventLog, new_items: pa.Table | None) -> Histories:
    """Sorts each row as `Events.read` does, so that it does not matter where an event came from."""
    if events.times is None:
        return events
    if events.stands_for is None or new_items is None:
        ids = log.item_fingerprints[events.items]
    else:
        new_ids = fingerprints(new_items, log.items.names, log.items.id_rule)
        ids = np.where(
            events.stands_for < 0, log.item_fingerprints[events.items], new_ids[events.stands_for]
        )
    keys = [mixed(ids, events.times.view(np.uint64)), events.times, events.rows]
    return events.reordered(np.lexsort(keys if events.kinds is None else [events.kinds, *keys]))
