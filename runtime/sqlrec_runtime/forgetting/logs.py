"""For FORGET: takes users and their events out of the event log that a model version stores."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import IdTable
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.histories import Histories
from sqlrec_runtime.recommending.models import KEPT_SIGNALS
from sqlrec_runtime.recommending.signals.signals import Signals
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel

_NOBODY = 1  # The placeholder user's fingerprint. No id is known to have it, and NULL's is 0.


def erase_from_log(
    stored: StoredModel, rewrite: Rewrite, log: EventLog, is_erased: np.ndarray
) -> None:
    """Saves the log without the users that the mask `is_erased` marks.

    The items keep their numbers and their shares of users, so that other users' lists do not
    change.
    """
    if not any(file.endswith("/signals.json") for file in stored.files("")):
        # Signals are the statistics of events that a ranker reads. They are counted from the log on
        # loading, and so would shift for everyone. To prevent that, they are saved as they stand.
        Signals.of(log).save(rewrite, KEPT_SIGNALS)
    _without_users(log, is_erased).save(rewrite)


def _without_users(log: EventLog, is_erased: np.ndarray) -> EventLog:
    is_kept_event = ~is_erased[log.histories.rows]

    def of_kept_events(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[is_kept_event]

    histories = log.histories.filter(is_kept_event)
    if is_erased.all():
        # One placeholder user stays. A log with no users would mean a model that keeps no events,
        # and such a model refuses to make a list without GIVEN.
        users = _nobody(log.users)
        starts = Histories.empty(count=1).starts
    else:
        users, _ = log.users.filter(~is_erased)
        starts = histories.starts[np.append(~is_erased, True)]
    return replace(
        log,
        users=users,
        histories=replace(histories, starts=starts),
        times=of_kept_events(log.times),
        kinds=of_kept_events(log.kinds),
        confidences=of_kept_events(log.confidences),
    )


def _nobody(ids: IdTable) -> IdTable:
    """Returns a table of one placeholder user, whose columns are NULL and whom no id matches."""
    table = ids.table.take(pa.nulls(1, pa.int32()))
    return replace(ids, table=table, index=np.array([[_NOBODY], [0]], np.uint64))
