"""Categories with a fixed number of buckets. Index 0 is NULL, and bucket b is index b + 1."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import distinct_ids, floats, hash_buckets, moments
from sqlrec_runtime.features.vocabulary import NULL
from sqlrec_runtime.spec.columns import CalendarPart

# Each part's Arrow function, first value and number of values
_CALENDAR = {
    "weekday": ("day_of_week", 0, 7),
    "hour": ("hour", 0, 24),
    "day": ("day", 1, 31),
    "month": ("month", 1, 12),
}


class Buckets:
    count: int = 0

    @property
    def size(self) -> int:
        return self.count + 1

    @property
    def fixed(self) -> int:
        return self.size

    def index(self, values: pa.Array) -> np.ndarray:
        raise NotImplementedError


class HashBuckets(Buckets):
    def __init__(self, count: int) -> None:
        self.count = count

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values)
        buckets = hash_buckets(ids, self.count)
        return np.where(ids.is_null().to_numpy(zero_copy_only=False), NULL, buckets + 1)[codes]


class IndexBuckets(Buckets):
    """The last bucket takes whatever is not a whole number in range."""

    def __init__(self, buckets: int) -> None:
        self.count = buckets + 1

    def index(self, values: pa.Array) -> np.ndarray:
        codes, ids = distinct_ids(values)
        is_number = pc.match_substring_regex(ids, r"^(0|[1-9][0-9]{0,17})$")
        numbers = pc.if_else(is_number, ids, str(self.count)).cast(pa.int64())
        return np.minimum(numbers.fill_null(NULL - 1).to_numpy() + 1, self.count)[codes]


class CalendarBuckets(Buckets):
    def __init__(self, part: CalendarPart) -> None:
        self._function, self._first, self.count = _CALENDAR[part]

    def index(self, values: pa.Array) -> np.ndarray:
        parts = pc.call_function(self._function, [moments(values)]).fill_null(self._first - 1)
        return np.clip(parts.to_numpy() - self._first + 1, NULL, self.count)


class NumberBuckets(Buckets):
    """Bucket b runs from boundaries[b - 1] up to, but without, boundaries[b].

    Values come in vectors of `places`, and each place has buckets of its own.
    """

    def __init__(self, boundaries: np.ndarray, places: int = 1) -> None:
        self._places = places
        self.cut_at(boundaries)

    def cut_at(self, boundaries: np.ndarray) -> None:
        self.boundaries = boundaries
        self.count = (len(boundaries) + 1) * self._places

    def index(self, values: pa.Array) -> np.ndarray:
        numbers = floats(values)
        buckets = np.searchsorted(self.boundaries, numbers, side="right")
        buckets += np.arange(len(numbers)) % self._places * (len(self.boundaries) + 1)
        return np.where(np.isnan(numbers), NULL, buckets + 1)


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
