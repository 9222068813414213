"""The BUCKET feature: encodes a number as the index of its bin, by given boundaries or by quantiles.

Index 0 is NULL, and bucket b has the index b + 1.
"""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.values import floats, read_matrix
from sqlrec_runtime.features.kinds.base import NULL, Buckets, Items
from sqlrec_runtime.spec.columns import Bins, Number

_CAPPING_ROUNDS = 16  # How often `quantile_boundaries` caps the weights of very common values


class NumberBuckets(Buckets):
    """Bucket b runs from boundaries[b - 1] up to, but without, boundaries[b].

    Each element of a vector has buckets of its own.
    """

    title = "bins"

    def __init__(self, bins: Bins) -> None:
        self.source = Number(bins.column, bins.size, bins.delimiter)
        self._max_bins = bins.count
        self.is_learned = bool(bins.count)
        self.cut_at(np.array(bins.boundaries))

    def cut_at(self, boundaries: np.ndarray) -> None:
        """Sets the boundaries, which must be sorted."""
        self.boundaries = boundaries
        self.count = (len(boundaries) + 1) * self.source.size

    def learn(self, sample: np.ndarray) -> None:
        """Sets the boundaries to the quantiles of a sample of the column."""
        self.cut_at(quantile_boundaries(sample, self._max_bins or 0))

    def index(self, values: pa.Array) -> np.ndarray:
        numbers = floats(values)
        buckets = np.searchsorted(self.boundaries, numbers, side="right")
        # Vectors come laid end to end. Each element moves on to its own range of buckets.
        buckets += np.arange(len(numbers)) % self.source.size * (len(self.boundaries) + 1)
        return np.where(np.isnan(numbers), NULL, buckets + 1)

    def values(self, category: Bins, array: pa.Array) -> Items:
        if not category.pooled:
            return Items(array)
        matrix = read_matrix(self.source, array)
        return Items(pa.array(matrix.ravel()), np.full(len(matrix), category.size))

    def expected(self, category: Bins) -> str:
        return "numbers"


def quantile_boundaries(sample: np.ndarray, count: int) -> np.ndarray:
    """Returns the boundaries of at most `count` bins of about equal size.

    Each boundary lies midway between two neighbouring values.
    """
    values, weights = np.unique(sample[np.isfinite(sample)], return_counts=True)
    cuts = np.arange(len(values) - 1)
    if len(values) > count:
        # Cap each value's weight at one bin's worth, so that a very common value leaves the other
        # bins to the rest. Capping lowers the total and so the cap, hence the repetition.
        for _ in range(_CAPPING_ROUNDS):
            weights = np.minimum(weights, max(1.0, weights.sum() / count))
        middles = (np.cumsum(weights) - weights / 2) / weights.sum()
        cuts = np.flatnonzero(np.diff(np.floor(middles * count)))
    return values[cuts] / 2 + values[cuts + 1] / 2
