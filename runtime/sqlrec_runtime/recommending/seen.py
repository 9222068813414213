"""Matches the rows of an EXCEPT clause, which name pairs that must not be listed, to users and items."""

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
    """Returns the pairs that `seen` names, as (2, pairs): row numbers of `users`, and of `items`.

    They are sorted by user. `log` has the model's ids, which help to match other spellings of an
    id.
    """
    seen_rows, user_rows = _matches(users, seen, log.users if log else None, id_rule)
    pairs, item_rows = _matches(items, seen.take(seen_rows), log.items if log else None, id_rule)
    user_rows = user_rows[pairs]
    order = np.argsort(user_rows, kind="stable")
    return np.stack([user_rows[order], item_rows[order]])


def _matches(
    table: pa.Table, seen: pa.Table, model_ids: IdTable | None, id_rule: int
) -> tuple[np.ndarray, np.ndarray]:
    """Joins `seen` with `table` on all shared columns.

    Returns the matches' row numbers in each of the two.
    """
    # Rows of both tables get the same key if they agree in all columns so far.
    keys = np.zeros(len(table) + len(seen), np.int64)
    for name in filter(ColumnNames(seen.column_names).find, table.column_names):
        ids, table_ids = IdTable.of(table, [name], id_rule=id_rule)
        tries_other_spellings = id_rule == ID_RULE  # An older model's rule matches ids exactly.
        seen_ids = (
            ids.numbers_in_partial_table(seen, model_ids)
            if tries_other_spellings
            else ids.exact_numbers(seen)
        )
        # NULL matches NULL, and an id that `table` lacks matches nothing.
        seen_ids[(seen_ids == UNKNOWN) & (fingerprints(seen, [name]) != 0)] = len(ids)
        # Subtracting UNKNOWN, which is -1, gives codes from 0 to len(ids) + 1.
        codes = np.concatenate([table_ids, seen_ids]) - UNKNOWN
        keys = np.unique(keys * (len(ids) + 2) + codes, return_inverse=True)[1]
    table_keys = keys[: len(table)]
    seen_keys = keys[len(table) :]
    counts = np.bincount(table_keys, minlength=len(keys))
    starts = np.cumsum(counts) - counts
    table_rows = np.argsort(table_keys, kind="stable")[runs(starts[seen_keys], counts[seen_keys])]
    return np.repeat(np.arange(len(seen)), counts[seen_keys]), table_rows
