"""Encodes the weekday, hour, day or month of a date or time as a category.

Index 0 is NULL, and the part's values have the indexes from 1 on.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.values import moments
from sqlrec_runtime.features.kinds.base import NULL, Buckets
from sqlrec_runtime.spec.columns import Calendar, CalendarPart

# Each part's Arrow function, first value and number of values
_PARTS = {
    "weekday": ("day_of_week", 0, 7),
    "hour": ("hour", 0, 24),
    "day": ("day", 1, 31),
    "month": ("month", 1, 12),
}


class CalendarBuckets(Buckets):
    title = "calendar categories"

    def __init__(self, part: CalendarPart) -> None:
        self._function, self._first, self.count = _PARTS[part]

    def index(self, values: pa.Array) -> np.ndarray:
        # NULL is filled with the value before the first, so that it gets the index 0.
        parts = pc.call_function(self._function, [moments(values)]).fill_null(self._first - 1)
        return np.clip(parts.to_numpy() - self._first + 1, NULL, self.count)

    def expected(self, category: Calendar) -> str:
        return "dates or times"
