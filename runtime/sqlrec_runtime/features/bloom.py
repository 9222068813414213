"""A counting Bloom filter (Fan et al., 2000), with one byte for each counter.

With embedding.admission = bloom, a vocabulary counts the ids that are still too rare for an
embedding here. The memory is then fixed, and a count may come out too high.
"""

import math

import numpy as np
import pyarrow as pa

from sqlrec_runtime.features.id_set import text_hashes


class CountingBloom:
    """Approximate counts for about `capacity` ids, with `error` as the rate of false positives."""

    def __init__(self, capacity: int, error: float) -> None:
        self.hashes = math.ceil(abs(math.log2(error)))
        self.counters = np.zeros(
            math.ceil(capacity * abs(math.log(error)) / math.log(2) ** 2), np.uint8
        )

    def places(self, ids: pa.Array) -> np.ndarray:
        """Returns the positions of each id's counters, as (hashes, ids).

        It uses double hashing (Kirsch and Mitzenmacher, 2006).
        """
        first = text_hashes(ids)
        # The second hash is the first with its halves swapped, and is made odd.
        second = first >> np.uint64(32) | first << np.uint64(32) | np.uint64(1)
        steps = np.arange(self.hashes, dtype=np.uint64)[:, None]
        return ((first + steps * second) % np.uint64(len(self.counters))).astype(np.int64)

    def estimates(self, places: np.ndarray) -> np.ndarray:
        """Returns the count of each id, given the positions of its counters."""
        return self.counters[places].min(axis=0).astype(np.int64)

    def add(self, places: np.ndarray, counts: np.ndarray) -> None:
        """Adds each id's count, which may be negative. Counters stay between 0 and 255."""
        distinct, inverse = np.unique(places.ravel(), return_inverse=True)
        changes = np.bincount(inverse, np.tile(counts, self.hashes), len(distinct))
        self.counters[distinct] = np.clip(self.counters[distinct] + changes, 0, 255)

    def halve(self) -> None:
        """Halves all counts, so that old occurrences fade."""
        self.counters >>= 1
