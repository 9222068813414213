"""A whole date or time, as two indexes: a float32 could not tell one minute from the next."""

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.dates import DateError, read_dates
from sqlrec_runtime.data.values import is_text, moments, plain
from sqlrec_runtime.errors import Error
from sqlrec_runtime.features.kinds.base import NULL, Buckets
from sqlrec_runtime.spec.columns import Moment

_FIRST, _END = np.datetime64("0001-01-01", "s"), np.datetime64("10000-01-01", "s")
_DAY = 86_400


class MomentBuckets(Buckets):
    title = "date"

    def __init__(self, moment: Moment) -> None:
        self._moment = moment
        self.count = int((_END - _FIRST).astype(int)) // _DAY if moment.part == "day" else _DAY

    def index(self, values: pa.Array) -> np.ndarray:
        times = self._times(plain(values)).cast(pa.timestamp("us"))
        found = times.to_numpy(zero_copy_only=False).astype("datetime64[s]")
        days, seconds = np.divmod((found - _FIRST).astype(np.int64), _DAY)
        is_known = (found >= _FIRST) & (found < _END)
        return np.where(is_known, 1 + (days if self._moment.part == "day" else seconds), NULL)

    def expected(self, category: Moment) -> str:
        return "dates or times"

    def _times(self, values: pa.Array) -> pa.Array:
        if not (is_text(values.type) or pa.types.is_integer(values.type)):
            return moments(values)
        try:
            return read_dates(values, written=self._moment.format)
        except DateError as error:
            raise Error(
                f"In the column {self._moment.column}, {error}. Say how dates are written in "
                "model.date_format."
            ) from None


def times_of(days: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """The times that these indexes of days and seconds stand for, with NaT for NULL."""
    times = _FIRST + ((days.astype(np.int64) - 1) * _DAY + seconds - 1)
    return np.where(days == NULL, np.datetime64("NaT", "s"), times)
