"""A Numba loop for approximate nearest-neighbour search, by inner product or by cosine.

recommending/vector_index.py clusters the items' vectors into cells (an inverted file), and orders
the cells for a query. This loop scans them in that order. Indexes are cast to uint64 so that Numba
skips its check for negative ones.
"""

import numpy as np
from numba import boolean, float32, int32, int64, uint64

from sqlrec_runtime.kernels.compiling import compiled, prefetch, read

_FLOATS_IN_A_LINE = 16  # The float32s in one line of the processor's cache
_ITEMS_AHEAD = 4  # How far ahead vectors are prefetched
_ROUNDING = 1.0001  # A bound must also hold for a product that was rounded up.

# The types of the arguments from `cells` to `lengths`
_CELLS = (read(int64), read(int64), read(int32), read(float32))
_FILTER = (read(int32), read(boolean))  # The types of `skipped` and `is_open`


@compiled(
    read(float32, 2),
    read(float32),
    *_CELLS,
    *_FILTER,
    boolean,
    int64,
    int32[::1],
    float32[::1],
    in_any_order=True,
)
def search_cells(
    vectors: np.ndarray,
    direction: np.ndarray,
    cells: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    lengths: np.ndarray,
    skipped: np.ndarray,
    is_open: np.ndarray,
    by_cosine: bool,
    patience: int,
    best_items: np.ndarray,
    best_scores: np.ndarray,
) -> int:
    """Fills `best_items` and `best_scores`, best first, and returns how many products it computed.

    The caller must first fill `best_items` with -1 and `best_scores` with the lowest float.

    `direction` is the query, of length 1. Cell c has the items in `members` from starts[c] up to
    starts[c + 1], longest vector first, and `lengths` has their vectors' lengths. The search goes
    through `cells` until `patience` of them in a row have added nothing to a full list. It leaves
    out the `skipped` items and, unless that mask is empty, those for which `is_open` is false. Of
    equal scores, the lower item wins.
    """
    last = len(best_items) - 1
    products = 0
    stale_cells = 0
    for cell in cells:
        is_evidence = False  # A cell with no open item says nothing of the cells after it.
        has_improved = False
        end = starts[cell + 1]
        for entry in range(starts[cell], end):
            if not by_cosine and lengths[entry] * _ROUNDING < best_scores[last]:
                is_evidence = True
                break  # No shorter vector can have a larger product either.
            if entry + _ITEMS_AHEAD < end:
                ahead = members[entry + _ITEMS_AHEAD]
                if len(is_open) == 0 or is_open[uint64(ahead)]:
                    for column in range(0, len(direction), _FLOATS_IN_A_LINE):
                        prefetch(vectors, ahead, column)
            item = members[entry]
            if len(is_open) and not is_open[uint64(item)]:
                continue
            is_evidence = True
            products += 1
            score = float32(0)
            for column in range(len(direction)):
                score += vectors[uint64(item), column] * direction[column]
            if by_cosine:
                score /= max(lengths[entry], float32(1e-12))
            if not score >= best_scores[last]:
                continue
            times_skipped = 0
            for other in range(len(skipped)):
                times_skipped += skipped[other] == item
            # Insert the item into the sorted list, moving worse ones down.
            place = last + 1
            while (
                not times_skipped
                and place
                and (
                    score > best_scores[place - 1]
                    or (score == best_scores[place - 1] and item < best_items[place - 1])
                )
            ):
                place -= 1
                if place < last:
                    best_items[place + 1] = best_items[place]
                    best_scores[place + 1] = best_scores[place]
            if place <= last:
                best_items[place] = item
                best_scores[place] = score
                has_improved = True
        if has_improved:
            stale_cells = 0
        elif is_evidence:
            stale_cells += 1
        if stale_cells >= patience and best_items[last] >= 0:
            break
    return products
