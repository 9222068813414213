"""Takes users and their events out of a version's log."""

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

_NOBODY = 1  # A fingerprint for the index. No id is known to have it, and NULL's is 0.


def erase_from_log(
    stored: StoredModel, rewrite: Rewrite, log: EventLog, is_erased: np.ndarray
) -> None:
    """`is_erased` is a mask of the log's users. The items keep their numbers and their shares."""
    if not any(file.endswith("/signals.json") for file in stored.files("")):
        # A ranker's signals are counted from the log on loading, and would shift for everyone.
        Signals.of(log).save(rewrite, KEPT_SIGNALS)
    _without_users(log, is_erased).save(rewrite)


def _without_users(log: EventLog, is_erased: np.ndarray) -> EventLog:
    is_kept_event = ~is_erased[log.histories.rows]

    def kept(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[is_kept_event]

    histories = log.histories.filter(is_kept_event)
    if is_erased.all():
        # A log with no users means a model that keeps no events, and that refuses a list without GIVEN.
        users = _nobody(log.users)
        starts = Histories.empty(1).starts
    else:
        users, _ = log.users.filter(~is_erased)
        starts = histories.starts[np.append(~is_erased, True)]
    return replace(
        log,
        users=users,
        histories=replace(histories, starts=starts),
        times=kept(log.times),
        kinds=kept(log.kinds),
        confidences=kept(log.confidences),
    )


def _nobody(ids: IdTable) -> IdTable:
    """One row of NULLs, which no id finds."""
    table = ids.table.take(pa.nulls(1, pa.int32()))
    return replace(ids, table=table, index=np.array([[_NOBODY], [0]], np.uint64))
