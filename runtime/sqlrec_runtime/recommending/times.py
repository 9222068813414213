"""Interprets the column FOR time of a log of events.

The column is a *clock* if it holds dates, timestamps or Unix times, rather than mere sequence
numbers. `day` is then the length of a day in its units, and otherwise None. Times keep the column's
own numbers, dates are days since 1970, and a missing time is -inf. A *stray* is a time so far from
all others that it must be a mistake.
"""

import re

import numpy as np
import pyarrow as pa

from sqlrec_runtime.data.time_order import read_times, time_ranks
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.values.date_shapes import DateOrder
from sqlrec_runtime.spec.values.durations import DAY_SECONDS, UNIX_SECONDS, UNIX_UNITS, seconds_in

_EXACT_WHOLE_NUMBERS = 2**53  # Up to here, a float64 holds every whole number.
# A date with an hour, such as 2026013117, is as large as a Unix time in seconds, but is none.
# This matches YYYYMMDDHH for the years 1970 to 2099.
_DATE_AND_HOUR = re.compile(r"(19[7-9]|20\d)\d(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-3])")
_STRAY_SHARE = 0.02  # About the largest share of the events that can be strays at either end
# Beyond a gap of this many days lie placeholders like 9999-12-31. They are strays even if they make
# up a third of the events.
_PLACEHOLDER_DAYS = 3650


def event_times(
    column: str, values: pa.Array, order: DateOrder | None
) -> tuple[np.ndarray, float | None]:
    """Returns each row's time, and the length of a day in those numbers, or None if they are no clock."""
    times, are_dates = read_times(column, values, order)
    times = np.where(np.isfinite(times), times, -np.inf)
    is_finer_than_floats = times.max(initial=0) > _EXACT_WHOLE_NUMBERS
    if is_finer_than_floats or getattr(values.type, "unit", None) == "ns":
        times = _kept_apart(times, time_ranks(column, values, order))
    return times, 1.0 if are_dates else _unix_day(times)


def length_on_clock(option: str, length: float | str, day: float | None) -> float:
    """Converts an option's length of time, such as '7 days', to the units of the column FOR time."""
    if isinstance(length, str):
        if day is None:
            raise OptionError(
                option,
                f"{option} is '{length}', but the column FOR time holds no dates, timestamps or "
                "Unix times. Give a number in its own units.",
            )
        return seconds_in(length) / DAY_SECONDS * day
    if day is not None and length < shortest_number(day):
        unit = UNIX_UNITS[round(day / DAY_SECONDS)]
        raise OptionError(
            option,
            f"The column FOR time holds Unix times, so {option} = {length:g} means {length:g} "
            f"{unit}. Write the unit, as in {option} = '{length:g} days'.",
        )
    return length


def on_one_clock(
    first: np.ndarray, first_day: float | None, second: np.ndarray, second_day: float | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Converts two columns' times so that one moment has the same number in both.

    If one column has only whole days or seconds, the other is cut to those too. It returns None if
    only one of them is a clock.
    """
    if first_day is None or second_day is None:
        return (first, second) if first_day == second_day else None
    milliseconds = [
        np.rint(times / day * DAY_SECONDS * 1000)
        for times, day in ((first, first_day), (second, second_day))
    ]
    for step in (DAY_SECONDS * 1000, 1000):
        if any((times[np.isfinite(times)] % step == 0).all() for times in milliseconds):
            return np.floor(milliseconds[0] / step), np.floor(milliseconds[1] / step)
    return milliseconds[0], milliseconds[1]


def spelled_time(time: float, day: float) -> str:
    """Returns the time's date, such as 2026-01-31."""
    return str(np.datetime64(int(time // day), "D"))


def shortest_number(day: float | None) -> float:
    """Returns the shortest length of time that an option may give as a bare number.

    On a Unix clock that is a minute, since a smaller number was surely meant in another unit.
    """
    if day is None or day < DAY_SECONDS:
        return 0
    return 60 * day / DAY_SECONDS


def first_and_last(times: np.ndarray, day: float | None) -> tuple[float, float]:
    """Returns the earliest and the latest time that is not a stray. The latest counts as "now"."""
    known = np.sort(times[np.isfinite(times)])
    if not len(known):
        return 0.0, 0.0
    return -_last_before_strays(-known[::-1], day), _last_before_strays(known, day)


def _last_before_strays(times: np.ndarray, day: float | None) -> float:
    """Returns the last of these sorted times that is not a stray.

    Strays are a few events beyond a gap that is far longer than any among the others.
    """
    most_strays = min(max(int(_STRAY_SHARE * len(times)), 2), len(times) // 4)
    usual = times[most_strays : len(times) - most_strays]
    span = usual[-1] - usual[0]
    # A long gap is four times the usual events' whole span. On a clock it is four times their longest
    # gap, and at least their span, taken as between a week and a month.
    if day is None:
        long_gap = max(4 * span, 1)
    else:
        long_gap = max(4 * np.diff(usual).max(initial=0), np.clip(span, 7 * day, 30 * day))
    gaps = np.diff(times)
    events_beyond = np.arange(len(gaps), 0, -1)
    ends_the_log = (gaps > long_gap) & (events_beyond <= most_strays)
    if day is not None:
        ends_the_log |= (gaps > _PLACEHOLDER_DAYS * day) & (events_beyond <= len(times) / 3)
    return float(times[ends_the_log.argmax()] if ends_the_log.any() else times[-1])


def _unix_day(times: np.ndarray) -> float | None:
    """Returns the length of a day if these are Unix times in some unit, and else None.

    The middle half of the times decides, so that a few odd ones change nothing.
    """
    known = times[np.isfinite(times) & (times != 0)]
    if not len(known):
        return None
    low, high = np.quantile(known, [0.25, 0.75], method="nearest")
    if all(_DATE_AND_HOUR.fullmatch(f"{each:.0f}") for each in (low, high)):
        return None
    earliest, latest = UNIX_SECONDS
    for per_second in UNIX_UNITS:
        if earliest * per_second <= low and high <= latest * per_second:
            return float(DAY_SECONDS * per_second)
    return None


def _kept_apart(times: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Moves times that differ, but were rounded to one float, to neighbouring floats, in place.

    `ranks` has the times' true order.
    """
    rows = np.flatnonzero(times > 0)
    _, firsts, distinct_of_row = np.unique(ranks[rows], return_index=True, return_inverse=True)
    # The bits of positive floats are in their order, and the next float has the next bits.
    steps = np.arange(len(firsts))
    bits = np.maximum.accumulate(times[rows[firsts]].view(np.int64) - steps) + steps
    times[rows] = bits.view(np.float64)[distinct_of_row]
    return times
