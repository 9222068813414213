"""Matches the rows of EXCEPT with the users and the items."""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.id_table import UNKNOWN, IdTable, fingerprints
from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.spec.values.id_rule import ID_RULE
from sqlrec_runtime.spec.values.names import ColumnNames


def seen_pairs(
    users: pa.Table,
    items: pa.Table,
    seen: pa.Table,
    log: EventLog | None = None,
    id_rule: int = ID_RULE,
) -> np.ndarray:
    """The places of each seen user and item, in the users' order. `log` has the model's ids."""
    rows, who = _matches(users, seen, log.users if log else None, id_rule)
    pairs, what = _matches(items, seen.take(rows), log.items if log else None, id_rule)
    order = np.argsort(who[pairs], kind="stable")
    return np.stack([who[pairs][order], what[order]])


def _matches(
    side: pa.Table, seen: pa.Table, model_ids: IdTable | None, id_rule: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a row of `seen` and one of `side` with the same ids in all shared columns."""
    keys = np.zeros(len(side) + len(seen), np.int64)
    for name in filter(ColumnNames(seen.column_names).find, side.column_names):
        ids, ours = IdTable.of(side, [name], id_rule=id_rule)
        has_second_try = id_rule == ID_RULE
        theirs = ids.numbers_beside(seen, model_ids) if has_second_try else ids.exact_numbers(seen)
        # NULL matches NULL, and an id that `side` lacks matches nothing.
        theirs[(theirs == UNKNOWN) & (fingerprints(seen, [name]) != 0)] = len(ids)
        codes = np.concatenate([ours, theirs]) - UNKNOWN
        keys = np.unique(keys * (len(ids) + 2) + codes, return_inverse=True)[1]
    own = keys[: len(side)]
    wanted = keys[len(side) :]
    counts = np.bincount(own, minlength=len(keys))
    starts = np.cumsum(counts) - counts
    places = np.argsort(own, kind="stable")[runs(starts[wanted], counts[wanted])]
    return np.repeat(np.arange(len(seen)), counts[wanted]), places
