"""Encodes a whole date or time as two indexes: its day, and its second within that day.

Forecasting needs exact times, and a float32 could not tell one minute from the next. `times_of`
turns the two indexes back into a time. Index 0 is NULL.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sqlrec_runtime.data.dates import DateError, read_dates
from sqlrec_runtime.data.values import is_text, moments, plain
from sqlrec_runtime.errors import Error
from sqlrec_runtime.features.kinds.base import NULL, Buckets, Items
from sqlrec_runtime.spec.columns import Moment
from sqlrec_runtime.spec.values.date_shapes import ZONE

# Times from here up to _END have indexes. Others are NULL.
_FIRST = np.datetime64("0001-01-01", "s")
_END = np.datetime64("10000-01-01", "s")
_DAY = 86_400  # In seconds
# Text whose time of day is followed by a time zone
_ENDS_WITH_A_ZONE = rf":\d\d(?:[.,]\d+)? ?(?:[AaPp][Mm])? ?(?:{ZONE})\s*$"


class Times(NamedTuple):
    utc: np.ndarray  # A time without a zone is as it was given. NULL is NaT.
    is_zoned: np.ndarray


class MomentBuckets(Buckets):
    """Indexes either the day, counted from the year 1, or the second, as `moment.part` says.

    The seconds of times that have a zone are numbered after those of times that have none.
    """

    title = "date"

    def __init__(self, moment: Moment) -> None:
        self._moment = moment
        self.count = int((_END - _FIRST).astype(int)) // _DAY if moment.part == "day" else 2 * _DAY

    def index(self, values: pa.Array) -> np.ndarray:
        times = self._times(plain(values)).cast(pa.timestamp("us"))
        instants = times.to_numpy(zero_copy_only=False).astype("datetime64[s]")
        days, seconds = np.divmod((instants - _FIRST).astype(np.int64), _DAY)
        is_known = (instants >= _FIRST) & (instants < _END)
        if self._moment.part == "day":
            return np.where(is_known, 1 + days, NULL)
        return np.where(is_known, 1 + seconds + _DAY * has_zone(plain(values)), NULL)

    def values(self, category: Moment, array: pa.Array) -> Items:
        """Returns the column unchanged, since spelling text as an id would drop its zone."""
        return Items(array)

    def expected(self, category: Moment) -> str:
        return "dates or times"

    def _times(self, values: pa.Array) -> pa.Array:
        """Returns the values as timestamps, parsing any text or integers."""
        if not (is_text(values.type) or pa.types.is_integer(values.type)):
            return moments(values)
        try:
            return read_dates(values, written=self._moment.format)
        except DateError as error:
            raise Error(
                f"In the column {self._moment.column}, {error}. Say how dates are written in "
                "model.date_format."
            ) from None


def times_of(days: np.ndarray, seconds: np.ndarray) -> Times:
    """Returns the times that these indexes of days and seconds stand for."""
    times = _FIRST + ((days.astype(np.int64) - 1) * _DAY + (seconds.astype(np.int64) - 1) % _DAY)
    return Times(np.where(days == NULL, np.datetime64("NaT", "s"), times), seconds > _DAY)


def has_zone(values: pa.Array) -> np.ndarray:
    """Returns a mask of the values that name a time zone, in their text or in their type."""
    if is_text(values.type):
        matches = pc.match_substring_regex(values, _ENDS_WITH_A_ZONE)
        return matches.fill_null(False).to_numpy(zero_copy_only=False)
    return np.full(len(values), pa.types.is_timestamp(values.type) and values.type.tz is not None)
