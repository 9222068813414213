"""The CATEGORY_ID feature: a whole number from 0 to `buckets` - 1 is its own bucket.

Index 0 is NULL, and bucket b has the index b + 1.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.ids import canonical_ids, distinct_ids
from sqlrec_runtime.features.kinds.base import NULL, Buckets, SpellingOf
from sqlrec_runtime.spec.columns import AnyCategory


class IndexBuckets(Buckets):
    """Adds one last bucket, which takes any value that is not a whole number in range."""

    title = "indexed category"

    def __init__(self, buckets: int) -> None:
        self.count = buckets + 1

    @property
    def first_shared(self) -> int:
        return self.count

    def use_old_rule(self, category: AnyCategory, spelling_of: SpellingOf) -> None:
        self.spell = canonical_ids

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values, self.spell)
        ids = canonical_ids(ids)  # These are numbers, so '3.0' is 3.
        # Any number of up to 18 digits fits into an int64.
        is_number = pc.match_substring_regex(ids, r"^(0|[1-9][0-9]{0,17})$")
        numbers = pc.if_else(is_number, ids, str(self.count)).cast(pa.int64())
        return np.minimum(numbers.fill_null(NULL - 1).to_numpy() + 1, self.count)[codes]
