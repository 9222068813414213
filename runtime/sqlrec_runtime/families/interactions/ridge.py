"""The ridge regression from items to items with which EASE and NextItem are fitted.

A catalogue of at most `block` items is solved exactly. In a larger one, an item's weights lie
mostly on related items. So the items are cut into groups, and each group is regressed on a block
that holds the group and its closest other items (after Steck, 2019). Only the largest weights are
kept.

The *design* is the regression's input, with a row for each example and a column for each item.
"""

import numpy as np
from scipy import linalg, sparse

from sqlrec_runtime.errors import Error
from sqlrec_runtime.families.svd import singular_vectors
from sqlrec_runtime.parallel import THREADS, on_all_cores
from sqlrec_runtime.recommending.event_model import Needs
from sqlrec_runtime.recommending.matrices import normalized, power_of
from sqlrec_runtime.reporting import Meter

_KEPT_WEIGHTS = 2**24  # About how many weights are kept for all items together
_MIN_KEPT = 128  # Each item may keep this many weights, however large the catalogue.
_GROUPING_RANK = 32  # The length of the vectors by which related items are grouped
# How many times as fast a multiplication is in a dense product as in a sparse one
_DENSE_SPEEDUP = 200
_CHUNK = 1024  # The rows of a matrix that are worked on at a time


def ridge_needs(items: int, block: int, entries: float, pairs: float) -> Needs:
    """Estimates the cost of `ridge`.

    `entries` counts the design's non-zero entries, and `pairs` the pairs of them that share a row.
    """
    size = min(items, block)
    blocks = _group_count(items, block)
    # The factors are rough bytes for each entry, and the divisors rough operations a second.
    dense_bytes = 12 * size**2 * min(blocks, THREADS)
    block_seconds = size**3 / 6e10 + size**2 / 4e7 + entries / 1e8
    seconds = blocks * block_seconds + min(blocks, 3) * pairs / 2e8
    return Needs(dense_bytes + 40 * entries + 24 * items * _weights_per_item(items, block), seconds)


def ridge(
    design: sparse.csr_array,
    targets: sparse.csr_array | None,
    penalties: np.ndarray,
    related: sparse.csr_array,
    block: int,
) -> sparse.csr_array:
    """Returns B = argmin |targets - design B|² + Σ penalty_i |B_i|², as (from item, to item).

    Without `targets`, the design is its own target and no item may predict itself. `related` is a
    matrix of (users, items), by which the items are grouped.
    """
    count = design.shape[1]
    by_column = design.tocsc()
    target_columns = by_column if targets is None else targets.tocsc()
    degrees = target_columns.sum(axis=0)
    kept_count = _weights_per_item(count, block)

    def solve(group: np.ndarray) -> sparse.csr_array:
        """Returns the weights that predict the group's items, as (group, all items)."""
        group_targets = target_columns[:, group]
        sources = np.arange(count)
        if count > block:
            # How often each item comes with the group's, with popular items counting less
            closeness = (
                (group_targets @ power_of(degrees[group], power=-1))
                @ by_column
                * power_of(degrees + 1, power=-0.25)
            )
            closeness[group] = np.inf
            sources = np.sort(np.argsort(-closeness, kind="stable")[:block])
        part = by_column[:, sources].tocsr()
        inverse = _inverse(_gram(part), penalties[sources])
        if targets is not None:
            crossed = sparse.csr_array(group_targets.T @ part)
        rows = []
        for start in range(0, len(group), _CHUNK):
            if targets is None:
                positions = np.searchsorted(sources, group[start : start + _CHUNK])
                weights = inverse[positions] / -inverse[positions, positions][:, None]
                weights[np.arange(len(positions)), positions] = 0
            else:
                weights = crossed[start : start + _CHUNK] @ inverse
            rows.append(_pruned(weights, sources, kept_count, count))
        return sparse.vstack(rows, "csr")

    groups = _groups(related, _group_count(count, block))
    meter = Meter("Solving", count)
    solved = []
    for group_weights in on_all_cores(solve, groups):
        solved.append(group_weights)
        meter.advance(group_weights.shape[0])
    by_target = sparse.vstack(solved, "csr")[np.argsort(np.concatenate(groups))]
    return sparse.csr_array(by_target.T)


