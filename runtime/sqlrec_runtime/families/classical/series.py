"""Dated values as a series of even steps: of so many seconds, or of so many months."""

from dataclasses import dataclass

import numpy as np

from sqlrec_runtime.errors import Error, count_of
from sqlrec_runtime.reporting import emit
from sqlrec_runtime.spec.events import Notice

_DAY = np.timedelta64(1, "D")
_SHORTEST_MONTH = 28 * _DAY


@dataclass(frozen=True)
class Steps:
    """Step n is at first + n * stride + shift. `first` is a month or a second."""

    first: np.datetime64
    stride: int
    shift: np.timedelta64

    def times(self, count: int) -> np.ndarray:
        return (self.first + self.stride * np.arange(count)).astype("datetime64[s]") + self.shift

    def numbers(self, times: np.ndarray) -> np.ndarray:
        """The step in which each time lies."""
        units = (times - self.shift).astype(self.first.dtype) - self.first
        return units.astype(np.int64) // self.stride

    @classmethod
    def of(cls, times: np.ndarray) -> "Steps":
        """`times` rise."""
        units, shift = times, np.timedelta64(0, "s")
        # The same day of each month, counted from its start or from its end
        for months in (times.astype("datetime64[M]") + each for each in (0, 1)):
            shifts = times - months.astype("datetime64[s]")
            if (shifts == shifts[0]).all() and abs(shifts[0]) < _SHORTEST_MONTH:
                units, shift = months, shifts[0]
                break
        return cls(units[0], int(np.gcd.reduce(np.diff(units).astype(np.int64))), shift)


def even_series(column: str, times: np.ndarray, values: np.ndarray) -> tuple[Steps, np.ndarray]:
    """A value for every step from the first time to the last. Gaps are bridged by straight lines."""
    if undated := int(np.isnat(times).sum()):
        emit(Notice(f"Skipped {count_of(undated, 'row')} with no date in {column}."))
    order = np.argsort(times)[: len(times) - undated]
    times, values = times[order], values[order]
    if len(repeated := times[1:][times[1:] == times[:-1]]):
        raise Error(
            f"{column} is {spelled_time(repeated[0])} in several rows, and a series has one value at "
            f"a time. Sum them with GROUP BY {column}, or select one series."
        )
    if len(times) < 2:
        raise Error(f"A series needs at least two dates in {column}. Select more rows.")
    steps = Steps.of(times)
    numbers = steps.numbers(times)
    if (gaps := int(numbers[-1]) + 1 - len(times)) > len(times):
        raise Error(
            f"The dates in {column} are not evenly spaced, or most are missing. Round them to "
            "hours, days or months in the query, and give each a value."
        )
    if gaps:
        text = f"The series lacks {count_of(gaps, 'date')}, filled in from the neighbours."
        emit(Notice(f"{text} If no row means 0, add those rows."))
    return steps, np.interp(np.arange(numbers[-1] + 1), numbers, values)


def spelled_time(time: np.datetime64) -> str:
    return str(time).removesuffix("T00:00:00").replace("T", " ")
