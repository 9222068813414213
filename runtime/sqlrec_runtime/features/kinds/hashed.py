"""The CATEGORY_HASH feature: hashes ids into a fixed number of buckets, so it stores no vocabulary.

Index 0 is NULL, and bucket b has the index b + 1. `HashedSpelling` decides which text is hashed.
"""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.ids import distinct_ids, hash_buckets
from sqlrec_runtime.features.hashed_spelling import HashedSpelling
from sqlrec_runtime.features.kinds.base import NULL, Buckets


class HashBuckets(Buckets):
    title = "hashed category"

    def __init__(self, count: int) -> None:
        self.count = count
        self.spell = HashedSpelling()

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values, self.spell)
        buckets = hash_buckets(ids, self.count)
        return np.where(ids.is_null().to_numpy(zero_copy_only=False), NULL, buckets + 1)[codes]