def _group_count(items: int, block: int) -> int:
    """Returns how many groups the items are cut into.

    If there are several, each fills at most half of a block, to leave room for its closest other items.
    """
    return 1 if items <= block else -(-2 * items // block)  # Rounds up.


def _weights_per_item(items: int, block: int) -> int:
    return min(items, block, max(_MIN_KEPT, _KEPT_WEIGHTS // max(items, 1)))


def _groups(related: sparse.csr_array, count: int) -> list[np.ndarray]:
    """Cuts the items into `count` equal groups of related items.

    It halves their spectral embedding along its widest axis, again and again.
    """
    items = np.arange(related.shape[1])
    if count == 1:
        return [items]
    points = singular_vectors(normalized(related), _GROUPING_RANK, seed=0)
    if not points.size:  # No two items are related.
        return np.array_split(items, count)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)

    def cut(items: np.ndarray, parts: int) -> list[np.ndarray]:
        if parts == 1:
            return [np.sort(items)]
        centered = points[items] - points[items].mean(axis=0)
        axis = np.linalg.eigh(centered.T @ centered)[1][:, -1]
        half = len(items) * (parts // 2) // parts
        for _ in range(5):  # As in k-means, the axis moves to the line between the two halves.
            order = np.argsort(centered @ axis, kind="stable")
            axis = centered[order[half:]].mean(axis=0) - centered[order[:half]].mean(axis=0)
        return cut(items[order[:half]], parts // 2) + cut(items[order[half:]], parts - parts // 2)

    return cut(items, count)


def _gram(part: sparse.csr_array) -> np.ndarray:
    """Returns partᵀ part as a dense array. Long rows are multiplied densely, which is quicker."""
    lengths = np.diff(part.indptr)
    size = part.shape[1]
    is_long = lengths.astype(np.int64) ** 2 * _DENSE_SPEEDUP > size**2
    short = part[~is_long]
    long = part[is_long]
    gram = np.empty((size, size), np.float32)
    transposed = sparse.csr_array(short.T)
    for start in range(0, size, _CHUNK):
        gram[start : start + _CHUNK] = (transposed[start : start + _CHUNK] @ short).toarray()
    for start in range(0, long.shape[0], _CHUNK):
        rows = long[start : start + _CHUNK].toarray()
        gram += rows.T @ rows
    return gram


def _inverse(gram: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Returns the inverse of gram + diag(penalties), in the memory of `gram`."""
    gram[np.diag_indices_from(gram)] += penalties
    factor, failed = linalg.lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise Error("model.l2 is too small for these events to be solved in float32. Raise it.")
    # LAPACK fills only the lower half, which the loop mirrors.
    inverse = linalg.lapack.spotri(factor, overwrite_c=True)[0].T
    for start in range(0, len(inverse), _CHUNK):
        end = start + _CHUNK
        inverse[start:end, end:] = inverse[end:, start:end].T
        inverse[start:end, start:end] += np.tril(inverse[start:end, start:end], -1).T
    return inverse


def _pruned(
    weights: np.ndarray, columns: np.ndarray, kept_count: int, count: int
) -> sparse.csr_array:
    """Keeps about the `kept_count` largest weights of each row, in a sparse matrix of `count` columns.

    `columns` has the item of each column of `weights`.
    """
    sizes = np.abs(weights)
    floors = (
        np.partition(sizes, -kept_count, axis=1)[:, -kept_count, None]
        if kept_count < len(columns)
        else 0
    )
    is_kept = (sizes >= floors) & (sizes > 1e-12)
    starts = np.concatenate([[0], np.cumsum(is_kept.sum(axis=1))]).astype(np.int32)
    items = np.broadcast_to(columns.astype(np.int32), weights.shape)[is_kept]
    return sparse.csr_array((weights[is_kept], items, starts), (len(weights), count))
