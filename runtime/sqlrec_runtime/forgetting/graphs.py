"""For FORGET: empties users' rows in the user-item graph that a GraphFilter or a ChebyCF stores.

The graph is a sparse matrix of shape (users, items), scaled by the users' and the items' degrees.
Its rows are shuffled and carry no id. So a user's row is recognized by comparing its items with
that user's events in the version's stored *log* of events. A degree is the sum of a row or a column
before scaling.
"""

import numpy as np
from scipy import sparse

from sqlrec_runtime.recommending.events import EventLog
from sqlrec_runtime.recommending.matrices import power_of, scaled
from sqlrec_runtime.store.arrays import add_array, map_array
from sqlrec_runtime.store.rewriting import Rewrite
from sqlrec_runtime.store.stored import StoredModel

_GRAPH_FILE = "/graph.indptr.npy"  # Each stored graph has a file whose path ends like this.
_ROWS_AT_A_TIME = 64


def erase_from_graphs(
    stored: StoredModel, rewrite: Rewrite, log: EventLog, is_erased: np.ndarray
) -> None:
    """Empties the erased users' rows in every graph of a version, also in a Recommender's members.

    `is_erased` is a mask over the log's users.
    """
    folders = [
        file.removesuffix(_GRAPH_FILE) for file in stored.files("") if file.endswith(_GRAPH_FILE)
    ]
    for folder in folders:
        data, indices, indptr, shape = (
            map_array(stored, f"{folder}/graph.{part}.npy")
            for part in ("data", "indices", "indptr", "shape")
        )
        graph = sparse.csr_array((data, indices, indptr), tuple(shape))
        is_emptied = _rows_of_users(graph, _item_roots(stored, folder), log, is_erased)
        lengths = np.diff(indptr)
        is_kept = np.repeat(~is_emptied, lengths)
        starts = np.append(0, np.cumsum(lengths * ~is_emptied)).astype(indptr.dtype)
        add_array(rewrite, f"{folder}/graph.data.npy", data[is_kept])
        add_array(rewrite, f"{folder}/graph.indices.npy", indices[is_kept])
        add_array(rewrite, f"{folder}/graph.indptr.npy", starts)


def _item_roots(stored: StoredModel, folder: str) -> np.ndarray:
    """Returns the square roots of the items' degrees, by which the graph's columns were divided."""
    if f"{folder}/roots.npy" in stored.manifest.files:
        return map_array(stored, f"{folder}/roots.npy")
    return power_of(map_array(stored, f"{folder}/degrees.npy"), power=0.5)


def _rows_of_users(
    graph: sparse.csr_array, roots: np.ndarray, log: EventLog, is_erased: np.ndarray
) -> np.ndarray:
    """Returns a mask of the graph's rows that belong to the erased users."""
    strengths = log.liked.strengths(len(log.items))
    expected = scaled(
        strengths, power_of(strengths.sum(axis=1), power=-0.5), power_of(roots, power=-1)
    )
    row_keys = _item_set_keys(graph)
    user_keys = _item_set_keys(expected)
    # Users with the same items differ in how strongly they like each, which these sums tell apart.
    item_factors = np.random.default_rng(0).uniform(1, 2, graph.shape[1])
    row_sums = graph @ item_factors
    user_sums = expected @ item_factors
    order = np.argsort(row_keys, kind="stable")
    sorted_keys = row_keys[order]
    is_emptied = np.zeros(graph.shape[0], bool)
    for user in np.flatnonzero(is_erased & (np.diff(expected.indptr) > 0)):
        key = user_keys[user]
        alike = order[sorted_keys.searchsorted(key) : sorted_keys.searchsorted(key, "right")]
        alike = alike[~is_emptied[alike]]
        if len(alike):
            is_emptied[alike[np.abs(row_sums[alike] - user_sums[user]).argmin()]] = True
    # A graph that was fitted without the held-out events has only a part of each user's items.
    partial = np.flatnonzero(~np.isin(row_keys, user_keys) & (np.diff(graph.indptr) > 0))
    if len(partial):
        events = log.histories
        user_items = sparse.csr_array(
            (np.ones(len(events.items), bool), (events.rows, events.items)), expected.shape
        )
        suspects = partial[_lie_within(graph[partial], user_items[np.flatnonzero(is_erased)])]
        # A row that another user's events also explain says nothing that the log does not.
        is_explained = _lie_within(graph[suspects], user_items[np.flatnonzero(~is_erased)])
        is_emptied[suspects[~is_explained]] = True
    return is_emptied


def _item_set_keys(matrix: sparse.csr_array) -> np.ndarray:
    """Returns, for each row, a hash of the set of its columns."""
    item_keys = np.random.default_rng(0).integers(0, 2**64, matrix.shape[1], np.uint64)
    totals = np.append(np.uint64(0), np.cumsum(item_keys[matrix.indices]))
    return np.diff(totals[matrix.indptr])


def _lie_within(rows: sparse.csr_array, users: sparse.csr_array) -> np.ndarray:
    """Returns, for each row, whether a single one of the users has all of the row's items."""
    by_item = sparse.csr_array(users.T, dtype=np.int32)
    is_within = np.zeros(rows.shape[0], bool)
    for start in range(0, len(is_within), _ROWS_AT_A_TIME):
        block = rows[start : start + _ROWS_AT_A_TIME]
        ones = sparse.csr_array(
            (np.ones(block.nnz, np.int32), block.indices, block.indptr), block.shape
        )
        shared = (ones @ by_item).tocoo()
        is_whole = shared.data == np.diff(block.indptr)[shared.row]
        is_within[start + shared.row[is_whole]] = True
    return is_within
