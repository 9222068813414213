"""Matches the rows of EXCEPT with the users and the items."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import distinct_ids
from sqlrec_runtime.data.values import reading
from sqlrec_runtime.features.encoded import runs
from sqlrec_runtime.spec.names import ColumnNames


def seen_pairs(users: pa.Table, items: pa.Table, seen: pa.Table) -> np.ndarray:
    """The places of each seen user and item, in the users' order."""
    rows, who = _matches(users, seen)
    pairs, what = _matches(items, seen.take(rows))
    order = np.argsort(who[pairs], kind="stable")
    return np.stack([who[pairs][order], what[order]])


def _matches(side: pa.Table, seen: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a row of `seen` and one of `side` with the same ids in all shared columns."""
    keys = np.zeros(len(side) + len(seen), np.int64)
    for name in side.column_names:
        if match := ColumnNames(seen.column_names).find(name):
            with reading(name, side[name], "one id in each row"):
                (first, ours), (second, theirs) = map(distinct_ids, (side[name], seen[match]))
            ids = pc.dictionary_encode(pa.concat_arrays([ours, theirs]), null_encoding="encode")
            codes = ids.indices.to_numpy()[np.concatenate([first, second + len(ours)])]
            keys = np.unique(keys * len(ids.dictionary) + codes, return_inverse=True)[1]
    own, wanted = keys[: len(side)], keys[len(side) :]
    counts = np.bincount(own, minlength=len(keys))
    starts = np.cumsum(counts) - counts
    places = np.argsort(own, kind="stable")[runs(starts[wanted], counts[wanted])]
    return np.repeat(np.arange(len(seen)), counts[wanted]), places
