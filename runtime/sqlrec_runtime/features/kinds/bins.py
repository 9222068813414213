"""BUCKET: the bin of a number, by given boundaries or by quantiles."""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.values import floats, read_matrix
from sqlrec_runtime.features.kinds.base import NULL, Buckets, Items
from sqlrec_runtime.spec.columns import Bins, Number


class NumberBuckets(Buckets):
    """Bucket b runs from boundaries[b - 1] up to, but without, boundaries[b].

    Each place of a vector has buckets of its own.
    """

    title = "bins"

    def __init__(self, bins: Bins) -> None:
        self.source = Number(bins.column, bins.size, bins.delimiter)
        self._most = bins.count
        self.is_learned = bool(bins.count)
        self.cut_at(np.array(bins.boundaries))

    def cut_at(self, boundaries: np.ndarray) -> None:
        self.boundaries = boundaries
        self.count = (len(boundaries) + 1) * self.source.size

    def learn(self, sample: np.ndarray) -> None:
        self.cut_at(quantile_boundaries(sample, self._most or 0))

    def index(self, values: pa.Array) -> np.ndarray:
        numbers = floats(values)
        buckets = np.searchsorted(self.boundaries, numbers, side="right")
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
    """At most `count` bins of about equal size, cut midway between neighbouring values."""
    values, weights = np.unique(sample[np.isfinite(sample)], return_counts=True)
    cuts = np.arange(len(values) - 1)
    if len(values) > count:
        # A very common value fills one bin, and leaves the others to the rest.
        for _ in range(16):
            weights = np.minimum(weights, max(1.0, weights.sum() / count))
        middles = (np.cumsum(weights) - weights / 2) / weights.sum()
        cuts = np.flatnonzero(np.diff(np.floor(middles * count)))
    return values[cuts] / 2 + values[cuts + 1] / 2
