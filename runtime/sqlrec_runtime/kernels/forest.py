"""A Numba loop that scores with boosted trees, which are stored as arrays of complete binary trees.

The Recommender model orders its candidates with such trees. It calls their input features signals.
"""

import numpy as np
from numba import float32, uint16

from sqlrec_runtime.kernels.compiling import compiled, read

_ROWS_AT_A_TIME = 64  # This many rows go down each tree together.


def tree_sums(
    signals: np.ndarray, splits: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Returns for each row of `signals` the sum, over all trees, of the leaf that it reaches.

    `signals` is (candidates, signals). The other arrays have a row for each tree.

    The nodes of a tree are numbered from 1. Node n leads to 2n if the signal in `splits` is below
    its threshold, and else to 2n + 1. With L leaves, node L + i is the leaf leaves[tree, i].
    """
    sums = np.zeros(len(signals), np.float32)
    _tree_sums(signals, splits, thresholds, leaves, sums)
    return sums


@compiled(read(float32, 2), read(uint16, 2), read(float32, 2), read(float32, 2), float32[::1])
def _tree_sums(
    signals: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    leaves: np.ndarray,
    sums: np.ndarray,
) -> None:
    leaf_count = np.uint64(leaves.shape[1])
    nodes = np.empty(_ROWS_AT_A_TIME, np.uint64)
    for first in range(0, len(signals), _ROWS_AT_A_TIME):
        block = signals[first : first + _ROWS_AT_A_TIME]
        block_sums = sums[first : first + _ROWS_AT_A_TIME]
        for tree in range(len(leaves)):
            for row in range(len(block)):
                nodes[row] = 1
            # All rows take each step together, so the processor need not wait for any one of them.
            while nodes[0] < leaf_count:
                for row in range(len(block)):
                    node = nodes[row]
                    goes_right = block[row, splits[tree, node]] >= thresholds[tree, node]
                    nodes[row] = node + node + np.uint64(goes_right)
            for row in range(len(block)):
                block_sums[row] += leaves[tree, nodes[row] - leaf_count]
